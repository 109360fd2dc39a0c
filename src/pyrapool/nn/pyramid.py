"""Pyramidal pooling: maps of any size to a vector of fixed length."""

from collections.abc import Callable, Sequence
from math import lcm
from typing import Literal, NamedTuple, TypeAlias, get_args

import torch
from torch import Tensor, nn
from torch.nn import functional

from pyrapool.core.cells import Grid
from pyrapool.nn.kernel import CellEdges, cell_maxima, cell_sums, map_sizes

Mode: TypeAlias = Literal["max", "average", "sum", "l2", "root"]
GridLike: TypeAlias = int | tuple[int, int]

# Grids that do not nest share one pass over the maps if a grid of this many cells refines them all.
MAX_COMMON_CELLS = 64
# Bounds the slope of the square root at zero.
ROOT_FLOOR = 1e-4


class Partial(NamedTuple):
    """What part of an image adds to the cells of one grid: maxima or sums, and pixel counts."""

    values: Tensor
    counts: Tensor


def as_grid(grid: GridLike) -> Grid:
    """Reads `n` as n x n cells, and a pair as (rows, columns)."""
    rows, columns = (grid, grid) if isinstance(grid, int) else grid
    if rows < 1 or columns < 1:
        raise ValueError(f"A grid needs at least one row and one column, not {rows} x {columns}.")
    return Grid(rows, columns)


def _nests(coarse: Grid, fine: Grid) -> bool:
    return fine.rows % coarse.rows == 0 and fine.columns % coarse.columns == 0


def finest_grids(grids: Sequence[Grid]) -> tuple[Grid, ...]:
    """The few grids that must be pooled from pixels, for all of `grids` to follow from their cells."""
    common = Grid(lcm(*(grid.rows for grid in grids)), lcm(*(grid.columns for grid in grids)))
    if common.cells <= MAX_COMMON_CELLS:
        return (common,)
    distinct = dict.fromkeys(grids)
    return tuple(a for a in distinct if not any(a != b and _nests(a, b) for b in distinct))


class PyramidPooling(nn.Module):
    """Pools every cell of every grid, and concatenates the results.

    Unlike those of adaptive pooling, cells never overlap: a pixel belongs to the cell that holds its centre.
    On a map smaller than the grid some cells hold no pixel, and give 0.

    Args:
        grids: each `n` for n x n cells, or (rows, columns).
        mode: `max`, `average`, `sum`, `l2` (the root of the sum of squares), or `root` (the signed square
            root of the average, which suits histograms).

    Shape:
        - maps: B x C x H x W.
        - sizes: optional, B x 2, the height and width of each map before it was padded below and to the
          right with any finite values.
        - output: B x (cells C), ordered by grid, then cell (row by row), then channel.
    """

    def __init__(self, grids: Sequence[GridLike] = (1, 2, 4), mode: Mode = "max") -> None:
        super().__init__()
        if mode not in get_args(Mode):
            raise ValueError(f"Unknown pooling mode '{mode}'. Choose from: {', '.join(get_args(Mode))}.")
        if not grids:
            raise ValueError("A pyramid needs at least one grid.")
        self.mode = mode
        self.grids = tuple(as_grid(grid) for grid in grids)
        self.cells = sum(grid.cells for grid in self.grids)
        self.finest = finest_grids(self.grids)
        self.sources = tuple([_nests(grid, fine) for fine in self.finest].index(True) for grid in self.grids)

    def forward(self, maps: Tensor, sizes: Tensor | None = None) -> Tensor:
        known = map_sizes(maps, sizes)
        return self.finish(self.summarise(maps, lambda grid: CellEdges.cut(known, grid))).to(maps.dtype)

    def summarise(
        self,
        maps: Tensor,
        cut: Callable[[Grid], CellEdges],
        maxima: Callable[[Tensor, CellEdges], Tensor] = cell_maxima,
    ) -> list[Partial]:
        """Pools `maps`, which may be one tile of an image, into the cells of the finest grids.

        Args:
            maps: B x C x H x W.
            cut: gives the edges of a grid's cells on these maps.
            maxima: takes the place of `cell_maxima`.
        """
        if self.mode == "l2":
            maps = maps.to(torch.promote_types(maps.dtype, torch.float32)).square()
        reduce = maxima if self.mode == "max" else cell_sums
        all_cells = [cut(grid) for grid in self.finest]
        return [Partial(reduce(maps, cells), cells.counts().to(maps.device)) for cells in all_cells]

    def merge(self, first: list[Partial], second: list[Partial]) -> list[Partial]:
        """Combines what `summarise` gave for two tiles of the same images."""
        combine = torch.maximum if self.mode == "max" else torch.add
        return [
            Partial(combine(a.values, b.values), a.counts + b.counts)
            for a, b in zip(first, second, strict=True)
        ]

    def finish(self, summary: list[Partial]) -> Tensor:
        """Turns the summary of whole images into their B x (cells C) vectors."""
        levels = [self._level(summary[i], grid) for i, grid in zip(self.sources, self.grids, strict=True)]
        values = torch.cat([level.values.flatten(1, 2) for level in levels], dim=1)
        counts = torch.cat([level.counts.flatten(1, 2) for level in levels], dim=1)
        if self.mode == "max":
            values = values.masked_fill(counts == 0, 0)
        elif self.mode == "l2":
            zero = values == 0
            values = values.masked_fill(zero, 1).sqrt().masked_fill(zero, 0)
        elif self.mode != "sum":
            values = values / counts.clamp(min=1)
        if self.mode == "root":
            # sign(v) (sqrt(|v| + floor) - sqrt(floor)), in a form that has the right slope at v = 0.
            values = values / ((values.abs() + ROOT_FLOOR).sqrt() + ROOT_FLOOR**0.5)
        return values.flatten(1)

    def _level(self, fine: Partial, grid: Grid) -> Partial:
        block = (fine.values.shape[1] // grid.rows, fine.values.shape[2] // grid.columns)
        if block == (1, 1):
            return fine

        def total(cells: Tensor) -> Tensor:
            return cells.reshape(-1, grid.rows, block[0], grid.columns, block[1], cells.shape[3]).sum((2, 4))

        if self.mode != "max":
            return Partial(total(fine.values), total(fine.counts))
        maxima = functional.max_pool2d(fine.values.permute(0, 3, 1, 2), block).permute(0, 2, 3, 1)
        return Partial(maxima, total(fine.counts))

    def extra_repr(self) -> str:
        return f"{'+'.join(map(str, self.grids))}, {self.mode}"
