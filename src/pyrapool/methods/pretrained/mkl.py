"""Multiple kernel learning for ridge regression, on out-of-fold scores and shrunk toward a prior.

Weights that fit the training rows best reward whatever memorises them. Out-of-fold scores do not.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import minimize
from scipy.special import expit, log_softmax, softmax

from pyrapool.core.targets import Targets
from pyrapool.validation.out_of_fold import scorable_folds

# The prior values of the ridge, the regression's gain and the multiple-instance classifier's.
PRIOR_SCALARS = (0.03, 12.0, 0.4)
# The precision of the prior on the logarithm of each kernel's weight; and on those of the three above, which
# must move far where only the class maps see the classes.
SHRINKAGE, SCALAR_SHRINKAGE = 3.0, 0.5
# How far any logarithm may move from its prior.
MAX_MOVE = 5.0
MAX_STEPS = 15


@dataclass(frozen=True, eq=False)
class Mix:
    """How the parts of the head are weighted.

    logits = regression_gain x (ridge regression under the kernel 1 + sum_k kernels_k K_k)
        + instance_gain x (the multiple-instance classifier's scores)

    Attributes:
        kernels: a weight for each pooled vector's linear kernel. They add up to 1.
        ridge: the regression's penalty.
        views: the numbers, from 1, of the extra views that are trained on.
        prediction_views: those over which, with the original, an image's regression is averaged.
    """

    kernels: tuple[float, ...]
    ridge: float
    regression_gain: float
    instance_gain: float
    views: tuple[int, ...]
    prediction_views: tuple[int, ...]

    @classmethod
    def of(cls, logarithms: np.ndarray, problem: "Problem") -> "Mix":
        """Takes the logarithms of the unnormalised kernel weights, the ridge and the two gains."""
        ridge, regression, instance = np.exp(logarithms[-3:]).tolist()
        kernels = tuple(softmax(logarithms[:-3]).tolist())
        return cls(kernels, ridge, regression, instance, problem.views, problem.prediction_views)


class Problem(NamedTuple):
    """The N images from which a mix is learned.

    Attributes:
        kernels: kernels x R x R over every view. Row r shows image r % N, and the first N are the originals.
        targets: their labels.
        folds: N; -1 for an image that is always trained on.
        instance_scores: N x K, each row from a multiple-instance classifier that did not learn from its fold.
        views, prediction_views: as in `Mix`.
    """

    kernels: np.ndarray
    targets: Targets
    folds: np.ndarray
    instance_scores: np.ndarray
    views: tuple[int, ...] = ()
    prediction_views: tuple[int, ...] = ()

    def regression(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the kernels' rows of the images that `rows` marks, with their values and weights."""
        train = self._showing(np.flatnonzero(rows), self.views).ravel()
        values, weights = regression_targets(self.targets, rows)
        return train, values[train % len(rows)], weights[train % len(rows)]

    def readings(self, images: np.ndarray) -> np.ndarray:
        """Returns views x images: the kernels' rows from which these images are predicted."""
        return self._showing(images, self.prediction_views)

    def _showing(self, images: np.ndarray, views: tuple[int, ...]) -> np.ndarray:
        return np.array([0, *views])[:, None] * len(self.folds) + images


def regression_targets(targets: Targets, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the N x K values to regress on, and N class-balancing weights that are 0 outside `rows`."""
    weights = rows.astype(np.float64)
    if targets.multilabel:
        return targets.signs / 2, weights
    weights[rows] = targets.rows(rows).weights()[:, 0]
    return (targets.signs > 0) - 1 / targets.signs.shape[1], weights


def cross_entropy(
    logits: np.ndarray, targets: Targets, folds: np.ndarray, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the N losses of N x K out-of-fold logits, and their N x K gradients.

    They are 0 outside `rows`, and where the logits are NaN. Single-label, classes count equally.
    """
    shown, scored, logits = targets.signs > 0, rows & ~np.isnan(logits[:, 0]), np.nan_to_num(logits)
    if targets.multilabel:
        # Unbalanced, so that ridge regression's own offsets are right.
        costs = np.abs(targets.signs) * scored[:, None]
        terms, chances = np.logaddexp(0, logits) - shown * logits, expit(logits)
    else:
        costs = (regression_targets(targets, rows)[1] * scored)[:, None]
        for fold in np.unique(folds[scored]):
            # A class with nothing to learn from cannot be found, under any weights.
            costs[(folds == fold) & ~shown[rows & (folds != fold)].any(axis=0)[targets.indices]] = 0
        terms, chances = -(shown * log_softmax(logits, 1)), softmax(logits, 1)
    return (costs * terms).sum(axis=1), costs * (chances - shown)


def clearly_worse(first: np.ndarray, second: np.ndarray, problem: Problem, rows: np.ndarray) -> bool:
    """Tells whether the `first` out-of-fold logits have a higher `cross_entropy` than the `second`.

    It is a paired test: the sum must be higher by one nat and by its standard error, which no single image
    can bring about.
    """
    losses = [cross_entropy(each, problem.targets, problem.folds, rows)[0] for each in (first, second)]
    changes = (losses[0] - losses[1])[rows]
    return bool(changes.sum() > 1 + changes.std() * len(changes) ** 0.5)


def out_of_fold_loss(
    logarithms: np.ndarray, problem: Problem, rows: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray]:
    """Cross-validates one mix among the images that `rows` marks.

    With alpha = (K_tt + ridge / w)^-1 y and scores s = K_ht alpha, a gradient g = dL/ds gives
    dL/dK_ht = g alpha' and dL/dK_tt = -(K_tt + ridge / w)^-1 K_th g alpha'.

    Returns:
        The class-balanced cross-entropy, its gradient with respect to `logarithms` (as `Mix.of` takes
        them), and the N x K out-of-fold logits, which are NaN for an image that was not scored.
    """
    kernels, targets, folds, instance_scores, *_ = problem
    mix = Mix.of(logarithms, problem)
    shares = np.array(mix.kernels)
    joined = np.tensordot(shares.astype(np.float32), kernels, 1).astype(np.float64) + 1
    logits, solved = np.full(targets.signs.shape, np.nan), []
    for fold in scorable_folds(folds[rows]):
        learning, held = rows & (folds != fold), np.flatnonzero(rows & (folds == fold))
        train, values, weights = problem.regression(learning)
        noise, cross = mix.ridge / weights, joined[problem.readings(held)[..., None], train].mean(axis=0)
        factor = cho_factor(joined[np.ix_(train, train)] + np.diag(noise), check_finite=False)
        alpha = cho_solve(factor, values, check_finite=False)
        parts = mix.regression_gain * cross @ alpha, mix.instance_gain * instance_scores[held]
        logits[held] = parts[0] + parts[1]
        solved.append((held, train, noise, cross, factor, alpha, parts))

    losses, by_logits = cross_entropy(logits, targets, folds, rows)
    by_entry, gradient = np.zeros_like(joined), np.zeros(len(logarithms))
    for held, train, noise, cross, factor, alpha, parts in solved:
        by_logit = by_logits[held]
        back = cho_solve(factor, mix.regression_gain * cross.T @ by_logit, check_finite=False)
        left, right = np.zeros((2, len(joined), alpha.shape[1]))
        left[problem.readings(held)] = mix.regression_gain * by_logit / (1 + len(mix.prediction_views))
        left[train], right[train] = -back, alpha
        by_entry += left @ right.T
        by_ridge = -noise @ (back * alpha).sum(axis=1)
        gradient[-3:] += by_ridge, *((by_logit * part).sum() for part in parts)
    by_kernel = kernels.reshape(len(kernels), -1) @ by_entry.astype(np.float32).ravel()
    gradient[:-3] = shares * (by_kernel - shares @ by_kernel)
    return float(losses.sum()), gradient, logits


def prior_logits(problem: Problem, rows: np.ndarray, prior: np.ndarray, views: tuple[int, ...]) -> np.ndarray:
    """Returns the N x K out-of-fold logits of the regression alone, with these views, under the prior."""
    plain = problem._replace(instance_scores=0 * problem.instance_scores, views=views)
    return out_of_fold_loss(np.log(np.append(prior, PRIOR_SCALARS)), plain, rows)[2]


def learn_mix(
    problem: Problem, rows: np.ndarray, prior: np.ndarray, learned: bool = True
) -> tuple[Mix, np.ndarray]:
    """Minimises `out_of_fold_loss` + shrinkage |log weights - log prior|² / 2.

    Args:
        problem: the kernels and labels.
        rows: marks the images to learn from.
        prior: a weight for each kernel.
        learned: if false, the weights stay at the prior.

    Returns:
        The mix, and the N x K out-of-fold logits under it.
    """
    start = np.log(np.append(prior, PRIOR_SCALARS))
    shrinkage = np.repeat([SHRINKAGE, SCALAR_SHRINKAGE], [len(prior), 3])
    tried: dict[bytes, np.ndarray] = {}

    def objective(logarithms: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradient, tried[logarithms.tobytes()] = out_of_fold_loss(logarithms, problem, rows)
        moved = logarithms - start
        return loss + shrinkage @ moved**2 / 2, gradient + shrinkage * moved

    best = start
    if learned:
        bounds = np.stack([start - MAX_MOVE, start + MAX_MOVE], axis=1)
        options = {"maxfun": MAX_STEPS, "ftol": 1e-3}
        best = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
    if best.tobytes() not in tried:
        objective(best)
    return Mix.of(best, problem), tried[best.tobytes()]
