"""From labelled samples to a model, by any method."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pyrapool.core.errors import SettingsError
from pyrapool.core.run import Run
from pyrapool.core.sample import Sample, Zone
from pyrapool.core.settings import Settings
from pyrapool.core.targets import Targets
from pyrapool.data.messages import examples
from pyrapool.features.intensity import IntensityRange, typical_range
from pyrapool.inference.model import Model
from pyrapool.inference.policy import Policy
from pyrapool.inference.view import View
from pyrapool.methods import get_method
from pyrapool.methods.method import CheckpointFile, Task
from pyrapool.training.checks import Checked, check_samples, notice_conflicts, out_of_range, report_groups
from pyrapool.training.good_class import require_classes
from pyrapool.training.held_out import HeldOut, validate
from pyrapool.training.labels import classes_shown
from pyrapool.training.unlabelled import choose_unlabelled
from pyrapool.validation.folds import assign_folds
from pyrapool.validation.groups import Grouping, group_samples


def train(
    samples: Sequence[Sample],
    classes: Mapping[str, Any],
    multilabel: bool,
    method: str,
    settings: Settings,
    run: Run,
    *,
    policy: Policy,
    view: View,
    skip_unreadable: bool = False,
    start: Model | None = None,
    checkpoint: CheckpointFile | None = None,
    detect: bool = False,
    unlabelled: Sequence[Sample] = (),
    zones: Sequence[Zone] = (),
) -> tuple[Model, HeldOut]:
    """`classes` maps each class's name to the value that stands for it in Python, in column order."""
    chosen = get_method(method)
    if start and not (chosen.starts_from_model and start.method == method):
        raise SettingsError(
            f"Method '{method}' cannot start from a model of method '{start.method}'. "
            "Only 'mspyrpool' and 'pretrained' can, each from a model of its own kind."
        )
    if detect and not chosen.detects:
        raise SettingsError(
            f"Method '{method}' cannot learn to detect; only 'pretrained' can. Leave out --method."
        )
    if unlabelled and not chosen.learns_unlabelled:
        raise SettingsError(
            f"Method '{method}' cannot use unlabelled images; only 'pretrained' can. Leave out --method."
        )
    if detect and multilabel and policy.good is not None:
        raise SettingsError(
            f"No image is of the good class '{policy.good}'. Add some good parts, or leave out --good."
        )
    good = policy.good if chosen.learns_good_parts else None
    require_classes(classes, multilabel, good)
    policy.check(list(classes), multilabel)
    policy.check_rates(good is not None, len(classes) > 1)
    if zones and good is None:
        raise SettingsError(
            "Zones are for a model that inspects. Train with the default method, on good parts."
        )
    if view.hidden is not None:
        run.progress.inform(f"Ignoring the light part of the mask: {view.hidden.mean():.1%} of each image.")
    checked = check_samples(samples, view, run, skip_unreadable)
    notice_conflicts(checked.samples, checked.surveys, run)
    if detect or not multilabel:
        shown = classes_shown(checked.samples)
        classes = {name: value for name, value in classes.items() if name in shown}
        require_classes(classes, multilabel, good)
        policy.check(list(classes), multilabel)

    names = tuple(classes)
    signs = Targets.of(checked.samples, names, multilabel).signs
    grouping = group_samples(checked.samples, checked.surveys, signs, run)
    task = make_task(checked, grouping, names, multilabel, good, run)
    task = replace(task, start=(start.predictor, start.classes) if start else None, checkpoint=checkpoint)
    task = replace(task, detect=detect, zones=[each._replace(image=view(each.image)) for each in zones])
    intensity = IntensityRange.of(checked.surveys, task.targets)
    if odd := out_of_range(checked, intensity):
        run.progress.notice(
            f"The pixel values of {examples(odd)} are far outside the range of the others. "
            "They are trained on, but images like them will be called unknown. Mend or remove them."
        )
    unlabelled, unlabelled_ledger = choose_unlabelled(unlabelled, task, grouping.ledger, view, intensity, run)
    task = replace(task, unlabelled=unlabelled)
    fit = chosen.fit(task, settings, run)
    learned, held_out = validate(fit, task, grouping.ledger, checked, run)
    model = Model(
        method=method,
        settings=settings.model_dump(mode="json") | fit.predictor.resolved_settings(),
        seed=run.seed,
        classes=names,
        values=tuple(classes.values()),
        multilabel=multilabel,
        view=view,
        intensity=intensity,
        policy=policy,
        needs_region=all(sample.region for sample in checked.samples),
        image_size=median_size(task.sizes),
        frames=fixed_frames(task),
        unlabelled=unlabelled_ledger,
        **learned,
    )
    return model, held_out.judged_by(model, run)


def median_size(sizes: np.ndarray) -> tuple[int, int]:
    """Returns the width and height of the image of median area, given N x 2 of them."""
    width, height = sorted(sizes.tolist(), key=lambda size: (size[0] * size[1], size))[len(sizes) // 2]
    return width, height


def fixed_frames(task: Task) -> tuple[tuple[int, int], ...]:
    """Returns the samples' distinct widths and heights, if they seem to be frames of a few fixed cameras."""
    distinct, counts = np.unique(task.sizes, axis=0, return_counts=True)
    are_fixed = not task.has_regions and counts.min() >= max(2, len(task.sizes) // 20)
    return tuple(map(tuple, distinct.tolist())) if are_fixed else ()


def make_task(
    checked: Checked,
    grouping: Grouping,
    classes: tuple[str, ...],
    multilabel: bool,
    good: str | None,
    run: Run,
) -> Task:
    """Returns the task of the grouped samples. A memory bank is to be filled from the class `good`."""
    report_groups(grouping, checked.samples, classes, run)
    targets, groups = Targets(grouping.ledger.signs, multilabel), grouping.ledger.groups
    sizes = np.array([(found.width, found.height) for found in checked.surveys])
    folds = assign_folds(targets, groups, run.random("folds"))
    return Task(
        checked.samples,
        classes,
        targets,
        groups,
        folds,
        sizes,
        typical_range(checked.surveys),
        tuple(grouping.pairs),
        good=classes.index(good) if good in classes else None,
        certain=grouping.certain,
    )
