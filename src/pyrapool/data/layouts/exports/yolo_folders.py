"""Where the images and labels of YOLO data lie.

A part is a list of folders, or of files that list images.
"""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from pyrapool.core import limits
from pyrapool.data.layouts.layout import is_training, role_of, without_years
from pyrapool.data.messages import read_text
from pyrapool.data.walking import find_images, images_in, is_folder, subfolders

DARKNET_FOLDER = re.compile(r"obj_(.+)_data")


def labels_of(folder: Path) -> Path:
    """YOLO's rule: `labels` in place of the last `images`; failing that, beside the images."""
    for above in (folder, *folder.parents):
        if above.name == "images" and is_folder(above.with_name("labels")):
            return above.with_name("labels") / folder.relative_to(above)
    return folder


def label_files(folder: Path) -> list[Path]:
    files = find_images(folder).other_files
    return [path for path in files if path.suffix == ".txt" and path.name != "classes.txt"]


def listed_images(listing: Path, root: Path) -> list[Path]:
    lines = map(str.strip, read_text(listing, limits.MAX_TABLE_BYTES).replace("\\", "/").split("\n"))
    return [_rebased(line, [listing.parent, root]) or root / line for line in dict.fromkeys(lines) if line]


def stated_parts(root: Path, base: str, stated: Mapping[str, str | list[str]]) -> dict[str, list[Path]]:
    """The labelled parts that a YAML file names, if its training part is there."""
    parts: dict[str, list[Path]] = {}
    for name, written in sorted(stated.items(), key=lambda item: not is_training(item[0])):
        paths = filter(None, [written] if isinstance(written, str) else written)
        found = [_rebased(path.replace("\\", "/"), [root / base, root]) for path in paths]
        sources = [source for source in found if source and _is_labelled(source, root)]
        # A file that has no split names the training images again, and those are not held out.
        if sources and all(found) and not any(is_training(n) and sources == s for n, s in parts.items()):
            parts[name] = sources
    return parts if any(map(is_training, parts)) else {}


def usual_parts(root: Path) -> dict[str, list[Path]]:
    """From the names of the folders: labels/PART, PART/labels, obj_PART_data, or labels alone."""
    if (root / "labels").is_dir():
        parts = without_years({sub.name: root / "images" / sub.name for sub in subfolders(root / "labels")})
        if "train" not in map(role_of, parts):
            parts = {"": root / "images"}
        # A class folder may be named labels, and may hold a note.
        if not (root / "images").is_dir() and find_images(root / "labels").images:
            parts = {}
    else:
        folders = subfolders(root)
        parts = {sub.name: sub / "images" for sub in folders if role_of(sub.name) and _has_only_labels(sub)}
        parts |= {name[1]: sub for sub in folders if (name := DARKNET_FOLDER.fullmatch(sub.name))}
        if not folders and (root / "classes.txt").is_file():
            parts = {"": root}
    return {name: [folder] for name, folder in parts.items() if label_files(labels_of(folder))}


def _has_only_labels(part: Path) -> bool:
    return is_folder(part / "labels") and not images_in(part / "labels")


def _is_labelled(source: Path, root: Path) -> bool:
    if source.suffix != ".txt":
        return bool(label_files(labels_of(source)))
    labels = (labels_of(path.parent) / f"{path.stem}.txt" for path in listed_images(source, root))
    return any(map(os.path.isfile, labels))


def _rebased(written: str, folders: list[Path]) -> Path | None:
    """A path such as ../train/images or /content/images/train loses its first folders until it exists."""
    parts = Path(written).parts
    own = [folder / written for folder in folders]
    # Two names are kept, since a lone `images` or file name could be that of any part.
    moved = [folders[-1].joinpath(*parts[start:]) for start in range(1, min(len(parts) - 1, 64))]
    paths = [*moved, *own] if parts[:1] == ("..",) else [*own, *moved]
    return next(filter(os.path.exists, paths), None)
