"""What the default method learns from labels, by nested cross-validation."""

from itertools import combinations
from typing import NamedTuple

import numpy as np
import torch

from pyrapool.core.predictor import Scores
from pyrapool.core.run import Run
from pyrapool.core.targets import Targets
from pyrapool.methods.pretrained.extraction import Features
from pyrapool.methods.pretrained.head import BlockNormaliser, ClassHead
from pyrapool.methods.pretrained.mkl import Mix, Problem, learn_mix, regression_targets
from pyrapool.methods.pretrained.multiple_instance import MultipleInstanceClassifier, fit_multiple_instance
from pyrapool.methods.pretrained.predictor import Exemplars, Pretrained
from pyrapool.methods.pretrained.ridge import Ridge, block_kernels, solve_ridges
from pyrapool.methods.pretrained.settings import PRIOR, PretrainedSettings
from pyrapool.nn.devices import one_torch_thread
from pyrapool.validation.out_of_fold import NO_FOLD, out_of_fold, scorable_folds

# The class maps and the kernel weights are learned from this many images, rare classes first.
TUNING_IMAGES = 640
MAX_EXEMPLARS = 5000
MAX_CLASS_MAPS = 40


class Learned(NamedTuple):
    """The result of `learn`.

    Attributes:
        predictor: learned from all the images; as yet without the parts that search among tokens.
        held_out: each image's scores from the head that was learned without its fold.
        inner_logits: for each fold and for `NO_FOLD`, the N x K out-of-fold logits among the images outside
            it. No label of that fold has any part in them.
    """

    predictor: Pretrained
    held_out: Scores
    inner_logits: dict[int, np.ndarray]


class _Tuned(NamedTuple):
    mix: Mix
    logits: np.ndarray
    instances: MultipleInstanceClassifier | None


def learn(
    features: Features, targets: Targets, folds: np.ndarray, settings: PretrainedSettings, run: Run
) -> Learned:
    """Learns the final head, and one without each fold.

    Every head has its own multiple-instance classifier, kernel weights and regression, so no out-of-fold
    class score has seen its label. Only the normaliser, which takes no labels, is shared.

    Args:
        features: of N images.
        targets: their labels.
        folds: N; -1 for an image that is always trained on.
        settings: say whether the class maps and the kernel weights are learned.
        run: supplies the seed and the threads.
    """
    pooling, complete = features.network.pooling, np.array(features.complete)
    order = targets.rarest_first(run.random("studied"), complete)
    tuning = order[: min(TUNING_IMAGES, complete.sum())]
    vectors, candidates = features.vectors.take(tuning), features.candidates.take(tuning)
    normaliser = BlockNormaliser.fit(vectors.reshape(-1, vectors.shape[2]), pooling.widths())
    units = normaliser.on_array(vectors.swapaxes(0, 1).reshape(-1, vectors.shape[2]))
    kernels = block_kernels(units, units, normaliser.blocks, run)
    problem = Problem(kernels, targets.rows(tuning), folds[tuning], np.empty(0))

    # An image without candidates leaves training with its fold like any other, but cannot be scored.
    scored_folds = np.where(complete, folds, -1)
    left_out = scorable_folds(folds[tuning])
    prior = np.array([PRIOR[name] for name in pooling.names])
    if not (problem.targets.signs[np.isin(problem.folds, left_out)] > 0).any(axis=0).all():
        # A class that is never held out may be the mirror image of another, and nothing would show it.
        problem = problem._replace(kernels=kernels[:, : len(tuning), : len(tuning)])
    tuned = _tune(problem, candidates, prior, left_out, settings, run)
    # The scale of the out-of-distribution score depends on the mix, so the scores that set the final head's
    # threshold come from regressions under the final mix.
    final = tuned[NO_FOLD].mix
    mixes = [(fold, own.mix) for fold, own in tuned.items()] + [(fold, final) for fold in left_out]
    solutions = _regress(features, normaliser, mixes, targets, folds, order, run)
    heads = {
        (fold, mix): ClassHead(normaliser, mix, weights, bias, tuned[fold].instances)
        for (fold, mix), (weights, bias) in zip(mixes, solutions, strict=True)
    }

    def score(fold: int, rows: np.ndarray) -> np.ndarray:
        own = features.vectors.take(rows, slice(1))[:, 0], features.candidates.take(rows)
        inputs = (
            *(torch.from_numpy(part).float() for part in own),
            heads[fold, final].embed(vectors[folds[tuning] != fold, 0]),
        )
        with one_torch_thread():
            return np.column_stack(
                [heads[fold, tuned[fold].mix](*inputs).classes, heads[fold, final](*inputs).ood]
            )

    table = out_of_fold(scored_folds, left_out, score, targets.signs.shape[1] + 1)
    inner_logits = {fold: np.full(targets.signs.shape, np.nan) for fold in tuned}
    for fold, own in tuned.items():
        inner_logits[fold][tuning] = own.logits
    kept = order[:MAX_EXEMPLARS]
    worst = features.worst.take(tuning) if len(features.worst) else None
    exemplars = Exemplars(kept, features.vectors.take(kept), candidates, worst, (), features.zooms)
    predictor = Pretrained(features.network.encoder, pooling, heads[NO_FOLD, final], exemplars)
    return Learned(predictor, Scores(table[:, :-1], table[:, -1]), inner_logits)


