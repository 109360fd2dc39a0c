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
from pyrapool.deploy.model_graph import RAW_SCORES, build_graph
from pyrapool.deploy.pipelines import PIPELINES
from pyrapool.inference.model import Model
from pyrapool.methods.pretrained.predictor import Pretrained
from pyrapool.nn.onnx_graph import open_session
from pyrapool.storage.atomic import check_destination, write_atomically, write_beside_others
from pyrapool.storage.sorting import encode_image
from pyrapool.validation.calibration import probabilities

# The largest difference in probability that a graph may have from its model.
TOLERANCE = 0.01
# Height, width and region of the images on which a graph is checked: tiny, a region, tiled, and ordinary.
CHECKS = ((9, 21, None), (150, 200, Region(120, 30, 230, 75)), (120, 900, None), (180, 240, None))


def export_model(
    model: Model, path: Path, run: Run, verdict: bool | None = None, region: bool | None = None
) -> tuple[float, tuple[Path, Path]]:
    """Writes the model's graph, once ONNX Runtime agrees with it, and beside it an image and its answer.

    Args:
        model: of the method `pretrained` or `mspyrpool`.
        path: the graph's file.
        run: on which the model is run for the check.
        verdict: whether the graph gives one. By default it does if the model does.
        region: whether it has that input. By default it has if the model was trained on regions.

    Returns:
        The largest difference in probability that was found, and the files of the image and its answer.
    """
    verdict = model.gives_verdicts if verdict is None else verdict
    model, takes_region = _exported(model, verdict), model.needs_region if region is None else region
    check_destination(path, "an earlier export", lambda start: start[2:].startswith(b"\x12\x08pyrapool"))
    answer = path.with_suffix(".test.json")
    check_destination(answer, "an earlier export's test", lambda start: start.startswith(b'{\n  "pyrapool"'))
    try:
        graph = build_graph(model, verdict, takes_region)
    except torch.onnx.OnnxExporterError as error:
        raise OutputError(
            f"{path}: not written, since this backbone does not export. Train with the default one."
        ) from error

    session, worst = open_session(graph.SerializeToString(), run.threads), 0.0
    # An inspector cuts its views for images of about its own size.
    own = [(*model.image_size[::-1], None)] if model.inspects and model.image_size else []
    for height, width, box in own or CHECKS:
        if (hidden := model.view.hidden) is not None:
            (height, width), box = hidden.shape, box and box._replace(xmin=0, ymin=0)
        pixels, box = _test_image(model, height, width), box if takes_region else None
        feed = {"image": pixels} | ({"region": np.array(box or (0, 0, 0, 0))} if takes_region else {})
        outputs = dict(zip((each.name for each in graph.graph.output), session.run(None, feed), strict=True))
        worst = max(worst, _difference(model, Sample(pixels, box), outputs, run))
        if not worst <= TOLERANCE:
            raise OutputError(
                f"{path}: not written, since ONNX Runtime's result at {width} x {height} differs from "
                "pyrapool's. Upgrade onnxruntime and onnxscript, or use `pyrapool serve`."
            )

    del graph.graph.output[-1]
    write_atomically(path, graph.SerializeToString())
    suffix, file = encode_image(pixels)
    image = write_beside_others(path.with_suffix(f".test{suffix}"), file)
    facts: dict[str, object] = {"pyrapool": __version__, "picture": image.name, "classes": model.classes}
    facts |= {name: value.tolist() for name, value in outputs.items() if value.ndim < 2}
    write_atomically(answer, json.dumps(facts | {"tolerance": TOLERANCE}, indent=2).encode())
    return worst, (image, answer)


def gives_verdict_in_onnx(model: Model) -> bool:
    """Tells whether a graph can give the model's very verdicts.

    It cannot apply rules, nor find which class each connected part of a mask has.
    """
    if (detection := model.detection) is None:
        return model.inspects
    kinds = len(model.classes) - (model.good is not None)
    return not any(rule.allows_any for rule in model.policy.rules) and (kinds == 1 or not detection.has_masks)


def _exported(model: Model, verdict: bool) -> Model:
    """The model as its graph is to compute it: never in bfloat16."""
    if model.method not in PIPELINES:
        raise SettingsError(
            f"A model of method '{model.method}' cannot be exported; only 'pretrained' and 'mspyrpool' "
            "can. Train with one of them, or use `pyrapool serve`."
        )
    if verdict and not model.gives_verdicts:
        raise SettingsError(model.why_no_verdict or "A verdict takes a class of good parts. Train with one.")
    if verdict and not gives_verdict_in_onnx(model):
        raise SettingsError(
            "This model's verdict rests on its rules, or on masks of several classes, and a graph could give "
            "another. Take verdicts from `pyrapool serve`, `watch` or `station`. "
            "To export the maps alone, give --no-verdict."
        )
    if not isinstance(predictor := model.predictor, Pretrained):
        return model
    if predictor.head.mix.prediction_views:
        raise SettingsError(
            "This model averages several views of each image, and a graph would read only one. "
            "Train with --set prediction_views=false, or use `pyrapool serve`."
        )
    return replace(model, predictor=replace(predictor, encoder=replace(predictor.encoder, bfloat16=False)))


def _difference(model: Model, sample: Sample, outputs: dict[str, np.ndarray], run: Run) -> float:
    """The largest difference in probability from the model's; infinite if another output disagrees.

    A generated image is unknown to most models, which flattens its probabilities. So those that the raw
    scores would give are compared too.
    """
    expected, output = model.examine(sample, run)
    found, trusted = (
        probabilities(model.calibration.logits(x), model.multilabel)
        for x in (outputs[RAW_SCORES], output.scores.classes)
    )
    differences = found - trusted
    # The outputs jump where an image turns foreign, so on that edge rounding decides them.
    if output.scores.foreign is None or abs(output.scores.foreign[0]) > TOLERANCE / 10:
        for name in {"novelty", "defect_score"} & set(outputs):
            if not np.isclose(outputs[name], getattr(expected, name), rtol=TOLERANCE, atol=5 * TOLERANCE):
                return np.inf
        if model.classifies:
            differences = np.append(differences, outputs["probabilities"] - expected.probabilities)
    return float(np.abs(np.nan_to_num(differences, nan=np.inf)).max())


def _test_image(model: Model, height: int, width: int) -> np.ndarray:
    """Tinted blotches of several sizes, within the model's intensity range."""
    noise = np.random.default_rng(0).normal(size=(3, height, width, 4))
    layers = zip(noise, (1, 3, 9), strict=True)
    field = np.sum([gaussian_filter(layer, (blur, blur, 0)) * blur for layer, blur in layers], axis=0)
    field = field[..., :1] + 0.2 * field[..., 1:]
    low, high = model.intensity.low, model.intensity.high
    pixels = low + (field - field.min()) / np.ptp(field) * (high - low)
    is_8_bit = model.intensity.shades == (0, 1)
    return (pixels * 255).round().astype(np.float32) / 255 if is_8_bit else pixels.astype(np.float32)
