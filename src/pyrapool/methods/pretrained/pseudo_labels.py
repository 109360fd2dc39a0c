"""Semi-supervised learning: the regression is fitted again, with pseudo-labels for unlabelled images.

The regression scores the unlabelled images, and label spreading smooths those scores over a graph of nearest
neighbours. Nothing assumes how common a class is among them: a class's pseudo-labels weigh at most a share of
what its labels do, and an offset takes back the ground that it gains by their number.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve
from scipy.sparse import csr_array
from scipy.special import softmax

from pyrapool.methods.pretrained.mkl import Mix, Problem, clearly_worse, regression_targets
from pyrapool.validation.out_of_fold import out_of_fold, scorable_folds

NEIGHBOURS = 5
# In each step, an image takes this share of its scores from its neighbours.
SPREAD, STEPS = 0.5, 8
# The most that a class's pseudo-labels weigh together, relative to its labels.
SHARE = 0.25
# Even under balanced weights, a class with more images covers more of the space. Its score is lowered by this
# for each factor of e by which the unlabelled images have multiplied them.
OFFSET = 0.08


class PseudoLabels(NamedTuple):
    """What P unlabelled images add to a regression over K classes.

    Attributes:
        values: P x K, to regress on.
        weights: P, relative to labelled images that weigh 1 on average.
        offsets: K, to add to that regression's scores.
    """

    values: np.ndarray
    weights: np.ndarray
    offsets: np.ndarray


def try_unlabelled(
    kernels: np.ndarray, problem: Problem, rows: np.ndarray, mix: Mix, logits: np.ndarray
) -> tuple[PseudoLabels | None, np.ndarray]:
    """Gives pseudo-labels, unless cross-validation shows that they harm.

    No image outside `rows` enters a graph, and within `rows` no image does while it is held out.

    Args:
        kernels: kernels x (R + P) x (R + P), over the rows of `problem` and then the unlabelled images.
        problem: the N labelled images, of a single-label task.
        rows: marks those to learn from.
        mix: as learned from them.
        logits: N x K, their out-of-fold logits under it.

    Returns:
        The pseudo-labels or `None`, and the out-of-fold logits that go with that choice.
    """
    kernel = np.tensordot(np.array(mix.kernels, np.float32), kernels, 1)
    folds = np.where(rows, problem.folds, -1)
    unlabelled = np.arange(problem.kernels.shape[1], len(kernel))

    def score(fold: int, held: np.ndarray) -> np.ndarray:
        learning = rows & (folds != fold)
        pseudo = pseudo_label(kernel, problem, learning, mix)
        train, values, weights = problem.regression(learning)
        both = (
            np.append(train, unlabelled),
            np.vstack([values, pseudo.values]),
            np.append(weights, pseudo.weights),
        )
        scores = _regress(kernel, *both, mix.ridge, problem.readings(held)).mean(axis=0) + pseudo.offsets
        return mix.regression_gain * scores + mix.instance_gain * problem.instance_scores[held]

    tried = out_of_fold(folds, scorable_folds(folds[rows]), score, logits.shape[1])
    if np.isnan(tried).all() or clearly_worse(tried, logits, problem, rows):
        return None, logits
    return pseudo_label(kernel, problem, rows, mix), tried


def pseudo_label(kernel: np.ndarray, problem: Problem, rows: np.ndarray, mix: Mix) -> PseudoLabels:
    """Labels the unlabelled images from the labelled ones that `rows` marks.

    `kernel` is the mixed one, over the rows of `problem` and then the unlabelled images.
    """
    unlabelled, classes = np.arange(problem.kernels.shape[1], len(kernel)), problem.targets.signs.shape[1]
    known = regression_targets(problem.targets, rows)[0][rows]
    own = _regress(kernel, *problem.regression(rows), mix.ridge, unlabelled)
    nodes = np.append(np.flatnonzero(rows), unlabelled)
    graph, scores = neighbour_graph(kernel[np.ix_(nodes, nodes)])[len(known) :], own
    for _ in range(STEPS):
        scores = (1 - SPREAD) * own + SPREAD * (graph @ np.vstack([known, scores]))
    chances = softmax(mix.regression_gain * scores, axis=1)
    labels, lead = chances.argmax(axis=1), np.diff(np.sort(chances)[:, -2:])[:, 0]
    # An image counts by its lead over the next class.
    counts = np.bincount(labels, lead, classes)
    allowed = SHARE * len(known) / classes
    offsets = -OFFSET * np.log1p(counts / np.maximum((known > 0).sum(axis=0), 1))
    return PseudoLabels(chances - 1 / classes, lead * allowed / np.maximum(counts, allowed)[labels], offsets)


def neighbour_graph(similarities: np.ndarray) -> csr_array:
    """Links each of N images with its `NEIGHBOURS` nearest, both ways, by their similarity cubed.

    Args:
        similarities: N x N cosines. The diagonal is overwritten.

    Returns:
        N x N weights. A row adds up to 1, or to 0 if its image resembles no other.
    """
    count, each = len(similarities), min(NEIGHBOURS, len(similarities) - 1)
    np.fill_diagonal(similarities, -1)
    rows = np.arange(count).repeat(each)
    columns = np.argpartition(similarities, -each)[:, -each:].ravel()
    links = csr_array((similarities[rows, columns].clip(0) ** 3, (rows, columns)), (count, count))
    links += links.T
    return csr_array(links / np.maximum(links.sum(axis=1), 1e-12)[:, None])


def _regress(
    kernel: np.ndarray,
    train: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
    ridge: float,
    at: np.ndarray,
) -> np.ndarray:
    """Returns, for the rows `at`, weighted ridge regression on the rows `train` under 1 + `kernel`."""
    roots = np.sqrt(weights)[:, None]
    matrix = roots * (kernel[np.ix_(train, train)] + 1) * roots.T
    matrix[np.diag_indices_from(matrix)] += ridge
    alpha = roots * solve(matrix.T, roots * values, overwrite_a=True, check_finite=False, assume_a="pos")
    return (kernel[at[..., None], train] + 1) @ alpha
