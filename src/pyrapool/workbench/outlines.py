"""The pixels of an object, in the form that a cell of the label table holds.

That is Kaggle's `EncodedPixels`: the start and the length of each run, down the image's columns from pixel 1.
An outline is then written, undone and refused together with its label, and needs no file of its own.
"""

import csv
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np

from pyrapool.core.annotation import Annotation
from pyrapool.core.errors import DataError
from pyrapool.core.sample import Region, Sample
from pyrapool.data import upright_size
from pyrapool.data.objects import ground_truth

Runs: TypeAlias = tuple[int, ...]


def encode(mask: np.ndarray | None, box: Region, height: int) -> Runs:
    """Gives the runs of the booleans `mask`, which fill `box` of an image that is `height` pixels high.

    There are none if the mask is `None`, or too intricate for a cell.
    """
    if mask is None:
        return ()
    columns, rows = np.nonzero(np.diff(mask.T, axis=1, prepend=False, append=False))
    starts, stops = ((columns + box.xmin) * height + rows + box.ymin + 1).reshape(-1, 2).T
    runs = tuple(np.column_stack([starts, stops - starts]).ravel().tolist())
    return runs if fits_a_cell(runs) else ()


def as_cell(runs: Runs) -> str:
    """Gives the runs as the table holds them."""
    return " ".join(map(str, runs))


def fits_a_cell(runs: Runs) -> bool:
    """Tells whether the table could be read again with these runs in it."""
    return len(as_cell(runs)) < csv.field_size_limit()


def objects_of(image: Path, annotations: Sequence[Annotation]) -> list[tuple[str, Region, Runs]]:
    """Gives the label, box and runs of each object that a detector would learn from these annotations.

    Raises:
        DataError: the image or a mask file cannot be read.
    """
    if (size := upright_size(image)) is None:
        raise DataError(f"{image}: missing or damaged. Mend it, and reload the page.")
    found = []
    for annotation in annotations:
        for each in ground_truth(Sample(image, objects=(annotation,)), [], size).objects:
            box = Region(*map(int, each.box))
            found.append((annotation.label, box, encode(each.mask, box, size[1])))
    return found
