"""The anomaly map, from a memory bank of good parts' tokens, and the score that is pooled from it."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from pyrapool.core.threads import Mapper
from pyrapool.methods.pretrained.memory_bank import LeftOut, MemoryBank

# The value of a place among the worst tokens that no token has filled. Real values are at least 0.
VACANT = -1.0


class WorstTokens(NamedTuple):
    """The W most anomalous tokens of an image so far: their `values` in falling order, and W x C `tokens`."""

    values: Tensor
    tokens: Tensor


class AnomalyDetector(nn.Module):
    """Gives each token its distance to the good tokens, plus how far it leans toward a flaw.

        anomaly = bank(token) + flaw_gain x max(0, token . flaw_direction - flaw_onset)

    The first term is AnomalyDINO's. The second lifts a small flaw above the harmless variety that a few
    good images leave uncovered.

    Args:
        bank: of good parts.
        flaw_direction: C, from `synthetic_flaws`.
        flaw_onset: the lean that nearly all good tokens stay under.
        flaw_gain: the weight of the second term.
        top_k: an image's score is the mean of this many of its highest values.
        kept: how many of its worst tokens are kept, from which it can be scored against a changed bank.

    Shape:
        - tokens: N x C.
        - output: N.
    """

    flaw_direction: Tensor

    def __init__(
        self,
        bank: MemoryBank,
        flaw_direction: np.ndarray,
        flaw_onset: float,
        flaw_gain: float = 0.5,
        top_k: int = 3,
        kept: int = 16,
    ) -> None:
        super().__init__()
        self.bank, self.flaw_onset, self.flaw_gain, self.top_k, self.kept = (
            bank,
            flaw_onset,
            flaw_gain,
            top_k,
            kept,
        )
        self.register_buffer("flaw_direction", torch.tensor(flaw_direction))

    def with_bank(self, bank: MemoryBank) -> "AnomalyDetector":
        """Returns the same detector over another bank."""
        direction = self.flaw_direction.numpy()
        return AnomalyDetector(bank, direction, self.flaw_onset, self.flaw_gain, self.top_k, self.kept)

    def forward(self, tokens: Tensor, left_out: LeftOut | None = None, mapper: Mapper = map) -> Tensor:
        """`left_out` takes some training images out of the search, which `mapper` may share among threads."""
        lean = (tokens @ self.flaw_direction - self.flaw_onset).relu()
        return self.bank(tokens, left_out, mapper).relu() + self.flaw_gain * lean

    def empty(self) -> WorstTokens:
        """Returns the worst tokens before the first tile."""
        return WorstTokens(torch.full((self.kept,), VACANT), torch.zeros(self.kept, len(self.flaw_direction)))

    def merge(self, worst: WorstTokens, values: Tensor, tokens: Tensor, inside: Tensor) -> WorstTokens:
        """Returns the worst among `worst` and those of a tile's N `tokens` that are `inside` the region."""
        values, places = torch.cat([worst.values, torch.where(inside, values, VACANT)]).topk(self.kept)
        return WorstTokens(values, torch.cat([worst.tokens, tokens])[places])

    def score(self, worst: WorstTokens) -> Tensor:
        """Returns the anomaly score of an image, with shape (1,). A tiny region has fewer than `top_k`."""
        values = worst.values[: self.top_k]
        return (values.relu().sum() / (values > VACANT).sum())[None]

    def rescore(self, tokens: Tensor, left_out: LeftOut) -> float:
        """Returns the anomaly score of an image from its W x C worst tokens. Vacant ones are zeros."""
        return float(self.score(self.merge(self.empty(), self(tokens, left_out), tokens, tokens.any(1))))
