"""Linear layers in 8-bit integers, which need no calibration data.

Inputs are rounded to 0..255 and weights to -64..64. Without VNNI, x86 adds each pair of products in 16 bits,
and 2 x 255 x 64 is the most that does not saturate. So every processor computes the same integer sums.

The tensors are plain `uint8` and `int8`: PyTorch is removing its quantised dtypes and the API round them.
"""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor, nn
from torch.nn import functional

INPUT_LIMIT, WEIGHT_LIMIT = 255, 64
# A normalised input is clipped at this many standard deviations.
NORMALISED_RANGE = 4.0


def spreading_rotation(width: int) -> Tensor:
    """Returns an orthogonal width x width matrix that spreads each channel over all the others.

    A few of a transformer's channels are far larger than the rest, and would take most of the 8 bits. Once
    rotated, all are about normally distributed. The matrix is circulant, with a chirp as its spectrum. It
    maps the constant vector to itself, so it commutes with layer norm.
    """
    frequencies = torch.arange(width // 2 + 1, dtype=torch.float64)
    phases = torch.pi * frequencies**2 / width
    phases[-1] = 0  # The highest frequency of a real vector has no phase.
    row, channels = torch.fft.irfft(torch.exp(1j * phases), width), torch.arange(width)
    return row[(channels - channels[:, None]) % width].float()


class Int8Linear(nn.Module):
    """Computes `tokens @ weight.T + bias`, with both factors rounded. Each token is rounded by itself.

    Args:
        weight: outputs x inputs. Each output has a scale of its own.
        bias: outputs.
        normalised: the inputs are layer-normed and rotated, so one fixed range suits every token. Otherwise
            a token's range is from its least to its greatest value.

    Shape:
        - tokens: ... x inputs.
        - output: ... x outputs.
    """

    codes: Tensor
    scales: Tensor
    sums: Tensor
    bias: Tensor
    middle: Tensor

    def __init__(self, weight: Tensor, bias: Tensor, normalised: bool) -> None:
        super().__init__()
        scales = weight.abs().amax(1).clamp(min=1e-20) / WEIGHT_LIMIT
        codes = (weight / scales[:, None]).round().to(torch.int8)
        sums = scales * codes.sum(1)
        if normalised:
            scales, bias = scales * (2 * NORMALISED_RANGE / INPUT_LIMIT), bias - NORMALISED_RANGE * sums
        self.register_buffer("codes", codes.T.contiguous())
        self.register_buffer("scales", scales)
        self.register_buffer("sums", sums)
        self.register_buffer("bias", bias)
        self.register_buffer("middle", torch.tensor(INPUT_LIMIT / 2 + 0.5))
        self.normalised = normalised
        self.kernel = _onednn_kernel(codes, scales) if has_int8_kernel() else None

    def forward(self, tokens: Tensor) -> Tensor:
        # The conversion to integers rounds down, so half a step is added first.
        if self.normalised:
            levels = torch.add(self.middle, tokens, alpha=INPUT_LIMIT / (2 * NORMALISED_RANGE))
            return self._product(levels.clamp_(0, INPUT_LIMIT), self.bias)
        least = tokens.amin(-1, keepdim=True)
        step = (tokens.amax(-1, keepdim=True) - least).clamp_(min=1e-20) / INPUT_LIMIT
        product = self._product((tokens - least.sub(step, alpha=0.5)).mul_(step.reciprocal()), None)
        return product.mul_(step).add_(least * self.sums).add_(self.bias)

    def _product(self, levels: Tensor, bias: Tensor | None) -> Tensor:
        """Gives floor(levels) @ codes x scales + bias, for `levels` from 0 to under INPUT_LIMIT + 1."""
        # The second test is far slower than the first.
        if torch.compiler.is_compiling() and torch.onnx.is_in_onnx_export():
            shape = [*levels.shape[:-1], len(self.scales)]
            inputs = levels.to(torch.uint8), self.codes
            totals = torch.onnx.ops.symbolic("MatMulInteger", inputs, dtype=torch.int32, shape=shape).float()
        elif self.kernel is not None and levels.is_cpu:
            # PyTorch vectorises these two conversions, and not the direct one.
            return self.kernel(levels.to(torch.int16).to(torch.uint8), bias)
        else:
            totals = levels.floor() @ self.codes.float()
        return totals * self.scales if bias is None else totals * self.scales + bias


@cache
def has_int8_kernel() -> bool:
    """Tells whether this is x86, with a PyTorch whose oneDNN gets the most extreme integer product right.

    Elsewhere the same sums are computed in single precision, which gains no time.
    """
    if not torch.cpu.get_capabilities().get("avx2") or not hasattr(torch.ops.onednn, "qlinear_pointwise"):
        return False
    levels = torch.full((16, 64), INPUT_LIMIT, dtype=torch.uint8)
    codes = torch.tensor([[WEIGHT_LIMIT], [-WEIGHT_LIMIT]], dtype=torch.int8).repeat(8, 64)
    try:
        totals = _onednn_kernel(codes, torch.ones(16))(levels, None)
    except RuntimeError:  # The operator is not public, and its arguments may change.
        return False
    return torch.equal(totals, functional.linear(levels.float(), codes.float()))


def _onednn_kernel(codes: Tensor, scales: Tensor) -> Callable[[Tensor, Tensor | None], Tensor]:
    """The product with outputs x inputs `codes`, by the operator to which `torch.compile` lowers int8."""
    packed, zeros = torch.ops.onednn.qlinear_prepack(codes, None), torch.zeros(len(codes), dtype=torch.int64)
    return lambda levels, bias: torch.ops.onednn.qlinear_pointwise.default(
        levels, 1.0, 0, packed, scales, zeros, bias, 1.0, 0, torch.float32, "none", [], ""
    )
