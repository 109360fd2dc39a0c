"""DINOv2's forward pass as ONNX operators, from the weights of a `transformers` checkpoint.

Training, prediction and `export` all use these operators, so their roundings agree. Building them takes a
fraction of the time that importing `transformers` does. The three attention projections are one product,
and the gains of the norms and the layer scales are folded into the weights.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from pyrapool.nn.int8 import add_int8_linear, spreading_rotation
from pyrapool.nn.onnx_graph import Graph


def is_plain_dinov2(config: Mapping[str, Any], names: Mapping[str, object]) -> bool:
    """Tells whether `Dinov2` can run the checkpoint with this configuration and these weight names."""
    return (
        config.get("model_type") == "dinov2"
        and config.get("hidden_act") == "gelu"
        and {"encoder.layer.0.attention.attention.query.bias", "encoder.layer.0.mlp.fc1.weight"} <= {*names}
    )


class Dinov2:
    """Adds the network to a graph.

    Args:
        graph: takes the operators.
        config, weights: of the checkpoint.
        int8: compute the linear layers of all blocks but the first in 8-bit integers. The tokens between the
            blocks are then multiplied by `spreading_rotation`.
    """

    def __init__(
        self, graph: Graph, config: Mapping[str, Any], weights: Mapping[str, np.ndarray], int8: bool
    ) -> None:
        self._graph, self._config, self._weights = graph, config, weights
        self._width = weights["embeddings.cls_token"].shape[-1]
        self._rotation = spreading_rotation(self._width) if int8 else None

    def __call__(self, pixels: str, depths: Sequence[int]) -> str:
        """Adds the blocks up to the last of `depths`, which count from 1.

        Args:
            pixels: B x 3 x H x W, standardised, with sides that are multiples of the patch.
            depths: the blocks whose outputs are wanted.

        Returns:
            B x (1 + patches) x (depths x C): the class token first, and each depth layer-normed.
        """
        op, embedded = self._graph.op, self._embed(pixels)
        batch = op("Shape", embedded, end=2)
        tokens, tapped = op("Reshape", embedded, [-1, self._width]), []
        for number in range(max(depths)):
            # In a flat area the tokens differ only by their places, which rounding would drown at first: the
            # cosine of a black token to the exact one falls from 0.995 to 0.85.
            int8 = self._rotation is not None and number > 0
            tokens = self._block(tokens, f"encoder.layer.{number}.", batch, int8)
            if number + 1 in depths:
                plain = tokens if self._rotation is None else op("MatMul", tokens, self._rotation.T)
                tapped.append(self._normed(plain, 1e-5))
        return op("Reshape", op("Concat", *tapped, axis=1), op("Concat", batch, [-1], axis=0))

    def _embed(self, pixels: str) -> str:
        op, patch, width = self._graph.op, self._config["patch_size"], self._width
        kernel, bias = self._layer("embeddings.patch_embeddings.projection")
        batch, sides = op("Shape", pixels, end=1), op("Div", op("Shape", pixels, start=2), patch)
        grid = rows, columns = self._graph.ops("Split", 2, sides, num_outputs=2)
        patches = op("Reshape", pixels, op("Concat", batch, [3], rows, [patch], columns, [patch], axis=0))
        patches = op("Reshape", op("Transpose", patches, perm=[0, 2, 4, 1, 3, 5]), [0, -1, len(kernel)])

        table = self._weights["embeddings.position_embeddings"][0].astype(np.float32)
        side = round((len(table) - 1) ** 0.5)
        # Bicubic interpolation is linear, so resizing the identity gives its matrix along one axis.
        identity, sizes = np.eye(side, dtype=np.float32), (op("Concat", n, [side], axis=0) for n in grid)
        down, across = (op("Resize", identity, "", "", size, mode="cubic") for size in sizes)
        places = op("MatMul", down, self._rotated(table[1:] + bias).reshape(side, -1))
        places = op("Reshape", op("MatMul", across, op("Reshape", places, [-1, side, width])), [-1, width])
        tokens = op("Add", op("MatMul", patches, self._rotated(kernel)), places)
        first = self._rotated(self._weights["embeddings.cls_token"] + table[0])
        return op("Concat", op("Expand", first, op("Concat", batch, [1, 1], axis=0)), tokens, axis=1)

    def _block(self, tokens: str, prefix: str, batch: str, int8: bool) -> str:
        op, heads = self._graph.op, self._config["num_attention_heads"]
        head_width = self._width // heads

        def linear(
            inputs: str, weight: np.ndarray, bias: np.ndarray, after: Literal["norm", "attention", "gelu"]
        ) -> str:
            if int8:
                return add_int8_linear(self._graph, inputs, weight, bias, after)
            return op("Gemm", inputs, weight, bias)

        def after_norm(inputs: str, norm: str, weight: np.ndarray, bias: np.ndarray) -> str:
            gain, shift = self._layer(prefix + norm)
            weight, bias = self._rotated((gain * weight).T).T, bias + shift @ weight
            return linear(self._normed(inputs, self._config["layer_norm_eps"]), weight, bias, "norm")

        def before_scale(inputs: str, name: str, scale: str, after: Literal["attention", "gelu"]) -> str:
            (weight, bias), gain = self._layer(prefix + name), self._weights[f"{prefix}{scale}.lambda1"]
            return linear(inputs, self._rotated(weight * gain), self._rotated(bias * gain), after)

        query, key, value = (
            self._layer(f"{prefix}attention.attention.{n}") for n in ("query", "key", "value")
        )
        weight, bias = (
            np.hstack([q / head_width**0.5, k, v]) for q, k, v in zip(query, key, value, strict=True)
        )
        by_head = op("Concat", batch, [3 * heads, head_width], axis=0)
        projected = op("Reshape", after_norm(tokens, "norm1", weight, bias), by_head)
        queries, keys, values = self._graph.ops(
            "Split", 3, op("Transpose", projected, perm=[0, 2, 1, 3]), axis=1, num_outputs=3
        )
        attention = op("Softmax", op("MatMul", queries, op("Transpose", keys, perm=[0, 1, 3, 2])))
        attended = op("Transpose", op("MatMul", attention, values), perm=[0, 2, 1, 3])
        attended = op("Reshape", attended, [-1, self._width])
        tokens = op(
            "Add", tokens, before_scale(attended, "attention.output.dense", "layer_scale1", "attention")
        )

        widened = after_norm(tokens, "norm2", *self._layer(prefix + "mlp.fc1"))
        gate = op("Add", op("Erf", op("Div", widened, np.float32(2**0.5))), np.float32(1))
        activated = op("Mul", op("Mul", widened, gate), np.float32(0.5))
        return op("Add", tokens, before_scale(activated, "mlp.fc2", "layer_scale2", "gelu"))

    def _layer(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """A layer's weight as inputs x outputs (a norm's as a column), and its bias."""
        weight, bias = (self._weights[f"{name}.{part}"].astype(np.float32) for part in ("weight", "bias"))
        return weight[:, None] if weight.ndim == 1 else weight.reshape(len(weight), -1).T, bias

    def _normed(self, tokens: str, epsilon: float) -> str:
        gain, shift = np.ones(self._width, np.float32), np.zeros(self._width, np.float32)
        return self._graph.op("LayerNormalization", tokens, gain, shift, epsilon=epsilon)

    def _rotated(self, values: np.ndarray) -> np.ndarray:
        return values if self._rotation is None else values @ self._rotation
