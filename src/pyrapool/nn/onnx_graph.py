"""Builds an ONNX graph operator by operator, and opens one in ONNX Runtime."""

from collections.abc import Sequence
from itertools import count
from typing import Any
from zlib import crc32

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

OPSET, IR_VERSION = 18, 9


class Graph:
    """A list of nodes, whose values are known by name. Equal constants are stored once."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self._constants: dict[tuple[object, ...], list[tuple[str, np.ndarray]]] = {}
        self._numbers = count()

    def name(self) -> str:
        """Returns a name that no value has yet."""
        return f"v{next(self._numbers)}"

    def constant(self, value: Any) -> str:
        """Adds an array, and returns its name."""
        array = np.asarray(value, order="C")
        alike = self._constants.setdefault((array.dtype.str, array.shape, crc32(array.reshape(-1).data)), [])
        for name, other in alike:
            if np.array_equal(array, other):
                return name
        alike.append((self.name(), array))
        return alike[-1][0]

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """Adds an operator with one output. An input that is not a name becomes a constant."""
        return self.ops(kind, 1, *inputs, **attributes)[0]

    def ops(self, kind: str, outputs: int, *inputs: Any, **attributes: Any) -> list[str]:
        """Adds an operator with several `outputs`, and returns their names."""
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        self.nodes.append(helper.make_node(kind, names, [self.name() for _ in range(outputs)], **attributes))
        return list(self.nodes[-1].output)

    def model(
        self, name: str, inputs: Sequence[onnx.ValueInfoProto], outputs: dict[str, onnx.ValueInfoProto]
    ) -> onnx.ModelProto:
        """Returns the whole graph. `outputs` describes each of the values that it gives."""
        named = [helper.make_node("Identity", [value], [output.name]) for value, output in outputs.items()]
        whole = helper.make_model(
            helper.make_graph([*self.nodes, *named], name, inputs, list(outputs.values())),
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=IR_VERSION,
            producer_name="pyrapool",
        )
        for alike in self._constants.values():
            whole.graph.initializer.extend(numpy_helper.from_array(array, key) for key, array in alike)
        return whole


def open_session(content: bytes, threads: int) -> onnxruntime.InferenceSession:
    """Opens a serialised graph on the CPU. Several threads may run the session at once."""
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    options.enable_mem_pattern = False  # It would keep a plan for each size of input.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
