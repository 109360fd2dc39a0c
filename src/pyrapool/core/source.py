"""Where an image's pixels come from, and the rectangles and planes that are taken of them."""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeAlias, runtime_checkable

import numpy as np

if TYPE_CHECKING:
    from PIL.Image import Image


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
