"""Which folders of a tree are classes, which are the parts of a split, and which hold only masks."""

from dataclasses import dataclass
from pathlib import Path

from pyrapool.core.errors import DataError
from pyrapool.core.limits import check_class_count
from pyrapool.data.layouts.layout import PART_WORD, is_held_out, is_training, role_of
from pyrapool.data.layouts.legend import Legend
from pyrapool.data.layouts.masks import pair_masks
from pyrapool.data.layouts.sorted_folders import is_unknown, shows_no_class
from pyrapool.data.names import is_good
from pyrapool.data.video import is_video
from pyrapool.data.walking import find_images, subfolders

UNLABELLED = frozenset({"no_label", "unlabeled", "unlabelled"})
# A folder of such a name, with nothing but masks beside it, is no class.
WRAPPERS = frozenset({"data", "image", "images", "img", "imgs"})


def is_unlabelled(folder: Path) -> bool:
    return (folder.name.lower() in UNLABELLED and not shows_no_class(folder)) or is_unknown(folder)


@dataclass(frozen=True)
class Split:
    """`parts` holds the folder of each labelled part, and `folders` all that are named as parts."""

    parts: dict[str, Path]
    folders: list[Path]


class FolderTree:
    """A folder whose masks have been told from its images.

    Attributes:
        masks: those of each image that has any.
        mask_files: all of them.
        legend: what their values stand for.
        images: the other images, and the videos.
        other_files: all else.
    """

    def __init__(self, root: Path, are_masks: bool | None = None) -> None:
        """`pair_masks` describes `are_masks`."""
        for folder in (root, *(folder for folder in subfolders(root) if role_of(folder.name))):
            check_class_count(len(subfolders(folder)), folder)
        found = find_images(root, videos=True)
        self.masks = pair_masks([f for f in found.images if not is_video(f)], root, are_masks=are_masks)
        self.mask_files = {mask.path for masks in self.masks.values() for mask in masks}
        self.legend = Legend((mask for masks in self.masks.values() for mask in masks), root)
        self.images = [file for file in found.images if file not in self.mask_files]
        self.other_files = found.other_files
        self._with_loose_images = {file.parent for file in self.images}
        self._with_images = _ancestors(self._with_loose_images)
        self._with_masks_only = _ancestors({file.parent for file in self.mask_files}) - self._with_images

    def subfolders(self, folder: Path) -> list[Path]:
        """Gives the folders in `folder`, but for those of masks."""
        return [inner for inner in subfolders(folder) if inner not in self._with_masks_only]

    def classes(self, folder: Path) -> list[Path]:
        """Gives the folders in `folder` that could be classes."""
        return [inner for inner in self.subfolders(folder) if not is_unlabelled(inner)]

    def unwrap(self, folder: Path) -> Path:
        """Steps down through folders such as `Data/Images`, which only hold the rest."""
        while folder not in self._with_loose_images:
            inner = [inner for inner in self.classes(folder) if inner in self._with_images]
            if len(inner) != 1:
                break
            # An archive of class folders often unpacks into a second folder of its own name.
            is_doubled = inner[0].name == folder.name and inner[0] not in self._with_loose_images
            if inner[0].name.lower() not in WRAPPERS and not is_doubled:
                break
            folder = inner[0]
        return folder

    def split(self, root: Path) -> Split:
        """Finds the ready split of `root`, which has no parts if there is none.

        Raises:
            DataError: a folder could be a part or a class.
        """
        folders = self.classes(root)
        named = _named_as_parts(folders)
        others = [folder for folder in folders if folder not in named.values()]
        inside = {name: {inner.name for inner in self.classes(folder)} for name, folder in named.items()}
        training = [name for name in named if is_training(name)]
        held_out = [name for name in named if is_held_out(name)]

        nested = next((name for name in training if inside[name]), None)
        if not others or (nested and (held_out or any(map(is_good, inside[nested])))):
            parts = {name: folder for name, folder in named.items() if inside[name] or name in training}
            return Split(parts, list(named.values()))
        if nested:
            raise _unclear(named[nested])

        # The classes lie in `root` itself. A flat `train` is one of them, as beside `bus` and `car`.
        parts, found = {"train": root}, []
        for name in held_out:
            if inside[name] & {folder.name for folder in others}:
                parts[name] = named[name]
            elif name.lower() == "valid":  # As beside `invalid`.
                continue
            elif inside[name] or (len(others) == 1 and not is_good(others[0].name)):
                raise _unclear(named[name])
            found.append(named[name])
        return Split(parts if found else {}, found)

    def is_data_set(self, folder: Path) -> bool:
        """Tells whether `folder` has a split of its own, or good parts beside other classes."""
        inner = self.classes(self.unwrap(folder))
        names = {path.name.lower() for path in inner}
        has_training_part = any(is_training(path.name) and self.classes(path) for path in inner)
        return (has_training_part and any(map(is_held_out, names))) or (
            len(inner) > 1 and (any(map(is_good, names)) or names == {"normal", "anomaly"})
        )


def _ancestors(folders: set[Path]) -> set[Path]:
    return folders | {above for folder in folders for above in folder.parents}


def _named_as_parts(folders: list[Path]) -> dict[str, Path]:
    """By their own names or, where they differ in that word alone (`seg_train`, `seg_test`), by the word."""
    named = {folder.name: folder for folder in folders if role_of(folder.name)}
    words = {folder: PART_WORD.split(folder.name.lower(), maxsplit=1) for folder in folders}
    for before, word, after in (pieces for pieces in words.values() if len(pieces) == 3):
        alike = {pieces[1]: folder for folder, pieces in words.items() if pieces[::2] == [before, after]}
        if not named and is_training(word) and len(alike) > 1:
            return alike
    return named


def _unclear(folder: Path) -> DataError:
    return DataError(
        f"{folder} could be a class, or a part of a split. If it is a class, rename it. For a split, put "
        f"the class folders inside {folder.with_name('train')} and {folder.with_name('test')}."
    )
