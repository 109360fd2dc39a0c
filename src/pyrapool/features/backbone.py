"""A frozen pretrained network, and its tokens at several depths."""

import inspect
import json
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from pyrapool.core.errors import SettingsError, WeightsError, first_line
from pyrapool.core.threads import one_thread
from pyrapool.nn.dinov2 import Dinov2, is_plain_dinov2
from pyrapool.nn.onnx_graph import Graph

# Pixels a token, for networks whose maps shrink stage by stage.
STAGE_STRIDE = 16
# Entries of a configuration that make `transformers` import or download something, or that name a path.
UNSAFE_ENTRIES = ("_", "auto_map", "custom", "quantization", "backbone", "use_timm", "use_pretrained")
UNSAFE_ENDINGS = ("_implementation", "_path", "_kernels", "_weights", "label", "label2id", "dtype")


def plain_config(config: dict[str, Any]) -> dict[str, Any]:
    """The entries that describe the layers, and no others."""
    return {
        key: plain_config(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if not key.startswith(UNSAFE_ENTRIES) and not key.endswith(UNSAFE_ENDINGS)
    }


@dataclass(frozen=True, eq=False)
class Backbone:
    """A checkpoint as `transformers` writes it, with the normalisation that it expects.

    Attributes:
        name: its name on the hub, or that of its folder.
        config: its configuration, as JSON.
        weights: its state dictionary.
        mean, deviation: of each colour, for pixels from 0 to 1.
    """

    name: str
    config: str
    weights: dict[str, np.ndarray]
    mean: tuple[float, ...]
    deviation: tuple[float, ...]

    @cached_property
    def digest(self) -> bytes:
        """A hash of all that its tokens depend on."""
        digest = sha256(repr((self.config, self.mean, self.deviation)).encode())
        for name, array in sorted(self.weights.items()):
            digest.update(name.encode() + array.tobytes())
        return digest.digest()

    @property
    def patch(self) -> int:
        """The side, in pixels, of the square that one token stands for."""
        config = json.loads(self.config)
        staged = "num_hidden_layers" not in config or "depths" in config or "hidden_sizes" in config
        return STAGE_STRIDE if staged else config.get("patch_size", STAGE_STRIDE)

    @cached_property
    def is_dinov2(self) -> bool:
        """Whether ONNX Runtime can run it, as `Dinov2`. Any other runs in `transformers`."""
        return is_plain_dinov2(json.loads(self.config), self.weights)

    def choose_depths(self, asked: Sequence[int] | None, light: bool = False) -> tuple[int, ...]:
        """Gives the depths to tap, counted from 1: those `asked` for, if the network has them.

        By default they are half, three quarters and all of the way; or the last three stages. With
        `light`, the last quarter is left out: it helps to name things, but not to see a flaw.
        """
        count = json.loads(self.config)["num_hidden_layers"] if self.is_dinov2 else len(self._all_widths) - 1
        if asked and max(asked) > count:
            raise SettingsError(f"Bad value for setting 'depths': '{self.name}' has depths 1 to {count}.")
        blocks = (count // 2, 3 * count // 4) if light else (count // 2, 3 * count // 4, count)
        usual = blocks if count > 4 else range(max(count - 2, 1), count + 1)
        return tuple(sorted(set(asked or usual)))

    def widths(self, depths: Sequence[int]) -> tuple[int, ...]:
        """Returns the number of channels of each of `depths`."""
        if self.is_dinov2:
            return (json.loads(self.config)["hidden_size"],) * len(depths)
        return tuple(self._all_widths[depth] for depth in depths)

    @cached_property
    def _all_widths(self) -> list[int]:
        with torch.inference_mode():
            states = self._library_network()(torch.zeros(1, 3, 3 * self.patch, 5 * self.patch))
        return [state.shape[1 if state.ndim == 4 else 2] for state in states]

    def build(self, depths: Sequence[int]) -> "Taps":
        """Builds the network in `transformers`, on the CPU, as a module that gives the tokens at `depths`."""
        return Taps(self._library_network(), self, depths)

    def add_to(self, graph: Graph, pixels: str, depths: Sequence[int], int8: bool) -> str:
        """Adds what `Taps` computes to an ONNX graph, for a backbone that `is_dinov2`."""
        mean, deviation = (np.array(each, np.float32)[:, None, None] for each in (self.mean, self.deviation))
        standardised = graph.op("Div", graph.op("Sub", pixels, mean), deviation)
        try:
            with one_thread():
                return Dinov2(graph, json.loads(self.config), self.weights, int8)(standardised, depths)
        except KeyError as error:
            raise WeightsError(f"Backbone '{self.name}' lacks {error}. Copy it again.") from None

    def _tensors(self) -> dict[str, Tensor]:
        return {name: torch.from_numpy(array.astype(np.float32)) for name, array in self.weights.items()}

    def _library_network(self) -> nn.Module:
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        config = plain_config(json.loads(self.config))
        try:
            if "timm" in config["model_type"]:
                raise ValueError("timm's models are not supported")
            if config["model_type"] == "vit_mae":
                config["mask_ratio"] = 0.0
            described = transformers.AutoConfig.for_model(**config)
            architecture: Any = transformers.MODEL_MAPPING[type(described)]
            model, report = architecture.from_pretrained(
                None, config=described, state_dict=self._tensors(), output_loading_info=True
            )
            if missing := [key for key in report["missing_keys"] if "pooler" not in key]:
                raise ValueError(f"it has no weights for {min(missing)}")
            network = _HiddenStates(model.eval().requires_grad_(False))
            taps, probe = Taps(network, self, [-1]), torch.zeros(1, 3, 3 * self.patch, 5 * self.patch)
            with torch.inference_mode():
                if not torch.allclose(taps(probe), taps(probe), atol=1e-3):
                    raise ValueError("it gives different tokens each time")
        except Exception as error:  # Each architecture fails in its own way.
            raise WeightsError(
                f"Backbone '{self.name}' cannot be used ({first_line(error)}). "
                "Give a vision transformer or convolutional network that takes images of any size."
            ) from error
        return network


class _HiddenStates(nn.Module):
    """Any `transformers` vision model, as a list of its states."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model
        fixed_size = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
        self.options = {"interpolate_pos_encoding": True} if fixed_size else {}
        for parent in list(model.modules()):
            for name, child in parent.named_children():
                if hasattr(child, "set_shift_and_window_size"):
                    parent.add_module(name, _FixedWindow(child))

    def forward(self, pixels: Tensor) -> Sequence[Tensor]:
        options: dict[str, Any] = dict(self.options)
        config: Any = self.model.config
        if config.model_type == "vit_mae":
            # Even with nothing masked, it sorts its tokens by `noise`. Rising noise keeps them in place.
            count = (pixels.shape[2] // config.patch_size) * (pixels.shape[3] // config.patch_size)
            options["noise"] = torch.arange(count, device=pixels.device).expand(len(pixels), -1)
        output = self.model(pixel_values=pixels, output_hidden_states=True, **options)
        return getattr(output, "reshaped_hidden_states", None) or output.hidden_states


class _FixedWindow(nn.Module):
    """A Swin block that takes maps of any size, by padding them to its window.

    Left alone, the block shrinks its window for good on meeting a smaller map, and its position bias no
    longer fits. As in training, a map that lies within one window is not shifted.
    """

    def __init__(self, block: nn.Module) -> None:
        super().__init__()
        self.block = block

    def forward(self, tokens: Tensor, size: tuple[int, int], *_: Any, **__: Any) -> Any:
        block: Any = copy(self.block)  # Threads share the original.
        if min(size) <= block.window_size:
            block.shift_size = 0
        return block(tokens, size, always_partition=True)


class Taps(nn.Module):
    """Masci's multi-scale taps on a backbone: the tokens of several depths, layer-normed, side by side.

    Shape:
        - pixels: B x 3 x H x W, from 0 to 1, with sides that are multiples of the patch.
        - output: B x (1 + patches) x the channels of all depths. The first token describes the whole input:
          it is the class token, or else the mean.
    """

    mean: Tensor
    deviation: Tensor

    def __init__(self, network: nn.Module, backbone: Backbone, chosen: Sequence[int]) -> None:
        super().__init__()
        self.network, self.patch, self.chosen = network, backbone.patch, tuple(chosen)
        self.register_buffer("mean", torch.tensor(backbone.mean).view(-1, 1, 1))
        self.register_buffer("deviation", torch.tensor(backbone.deviation).view(-1, 1, 1))

    def forward(self, pixels: Tensor) -> Tensor:
        states = self.network((pixels - self.mean) / self.deviation)
        grid = (pixels.shape[2] // self.patch, pixels.shape[3] // self.patch)
        tokens = [_tokens(states[index].float(), grid) for index in self.chosen]
        return torch.cat([functional.layer_norm(each, each.shape[2:]) for each in tokens], 2)


def _tokens(state: Tensor, grid: tuple[int, int]) -> Tensor:
    if state.ndim == 4:
        patches = functional.interpolate(state, grid, mode="bilinear").flatten(2).mT
        return torch.cat([patches.mean(1, keepdim=True), patches], 1)
    # Register and distillation tokens lie between the class token and the patches.
    extra = state.shape[1] - grid[0] * grid[1]
    if extra < 0:
        raise ValueError("it gives fewer tokens than patches")
    return torch.cat([state[:, :1] if extra else state.mean(1, keepdim=True), state[:, extra:]], 1)
