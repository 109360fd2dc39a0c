"""One-vs-all heads, balanced over classes, with C and the kernel weights chosen by cross-validation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from pyrapool.core.run import Run
from pyrapool.core.stages import Blocks, Gradients, Head
from pyrapool.core.targets import Targets
from pyrapool.solvers.kernels import (
    Vectors,
    intersection_kernel,
    intersections,
    linear_kernel,
    primal_weights,
    reader,
)
from pyrapool.solvers.mkl import solve_mkl
from pyrapool.solvers.quality import held_out_loss
from pyrapool.solvers.streamed_svm import solve_streamed
from pyrapool.solvers.svm import Solution, solve_svm

Combination: TypeAlias = Literal["concatenate", "held-out", "mkl"]

STRENGTHS = (0.1, 1.0, 10.0, 100.0, 1000.0)
# The kernel weights that are tried lie these shares of the way from equal weights to each kernel alone.
LEANS = (0.5, 0.8, 1.0)
# A held-out loss must be lower by more than this, in nats an image, to count as lower: the solver is inexact.
TIE = 1e-3
# Past the first number of samples, a linear head is streamed, with C and the mix chosen on the second.
KERNEL_ROWS, TUNING_ROWS = 4096, 2048
# A streamed head holds weights for each fold that it validates on: all, if they fit in this, or else one.
FOLD_BYTES = 2**28


@dataclass(frozen=True, eq=False)
class LinearHead(Head):
    """scores = sum over blocks of x @ weights, plus the bias.

    Attributes:
        mix: for each block, the weight of its kernel in each class's problem; `weights` already includes it.
        c: the strength that was chosen.
    """

    weights: dict[str, np.ndarray]
    bias: np.ndarray
    mix: dict[str, np.ndarray]
    c: float

    def scores(self, blocks: Blocks) -> np.ndarray:
        return sum(blocks[name] @ weights for name, weights in self.weights.items()) + self.bias

    def gradients(self, blocks: Blocks, contrast: np.ndarray) -> Gradients:
        return {name: weights @ contrast for name, weights in self.weights.items()}

    def describe(self) -> dict[str, Any]:
        return {"c": self.c}

    def kernel_weights(self) -> dict[str, float]:
        return {name: float(by_class.mean()) for name, by_class in self.mix.items()}


@dataclass(frozen=True, eq=False)
class IntersectionHead(Head):
    """An SVM with the histogram intersection kernel: scores = kernel(x, support) @ coefficients + bias.

    Attributes:
        support: support vectors x features.
        coefficients, bias: support vectors x classes, and classes.
        c: the strength that was chosen.
    """

    support: np.ndarray
    coefficients: np.ndarray
    bias: np.ndarray
    c: float

    def scores(self, blocks: Blocks) -> np.ndarray:
        return intersections(_joined(blocks), self.support) @ self.coefficients + self.bias

    def gradients(self, blocks: Blocks, contrast: np.ndarray) -> Gradients:
        """The kernel is a sum over entries, so each entry's exact share is taken, per unit of it."""
        histogram = _joined(blocks)[0]
        shares = self.coefficients @ contrast @ np.minimum(self.support, histogram) / histogram.clip(1e-12)
        ends = np.cumsum([block.shape[1] for block in blocks.values()])
        return dict(zip(blocks, np.split(shares, ends[:-1]), strict=True))

    def describe(self) -> dict[str, Any]:
        return {"c": self.c, "support vectors": len(self.support)}


@dataclass(frozen=True, eq=False)
class Machines:
    """One SVM per class.

    Attributes:
        coefficients: samples x classes.
        mix: kernels x classes.
        held_out: samples x classes: each sample's scores from the fold that left it out, else NaN.
    """

    coefficients: np.ndarray
    bias: np.ndarray
    mix: np.ndarray
    c: float
    held_out: np.ndarray


class Split(NamedTuple):
    """One fold: a mask of the samples that it holds out, and the kernels on which it is validated."""

    held: np.ndarray
    kernels: np.ndarray


