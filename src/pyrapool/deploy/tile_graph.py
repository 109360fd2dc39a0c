"""The backbone in ONNX, and the loop that runs it over an image's tiles."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from onnx import TensorProto
from torch import Tensor

from pyrapool.deploy.graph import TracedGraph, Value
from pyrapool.features.tiling import Plan, Tile
from pyrapool.features.tokens import TileTokens, TokenEncoder
from pyrapool.methods.pretrained.pooling import token_numbers
from pyrapool.methods.pretrained.predictor import Pretrained


class Tiled(NamedTuple):
    """The result of `over_tiles`.

    Attributes:
        values: rows x columns x width, over the plan's whole grid.
        state: after the last tile.
        first_channel: adds the first of those channels, over the region alone.
    """

    values: Value
    state: list[Value]
    first_channel: Callable[[], Value]


def add_tokens(graph: TracedGraph, encoder: TokenEncoder, pixels: Value) -> tuple[Value, Value]:
    """Adds the encoder's `scaled` and `tokens` of B x 3 x H x W `pixels`, and returns both."""
    (low, high), limit = encoder.intensity, np.float32(encoder.pixel_limit)
    scaled = graph.op("Div", graph.op("Sub", pixels, np.float32(low)), np.float32(high - low))
    scaled = pixels.like(graph.op("Clip", scaled, -limit, limit))
    if encoder.backbone.is_dinov2:
        tokens = encoder.backbone.add_to(graph, scaled, encoder.depths, encoder.int8)
    else:
        (tokens,) = graph.call(encoder.backbone.build(encoder.depths), scaled)
    rounded = graph.op("Cast", graph.op("Cast", tokens, to=TensorProto.FLOAT16), to=TensorProto.FLOAT)
    batch, _, height, width = pixels.example.shape
    example = torch.rand(batch, 1 + height * width // encoder.tiling.patch**2, sum(encoder.widths()))
    return scaled, Value(rounded, example, *[1] * bool(pixels.free))


def add_tuned(
    graph: TracedGraph, predictor: Pretrained, image: Value, region: Value, classes: Value
) -> Value:
    """Returns the frozen head's class scores of a region, mixed with those of any fine-tuned branch."""
    if (branch := predictor.tuned) is None:
        return classes
    side = branch.network.side * predictor.encoder.tiling.patch
    resized = graph.resize(graph.crop(image, region), graph.constant(np.array([side, side])))
    tokens = add_tokens(graph, predictor.tuned_encoder, Value(resized, torch.rand(1, 3, side, side)))[1]
    return graph.call(branch, classes, tokens)[0]


def over_tiles(
    graph: TracedGraph,
    encoder: TokenEncoder,
    image: Value,
    region: Value,
    step: Callable[[Sequence[Tensor], TileTokens, Plan], tuple[Tensor, Sequence[Tensor]]],
    state: Sequence[Value],
    width: int,
) -> Tiled:
    """Adds a loop over the tiles of a region of an H x W x 3 image.

    `step` takes the state, a tile and the plan. It gives N x `width` values, and the next state.
    """
    tiling, patch = encoder.tiling, encoder.tiling.patch

    def planned(size: Tensor, region: Tensor) -> tuple[Tensor, ...]:
        plan = tiling.plan(size, region)
        return torch.stack(plan), plan.tiles[0] * plan.tiles[1], plan.tokens, plan.first, plan.last

    def cut(plan: Tensor, number: Tensor) -> tuple[Tensor, ...]:
        tile = tiling.tile(Plan(*plan), number)
        return torch.stack(tile), tile.start, tile.stop, (tile.high - tile.low) * patch

    def stepped(pixels: Tensor, read: Tensor, plan: Tensor, tile: Tensor, *state: Tensor) -> list[Tensor]:
        torch._check(read.shape[1] == 1 + (pixels.shape[2] // patch) * (pixels.shape[3] // patch))
        tokens = encoder.located(read[0], pixels, Plan(*plan), Tile(*tile))
        values, after = step(state, tokens, Plan(*plan))
        return [
            token_numbers(tokens.places, Plan(*plan))[:, None],
            values * tokens.places.owned[:, None],
            *after,
        ]

    def body(number: Value, carried: list[Value]) -> tuple[str, list[Value]]:
        filled, *state = carried
        tile, start, stop, sides = graph.call(cut, plan, number)
        pixels = Value(
            graph.resize(graph.cut(image, start, stop), sides), torch.rand(1, 3, 7 * patch, 9 * patch), 2, 3
        )
        numbers, values, *state = graph.call(stepped, *add_tokens(graph, encoder, pixels), plan, tile, *state)
        filled = filled.like(graph.op("ScatterND", filled, numbers, values, reduction="add"))
        return graph.constant(True), [filled, *state]

    plan, tiles, grid, first, last = graph.call(planned, graph.size(image), region)
    blank = graph.op("ConstantOfShape", graph.op("Concat", graph.op("ReduceProd", grid), [width], axis=0))
    filled, *after = graph.repeat(tiles, [Value(blank, torch.zeros(2, width)), *state], body)
    values = graph.op("Reshape", filled, graph.op("Concat", grid, [width], axis=0))

    def first_channel() -> Value:
        return graph.cut(Value(graph.op("Gather", values, 0, axis=2), torch.rand(5, 7)), first, last)

    return Tiled(Value(values, torch.rand(19, 23, width), 0, 1), after, first_channel)
