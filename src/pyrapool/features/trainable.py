"""A DINOv2 in PyTorch whose later blocks can be fine-tuned, and the backbone that results."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from pyrapool.core.threads import one_torch_thread
from pyrapool.features.backbone import Backbone
from pyrapool.nn.devices import has_fast_bfloat16

# The linear layers of a block.
LAYERS = (
    *(f"attention.attention.{name}" for name in ("query", "key", "value")),
    "attention.output.dense",
    "mlp.fc1",
    "mlp.fc2",
)


@dataclass(frozen=True, eq=False)
class LowRankUpdate:
    """What fine-tuning adds to a backbone, as in LoRA (Hu and colleagues, 2021). A model file keeps this.

    Attributes:
        down, up: for the name of each linear layer, rank x inputs and outputs x rank. Its weight grows by
            `up @ down`.
    """

    down: dict[str, np.ndarray]
    up: dict[str, np.ndarray]

    @classmethod
    def mean(cls, updates: Sequence["LowRankUpdate"]) -> "LowRankUpdate":
        """Returns the mean of several updates of the same layers. Its rank is the sum of theirs."""
        return cls(
            {name: np.vstack([each.down[name] for each in updates]) for name in updates[0].down},
            {name: np.hstack([each.up[name] / len(updates) for each in updates]) for name in updates[0].up},
        )

    def applied_to(self, backbone: Backbone) -> Backbone:
        """Returns the tuned backbone, which runs and exports like any other."""
        weights = dict(backbone.weights)
        with one_torch_thread():
            for name, down in self.down.items():
                old = weights[key := f"{name}.weight"]
                # In double precision, so that the order of the sums tips no rounding.
                change = torch.tensor(self.up[name]).double() @ torch.tensor(down).double()
                weights[key] = (change + torch.tensor(old)).float().numpy().astype(old.dtype)
        return replace(backbone, weights=weights)


def training_precision(device: torch.device) -> torch.autocast:
    """Returns a context that computes in bfloat16 where the device has it, and else changes nothing."""
    is_fast = torch.cuda.is_bf16_supported(False) if device.type == "cuda" else has_fast_bfloat16()
    return torch.autocast(device.type, torch.bfloat16 if is_fast else None, is_fast)


class TrainableBackbone(nn.Module):
    """Computes what `Backbone.build` does, in two parts: frozen blocks, and then blocks that learn.

    `forward(prefix(pixels))` gives the tokens as `Taps` describes them. What `prefix` gives does not change
    in training, so it may be kept.

    Args:
        backbone: one that `is_dinov2`.
        depths: the blocks that are tapped, from 1. Later blocks are not run.
        frozen: how many of the first blocks keep their weights, as the embedding does.
        rank: of the `LowRankUpdate` that is learned. The backbone's own weights never change.
        seed: of the update's first values.
    """

    def __init__(
        self, backbone: Backbone, depths: tuple[int, ...], frozen: int, rank: int = 8, seed: int = 0
    ) -> None:
        super().__init__()
        self.backbone, self.depths, self.frozen = backbone, depths, frozen
        self.config, random = json.loads(backbone.config), torch.Generator().manual_seed(seed)
        self.weights, self.down, self.up = nn.ParameterDict(), nn.ParameterDict(), nn.ParameterDict()
        unused = tuple(f"encoder.layer.{n}." for n in range(max(depths), self.config["num_hidden_layers"]))
        for name, array in backbone.weights.items():
            if not name.startswith(unused):
                self.weights[_key(name)] = nn.Parameter(torch.from_numpy(array.astype(np.float32)), False)
        self.layers = [f"encoder.layer.{n}.{name}" for n in range(frozen, max(depths)) for name in LAYERS]
        for name in self.layers:
            outputs, inputs = backbone.weights[f"{name}.weight"].shape
            self.down[_key(name)] = torch.randn(rank, inputs, generator=random) / inputs**0.5
            self.up[_key(name)] = torch.zeros(outputs, rank)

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

    def update(self) -> LowRankUpdate:
        """Returns what has been learned so far, in half precision."""
        down, up = (
            {name: factors[_key(name)].detach().cpu().half().numpy() for name in self.layers}
            for factors in (self.down, self.up)
        )
        return LowRankUpdate(down, up)

    def tuned(self) -> Backbone:
        """Returns the backbone with the present update."""
        return self.update().applied_to(self.backbone)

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
            key, outputs = _key(prefix + name), functional.linear(inputs, *self._layer(prefix + name))
            if key not in self.down:
                return outputs
            return outputs + functional.linear(functional.linear(inputs, self.down[key]), self.up[key])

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
