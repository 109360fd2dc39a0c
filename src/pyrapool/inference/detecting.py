"""The findings of any model: from its detector if it has one, and else, more roughly, from its maps."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import NamedTuple

import numpy as np

from pyrapool.core.errors import DataError, SettingsError
from pyrapool.core.run import Run
from pyrapool.core.sample import Region, Sample
from pyrapool.data.loading import load_decoded
from pyrapool.inference.attribution import Explainer
from pyrapool.inference.batches import Extra, examine_each
from pyrapool.inference.findings import Finding, in_zones, measure
from pyrapool.inference.model import Model
from pyrapool.inference.prediction import Prediction
from pyrapool.inference.rough import class_detections


class Searched(NamedTuple):
    """One sample's `prediction` with its findings, and the upright image's `pixels`."""

    prediction: Prediction
    pixels: np.ndarray

    @property
    def findings(self) -> tuple[Finding, ...]:
        """The most confident first."""
        return self.prediction.findings or ()


def check_detectable(model: Model, min_confidence: float | None = None) -> None:
    """Raises `SettingsError` unless the model can search a whole image, at this minimum confidence."""
    if min_confidence is not None and not (isinstance(min_confidence, Real) and 0 <= min_confidence <= 1):
        raise SettingsError(
            f"Bad value {min_confidence!r} for 'min_confidence'. Give a share from 0 to 1, such as 0.5."
        )
    if model.needs_region and not model.detects:
        raise SettingsError(
            "The model was trained to classify regions that it is given, and cannot find them. "
            "Train on the same boxes with --detect."
        )


def why_rough(model: Model) -> str | None:
    """Says what the sizes are those of, unless the model measures each finding's own pixels."""
    if model.detection is None:
        source = "anomaly map" if model.inspects else "class maps"
        return (
            f"The model has learned from no boxes or masks, so its findings are patches of the {source}: "
            "they show where to look, and their sizes are rough. To measure, train with --detect."
        )
    if model.detection.has_masks:
        return None
    return (
        "The model has learned from boxes, so each size is that of a box. Masks or polygons measure better."
    )


def detect(model: Model, sample: Sample, run: Run, min_confidence: float | None = None) -> Searched:
    """Searches one sample. `min_confidence` chooses which findings are listed, and moves no verdict."""
    scale = model.policy.mm_per_pixel
    if model.gives_verdicts:
        image, region = load_decoded(model.view(sample))
        output = model.predictor.infer(replace(sample, source=image.pixels, hidden=None), run)
        prediction, pixels = model.judge(sample, output, image, region, run), image.pixels
        findings = list(prediction.findings or ())
        if min_confidence is not None and model.detects:
            faint = [
                each
                for each in output.detections or ()
                if min_confidence <= each.confidence < model.min_confidence
            ]
            findings += in_zones([measure(each, model.classes, scale) for each in faint], output.zones)
        elif min_confidence is not None:
            rough = model.rough_findings(prediction, output, region, min_confidence)
            findings = list(in_zones(rough, output.zones))
    else:
        explainer = Explainer(model, sample, run)
        prediction, pixels, findings = explainer.prediction, explainer.pixels, []
        for index in set(map(model.classes.index, prediction.labels)) - {model.good}:
            heat, probability = explainer.class_map(index).heat, float(prediction.probabilities[index])
            found = class_detections(heat, Region(0, 0, *pixels.shape[1::-1]), index, probability)
            findings += [measure(each, model.classes, scale, rough=True) for each in found]
    findings = [each for each in findings if each.confidence >= (min_confidence or 0)]
    findings.sort(key=lambda each: -each.confidence)
    return Searched(replace(prediction, findings=tuple(findings)), pixels)


def detect_each(
    model: Model,
    samples: Collection[Sample],
    run: Run,
    min_confidence: float | None,
    then: Callable[[Model, Searched], Extra],
) -> Iterator[tuple[Prediction, Extra] | DataError]:
    """Yields each sample's prediction in order, or its error if it cannot be read.

    With it comes what `then` makes of the result, such as a drawing, on the worker that has the pixels.
    """
    check_detectable(model, min_confidence)
    if model.why_no_verdict:
        run.progress.inform(model.why_no_verdict)
    yield from examine_each(model, samples, run, partial(_detected, min_confidence, then), "Searching")


def _detected(
    min_confidence: float | None,
    then: Callable[[Model, Searched], Extra],
    model: Model,
    sample: Sample,
    run: Run,
) -> tuple[Prediction, Extra]:
    searched = detect(model, sample, run, min_confidence)
    return searched.prediction, then(model, searched)
