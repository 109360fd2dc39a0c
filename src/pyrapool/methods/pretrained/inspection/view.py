"""A view: one way to cut a part's pixels, with the memory bank of good parts that were cut in that way."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from pyrapool.core.reasons import REASONS
from pyrapool.core.threads import Mapper
from pyrapool.features.tiling import Tiling
from pyrapool.methods.pretrained.inspection.pose import DARK
from pyrapool.methods.pretrained.inspection.screen import Screen
from pyrapool.methods.pretrained.memory_bank import MemoryBank

# The value of a place among the worst tokens that no token has filled. Real values are at least 0.
VACANT = -1.0
# The extras of a token that count when a cause is sought: its lightness; its hue too; and its place too.
COUNTED = torch.tensor([[0.0, 0, 1, 0, 0], [0, 0, 1, 1, 1], [1, 1, 1, 1, 1]])
CAUSES = torch.tensor([REASONS.index(reason) for reason in ("defect", "colour", "missing")])


class Patches(NamedTuple):
    """B grids of tokens, of N in all, as a view compares them.

    Attributes:
        tokens: N x C.
        colours: B x 3 x rows x columns, the mean of each token's scaled pixels.
        places: N x 2 upright points, in units of the part's size.
        on_part: N, whether each lies within the part's outline.
        inside: N, whether it also is this tile's own, and in the region.
    """

    tokens: Tensor
    colours: Tensor
    places: Tensor
    on_part: Tensor
    inside: Tensor

    def log_colours(self) -> Tensor:
        """Returns N x 3: the logarithm of each token's lightness, and of its share of red and of blue."""
        logs = (self.colours.clamp(min=0) + DARK).log().permute(0, 2, 3, 1).flatten(0, 2)
        grey = logs.mean(1, keepdim=True)
        return torch.cat([grey, logs[:, ::2] - grey], 1)

    def with_extras(self) -> Tensor:
        """Returns N x (C + 5): each token, its place and its colour, with lightness relative to its grid."""
        colours = self.log_colours().unflatten(0, (self.colours.shape[0], -1))
        colours = colours - colours.mean(1, keepdim=True) * torch.tensor([1.0, 0, 0])
        return torch.cat([self.tokens, self.places, colours.flatten(0, 1)], 1)


class WorstTokens(NamedTuple):
    """The W most anomalous tokens of an image so far.

    Attributes:
        values: in falling order.
        rows: each token with its extras, and last what its neighbours added to its value. Zeros if vacant.
    """

    values: Tensor
    rows: Tensor


@dataclass(frozen=True)
class Terms:
    """The constants of a `View`, whose docstring has the formulas."""

    flaw_onset: float
    discount: float
    smoothing: float
    flaw_gain: float = 0.7
    top_k: int = 6
    power: float = 2.0
    fed_back: tuple[int, ...] = ()


