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
from torch.export import Dim

from pyrapool.nn.onnx_graph import OPSET, Graph


class Value(str):
    """The name of a value in a graph, with an `example` of it and the axes that are `free` to vary."""

    example: Tensor
    free: tuple[int, ...]

    def __new__(cls, name: str, example: Any, *free: int) -> "Value":
        value = super().__new__(cls, name)
        value.example, value.free = torch.as_tensor(example), free
        return value

    def like(self, name: str) -> "Value":
        """Returns another value of the same type and shape."""
        return Value(name, self.example, *self.free)


class _Piece(nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, inputs: list[Tensor]) -> tuple[Tensor, ...]:
        outputs = self.function(*inputs)
        return (outputs,) if isinstance(outputs, Tensor) else tuple(outputs)


class TracedGraph(Graph):
    """Constants always go to the outermost graph, where a runtime can pack them."""

    def fixed(self, tensor: Tensor) -> Value:
        """Adds a constant."""
        return Value(self.constant(tensor.numpy()), tensor)

    def cut(self, image: Value, start: str, stop: str) -> Value:
        """Adds `image[start[0] : stop[0], start[1] : stop[1]]`."""
        return Value(self.op("Slice", image, start, stop, [0, 1]), image.example, 0, 1)

    def crop(self, image: Value, region: str) -> Value:
        """Adds the part of an image within a region: xmin, ymin, xmax, ymax."""
        return self.cut(image, self.op("Gather", region, [1, 0]), self.op("Gather", region, [3, 2]))

    def size(self, image: str) -> Value:
        """Adds the height and width of an image."""
        return Value(self.op("Shape", image, end=2), [90, 120])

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

    def call(self, function: Callable[..., Any], *inputs: Value) -> list[Value]:
        """Adds `function`, which takes tensors, and gives one or several."""
        examples = [each.example.clone() for each in inputs]
        shapes = ([dict.fromkeys(each.free, Dim.AUTO) or None for each in inputs],)
        with _quiet(), torch.no_grad():
            results = (piece := _Piece(function).eval())(examples)
            program = torch.onnx.export(
                piece, (examples,), dynamic_shapes=shapes, opset_version=OPSET, dynamo=True, verbose=False
            )
        assert program is not None
        traced = onnx.compose.add_prefix_graph(program.model_proto.graph, f"{self.name()}_")
        for outer, inner in zip(inputs, traced.input, strict=True):
            if not set(outer.free) <= set(_free_axes(inner)):
                raise torch.onnx.OnnxExporterError(f"{function} was traced for one size only.")
        names = {each.name: self.constant(numpy_helper.to_array(each)) for each in traced.initializer}
        names |= {inner.name: outer for outer, inner in zip(inputs, traced.input, strict=True)}
        for node in traced.node:
            node.input[:] = [names.get(name, name) for name in node.input]
            # The exporter's notes hold the paths of source files.
            node.ClearField("metadata_props")
            node.ClearField("doc_string")
        self.nodes += traced.node
        return [
            Value(names.get(output.name, output.name), example, *_free_axes(output))
            for output, example in zip(traced.output, results, strict=True)
        ]

    def repeat(
        self,
        times: str,
        state: Sequence[Value],
        step: Callable[[Value, list[Value]], tuple[str, Sequence[Value]]],
    ) -> list[Value]:
        """Returns `state` after `step(number, state)` for each number under `times`.

        A step gives whether to go on, and the next state.
        """
        inputs = [
            Value(self.name(), 0),
            Value(self.name(), True),
            *(each.like(self.name()) for each in state),
        ]

        def stepped() -> list[Value]:
            goes_on, after = step(inputs[0], inputs[2:])
            return [Value(goes_on, True), *after]

        outputs = self.ops("Loop", len(state), times, True, *state, body=self._inner(inputs, stepped)[0])
        return list(map(Value.like, state, outputs))

    def choose(self, number: str, branches: Sequence[Callable[[], Sequence[Value]]]) -> list[Value]:
        """Returns what the branch of this `number` gives. Only that branch is run."""
        if len(branches) == 1:
            return list(branches[0]())
        last, results = self._inner([], branches[-1])
        others, _ = self._inner([], lambda: self.choose(number, branches[:-1]))
        is_last = self.op("Equal", number, len(branches) - 1)
        outputs = self.ops("If", len(results), is_last, then_branch=last, else_branch=others)
        return list(map(Value.like, results, outputs))

    def _inner(
        self, inputs: Sequence[Value], build: Callable[[], Sequence[Value]]
    ) -> tuple[onnx.GraphProto, list[Value]]:
        """The subgraph of the nodes that `build` adds, and its outputs."""

        def described(value: Value) -> onnx.ValueInfoProto:
            kind = helper.np_dtype_to_tensor_dtype(value.example.numpy().dtype)
            return helper.make_tensor_value_info(value, kind, [None] * value.example.ndim)

        outer, self.nodes = self.nodes, []
        outputs = [each.like(self.op("Identity", each)) for each in build()]
        inner = helper.make_graph(
            self.nodes, self.name(), [*map(described, inputs)], [*map(described, outputs)]
        )
        self.nodes = outer
        return inner, outputs


def _free_axes(value: onnx.ValueInfoProto) -> list[int]:
    sides = value.type.tensor_type.shape.dim
    return [axis for axis, side in enumerate(sides) if not side.HasField("dim_value")]


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter remarks on its own workings, which a user can do nothing about."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
