"""Puts all that is measured of a part on one scale: standard deviations of the good parts."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from pyrapool.core.reasons import REASONS


class Reading(NamedTuple):
    """One thing that is measured.

    Attributes:
        reason: of a part that it fails.
        handicap: for a score, the deviations by which it is lowered, so that it adds few false rejects.
        spread: for a score, the usual deviation of good parts, as a share of their median.
        tolerance: for a dimension or a colour, what is allowed beyond the spread of the good parts.
        two_sided: whether too little is wrong too.
    """

    reason: str
    handicap: float = 0.0
    spread: float = 0.0
    tolerance: float | None = None
    two_sided: bool = False


READINGS = {
    "first view": Reading("defect", 0.0, 0.12),
    "second view": Reading("defect", 1.5, 0.2),
    "missing": Reading("missing", 1.5, 0.04),
    "screen": Reading("defect", 2.0, 0.2),
    "unread place": Reading("defect", tolerance=6.0),
    "clutter": Reading("defect", tolerance=0.08),
    "x": Reading("position", tolerance=0.12, two_sided=True),
    "y": Reading("position", tolerance=0.12, two_sided=True),
    "angle": Reading("position", tolerance=0.12, two_sided=True),
    "size": Reading("size", tolerance=0.03, two_sided=True),
    "elongation": Reading("size", tolerance=0.04, two_sided=True),
    # In logarithms: a fifth more or less light is still the same part.
    "lightness": Reading("colour", tolerance=0.2, two_sided=True),
    "red": Reading("colour", tolerance=0.04, two_sided=True),
    "blue": Reading("colour", tolerance=0.04, two_sided=True),
}
HANDICAPS, SPREADS, TOLERANCES = (
    np.array([each[field] for each in READINGS.values()], float) for field in (1, 2, 3)
)
IS_LIMIT, TWO_SIDED = ~np.isnan(TOLERANCES), np.array([each.two_sided for each in READINGS.values()])
CODES = torch.tensor([REASONS.index(each.reason) for each in READINGS.values()])
IS_SIZE = REASONS.index("size") == CODES
# Of the limits that a part breaks, the highest here names the reason: a small part shows more of the belt,
# and so has another colour too. Any broken limit goes before the scores, which it will have raised.
PRECEDENCE = torch.tensor(
    IS_LIMIT * [{"colour": 2, "position": 3, "size": 4}.get(each.reason, 1) for each in READINGS.values()]
)
# A few images may agree by chance. So a score's deviation moves toward the usual, which weighs so many
# images.
PRIOR_IMAGES = 3
# A limit lies this many deviations from the centre, plus the tolerance. It gives 0, and the centre minus
# this.
LIMIT_DEVIATIONS, STEEPNESS = 4.0, 20.0


class Gauge(nn.Module):
    """Gives gain x (reading - centre) - offset for each of `READINGS`; of the distance, if it is two-sided.

    Shape:
        - readings and output: ... x readings.
    """

    table: Tensor

    def __init__(self, centres: np.ndarray, gains: np.ndarray, offsets: np.ndarray) -> None:
        super().__init__()
        self.centres, self.gains, self.offsets = centres, gains, offsets
        self.register_buffer("table", torch.tensor(np.stack([centres, gains, offsets, TWO_SIDED])).float())

    @classmethod
    def unset(cls) -> "Gauge":
        """Returns the gauge that gives 0 for any reading."""
        return cls(*np.zeros((3, len(READINGS)), np.float32))

    @classmethod
    def fit(cls, readings: np.ndarray, sets_scores: np.ndarray) -> "Gauge":
        """Learns from the N x readings of held-out good parts, which are NaN where one was not taken.

        All of them set the limits, but only those that `sets_scores` marks give the scale of the scores.
        """
        if not len(readings):
            return cls.unset()
        known = np.ma.masked_where(np.isnan(readings) | ~(IS_LIMIT | sets_scores[:, None]), readings)
        centres, counts = np.ma.median(known, axis=0), known.count(axis=0)
        gaps = known - centres
        squares = (gaps**2).sum(axis=0)
        deviations = np.sqrt(
            (squares + PRIOR_IMAGES * (SPREADS * centres) ** 2) / (counts + PRIOR_IMAGES - 1)
        )
        farthest = np.ma.where(TWO_SIDED, abs(gaps), gaps).max(axis=0)
        limits = np.maximum(LIMIT_DEVIATIONS * np.sqrt(squares / counts.clip(1)), farthest) + np.nan_to_num(
            TOLERANCES
        )
        deviations = np.maximum(deviations, 1e-4)
        gains = np.ma.where(IS_LIMIT, STEEPNESS / limits, 1 / deviations)
        offsets = np.where(IS_LIMIT | (counts == 0), STEEPNESS, HANDICAPS)
        return cls(*(np.ma.filled(each, 0).astype(np.float32) for each in (centres, gains, offsets)))

    def forward(self, readings: Tensor) -> Tensor:
        """A reading that is NaN says nothing."""
        centres, gains, offsets, two_sided = self.table
        gaps = torch.where(two_sided > 0, (readings - centres).abs(), readings - centres)
        return torch.where(readings.isnan(), -STEEPNESS, gains * gaps - offsets)

    def of(self, column: int, values: Tensor) -> Tensor:
        """Puts a map of one score's values on the common scale."""
        centre, gain, offset, _ = self.table[:, column]
        return gain * (values - centre) - offset