class View(nn.Module):
    """Gives each token its anomaly value: how far it is from the good parts, and how much like a flaw.

        lean  = max(0, token . flaw_direction - flaw_onset)
        own   = max(0, distance - discount x support) + flaw_gain x lean
        value = (1 - smoothing) x own + smoothing x the mean of own over its 3 x 3 neighbours
        score = the mean, of order `power`, of the `top_k` highest values

    The distance is to the nearest entry of the bank, as in AnomalyDINO, and the support is that entry's own
    distance from other good parts. So a place that varies among good parts counts for less. The flaw term
    lifts a small flaw above the harmless variety that a few good images leave uncovered. If the entry is of
    a training row that was `fed_back` as good, only the lean beyond the entry's own counts, or no mark that
    looks like a flaw could ever be accepted. A power above 1 keeps perfect matches from making up for one
    strong token.

    Args:
        cut: `None` for the model's own tiles of the upright part; the screen that chooses close-ups; or
            other tiles, at a lower magnification.
        bank: of good parts.
        flaw_direction: C, from `synthetic_flaws`.
        terms: as above. Nearly all good tokens stay under the `flaw_onset`.
    """

    direction: Tensor
    allowances: Tensor

    def __init__(
        self, cut: Screen | Tiling | None, bank: MemoryBank, flaw_direction: np.ndarray, terms: Terms
    ) -> None:
        super().__init__()
        self.cut, self.bank, self.flaw_direction, self.terms = cut, bank, flaw_direction, terms
        self.register_buffer("direction", torch.tensor(flaw_direction))
        leans = bank.rows[:, : len(flaw_direction)].double() @ self.direction.double()
        is_fed_back = torch.from_numpy(np.isin(bank.entries.owners, terms.fed_back))
        onsets = terms.flaw_onset + is_fed_back * (leans.float() - terms.flaw_onset).relu()
        self.register_buffer(
            "allowances", torch.stack([terms.discount * torch.tensor(bank.supports), onsets], 1)
        )

    def with_bank(self, bank: MemoryBank, **terms: Any) -> "View":
        """Returns the same view over another bank, with any other `terms`."""
        return View(self.cut, bank, self.flaw_direction, replace(self.terms, **terms))

    def empty(self, kept: int) -> WorstTokens:
        """Returns the `kept` worst tokens before the first tile."""
        return WorstTokens(
            torch.full((kept,), VACANT), torch.zeros(kept, self.bank.entries.tokens.shape[1] + 1)
        )

    def forward(
        self, worst: WorstTokens, patches: Patches, usable: Tensor | None = None, mapper: Mapper = map
    ) -> tuple[Tensor, WorstTokens]:
        """Returns the N values of `patches`, and the worst tokens with them.

        `usable` and `mapper` are as `MemoryBank` takes them.
        """
        rows = patches.with_extras()[:, : self.bank.entries.tokens.shape[1]]
        own = self._own(rows, usable, mapper) * patches.on_part
        grids = own.view_as(patches.colours[:, :1])
        added = self.terms.smoothing * (
            functional.avg_pool2d(grids, 3, 1, 1, count_include_pad=False).flatten() - own
        )
        values = torch.cat([worst.values, torch.where(patches.inside, own + added, VACANT)])
        values, places = values.topk(worst.values.shape[0])
        kept = torch.cat([worst.rows, torch.cat([rows, added[:, None]], 1)])[places]
        return own + added, WorstTokens(values, kept * (values > VACANT)[:, None])

    def score(self, worst: WorstTokens) -> Tensor:
        """Returns the view's score, with shape (1,). A tiny region has fewer than `top_k` tokens."""
        values, power = worst.values[: self.terms.top_k], self.terms.power
        return (values.relu().pow(power).sum() / (values > VACANT).sum().clamp(min=1)).pow(1 / power)[None]

    def rescored(self, rows: Tensor, usable: Tensor | None) -> WorstTokens:
        """Returns an image's worst tokens under today's bank, given the rows that were kept of them."""
        values = (self._own(rows[:, :-1], usable) + rows[:, -1]).relu()
        values, order = torch.where(rows.any(1), values, VACANT).sort(descending=True, stable=True)
        return WorstTokens(values, rows[order])

    def cause(self, worst: WorstTokens) -> Tensor:
        """Returns the code of what sets the worst tokens apart most: their look, colour or place.

        A token that is familiar, and only in the wrong place, stands where something else belongs.
        """
        rows, counted = worst.rows[: self.terms.top_k, :-1], COUNTED[:, : len(self.bank.weights)]
        scales = counted[:, None].expand(-1, rows.shape[0], -1).flatten(0, 1)
        look, colour, place = self.bank(rows.repeat(3, 1), scales=scales)[0].view(3, -1).mean(1)
        unfamiliar = colour - self.bank.high_support
        number = torch.where(place - colour > unfamiliar, 2, (2 * (colour - look) > unfamiliar).long())
        return CAUSES[number[None]]

    def _own(self, rows: Tensor, usable: Tensor | None, mapper: Mapper = map) -> Tensor:
        distances, nearest = self.bank(rows, usable, mapper)
        discounts, onsets = self.allowances[nearest].unbind(1)
        lean = (rows[:, : len(self.direction)] @ self.direction - onsets).relu()
        return (distances - discounts).relu() + self.terms.flaw_gain * lean


class References(nn.Module):
    """A few whole good parts, for the comparison the other way round: what do they have that is not here?

    Args:
        tokens: R x N x P, under the projection of the first view's bank.
        places: R x N x 2, as `Patches` has them.
        owners: R training rows.
        pictures: R x h x w x 3 bytes, to show beside a part.
        are_whole: whether each shows all of a part. Pieces of many sizes may each lack anything.
        top_k: a reference's score is the mean distance of this many of its worst matched tokens.
    """

    keys: Tensor
    points: Tensor

    def __init__(
        self,
        tokens: np.ndarray,
        places: np.ndarray,
        owners: np.ndarray,
        pictures: np.ndarray,
        are_whole: bool,
        top_k: int = 8,
    ) -> None:
        super().__init__()
        self.tokens, self.places, self.owners, self.pictures, self.top_k = (
            tokens,
            places,
            owners,
            pictures,
            top_k,
        )
        self.are_whole = are_whole
        self.register_buffer("keys", torch.tensor(tokens).float().flatten(0, 1).T.contiguous())
        self.register_buffer("points", torch.tensor(places))

    def renumbered(self, new_rows: dict[int, int]) -> "References | None":
        """Returns the references whose owners have a new row; `None` if there is none."""
        kept = np.isin(self.owners, list(new_rows))
        owners = np.array([new_rows[owner] for owner in self.owners[kept].tolist()], np.int32)
        parts = self.tokens[kept], self.places[kept], owners, self.pictures[kept]
        return References(*parts, self.are_whole, self.top_k) if kept.any() else None

    def empty(self) -> Tensor:
        """Returns the R x N distances before the first tile."""
        return torch.full(self.tokens.shape[:2], 2.0)

    def forward(self, distances: Tensor, projected: Tensor) -> Tensor:
        """Returns the R x N `distances` to the nearest token so far, given more `projected` tokens over C."""
        return distances.minimum(1 - (projected @ self.keys).amax(0).view_as(distances))

    def score(self, distances: Tensor, left_out: Sequence[int] = ()) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the references' mean score, the number of the nearest, and its worst matched places."""
        usable = torch.from_numpy(~np.isin(self.owners, left_out))
        worst, numbers = distances.topk(self.top_k)
        nearest = torch.where(usable, worst.mean(1), 3.0).argmin()[None]
        return (
            (worst.mean(1) * usable).sum()[None] / usable.sum(),
            nearest,
            self.points[nearest, numbers[nearest][0]],
        )
