"""A model as one ONNX graph, from raw pixels of any size to probabilities, novelty and a verdict."""

import json
from dataclasses import replace

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper
from torch import Tensor

from pyrapool import __version__
from pyrapool.core.predictor import Scores
from pyrapool.core.reasons import REASONS, VERDICTS
from pyrapool.deploy.graph import TracedGraph, Value
from pyrapool.deploy.pipelines import PIPELINES
from pyrapool.inference.decision import decide
from pyrapool.inference.model import Model

# The last output: the predictor's class scores, by which `export` checks a graph before it drops them.
RAW_SCORES = "raw_scores"
MAP_SHAPES: dict[str, list[str | int]] = {
    "anomaly_map": ["rows", "columns"],
    "confidence_map": ["classes", "cell_rows", "cell_columns"],
    "box_map": [4, "cell_rows", "cell_columns"],
    "mask_map": ["region_height", "region_width"],
}


def build_graph(model: Model, verdict: bool, takes_region: bool) -> onnx.ModelProto:
    """Returns the graph of a model, with or without the outputs of its `verdict` and the input `region`."""

    def clipped(size: Tensor, region: Tensor) -> tuple[Tensor, ...]:
        sides, given = torch.cat([size.flip(0), size.flip(0)]), (region != 0).any()
        region = torch.minimum(region.clamp(min=0), sides)
        empty = (region[2:] <= region[:2]).any()
        region = torch.where(empty, sides * torch.tensor([0, 0, 1, 1]), region)
        # A region has no frame to check, so it is given that of the training images.
        frame = torch.where(given, torch.tensor(model.frames[0] if model.frames else (1, 1)), size.flip(0))
        return region, empty if model.needs_region else given & empty, frame

    def judged(
        low: Tensor, high: Tensor, missed: Tensor, frame: Tensor, *values: Tensor
    ) -> tuple[Tensor, ...]:
        given = dict(zip(members, values, strict=True))
        strongest, scores = given.pop("strongest", None), Scores(**given)
        distrusted = model.intensity.distrusts(low, high) | missed
        _, chances, novelty = model.calibrate(scores, distrusted, torch)
        if not verdict:
            return chances, novelty
        # Without rules, any finding fails a part, so the strongest candidate is all that counts.
        evidence = replace(
            model.evidence(scores, chances, novelty, distrusted, frame, torch), near_miss=strongest
        )
        decision = decide(evidence, model.policy, torch)
        chances = model.chances_under(decision, chances)
        return chances, novelty, decision.score, decision.verdict_code, decision.reason_code

    graph, classes = TracedGraph(), len(model.classes)
    # The example is large enough for every reduction, and no side is a multiple of anything.
    width, height = (max(side, 200) | 1 for side in model.image_size or (0, 0))
    shown = "image" if model.view.hidden is None else _blanked_out(graph, model.view.hidden)
    image = Value(shown, torch.rand(height + 2, width + 6, 3), 0, 1)
    # A region of zeros stands for the whole image.
    region = Value("region" if takes_region else graph.constant(np.zeros(4, np.int64)), [0, 0, 120, 90])
    region, missed, frame = graph.call(clipped, graph.size(image), region)
    members, maps = PIPELINES[model.method](graph, model.predictor, image, region)
    maps = {name: each for name, each in maps.items() if verdict or name != "anomaly_map"}
    inside = graph.crop(image, region)
    extremes = [Value(graph.op(kind, inside, keepdims=0), 0.0) for kind in ("ReduceMin", "ReduceMax")]
    results = graph.call(judged, *extremes, missed, frame, *members.values())

    value, real, whole_number = helper.make_tensor_value_info, TensorProto.FLOAT, TensorProto.INT64
    inputs = [
        value("image", real, ["height", "width", 3]),
        *[value("region", whole_number, [4])] * takes_region,
    ]
    outputs = [value("probabilities", real, [classes]), value("novelty", real, [])]
    outputs += [value("defect_score", real, []), value("verdict", whole_number, [])] * verdict
    outputs += [value(name, real, MAP_SHAPES[name]) for name in maps]
    outputs += [*[value("reason", whole_number, [])] * verdict, value(RAW_SCORES, real, [1, classes])]
    computed = *results[:4], *maps.values(), *results[4:], members["classes"]
    names = [graph.op("Identity", each) for each in computed]
    whole = graph.model(model.method, inputs, dict(zip(names, outputs, strict=True)))
    whole.producer_version = __version__
    facts = {"classes": model.classes, "multilabel": model.multilabel, "good": model.policy.good}
    facts |= {"review_below": model.review_below, "unknown_above": 0}
    if verdict:
        facts |= {"verdicts": VERDICTS, "reasons": REASONS, "anomaly_level": model.anomaly_level}
    if model.detection is not None:
        facts |= {"min_confidence": model.detection.min_confidence}
    helper.set_model_props(whole, {key: json.dumps(fact) for key, fact in facts.items()})
    return whole


def _blanked_out(graph: TracedGraph, hidden: np.ndarray) -> str:
    """`blank_out` on the input. It fails to broadcast, and so refuses, an image of another size."""
    mask, op = graph.constant(hidden[:, :, None]), graph.op
    shown = op("Cast", op("Where", mask, np.float32(0), "image"), to=TensorProto.DOUBLE)
    mean = op("Div", op("ReduceSum", shown, [0, 1]), float((~hidden).sum()))
    return op("Where", mask, op("Cast", mean, to=TensorProto.FLOAT), "image")
