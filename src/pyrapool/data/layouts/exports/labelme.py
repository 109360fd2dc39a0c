"""LabelMe: a JSON file for each image, with its flags and shapes."""

import base64
import math
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from pyrapool.core import limits
from pyrapool.core.annotation import IGNORE, AnnotatedImage, Annotation
from pyrapool.core.boxes import box_iou
from pyrapool.core.errors import DataError
from pyrapool.core.sample import Region
from pyrapool.data.decoding import decode_bytes
from pyrapool.data.decoding.sizes import upright_size
from pyrapool.data.layouts.exports.documents import read_json, shaped, starts_with
from pyrapool.data.layouts.exports.drawings import Box, Drawing, Outline, Placed
from pyrapool.data.layouts.exports.export import Item, Mark, attributes_of, class_name
from pyrapool.data.layouts.exports.images import UNKNOWN_SIZE, place_marks
from pyrapool.data.layouts.exports.run_lengths import place_runs
from pyrapool.data.layouts.layout import Request
from pyrapool.data.messages import naming
from pyrapool.data.names import is_good
from pyrapool.data.rasterising import brightest_channel, encode_runs, rasterise_in

SUFFIX = ".json"
# A shape of this label erases what was drawn before it.
BACKGROUND = "_background_"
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
    group_id: int | str | None = None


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
    with naming(path):
        document = shaped(LabelMeFile, content)
        item = Item(document.imagePath, str(path), submitted=True)
        if document.imageWidth and document.imageHeight:
            item.size = document.imageWidth, document.imageHeight
        flags = (class_name(name) for name, on in (document.flags or {}).items() if on)
        item.marks = [Mark(name, question="flags", ignored=name == IGNORE) for name in flags]
        # The shapes of one label and group are one object.
        objects: dict[object, list[Mark]] = {}
        for position, shape in enumerate(document.shapes):
            if (drawing := _drawing(shape)) is None:
                item.unread.append(str(shape.shape_type))
                continue
            attributes = attributes_of((shape.flags or {}) | (shape.attributes or {}))
            mark = Mark(class_name(shape.label), drawing, attributes, ignored=shape.label == IGNORE)
            if mark.label == BACKGROUND:
                for pieces in objects.values():
                    pieces.append(mark)
            else:
                key = position if shape.group_id is None else (mark.label, shape.group_id)
                objects.setdefault(key, []).append(mark)
        item.marks += filter(None, map(_joined, objects.values()))
    return item


def _joined(marks: list[Mark]) -> Mark | None:
    """Draws an object's pieces and the background that erases them, in order. Nothing may be left."""
    if len(marks) == 1:
        return marks[0]
    placed = [mark.annotation(UNKNOWN_SIZE) for mark in marks]
    pieces = [a for a in placed if a.label != BACKGROUND]
    corners = np.reshape([a.region for a in pieces], (-1, 2))
    box = Region(*corners.min(axis=0).tolist(), *corners.max(axis=0).tolist())
    if all(a.shape is None for a in pieces):
        return replace(marks[0], drawing=Placed(box))
    if box.width * box.height > limits.MAX_PIXELS:
        raise DataError("a shape has an impossible coordinate. Draw it again.")
    mask = np.zeros((box.height, box.width), bool)
    for each in placed:
        if _iou(each.region, box):
            mask[rasterise_in(each, box, UNKNOWN_SIZE)] = each.label != BACKGROUND
    return replace(marks[0], drawing=place_runs(encode_runs(mask), box)) if mask.any() else None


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

    A row with a region gets the shape whose box is nearly the same. A row of a whole image gets the outlines
    of its label or, if it is the image's only label, all of them. The table's labels stay as they are.
    """
    labels = Counter(row.source for row in rows for _ in row.annotations)
    drawn = {source: _shapes_beside(Path(str(source)), request) for source in labels}

    def outlined(annotation: Annotation, row: AnnotatedImage) -> list[Annotation]:
        shapes, region = drawn[row.source], annotation.region
        if annotation.shape or is_good(annotation.label, request.good):
            return [annotation]
        if region:
            best = max(shapes, key=lambda shape: _iou(shape.region, region))
            own = [best] if _iou(best.region, region) > SAME_OBJECT_IOU else []
        else:
            label = annotation.label.casefold()
            own = [s for s in shapes if s.shape and (labels[row.source] == 1 or s.label.casefold() == label)]
        return [replace(annotation, shape=each.shape) for each in own] or [annotation]

    return [
        replace(row, annotations=tuple(each for a in row.annotations for each in outlined(a, row)))
        if drawn.get(row.source)
        else row
        for row in rows
    ]


def _shapes_beside(image: Path, request: Request) -> list[Annotation]:
    if not is_annotation_file(file := image.parent / (image.stem + SUFFIX)):
        return []
    try:
        return [
            a for a in place_marks(read_item(file), image, upright_size(image)) if a.region and not a.ignored
        ]
    except DataError as error:
        request.notice(f"Its shapes are not used: {error}")
        return []


def _iou(first: Region | None, second: Region) -> float:
    return 0 if first is None else float(box_iou(np.array(first), np.array(second)))
