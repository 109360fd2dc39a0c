"""Training on the label table, as `train` does, and then proposals for the images that have no label."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from pyrapool.classifier import Classifier
from pyrapool.core.errors import DataError, SettingsError
from pyrapool.core.run import Run
from pyrapool.core.sample import Sample
from pyrapool.core.settings import as_typed
from pyrapool.data import Dataset, held_out_part, read_dataset
from pyrapool.data.messages import counted, examples
from pyrapool.data.names import is_good
from pyrapool.inference.prediction import Prediction
from pyrapool.report.assessment import cross_validation, evaluate
from pyrapool.storage.cache import FeatureCache
from pyrapool.training.active_learning import most_informative, predict_and_sketch
from pyrapool.training.unlabelled import MAX_UNLABELLED
from pyrapool.workbench.folder import Folder
from pyrapool.workbench.jobs import in_growing_batches
from pyrapool.workbench.labels import Labels
from pyrapool.workbench.results import Results
from pyrapool.workbench.table import Marks
from pyrapool.workbench.thresholds import threshold_scale

# How many images the model asks about, and after how many the first proposals are shown.
ASKED, FIRST_BATCH = 20, 400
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
    policy: dict[str, float],
    run: Run,
) -> Results:
    """Trains a model on the table, and scores it on the table's test part or else by cross-validation.

    Args:
        labels: the table.
        folder: its images.
        settings: those of the default method that differ from their defaults.
        choices: further ones.
        policy: the threshold that was last chosen, which is kept if the new model can take it.
        run: whose progress hears of the notices.
    """
    with labels.frozen() as marks:
        good, (dataset, tests) = labels.good, _read(labels, choices.detect, run)
    classes = {label for sample in dataset.samples for label in sample.labels}
    good = good if good in classes and not dataset.multilabel else None
    can_pool = len(classes) > 1 and not dataset.multilabel and not choices.detect
    pool = _pool(folder, marks, choices.unlabelled, run) if can_pool else []
    settings = settings | choices.model_dump(include={"smallest_defect"}, exclude_none=True)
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
        **settings,
    ).fit(dataset, unlabelled=pool)

    model, options = classifier.model_, _as_options(settings, folder)
    options += ["--good", good] if good and not is_good(good) else []
    options += ["--skip-unreadable"] * (len(classifier.held_out_.rows) < len(dataset.samples))
    options += ["--detect"] * choices.detect + ["--unlabelled", str(folder.root)] * bool(pool)
    with suppress(SettingsError):
        model = model.with_policy(**policy)
    assessment = (
        evaluate(model, tests, run, True)
        if tests
        else cross_validation(model, dataset.samples, classifier.held_out_)
    )
    results = Results(model, marks, options, assessment)
    if results.assessment is None:
        return results
    names = [folder.name_of(sample.source) for sample in results.assessment.samples]
    scale = threshold_scale(results.assessment)
    return replace(results, names=names, scale=scale, position=scale.first if scale else 0)


def propose(results: Results, folder: Folder, run: Run) -> Iterator[dict[str, Any]]:
    """Yields the fields of `results` that hold proposals, for ever more of the images without a label."""
    model, names = results.model, [name for name in folder.files if name not in results.marks]
    found: dict[str, tuple[Prediction, np.ndarray]] = {}
    if len(names) * folder.typical_pixels(names) > CHEAP_PIXELS:
        run = replace(run, cache=FeatureCache(writable=False))  # They would push out the labelled images.

    def examine(name: str) -> tuple[Prediction, np.ndarray] | DataError:
        return predict_and_sketch(model, folder.sample(name), run)

    with run.progress.task("Proposing labels", len(names)) as advance:
        for batch in in_growing_batches(len(names), FIRST_BATCH):
            for name, result in zip(names[batch], run.map(examine, names[batch]), strict=True):
                advance()
                if not isinstance(result, DataError):  # Its tile on the page says why.
                    found[name] = result
            examined = list(found)
            yield {
                "predictions": {name: prediction for name, (prediction, _) in found.items()},
                "asked": [examined[place] for place in most_informative(list(found.values()), ASKED)],
            }


def _read(labels: Labels, detect: bool, run: Run) -> tuple[Dataset, list[Sample]]:
    """Gives the training part of the table, and the samples of any test part."""
    # The reader's notices say what the page shows anyway, such as which images have no label.
    read = partial(read_dataset, labels.path, good=labels.good, detect=detect, notice=lambda _: None)
    dataset, part = read(), held_out_part(labels.path)
    used = {sample.source for sample in dataset.samples}
    if unboxed := [image for image in dataset.images if image.source not in used]:
        amount = counted(len(unboxed), "defective image")
        run.progress.notice(f"The detector leaves out {amount} with no box: {examples(unboxed)}.")
    return dataset, read(part=part).samples if part else []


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
