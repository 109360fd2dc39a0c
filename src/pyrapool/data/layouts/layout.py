"""What every layout is asked, and what it answers."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from pyrapool.core.annotation import AnnotatedImage
from pyrapool.data.messages import Notify

ROLES = {
    "trainval": "trainval",
    **dict.fromkeys(("training", "train"), "train"),
    **dict.fromkeys(("validation", "valid", "val"), "val"),
    **dict.fromkeys(("testing", "test", "evaluation", "eval", "holdout"), "test"),
}
PART_NAME = re.compile(rf"({'|'.join(ROLES)})[ _.-]?(set|data|dataset|split|images?|imgs?|20[0-9][0-9])?")
PART_WORD = re.compile(rf"(?<![a-z])({'|'.join(ROLES)})(?![a-z])")
NO_PART = "(none)"


def role_of(part: str) -> str | None:
    """Gives what a part of this name is for: train, trainval, val or test."""
    name = PART_NAME.fullmatch(part.lower())
    return ROLES[name[1]] if name else None


def is_training(part: str) -> bool:
    return role_of(part) in ("train", "trainval")


def is_held_out(part: str) -> bool:
    return role_of(part) in ("val", "test")


def part_of(file: Path) -> str:
    """Gives the first of a relative path's folders that is named as a part, or else `NO_PART`."""
    return next(filter(role_of, file.parent.parts), NO_PART)


def without_years(parts: dict[str, Path]) -> dict[str, Path]:
    """Renames COCO's train2017 to train, unless two parts would then share a name."""
    renamed = {re.sub(r"(?<=[a-z])20[0-9]{2}\Z", "", name): path for name, path in parts.items()}
    return renamed if len(renamed) == len(parts) else parts


@dataclass(frozen=True)
class Request:
    """What to read. `part` is one of the layout's parts, or `None`; `read_dataset` describes the rest."""

    part: str | None
    notice: Notify
    boxes: bool = False
    images: Path | None = None
    group_column: str | None = None
    good: str | None = None
    label_from: str | None = None
    adding: bool = False
    no_good: bool = False


@dataclass(frozen=True)
class Listing:
    """The annotated images of one part, as a reader gives them.

    Attributes:
        images: in the order of the data. One may come several times, as in a table with a row per box.
        layout: how the data was understood, in words.
        unit: what a sample is: each annotation, as it is listed; each object; each image, with the labels
            of its objects; or "either" objects or labelled images, whichever the data has.
        multilabel: whether the layout itself says that a sample may show any number of classes.
        outlines: further annotations of the same images, which show where things are but give no samples.
        class_root: the folder that holds the class folders, if there are any.
    """

    images: list[AnnotatedImage]
    layout: str
    unit: Literal["annotation", "object", "image", "either"] = "annotation"
    multilabel: bool = False
    outlines: list[AnnotatedImage] = field(default_factory=list)
    class_root: Path | None = None


@dataclass(frozen=True)
class Layout:
    """Recognised data.

    Attributes:
        read: reads one part.
        parts: the labelled parts of its ready split, if it has one.
        lists_images: whether it is a table or an export, whose images may lie elsewhere.
    """

    read: Callable[[Request], Listing]
    parts: list[str] = field(default_factory=list)
    lists_images: bool = False
