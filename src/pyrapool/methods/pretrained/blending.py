"""Mixes the frozen head's logits with the fine-tuned branch's, and judges whether that pays.

Every array here is N x K held-out logits, with NaN in the rows that a branch did not score.
"""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from pyrapool.core.targets import Targets
from pyrapool.core.threads import one_torch_thread
from pyrapool.methods.method import Task
from pyrapool.methods.pretrained.mkl import MAX_MOVE, cross_entropy

# The prior gains of the frozen and the tuned logits. Their logarithms have a standard deviation of 1.
PRIOR_GAINS = (0.6, 1.0)


@dataclass(frozen=True)
class Blend:
    """Mixes the logits of the two branches, as a product of experts.

    Attributes:
        frozen_gain, tuned_gain: multiply each branch's logits.
        known: K; whether the backbone was fine-tuned on each class. The tuned branch only shares out the
            probability that the frozen head gives these together, so a class from `update` keeps its own.
        multilabel: whether each class is a decision of its own.
    """

    frozen_gain: float
    tuned_gain: float
    known: tuple[bool, ...]
    multilabel: bool

    def __call__(self, frozen: Tensor, tuned: Tensor) -> Tensor:
        """Returns B x K logits, given those of each branch."""
        mixed, known = self.frozen_gain * frozen + self.tuned_gain * tuned, torch.tensor(self.known)
        if not self.multilabel:
            before, after = (torch.where(known, each, -1e4).logsumexp(1, True) for each in (frozen, mixed))
            mixed = mixed + before - after
        return torch.where(known, mixed, frozen)


def blended(blend: Blend, frozen: np.ndarray, tuned: np.ndarray) -> np.ndarray:
    """Returns the mixed logits. A row that the tuned branch did not score keeps the frozen head's."""
    with one_torch_thread():
        mixed = blend(torch.from_numpy(frozen), torch.from_numpy(tuned)).numpy()
    return np.where(np.isnan(tuned[:, :1]), frozen, mixed)


def fit_blend(
    frozen: np.ndarray, tuned: np.ndarray, known: tuple[bool, ...], targets: Targets, folds: np.ndarray
) -> Blend:
    """Finds the gains of least `cross_entropy` + |log gains - log prior|² / 2."""

    def moved(by: np.ndarray) -> Blend:
        frozen_gain, tuned_gain = (PRIOR_GAINS * np.exp(by)).tolist()
        return Blend(frozen_gain, tuned_gain, known, targets.multilabel)

    def objective(by: np.ndarray) -> float:
        return _losses(blended(moved(by), frozen, tuned), targets, folds).sum() + by @ by / 2

    return moved(minimize(objective, np.zeros(2), method="L-BFGS-B", bounds=[(-MAX_MOVE, MAX_MOVE)] * 2).x)


def held_out_blend(
    frozen: np.ndarray, tuned: np.ndarray, known: tuple[bool, ...], targets: Targets, folds: np.ndarray
) -> np.ndarray:
    """Returns the mixed logits, each fold's under gains that were learned from the other folds."""
    mixed = frozen.copy()
    for fold in np.unique(folds):
        rows = folds == fold
        blend = fit_blend(np.where(rows[:, None], np.nan, frozen), tuned, known, targets, folds)
        mixed[rows] = blended(blend, frozen[rows], tuned[rows])
    return mixed


def clearly_better(first: np.ndarray, second: np.ndarray, task: Task, folds: np.ndarray) -> bool:
    """Tells whether the `first` logits have the lower loss, by one nat and its standard error over groups."""
    gains = _losses(second, task.targets, folds) - _losses(first, task.targets, folds)
    by_group = np.bincount(task.groups, gains)[np.unique(task.groups[~np.isnan(first[:, 0])])]
    return len(by_group) > 0 and bool(by_group.sum() > 1 + by_group.std() * len(by_group) ** 0.5)


def is_hopeless(frozen: np.ndarray, tuned: np.ndarray, task: Task, folds: np.ndarray) -> bool:
    """Tells whether, on the rows scored so far, the tuned branch is clearly worse and no blend gains.

    The blend is fitted to those very rows, which favours going on.
    """
    frozen, known = np.where(np.isnan(tuned), np.nan, frozen), (True,) * len(task.classes)
    alone, mixed = (
        blended(fit_blend(frozen, each, known, task.targets, folds), frozen, each)
        for each in (0 * tuned, tuned)
    )
    return clearly_better(frozen, tuned, task, folds) and not clearly_better(mixed, alone, task, folds)


def _losses(logits: np.ndarray, targets: Targets, folds: np.ndarray) -> np.ndarray:
    return cross_entropy(logits, targets, folds, np.ones(len(folds), bool))[0]
