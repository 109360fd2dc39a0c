"""The two PyTorch methods in ONNX: from `image` and a clipped region to the members of `Scores`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from onnx import TensorProto
from torch import Tensor, nn
from torch.export import Dim

from pyrapool.core.predictor import Scores
from pyrapool.deploy.detection_maps import add_detection_maps
from pyrapool.deploy.graph import TracedGraph
from pyrapool.features.tiling import Plan, Tile
from pyrapool.features.tokens import TileTokens, TokenEncoder
from pyrapool.methods.mspyrpool.stages import to_network
from pyrapool.methods.pipeline import Pipeline
from pyrapool.methods.pretrained.anomaly import WorstTokens
from pyrapool.methods.pretrained.network import State
from pyrapool.methods.pretrained.pooling import PoolingState, token_numbers
from pyrapool.methods.pretrained.predictor import Pretrained

SIZE, REGION = torch.tensor([90, 120]), torch.tensor([0, 0, 120, 90])

# The values that hold the members of `Scores`, by member; and those that hold maps, by output.
Added = tuple[dict[str, str], dict[str, str]]


def pretrained(graph: TracedGraph, predictor: Pretrained, image: str, size: str, region: str) -> Added:
    """Adds `PretrainedNetwork.forward`. ONNX's own operators loop over the tiles and resize them."""
    network, overview = predictor.network, predictor.overview

    def step(state: Sequence[Tensor], tile: TileTokens, plan: Plan) -> tuple[Tensor, Sequence[Tensor]]:
        maps, after = network.step(_state(state), tile, plan)
        return torch.cat([maps.anomaly[:, None], maps.embedded.float()], 1), _flat(after)

    def finished(region: Tensor, *state: Tensor) -> list[Tensor]:
        scores = network.finish(_state(state), region)[1]
        return [part for part in scores or () if part is not None]

    empty, loop = _flat(network.empty()), partial(_over_tiles, graph, image, size, region)
    locator = predictor.locator
    width = 0 if locator is None or locator.tiling else len(locator.offset)
    per_token, state, (grid, first, last) = loop(predictor.encoder, step, empty, network, 1 + width)
    anomaly = graph.op("Gather", per_token, graph.constant(0), axis=2)
    if overview is not None:
        detector = overview.detector

        def coarse_step(
            worst: Sequence[Tensor], tile: TileTokens, _: Plan
        ) -> tuple[Tensor, Sequence[Tensor]]:
            values = detector(tile.tokens)
            return values[:, None] + overview.offset, detector.merge(
                WorstTokens(*worst), values, tile.tokens, tile.places.inside
            )

        encoder = replace(predictor.encoder, tiling=overview.tiling)
        coarse, worst, _ = loop(encoder, coarse_step, detector.empty(), overview, 1)
        coarse = graph.op("Gather", coarse, graph.constant(0), axis=2)
        enlarged = graph.op("Resize", coarse, "", "", grid, mode="nearest", nearest_mode="round_prefer_ceil")
        anomaly, state, empty = (
            graph.op("Max", anomaly, enlarged),
            [*state, *worst],
            [*empty, *detector.empty()],
        )
    scores = graph.call(finished, [region, *state], [REGION, *empty], [network])
    optional = {"anomaly": network.detector, "resemblance": network.resemblance, "foreign": network.foreign}
    members = [name for name in Scores._fields if optional.get(name, True) is not None]
    named = dict(zip(members, scores, strict=True))
    maps = {} if network.detector is None else {"anomaly_map": graph.cut(anomaly, first, last)}
    if locator is not None:
        encoder = replace(predictor.encoder, tiling=locator.tiling or predictor.encoder.tiling)
        if locator.tiling is None:
            embedded = graph.op("Slice", per_token, *(graph.constant([value]) for value in (1, 1 + width, 2)))
        else:

            def embed(_: Sequence[Tensor], tile: TileTokens, __: Plan) -> tuple[Tensor, Sequence[Tensor]]:
                return locator.embed(tile.tokens), ()

            embedded, _, (grid, *_) = loop(encoder, embed, (), locator, len(locator.offset))
        named["classes"], found = add_detection_maps(graph, locator, encoder, image, region, embedded, grid)
        maps |= found
    return named, maps