def _tune(
    problem: Problem,
    candidates: np.ndarray,
    prior: np.ndarray,
    left_out: list[int],
    settings: PretrainedSettings,
    run: Run,
) -> dict[int, _Tuned]:
    """Learns the multiple-instance classifier and the mix, from all folds and without each of `left_out`.

    That classifier looks perfect on its own training rows, so a mix learns from ones that leave out a second
    fold.
    """
    targets, folds, classes = problem.targets, problem.folds, problem.targets.signs.shape[1]
    without: dict[frozenset[int], MultipleInstanceClassifier] = {}
    if settings.supervised and 2 - targets.multilabel <= classes <= MAX_CLASS_MAPS:
        keys = [frozenset([NO_FOLD, *fewer]) for size in range(3) for fewer in combinations(left_out, size)]
        subsets = [~np.isin(folds, list(key)) for key in keys]
        without = dict(zip(keys, fit_multiple_instance(candidates, targets, subsets, run), strict=True))

    def tune_without(fold: int) -> _Tuned:
        def score(inner: int, rows: np.ndarray) -> np.ndarray:
            with one_torch_thread():
                tokens = torch.from_numpy(candidates[rows]).float()
                return without[frozenset([NO_FOLD, fold, inner])](tokens).numpy()

        scores = np.nan_to_num(out_of_fold(folds, left_out if without else (), score, classes))
        mix, logits = learn_mix(problem._replace(instance_scores=scores), folds != fold, prior, settings.mkl)
        return _Tuned(mix, logits, without.get(frozenset([NO_FOLD, fold])))

    everything = [NO_FOLD, *left_out]
    return dict(zip(everything, run.map(tune_without, everything, "Weighing kernels"), strict=True))


def _regress(
    features: Features,
    normaliser: BlockNormaliser,
    mixes: list[tuple[int, Mix]],
    targets: Targets,
    folds: np.ndarray,
    order: np.ndarray,
    run: Run,
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Solves a regression for each fold to leave out and mix. Row r is view r % views of image r // views."""
    views, ridges = 1 + len(features.zooms), []
    for fold, mix in mixes:
        values, weights = regression_targets(targets, folds != fold)
        weights = np.outer(weights, (np.arange(views) == 0) | mix.views).ravel()
        ridges.append(Ridge(np.array(mix.kernels), mix.ridge, np.repeat(values, views, axis=0), weights))

    def read(rows: np.ndarray) -> np.ndarray:
        vectors = [features.vectors.take([row // views])[0, row % views] for row in rows]
        return normaliser.on_array(np.array(vectors))

    return solve_ridges(
        read, normaliser.blocks, ridges, (order * views + np.arange(views)[:, None]).ravel(), run
    )
