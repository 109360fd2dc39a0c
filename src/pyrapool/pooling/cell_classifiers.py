"""Fits supervised pooling: every cell of an image is an example of that image's classes.

A supervised vector looks too good on the images that its classifiers learned from. So each fold gets a
pooler of its own, fitted without it, and the head learns from those cross-fitted vectors.

That is not enough to validate the head. A training image's vector then depends on the held-out labels, and
looks more like the held-out images of its own class: on random labels, three classes score 43%. So while a
fold is held out, each other fold is pooled by classifiers that were fitted without both (`pairs`).

A cell's weight is positive only where the cell makes a class likelier than its prior. Most cells show
background, and score about the prior. If they kept that weight, they would win the maximum for most words,
and the supervised vector would be little more than a plain maximum, repeated for each class.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from math import ceil
from operator import add
from typing import TypeAlias

import numpy as np
from scipy.sparse import csr_array, vstack

from pyrapool.core.cells import Grid
from pyrapool.core.run import Run
from pyrapool.core.targets import Targets
from pyrapool.pooling.supervised import SupervisedPooler, cell_features
from pyrapool.solvers.least_squares import Moments, solve_ridge

# What a pooler was fitted without: a fold, two folds, or nothing, which is -1.
LeftOut: TypeAlias = int | frozenset[int]

IMAGES_AT_ONCE = 32

# The SVM takes a pass over its cells per class, fold and iteration, so it learns from a random sample.
SVM_CELLS = 50_000


@dataclass(frozen=True, eq=False)
class Cells:
    """The training set of the cell classifiers.

    Attributes:
        pooled: gives, for an image's number, cells x words: the maximum of the codes in each cell.
        targets: the classes of each image, which all its cells take.
        grid, power: as in `SupervisedPooler`.
    """

    pooled: Callable[[int], csr_array]
    targets: Targets
    grid: Grid
    power: float

    def examples(self, images: np.ndarray) -> tuple[csr_array, np.ndarray]:
        """The features of the cells that hold a code, and the image of each."""
        cells = vstack([self.pooled(index) for index in images], format="csr")
        filled = np.flatnonzero(np.diff(cells.indptr))
        return cell_features(cells[filled], self.power), images[filled // self.grid.cells]

    def weights(self) -> np.ndarray:
        """What each image weighs, shared among its cells. In a single-label task, classes count equally."""
        targets = self.targets
        return np.ones(len(targets.signs)) if targets.multilabel else targets.weights().max(axis=1)


def fit_rls(
    cells: Cells, folds: np.ndarray, run: Run, ridge: float = 0.1, pairs: Sequence[frozenset[int]] = ()
) -> dict[LeftOut, SupervisedPooler]:
    """Regularised least squares to targets of 0 and 1, less their mean: P(class | cell) - P(class).

    One Gram matrix serves all classes, and is the sum of those of the folds that are learned from.

    Args:
        folds: the fold of each image, from 0; -1 for one that is always trained on.
        ridge: the penalty, as for `solve_ridge`.
        pairs: sets of two folds, to be left out together.

    Returns:
        For each fold and each pair, the pooler fitted without it; under -1, the one fitted on everything.
    """
    targets, weights = (cells.targets.signs > 0).astype(np.float32), cells.weights()

    def gather(fold: int) -> Moments:
        moments = Moments.zeros(cells.pooled(0).shape[1], targets.shape[1])
        members = np.flatnonzero(folds == fold)
        for images in np.array_split(members, ceil(len(members) / IMAGES_AT_ONCE)):
            features, owners = cells.examples(images)
            moments.add(features, targets[owners], weights[owners] / np.bincount(owners)[owners])
        return moments

    numbers = np.unique(folds).tolist()
    parts = dict(zip(numbers, list(run.map(gather, numbers, "Reading cells")), strict=True))

    def solve(learned: list[int]) -> SupervisedPooler:
        moments = reduce(add, [parts[fold] for fold in learned])
        coefficients, bias = solve_ridge(moments, ridge)
        prior = (moments.y / moments.weight).astype(np.float32)
        return SupervisedPooler(cells.grid, coefficients, bias - prior, cells.power)

    plans = _training_folds(folds, pairs)
    return dict(zip(plans, list(run.map(solve, plans.values(), "Fitting cell classifiers")), strict=True))


def fit_svm(
    cells: Cells, folds: np.ndarray, run: Run, c: float = 1.0, pairs: Sequence[frozenset[int]] = ()
) -> dict[LeftOut, SupervisedPooler]:
    """One-vs-all linear SVMs, as in the paper; returns what `fit_rls` does.

    The two sides of each problem weigh the same, so that a score is positive where the cell makes the class
    likelier than its prior. `c` is the cost of a cell of average weight.
    """
    from sklearn.svm import LinearSVC

    share = ceil(SVM_CELLS / len(folds))
    drawn = []
    for image in range(len(folds)):
        features, owners = cells.examples(np.array([image]))
        kept = run.random("cells", image).permutation(len(owners))[:share]
        drawn.append((features[kept], owners[kept]))
    features, owners = vstack([f for f, _ in drawn], format="csr"), np.concatenate([o for _, o in drawn])
    weights = cells.weights()[owners] / np.bincount(owners)[owners]

    def solve(problem: tuple[list[int], int]) -> np.ndarray:
        learned, column = problem
        signs = cells.targets.signs[owners, column]
        rows = np.flatnonzero((signs != 0) & np.isin(folds[owners], learned))
        if len(set(signs[rows])) < 2:
            return np.zeros(features.shape[1] + 1)
        sides = (signs[rows] > 0).astype(int)
        balanced = weights[rows] / np.bincount(sides, weights[rows])[sides] * len(rows) / 2
        # The primal solver draws no random numbers, so threads cannot disturb each other.
        machine = LinearSVC(C=c, dual=False, tol=1e-3, random_state=0).fit(
            features[rows], signs[rows], balanced
        )
        return np.append(machine.coef_, machine.intercept_)

    plans, classes = _training_folds(folds, pairs), cells.targets.signs.shape[1]
    problems = [(learned, column) for learned in plans.values() for column in range(classes)]
    solved = np.array(list(run.map(solve, problems, "Fitting cell classifiers")), np.float32)
    return {
        left_out: SupervisedPooler(
            cells.grid, np.ascontiguousarray(rows[:, :-1].T), rows[:, -1].copy(), cells.power
        )
        for left_out, rows in zip(plans, solved.reshape(len(plans), classes, -1), strict=True)
    }


def _training_folds(folds: np.ndarray, pairs: Sequence[frozenset[int]]) -> dict[LeftOut, list[int]]:
    """Lists the folds that each pooler learns from, by what it leaves out."""
    numbers = set(folds.tolist())
    plans: dict[LeftOut, list[int]] = {fold: sorted(numbers - {fold}) for fold in sorted(numbers)}
    return plans | {-1: sorted(numbers)} | {pair: sorted(numbers - pair) for pair in pairs}
