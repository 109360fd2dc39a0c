"""LabelMe: a JSON file for each image, with its flags and shapes."""

import base64
import math
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from pyrapool.core.annotation import AnnotatedImage, Annotation, Polygons
from pyrapool.core.boxes import box_iou
from pyrapool.core.errors import DataError
from pyrapool.core.sample import Region
from pyrapool.data.decoding import decode_bytes
from pyrapool.data.layouts.exports.documents import read_json, shaped, starts_with
from pyrapool.data.layouts.exports.drawings import Box, Drawing, Outline
from pyrapool.data.layouts.exports.export import Item, Mark, attributes_of, class_name
from pyrapool.data.layouts.exports.images import UNKNOWN_SIZE
from pyrapool.data.layouts.exports.run_lengths import encode_runs, place_runs
from pyrapool.data.layouts.layout import Request
from pyrapool.data.names import is_good
from pyrapool.data.rasterising import brightest_channel

SUFFIX = ".json"
# How much of their union a table's box and a shape's must share to be the same object.
SAME_OBJECT_IOU = 0.5


@dataclass
class LabelMeShape:
    label: str
    points: list[tuple[float, float]]
    shape_type: str | None = None
    flags: dict[str, bool] | None = None
    attributes: dict[str, Any] | None = None
    mask: str | None = None


@dataclass
class LabelMeFile:
    imagePath: str
    shapes: list[LabelMeShape] = field(default_factory=list)
    flags: dict[str, bool] | None = None
    imageWidth: float | None = None
    imageHeight: float | None = None


def is_annotation_file(path: Path) -> bool:
    return starts_with(path, rb'(?s)"shapes"\s*:\s*\[(\s*\]|.*"points")|"imageData"\s*:')


def read_item(path: Path) -> Item:
    """Reads one file. Its reference is the image's path from the file's own folder."""
    content = read_json(path)
    try:
        document = shaped(LabelMeFile, content)
        item = Item(document.imagePath, str(path), submitted=True)
        if document.imageWidth and document.imageHeight:
            item.size = document.imageWidth, document.imageHeight
        item.marks = [
            Mark(class_name(name), question="flags") for name, on in (document.flags or {}).items() if on
        ]
        for shape in document.shapes:
            if (drawing := _drawing(shape)) is None:
                item.unread.append(str(shape.shape_type))
            else:
                attributes = attributes_of((shape.flags or {}) | (shape.attributes or {}))
                item.marks.append(Mark(class_name(shape.label), drawing, attributes))
    except DataError as error:
        raise DataError(f"{path}: {error}") from None
    return item


def _drawing(shape: LabelMeShape) -> Drawing | None:
    kind, points = shape.shape_type or "polygon", shape.points
    if kind in ("polygon", "oriented_rectangle", "rotation", "line", "linestrip"):
        return Outline([[value for point in points for value in point]], closed=not kind.startswith("line"))
    if kind not in ("rectangle", "circle", "mask"):
        return None
    if len(points) < 2:
        raise DataError(f"a {kind} needs two points. Draw it again, or delete it.")
    if kind == "circle":
        (x, y), radius = points[0], math.dist(points[0], points[1])
        return Box(x - radius, y - radius, 2 * radius, 2 * radius, is_ellipse=True)
    # The corners come in the order in which they were drawn.
    (left, top), (right, bottom) = np.min(points, axis=0).tolist(), np.max(points, axis=0).tolist()
    if kind == "rectangle":
        return Box(left, top, right - left, bottom - top)
    x, y = Box(left, top, 1, 1).placed(UNKNOWN_SIZE).region[:2]
    try:
        mask = brightest_channel(decode_bytes(base64.b64decode(shape.mask or "")).pixels) > 0
    except ValueError:
        raise DataError("a mask is damaged. Draw it again, or delete it.") from None
    return place_runs(encode_runs(mask), Region(x, y, x + mask.shape[1], y + mask.shape[0]))


def with_outlines(rows: list[AnnotatedImage], request: Request) -> list[AnnotatedImage]:
    """Gives a table's rows the shapes of the LabelMe files that lie beside their images.

    A row with a region gets the shape whose box is nearly the same. A row of a whole image gets the polygons
    of its label or, if it is the image's only label, all of them. The table's labels stay as they are.
    """
    labels = Counter(row.source for row in rows for _ in row.annotations)
    drawn = {source: _shapes_beside(Path(str(source)), request) for source in labels}

    def outlined(annotation: Annotation, row: AnnotatedImage) -> Annotation:
        shapes, region = drawn[row.source], annotation.region
        if annotation.shape or is_good(annotation.label, request.good):
            return annotation
        if region:
            best = max(shapes, key=lambda shape: _iou(shape.region, region))
            return (
                replace(annotation, shape=best.shape)
                if _iou(best.region, region) > SAME_OBJECT_IOU
                else annotation
            )
        own = [
            s for s in shapes if labels[row.source] == 1 or s.label.casefold() == annotation.label.casefold()
        ]
        vertices = [
            v for s in own if isinstance(s.shape, Polygons) and s.shape.closed for v in s.shape.vertices
        ]
        return replace(annotation, shape=Polygons(tuple(vertices))) if vertices else annotation

    return [
        replace(row, annotations=tuple(outlined(a, row) for a in row.annotations))
        if drawn.get(row.source)
        else row
        for row in rows
    ]


def _shapes_beside(image: Path, request: Request) -> list[Annotation]:
    if not is_annotation_file(file := image.parent / (image.stem + SUFFIX)):
        return []
    try:
        return [mark.annotation(UNKNOWN_SIZE) for mark in read_item(file).marks if mark.drawing]
    except DataError as error:
        request.notice(f"Its shapes are not used: {error}")
        return []


def _iou(first: Region | None, second: Region) -> float:
    return 0 if first is None else float(box_iou(np.array(first), np.array(second)))
