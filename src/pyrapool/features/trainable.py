"""A DINOv2 in PyTorch whose later blocks can be fine-tuned, and the backbone that results."""

import json
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from pyrapool.features.backbone import Backbone


class TrainableBackbone(nn.Module):
    """Computes what `Backbone.build` does, in two parts: frozen blocks, and then blocks that learn.

    `forward(prefix(pixels))` gives the tokens as `Taps` describes them. What `prefix` gives does not change
    in training, so it may be kept.

    Args:
        backbone: one that `is_dinov2`.
        depths: the blocks that are tapped, from 1. Later blocks are not run.
        frozen: how many of the first blocks keep their weights, as the embedding does.
    """

    def __init__(self, backbone: Backbone, depths: tuple[int, ...], frozen: int) -> None:
        super().__init__()
        self.backbone, self.depths, self.frozen = backbone, depths, frozen
        self.config = json.loads(backbone.config)
        learning = tuple(f"encoder.layer.{number}." for number in range(frozen, max(depths)))
        self.weights = nn.ParameterDict()
        for name, array in backbone.weights.items():
            values = torch.from_numpy(array.astype(np.float32))
            self.weights[_key(name)] = nn.Parameter(values, name.startswith(learning))

    @torch.no_grad()
    def prefix(self, pixels: Tensor) -> list[Tensor]:
        """Runs the frozen blocks.

        Args:
            pixels: B x 3 x H x W, from 0 to 1, with sides that are multiples of the patch.

        Returns:
            States of B x (1 + patches) x C: the one that `forward` goes on from, then each frozen tap's.
        """
        state, tapped = self._embed(pixels), []
        for number in range(self.frozen):
            state = self._block(state, number)
            tapped += [state] * (number + 1 in self.depths)
        return [state, *tapped]

    def forward(self, states: list[Tensor]) -> Tensor:
        """Returns B x (1 + patches) x (depths x C) tokens, given the `states` of `prefix`."""
        state, *tapped = states
        for number in range(self.frozen, max(self.depths)):
            state = self._block(state, number)
            tapped += [state] * (number + 1 in self.depths)
        return torch.cat([functional.layer_norm(each.float(), each.shape[2:]) for each in tapped], 2)

    def tuned(self) -> Backbone:
        """Returns a backbone with the present weights. It shares the frozen ones with the original."""
        weights = dict(self.backbone.weights)
        for name, array in weights.items():
            if (values := self.weights[_key(name)]).requires_grad:
                weights[name] = values.detach().cpu().numpy().astype(array.dtype)
        return replace(self.backbone, weights=weights)

    def _embed(self, pixels: Tensor) -> Tensor:
        mean, deviation = (
            pixels.new_tensor(each)[:, None, None] for each in (self.backbone.mean, self.backbone.deviation)
        )
        kernel, bias = self._layer("embeddings.patch_embeddings.projection")
        patches = functional.conv2d((pixels - mean) / deviation, kernel, bias, kernel.shape[2])
        table = self.weights["embeddings/position_embeddings"]
        side = round((table.shape[1] - 1) ** 0.5)
        places = table[:, 1:].mT.unflatten(2, (side, side))
        patches = patches + functional.interpolate(places, patches.shape[2:], mode="bicubic")
        first = self.weights["embeddings/cls_token"] + table[:, :1]
        return torch.cat([first.expand(len(pixels), -1, -1), patches.flatten(2).mT], 1)

    def _block(self, state: Tensor, number: int) -> Tensor:
        prefix, heads = f"encoder.layer.{number}.", self.config["num_attention_heads"]

        def linear(inputs: Tensor, name: str) -> Tensor:
            return functional.linear(inputs, *self._layer(prefix + name))

        def normed(inputs: Tensor, name: str) -> Tensor:
            gain, shift = self._layer(prefix + name)
            return functional.layer_norm(inputs, gain.shape, gain, shift, self.config["layer_norm_eps"])

        inputs = normed(state, "norm1")
        queries, keys, values = (
            linear(inputs, f"attention.attention.{name}").unflatten(2, (heads, -1)).transpose(1, 2)
            for name in ("query", "key", "value")
        )
        attended = functional.scaled_dot_product_attention(queries, keys, values).transpose(1, 2).flatten(2)
        first, second = (self.weights[_key(f"{prefix}layer_scale{each}.lambda1")] for each in (1, 2))
        state = state + first * linear(attended, "attention.output.dense")
        return state + second * linear(functional.gelu(linear(normed(state, "norm2"), "mlp.fc1")), "mlp.fc2")

    def _layer(self, name: str) -> tuple[Tensor, Tensor]:
        return self.weights[_key(f"{name}.weight")], self.weights[_key(f"{name}.bias")]


def _key(name: str) -> str:
    """PyTorch allows no dot in a parameter's name."""
    return name.replace(".", "/")
