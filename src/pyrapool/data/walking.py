"""Finds the images under a folder."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from pyrapool.data.decoding import IMAGE_SUFFIXES
from pyrapool.data.messages import Notify, counted, examples
from pyrapool.data.names import natural_key
from pyrapool.data.video import INSTALL, can_read_video, is_video

# What operating systems, file servers and Python leave behind, apart from names that start with a dot.
LITTER = frozenset(
    {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information"}
    | {"thumbs.db", "desktop.ini", "icon\r"}
)


@dataclass
class Found:
    images: list[Path] = field(default_factory=list)
    other_files: list[Path] = field(default_factory=list)


def is_file(path: Path) -> bool:
    """`Path.is_file`, but false where that would raise, as for a name that is too long or is not allowed."""
    return os.path.isfile(path)  # noqa: PTH113


def is_folder(path: Path) -> bool:
    """`Path.is_dir`, but false where that would raise."""
    return os.path.isdir(path)  # noqa: PTH112


def entries(folder: Path, keep: Callable[[Path], bool] | None = None) -> list[Path]:
    """Gives what a user put in `folder` and passes `keep`, in natural order; nothing if it cannot be listed.

    `find_images` is what reports such a folder.
    """
    try:
        return _list(folder, keep)
    except (OSError, ValueError):
        return []


def _list(folder: Path, keep: Callable[[Path], bool] | None = None) -> list[Path]:
    paths = [path for path in folder.iterdir() if path.name[0] != "." and path.name.lower() not in LITTER]
    return sorted(filter(keep, paths), key=lambda path: natural_key(path.name))


def subfolders(folder: Path) -> list[Path]:
    """Gives the folders in `folder`, without links that lead back to it or above it."""
    return [
        path
        for path in entries(folder, is_folder)
        if not (path.is_symlink() and folder.resolve().is_relative_to(path.resolve()))
    ]


def images_in(folder: Path) -> list[Path]:
    """Gives the images directly in `folder`."""
    return list(filter(has_image_suffix, entries(folder)))


def has_image_suffix(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def is_image_or_video(path: Path) -> bool:
    """Tells whether the file is named as an image, or as a video where those can be read."""
    return has_image_suffix(path) or (is_video(path) and can_read_video())


def find_images(folder: Path, videos: bool = False) -> Found:
    """Finds every file at any depth under `folder`, in natural order, once however many links lead to it.

    A folder that cannot be listed counts as one image, which fails to load with the reason. With `videos`,
    those count as images too.
    """
    found, is_image = Found(), is_image_or_video if videos else has_image_suffix
    # A link to anything above would loop, and bring in the images of the neighbouring classes.
    real = Path(os.path.realpath(folder))
    seen = {Path(os.path.realpath(above)) for above in folder.absolute().parents} | set(real.parents)
    seen.discard(real)
    pending = [(folder, real)]
    while pending:
        path, real = pending.pop()
        if real in seen:
            continue
        seen.add(real)
        if not is_folder(path):
            (found.images if is_image(path) else found.other_files).append(path)
            continue
        try:
            pending += [
                (entry, Path(os.path.realpath(entry)) if entry.is_symlink() else real / entry.name)
                for entry in reversed(_list(path))
            ]
        except OSError:
            found.images.append(path)
    return found


def report_other_files(paths: Iterable[Path], notice: Notify) -> None:
    if paths := list(paths):
        notice(f"Passed over {counted(len(paths), 'file')} not named as images: {examples(paths)}.")
    if any(map(is_video, paths)) and not can_read_video():
        notice(f"Videos need PyAV. {INSTALL}")
