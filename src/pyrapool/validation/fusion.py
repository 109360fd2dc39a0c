"""One measure of the evidence of a defect, from the anomaly score and what is known of labelled defects."""

from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any

import numpy as np
from scipy.special import ndtri

from pyrapool.core.predictor import Scores
from pyrapool.validation.inspection_metrics import area_under_roc

# Floors under the deviations of good images' resemblance, a cosine, and of their margin, which is log odds.
LEAST_DEVIATIONS = (0.01, 1.0)

# The centre and the standard deviation of held-out good images.
Scale = tuple[float, float]


@dataclass(frozen=True, eq=False)
class Fusion:
    """Joins the evidence of a defect. With z for a score in standard deviations of held-out good images:

        known = anomaly + max(0, z(resemblance) - 1) + weight x z(margin)
        evidence = max(z(known), anomaly - steepness x max(0, unusual - anomaly))

    The margin is the log odds of any known defect against good. The second term is there for the defect that
    nobody has seen: nothing that is known can excuse an unusual anomaly score. Below that it soon gives way.

    Attributes:
        good: the column of the class of good parts.
        resemblance, margin, known: the scale of each z. A term whose scale is `None` is left out.
        weight: of the margin, by how well it told held-out defects from good parts.
        unusual, steepness: as above.
        good_gain: the logit of the good class rises by this for each unit of evidence under `unusual`.
    """

    good: int
    resemblance: Scale | None = None
    margin: Scale | None = None
    known: Scale | None = None
    weight: float = 0.0
    unusual: float = 2.0
    steepness: float = 3.0
    good_gain: float = 2.0

    def __call__(self, scores: Scores, xp: ModuleType = np) -> Any:
        """Returns the evidence for N samples. `xp` is `numpy` or `torch`."""
        anomaly = scores.anomaly
        if self.known is None:
            return anomaly
        unseen = anomaly - self.steepness * (self.unusual - anomaly).clip(0)
        return xp.maximum(_z(self.sum_of_terms(scores, xp), self.known), unseen)

    def sum_of_terms(self, scores: Scores, xp: ModuleType = np) -> Any:
        """Returns `known`. A held-out image may lack a term, as the only one of its class does."""
        terms = [] if self.resemblance is None else [(_z(scores.resemblance, self.resemblance) - 1).clip(0)]
        if self.margin is not None:
            terms.append(self.weight * _z(defect_margin(scores.classes, self.good, xp), self.margin))
        return scores.anomaly + sum(xp.where(xp.isnan(term), 0.0, term) for term in terms)

    def favour_good(self, logits: Any, evidence: Any, xp: ModuleType = np) -> Any:
        """Returns N x K logits in which an image with little evidence of any defect is likelier good.

        A class head with two images of each defect hardly knows a good part, where the memory bank does.
        """
        is_good = xp.arange(logits.shape[1]) == self.good
        return logits + is_good * (self.good_gain * (self.unusual - evidence).clip(0))[:, None]


def named_defect(chances: Any, good: int, xp: ModuleType = np) -> Any:
    """Returns the highest of ... x K probabilities but that of the column `good`; 0 if there is no other."""
    return xp.amax(chances * (xp.arange(chances.shape[-1]) != good), -1)


def defect_margin(classes: Any, good: int, xp: ModuleType = np) -> Any:
    """Returns the N log odds of any other class against the column `good`, from N x K logits."""
    others = classes[:, [column for column in range(classes.shape[1]) if column != good]]
    highest = xp.amax(others, 1)
    return highest + xp.log(xp.exp(others - highest[:, None]).sum(1)) - classes[:, good]


def fit_fusion(
    held_out: Scores,
    nested: np.ndarray,
    good: int,
    is_good: np.ndarray,
    is_defect: np.ndarray,
    groups: np.ndarray,
) -> Fusion:
    """Learns the scales and the margin's weight from N held-out images.

    Args:
        held_out: their scores, on the final model's scale.
        nested: N x K class scores in which no choice has seen an image's label. They decide the weight.
        good: the column of the class of good parts.
        is_good, is_defect: mark the images of each side.
        groups: N.
    """
    is_good = is_good & ~np.isnan(held_out.anomaly)
    fusion = Fusion(good)
    if held_out.resemblance is None or not is_good.any():
        return fusion
    # In units of the anomaly score's separation, after taking off one standard error; squared, so that a
    # class head that is much the weaker adds next to none of its noise.
    surely = _separation(defect_margin(nested, good), is_good, is_defect, groups, cautious=True)
    weight = (surely / max(_separation(held_out.anomaly, is_good, is_defect, groups), 0.25)) ** 2
    resemblance = _scale(held_out.resemblance[is_good], LEAST_DEVIATIONS[0])
    margin = _scale(defect_margin(held_out.classes, good)[is_good], LEAST_DEVIATIONS[1]) if weight else None
    fusion = replace(fusion, resemblance=resemblance, margin=margin, weight=weight)
    return replace(fusion, known=_scale(fusion.sum_of_terms(held_out)[is_good], np.hypot(1, weight)))


def _z(values: Any, scale: Scale) -> Any:
    return (values - scale[0]) / scale[1]


def _scale(values: np.ndarray, least: float) -> Scale | None:
    known = values[~np.isnan(values)]
    return (float(np.median(known)), float(max(known.std(), least))) if len(known) else None


def _separation(
    values: np.ndarray, is_good: np.ndarray, is_defect: np.ndarray, groups: np.ndarray, cautious: bool = False
) -> float:
    """The normal quantile of the AUROC, which is in proportion to the gap between the two sides' means."""
    good, defects = (side & ~np.isnan(values) for side in (is_good, is_defect))
    count = min(len(np.unique(groups[side])) for side in (good, defects))
    if not count:
        return 0.0
    auroc = area_under_roc(values[good], values[defects])
    # Half a group at chance keeps a perfect result finite.
    return max(float(ndtri((auroc * count + 0.25) / (count + 0.5))) - cautious / count**0.5, 0.0)
