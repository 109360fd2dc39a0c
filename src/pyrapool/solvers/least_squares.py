"""Regularised least squares on very many sparse rows, from sums that add up."""

from dataclasses import dataclass
from operator import add

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.sparse import csr_array

from pyrapool.core.jit import kernel


@dataclass(eq=False)
class Moments:
    """The weighted sums over rows x and targets y that least squares needs, whatever the number of classes.

    Those of several folds are the sum of each fold's own.
    """

    xx: np.ndarray  # the upper triangle only
    xy: np.ndarray
    x: np.ndarray
    y: np.ndarray
    weight: float = 0.0

    @classmethod
    def zeros(cls, features: int, classes: int) -> "Moments":
        xx = np.zeros((features, features), np.float32)
        return cls(xx, np.zeros((features, classes)), np.zeros(features), np.zeros(classes))

    def add(self, rows: csr_array, targets: np.ndarray, weights: np.ndarray) -> None:
        """Adds N x features `rows` with their N x classes `targets` and N `weights`, in place."""
        if rows.shape != (len(weights), len(self.x)):
            raise ValueError(f"rows of shape {rows.shape} do not fit the weights or the features")
        rows = rows if rows.has_sorted_indices else rows.sorted_indices()
        _add_products(rows.indptr, rows.indices, rows.data, weights.astype(np.float32), self.xx)
        self.xy += rows.T @ (targets * weights[:, None]).astype(np.float32)
        self.x += rows.T @ weights
        self.y += weights @ targets
        self.weight += weights.sum()

    def __add__(self, other: "Moments") -> "Moments":
        return Moments(*map(add, vars(self).values(), vars(other).values()))


def solve_ridge(moments: Moments, ridge: float) -> tuple[np.ndarray, np.ndarray]:
    """Solves min over W, b of mean |x W + b - y|^2 + ridge v |W|^2, with v the mean square of x's entries.

    Returns:
        W, features x classes, and b.
    """
    mean_x, mean_y = moments.x / moments.weight, moments.y / moments.weight
    scatter = moments.xx.astype(np.float64) / moments.weight
    penalty = ridge * scatter.diagonal().mean() + 1e-12
    scatter -= np.outer(mean_x, mean_x)
    scatter[np.diag_indices_from(scatter)] += penalty
    # The transpose is in LAPACK's order, so it is factored in place.
    factor = cho_factor(scatter.T, lower=True, overwrite_a=True, check_finite=False)
    weights = cho_solve(factor, moments.xy / moments.weight - np.outer(mean_x, mean_y), check_finite=False)
    return np.ascontiguousarray(weights, np.float32), (mean_y - mean_x @ weights).astype(np.float32)


@kernel
def _add_products(
    starts: np.ndarray, indices: np.ndarray, values: np.ndarray, weights: np.ndarray, total: np.ndarray
) -> None:
    """total[j, k] += sum of weight x_j x_k, for k >= j; a row of `total` at a time, for the cache."""
    place = np.zeros(len(total) + 1, np.int64)
    for j in indices:
        place[j + 1] += 1
    place = np.cumsum(place)
    entries, owners = np.empty(len(indices), np.int32), np.empty(len(indices), np.int32)
    for row in range(len(weights)):
        for entry in range(starts[row], starts[row + 1]):
            slot = place[indices[entry]]
            entries[slot], owners[slot] = entry, row
            place[indices[entry]] += 1
    for slot in range(len(entries)):
        entry, row = entries[slot], owners[slot]
        line, weight = total[indices[entry]], weights[row] * values[entry]
        for later in range(np.uint64(entry), np.uint64(starts[row + 1])):
            line[np.uint32(indices[later])] += weight * values[later]