def fit_linear_head(
    blocks: Mapping[str, Vectors],
    targets: Targets,
    folds: np.ndarray,
    run: Run,
    strengths: Sequence[float] = STRENGTHS,
    combine: Combination = "concatenate",
    shrinkage: float = 0.0,
    relearned: Mapping[int, Mapping[str, Vectors]] | None = None,
) -> tuple[LinearHead, np.ndarray]:
    """Fits a one-vs-all linear SVM on the blocks, with C chosen by held-out loss.

    Each class's problem has the kernel sum_k d_k K_k, where K_k is block k's linear kernel and the weights d
    add up to one. Up to `KERNEL_ROWS` samples it is solved exactly on the kernel matrices. Past that, C and
    d are chosen on `TUNING_ROWS` samples, and `solve_streamed` then learns from all of them.

    Args:
        blocks: by name, samples x features: dense, sparse or on disk.
        targets: the classes of each sample.
        folds: the fold of each sample, from 0; -1 for one that is always trained on.
        strengths: the values of C to choose from.
        combine: how d is set. With "concatenate" it is equal. With "held-out" it is chosen together with C,
            from candidates that include each block alone. With "mkl", `solve_mkl` learns it for each class.
        shrinkage: the share of the way by which d is moved back to equal.
        relearned: for blocks that were themselves learned from the labels: by fold, those blocks as learned
            without that fold. They take the others' place while that fold is held out.

    Returns:
        The head, and samples x classes out-of-fold scores, which are NaN for a sample never held out.
    """
    streamed = len(folds) > KERNEL_ROWS
    rows = targets.rarest_first(run.random("tuning"))[:TUNING_ROWS] if streamed else np.arange(len(folds))
    held, relearned = _held(folds), relearned or {}

    def compare(name: str, block: Vectors) -> np.ndarray:
        return linear_kernel(block, run, f"Comparing {name} vectors", rows)

    kernels = np.stack([compare(name, block) for name, block in blocks.items()])
    splits = []
    for fold, mask in held.items():
        splits.append(Split(mask[rows], kernels.copy() if fold in relearned else kernels))
        for name, block in relearned.get(fold, {}).items():
            splits[-1].kernels[list(blocks).index(name)] = compare(name, block)
    machines = fit_machines(kernels, targets.rows(rows), splits, run, strengths, combine, shrinkage)
    if streamed:
        shared = [mask for fold, mask in held.items() if fold not in relearned]
        head, held_out = _fit_streamed(blocks, targets, shared, machines, run)
        for fold, own in relearned.items():
            _, scores = _fit_streamed({**blocks, **own}, targets, [held[fold]], machines, run)
            held_out[held[fold]] = scores[held[fold]]
        return head, held_out
    mix = dict(zip(blocks, machines.mix, strict=True))
    weights = {
        name: primal_weights(block, machines.coefficients * mix[name], run) for name, block in blocks.items()
    }
    return LinearHead(weights, machines.bias, mix, machines.c), machines.held_out


def _fit_streamed(
    blocks: Mapping[str, Vectors], targets: Targets, held: list[np.ndarray], tuned: Machines, run: Run
) -> tuple[LinearHead, np.ndarray]:
    """The model's machines and those of the folds are fitted side by side, in the same passes."""
    classes = targets.signs.shape[1]
    size = 4 * classes * sum(block.shape[1] for block in blocks.values())
    held = held if size * len(held) <= FOLD_BYTES else held[:1]
    costs = tuned.c * targets.weights()
    weights, bias, scores = solve_streamed(
        list(blocks.values()),
        np.tile(tuned.mix, 1 + len(held)),
        np.tile(targets.signs, 1 + len(held)),
        np.hstack([costs, *(costs * ~rows[:, None] for rows in held)]),
        run,
    )
    held_out = np.full(targets.signs.shape, np.nan)
    for rows, own in zip(held, np.split(scores, 1 + len(held), axis=1)[1:], strict=True):
        held_out[rows] = own[rows]
    named = {name: matrix[:, :classes].copy() for name, matrix in zip(blocks, weights, strict=True)}
    return LinearHead(named, bias[:classes], dict(zip(blocks, tuned.mix, strict=True)), tuned.c), held_out


