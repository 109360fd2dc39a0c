"""Training on the label table, as `train` does, and then proposals for the images that have no label."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from pyrapool.classifier import Classifier
from pyrapool.core.errors import DataError, SettingsError
from pyrapool.core.run import Run
from pyrapool.data import held_out_part, read_dataset
from pyrapool.data.messages import counted, examples
from pyrapool.data.names import is_good
from pyrapool.inference.prediction import Prediction
from pyrapool.report.assessment import evaluate
from pyrapool.training.active_learning import most_informative, predict_and_sketch
from pyrapool.workbench.folder import Folder
from pyrapool.workbench.jobs import in_growing_batches
from pyrapool.workbench.labels import Labels
from pyrapool.workbench.results import Results
from pyrapool.workbench.thresholds import Assess, held_out_under, tested_under, threshold_scale

# How many images the model asks about, and after how many the first proposals are shown.
ASKED, FIRST_BATCH = 20, 400


class Choices(BaseModel):
    """What the page lets the user choose about a training.

    Attributes:
        smallest_defect: its width in pixels, to which large images may be shrunk.
        detect: learn to find each object, from the boxes and masks.
    """

    smallest_defect: float | None = Field(None, gt=0, allow_inf_nan=False)
    detect: bool = False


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
        good, part = labels.good, held_out_part(labels.path)
        reading: dict[str, Any] = {"good": good, "detect": choices.detect}
        # The reader's notices say what the page shows anyway, such as which images have no label.
        dataset = read_dataset(labels.path, notice=lambda _: None, **reading)
        tests = read_dataset(labels.path, part=part, notice=lambda _: None, **reading).samples if part else []
    used = {sample.source for sample in dataset.samples}
    if unboxed := [image for image in dataset.images if image.source not in used]:
        amount = counted(len(unboxed), "defective image")
        run.progress.notice(f"The detector leaves out {amount} with no box: {examples(unboxed)}.")
    if dataset.multilabel or not any(good in sample.labels for sample in dataset.samples):
        good = None
    settings = settings | choices.model_dump(exclude={"detect"}, exclude_none=True)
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
    ).fit(dataset)

    model, options = classifier.model_, _as_options(settings, folder)
    options += ["--good", good] if good and not is_good(good) else []
    options += ["--skip-unreadable"] * (len(classifier.held_out_.rows) < len(dataset.samples))
    options += ["--detect"] * choices.detect
    assess: Assess = partial(held_out_under, samples=dataset.samples, held_out=classifier.held_out_)
    if tests:
        assess = partial(tested_under, tested=evaluate(model, tests, run, skip_unreadable=True))
    if not (tests and model.detects):
        with suppress(SettingsError):
            model = model.with_policy(**policy)
    if (assessment := assess(model)) is None:
        return Results(model, marks, options, assess, None)
    names, scale = (
        [folder.name_of(each.source) for each in assessment.samples],
        threshold_scale(assessment, assess),
    )
    position = scale.first if scale else 0
    return Results(model, marks, options, assess, assessment, names=names, scale=scale, position=position)


def propose(results: Results, folder: Folder, run: Run) -> Iterator[dict[str, Any]]:
    """Yields the fields of `results` that hold proposals, for ever more of the images without a label."""
    model, names = results.model, [name for name in folder.files if name not in results.marks]
    found: dict[str, tuple[Prediction, np.ndarray]] = {}

    def examine(name: str) -> tuple[Prediction, np.ndarray] | DataError:
        return predict_and_sketch(model, folder.sample(name), run)

    with run.progress.task("Proposing labels", len(names)) as advance:
        for batch in in_growing_batches(len(names), FIRST_BATCH):
            for name, result in zip(names[batch], run.map(examine, names[batch]), strict=True):
                advance()
                if not isinstance(result, DataError):
                    found[name] = result
            examined = list(found)
            yield {
                "predictions": {name: prediction for name, (prediction, _) in found.items()},
                "asked": [examined[place] for place in most_informative(list(found.values()), ASKED)],
                "predicted_at": model.defect_threshold or 0,
            }


def _as_options(settings: dict[str, Any], folder: Folder) -> list[str]:
    def typed(value: object) -> str:
        return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)

    options = [word for key, value in settings.items() for word in ("--set", f"{key}={typed(value)}")]
    planes = folder.planes._asdict().items()
    return options + [word for key, value in planes if value for word in (f"--{key}", typed(value))]
