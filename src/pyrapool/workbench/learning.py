"""Training on the label table, as `train` does, and then proposals for the images that have no label."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from pyrapool.classifier import Classifier
from pyrapool.core.errors import DataError
from pyrapool.core.evidence import Evidence
from pyrapool.core.run import Run
from pyrapool.core.sample import Sample
from pyrapool.core.settings import as_typed
from pyrapool.data import Dataset, read_dataset
from pyrapool.data.messages import counted, examples
from pyrapool.data.names import is_good
from pyrapool.inference.model import Model
from pyrapool.inference.prediction import Prediction
from pyrapool.report.assessment import Assessment, cross_validation, evaluate
from pyrapool.storage.cache import FeatureCache
from pyrapool.training.active_learning import most_informative, predict_and_sketch
from pyrapool.training.unlabelled import MAX_UNLABELLED
from pyrapool.workbench.folder import Folder
from pyrapool.workbench.jobs import results_so_far
from pyrapool.workbench.labels import Labels
from pyrapool.workbench.part import PartSetup
from pyrapool.workbench.results import Results
from pyrapool.workbench.ruling import for_any_policy
from pyrapool.workbench.table import Marks

# How many images the model asks about.
ASKED = 20
# Unlabelled images of up to so many pixels in all take minutes, and their tokens fit the default cache.
CHEAP_PIXELS = 300e6


class Choices(BaseModel):
    """What the page lets the user choose about a training.

    Attributes:
        smallest_defect: its width in pixels, to which large images may be shrunk.
        detect: learn to find each object, from the boxes and masks.
        unlabelled: learn from the images without a label too; by default, unless they are many and large.
    """

    smallest_defect: float | None = Field(None, gt=0, allow_inf_nan=False)
    detect: bool = False
    unlabelled: bool | None = None


def learn(
    labels: Labels,
    folder: Folder,
    settings: dict[str, Any],
    choices: Choices,
    part: PartSetup,
    run: Run,
) -> Results:
    """Trains a model on the table, and scores it on the table's test part or else by cross-validation.

    Args:
        labels: the table.
        folder: its images.
        settings: those of the default method that differ from their defaults.
        choices: further ones.
        part: its zones and cycle time are used. The rest is for `Results.under`.
        run: whose progress hears of the notices.
    """
    with labels.frozen() as marks:
        good, (dataset, tests) = labels.good, _read(labels, choices.detect, run)
    classes = {label for sample in dataset.samples for label in sample.labels}
    good = good if good in classes and not dataset.multilabel else None
    can_pool = len(classes) > 1 and not dataset.multilabel and not choices.detect
    pool = _pool(folder, marks, choices.unlabelled, run) if can_pool else []
    settings = settings | choices.model_dump(include={"smallest_defect"}, exclude_none=True)
    inspecting = _for_an_inspector(part, good is not None, choices.detect, run)
    # Someone waits for each round, and fine-tuning takes minutes.
    quick: dict[str, Any] = {"fine_tune": False} | settings
    classifier = Classifier(
        good=good,
        no_good=good is None,
        detect=choices.detect,
        skip_unreadable=True,
        channels=folder.planes.channels or None,
        projection=folder.planes.projection,
        threads=run.threads,
        device=run.device,
        progress=run.progress,
        **inspecting,
        **quick,
    ).fit(dataset, unlabelled=pool)

    model, options = classifier.model_, _as_options(quick, folder)
    options += ["--good", good] if good and not is_good(good) else []
    options += ["--skip-unreadable"] * (len(classifier.held_out_.rows) < len(dataset.samples))
    options += ["--detect"] * choices.detect + ["--unlabelled", str(folder.root)] * bool(pool)
    options += [
        word for key, value in inspecting.items() for word in (f"--{key.replace('_', '-')}", str(value))
    ]
    held_out = classifier.held_out_
    assessment = _tested(model, tests, run) if tests else cross_validation(model, dataset.samples, held_out)
    names = [folder.name_of(sample.source) for sample in assessment.samples] if assessment else []
    aside = np.isin(held_out.entries, np.flatnonzero(model.inspection.set_aside if model.inspection else []))
    set_aside = [folder.name_of(dataset.samples[row].source) for row in held_out.rows[aside]]
    return Results(model, model, marks, options, assessment, names=names, set_aside=set_aside)


def propose(results: Results, folder: Folder, run: Run) -> Iterator[dict[str, Any]]:
    """Yields the fields of `results` that hold proposals, for ever more of the images without a label."""
    model, names = results.model, [name for name in folder.files if name not in results.marks]
    if len(names) * folder.typical_pixels(names) > CHEAP_PIXELS:
        run = replace(run, cache=FeatureCache(writable=False))  # They would push out the labelled images.

    def examine(name: str) -> tuple[Prediction, np.ndarray] | DataError:
        result = predict_and_sketch(model, sample := folder.sample(name), run)
        if isinstance(result, DataError) or (evidence := result[0].evidence) is None:
            return result
        evidence = for_any_policy(model, sample, evidence, result[0].findings or (), run)
        return replace(result[0], evidence=evidence), result[1]

    for found in results_so_far(examine, names, run, "Proposing labels"):
        examined = list(found)
        yield {
            "predictions": {name: prediction for name, (prediction, _) in found.items()},
            "asked": [examined[place] for place in most_informative(list(found.values()), ASKED)],
        }


def _for_an_inspector(part: PartSetup, has_good: bool, detects: bool, run: Run) -> dict[str, Any]:
    """Gives the zones and the cycle time, as far as they are set and this kind of model takes them."""
    options: dict[str, Any] = {}
    has_zones, seconds = part.zones_path.exists(), part.read().cycle_time
    if has_zones and has_good:
        options["zones"] = part.zones_path
    elif has_zones:
        run.progress.notice("The zones are not used, since there is no class of good parts.")
    if seconds and has_good and not detects:
        options["cycle_time"] = seconds
    elif seconds:
        run.progress.notice("The cycle time is not kept to: that takes good parts, and no detector.")
    return options


def _tested(model: Model, tests: list[Sample], run: Run) -> Assessment:
    assessment = evaluate(model, tests, run, True)
    if (comparison := assessment.comparison) is None:
        return assessment

    def completed(row: int) -> Evidence:
        sample, evidence = assessment.samples[row], assessment.evidence[row]
        return for_any_policy(model, sample, evidence, comparison.listed(row), run)

    return replace(assessment, evidence=list(run.map(completed, range(len(assessment.evidence)))))


def _read(labels: Labels, detect: bool, run: Run) -> tuple[Dataset, list[Sample]]:
    """Gives the training part of the table, and the samples of any test part."""
    # The reader's notices say what the page shows anyway, such as which images have no label.
    read = partial(read_dataset, labels.path, good=labels.good, detect=detect, notice=lambda _: None)
    dataset = read()
    several = [image for image in dataset.images if len({each.label for each in image.annotations}) > 1]
    if not detect and not dataset.multilabel and several:
        run.progress.notice(f"An image with several defects is learned as one of them: {examples(several)}.")
    used = {sample.source for sample in dataset.samples}
    if unboxed := [image for image in dataset.images if image.source not in used]:
        amount = counted(len(unboxed), "defective image")
        run.progress.notice(f"The detector leaves out {amount} with no box: {examples(unboxed)}.")
    return dataset, read(part=dataset.held_out_part).samples if dataset.held_out_part else []


def _pool(folder: Folder, marks: Marks, wanted: bool | None, run: Run) -> list[Sample]:
    """Gives the unlabelled images to learn from."""
    names = [name for name in folder.files if name not in marks]
    if wanted is None and min(len(names), MAX_UNLABELLED) * folder.typical_pixels(names) > CHEAP_PIXELS:
        run.progress.notice(
            "The unlabelled images were not learned from, since they would take long. The training options "
            "can change that."
        )
        return []
    return [] if wanted is False else list(map(folder.sample, names))


def _as_options(settings: dict[str, Any], folder: Folder) -> list[str]:
    options = [word for key, value in settings.items() for word in ("--set", f"{key}={as_typed(value)}")]
    planes = folder.planes._asdict().items()
    return options + [word for key, value in planes if value for word in (f"--{key}", as_typed(value))]
