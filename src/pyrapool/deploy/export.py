"""Writes a model's ONNX graph, after checking it against the model."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from scipy.ndimage import gaussian_filter

from pyrapool import __version__
from pyrapool.core.errors import OutputError, SettingsError
from pyrapool.core.run import Run
from pyrapool.core.sample import Region, Sample
from pyrapool.deploy.model_graph import build_graph
from pyrapool.deploy.pipelines import PIPELINES
from pyrapool.inference.model import Model
from pyrapool.inference.verdicts import why_no_verdict
from pyrapool.methods.pretrained.predictor import Pretrained
from pyrapool.nn.onnx_graph import open_session
from pyrapool.storage.atomic import check_destination, write_atomically, write_beside_others
from pyrapool.storage.sorting import encode_image
from pyrapool.validation.calibration import probabilities

# The largest difference in probability that a graph may have from its model. In int8, a difference in the
# last digit tips some roundings, and those tip others, so two runtimes never agree exactly.
TOLERANCE, INT8_TOLERANCE = 0.01, 0.1
# Height, width and region of the images on which a graph is checked: tiny, a region, tiled, and ordinary.
CHECKS = ((9, 21, None), (150, 200, Region(120, 30, 230, 75)), (120, 900, None), (180, 240, None))


def export_model(
    model: Model, path: Path, run: Run, verdict: bool = False
) -> tuple[float, tuple[Path, Path]]:
    """Writes the model's graph, once ONNX Runtime agrees with it, and beside it an image and its answer.

    Args:
        model: of the method `pretrained` or `mspyrpool`.
        path: the graph's file.
        run: on which the model is run for the check.
        verdict: add the outputs of a model that inspects.

    Returns:
        The largest difference in probability that was found, and the files of the image and its answer.
    """
    model = _exported(model, verdict)
    check_destination(path, "an earlier export", lambda start: start[2:].startswith(b"\x12\x08pyrapool"))
    answer = path.with_suffix(".test.json")
    check_destination(answer, "an earlier export's test", lambda start: start.startswith(b'{\n  "pyrapool"'))
    try:
        graph = build_graph(model)
    except torch.onnx.OnnxExporterError as error:
        raise OutputError(
            f"{path}: not written, since this backbone does not export. Train with the default one."
        ) from error

    scalars = 4 if model.inspects and not model.detects else 2
    session, worst = open_session(graph.SerializeToString(), run.threads), 0.0
    tolerance = INT8_TOLERANCE if computes_in_int8(model) else TOLERANCE
    for height, width, region in CHECKS:
        if (hidden := model.view.hidden) is not None:
            (height, width), region = hidden.shape, region and region._replace(xmin=0, ymin=0)
        pixels = _test_image(model, height, width)
        *outputs, raw = session.run(
            None, {"image": pixels} | ({"region": np.array(region)} if region else {})
        )
        worst = max(worst, _difference(model, Sample(pixels, region), outputs[:scalars], raw, tolerance, run))
        if not worst <= tolerance:
            raise OutputError(
                f"{path}: not written, since ONNX Runtime's result at {width} x {height} differs from "
                "pyrapool's. Install the versions in constraints.txt, and export again."
            )

    del graph.graph.output[-1]
    if model.inspects and not verdict:
        del graph.graph.output[2:5]  # The defect score, the verdict and the anomaly map.
    write_atomically(path, graph.SerializeToString())
    suffix, file = encode_image(pixels)
    image = write_beside_others(path.with_suffix(f".test{suffix}"), file)
    facts: dict[str, object] = {"pyrapool": __version__, "picture": image.name, "classes": model.classes}
    facts |= {
        name.name: value.tolist()
        for name, value in zip(graph.graph.output, outputs[: 4 if verdict else 2], strict=False)
    }
    write_atomically(answer, json.dumps(facts | {"tolerance": tolerance}, indent=2).encode())
    return worst, (image, answer)


def computes_in_int8(model: Model) -> bool:
    """Tells whether the model's backbone, and so its graph's, computes in 8-bit integers."""
    return isinstance(model.predictor, Pretrained) and model.predictor.encoder.int8


def _exported(model: Model, verdict: bool) -> Model:
    """The model as its graph is to compute it: never in bfloat16."""
    if model.method not in PIPELINES:
        raise SettingsError(
            f"A model of method '{model.method}' cannot be exported; only 'pretrained' and 'mspyrpool' "
            "can. Train with one of them, or use `pyrapool serve`."
        )
    if verdict and model.detects:
        raise SettingsError(
            "This model's verdict rests on its findings and rules, which a graph does not apply, so the two "
            "could differ. Leave out --verdict, and take verdicts from `pyrapool serve` or `watch`."
        )
    if verdict and not model.inspects:
        raise SettingsError(
            why_no_verdict(model) or "--verdict takes a class of good parts. Train with --good."
        )
    if not isinstance(predictor := model.predictor, Pretrained):
        return model
    if predictor.head.mix.prediction_views:
        raise SettingsError(
            "This model averages several views of each image, and a graph would read only one. "
            "Train with --set prediction_views=false, or use `pyrapool serve`."
        )
    return replace(model, predictor=replace(predictor, encoder=replace(predictor.encoder, bfloat16=False)))


def _difference(
    model: Model, sample: Sample, outputs: list[np.ndarray], raw: np.ndarray, tolerance: float, run: Run
) -> float:
    """The largest difference in probability from the model's; infinite if another output disagrees.

    A generated image is unknown to most models, which flattens its probabilities. So those that the raw
    scores would give are compared too.
    """
    expected, output = model.examine(sample, run)
    found, trusted = (
        probabilities(model.calibration.logits(x), model.multilabel) for x in (raw, output.scores.classes)
    )
    differences = found - trusted
    # The outputs jump where an image turns foreign, so on that edge rounding decides them.
    if output.scores.foreign is None or abs(output.scores.foreign[0]) > tolerance / 10:
        others = [expected.novelty, expected.defect_score or 0][: len(outputs) - 1]
        if not np.allclose(outputs[1:3], others, rtol=TOLERANCE, atol=5 * tolerance):
            return np.inf
        differences = np.append(differences, outputs[0] - expected.probabilities)
    return float(np.abs(np.nan_to_num(differences, nan=np.inf)).max())


def _test_image(model: Model, height: int, width: int) -> np.ndarray:
    """Tinted blotches of several sizes, within the model's intensity range."""
    noise = np.random.default_rng(0).normal(size=(3, height, width, 4))
    layers = zip(noise, (1, 3, 9), strict=True)
    field = np.sum([gaussian_filter(layer, (blur, blur, 0)) * blur for layer, blur in layers], axis=0)
    field = field[..., :1] + 0.2 * field[..., 1:]
    (black, white), brightness = model.intensity.shades, model.intensity
    pixels = brightness.low + (field - field.min()) / np.ptp(field) * (brightness.high - brightness.low)
    return ((pixels * 255).round().astype(np.float32) / 255 if (black, white) == (0, 1) else pixels).astype(
        np.float32
    )
