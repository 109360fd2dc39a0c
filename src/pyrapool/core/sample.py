"""One thing to classify: an image, or a region of one."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeAlias, runtime_checkable

import numpy as np

if TYPE_CHECKING:
    from PIL.Image import Image

    from pyrapool.core.annotation import Annotation


class Region(NamedTuple):
    """A rectangle of the upright image, in pixels: from 0, maxima exclusive."""

    xmin: int
    ymin: int
    xmax: int
    ymax: int

    @property
    def width(self) -> int:
        return self.xmax - self.xmin

    @property
    def height(self) -> int:
        return self.ymax - self.ymin

    def cut(self, pixels: np.ndarray) -> np.ndarray:
        """The part of `pixels` inside this region, as a view."""
        return pixels[self.ymin : self.ymax, self.xmin : self.xmax]


class Planes(NamedTuple):
    """Which part of a TIFF with channels or slices is the image. Grey and RGB images are unaffected.

    Attributes:
        channels: at most three, counted from 1, used as red, green and blue. Empty means all of them.
        projection: how a z-stack becomes one slice: "max", "mean" or "middle".
    """

    channels: tuple[int, ...] = ()
    projection: str | None = None


@runtime_checkable
class Record(Protocol):
    """An image inside a file that holds many, such as one digit of an IDX file."""

    def read(self) -> np.ndarray:
        """The samples as stored, H x W or H x W x 3."""
        ...


class Decoded(NamedTuple):
    """Upright float32 pixels, H x W or H x W x 3, and whether their file goes on to other pages."""

    pixels: np.ndarray
    has_more_pages: bool = False


Source: TypeAlias = "Path | np.ndarray | Image | Record | Decoded"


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

    def __str__(self) -> str:
        return self.name or (str(self.source) if isinstance(self.source, Path) else "image in memory")


class Zone(NamedTuple):
    """A rectangle, the `box`, that was drawn on the good `image`. It is inspected unless it is `ignored`."""

    name: str
    box: Region
    ignored: bool
    image: Sample
