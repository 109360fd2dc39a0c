"""What follows from a fit's held-out scores: the estimate, its interval and the calibration."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import partial
from typing import Any

import numpy as np

from pyrapool.core.detection import Detection
from pyrapool.core.run import Run
from pyrapool.core.sample import Sample
from pyrapool.core.targets import Targets
from pyrapool.data.messages import examples, list_problems
from pyrapool.inference.model import Model
from pyrapool.inference.promise import threshold_caveat
from pyrapool.inference.rows import describe_sample
from pyrapool.methods.method import Fit, Task
from pyrapool.solvers.quality import accuracy_interval, class_quality, mean_quality
from pyrapool.training.checks import Checked
from pyrapool.training.held_out_evidence import fit_inspection, marked_objects
from pyrapool.validation.calibration import Calibration, fit_calibration
from pyrapool.validation.drift import fit_reference
from pyrapool.validation.estimate import Validation
from pyrapool.validation.folds import fold_count
from pyrapool.validation.ledger import Ledger
from pyrapool.validation.outcomes import Outcomes


@dataclass(frozen=True, eq=False)
class HeldOut:
    """How the samples of one training fared when they were held out.

    Attributes:
        rows: the place of each among the samples that were given.
        logits: NaN for one that was never held out.
        novelty: as in a prediction.
        entries: its entry in the model's `Inspection`; -1 if it has none.
        groups: as given, and joined where images are near-duplicates.
        sizes: width and height.
        alike: the pairs of entries that are near-duplicates.
        detections: a detector's candidates in each one that it held out, by its place in `rows`.
    """

    rows: np.ndarray
    logits: np.ndarray
    novelty: np.ndarray
    entries: np.ndarray
    groups: np.ndarray
    sizes: np.ndarray
    alike: list[tuple[int, int]]
    detections: Mapping[int, Sequence[Detection]] | None = None

    def judged_by(self, model: Model, run: Run) -> "HeldOut":
        """Moves the raw scores that `validate` gives to the model's thresholds, and says what those lack."""
        if caveat := threshold_caveat(model):
            run.progress.notice(caveat)
        return replace(self, novelty=model.novelty(self.novelty, self.logits.argmax(axis=1)))


def validate(
    fit: Fit, task: Task, ledger: Ledger, checked: Checked, run: Run
) -> tuple[dict[str, Any], HeldOut]:
    """The fields of a model that follow from a fit; and held-out results, whose novelty is still raw."""
    targets, groups = task.targets, task.groups
    scores, ood_scores = fit.held_out.classes, fit.held_out.ood
    held = ~np.isnan(scores).any(axis=1)
    scored = (targets.signs[held] > 0).any(axis=0)
    if fit.detection and fit.detection.figures:
        # An image has one label, and may show objects of other classes too.
        scored |= [precision is not None for precision in fit.detection.figures.per_class]
    too_few = ~scored & (np.array(targets.group_counts(groups)) < 2)
    if too_few.any() and len(task.classes) + targets.multilabel > 1:
        run.progress.notice(
            f"Trained, but could not be validated: {examples(np.array(task.classes)[too_few])}. "
            "That takes two or more separate images of a class, in different groups."
        )
    if held.any() and (missed := ~scored & ~too_few).any():
        run.progress.notice(
            f"Trained, but not validated: {examples(np.array(task.classes)[missed])}. "
            "No image of these classes was among those held out."
        )
    # With one class, always giving that class would look perfect.
    validated = scored.sum() >= (1 if targets.multilabel else 2)
    if not validated and task.good is None:
        run.progress.notice(
            "Without validation, confidence is not calibrated, so every prediction is marked for review."
            + " Nor can unknown images be told." * (not held.any() and fit.held_out.foreign is None)
        )

    def calibrated(values: np.ndarray) -> Calibration:
        # Good parts are rightly the most common, and the fusion weighs them against the rest.
        lean, values = fit.predictor.lean * (task.good is None), np.where(validated, values, np.nan)
        # A detector's labels change at its minimum confidence, where its scores are 0.
        return fit_calibration(values, targets, fit.predictor.gives_logits, not task.detect, lean)

    final = fit.held_out if fit.final_scale is None else fit.held_out._replace(classes=fit.final_scale)
    calibration, logits = calibrated(final.classes), calibrated(scores).logits(scores)
    old, inspection, entries = task.first, None, np.full(len(held), -1)
    if fit.calibrated is not None:
        inspection, rows, logits = fit_inspection(fit, task, final, logits, run)
        entries[rows], ood_scores = np.arange(len(rows)), np.nan_to_num(final.foreign, nan=-1)
        _name_set_aside([checked.samples[row] for row in np.flatnonzero(fit.calibrated.set_aside[old:])], run)
    estimate = mean_quality(targets, logits) if validated else None
    qualities = class_quality(targets.rows(held), logits[held])
    if len(task.classes) + targets.multilabel == 1:
        qualities[:] = np.nan
    validation = Validation(
        estimate,
        _interval(estimate, targets.rows(held), groups[held]),
        tuple(None if np.isnan(quality) else float(quality) for quality in qualities),
        Outcomes.of(targets, logits, np.zeros(len(held), bool)),
        ood_scores[held].astype(np.float32),
    )
    learned = {
        "drift": fit_reference(ledger.appearances, final, targets.signs, groups, targets.multilabel),
        "predictor": fit.predictor,
        "calibration": calibration.for_all_images(targets),
        "validation": validation,
        "detection": fit.detection and replace(fit.detection, largest=_largest(task, run)),
        "made": date.today().isoformat(),
        "ledger": ledger,
        "inspection": inspection,
    }
    alike = [(a - old, b - old) for a, b in task.alike if a >= old]
    held_out = HeldOut(
        checked.rows,
        logits[old:],
        ood_scores[old:],
        entries[old:],
        groups[old:],
        task.sizes,
        alike,
        fit.detections,
    )
    return learned, held_out


def _name_set_aside(samples: list[Sample], run: Run) -> None:
    if samples:
        heading = (
            "These good images have something that no other good part has, so parts like them still fail. "
            "Relabel any that is defective; if it is good, add a second one like it:"
        )
        run.progress.notice(list_problems(heading, list(map(describe_sample, samples))))


def _largest(task: Task, run: Run) -> tuple[tuple[float, float], ...]:
    """The greatest length and area of each class's marked objects."""
    largest = dict.fromkeys(task.classes, (0.0, 0.0))
    for marked in run.map(partial(marked_objects, task), range(len(task.samples))):
        for each in marked:
            length, area = largest[each.label]
            largest[each.label] = max(length, float(each.length)), max(area, float(each.area))
    return tuple(largest.values())


def _interval(estimate: float | None, targets: Targets, groups: np.ndarray) -> tuple[float, float] | None:
    """The model learns from more images than any fold did, so the upper end is raised a little.

    Errors are taken to fall as the root of the number of images.
    """
    if estimate is None or targets.multilabel:
        return None
    low, high = accuracy_interval(estimate, targets, groups)
    gain = (1 - high) * (1 - (1 - 1 / fold_count(targets, groups)) ** 0.5)
    return low, high + min(gain, (high - low) / 3)
