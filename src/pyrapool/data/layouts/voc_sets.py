"""PASCAL VOC's ImageSets/Main: `SET.txt` lists images, `CLASS_SET.txt` flags each for one class."""

from dataclasses import dataclass, field
from pathlib import Path

from pyrapool.core import limits
from pyrapool.core.errors import DataError
from pyrapool.data.messages import read_text
from pyrapool.data.names import normal_name
from pyrapool.data.walking import entries

PRESENT, DIFFICULT, ABSENT = 1, 0, -1
FLAGS = {"1": PRESENT, "+1": PRESENT, "0": DIFFICULT, "-1": ABSENT}


@dataclass
class ImageSet:
    listing: Path | None = None
    class_files: dict[str, Path] = field(default_factory=dict)

    def flags(self) -> dict[str, dict[str, int]]:
        """For each image of the set, in order, its flag for each class that has one."""
        flags: dict[str, dict[str, int]] = {}
        if self.listing is not None:
            flags = {line: {} for line in _lines(self.listing) if line}
        for label, path in self.class_files.items():
            for image, flag in _read_flags(path):
                flags.setdefault(image, {})[label] = flag
        return flags

    def is_withheld(self) -> bool:
        """Whether every flag is 0, as in the test sets whose labels were never published."""
        files = self.class_files.values()
        return bool(files) and not any(flag for path in files for _, flag in _read_flags(path))


def find_sets(folder: Path) -> dict[str, ImageSet]:
    sets: dict[str, ImageSet] = {}
    for path in entries(folder) if folder.is_dir() else []:
        if path.suffix.lower() != ".txt" or not (first := next(filter(None, _lines(path)), None)):
            continue
        label, _, name = path.stem.rpartition("_")
        if label and _split(first) is not None:
            sets.setdefault(name, ImageSet()).class_files[normal_name(label)] = path
        else:
            sets.setdefault(path.stem, ImageSet()).listing = path
    return {name: image_set for name, image_set in sets.items() if not image_set.is_withheld()}


def _lines(path: Path) -> list[str]:
    return [line.strip() for line in read_text(path, limits.MAX_TABLE_BYTES).split("\n")]


def _split(line: str) -> tuple[str, int] | None:
    words = line.rsplit(maxsplit=1)
    return (words[0], FLAGS[words[1]]) if len(words) == 2 and words[1] in FLAGS else None


def _read_flags(path: Path) -> list[tuple[str, int]]:
    flags = []
    for number, line in enumerate(_lines(path), 1):
        if (flagged := _split(line)) is not None:
            flags.append(flagged)
        elif line:
            raise DataError(f"{path}, line {number}: '{line[:60]}'. Give an image's name, then 1, 0 or -1.")
    return flags
