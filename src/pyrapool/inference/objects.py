"""A detector's findings as evidence: their sizes for the rules, and the image without them."""

from collections.abc import Sequence
from math import hypot

import cv2
import numpy as np
from scipy.ndimage import label

from pyrapool.core.detection import finding_score
from pyrapool.core.evidence import Sized
from pyrapool.core.sample import Region
from pyrapool.inference.findings import Finding, paint
from pyrapool.inference.measuring import count_pieces, reduced

# Findings of one class may be pieces of one if they lie in neighbouring cells of this many pixels a side.
GAP = 8
# A finding is painted out with a rim of this many pixels, for the blur of its edge and the error of its mask.
RIM = 3


def sized(findings: Sequence[Finding], region: Region, min_confidence: float) -> tuple[Sized, ...]:
    """Returns the findings in one `region` of an image as the rules see them."""
    clusters = np.zeros(len(findings), int)
    for name in {each.label for each in findings}:
        rows = [row for row, each in enumerate(findings) if each.label == name]
        clusters[rows] = _clusters([findings[row] for row in rows], region)
    return tuple(
        Sized(
            each.label,
            finding_score(each.confidence, min_confidence),
            each.area,
            hypot(each.length, each.width) if each.mask is None else each.length,
            int(cluster),
            bool((np.subtract(each.box, region) * (1, 1, -1, -1)).min() <= 0),
            1 if each.mask is None else count_pieces(each.mask),
        )
        for each, cluster in zip(findings, clusters, strict=True)
    )


def painted_out(pixels: np.ndarray, findings: Sequence[Finding]) -> np.ndarray:
    """Returns a copy of an image in which the findings' own pixels look like those round them.

    They are mirrored in from across its rim. So a stain that it lies in stays, and so does the grain, without
    which the patch would be an anomaly itself.
    """
    height, width = pixels.shape[:2]
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * RIM + 1,) * 2)
    holes, result = cv2.dilate(paint(findings, width, height).view(np.uint8), disc), pixels.copy()
    # Each pixel of a hole, and the nearest pixel outside.
    _, numbers = cv2.distanceTransformWithLabels(holes, cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL)
    inside, outside = np.argwhere(holes), np.flatnonzero(holes == 0)
    if not len(outside):
        return result
    nearest = np.column_stack(np.divmod(outside[numbers[holes > 0].astype(int) - 1], width))
    mirrored = (2 * nearest - inside).clip(0, (height - 1, width - 1))
    sources = np.where(holes[tuple(mirrored.T)][:, None], nearest, mirrored)
    result[tuple(inside.T)] = pixels[tuple(sources.T)]
    return result


def _clusters(findings: Sequence[Finding], region: Region) -> np.ndarray:
    cells, places = np.zeros((region.ymax // GAP + 1, region.xmax // GAP + 1), bool), []
    for finding in findings:
        (top, above), (left, before) = divmod(finding.box.ymin, GAP), divmod(finding.box.xmin, GAP)
        rows, columns = np.nonzero(reduced(np.pad(finding.pixels, ((above, 0), (before, 0))), GAP))
        cells[top + rows, left + columns] = True
        places.append((top + rows[0], left + columns[0]))
    return label(cells, np.ones((3, 3)))[0][tuple(np.transpose(places))]
