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
from pyrapool.methods.pretrained.extraction import Features
from pyrapool.methods.pretrained.head import BlockNormaliser, ClassHead
from pyrapool.methods.pretrained.mkl import Mix, Problem, learn_mix, rarity, regression_targets
from pyrapool.methods.pretrained.multiple_instance import MultipleInstanceClassifier, fit_multiple_instance
from pyrapool.methods.pretrained.predictor import Exemplars, Pretrained
from pyrapool.methods.pretrained.pseudo_labels import PseudoLabels, try_unlabelled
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
    normaliser = BlockNormaliser.fit(vectors.reshape(-1, vectors.shape[2]), pooling.widths())
    unlabelled = (
        features.unlabelled.take(range(len(features.unlabelled))) if len(features.unlabelled) else None
    )

    # An image without candidates leaves training with its fold like any other, but cannot be scored.
    scored_folds = np.where(complete, folds, -1)
    left_out = scorable_folds(folds[tuning])
    prior = np.array([PRIOR[name] for name in pooling.names])
    # Nothing would show that extra views or unlabelled images harm a class that is never held out.
    checkable = (targets.signs[tuning][np.isin(folds[tuning], left_out)] > 0).any(axis=0).all()
    labelled = np.vstack(list(vectors.swapaxes(0, 1))) if checkable else vectors[:, 0]
    with_unlabelled = checkable and unlabelled is not None
    units = normaliser.on_array(np.vstack([labelled, unlabelled]) if with_unlabelled else labelled)
    kernels, own = block_kernels(units, units, normaliser.blocks, run), slice(len(labelled))
    problem = Problem(
        np.ascontiguousarray(kernels[:, own, own]), targets.rows(tuning), folds[tuning], np.empty(0)
    )
    tuned = _tune(problem, kernels if with_unlabelled else None, candidates, prior, left_out, settings, run)
    del units, kernels
    # The scale of the out-of-distribution score depends on the mix, so the scores that set the final head's
    # threshold come from regressions under the final mix.
    final = tuned[NO_FOLD].mix
    mixes = [(fold, own.mix) for fold, own in tuned.items()] + [(fold, final) for fold in left_out]
    regress = partial(_regress, features, normaliser, targets, folds, order, run)
    refitted = {fold: own for fold, own in tuned.items() if own.pseudo}
    refits = regress(
        [(fold, own.mix) for fold, own in refitted.items()], [own.pseudo for own in refitted.values()]
    )
    refit_of, heads = dict(zip(refitted, refits, strict=True)), {}
    for (fold, mix), solution in zip(mixes, regress(mixes), strict=True):
        _, _, instances, pseudo = tuned[fold]
        offsets = mix.rarity_gain * rarity(
            problem.targets, problem.folds != fold, pseudo.counts if pseudo else 0
        )
        heads[fold, mix] = ClassHead(
            normaliser, mix, *solution, instances, offsets.tolist(), refit_of.get(fold)
        )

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
    exemplars = Exemplars(
        kept, features.vectors.take(kept), candidates, worst, (), features.zooms, unlabelled=unlabelled
    )
    predictor = Pretrained(features.network.encoder, pooling, heads[NO_FOLD, final], exemplars)
    return Learned(predictor, Scores(table[:, :-1], table[:, -1]), inner_logits)


def _tune(
    problem: Problem,
    with_unlabelled: np.ndarray | None,
    candidates: np.ndarray,
    prior: np.ndarray,
    left_out: list[int],
    settings: PretrainedSettings,
    run: Run,
) -> dict[int, _Tuned]:
    """Learns the multiple-instance classifier and the mix, from all folds and without each of `left_out`.

    That classifier looks perfect on its own training rows, so a mix learns from ones that leave out a second
    fold. `with_unlabelled` are the kernels as `try_unlabelled` takes them, if it is to be called.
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
        own, pseudo = problem._replace(instance_scores=scores), None
        mix, logits = learn_mix(own, folds != fold, prior, settings.mkl)
        if with_unlabelled is not None:
            pseudo, logits = try_unlabelled(with_unlabelled, own, folds != fold, mix, logits)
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
    pseudo_labels: Sequence[PseudoLabels | None] = (),
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Solves a regression for each fold to leave out and mix; with `pseudo_labels`, one for each.

    Row r is view r % views of image r // views. The unlabelled images follow those.
    """
    views, ridges = 1 + len(features.zooms), []
    for (fold, mix), pseudo in zip_longest(mixes, pseudo_labels):
        values, weights = regression_targets(targets, folds != fold)
        values = np.repeat(values, views, axis=0)
        weights = np.outer(weights, (np.arange(views) == 0) | mix.views).ravel()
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
    return solve_ridges(read, normaliser.blocks, ridges, rows, run)
