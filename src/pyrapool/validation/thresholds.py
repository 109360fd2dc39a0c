"""Thresholds that hold for new images, from held-out scores (split conformal prediction over groups)."""

from math import ceil

import numpy as np


def groups_needed(rate: float) -> int:
    """Returns how many held-out groups support `rate`. One new group in n + 1 exceeds the worst of n."""
    return ceil(1 / max(rate, 1e-9) - 1 - 1e-9)


def upper_threshold(scores: np.ndarray, groups: np.ndarray, rate: float) -> float:
    """Returns the held-out score that a new image exceeds with a probability of at most `rate`.

    Each group weighs 1, shared among its images. With fewer than `groups_needed`, it is the highest score.
    """
    _, members, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    order = np.argsort(scores, kind="stable")
    rank = np.searchsorted(np.cumsum(1 / sizes[members[order]]), (1 - rate) * (len(sizes) + 1) - 1e-9)
    return float(scores[order[min(int(rank), len(order) - 1)]])
