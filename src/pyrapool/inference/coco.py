"""Findings as the annotations of a COCO file."""

from typing import Any

import numpy as np

from pyrapool.inference.findings import Finding
from pyrapool.inference.rows import finding_cells

# An outline runs at least 0.35 pixels from every pixel's centre, so simplifying by less changes no pixel.
TOLERANCE = 0.3
# Tracing an outline takes eight bytes for each pixel of the box.
MAX_TRACED = 16_000_000


def annotation(finding: Finding, width: int, height: int) -> dict[str, Any]:
    """Returns all keys but the ids, for a finding in an image of this size. Its sizes are further keys."""
    box, cells = finding.box, finding_cells(finding)
    return {
        "bbox": [box.xmin, box.ymin, box.width, box.height],
        "score": cells["confidence"],
        "iscrowd": 0,
        **{name: value for name, value in cells.items() if name not in ("label", "confidence", *box._fields)},
        "segmentation": _segmentation(finding, width, height),
    }


def _segmentation(finding: Finding, width: int, height: int) -> list[list[float]] | dict[str, Any]:
    """Polygons, which most tools read. They cannot hold a hole, so such a mask, or a vast one, is in runs."""
    from skimage.measure import approximate_polygon, find_contours

    if finding.mask is None:
        return []
    padded, box = np.pad(finding.mask, 1), finding.box
    rings = find_contours(padded, 0.5, "high") if padded.size <= MAX_TRACED else []
    # The outline of a hole runs the other way round, which turns the sign of the shoelace formula.
    if len({np.sign(y[:-1] @ x[1:] - y[1:] @ x[:-1]) for y, x in map(np.transpose, rings)}) == 1:
        corners = [approximate_polygon(ring, TOLERANCE)[:-1, ::-1] for ring in rings]
        return [(each - 0.5 + box[:2]).ravel().tolist() for each in corners]
    rows, columns = np.nonzero(np.diff(padded[:, 1:-1], axis=0))
    # A run that ends at the foot of one column and one that starts at the head of the next are one.
    edges, times = np.unique((box.xmin + columns) * height + box.ymin + rows, return_counts=True)
    counts = np.diff(edges[times == 1], prepend=0, append=width * height)
    return {"size": [height, width], "counts": np.trim_zeros(counts, "b").tolist()}
