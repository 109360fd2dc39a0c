"""Linear layers in 8-bit integers, as ONNX operators. They need no calibration data.

Inputs are rounded to 0..255 and weights to -64..64. Without VNNI, x86 adds each pair of products in 16 bits,
and 2 x 255 x 64 is the most that does not saturate. So every processor computes the same integer sums.
"""

from typing import Literal

import numpy as np
from onnx import TensorProto

from pyrapool.nn.onnx_graph import Graph

INPUT_LIMIT, WEIGHT_LIMIT = 255, 64
# A normalised input is clipped at this many standard deviations.
NORMALISED_RANGE = 4.0
# GELU never falls below minus the first number, so the second number of levels suffices under its zero.
GELU_DIP, GELU_ZERO = 0.17, 32


def spreading_rotation(width: int) -> np.ndarray:
    """Returns an orthogonal width x width matrix that spreads each channel over all the others.

    A few of a transformer's channels are far larger than the rest, and would take most of the 8 bits. Once
    rotated, all are about normally distributed. The matrix is circulant, with a chirp as its spectrum. It
    maps the constant vector to itself, so it commutes with layer norm.
    """
    phases = np.pi * np.arange(width // 2 + 1) ** 2 / width
    phases[-1] = 0  # The highest frequency of a real vector has no phase.
    row, channels = np.fft.irfft(np.exp(1j * phases), width), np.arange(width)
    return row[(channels - channels[:, None]) % width].astype(np.float32)


def add_int8_linear(
    graph: Graph,
    tokens: str,
    weight: np.ndarray,
    bias: np.ndarray,
    after: Literal["norm", "attention", "gelu"],
) -> str:
    """Adds `tokens @ weight + bias`, with both factors rounded. No token affects another's rounding.

    Args:
        graph: takes the operators.
        tokens: N x inputs.
        weight: inputs x outputs. Each output has a scale of its own.
        bias: outputs.
        after: the layer that gave the tokens. After a norm they are rotated, and one fixed range suits them
            all. Otherwise each token's range follows from its largest value.
    """
    scales = np.abs(weight).max(axis=0).clip(1e-20) / np.float32(WEIGHT_LIMIT)
    codes, zero = np.rint(weight / scales).astype(np.int8), np.uint8(GELU_ZERO if after == "gelu" else 128)

    def product(levels: str, factors: np.ndarray) -> str:
        totals = graph.op("MatMulInteger", levels, codes, zero)
        return graph.op("Mul", graph.op("Cast", totals, to=TensorProto.FLOAT), factors)

    if after == "norm":
        step = np.float32(2 * NORMALISED_RANGE / INPUT_LIMIT)
        return graph.op("Add", product(graph.op("QuantizeLinear", tokens, step, zero), step * scales), bias)
    largest = graph.op("ReduceMax", tokens if after == "gelu" else graph.op("Abs", tokens), [-1])
    least_step = np.float32(GELU_DIP / GELU_ZERO if after == "gelu" else 1e-20)
    steps = graph.op("Max", graph.op("Div", largest, np.float32(INPUT_LIMIT - zero)), least_step)
    # The division is apart, since OpenVINO cannot quantise with a scale for each of a varying number of rows.
    levels = graph.op("QuantizeLinear", graph.op("Div", tokens, steps), np.float32(1), zero)
    return graph.op("Add", graph.op("Mul", product(levels, scales), steps), bias)