def _over_tiles(
    graph: TracedGraph,
    image: str,
    size: str,
    region: str,
    encoder: TokenEncoder,
    step: Callable[[Sequence[Tensor], TileTokens, Plan], tuple[Tensor, Sequence[Tensor]]],
    empty: Sequence[Tensor],
    module: nn.Module,
    width: int,
) -> tuple[str, list[str], list[str]]:
    """Adds a loop of `step`, which uses `module`, and gives `width` values per token and the next state.

    Returns:
        Their rows x columns x `width` map, the last state, and the plan's `tokens`, `first` and `last`.
    """
    tiling = encoder.tiling

    def planned(size: Tensor, region: Tensor) -> tuple[Tensor, ...]:
        plan = tiling.plan(size, region)
        return torch.stack(plan), plan.tiles[0] * plan.tiles[1], plan.tokens, plan.first, plan.last

    def cut(plan: Tensor, number: Tensor) -> tuple[Tensor, ...]:
        tile = tiling.tile(Plan(*plan), number)
        return torch.stack(tile), tile.start, tile.stop, (tile.high - tile.low) * tiling.patch

    def stepped(pixels: Tensor, read: Tensor, plan: Tensor, tile: Tensor, *state: Tensor) -> list[Tensor]:
        torch._check(
            read.shape[1] == 1 + (pixels.shape[2] // tiling.patch) * (pixels.shape[3] // tiling.patch)
        )
        tokens = encoder.located(read[0], pixels, Plan(*plan), Tile(*tile))
        values, after = step(state, tokens, Plan(*plan))
        return [
            token_numbers(tokens.places, Plan(*plan))[:, None],
            values * tokens.places.owned[:, None],
            *after,
        ]

    plan, tiles, *extent = graph.call(planned, [size, region], [SIZE, REGION])
    example = planned(SIZE, REGION)[0]

    def body(number: str, carried: list[str]) -> list[str]:
        (filled, *state), free = carried, {2: Dim.AUTO, 3: Dim.AUTO}
        tile, start, stop, sides = graph.call(cut, [plan, number], [example, torch.tensor(0)])
        inputs = [*add_tokens(graph, encoder, graph.resize(graph.cut(image, start, stop), sides)), plan, tile]
        examples = [
            torch.zeros(1, 3, 7 * tiling.patch, 9 * tiling.patch),
            torch.zeros(1, 64, sum(encoder.widths())),
        ]
        numbers, values, *state = graph.call(
            stepped, [*inputs, *state], [*examples, example, example, *empty], [module], free, {1: Dim.AUTO}
        )
        return [graph.op("ScatterND", filled, numbers, values, reduction="add"), *state]

    count, depth = graph.op("ReduceProd", extent[0]), graph.constant([width])
    blank = graph.op("ConstantOfShape", graph.op("Concat", count, depth, axis=0))
    filled, *state = graph.repeat(tiles, [blank, *(graph.constant(part.numpy()) for part in empty)], body)
    return graph.op("Reshape", filled, graph.op("Concat", extent[0], depth, axis=0)), state, extent


def add_tokens(graph: TracedGraph, encoder: TokenEncoder, pixels: str) -> tuple[str, str]:
    """Adds the encoder's `scaled` and `tokens` of B x 3 x H x W `pixels`, and returns both."""
    (low, high), limit, patch = encoder.intensity, np.float32(encoder.pixel_limit), encoder.tiling.patch
    scaled = graph.op("Div", graph.op("Sub", pixels, np.float32(low)), np.float32(high - low))
    scaled = graph.op("Clip", scaled, -limit, limit)
    if encoder.backbone.is_dinov2:
        tokens = encoder.backbone.add_to(graph, scaled, encoder.depths, encoder.int8)
    else:
        taps, free = encoder.backbone.build(encoder.depths), {0: Dim.AUTO, 2: Dim.AUTO, 3: Dim.AUTO}
        example = torch.zeros(2, 3, 7 * patch, 9 * patch)
        (tokens,) = graph.call(lambda pixels: [taps(pixels)], [scaled], [example], [taps], free)
    return scaled, graph.op("Cast", graph.op("Cast", tokens, to=TensorProto.FLOAT16), to=TensorProto.FLOAT)


def _flat(state: State) -> list[Tensor]:
    return [*state.pooling, state.probes, *(state.worst or ())]


def _state(flat: Sequence[Tensor]) -> State:
    pooling, (probes, *worst) = flat[: len(PoolingState._fields)], flat[len(PoolingState._fields) :]
    return State(
        PoolingState(*pooling),
        probes,
        *(WorstTokens(*part) if part else None for part in (worst[:2], worst[2:])),
    )


def mspyrpool(graph: TracedGraph, pipeline: Pipeline, image: str, size: str, region: str) -> Added:
    """Adds the network, with its framing of the input."""
    network, framing = to_network(pipeline)
    description = network.description

    def framed(size: Tensor, region: Tensor) -> tuple[Tensor, ...]:
        first, last, lengths = framing.window(size, region, description)
        none = torch.zeros(1, dtype=torch.int64)
        return (
            first.clamp(min=0),
            last,
            torch.cat([(-first).clamp(min=0), none, (last - size).clamp(min=0), none]),
            lengths,
        )

    def levelled(pixels: Tensor) -> tuple[Tensor, ...]:
        # Less their level, the pixels can be padded with zeros.
        pixels, level = framing.normalise(pixels.clone(), description.channels)
        return (pixels - level).expand(-1, -1, 3), level.expand(3)

    def scored(pixels: Tensor, level: Tensor) -> tuple[Tensor, ...]:
        standard = framing.standardise(pixels + level[:, None, None])
        scores = network(standard[:, : description.channels])
        return scores, -scores.amax(1)

    start, stop, padding, lengths = graph.call(framed, [size, region], [SIZE, REGION])
    inside = graph.cut(image, start, stop)
    centred, level = graph.call(levelled, [inside], [torch.zeros(9, 7, 3)], (), {0: Dim.AUTO, 1: Dim.AUTO})
    pixels = graph.resize(graph.op("Pad", centred, padding), lengths)
    side = 12 * description.deepest.stride + description.deepest.field
    examples = [torch.zeros(1, 3, side, 2 * side), torch.zeros(3)]
    return dict(
        zip(
            Scores._fields,
            graph.call(scored, [pixels, level], examples, [network], {2: Dim.AUTO, 3: Dim.AUTO}),
            strict=False,
        )
    ), {}


PIPELINES: dict[str, Any] = {"pretrained": pretrained, "mspyrpool": mspyrpool}
