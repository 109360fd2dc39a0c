"""The loss by which a head's settings are chosen, and the figures by which models are compared."""

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from pyrapool.core.targets import Targets

# The range of the logarithm of the inverse temperature. A weakly regularised SVM's scores span about 1.
LOG_SCALES = (-5, 8)
Z_95 = 1.96


def average_precision(signs: np.ndarray, scores: np.ndarray, eleven_points: bool = False) -> float:
    """VOC's average precision for one class; samples of sign 0 are left out. NaN with no positive sample.

    Precision at a recall is the best at that recall or beyond. The rule of 2007 averages it at recalls
    0, 0.1, ... 1, and the later rule takes the area under it. Equal scores are passed together.
    """
    positive, scores = signs[signs != 0] > 0, scores[signs != 0]
    if not positive.any():
        return float("nan")
    order = np.argsort(-scores)
    ends = np.append(np.flatnonzero(np.diff(scores[order])), len(order) - 1)
    found = np.cumsum(positive[order])[ends]
    precision = np.maximum.accumulate((found / (ends + 1))[::-1])[::-1]
    if eleven_points:
        return float(precision[np.searchsorted(10 * found, np.arange(11) * found[-1])].mean())
    return float(np.diff(found, prepend=0) @ precision / found[-1])


def class_quality(targets: Targets, scores: np.ndarray) -> np.ndarray:
    """Each class's accuracy, or its average precision if multi-label; NaN for a class with no sample."""
    if targets.multilabel:
        return np.array([average_precision(*pair) for pair in zip(targets.signs.T, scores.T, strict=True)])
    members = targets.signs > 0
    right = members & (scores.argmax(axis=1)[:, None] == np.arange(scores.shape[1]))
    return right.sum(axis=0) / np.where(members.any(axis=0), members.sum(axis=0), np.nan)


def mean_quality(targets: Targets, scores: np.ndarray) -> float | None:
    """Mean per-class accuracy, or mAP, over the rows that have scores; `None` if there are none."""
    scored = ~np.isnan(scores).any(axis=1)
    qualities = class_quality(targets.rows(scored), scores[scored])
    return None if np.isnan(qualities).all() else float(np.nanmean(qualities))


def held_out_loss(targets: Targets, scores: np.ndarray) -> float:
    """Gives the mean cross-entropy, in nats, of N x K out-of-fold scores at their best temperature.

    On few images, accuracy moves in steps of a whole image, and choosing by it follows noise. This loss also
    sees how narrowly each image was right or wrong. Labels are softened as Platt's are, so that perfect
    scores still have a best temperature. Single-label, classes count equally. Rows of NaN are left out, and
    with no others the loss is 0.
    """
    scored = ~np.isnan(scores).any(axis=1)
    if not scored.any():
        return 0.0
    targets, scores = targets.rows(scored), scores[scored]
    wanted, weights = softened(targets, 1 / (len(scores) + 2))

    def loss(log_scale: float) -> float:
        terms = cross_entropies(np.exp(log_scale) * scores, wanted, targets.multilabel)
        return float((weights * terms).sum() / len(scores))

    return float(minimize_scalar(loss, bounds=LOG_SCALES, options={"xatol": 0.01}).fun)


def softened(targets: Targets, doubt: float) -> tuple[np.ndarray, np.ndarray]:
    """Returns N x K probabilities that leave each label this much `doubt`, and what each one weighs."""
    if targets.multilabel:
        absent, weights = doubt, np.abs(targets.signs)
    else:
        absent, weights = doubt / (targets.signs.shape[1] - 1), targets.weights()
    return np.where(targets.signs > 0, 1 - doubt, absent), weights


def cross_entropies(logits: np.ndarray, wanted: np.ndarray, multilabel: bool) -> np.ndarray:
    """Returns the N x K terms of the cross-entropy of logits with the `wanted` probabilities."""
    return np.logaddexp(0, logits) - wanted * logits if multilabel else -wanted * log_softmax(logits, axis=1)


def wilson(share: float, count: float) -> tuple[float, float]:
    """Returns Wilson's 95% interval for a share of `count` trials."""
    centre, scale = share + Z_95**2 / (2 * count), 1 + Z_95**2 / count
    reach = Z_95 * (share * (1 - share) / count + Z_95**2 / (4 * count**2)) ** 0.5
    return max((centre - reach) / scale, 0.0), min((centre + reach) / scale, 1.0)


def accuracy_interval(mean: float, targets: Targets, groups: np.ndarray) -> tuple[float, float]:
    """Wilson's, for the count C^2 / sum(1 / n_c) that gives a mean over C classes its variance.

    n_c counts groups, since the images of one group are not separate evidence.
    """
    sizes = [count for count in targets.group_counts(groups) if count]
    return wilson(mean, len(sizes) ** 2 / sum(1 / size for size in sizes))