def fit_intersection_head(
    blocks: Mapping[str, Vectors],
    targets: Targets,
    folds: np.ndarray,
    run: Run,
    strengths: Sequence[float] = STRENGTHS,
) -> tuple[IntersectionHead, np.ndarray]:
    """Fits an SVM with the histogram intersection kernel; otherwise it is as `fit_linear_head`."""
    histograms = _joined(blocks)
    kernels = intersection_kernel(histograms, run)[None]
    machines = fit_machines(
        kernels, targets, [Split(rows, kernels) for rows in _held(folds).values()], run, strengths
    )
    used = machines.coefficients.any(axis=1)
    head = IntersectionHead(histograms[used], machines.coefficients[used], machines.bias, machines.c)
    return head, machines.held_out


def fit_machines(
    kernels: np.ndarray,
    targets: Targets,
    splits: Sequence[Split],
    run: Run,
    strengths: Sequence[float] = STRENGTHS,
    combine: Combination = "concatenate",
    shrinkage: float = 0.0,
) -> Machines:
    """Chooses C and the kernel weights on the splits, and then fits each class with them.

    Args:
        kernels: kernels x samples x samples, float32.
        targets, strengths, combine, shrinkage: as for `fit_linear_head`.
    """
    signs, weights = targets.signs.T.astype(np.float64), targets.weights().T
    equal = np.full(len(kernels), 1 / len(kernels))
    leans = (1 - shrinkage) * np.array(LEANS if combine == "held-out" else ())
    mixes = [equal, *((1 - lean) * equal + lean * alone for lean in leans for alone in np.eye(len(kernels)))]
    mix, c, held_out = _cross_validate(targets, splits, mixes, sorted(strengths), run)
    mkl = combine == "mkl"
    solve = partial(solve_mkl, shrinkage=shrinkage) if mkl else partial(solve_svm, mix=mix)

    def fit(column: int) -> Solution:
        costs = c * weights[column]
        for rows, own in splits if mkl else ():
            held_out[rows, column] = solve(own, signs[column], costs * ~rows).scores[rows]
        return solve(kernels, signs[column], costs)

    solutions = list(run.map(fit, range(len(signs)), "Weighing kernels" if mkl else "Fitting classes"))
    return Machines(
        np.array([solution.coefficients for solution in solutions], np.float32).T,
        np.array([solution.bias for solution in solutions], np.float32),
        np.array([solution.mix for solution in solutions], np.float32).T,
        float(c),
        held_out,
    )


def _cross_validate(
    targets: Targets, splits: Sequence[Split], mixes: list[np.ndarray], strengths: list[float], run: Run
) -> tuple[np.ndarray, float, np.ndarray]:
    """Returns the kernel weights and the C of the lowest held-out loss, and their out-of-fold scores.

    The strengths ascend, so that each solution can start the next. In a tie, and when nothing is held out,
    the earliest mix wins, with the C that is nearest 10.
    """
    signs, weights = targets.signs.T.astype(np.float64), targets.weights().T

    def score(mix: np.ndarray, column: int) -> np.ndarray:
        scores = np.full((len(strengths), signs.shape[1]), np.nan)
        for rows, kernels in splits:
            solution = None
            for row, c in zip(scores, strengths, strict=True):
                solution = solve_svm(kernels, signs[column], c * weights[column] * ~rows, mix, solution)
                row[rows] = solution.scores[rows]
        return scores

    lowest = np.inf
    for number, mix in enumerate(mixes, 1):
        title = f"Trying kernel weights {number} of {len(mixes)}" if number > 1 else "Choosing regularisation"
        trials = np.stack(list(run.map(partial(score, mix), range(len(signs)), title)), axis=-1)
        for i in np.argsort(np.abs(np.log10(strengths) - 1), kind="stable"):
            if (loss := held_out_loss(targets, trials[i])) < lowest - TIE:
                lowest, best = loss, (mix, strengths[i], trials[i])
    return best


def _held(folds: np.ndarray) -> dict[int, np.ndarray]:
    return {fold: folds == fold for fold in np.unique(folds[folds >= 0]).tolist()}


def _joined(blocks: Mapping[str, Vectors]) -> np.ndarray:
    return np.hstack([reader(block, np.arange(block.shape[0]))(slice(None)) for block in blocks.values()])
