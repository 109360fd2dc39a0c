"""The two PyTorch methods in ONNX: from `image` and a clipped region to the members of `Scores`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import torch
from torch import Tensor

from pyrapool.core.predictor import Scores
from pyrapool.deploy.detection_maps import add_detection_maps
from pyrapool.deploy.graph import TracedGraph, Value
from pyrapool.deploy.inspection_graph import add_inspection, score_names, shared_width
from pyrapool.deploy.tile_graph import add_tuned, over_tiles
from pyrapool.features.tiling import Plan
from pyrapool.features.tokens import TileTokens
from pyrapool.methods.mspyrpool.stages import to_network
from pyrapool.methods.pipeline import Pipeline
from pyrapool.methods.pretrained.network import State
from pyrapool.methods.pretrained.predictor import Pretrained

# The values that hold the members of `Scores`, by member; and those that hold maps, by output.
Added: TypeAlias = tuple[dict[str, Value], dict[str, Value]]


def pretrained(graph: TracedGraph, predictor: Pretrained, image: Value, region: Value) -> Added:
    """Adds `Pretrained.infer`. ONNX's own operators loop over the tiles and resize them."""
    network, locator, maps = predictor.network, predictor.locator, {}

    def step(state: Sequence[Tensor], tile: TileTokens, plan: Plan) -> tuple[Tensor, Sequence[Tensor]]:
        maps, after = network.step(State.of(state), tile, plan)
        # The first channel is an inspector's.
        return torch.cat([tile.tokens[:, :1], maps.embedded.float()], 1), after.flat()

    def finished(region: Tensor, *state: Tensor) -> list[Tensor]:
        return [part for part in network.finish(State.of(state), region)[1] or () if part is not None]

    if predictor.inspector is None:
        empty = [*map(graph.fixed, network.empty().flat())]
        values, state, *_ = over_tiles(
            graph, network.encoder, image, region, step, empty, 1 + shared_width(predictor)
        )
        scores = graph.call(finished, region, *state)
        scores[0] = add_tuned(graph, predictor, image, region, scores[0])
    else:
        maps["anomaly_map"], values, *scores = add_inspection(graph, predictor, image, region)
    named = dict(zip(score_names(predictor), scores, strict=True))
    if locator is None:
        return named, maps

    def embed(_: Sequence[Tensor], tile: TileTokens, __: Plan) -> tuple[Tensor, Sequence[Tensor]]:
        return locator.embed(tile.tokens).half().float(), ()

    encoder = replace(network.encoder, tiling=locator.tiling or network.encoder.tiling)
    if locator.tiling is not None:
        values = over_tiles(graph, encoder, image, region, embed, (), len(locator.offset)).values
    found, more = add_detection_maps(graph, locator, encoder, image, region, values)
    return named | found, maps | more


def mspyrpool(graph: TracedGraph, pipeline: Pipeline, image: Value, region: Value) -> Added:
    """Adds the network, with its framing of the input."""
    network, framing = to_network(pipeline)
    description = network.description

    def framed(size: Tensor, region: Tensor) -> tuple[Tensor, ...]:
        first, last, lengths = framing.window(size, region, description)
        none = torch.zeros(1, dtype=torch.int64)
        padding = torch.cat([(-first).clamp(min=0), none, (last - size).clamp(min=0), none])
        return first.clamp(min=0), last, padding, lengths

    def levelled(pixels: Tensor) -> tuple[Tensor, ...]:
        # Less their level, the pixels can be padded with zeros.
        pixels, level = framing.normalise(pixels.clone(), description.channels)
        return (pixels - level).expand(-1, -1, 3), level.expand(3)

    def scored(pixels: Tensor, level: Tensor) -> tuple[Tensor, ...]:
        standard = framing.standardise(pixels + level[:, None, None])
        scores = network(standard[:, : description.channels])
        return scores, -scores.amax(1)

    start, stop, padding, lengths = graph.call(framed, graph.size(image), region)
    centred, level = graph.call(levelled, graph.cut(image, start, stop))
    side = 12 * description.deepest.stride + description.deepest.field
    resized = graph.resize(graph.op("Pad", centred, padding), lengths)
    pixels = Value(resized, torch.zeros(1, 3, side, 2 * side), 2, 3)
    return dict(zip(Scores._fields, graph.call(scored, pixels, level), strict=False)), {}


PIPELINES: dict[str, Any] = {"pretrained": pretrained, "mspyrpool": mspyrpool}
