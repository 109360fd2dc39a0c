"""What the default method learns from labels, by nested cross-validation."""

from collections.abc import Sequence
from functools import partial
from itertools import combinations, zip_longest
from typing import NamedTuple

import numpy as np
import torch

from pyrapool.core.predictor import Scores
from pyrapool.core.run import Run
from pyrapool.core.targets import Targets
from pyrapool.core.threads import one_torch_thread
from pyrapool.methods.pretrained.extraction import Features
from pyrapool.methods.pretrained.head import BlockNormaliser, ClassHead
from pyrapool.methods.pretrained.mkl import Mix, Problem, learn_mix, regression_targets
from pyrapool.methods.pretrained.multiple_instance import MultipleInstanceClassifier, fit_multiple_instance
from pyrapool.methods.pretrained.predictor import Exemplars, Pretrained
from pyrapool.methods.pretrained.pseudo_labels import PseudoLabels, try_unlabelled
from pyrapool.methods.pretrained.ridge import Ridge, block_kernels, solve_ridges
from pyrapool.methods.pretrained.settings import PRIOR, PretrainedSettings
from pyrapool.methods.pretrained.views import choose_views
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
    pseudo: PseudoLabels | None


def learn(
    features: Features, targets: Targets, folds: np.ndarray, settings: PretrainedSettings, run: Run
) -> Learned:
    """Learns the final head, and one without each fold.

    Every head has its own multiple-instance classifier, kernel weights, pseudo-labels and regression, so no
    out-of-fold class score has seen its label. Only the normaliser, which takes no labels, is shared.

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
    upright = vectors[:, [True, *(not view.angle for view in features.views)]]
    normaliser = BlockNormaliser.fit(upright.reshape(-1, vectors.shape[2]), pooling.widths())
    count = len(features.unlabelled)
    unlabelled = features.unlabelled.take(range(count)) if count else None
    rows = np.vstack([*vectors.swapaxes(0, 1), *([] if unlabelled is None else [unlabelled])])
    tuned = _tune(features, normaliser, rows, candidates, targets.rows(tuning), folds[tuning], settings, run)
    left_out, final = scorable_folds(folds[tuning]), tuned[NO_FOLD].mix

    # The scale of the out-of-distribution score depends on the mix, so the scores that set the final head's
    # threshold come from regressions under the final mix.
    mixes = [(fold, own.mix) for fold, own in tuned.items()] + [(fold, final) for fold in left_out]
    regress = partial(_regress, features, normaliser, targets, folds, order, run)
    pseudo_labels = {(fold, own.mix): own.pseudo for fold, own in tuned.items() if own.pseudo}
    refits = dict(zip(pseudo_labels, regress(list(pseudo_labels), list(pseudo_labels.values())), strict=True))
    heads = {
        (fold, mix): ClassHead(normaliser, mix, *solution, tuned[fold].instances, refits.get((fold, mix)))
        for (fold, mix), solution in zip(mixes, regress(mixes), strict=True)
    }

    def score(fold: int, rows: np.ndarray) -> np.ndarray:
        views, tokens = (
            torch.from_numpy(each.take(rows)).float() for each in (features.vectors, features.candidates)
        )
        mix, neighbours = tuned[fold].mix, heads[fold, final].embed(vectors[folds[tuning] != fold, 0])
        with one_torch_thread():
            classes = heads[fold, mix].classify(views[:, [0, *mix.prediction_views]], tokens)
            return np.column_stack([classes, heads[fold, final](views[:, 0], tokens, neighbours).ood])

    # An image without candidates leaves training with its fold like any other, but cannot be scored.
    table = out_of_fold(np.where(complete, folds, -1), left_out, score, targets.signs.shape[1] + 1)
    inner_logits = {fold: np.full(targets.signs.shape, np.nan) for fold in tuned}
    for fold, own in tuned.items():
        inner_logits[fold][tuning] = own.logits
    kept = order[:MAX_EXEMPLARS]
    exemplars = Exemplars(
        kept, features.vectors.take(kept), candidates, features.views, unlabelled=unlabelled
    )
    predictor = Pretrained(features.network.encoder, pooling, heads[NO_FOLD, final], exemplars)
    return Learned(predictor, Scores(table[:, :-1], table[:, -1]), inner_logits)


def _tune(
    features: Features,
    normaliser: BlockNormaliser,
    vectors: np.ndarray,
    candidates: np.ndarray,
    targets: Targets,
    folds: np.ndarray,
    settings: PretrainedSettings,
    run: Run,
) -> dict[int, _Tuned]:
    """Makes every choice, from all of N images and without each of their folds.

    `vectors` has N rows for each view, and then the unlabelled images. The multiple-instance classifier looks
    perfect on its own training rows, so a mix learns from ones that leave out a second fold.
    """
    left_out, classes = scorable_folds(folds), targets.signs.shape[1]
    without: dict[frozenset[int], MultipleInstanceClassifier] = {}
    if settings.supervised and 2 - targets.multilabel <= classes <= MAX_CLASS_MAPS:
        keys = [frozenset([NO_FOLD, *fewer]) for size in range(3) for fewer in combinations(left_out, size)]
        subsets = [~np.isin(folds, list(key)) for key in keys]
        without = dict(zip(keys, fit_multiple_instance(candidates, targets, subsets, run), strict=True))
    units, labelled = normaliser.on_array(vectors), len(vectors) - len(features.unlabelled)
    all_kernels = block_kernels(units, units, normaliser.blocks, run)
    kernels = np.ascontiguousarray(all_kernels[:, :labelled, :labelled])
    prior = np.array([PRIOR[name] for name in features.network.pooling.names])
    # Nothing would show that extra views or unlabelled images harm a class that is never held out.
    checkable = bool((targets.signs[np.isin(folds, left_out)] > 0).any(axis=0).all())

    def tune_without(fold: int) -> _Tuned:
        def score(inner: int, rows: np.ndarray) -> np.ndarray:
            with one_torch_thread():
                tokens = torch.from_numpy(candidates[rows]).float()
                return without[frozenset([NO_FOLD, fold, inner])](tokens).numpy()

        scores = np.nan_to_num(out_of_fold(folds, left_out if without else (), score, classes))
        problem, rows, pseudo = Problem(kernels, targets, folds, scores), folds != fold, None
        views = choose_views(features.views, problem, rows, prior, settings.any_angle, checkable)
        problem = problem._replace(views=views, prediction_views=views * settings.prediction_views)
        mix, logits = learn_mix(problem, rows, prior, settings.mkl)
        if checkable and labelled < len(vectors):
            pseudo, logits = try_unlabelled(all_kernels, problem, rows, mix, logits)
        return _Tuned(mix, logits, without.get(frozenset([NO_FOLD, fold])), pseudo)

    everything = [NO_FOLD, *left_out]
    return dict(zip(everything, run.map(tune_without, everything, "Weighing kernels"), strict=True))


def _regress(
    features: Features,
    normaliser: BlockNormaliser,
    targets: Targets,
    folds: np.ndarray,
    order: np.ndarray,
    run: Run,
    mixes: Sequence[tuple[int, Mix]],
    pseudo_labels: Sequence[PseudoLabels] = (),
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Solves a regression for each fold to leave out and mix; with `pseudo_labels`, one for each.

    Row r is view r % views of image r // views. The unlabelled images follow those.
    """
    views, ridges = 1 + len(features.views), []
    for (fold, mix), pseudo in zip_longest(mixes, pseudo_labels):
        values, weights = regression_targets(targets, folds != fold)
        values = np.repeat(values, views, axis=0)
        weights = np.outer(weights, np.isin(range(views), [0, *mix.views])).ravel()
        if pseudo:
            values, weights = np.vstack([values, pseudo.values]), np.append(weights, pseudo.weights)
        ridges.append(Ridge(np.array(mix.kernels), mix.ridge, values, weights))
    if not ridges:
        return []
    labelled = (order * views + np.arange(views)[:, None]).ravel()

    def vector(row: int) -> np.ndarray:
        if row >= len(labelled):
            return features.unlabelled.take([row - len(labelled)])[0]
        return features.vectors.take([row // views])[0, row % views]

    def read(rows: np.ndarray) -> np.ndarray:
        return normaliser.on_array(np.array([vector(row) for row in rows]))

    rows = np.append(labelled, np.arange(len(labelled), len(ridges[0].weights)))
    solutions = solve_ridges(read, normaliser.blocks, ridges, rows, run)
    for (_, bias), pseudo in zip(solutions, pseudo_labels, strict=False):
        bias += pseudo.offsets
    return solutions
