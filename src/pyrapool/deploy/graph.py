"""Joins pieces exported from PyTorch with the few ONNX operators whose output size depends on values."""

import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from hashlib import sha256
from itertools import count
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn

OPSET, IR_VERSION = 18, 9


class _Piece(nn.Module):
    def __init__(self, function: Callable[..., Sequence[Tensor]], modules: Sequence[nn.Module]) -> None:
        super().__init__()
        self.function, self.used = function, nn.ModuleList(modules)

    def forward(self, inputs: list[Tensor]) -> tuple[Tensor, ...]:
        return tuple(self.function(*inputs))


class Graph:
    """Values are known by name. Constants always go to the outermost graph, where a runtime can pack them."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self._numbers = count()
        self._known: dict[tuple[object, ...], str] = {}

    def name(self) -> str:
        return f"v{next(self._numbers)}"

    def constant(self, value: Any) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(value), self.name()))
        return self.constants[-1].name

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(kind, inputs, [self.name()], **attributes))
        return self.nodes[-1].output[0]

    def cut(self, image: str, start: str, stop: str) -> str:
        return self.op("Slice", image, start, stop, self.constant([0, 1]))

    def resize(self, pixels: str, size: str) -> str:
        """H x W x 3 to 1 x 3 x `size`, as PyTorch's antialiased bicubic does."""
        planes = self.op("Unsqueeze", self.op("Transpose", pixels, perm=[2, 0, 1]), self.constant([0]))
        shape = self.op("Concat", self.constant([1, 3]), size, axis=0)
        return self.op(
            "Resize", planes, "", "", shape, mode="cubic", antialias=1, cubic_coeff_a=-0.5, exclude_outside=1
        )

    def call(
        self,
        function: Callable[..., Sequence[Tensor]],
        inputs: Sequence[str],
        examples: Sequence[Tensor],
        modules: Sequence[nn.Module] = (),
        *free: dict[int, Any],
    ) -> list[str]:
        """Adds `function`, which uses `modules`. `free` gives the axes that vary, of its first inputs."""
        shapes = ([*free, *[None] * (len(examples) - len(free))],) if free else None
        with _quiet(), torch.no_grad():
            program = torch.onnx.export(
                _Piece(function, modules).eval(),
                ([example.clone() for example in examples],),
                dynamic_shapes=shapes,
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
        assert program is not None
        piece = onnx.compose.add_prefix_graph(program.model_proto.graph, f"{self.name()}_")
        for outer, inner in zip(inputs, piece.input, strict=True):
            self.nodes.append(helper.make_node("Identity", [outer], [inner.name]))
        for node in piece.node:
            # The exporter's notes hold the paths of source files.
            node.ClearField("metadata_props")
            node.ClearField("doc_string")
        shared = {constant.name: self._shared(constant) for constant in piece.initializer}
        for node in piece.node:
            node.input[:] = [shared.get(name, name) for name in node.input]
        self.nodes += piece.node
        return [shared.get(output.name, output.name) for output in piece.output]

    def _shared(self, constant: TensorProto) -> str:
        """Adds a constant unless an equal one is there, so that two pieces hold one copy of a backbone."""
        array = numpy_helper.to_array(constant)
        key = array.dtype.str, array.shape, sha256(array.tobytes()).digest()
        if key not in self._known:
            self._known[key] = self.constant(array)
        return self._known[key]

    def repeat(
        self, times: str, state: Sequence[str], step: Callable[[str, list[str]], list[str]]
    ) -> list[str]:
        """The float tensors `state`, after `step(number, state)` for each number under `times`."""
        outer, self.nodes = self.nodes, []
        number, going, carried = self.name(), self.name(), [self.name() for _ in state]
        results = [self.op("Identity", name) for name in (going, *step(number, carried))]

        def described(flag: str, tensors: Sequence[str]) -> list[onnx.ValueInfoProto]:
            floats = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in tensors]
            return [helper.make_tensor_value_info(flag, TensorProto.BOOL, []), *floats]

        inputs = [helper.make_tensor_value_info(number, TensorProto.INT64, []), *described(going, carried)]
        body = helper.make_graph(self.nodes, "tile", inputs, described(results[0], results[1:]))
        outputs = [self.name() for _ in state]
        self.nodes = [
            *outer,
            helper.make_node("Loop", [times, self.constant(True), *state], outputs, body=body),
        ]
        return outputs


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter remarks on its own workings, which a user can do nothing about."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
