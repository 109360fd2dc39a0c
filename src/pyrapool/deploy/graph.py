"""Joins pieces exported from PyTorch with the few ONNX operators whose output size depends on values."""

import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn

from pyrapool.nn.onnx_graph import OPSET, Graph


class _Piece(nn.Module):
    def __init__(self, function: Callable[..., Sequence[Tensor]], modules: Sequence[nn.Module]) -> None:
        super().__init__()
        self.function, self.used = function, nn.ModuleList(modules)

    def forward(self, inputs: list[Tensor]) -> tuple[Tensor, ...]:
        return tuple(self.function(*inputs))


class TracedGraph(Graph):
    """Constants always go to the outermost graph, where a runtime can pack them."""

    def cut(self, image: str, start: str, stop: str) -> str:
        """Adds `image[start[0] : stop[0], start[1] : stop[1]]`."""
        return self.op("Slice", image, start, stop, [0, 1])

    def resize(self, pixels: str, size: str) -> str:
        """Adds `resampled`: from H x W x 3 to 1 x 3 x `size`."""
        planes = self.op("Unsqueeze", self.op("Transpose", pixels, perm=[2, 0, 1]), [0])
        return self.resize_planes(planes, size, cubic=True)

    def resize_planes(self, planes: str, size: str, cubic: bool) -> str:
        """Resizes ... x H x W to `size` with antialiasing, by a cubic or a linear kernel.

        It is a product with a matrix on each side, since OpenVINO ignores the antialiasing of ONNX's own
        operator, and TensorRT refuses it.
        """
        op, before = self.op, self.op("Shape", planes, start=-2)
        down, across = (
            self._interpolation(op("Gather", before, axis), op("Gather", size, axis), cubic)
            for axis in (0, 1)
        )
        shorter = op("MatMul", down, op("Cast", planes, to=TensorProto.DOUBLE))
        return op("Cast", op("MatMul", shorter, op("Transpose", across)), to=TensorProto.FLOAT)

    def _interpolation(self, old: str, new: str, cubic: bool) -> str:
        """The `new` x `old` weights. The kernel widens by the factor by which the side shrinks."""
        op = self.op
        old, new = (op("Cast", each, to=TensorProto.DOUBLE) for each in (old, new))
        sources, targets = (op("Range", 0.5, each, 1.0) for each in (old, new))
        factor = op("Div", old, new)
        offsets = op("Sub", sources, op("Unsqueeze", op("Mul", targets, factor), [1]))
        distances = op("Div", op("Abs", offsets), op("Max", factor, 1.0))

        def hinge(knot: float, power: int) -> str:
            return op("Pow", op("Max", op("Sub", knot, distances), 0.0), np.float64(power))

        # Keys's kernel with a = -0.5, as a sum of truncated powers.
        terms = ((0.5, 2.0, 3), (-0.5, 2.0, 2), (-2.0, 1.0, 3), (1.0, 1.0, 2)) if cubic else ((1.0, 1.0, 1),)
        weights = op("Sum", *(op("Mul", hinge(knot, power), gain) for gain, knot, power in terms))
        return op("Div", weights, op("ReduceSum", weights, [1]))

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
        shared = {
            constant.name: self.constant(numpy_helper.to_array(constant)) for constant in piece.initializer
        }
        for node in piece.node:
            node.input[:] = [shared.get(name, name) for name in node.input]
        self.nodes += piece.node
        return [shared.get(output.name, output.name) for output in piece.output]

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
