"""A model as one ONNX graph, from raw pixels of any size to probabilities, novelty and a verdict."""

import json

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor

from pyrapool import __version__
from pyrapool.core.predictor import Scores
from pyrapool.core.reasons import VERDICTS
from pyrapool.deploy.graph import TracedGraph
from pyrapool.deploy.pipelines import PIPELINES, REGION, SIZE
from pyrapool.inference.model import Model

# The last output: the predictor's class scores, by which `export` checks a graph before it drops them.
RAW_SCORES = "raw_scores"
MAP_SHAPES: dict[str, list[str | int]] = {
    "anomaly_map": ["rows", "columns"],
    "confidence_map": ["classes", "cell_rows", "cell_columns"],
    "box_map": [4, "cell_rows", "cell_columns"],
    "mask_map": ["region_height", "region_width"],
}


def build_graph(model: Model) -> onnx.ModelProto:
    """Returns the graph of a model. One that `inspects` also gives its defect score, verdict and map."""

    def clipped(size: Tensor, region: Tensor) -> tuple[Tensor, ...]:
        sides, given = torch.cat([size.flip(0), size.flip(0)]), (region != 0).any()
        region = torch.minimum(region.clamp(min=0), sides)
        empty = (region[2:] <= region[:2]).any()
        region = torch.where(empty, sides * torch.tensor([0, 0, 1, 1]), region)
        missed = empty if model.needs_region else given & empty
        return region, region[:2].flip(0), region[2:].flip(0), missed.float()

    def judged(low: Tensor, high: Tensor, missed: Tensor, *parts: Tensor) -> tuple[Tensor, ...]:
        # A graph cannot refuse a region that holds no pixel, so it distrusts the scores.
        scores = Scores(**dict(zip(members, parts, strict=True)))
        _, probabilities, novelty = model.calibrate(
            scores, model.intensity.distrusts(low, high) | (missed > 0), torch
        )
        return probabilities, novelty, *(model.inspect(scores, novelty > 0, torch) if model.inspects else ())

    graph, classes = TracedGraph(), len(model.classes)
    image = "image" if model.view.hidden is None else _blanked_out(graph, model.view.hidden)
    size = graph.op("Shape", "image", end=2)
    region, start, stop, missed = graph.call(clipped, [size, "region"], [SIZE, REGION])
    members, maps = PIPELINES[model.method](graph, model.predictor, image, size, region)
    maps = {name: each for name, each in maps.items() if model.inspects or name != "anomaly_map"}
    inside = graph.cut(image, start, stop)
    extremes = [graph.op(kind, inside, keepdims=0) for kind in ("ReduceMin", "ReduceMax")]
    examples = [*torch.zeros(3), torch.zeros(1, classes), *torch.zeros(len(members) - 1, 1)]
    results = [
        *graph.call(judged, [*extremes, missed, *members.values()], examples),
        *maps.values(),
        members["classes"],
    ]

    value, real = helper.make_tensor_value_info, TensorProto.FLOAT
    inputs = [value("image", real, ["height", "width", 3]), value("region", TensorProto.INT64, [4])]
    outputs = [value("probabilities", real, [classes]), value("novelty", real, [])]
    if model.inspects:
        outputs += [value("defect_score", real, []), value("verdict", TensorProto.INT64, [])]
    outputs += [value(name, real, MAP_SHAPES[name]) for name in maps]
    outputs += [value(RAW_SCORES, real, [1, classes])]
    results = [graph.op("Identity", name) for name in results]
    whole = graph.model(model.method, inputs, dict(zip(results, outputs, strict=True)))
    whole.producer_version = __version__
    # An input that has a constant may be left out. A region of zeros stands for the whole image.
    whole.graph.initializer.append(numpy_helper.from_array(np.zeros(4, np.int64), "region"))
    facts = {"classes": model.classes, "multilabel": model.multilabel, "good": model.policy.good}
    facts |= {"review_below": model.review_below, "unknown_above": 0}
    if model.inspects and not model.detects:
        facts |= {"verdicts": VERDICTS, "anomaly_level": model.anomaly_level}
    if model.detection is not None:
        facts |= {"min_confidence": model.detection.min_confidence}
    helper.set_model_props(whole, {key: json.dumps(fact) for key, fact in facts.items()})
    return whole


def _blanked_out(graph: TracedGraph, hidden: np.ndarray) -> str:
    """`blank_out` on the input. It fails to broadcast, and so refuses, an image of another size."""
    mask = graph.constant(hidden[:, :, None])
    # Row by row, since one long sum in single precision drifts.
    total = graph.op("Where", mask, graph.constant(np.float32(0)), "image")
    for axis in (1, 0):
        total = graph.op("ReduceSum", total, graph.constant([axis]))
    mean = graph.op("Div", total, graph.constant(np.float32((~hidden).sum())))
    return graph.op("Where", mask, mean, "image")
