"""DINOv2's forward pass, from the weights of a `transformers` checkpoint.

Importing `transformers` takes longer than classifying twenty images, so the default backbone does without
it. Here the three attention projections are one product, and the layer scales are folded into the weights.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from pyrapool.core.threads import Mapper
from pyrapool.nn.int8 import Int8Linear, spreading_rotation


def is_plain_dinov2(config: Mapping[str, Any], names: Mapping[str, object]) -> bool:
    """Tells whether `Dinov2` can run the checkpoint with this configuration and these weight names."""
    return (
        config.get("model_type") == "dinov2"
        and config.get("hidden_act") == "gelu"
        and {"encoder.layer.0.attention.attention.query.bias", "encoder.layer.0.mlp.fc1.weight"} <= {*names}
    )


class _Affine(nn.Module):
    weight: Tensor
    bias: Tensor

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        # Inputs by outputs: the product with one image's tokens is about 6% quicker in this order.
        self.register_buffer("weight", weight.T.contiguous())
        self.register_buffer("bias", bias)

    def forward(self, tokens: Tensor) -> Tensor:
        return functional.linear(tokens, self.weight.T, self.bias)


class _Block(nn.Module):
    """A transformer block, each of whose linear layers is a list of `shards` that share out its outputs.

    With a `rotation`, it computes in int8, and takes and gives tokens that are multiplied by that matrix.
    """

    def __init__(
        self,
        config: Mapping[str, Any],
        weights: Mapping[str, Tensor],
        number: int,
        shards: int,
        rotation: Tensor | None,
    ) -> None:
        super().__init__()
        prefix, heads = f"encoder.layer.{number}.", config["num_attention_heads"]
        self.epsilon, shards = config["layer_norm_eps"], min(shards, heads)

        def pair(*names: str) -> list[Tensor]:
            return [
                torch.cat([weights[f"{prefix}{name}.{part}"] for name in names]).float()
                for part in ("weight", "bias")
            ]

        def sharded(weight: Tensor, bias: Tensor, normalised: bool, blocks: int = 1) -> nn.ModuleList:
            """Each shard takes the outputs of its own heads from each of `blocks` runs of outputs."""
            outputs = torch.arange(len(bias)).view(blocks, -1)
            edges = [len(outputs[0]) * (heads * shard // shards) // heads for shard in range(1, shards)]
            parts = [
                (weight[rows.flatten()], bias[rows.flatten()]) for rows in outputs.tensor_split(edges, 1)
            ]
            return nn.ModuleList(
                _Affine(*part) if rotation is None else Int8Linear(*part, normalised) for part in parts
            )

        def after_norm(norm: str, *names: str) -> nn.ModuleList:
            (gain, shift), (weight, bias) = pair(norm), pair(*names)
            weight, bias = weight * gain, bias + weight @ shift
            return sharded(weight if rotation is None else weight @ rotation, bias, True, len(names))

        def before_scale(name: str, scale: str) -> nn.ModuleList:
            (weight, bias), gain = pair(name), weights[f"{prefix}{scale}.lambda1"].float()
            weight, bias = weight * gain[:, None], bias * gain
            if rotation is not None:
                weight, bias = rotation.T @ weight, bias @ rotation
            return sharded(weight, bias, False)

        self.project = after_norm("norm1", *(f"attention.attention.{p}" for p in ("query", "key", "value")))
        self.mix = before_scale("attention.output.dense", "layer_scale1")
        self.widen = after_norm("norm2", "mlp.fc1")
        self.narrow = before_scale("mlp.fc2", "layer_scale2")
        self.head_width = len(weights[f"{prefix}norm1.bias"]) // heads

    def forward(self, tokens: Tensor, mapper: Mapper) -> Tensor:
        def through(
            layers: nn.ModuleList, inputs: Tensor, then: Callable = lambda outputs: outputs
        ) -> Tensor:
            outputs = list(mapper(lambda layer: then(layer(inputs)), layers))
            return torch.cat(outputs, dim=-1) if len(outputs) > 1 else outputs[0]

        attended = through(self.project, self._normed(tokens), self._attend)
        tokens = tokens + through(self.mix, attended)
        widened = through(self.widen, self._normed(tokens), functional.gelu)
        return tokens + through(self.narrow, widened)

    def _normed(self, tokens: Tensor) -> Tensor:
        return functional.layer_norm(tokens, tokens.shape[-1:], eps=self.epsilon)

    def _attend(self, projected: Tensor) -> Tensor:
        query, key, value = projected.unflatten(-1, (3, -1, self.head_width)).permute(2, 0, 3, 1, 4).unbind()
        return functional.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)


class Dinov2(nn.Module):
    """The hidden states after the blocks numbered in `depths`, from 1. Later blocks are not built.

    Args:
        config, weights: of the checkpoint.
        depths: the blocks whose outputs are wanted.
        int8: compute the blocks' linear layers in 8-bit integers.
        shards: cut each layer's outputs into this many parts, which `mapper` may give to different threads.
            The parts are the same on one thread, and so is every bit of the result. A matrix library's own
            threads make no such promise, and take several times as long when a core is busy.

    Shape:
        - pixels: B x 3 x H x W, with sides that are multiples of the patch.
        - output: for each depth, B x (1 + patches) x C, the class token first.
    """

    first: Tensor
    places: Tensor
    rotation: Tensor | None

    def __init__(
        self,
        config: Mapping[str, Any],
        weights: Mapping[str, Tensor],
        depths: Sequence[int],
        int8: bool = False,
        shards: int = 1,
    ) -> None:
        super().__init__()
        self.depths, self.patch = tuple(depths), config["patch_size"]
        stem = "embeddings.patch_embeddings.projection"
        self.register_buffer("rotation", spreading_rotation(len(weights[f"{stem}.bias"])) if int8 else None)

        def rotated(values: Tensor) -> Tensor:
            return values.float() if self.rotation is None else values.float() @ self.rotation

        self.embed = _Affine(
            rotated(weights[f"{stem}.weight"].flatten(1).T).T, rotated(weights[f"{stem}.bias"])
        )
        places = rotated(weights["embeddings.position_embeddings"])
        side = round((places.shape[1] - 1) ** 0.5)
        self.register_buffer("first", rotated(weights["embeddings.cls_token"]) + places[:, :1])
        self.register_buffer("places", places[:, 1:].unflatten(1, (side, side)).permute(0, 3, 1, 2))
        self.blocks = nn.ModuleList(
            _Block(config, weights, number, shards, self.rotation) for number in range(max(depths))
        )

    def forward(self, pixels: Tensor, mapper: Mapper = map) -> list[Tensor]:
        batch, rows, columns = pixels.shape[0], pixels.shape[2] // self.patch, pixels.shape[3] // self.patch
        patches = pixels.reshape(batch, 3, rows, self.patch, columns, self.patch).permute(0, 2, 4, 1, 3, 5)
        places = functional.interpolate(self.places, (rows, columns), mode="bicubic")
        tokens = self.embed(patches.reshape(batch, rows * columns, -1)) + places.flatten(2).mT
        states = [torch.cat([self.first.expand(batch, -1, -1), tokens], dim=1)]
        for block in self.blocks:
            states.append(block(states[-1], mapper))
        tapped = [states[depth] for depth in self.depths]
        return tapped if self.rotation is None else [state @ self.rotation.T for state in tapped]
