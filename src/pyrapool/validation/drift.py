"""A sequential test of whether a stream of images has moved away from the training images.

Each *channel* is one tail of one statistic, such as low brightness. For each class, the training images
give a cutoff that a tenth of them exceed, and a bound q on the share of unchanged images that will. Every
image then gives each channel a likelihood ratio, of ten times the odds q / (1 - q) against those odds, whose
mean is at most 1 while the bound holds. Page's CUSUM multiplies them up, restarting from 1. The mean of
the channels' products passes A after no fewer than A unchanged images on average, however the statistics
depend on each other: it is an e-detector, in the terms of Shin, Ramdas and Rinaldo.
"""

from dataclasses import dataclass
from math import log
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv

from pyrapool.core.predictor import Scores
from pyrapool.data.appearance import APPEARANCE

# What it means when each channel is exceeded. `channels` gives the values in this order.
CHANGES = (
    *("brighter", "sharper or noisier", "turned"),
    *("darker", "blurrier", "turned"),
    *("less familiar", "more anomalous"),
)
# The share of training images beyond a cutoff, and the confidence with which the true share is bounded.
TAIL, CONFIDENCE = 0.1, 0.99
# This share of a stream may be anything at all, such as defective parts.
CONTAMINATION = 0.1
# A cutoff on appearance is moved out by this share: on a very steady line, less is certain but harmless.
NEGLIGIBLE = 0.03
ODDS_RATIO = 10
# A: the least mean number of unchanged images before a false alarm.
RUN_LENGTH = 1000


class Observation(NamedTuple):
    """What the test sees of one image: the class with which it is compared, and its value in each channel."""

    stratum: int
    values: np.ndarray


@dataclass(frozen=True, eq=False)
class DriftReference:
    """What a model keeps of its training images in order to tell drift.

    Attributes:
        cutoffs: strata x channels. There is a stratum for each class, or one in a multi-label task.
        rates: the same shape; the bound on the share of unchanged images above each. At 1, nothing is known.
    """

    cutoffs: np.ndarray
    rates: np.ndarray

    def __post_init__(self) -> None:
        if not (
            self.cutoffs.shape == self.rates.shape and self.rates.shape[1] == len(CHANGES) and len(self.rates)
        ):
            raise ValueError(f"cutoffs and rates should each be strata x {len(CHANGES)}")


def channels(appearances: np.ndarray, scores: Scores) -> np.ndarray:
    """Returns N x channels, from the N x 3 appearances and the raw scores of N images. Unknowns are NaN.

    Scores have an upper tail only: a model that has learned from all its images scores lower than its folds.
    """
    anomaly = np.full(len(appearances), np.nan) if scores.anomaly is None else scores.anomaly
    return np.column_stack([appearances, -appearances, scores.ood, anomaly])


def observe(appearance: np.ndarray, scores: Scores, multilabel: bool) -> Observation:
    """Returns the observation of one image. It is compared with its own class, so the mix may change."""
    return Observation(
        0 if multilabel else int(scores.classes.argmax()), channels(appearance[None], scores)[0]
    )


def fit_reference(
    appearances: np.ndarray, held_out: Scores, signs: np.ndarray, groups: np.ndarray, multilabel: bool
) -> DriftReference:
    """Sets the cutoffs from N training images.

    Args:
        appearances: N x 3; NaN for an image that was not measured.
        held_out: their scores while they were held out; NaN for one that never was.
        signs: N x K, their labels. They give the stratum of an image that has no scores.
        groups: N. A bound counts groups, since the images of one are much alike.
        multilabel: whether there is one stratum only.
    """
    values, scored = channels(appearances, held_out), ~np.isnan(held_out.classes).any(axis=1)
    strata = np.where(scored, held_out.classes.argmax(axis=1), signs.argmax(axis=1)) * (not multilabel)
    shape = 1 if multilabel else signs.shape[1], len(CHANGES)
    cutoffs, rates = np.zeros(shape, np.float32), np.ones(shape, np.float32)
    for stratum in np.unique(strata):
        rows = np.flatnonzero(strata == stratum)
        for channel, column in enumerate(values[rows].T):
            if (known := np.isfinite(column)).any():
                found = _tolerance_limit(column[known], groups[rows[known]])
                cutoffs[stratum, channel], rates[stratum, channel] = found
    cutoffs[:, : 2 * len(APPEARANCE)] += NEGLIGIBLE * np.abs(cutoffs[:, : 2 * len(APPEARANCE)])
    return DriftReference(cutoffs, rates)


def _tolerance_limit(values: np.ndarray, groups: np.ndarray) -> tuple[float, float]:
    """Returns the k-th highest of n groups' values, and a bound on the share of new values above it.

    That share follows Beta(k, n + 1 - k). Within a group, the value that counts is its own upper `TAIL`.
    """
    order = np.lexsort((-values, groups))
    _, starts, sizes = np.unique(groups[order], return_index=True, return_counts=True)
    descending = -np.sort(-values[order][starts + (TAIL * sizes).astype(int)])
    rank = max(1, int(TAIL * len(descending)))
    share = betaincinv(rank, len(descending) + 1 - rank, CONFIDENCE)
    return descending[rank - 1], CONTAMINATION + (1 - CONTAMINATION) * share


class DriftTest:
    """The state of the test on one stream.

    Attributes:
        changes: how the images have moved, in the words of `CHANGES`, the clearest first. It is filled when
            the evidence reaches `RUN_LENGTH`, and emptied when no channel has any to speak of.
    """

    def __init__(self, reference: DriftReference) -> None:
        self.reference = reference
        self.changes: tuple[str, ...] = ()
        self._log_evidence = np.zeros(len(CHANGES))

    def add(self, observation: Observation) -> None:
        """Takes the next image."""
        stratum, values = observation
        rates = self.reference.rates[stratum]
        # Where nothing is known, the ratio is 1 whatever the value.
        beyond = (values > self.reference.cutoffs[stratum]) | (rates == 1)
        ratios = np.where(beyond, ODDS_RATIO, 1) / (1 + (ODDS_RATIO - 1) * rates)
        # The cap lets an alarm end soon after a long drift does.
        self._log_evidence = (self._log_evidence + np.log(ratios)).clip(0, 2 * log(RUN_LENGTH))
        mean = np.exp(self._log_evidence).mean()
        if mean >= RUN_LENGTH or (self.changes and mean >= ODDS_RATIO):
            order = np.argsort(-self._log_evidence, kind="stable")
            clear = order[self._log_evidence[order] >= self._log_evidence.max() / 2]
            self.changes = tuple(dict.fromkeys(CHANGES[channel] for channel in clear))
        else:
            self.changes = ()
