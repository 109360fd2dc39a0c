"""Poses, and the pixels under them. Points are (x, y), and the first pixel spans 0 to 1.

A pose is the x and y of a part's centre in the frame, and its angle. Upright points are relative to that
centre, as the part would lie unturned. All is tensor arithmetic, so that the ONNX graph runs this very code.
"""

import torch
from torch import Tensor
from torch.nn import functional


def placed(poses: Tensor, points: Tensor) -> Tensor:
    """Returns where N x 2 upright `points` lie in the frame under ... x 3 `poses`, as ... x N x 2."""
    angles = poses[..., 2:].float()
    # Rounded, so that no last digit of a sine decides which pixels are read.
    cosine, sine = ((each * 2**14).round().to(poses.dtype) / 2**14 for each in (angles.cos(), angles.sin()))
    x, y = points.unbind(-1)
    return torch.stack([poses[..., :1] + cosine * x - sine * y, poses[..., 1:2] + sine * x + cosine * y], -1)


def upright(pose: Tensor, points: Tensor) -> Tensor:
    """Undoes `placed` for one pose."""
    return placed(functional.pad(-pose[2:], (2, 0)), points - pose[:2])


def lattice(rows: int, columns: int) -> Tensor:
    """Returns the (rows x columns) x 2 centres of unit cells, about the middle of them all."""
    down, across = (each - each[-1] / 2 for each in (torch.arange(rows), torch.arange(columns)))
    return torch.stack(torch.meshgrid(across, down, indexing="xy"), 2).flatten(0, 1)


def sides(planes: Tensor) -> Tensor:
    """Returns the width and the height of ... x H x W `planes`."""
    return torch.tensor([planes.shape[-1], planes.shape[-2]])


def sampled(planes: Tensor, points: Tensor) -> Tensor:
    """Returns the C x P x N bilinear samples of C x h x w `planes` at P x N x 2 points; 0 outside them."""
    grid = 2 * points.float() / sides(planes) - 1
    return functional.grid_sample(planes[None], grid[None], align_corners=False)[0]


def read_pixels(image: Tensor, points: Tensor) -> Tensor:
    """Returns the N x channels bilinear samples of H x W x channels at N x 2 points, repeating the edges.

    Unlike `sampled`, it gives the same bits in every runtime, which a backbone in int8 needs.
    """
    width, flat = image.shape[1], image.flatten(0, 1)
    steps = (16 * points - 7.5).floor().int()
    low, shares = steps // 16, (steps % 16 / 16)[..., None]
    last = torch.tensor([width - 1, image.shape[0] - 1], dtype=torch.int32)
    (left, top), (right, bottom) = (each.clamp(min=0).minimum(last).unbind(1) for each in (low, low + 1))

    def along(row: Tensor) -> Tensor:
        first = flat.index_select(0, row * width + left)
        return first + (flat.index_select(0, row * width + right) - first) * shares[:, 0]

    upper = along(top)
    return upper + (along(bottom) - upper) * shares[:, 1]


def box_mean(image: Tensor, factor: int, span: float) -> Tensor:
    """Returns the means of the whole `factor` x `factor` blocks of an H x W x channels image.

    Each sum is rounded to a 255th of the `span` of pixel values. That is exact for 8-bit images, and so
    undoes the error that depends on the order of the sum.
    """
    if factor == 1:
        return image
    height, width, channels = image.shape[0] // factor, image.shape[1] // factor, image.shape[2]
    rows = image[: height * factor, : width * factor].unflatten(0, (height, factor)).sum(1)
    sums = rows.view(height, width, factor * channels) @ (255 / span * torch.eye(channels)).repeat(factor, 1)
    return sums.round() * (span / 255 / factor**2)


def splatted(layer: Tensor, shares: Tensor, values: Tensor) -> Tensor:
    """Returns a map that is at least N `values` at N x 2 points, which are `shares` of its sides."""
    x, y = (shares * sides(layer)).long().clamp(min=0).minimum(sides(layer) - 1).unbind(1)
    return layer.flatten().scatter_reduce(0, y * layer.shape[1] + x, values, "amax").view_as(layer)
