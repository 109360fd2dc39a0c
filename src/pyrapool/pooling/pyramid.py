"""Pooling over grids of cells, and Boureau's multi-way pooling over cells and descriptor clusters."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.sparse import csr_array, vstack

from pyrapool.core.cells import Grid, cell_index
from pyrapool.core.field import Field
from pyrapool.core.stages import Blocks, Gradients, Pooler
from pyrapool.pooling.sparse import Operator, merge, pool_codes

# Bins x words, and the number of codes in each bin.
BinnedCodes = tuple[csr_array, np.ndarray]


@dataclass(frozen=True, eq=False)
class Pyramid(Pooler[BinnedCodes]):
    """One vector per cell, concatenated grid by grid and row by row (Fanello's equations 4 and 6).

    With `clusters`, each cell is split further by the cluster of each descriptor (his equation 3), and the
    result is sparse.

    Attributes:
        magnitudes: pool the size of each code entry, whatever its sign.
        power: applied to the size of each pooled entry; 0.5 is the square root.
        weights: a factor per grid.
        norm: the norm in which the whole vector is then scaled to 1.
    """

    grids: tuple[Grid, ...] = (Grid(1, 1), Grid(2, 2), Grid(4, 4))
    operator: Operator = "max"
    clusters: int = 1
    magnitudes: bool = False
    power: float = 1.0
    weights: tuple[float, ...] | None = None
    norm: Literal["l1", "l2"] | None = "l2"

    def add(self, summary: BinnedCodes | None, field: Field) -> BinnedCodes:
        codes, pooled, counts, maximum = self._codes(field), [], [], self.operator == "max"
        for bins, count in self._bins(field):
            pooled.append(pool_codes(codes, bins, count, maximum))
            counts.append(np.bincount(bins, minlength=count))
        earlier, earlier_counts = summary or (None, 0)
        return merge(earlier, vstack(pooled), maximum), earlier_counts + np.concatenate(counts)

    def finish(self, summary: BinnedCodes) -> Blocks:
        pooled, counts = summary
        values = pooled.data.copy()
        bins = np.repeat(np.arange(len(counts)), np.diff(pooled.indptr))
        if self.operator == "average":
            values /= counts[bins]
        elif self.operator == "l2":
            values = np.sqrt(values)
        values = np.copysign(np.abs(values) ** self.power, values)
        if self.weights:
            per_grid = [rows * columns * self.clusters for rows, columns in self.grids]
            values *= np.repeat(self.weights, per_grid)[bins]
        if self.norm:
            values /= max(np.linalg.norm(values, 1 if self.norm == "l1" else 2), 1e-12)
        words, starts = pooled.shape[1], np.array([0, len(values)], np.int32)
        places = (bins * words + pooled.indices).astype(np.int32)
        vector = csr_array((values, places, starts), shape=(1, len(counts) * words))
        return {"pyramid": vector if self.clusters > 1 else vector.toarray()}

    def evidence(self, summary: BinnedCodes, gradients: Gradients) -> Callable[[Field], np.ndarray]:
        vector = csr_array(self.finish(summary)["pyramid"]).toarray()
        return self.hand_back(summary, (vector * gradients["pyramid"]).reshape(summary[0].shape))

    def hand_back(self, summary: BinnedCodes, shares: np.ndarray) -> Callable[[Field], np.ndarray]:
        """Attributes bins x words `shares` to the codes that won them, or to all in proportion.

        Returns:
            A function that gives the sum of the shares of each of a field's codes.
        """
        pooled = summary[0].toarray()

        def of(field: Field) -> np.ndarray:
            codes, values, first = self._codes(field).tocoo(), np.zeros(len(field.positions)), 0
            for bins, count in self._bins(field):
                entries = first + bins[codes.row], codes.col
                part = codes.data / np.where(pooled[entries], pooled[entries], np.inf)
                part = part >= 1 if self.operator == "max" else part
                values += np.bincount(codes.row, part * shares[entries], len(values))
                first += count
            return values

        return of

    def _codes(self, field: Field) -> csr_array:
        codes = csr_array(field.values)
        return codes.power(2) if self.operator == "l2" else abs(codes) if self.magnitudes else codes

    def _bins(self, field: Field) -> Iterator[tuple[np.ndarray, int]]:
        """For each grid, the bin of each code, and how many bins there are."""
        if self.clusters > 1 and field.clusters is None:
            raise ValueError("multi-way pooling needs fields that carry each descriptor's cluster")
        for rows, columns in self.grids:
            bins = cell_index(field.positions, field.frame, Grid(rows, columns))
            yield (
                bins * self.clusters + field.clusters if self.clusters > 1 else bins,
                rows * columns * self.clusters,
            )
