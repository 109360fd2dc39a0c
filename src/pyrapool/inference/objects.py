"""A detector's findings as evidence: their sizes for the rules, and the image without them."""

from collections.abc import Sequence
from math import hypot

import cv2
import numpy as np
from scipy.ndimage import binary_dilation, distance_transform_edt, label

from pyrapool.core.detection import Detection, GroundTruth, connected_parts, finding_score
from pyrapool.core.evidence import Sized
from pyrapool.core.sample import Region
from pyrapool.inference.findings import Finding, measure, paint
from pyrapool.inference.measuring import count_pieces, reduced

# Findings of one class may be pieces of one if they lie in neighbouring cells of this many pixels a side.
GAP = 8
# A finding is painted out with a rim of this many pixels, for the blur of its edge and the error of its mask.
RIM = 3
_DIRECTIONS = np.array([(y, x) for y in (-1, 0, 1) for x in (-1, 0, 1) if y or x])


def confident(
    candidates: Sequence[Detection], least: float, classes: tuple[str, ...], mm_per_pixel: float | None = None
) -> tuple[list[Finding], float]:
    """Returns the candidates of `least` confidence or more, as findings; and the `near_miss` of the rest."""
    findings = [measure(each, classes, mm_per_pixel) for each in candidates if each.confidence >= least]
    strongest = max((each.confidence for each in candidates if each.confidence < least), default=0)
    return findings, finding_score(strongest, least)


def as_marked(truth: GroundTruth, classes: tuple[str, ...], width: int, height: int) -> tuple[Sized, ...]:
    """Returns what was marked on an image of this size, as the rules would see it."""
    return sized([measure(each, classes, None) for each in truth.objects], Region(0, 0, width, height), 0.5)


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

    Each is covered with a patch from nearby, whose shade is blended to meet its rim, as in seamless cloning.
    So a stain that it lies in stays. The patch has the surface's own grain: one that is smooth, or mirrored
    in from the rim, would be an anomaly itself.
    """
    from scipy.signal import fftconvolve  # It is slow to import, and few models have rules.

    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * RIM + 1,) * 2)
    holes = cv2.dilate(paint(findings, *pixels.shape[1::-1]).view(np.uint8), disc).view(bool)
    result, source = np.atleast_3d(pixels.copy()), np.atleast_3d(pixels)
    for box, part in connected_parts(holes):
        hole, corner = np.pad(part, 1), np.array([box.ymin, box.xmin]) - 1
        rim = np.argwhere(binary_dilation(hole) & ~hole) + corner
        inside, rim = np.argwhere(hole) + corner, rim[((rim >= 0) & (rim < holes.shape)).all(axis=1)]
        if not len(rim):
            continue
        shift = _best_shift(source, holes, inside, rim)
        patch, edge = (0 if shift is None else source[*(each + shift).T] for each in (inside, rim))
        # Shepard's interpolation spreads the difference at the rim over the patch.
        known = np.zeros((*hole.shape, source.shape[2] + 1))
        known[*(rim - corner).T] = np.column_stack([source[*rim.T].astype(float) - edge, np.ones(len(rim))])
        reach = 3 * int(distance_transform_edt(hole).max())
        weights = np.hypot(*np.ogrid[-reach : reach + 1, -reach : reach + 1]).clip(1)[..., None] ** -3
        spread = fftconvolve(known, weights, "same", axes=(0, 1))[hole]
        result[*inside.T] = patch + spread[:, :-1] / spread[:, -1:]
    return result.reshape(pixels.shape)


def _best_shift(
    pixels: np.ndarray, holes: np.ndarray, inside: np.ndarray, rim: np.ndarray
) -> np.ndarray | None:
    """The shift of a hole onto pixels in no hole whose grain matches its rim best; `None` without room."""
    both, errors = np.vstack([inside, rim]), {}
    low, high = both.min(axis=0), both.max(axis=0)
    for reach in np.geomspace(2 * RIM, 2 * (high - low).max() + 2 * RIM, 12):
        for shift in (reach * _DIRECTIONS).round().astype(int):
            fits = (low + shift >= 0).all() and (high + shift < holes.shape).all()
            if fits and not holes[*(both + shift).T].any():
                differences = pixels[*(rim + shift).T].astype(float) - pixels[*rim.T]
                errors[tuple(shift)] = differences.var(axis=0).sum()
    return np.array(min(errors, key=errors.__getitem__)) if errors else None


def _clusters(findings: Sequence[Finding], region: Region) -> np.ndarray:
    cells, places = np.zeros((region.ymax // GAP + 1, region.xmax // GAP + 1), bool), []
    for finding in findings:
        (top, above), (left, before) = divmod(finding.box.ymin, GAP), divmod(finding.box.xmin, GAP)
        rows, columns = np.nonzero(reduced(np.pad(finding.pixels, ((above, 0), (before, 0))), GAP))
        cells[top + rows, left + columns] = True
        places.append((top + rows[0], left + columns[0]))
    return label(cells, np.ones((3, 3)))[0][tuple(np.transpose(places))]
