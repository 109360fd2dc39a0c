"""Boxes, outlines and masks as labelling programs write them, and their places in pixels."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np

from pyrapool.core.annotation import Annotation, Polygons, RunLengths, Shape
from pyrapool.core.errors import DataError
from pyrapool.core.sample import Region
from pyrapool.data.decoding.pixels import arrange
from pyrapool.data.rasterising import decode_runs, encode_runs

LARGEST_COORDINATE = 1e9
ELLIPSE_VERTICES = 64

# The width and height of an upright image.
Size: TypeAlias = tuple[int, int]


class Placed(NamedTuple):
    """A drawing that is already in pixels."""

    region: Region
    shape: Shape | None = None

    def placed(self, size: Size) -> "Placed":
        return self


@dataclass(frozen=True)
class Box:
    """A rectangle by its top left corner and its size, in pixels or in fractions of the image.

    Attributes:
        degrees: how far it is turned clockwise.
        pivot: the point that it is turned about: 0 for that corner, 0.5 for the centre.
        is_ellipse: whether the object is the ellipse inside it.
    """

    x: float
    y: float
    width: float
    height: float
    in_fractions: bool = False
    degrees: float = 0
    pivot: float = 0
    is_ellipse: bool = False

    def __post_init__(self) -> None:
        _check_coordinates([self.x, self.y, self.width, self.height, self.degrees])
        if self.width <= 0 or self.height <= 0:
            raise DataError("a box is empty. Draw it again, or delete it.")

    def placed(self, size: Size) -> Placed:
        """Gives the smallest upright region that covers it and, unless it fills that, its polygon."""
        scale = size if self.in_fractions else (1, 1)
        corner, sides = np.multiply((self.x, self.y), scale), np.multiply((self.width, self.height), scale)
        unit = np.array([(0, 0), (1, 0), (1, 1), (0, 1)], float)
        if self.is_ellipse:
            angles = np.linspace(0, 2 * math.pi, ELLIPSE_VERTICES, endpoint=False)
            unit = 0.5 + 0.5 * np.column_stack([np.cos(angles), np.sin(angles)])
        cos, sin = math.cos(math.radians(self.degrees)), math.sin(math.radians(self.degrees))
        vertices = corner + self.pivot * sides + (unit - self.pivot) * sides @ [(cos, sin), (-sin, cos)]
        is_upright_box = self.degrees % 90 == 0 and not self.is_ellipse
        return Placed(_covering(vertices), None if is_upright_box else Polygons((vertices,)))


class Outline:
    """Polygons or polylines, in pixels or in fractions of the image."""

    def __init__(
        self,
        coordinates: list[list[float]],
        in_fractions: bool = False,
        closed: bool = True,
        box: Box | None = None,
    ) -> None:
        """`coordinates` holds x, y, x, y... of each polygon. `box` is their box, if the export states one."""
        for values in coordinates:
            _check_coordinates(values)
            if len(values) < 4 or len(values) % 2:
                raise DataError("an outline needs an x and a y for two or more points. Draw it again.")
        self.vertices = [np.reshape(values, (-1, 2)).astype(float) for values in coordinates]
        self.in_fractions, self.closed, self.box = in_fractions, closed, box

    def placed(self, size: Size) -> Placed:
        vertices = tuple(points * size if self.in_fractions else points for points in self.vertices)
        if not self.closed:
            # A line between two pixels is drawn in the later one or, at the image's edge, the last.
            vertices = tuple(
                np.where((points == size) & (points > 1), points - 0.5, points) for points in vertices
            )
            pixels = np.floor(np.vstack(vertices))
            return Placed(_covering(np.vstack([pixels, pixels + 1])), Polygons(vertices, closed=False))
        region = self.box.placed(size).region if self.box else _covering(np.vstack(vertices))
        return Placed(region, Polygons(vertices))


Drawing: TypeAlias = Placed | Box | Outline


def turned_upright(annotation: Annotation, stored: Size, orientation: object) -> Annotation:
    """Moves an annotation from the pixels of an image as `stored` to its sideways EXIF `orientation`."""
    is_mirrored = orientation in (6, 7), orientation in (7, 8)

    def moved(points: np.ndarray) -> np.ndarray:
        return np.where(is_mirrored, stored[::-1] - points[:, ::-1], points[:, ::-1])

    def moved_box(box: Region) -> Region:
        return _covering(moved(np.reshape(box, (2, 2))))

    shape = annotation.shape
    if isinstance(shape, Polygons):
        shape = replace(shape, vertices=tuple(map(moved, shape.vertices)))
    elif isinstance(shape, RunLengths):
        shape = RunLengths(
            np.array(encode_runs(arrange(decode_runs(shape), orientation))), moved_box(shape.frame)
        )
    return replace(annotation, region=annotation.region and moved_box(annotation.region), shape=shape)


def _check_coordinates(values: list[float]) -> None:
    if not all(abs(value) < LARGEST_COORDINATE for value in values):
        raise DataError("a shape has an impossible coordinate. Draw it again.")


def _covering(vertices: np.ndarray) -> Region:
    # Fractions are written with few digits, so a whole pixel comes back a little to either side.
    (left, top), (right, bottom) = vertices.min(axis=0).round(1), vertices.max(axis=0).round(1)
    xmin, ymin = math.floor(left), math.floor(top)
    return Region(xmin, ymin, max(math.ceil(right), xmin + 1), max(math.ceil(bottom), ymin + 1))
