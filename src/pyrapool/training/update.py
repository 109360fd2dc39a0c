"""Adds images or classes to a model, without its old images."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pyrapool.core.errors import DataError, SettingsError
from pyrapool.core.run import Run
from pyrapool.core.sample import Sample
from pyrapool.core.targets import Targets
from pyrapool.data.messages import counted, examples
from pyrapool.data.names import is_good, lookalikes
from pyrapool.inference.model import Model
from pyrapool.inference.prediction import announce_shrunk
from pyrapool.methods import get_method
from pyrapool.methods.method import Task
from pyrapool.training.checks import Checked, check_samples, out_of_range
from pyrapool.training.feedback import check_no_looser, picked_out
from pyrapool.training.good_class import require_classes, with_models_good
from pyrapool.training.held_out import HeldOut, validate
from pyrapool.training.labels import classes_shown
from pyrapool.training.train import fixed_frames, make_task, median_size
from pyrapool.training.unlabelled import still_unlabelled
from pyrapool.validation.groups import exact_copies, group_with_earlier


def check_updatable(model: Model) -> None:
    if model.detects:
        raise SettingsError(
            "A model that was trained with --detect cannot be updated: its heads need every image's pixels. "
            "Train again on the old and new images together."
        )
    if get_method(model.method).update is None:
        raise SettingsError(
            f"A model of method '{model.method}' cannot be updated; only 'pretrained' can. "
            "Train again on the old and new images together."
        )


def update(
    model: Model,
    samples: Sequence[Sample],
    classes: Mapping[str, Any],
    run: Run,
    skip_unreadable: bool = False,
    accept_looser: bool = False,
) -> tuple[Model, HeldOut]:
    """Old classes keep their order, and new ones follow. An image that the model has takes its new label."""
    check_updatable(model)
    method = get_method(model.method)
    assert method.update is not None
    if not model.multilabel and (several := [sample for sample in samples if len(sample.labels) != 1]):
        raise DataError(
            f"The model gives one label an image, but these have none or several: {examples(several)}. "
            "Give each one label, or train a multi-label model."
        )
    usual = [name for name in classes if is_good(name) and name not in model.classes]
    if usual and model.policy.good is None and not model.multilabel:
        run.progress.notice(
            f"'{usual[0]}' is added as a plain class: the model has no memory bank, and gives no verdict. "
            "To get one, train again on all the images."
        )
    given, samples = classes_shown(samples), with_models_good(model, samples, run.progress)
    renamed = given - classes_shown(samples)
    checked = _each_once(check_samples(samples, model.view, run, skip_unreadable), model.multilabel)
    if odd := out_of_range(checked, model.intensity):
        raise DataError(
            f"The pixel values of {examples(odd)} are far outside the range that the model learned. "
            "Save them like its training images, or train again on all the images."
        )
    pairs = zip(checked.samples, checked.surveys, strict=True)
    announce_shrunk([s for s, found in pairs if model.predictor.shrinks(found.width, found.height)], run)
    known = dict(zip(model.classes, model.values, strict=True))
    known |= {name: value for name, value in classes.items() if name not in known and name not in renamed}
    for alike in lookalikes(known):
        if 0 < len(set(alike) - set(model.classes)) < len(alike):
            run.progress.notice(f"{' and '.join(map(repr, alike))} are taken as different classes.")

    signs = Targets.of(checked.samples, list(known), model.multilabel).signs
    old = model.ledger.rows(model.predictor.remembered)
    grouping, kept = group_with_earlier(old, checked.samples, checked.surveys, signs, run)
    if again := len(old.signs) - len(kept):
        run.progress.inform(
            f"The model has {counted(again, 'image')} already; the new labels replace the old."
        )
    if forgotten := len(model.ledger.signs) - len(old.signs):
        run.progress.notice(
            f"The model remembers {len(old.signs):,} of its images, so the update is without the other "
            f"{forgotten:,}. To learn from them all, train again."
        )
    ledger = grouping.ledger
    if model.multilabel:
        # Nobody looked for a new class when the old images were labelled, so it is not known to be absent.
        ledger.signs[: len(kept), len(model.classes) :] = 0
    shown = np.logical_or((ledger.signs > 0).any(axis=0), model.multilabel)
    if emptied := [name for name, has_images in zip(known, shown, strict=True) if not has_images]:
        run.progress.notice(f"Left with no images, and so no longer a class: {examples(emptied)}.")
    if model.policy.good in emptied:
        run.progress.notice("That was the class of good parts, so there is no verdict until you train again.")
    known = {name: value for name, value in known.items() if name not in emptied}
    good = None if model.inspection is None else model.classes[model.inspection.fusion.good]
    require_classes(known, model.multilabel, good)

    ledger = replace(ledger, signs=ledger.signs[:, shown])
    task = make_task(checked, grouping._replace(ledger=ledger), tuple(known), model.multilabel, good, run)
    task = _with_negatives(task, run) if model.multilabel else task
    still = still_unlabelled(model.unlabelled, checked, run) if model.unlabelled else np.zeros(0, int)
    is_picked = picked_out(model, checked.samples, ledger.fingerprints[task.first :], run)
    task = replace(
        task,
        start=(model.predictor, model.classes),
        kept_unlabelled=still.tolist(),
        fed_back=(task.first + np.flatnonzero(is_picked)).tolist(),
        seen=np.isin(ledger.fingerprints, model.ledger.fingerprints),
    )
    fit = method.update(model.predictor, kept, task, method.configure(None, model.settings), run)
    learned, held_out = validate(fit, task, ledger, checked, run)
    are_of_one_kind = len({isinstance(value, str) for value in known.values()}) == 1
    updated = replace(
        model,
        classes=tuple(known),
        values=tuple(known.values() if are_of_one_kind else known),
        intensity=model.intensity.widened(checked.surveys),
        policy=model.policy if model.policy.good in known else replace(model.policy, good=None),
        needs_region=model.needs_region and all(sample.region for sample in checked.samples),
        image_size=model.image_size or median_size(task.sizes),
        frames=model.frames and tuple(sorted({*model.frames, *fixed_frames(task)})),
        unlabelled=model.unlabelled.rows(still) if model.unlabelled and len(still) else None,
        **learned,
    )
    check_no_looser(model, updated, model.predictor.remembered[kept], accept_looser, run)
    return updated, held_out.judged_by(updated, run)


def _with_negatives(task: Task, run: Run) -> Task:
    """A class that no image is known to lack would be found in every image, so unknown ones stand in."""
    signs = task.targets.signs
    assumed = (signs == 0) & (signs >= 0).all(axis=0)
    if assumed.any():
        run.progress.notice(
            f"No image is known to lack {examples(np.array(task.classes)[assumed.any(axis=0)])}. Until you "
            "add some that do, it is learned against the earlier images, which were not labelled for it."
        )
    return replace(task, targets=Targets(signs - assumed, multilabel=True))


def _each_once(checked: Checked, multilabel: bool) -> Checked:
    """One copy of each image, with the labels of all its copies. A single label cannot be two."""
    copies, samples = exact_copies(checked.surveys), []
    for same in copies:
        labels = tuple(sorted({label for row in same for label in checked.samples[row].labels}))
        if len(labels) > 1 and not multilabel:
            names = examples(checked.samples[row] for row in same)
            raise DataError(f"{names} are one image with different labels. Keep the right one.")
        samples.append(replace(checked.samples[same[0]], labels=labels))
    rows = [same[0] for same in copies]
    return Checked(samples, [checked.surveys[row] for row in rows], checked.rows[rows])
