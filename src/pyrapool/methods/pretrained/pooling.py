"""Pooling of a backbone's tokens, in sums and maxima that merge over tiles, and that export to ONNX."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from pyrapool.core.cells import cell_edge
from pyrapool.features.tiling import Places, Plan
from pyrapool.features.tokens import TileTokens
from pyrapool.methods.pretrained.whitening import Whitening

# The contrast of a place among the candidates that no token has filled.
VACANT = -1.0


class PoolingState(NamedTuple):
    """All that is kept of an image while its tiles pass. Its size does not depend on the image's.

    Attributes:
        class_token: the sum of the tiles' last class tokens, each times its tile's tokens in the region.
        colour: the sum of the colours of the tokens in the region.
        counts, sums: of the tokens in each cell of the grid, and last in the region's context.
        salient: the sum of the last depth's tokens, each followed by a 1, times their salience.
        moments: the sums of outer products of the whitened middle tokens, and of the last times salience.
        contrast: in falling order, how far each candidate is from the mean token of its tile.
        candidates: the whitened middle tokens of most contrast.
        numbers: the place of each candidate in the image's grid of tokens, counting row by row.
    """

    class_token: Tensor
    colour: Tensor
    counts: Tensor
    sums: Tensor
    salient: Tensor
    moments: Tensor
    contrast: Tensor
    candidates: Tensor
    numbers: Tensor


class TokenPooling(nn.Module):
    """Pools tiles of tokens into named vectors, and keeps candidates for the multiple-instance classifier.

    Args:
        whitening: reduces the tokens.
        names: the vectors to give, in order. `PretrainedSettings.kernels` lists them.
        candidates: how many tokens are kept.
        grid: the cells a side of the vector "pyramid".
        focus: a token's salience grows by e to this power with each standard deviation by which it is more
            like the class token.
        rarest: how many candidates the vector "rarest" averages.
        root_steps: the Newton-Schulz steps of `matrix_root`.
    """

    upper: Tensor

    def __init__(
        self,
        whitening: Whitening,
        names: Sequence[str],
        candidates: int,
        grid: int,
        focus: float = 1.5,
        rarest: int = 12,
        root_steps: int = 7,
    ) -> None:
        super().__init__()
        self.whitening, self.names, self.candidates, self.grid = whitening, tuple(names), candidates, grid
        self.focus, self.rarest, self.root_steps = focus, rarest, root_steps
        width = whitening.last.shape[1]
        rows, columns = torch.triu_indices(width, width)
        self.register_buffer("upper", rows * width + columns)

    def empty(self) -> PoolingState:
        """Returns the state before the first tile."""
        (last_channels, width), cells = self.whitening.last.shape, self.grid**2 + 1
        return PoolingState(
            torch.zeros(last_channels),
            torch.zeros(3),
            torch.zeros(cells),
            torch.zeros(cells, len(self.whitening.mean)),
            torch.zeros(last_channels + 1),
            torch.zeros(2, width, width),
            torch.full((self.candidates,), VACANT),
            torch.zeros(self.candidates, self.whitening.middle.shape[1]),
            torch.zeros(self.candidates),
        )

    def seeded(self, tokens: Tensor, shares: Tensor, plan: Plan) -> PoolingState:
        """Returns the state before the first tile, with candidates from the N x C `tokens` of close-ups.

        Their N x 2 points are given as `shares` of the image's width and height.
        """
        state, middle = self.empty(), self.whitening(tokens)[0]
        contrast, kept = torch.cat([state.contrast, (middle - middle.mean(0)).square().sum(1)]).topk(
            self.candidates
        )
        rows, columns = (shares.flip(1) * plan.tokens).long().clamp(min=0).minimum(plan.tokens - 1).unbind(1)
        numbers = torch.cat([state.numbers, (rows * plan.tokens[1] + columns).float()])[kept]
        return state._replace(
            contrast=contrast, candidates=torch.cat([state.candidates, middle])[kept], numbers=numbers
        )

    def forward(
        self, state: PoolingState, tile: TileTokens, whitened: tuple[Tensor, Tensor], plan: Plan
    ) -> PoolingState:
        """Returns `state` with one more tile, whose tokens give `whitened` under `whitening`."""
        (middle, last), places = whitened, tile.places
        members, inside = self.cell_members(places, plan), places.inside.float()
        both, salience = torch.stack([middle[:, : last.shape[1]], last]), self.salience(tile)
        typical = members.sum(0)[None] @ middle / members.sum()
        contrast = torch.where(places.inside, (middle - typical).square().sum(1), VACANT)
        contrast, kept = torch.cat([state.contrast, contrast]).topk(self.candidates)
        return PoolingState(
            state.class_token + inside.sum() * self.whitening.last_depth(tile.class_token),
            state.colour + inside @ tile.colours,
            state.counts + members.sum(1),
            state.sums + members @ tile.tokens,
            state.salient
            + salience @ functional.pad(self.whitening.last_depth(tile.tokens), (0, 1), value=1.0),
            state.moments + (both * torch.stack([inside, salience])[:, :, None]).mT @ both,
            contrast,
            torch.cat([state.candidates, middle])[kept],
            torch.cat([state.numbers, token_numbers(places, plan).float()])[kept],
        )

    def cell_members(self, places: Places, plan: Plan) -> Tensor:
        """Returns (cells + 1) x N: 1 where a token lies in a cell, or, in the last row, in the context."""
        edges = plan.first + cell_edge(torch.arange(1, self.grid)[:, None], plan.last - plan.first, self.grid)
        along = (places.grid[:, None] >= edges).sum(1)
        cells = torch.where(places.inside, along[:, 0] * self.grid + along[:, 1], self.grid**2)
        return ((torch.arange(self.grid**2 + 1)[:, None] == cells) & places.owned).float()

    def salience(self, tile: TileTokens) -> Tensor:
        """Returns N weights that lift an object from its background, with a mean of 1 inside the region."""
        inside, deepest = tile.places.inside.float(), self.whitening.last_depth
        similarity = deepest(tile.tokens) @ deepest(tile.class_token) / len(self.whitening.last)
        count = inside.sum().clamp(min=1)
        excess = inside * (similarity - (inside * similarity).sum() / count)
        logits = self.focus * excess / (excess.square().sum() / count + 1e-4).sqrt()
        return inside.sum() * (logits - 1e4 * (1 - inside)).softmax(0)

    def filled(self, state: PoolingState) -> Tensor:
        """Returns the indices of the candidates, repeated if the region has too few tokens."""
        return torch.arange(self.candidates) % (state.contrast > VACANT).sum().clamp(min=1)

    def vectors(self, state: PoolingState, sides: Tensor) -> dict[str, Tensor]:
        """Returns the vectors `names` of a region whose width and height in pixels are `sides`."""
        whitening, counts, sums = self.whitening, state.counts[:-1, None], state.sums[:-1]
        count = counts.sum()
        mean, salient = sums.sum(0) / count, state.salient[:-1] / state.salient[-1]
        last = (salient - whitening.last_depth(whitening.mean)) @ whitening.last
        centres = torch.stack([whitening(mean)[0][: len(last)], last])
        products = state.moments / torch.stack([count, state.salient[-1]])[:, None, None]
        roots = matrix_root(products - centres[:, :, None] * centres[:, None], self.root_steps)
        roots = roots.flatten(1)[:, self.upper]
        vectors = {
            "class": state.class_token / count,
            "middle_mean": mean[: len(whitening.middle)],
            "last_mean": salient,
            "middle_moments": roots[0],
            "last_moments": roots[1],
            "rarest": state.candidates[self.filled(state)[: self.rarest]].mean(0),
            # An empty cell takes the region's mean.
            "pyramid": whitening(torch.where(counts > 0, sums / counts.clamp(min=1), mean))[1].flatten(),
            # The backbone all but ignores the mean level. Soft bins of it, for each colour.
            "brightness": (-((state.colour[:, None] / count - torch.arange(9) / 8) * 6).square())
            .exp()
            .flatten(),
            "surroundings": state.sums.sum(0) / state.counts.sum(),
            # Soft bins, an octave wide, over 2 to 8,192 pixels.
            "size": (-2 * (sides.log2()[:, None] - torch.arange(2, 27) / 2).square()).exp().flatten(),
        }
        return {name: vectors[name] for name in self.names}

    def widths(self) -> tuple[int, ...]:
        """Returns the length of each vector of `names`."""
        return tuple(len(vector) for vector in self.vectors(self.empty(), torch.ones(2)).values())


def token_numbers(places: Places, plan: Plan) -> Tensor:
    """Returns the place of each of a tile's tokens in the plan's grid, counting row by row."""
    return places.grid[:, 0] * plan.tokens[1] + places.grid[:, 1]


def matrix_root(matrices: Tensor, steps: int) -> Tensor:
    """Returns square roots of B x D x D covariances, by Newton-Schulz steps, which damp the least variances.

    The root keeps a pattern that repeats from drowning one that is rare.
    """
    identity = torch.eye(matrices.shape[1])
    # Rounding leaves a flat image slightly negative variances, on which the steps would diverge.
    matrices = matrices + 1e-2 * identity
    trace = (matrices * identity).sum((1, 2), keepdim=True)
    root, inverse = matrices / trace, identity
    for _ in range(steps):
        step = 1.5 * identity - 0.5 * inverse @ root
        root, inverse = root @ step, step @ inverse
    return root * trace.sqrt()
