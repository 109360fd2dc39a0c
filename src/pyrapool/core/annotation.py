"""An image with all that was marked on it: labels, boxes, polygons and masks.

Coordinates are pixels of the upright image, from its top left corner: the first pixel spans 0 to 1.
`pyrapool.data.rasterise` draws any annotation as a boolean mask.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

import numpy as np

from pyrapool.core.source import Region, Source

# The label of a place that counts neither for nor against any class. The name is LabelMe's.
IGNORE = "__ignore__"


@dataclass(frozen=True, eq=False)
class Polygons:
    """The union of some polygons.

    Attributes:
        vertices: for each polygon, an N x 2 array of x and y.
        closed: false for polylines, such as the centre line of a crack, which enclose nothing.
    """

    vertices: tuple[np.ndarray, ...]
    closed: bool = True


@dataclass(frozen=True, eq=False)
class RunLengths:
    """A run-length encoded mask.

    Attributes:
        counts: the lengths of alternate runs of background and object, background first.
        frame: the rectangle of the image that the runs fill.
        by_column: whether they run down its columns, as in COCO, or else along its rows.
    """

    counts: np.ndarray
    frame: Region
    by_column: bool = False


@dataclass(frozen=True)
class MaskFile:
    """An image file of the annotated image's size.

    Attributes:
        values: those that the object's pixels have, as `data.mask_files.decode_mask` gives them. Without
            them, the object is where the file is light.
    """

    path: Path
    values: tuple[int, ...] | None = None


Shape: TypeAlias = Polygons | RunLengths | MaskFile | np.ndarray


@dataclass(frozen=True, eq=False, slots=True)
class Annotation:
    """One label, of an object or of the whole image.

    | `region` | `shape` | the annotation is |
    | --- | --- | --- |
    | `None` | `None` | a label of the whole image |
    | `None` | set | the same, with the pixels that show it, which may be several objects |
    | set | `None` | one object, of which only the box is known |
    | set | set | one object, with its box and its pixels |

    Attributes:
        label: the class. Only between a reader and `Dataset` may it be empty, for a region that shows none.
        region: the upright box round the object. It may overhang the image.
        shape: the polygons or the mask. An array has the image's height and width, and is 0 outside it.
        attributes: the object's other properties, each with its values.
        question: which question of the labelling project it answers, where a project can have several.
        ignored: whether it counts neither for nor against its class (VOC's "difficult", COCO's crowds).
    """

    label: str
    region: Region | None = None
    shape: Shape | None = None
    attributes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    question: str = ""
    ignored: bool = False


@dataclass(frozen=True, eq=False, slots=True)
class AnnotatedImage:
    """An image, not yet read, and its annotations.

    Attributes:
        source: where its pixels are.
        annotations: all of them, in the order of their file.
        reviewed: whether someone is known to have looked at it. A reviewed image with no annotation is a
            good part; one that was not reviewed says nothing.
        name: how output refers to it: the path as the user wrote it.
        group: images that share a group are never split between training and validation.
        place: where it is listed, such as `labels.csv, row 7`, for error messages.
        columns: the cells of its table or export that were asked for, by their headers.
    """

    source: Source
    annotations: tuple[Annotation, ...] = ()
    reviewed: bool = True
    name: str = ""
    group: str | None = None
    place: str = ""
    columns: Mapping[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        return self.name or str(self.source)
