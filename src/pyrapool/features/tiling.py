"""Which pixels a backbone reads, at what scale, and in which tiles.

All is tensor arithmetic on (y, x) pairs, without branches, so that the ONNX graph runs this very code.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor


class Plan(NamedTuple):
    """How one sample is read. Each member is a (y, x) pair.

    Attributes:
        start, extent: the rectangle of pixels that is read.
        tokens: the rows and columns of the grid of tokens that covers it.
        tiles: the rows and columns of tiles into which that grid is cut.
        first, last: the region's own tokens are those from `first` up to `last`; the rest are its context.
    """

    start: Tensor
    extent: Tensor
    tokens: Tensor
    tiles: Tensor
    first: Tensor
    last: Tensor


class Tile(NamedTuple):
    """One pass of the backbone. Each member is a (y, x) pair.

    Attributes:
        start, stop: the pixels that it reads.
        low, high: the tokens of the plan's grid that they give.
        own_low, own_high: those that it keeps. The others only overlap its neighbours.
    """

    start: Tensor
    stop: Tensor
    low: Tensor
    high: Tensor
    own_low: Tensor
    own_high: Tensor


class Places(NamedTuple):
    """Where the N tokens of a tile lie, row by row.

    Attributes:
        grid: N x 2, the row and column of each in the plan's grid.
        positions: N x 2, the (x, y) of its centre in the upright image.
        owned: N, whether this tile keeps it. Each token of the grid is owned by one tile.
        inside: N, whether it is owned and lies in the region.
    """

    grid: Tensor
    positions: Tensor
    owned: Tensor
    inside: Tensor


@dataclass(frozen=True, eq=False)
class Tiling:
    """The rules by which an image of any size becomes tiles of tokens.

    Attributes:
        patch: the side of a token, in pixels of the backbone's input.
        min_tokens, max_tokens: an image is enlarged or shrunk to stay between these.
        context: in pixels, a region's context reaches half its side further than the first number, up to
            the second. With (0, 0), a region is read alone.
        magnification: the scale at which an image is read, within those bounds.
        whole_tokens, whole_side: an image within both is read in one piece.
        tile_side, overlap: otherwise, the longest side of a tile's own part, and how far the tile reaches
            into its neighbours; in tokens.
        thin_side: an image that is thinner than two tokens is at most this many tokens long, or half of
            `max_tokens` if that is more.
    """

    patch: int
    min_tokens: int
    max_tokens: int
    context: tuple[int, int] = (0, 0)
    magnification: float = 1.0
    whole_tokens: int = 1152
    whole_side: int = 52
    tile_side: int = 24
    overlap: int = 1
    thin_side: int = 1024

    @property
    def longest_side(self) -> int:
        """The most tokens along one side."""
        return max(self.thin_side, self.max_tokens // 2)

    def count_tokens(self, pixels: Any) -> Any:
        """Returns about how many tokens images of so many pixels have. It takes an array or a tensor."""
        return (pixels / self.patch**2 * self.magnification**2).clip(self.min_tokens, self.max_tokens)

    def shrinks(self, width: int, height: int) -> bool:
        """Tells whether an image of this size is read at less than its full resolution."""
        too_long = max(width, height) > self.longest_side * self.patch
        return too_long or bool(
            width * height / self.patch**2 > self.count_tokens(np.float64(width * height))
        )

    def plan(self, size: Tensor, region: Tensor, zoom: float = 1.0) -> Plan:
        """Plans the reading of one sample.

        Args:
            size: the image's height and width.
            region: xmin, ymin, xmax, ymax, inside the image.
            zoom: multiplies the number of tokens.
        """
        low, high = region[:2].flip(0), region[2:].flip(0)
        margin = (self.context[0] + _area(high - low).sqrt() / 2).clamp(max=self.context[1]).long()
        start = (low - margin).clamp(min=0)
        extent = torch.minimum(high + margin, size) - start
        wanted = zoom * self.count_tokens(_area(extent))
        # Halves round down, whatever the last digit of the root.
        tokens = (extent * (wanted / _area(extent)).sqrt() + 0.499).long().clamp(2, self.longest_side)
        whole = (_area(tokens) <= self.whole_tokens) & (tokens.max() <= self.whole_side)
        tiles = torch.where(whole, 1, (tokens + self.tile_side - 1) // self.tile_side)
        first = torch.minimum(((low - start) * tokens + extent // 2) // extent, tokens - 1)
        last = torch.maximum(((high - start) * tokens + extent // 2) // extent, first + 1)
        return Plan(start, extent, tokens, tiles, first, last)

    def tile(self, plan: Plan, number: Tensor) -> Tile:
        """Returns the plan's tile of this number, counting row by row from 0."""
        place = torch.stack([number // plan.tiles[1], number % plan.tiles[1]])
        own_low, own_high = place * plan.tokens // plan.tiles, (place + 1) * plan.tokens // plan.tiles
        low, high = (own_low - self.overlap).clamp(min=0), torch.minimum(own_high + self.overlap, plan.tokens)
        start = low * plan.extent // plan.tokens
        stop = (high * plan.extent + plan.tokens - 1) // plan.tokens
        return Tile(plan.start + start, plan.start + stop, low, high, own_low, own_high)


def locate_tokens(plan: Plan, tile: Tile, rows: int, columns: int) -> Places:
    """Returns the places of a tile's `rows` x `columns` tokens."""
    local = torch.stack(torch.meshgrid(torch.arange(rows), torch.arange(columns), indexing="ij"), 2)
    local = local.flatten(0, 1)
    grid = tile.low + local
    centres = tile.start + (local + 0.5).double() * (tile.stop - tile.start) / (tile.high - tile.low)

    def within(low: Tensor, high: Tensor) -> Tensor:
        along = (grid >= low) & (grid < high)
        return along[:, 0] & along[:, 1]

    owned = within(tile.own_low, tile.own_high)
    return Places(grid, centres.flip(1).float(), owned, owned & within(plan.first, plan.last))


def arranged(pieces: Iterable[tuple[Sequence[Tensor], Places]], plan: Plan) -> list[Tensor]:
    """Returns maps of rows x columns x ..., given each tile's N x ... values of every map, and its places.

    A tile's values are copied at once. Held to the end, they would lie between the backbone's large
    temporary arrays on the heap, which could then not be used again.
    """
    maps: list[Tensor] = []
    for parts, places in pieces:
        maps = maps or [values.new_empty(*plan.tokens.tolist(), *values.shape[1:]) for values in parts]
        for whole, values in zip(maps, parts, strict=True):
            whole[tuple(places.grid[places.owned].T)] = values[places.owned]
    return maps


def _area(sides: Tensor) -> Tensor:
    return (sides[0] * sides[1]).double()
