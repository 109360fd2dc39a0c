"""Arithmetic on N x 4 arrays of boxes: xmin, ymin, xmax, ymax."""

from itertools import chain

import numpy as np
from scipy.spatial import KDTree


def box_areas(boxes: np.ndarray) -> np.ndarray:
    """Returns the area of each box; 0 for one that is turned inside out."""
    return (boxes[..., 2:] - boxes[..., :2]).clip(0).prod(axis=-1)


def intersections(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Returns the area that each box shares with its counterpart. The arrays are broadcast."""
    low, high = np.maximum(first[..., :2], second[..., :2]), np.minimum(first[..., 2:], second[..., 2:])
    return (high - low).clip(0).prod(axis=-1)


def box_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Returns the intersection over union of each box with its counterpart. The arrays are broadcast."""
    shared = intersections(first, second)
    return shared / np.maximum(box_areas(first) + box_areas(second) - shared, 1e-12)


def overlapping_pairs(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the rows in `first` and in `second` of all pairs that overlap, without trying every pair.

    The centres of two boxes that overlap are closer than the longest side of the larger.
    """
    if not len(first) or not len(second):
        return np.zeros(0, int), np.zeros(0, int)
    near = np.vstack([_centres_near(first, second), _centres_near(second, first)[:, ::-1]])
    rows, columns = np.divmod(np.unique(near[:, 0] * len(second) + near[:, 1]), len(second))
    overlap = intersections(first[rows], second[columns]) > 0
    return rows[overlap], columns[overlap]


def _centres_near(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    tree = KDTree((others[:, :2] + others[:, 2:]) / 2)
    reach = (boxes[:, 2:] - boxes[:, :2]).max(axis=1)
    found = tree.query_ball_point((boxes[:, :2] + boxes[:, 2:]) / 2, reach, p=np.inf)
    rows = np.repeat(np.arange(len(boxes)), [len(each) for each in found])
    return np.column_stack([rows, np.fromiter(chain.from_iterable(found), int)])
