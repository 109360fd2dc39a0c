"""What runs a backbone: ONNX Runtime for a DINOv2 on the CPU, and otherwise PyTorch."""

from collections.abc import Callable
from threading import Lock
from typing import NamedTuple
from weakref import WeakKeyDictionary, WeakValueDictionary

import torch
from onnx import TensorProto, helper
from torch import Tensor

from pyrapool.core.threads import one_torch_thread
from pyrapool.features.backbone import Backbone
from pyrapool.nn.devices import keep_freed_memory, round_weights
from pyrapool.nn.onnx_graph import Graph, open_session

_backbones: WeakValueDictionary[tuple[str, bytes], Backbone] = WeakValueDictionary()
_built: WeakKeyDictionary[Backbone, dict[object, Callable[[Tensor], Tensor]]] = WeakKeyDictionary()
_building = Lock()


class Runtime(NamedTuple):
    """All that a backbone's tokens depend on, beside its weights and the pixels."""

    depths: tuple[int, ...]
    device: torch.device
    precision: torch.dtype


def shared(backbone: Backbone) -> Backbone:
    """Returns an equal backbone if one is in memory, so that all models hold one copy and build it once."""
    return _backbones.setdefault((backbone.name, backbone.digest), backbone)


def run_backbone(backbone: Backbone, runtime: Runtime, pixels: Tensor, threads: int = 1) -> Tensor:
    """Returns the tokens of B x 3 x H x W `pixels` on the CPU, as `Taps` describes them.

    ONNX Runtime gives the same bits on any number of `threads`. PyTorch does not, and so takes one.
    """
    in_onnx = backbone.is_dinov2 and runtime.precision in (torch.int8, torch.float32)
    key = runtime, in_onnx and threads
    with _building:
        built = _built.setdefault(backbone, {})
        if key not in built:
            keep_freed_memory()
            built[key] = _in_onnx(backbone, runtime, threads) if in_onnx else _in_torch(backbone, runtime)
    return built[key](pixels)


def _in_onnx(backbone: Backbone, runtime: Runtime, threads: int) -> Callable[[Tensor], Tensor]:
    graph, value = Graph(), helper.make_tensor_value_info
    tokens = backbone.add_to(graph, "pixels", runtime.depths, runtime.precision == torch.int8)
    inputs = [value("pixels", TensorProto.FLOAT, ["images", 3, "height", "width"])]
    whole = graph.model("backbone", inputs, {tokens: value("tokens", TensorProto.FLOAT, None)})
    session = open_session(whole.SerializeToString(), threads)
    return lambda pixels: torch.from_numpy(session.run(None, {"pixels": pixels.contiguous().numpy()})[0])


def _in_torch(backbone: Backbone, runtime: Runtime) -> Callable[[Tensor], Tensor]:
    (depths, device, precision), reduced = runtime, runtime.precision != torch.float32
    taps = backbone.build(depths).to(device)
    if reduced:
        round_weights(taps, precision)

    def run(pixels: Tensor) -> Tensor:
        autocast = torch.autocast(device.type, precision if reduced else None, reduced)
        with one_torch_thread(), torch.inference_mode(), autocast:
            return taps(pixels.to(device)).cpu()

    return run
