"""Error rates and AUROC for pass or fail, with intervals that count groups and not images."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from pyrapool.solvers.quality import Z_95, wilson


class Rate(NamedTuple):
    """How many of some images something holds for.

    Attributes:
        images: those for which it holds.
        total: all of them.
        interval: 95%, for the share; `None` if there are no images.
    """

    images: int
    total: int
    interval: tuple[float, float] | None

    @classmethod
    def of(cls, holds: np.ndarray, groups: np.ndarray) -> "Rate":
        """Counts N flags. The interval is Wilson's, for the `effective_count` of their N groups."""
        interval = wilson(float(holds.mean()), effective_count(groups)) if len(holds) else None
        return cls(int(holds.sum()), len(holds), interval)

    @property
    def share(self) -> float | None:
        """From 0 to 1; `None` if there are no images."""
        return self.images / self.total if self.total else None


class Auroc(NamedTuple):
    """The probability that a defective image scores above a good one, and its 95% interval."""

    value: float
    interval: tuple[float, float]


def effective_count(groups: np.ndarray) -> float:
    """Returns how many separate images these are worth, if the images of one group all fare alike.

    It is Kish's (sum n)^2 / sum n^2 over the groups' sizes n: their number, if they are equally large.
    """
    sizes = np.unique(groups, return_counts=True)[1]
    return float(sizes.sum() ** 2 / (sizes**2).sum())


def area_under_roc(good: np.ndarray, defective: np.ndarray) -> float:
    """Returns the share of pairs in which the defective image has the higher score. Ties count a half."""
    good = np.sort(good)
    ranks = np.searchsorted(good, defective, "left") + np.searchsorted(good, defective, "right")
    return float(ranks.mean() / (2 * len(good)))


def auroc(scores: np.ndarray, is_good: np.ndarray, groups: np.ndarray) -> Auroc | None:
    """Returns the area under the ROC curve of N scores; `None` unless there are good and defective images.

    The interval inverts Hanley and McNeil's variance, as Wilson's does the binomial one, so that it
    keeps a width where the scores part the two perfectly.
    """
    good, defective = scores[is_good], scores[~is_good]
    if not len(good) or not len(defective):
        return None
    area = area_under_roc(good, defective)
    m, n = effective_count(groups[is_good]), effective_count(groups[~is_good])

    def reach(true: float) -> float:
        spread = 1 + ((m + n) / 2 - 1) * ((1 - true) / (2 - true) + true / (1 + true))
        return Z_95 * (true * (1 - true) * spread / (m * n)) ** 0.5

    def lower_end(found: float) -> float:
        return brentq(lambda true: found - true - reach(true), 0, min(found, 1 - 1e-12)) if found else 0.0

    return Auroc(area, (lower_end(area), 1 - lower_end(1 - area)))


def error_curve(scores: np.ndarray, is_good: np.ndarray) -> np.ndarray:
    """Returns the shares of false rejects and of missed defects at each of T rising thresholds, as T x 2.

    There must be good and defective images. One whose score is infinite passes at no threshold.
    """
    thresholds = np.append(-np.inf, np.unique(scores[np.isfinite(scores)]))
    good, defective = (
        np.searchsorted(np.sort(side), thresholds, "right") / len(side)
        for side in (scores[is_good], scores[~is_good])
    )
    return np.column_stack([1 - good, defective])
