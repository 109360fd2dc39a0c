"""Learns the detection branch, and validates it on the images that each head left out."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import logit

from pyrapool.core.detection import Detection, GroundTruth
from pyrapool.core.errors import DataError
from pyrapool.core.rows import Shelf
from pyrapool.core.run import Run, one_thread
from pyrapool.core.sample import Sample
from pyrapool.core.targets import Targets
from pyrapool.data import list_problems, load_sample
from pyrapool.data.messages import counted, examples
from pyrapool.data.objects import ground_truth
from pyrapool.features.tiling import Tiling
from pyrapool.features.tokens import TokenEncoder
from pyrapool.methods.method import Fit, Task
from pyrapool.methods.pretrained.detection.locator import Locator
from pyrapool.methods.pretrained.detection.training import Trained, train_head
from pyrapool.methods.pretrained.detection.windows import Source, Window, WindowCutter
from pyrapool.methods.pretrained.predictor import Pretrained
from pyrapool.methods.pretrained.settings import PretrainedSettings
from pyrapool.methods.pretrained.whitening import Whitening
from pyrapool.validation.detection import validate_detections
from pyrapool.validation.folds import assign_folds
from pyrapool.validation.out_of_fold import NO_FOLD, scorable_folds

HEADS = 4
# The default steps of each head; past so many images with objects, they grow as the root of the number.
STEPS, FEW_IMAGES = 500, 60


def read_truths(task: Task, run: Run) -> list[GroundTruth]:
    """Returns the ground truth of each sample, with masks only if most objects have one.

    Raises:
        DataError: no annotation covers any pixel of its image.
    """

    def read(row: int) -> GroundTruth:
        return ground_truth(task.samples[row], task.classes, tuple(task.sizes[row].tolist()))

    truths = list(run.map(read, range(len(task.samples))))
    cause = "masks are black, or their boxes lie outside them"
    if not any(truth.objects for truth in truths):
        raise DataError(f"No image has an object to learn from: their {cause}. Mend the annotations.")
    if empty := [s for s, truth in zip(task.samples, truths, strict=True) if s.objects and not truth.objects]:
        run.progress.notice(
            list_problems(f"The detector does not learn from these images. Their {cause}:", empty)
        )
    masked = [each.mask is not None for truth in truths for each in truth.objects]
    if 2 * sum(masked) > len(masked):
        if bare := [
            s for s, t in zip(task.samples, truths, strict=True) if any(o.mask is None for o in t.objects)
        ]:
            amount = counted(masked.count(False), "object")
            run.progress.notice(
                f"The box is taken as the mask of {amount} with no outline: {examples(bare)}."
            )
        return truths
    if any(masked):
        run.progress.notice("Most objects have only a box, so the polygons and masks are taken as boxes too.")
    return [GroundTruth(*(tuple(replace(o, mask=None) for o in part) for part in truth)) for truth in truths]


def add_detection_branch(
    fit: Fit,
    tiling: Tiling | None,
    truths: Sequence[GroundTruth],
    task: Task,
    settings: PretrainedSettings,
    run: Run,
) -> Fit:
    """Adds the branch to a fit of whole images. The peaks of its maps become the class scores.

    A head is learned without each fold, and scored on that fold. Together the heads are the branch, so
    nothing has to be learned again from all images.
    """
    predictor = fit.predictor
    assert isinstance(predictor, Pretrained)
    shown = np.array(
        [[any(o.label == k for o in t.objects) for k in range(len(task.classes))] for t in truths]
    )
    columns = tuple(np.flatnonzero(shown.any(axis=0)).tolist())
    has_masks = any(each.mask is not None for truth in truths for each in truth.objects)
    signs = np.where(shown | (task.targets.signs > 0), 1, -1).astype(np.int8)
    folds = assign_folds(Targets(signs, multilabel=True), task.groups, run.random("heads"), HEADS)
    # A defective image whose defect is not located is no background.
    usable = np.array([bool(t.objects) == bool(s.objects) for s, t in zip(task.samples, truths, strict=True)])
    left_out = [f for f in scorable_folds(folds) if shown[folds != f].any()] or [NO_FOLD]
    encoder, whitening = predictor.encoder, predictor.pooling.whitening
    cutter = WindowCutter(replace(encoder, tiling=tiling or encoder.tiling), whitening, columns, has_masks)
    trained = _train_heads(
        cutter, truths, [usable & (folds != fold) for fold in left_out], task, settings, run
    )

    def joined(heads: Sequence[Trained], threshold: float = 0.0) -> Locator:
        embedding, weights = _embedding(whitening, heads), [head.weights for head in heads]
        return Locator(tiling, *embedding, weights, columns, len(task.classes), has_masks, threshold)

    rows = np.flatnonzero(np.isin(folds, left_out)).tolist()
    shared = encoder, {fold: joined([head]) for fold, head in zip(left_out, trained, strict=True)}
    items = [(task.samples[row], int(folds[row])) for row in rows]
    found = list(run.spread(_locate, shared, items, "Validating the detector"))
    scored = {row: detections for row, (detections, _) in zip(rows, found, strict=True) if usable[row]}
    validation, moved = validate_detections(
        list(scored.values()),
        [truths[row] for row in scored],
        folds[list(scored)],
        len(task.classes),
        has_masks,
    )
    threshold, scores = float(logit(validation.min_confidence)), np.full(shown.shape, np.nan)
    for row, (_, peaks) in zip(rows, found, strict=True):
        scores[row] = peaks - threshold * shown.any(axis=0)
    return fit._replace(
        predictor=replace(predictor, locator=joined(trained, threshold)),
        held_out=fit.held_out._replace(classes=scores),
        final_scale=None,
        detection=validation,
        detections=dict(zip(scored, moved, strict=True)),
    )


def _train_heads(
    cutter: WindowCutter,
    truths: Sequence[GroundTruth],
    subsets: Sequence[np.ndarray],
    task: Task,
    settings: PretrainedSettings,
    run: Run,
) -> list[Trained]:
    """Trains a head on each subset of the rows."""
    weights = np.array([1.0 if truth.objects else 0.25 for truth in truths])
    ends = np.round(np.cumsum(weights) / weights.sum() * settings.detection_views).astype(int)
    views = np.diff(ends, prepend=0).tolist()
    sources = [Source(task.samples[row], truth, row, views[row]) for row, truth in enumerate(truths)]
    many = max(sum(bool(truth.objects) for truth in truths) / FEW_IMAGES, 1)
    steps = settings.detection_steps or round(STEPS * many**0.5)
    with Shelf[Window]() as shelf:
        owners, filled = [], []
        for row, windows in enumerate(run.spread(WindowCutter.__call__, cutter, sources, "Augmenting")):
            for window in windows:
                shelf.append(window)
                owners.append(row)
                filled.append(bool((window.labels >= 0).any()))
        # Windows with objects are three quarters of a batch.
        chances = np.where(
            filled, 3 / max(sum(filled), 1), 1 / max(len(filled) - sum(filled), sum(filled) / 3)
        )
        with run.progress.task("Training the detector", len(subsets) * steps) as advance:

            def train(number: int) -> Trained:
                own, random = chances * subsets[number][owners], run.random("head", number)
                return train_head(shelf, own / own.sum(), len(cutter.columns), steps, random, run, advance)

            return list(run.map(train, range(len(subsets))))


def _embedding(whitening: Whitening, heads: Sequence[Trained]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Folds the whitening into the heads' embeddings, which gives the three that `Locator` takes."""
    mean, middle, last = (part.numpy() for part in (whitening.mean, whitening.middle, whitening.last))
    whiten = np.zeros((len(mean), middle.shape[1] + last.shape[1]), np.float32)
    whiten[: len(middle), : middle.shape[1]], whiten[-len(last) :, middle.shape[1] :] = middle, last
    with one_thread():
        projection = whiten @ np.hstack([head.embedding for head in heads])
        context = whiten @ np.hstack([head.context for head in heads])
        return projection, context, -mean @ (projection + context)


def _locate(
    shared: tuple[TokenEncoder, dict[int, Locator]], item: tuple[Sample, int], run: Run
) -> tuple[tuple[Detection, ...], np.ndarray]:
    (encoder, locators), (sample, fold) = shared, item
    located = locators[fold](encoder, *load_sample(sample), run)
    return located.detections, located.scores[0].numpy()
