"""One thing to classify: an image, or a region of one."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pyrapool.core.annotation import Annotation
from pyrapool.core.source import Planes, Region, Source


@dataclass(frozen=True, eq=False)
class Sample:
    """A source of pixels, read only when needed, with what is known about it.

    Attributes:
        source: a file, an array, a PIL image or a record.
        region: the part to classify; `None` means all of it.
        labels: the classes shown. One in a single-label task, any number in a multi-label one.
        group: samples that share a group are never split between training and validation.
        ignored: classes for which the sample counts neither for nor against (VOC's "difficult").
        name: how output and messages refer to it: the path as the user gave it.
        planes: the channels and the projection to take, if the file has several channels or slices.
        hidden: H x W, true where the image is not to be looked at.
        objects: in a detection task, all that was marked on the image; none for a good part.
        place: where it was listed, such as `labels.csv, row 7`, for error messages.
    """

    source: Source
    region: Region | None = None
    labels: tuple[str, ...] = ()
    group: str | None = None
    ignored: tuple[str, ...] = ()
    name: str = ""
    planes: Planes = Planes()  # noqa: RUF009 (a tuple)
    hidden: np.ndarray | None = None
    objects: tuple[Annotation, ...] | None = None
    place: str = ""

    def __str__(self) -> str:
        return self.name or (str(self.source) if isinstance(self.source, Path) else "image in memory")


class Zone(NamedTuple):
    """A rectangle, the `box`, that was drawn on the good `image`. It is inspected unless it is `ignored`."""

    name: str
    box: Region
    ignored: bool
    image: Sample
