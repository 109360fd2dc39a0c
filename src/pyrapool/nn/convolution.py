"""Convolution and max subsampling as one operation, for the large filters of a first layer.

Forward, strips of rows are convolved in the Hartley domain (a real-valued Fourier transform, applied down
the columns as a matrix product), and subsampled while still in the cache. A 16 x 16 filter then costs
91 multiplications an output in place of 256. Backward, only the winner of each window carries gradient.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional

from pyrapool.nn.kernel import is_traced

# Below this filter side, or above this many input channels, the library's convolution is as quick.
MIN_FUSED_SIDE = 9
MAX_FUSED_CHANNELS = 4
STRIP_ROWS = 20


class PooledConv2d(nn.Conv2d):
    """`Conv2d` without padding, then `max_pool2d(subsampling)`.

    On a CPU, with large filters over images that need no gradient themselves, the full-size maps are
    never stored. The result is then within about 1e-5 of `conv2d` in single precision, and has no second
    derivative. Anywhere else it runs as those two plain operations.

    Args:
        channels, maps: the numbers of input and output channels.
        size, stride: the side of the filters, and their step.
        subsampling: the side of the max-pooling window; 1 for none.

    Shape:
        - input: B x channels x H x W.
        - output: B x maps x H' x W', with H' = ((H - size) // stride + 1) // subsampling.
    """

    def __init__(self, channels: int, maps: int, size: int, stride: int = 1, subsampling: int = 1) -> None:
        super().__init__(channels, maps, size, stride)
        self.subsampling = subsampling
        self.fusable = (
            subsampling > 1 and stride == 1 and size >= MIN_FUSED_SIDE and channels <= MAX_FUSED_CHANNELS
        )

    def forward(self, input: Tensor) -> Tensor:
        if self.fusable and not is_traced() and self._suits(input):
            return _PooledConvolution.apply(input, self.weight, self.bias, self.subsampling)
        # The weights' layout decides the output's even for one channel, where the input's is ambiguous.
        weight = self.weight.to(memory_format=torch.channels_last)
        maps = functional.conv2d(input, weight, self.bias, self.stride)
        return functional.max_pool2d(maps, self.subsampling) if self.subsampling > 1 else maps

    def _suits(self, images: Tensor) -> bool:
        return (
            images.is_cpu
            and images.dim() == 4
            and min(images.shape[2:]) >= self.kernel_size[0] + self.subsampling - 1
            and images.dtype in (torch.float32, torch.float64)
            and not images.requires_grad
            and not torch.is_autocast_enabled("cpu")
        )

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, subsampling={self.subsampling}"


class _PooledConvolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, images: Tensor, weight: Tensor, bias: Tensor, window: int) -> Tensor:
        maps, _, size, _ = weight.shape
        rows, columns = ((side - size + 1) // window for side in images.shape[2:])
        width = columns * window
        images = images[:, :, : rows * window + size - 1, : width + size - 1]
        rows_a_strip = min(rows, max(1, STRIP_ROWS // window))
        height = rows_a_strip * window
        length = height + size - 1

        # With X = H x for the Hartley matrix H[f, i] = cos(a) + sin(a), a = 2 pi f i / length, the
        # correlation of x with w has the transform X[f] sum(w cos(a)) - X[-f] sum(w sin(a)).
        steps = torch.arange(length, dtype=torch.float64)
        angles = torch.outer(steps, steps) * (2 * torch.pi / length)
        cos, sin = angles.cos().to(weight), angles.sin().to(weight)
        transform = torch.stack([cos + sin, cos - sin], dim=1).flatten(0, 1)
        inverse = (cos + sin)[:height] / length
        waves = torch.stack([cos, -sin], dim=1)[:, :, :size]
        spectra = torch.einsum("fpi,mcij->fpcjm", waves, weight).reshape(length, -1, maps)

        padded = functional.pad(images, (0, 0, 0, -rows % rows_a_strip * window)).transpose(1, 2)
        maxima = weight.new_empty(len(images), rows, columns, maps)
        winners = torch.empty(maxima.shape, dtype=torch.int32)
        for number, image in enumerate(padded):
            for row in range(0, rows, rows_a_strip):
                strip = transform @ image[row * window : row * window + length].flatten(1)
                shifted = strip.view(length, -1, width + size - 1).unfold(2, width, 1).flatten(1, 2)
                responses = inverse @ torch.bmm(shifted.transpose(1, 2), spectra).flatten(1)
                best, where = functional.max_pool2d(
                    responses.view(1, height, width, maps).permute(0, 3, 1, 2), window, return_indices=True
                )
                done = slice(row, row + rows_a_strip)
                torch.add(best[0].permute(1, 2, 0)[: rows - row], bias, out=maxima[number, done])
                winners[number, done] = where[0].permute(1, 2, 0)[: rows - row] + row * window * width
        ctx.size = size
        ctx.save_for_backward(images, winners)
        return maxima.permute(0, 3, 1, 2)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        images, winners = ctx.saved_tensors
        size, maps, channels = ctx.size, gradient.shape[1], images.shape[1]
        width = images.shape[3] - size + 1
        starts = torch.arange(maps, dtype=torch.int32) * (gradient.shape[2] * gradient.shape[3])
        total = gradient.new_zeros(size, maps, channels * size)
        for image, won, share in zip(images, winners, gradient, strict=True):
            # A map's gradient is the weighted sum of its winning patches, taken a filter row at a time.
            # Row y width + x of `runs` holds the `size` pixels from (x, y) rightwards.
            runs = image.unfold(2, size, 1).permute(1, 2, 0, 3).reshape(-1, channels * size).contiguous()
            won, share = won.flatten(0, 1).T.flatten(), share.permute(1, 2, 0).flatten(0, 1).T.flatten()
            for row in range(size):
                total[row] += functional.embedding_bag(
                    won, runs[row * width :], starts, mode="sum", per_sample_weights=share
                )
        for_weight = total.view(size, maps, channels, size).permute(1, 2, 0, 3)
        return None, for_weight, gradient.sum((0, 2, 3)), None
