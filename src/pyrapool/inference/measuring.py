"""The length of a shape that is given as a boolean mask, and how many touching objects it looks like."""

import cv2
import numpy as np
from scipy.ndimage import label

from pyrapool.core.detection import mean_width

# A shape that fills this share of its rectangle has no bend to follow.
SOLID = 0.7
# Two round objects are taken to touch if the neck between them is under this share of the larger's width.
NECK = 0.7
# A narrower shape, in pixels, shows no neck.
LEAST_RADIUS = 2.5
# Unit vectors at every second degree of a half turn. Those 45 places apart are perpendicular.
_DIRECTIONS = np.stack([np.cos(np.radians(np.arange(0, 180, 2))), np.sin(np.radians(np.arange(0, 180, 2)))])


def shape_length(mask: np.ndarray) -> float:
    """Returns the whole length of a shape in Euclidean pixels: all its branches, rings and pieces.

    A thin shape's outline runs along it twice, so the length follows from the perimeter and the area. The
    outline is first simplified, since steps between pixels and ragged edges would lengthen it. No shape is
    shorter than the smallest rectangle round it. One that nearly fills that, such as a disc, has its length.

    Args:
        mask: H x W booleans, of which at least one is true.
    """
    area, (short, long) = np.count_nonzero(mask), _rectangle_sides(mask)
    if area >= SOLID * short * long:
        return long
    outlines, _ = cv2.findContours(np.pad(mask, 1).view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    tolerance = max(1.0, mean_width(mask) / 4)
    # An outline runs through the centres of pixels: half the perimeter is length + width - 2.
    half = 2 + sum(cv2.arcLength(cv2.approxPolyDP(each, tolerance, True), True) for each in outlines) / 2
    return max(float(half + np.sqrt(max(half**2 - 4 * area, 0))) / 2, long)


def count_pieces(mask: np.ndarray) -> int:
    """Returns how many round objects an H x W mask looks like: the peaks of its distance transform."""
    from skimage.morphology import h_maxima

    depths = cv2.distanceTransform(np.pad(mask, 1).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    if (radius := float(depths.max())) < LEAST_RADIUS:
        return 1
    step = 1 + int(radius // 16)  # The peaks of a large shape show on fewer pixels.
    depths = depths[::step, ::step]
    # Peaks of one height that a ridge joins are one.
    peaks, hills = h_maxima(depths, (1 - NECK) * radius) > 0, 0
    for height in np.unique(depths[peaks]):
        hills += len(np.unique(label(depths > height - (1 - NECK) * radius)[0][peaks & (depths == height)]))
    return max(hills, 1)


def reduced(mask: np.ndarray, factor: int) -> np.ndarray:
    """Returns which blocks of `factor` x `factor` pixels of a boolean mask hold a true one."""
    for axis in (0, 1) if factor > 1 else ():
        mask = np.logical_or.reduceat(mask, np.arange(0, mask.shape[axis], factor), axis)
    return mask


def _rectangle_sides(mask: np.ndarray) -> list[float]:
    """The shorter and the longer side of the rectangle of least area, at any angle, that holds the shape."""
    rows = np.flatnonzero(mask.any(axis=1))
    columns = mask.argmax(axis=1)[rows], mask.shape[1] - 1 - mask[:, ::-1].argmax(axis=1)[rows]
    outline = np.column_stack([np.concatenate(columns), np.tile(rows, 2)])
    sides = (np.ptp(outline @ _DIRECTIONS, axis=0) + 1).reshape(2, -1)
    return sorted(sides[:, sides.prod(axis=0).argmin()].tolist())
