"""Findings as the annotations of a COCO file."""

from itertools import pairwise
from typing import Any

import numpy as np

from pyrapool.inference.findings import Finding
from pyrapool.inference.rows import finding_cells

# An outline runs at least 0.35 pixels from every pixel's centre, so simplifying by less changes no pixel.
TOLERANCE = 0.3
# Tracing takes eight bytes a pixel, so a larger mask is traced in strips of this many.
MAX_TRACED = 16_000_000


def annotation(finding: Finding) -> dict[str, Any]:
    """Returns all keys of a finding but the ids. Its sizes are further keys."""
    box, cells = finding.box, finding_cells(finding)
    return {
        "bbox": [box.xmin, box.ymin, box.width, box.height],
        "score": cells["confidence"],
        "iscrowd": 0,
        **{name: value for name, value in cells.items() if name not in ("label", "confidence", *box._fields)},
        "segmentation": [] if finding.mask is None else [(_outline(finding.mask) + box[:2]).ravel().tolist()],
    }


def _outline(mask: np.ndarray) -> np.ndarray:
    """Returns the N x 2 corners of one polygon round a mask, whatever its holes and pieces.

    Labelling tools take each polygon for an object, and many cannot import run lengths. So the outlines are
    joined by seams of no width, which run there and back between the pixels and so cover none.
    """
    from skimage.measure import approximate_polygon, find_contours

    rows = max(MAX_TRACED // mask.shape[1], 1)
    rings = [
        approximate_polygon(ring, TOLERANCE)[:, ::-1] + np.array([-0.5, top - 0.5])
        for top in range(0, len(mask), rows)
        for ring in find_contours(np.pad(mask[top : top + rows], 1), 0.5, "high")
    ]
    there, back = rings[:1], []
    for before, ring in pairwise(rings):
        (x, y), (next_x, next_y) = np.floor(before[0]), np.floor(ring[0])
        seam = np.array([before[0], (x, y), (x, next_y), (next_x, next_y), ring[0]])
        there += [seam[1:-1], ring]
        back.append(seam[-2::-1])
    return np.vstack(there + back[::-1])[:-1]
