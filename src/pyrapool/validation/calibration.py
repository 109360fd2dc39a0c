"""Temperature scaling: from a head's scores to probabilities, fitted on out-of-fold scores."""

from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, softmax

from pyrapool.core.targets import Targets
from pyrapool.solvers.quality import cross_entropies, softened

# A calibration never turns the order of scores round, however badly they did.
SCALES = (0.01, 100.0)

# Holds the parameters near "no change" with the weight of about a tenth of a sample.
PRIOR = 0.05
# The same for the scale of scores that are logits already, which a few held-out images should not upset.
LOGIT_PRIOR = 3.0
# The same for a head's known lean toward common classes.
LEAN_PRIOR = 1.0


@dataclass(frozen=True, eq=False)
class Calibration:
    """Temperature scaling with an offset for each class: logits = scale x scores + offsets.

    Attributes:
        scale: the inverse of the temperature.
        offsets: K.
        distrusted: where the scores mean nothing, logits shrink to under the first number, and novelty is
            at least the second.
    """

    scale: float
    offsets: np.ndarray
    distrusted: tuple[float, float] = (0.01, 1.0)

    def logits(self, scores: Any, xp: ModuleType = np) -> Any:
        """Calibrates ... x K scores, which are arrays of `xp`: `numpy` or `torch`."""
        return self.scale * (scores + xp.asarray((self.offsets / self.scale).tolist()))

    def for_all_images(self, targets: Targets) -> "Calibration":
        """For the model, which has seen n images of a class where a fold saw at most n - 1."""
        typical = max(float(np.median((targets.signs > 0).sum(axis=0))), 2)
        surer = (typical / (typical - 1)) ** 0.5
        return Calibration(surer * self.scale, surer * self.offsets)


def probabilities(logits: Any, multilabel: bool, xp: ModuleType = np) -> Any:
    """Returns the softmax of ... x K logits, or their sigmoids if multi-label. `xp` is `numpy` or `torch`."""
    if xp is not np:
        return logits.sigmoid() if multilabel else logits.softmax(-1)
    return expit(logits) if multilabel else softmax(logits, axis=-1)


def confidences(chances: np.ndarray, multilabel: bool) -> np.ndarray:
    """The probability of the best class; if multi-label, that of the least sure decision."""
    return np.maximum(chances, 1 - chances).min(axis=-1) if multilabel else chances.max(axis=-1)


def fit_calibration(
    held_out: np.ndarray, targets: Targets, are_logits: bool = False, offsets: bool = True, lean: float = 0.0
) -> Calibration:
    """Minimises the cross-entropy of the rows of `held_out` that have scores.

    Single-label: classes count equally, and offsets are one multiple of -log(class size). That undoes the
    lean of a large-margin head toward common classes, with too few parameters to flatter the estimate.
    Multi-label: each class has its own offset. Targets are softened, so that a few perfect results do not
    become certainty: as much as Platt's for four results, falling to a quarter of that from 22 on.
    Without `offsets` only the temperature is fitted, which changes no decision.

    `lean` is the prior of that multiple, for a head that is known to lean. A rare class has few held-out
    images or none, so they could not show it.
    """
    rarity = -np.log(np.maximum((targets.signs > 0).sum(axis=0), 1))
    basis = np.eye(len(rarity)) if targets.multilabel else (rarity - rarity.mean())[None]
    basis = basis if offsets else basis[:0]
    centre = np.append(0, np.full(len(basis), 0 if targets.multilabel else lean))
    scored = ~np.isnan(held_out).any(axis=1)
    if not scored.any():
        return Calibration(1.0, centre[1:] @ basis)
    scores, targets = held_out[scored].astype(np.float64), targets.rows(scored)
    platt = 1 / (len(scores) + 2)
    soft_targets, weights = softened(targets, platt * np.clip(6 * platt, 0.25, 1))
    prior = np.append(LOGIT_PRIOR if are_logits else PRIOR, np.where(centre[1:], LEAN_PRIOR, PRIOR))

    def loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        scaled = np.exp(parameters[0]) * scores
        logits = scaled + parameters[1:] @ basis
        terms = cross_entropies(logits, soft_targets, targets.multilabel)
        by_logit = weights * (probabilities(logits, targets.multilabel) - soft_targets)
        gradient = np.append((by_logit * scaled).sum(), basis @ by_logit.sum(axis=0))
        moved = parameters - centre
        return (weights * terms).sum() + prior @ moved**2, gradient + 2 * prior * moved

    bounds = [tuple(np.log(SCALES))] + [(None if targets.multilabel else 0, None)] * len(basis)
    best = minimize(loss, centre, jac=True, method="L-BFGS-B", bounds=bounds).x
    return Calibration(float(np.exp(best[0])), best[1:] @ basis)
