"""The held-out evidence of a model with a memory bank, and the threshold that follows from it."""

from dataclasses import dataclass

import numpy as np

from pyrapool.core.predictor import Scores
from pyrapool.validation.fusion import Fusion, fit_fusion
from pyrapool.validation.thresholds import upper_threshold


@dataclass(frozen=True, eq=False)
class Inspection:
    """What turns the scores of a model with a memory bank into pass or fail.

    The arrays have an entry for each training image that could be held out.

    Attributes:
        fusion: gives the evidence of a defect.
        evidence: what it gave each image while that image's group was held out.
        is_good: whether the image is labelled good.
        is_outlier: whether it is, and yet stands out from the other good ones. It then sets no threshold.
        groups: its group.
        outcome_rows: its entry in the validation's outcomes; -1 if it had no held-out class scores.
        finding_scores: for a model that detects, the log odds of its most confident detection less those of
            the minimum confidence. Above 0 the image fails, whatever its evidence.
    """

    fusion: Fusion
    evidence: np.ndarray
    is_good: np.ndarray
    is_outlier: np.ndarray
    groups: np.ndarray
    outcome_rows: np.ndarray
    finding_scores: np.ndarray | None = None

    def setters(self, of_defects: bool) -> np.ndarray:
        """Marks the images that set a threshold on missed defects, or else on false rejects."""
        return ~self.is_good if of_defects else self.is_good & ~self.is_outlier

    def defect_scores(self, threshold: float) -> np.ndarray:
        """Returns the score that each image had under this threshold, and no rules."""
        scores = self.evidence - threshold
        return scores if self.finding_scores is None else np.fmax(scores, self.finding_scores)

    def threshold(self, false_rejects: float, missed_defects: float | None = None) -> float | None:
        """Returns the evidence above which a part fails; `None` if no image was held out to set it.

        It is set for the share `missed_defects` if that is given, and otherwise for `false_rejects`.
        """
        rows = self.setters(missed_defects is not None)
        if not rows.any() or not self.setters(of_defects=False).any():
            return None
        if missed_defects is None:
            return upper_threshold(self.evidence[rows], self.groups[rows], false_rejects)
        threshold = -upper_threshold(-self.evidence[rows], self.groups[rows], missed_defects)
        # Where the known defects are plain to see, a threshold just under them would pass any fainter kind,
        # and above the worst good part it saves next to no false reject.
        return min(threshold, float(self.evidence[self.setters(of_defects=False)].max()))


def fit_inspection(
    held_out: Scores,
    nested: np.ndarray,
    good: int,
    is_good: np.ndarray,
    outliers: tuple[int, ...],
    groups: np.ndarray,
    finding_scores: np.ndarray | None = None,
) -> tuple[Inspection, np.ndarray]:
    """Learns the fusion from N held-out images, as `fit_fusion` takes them. `outliers` are rows.

    Returns:
        The inspection, and the N held-out values of the evidence, which are NaN for an image without one.
    """
    is_outlier = np.isin(np.arange(len(groups)), outliers)
    fusion = fit_fusion(held_out, nested, good, is_good & ~is_outlier, ~is_good, groups)
    evidence = fusion(held_out).astype(np.float32)
    rows = ~np.isnan(evidence)
    arrays = evidence[rows], is_good[rows], is_outlier[rows], groups[rows]
    scored = ~np.isnan(held_out.classes).any(axis=1)
    found = None if finding_scores is None else finding_scores[rows].astype(np.float32)
    return Inspection(fusion, *arrays, np.where(scored, scored.cumsum() - 1, -1)[rows], found), evidence
