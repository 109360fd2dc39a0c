"""Random crops of windows, in batches of one size."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pyrapool.methods.pretrained.detection.windows import Window


class Batch(NamedTuple):
    """B crops of S x S tokens, with the members of `Window`. Smaller windows are padded with zeros.

    Attributes:
        boxes: B x N x 4; rows beyond a crop's own are empty.
        sides: B x 2, the columns and rows of each that are not padding.
    """

    tokens: Tensor
    contrast: Tensor
    boxes: Tensor
    labels: Tensor
    cover: Tensor
    sides: Tensor


def random_batch(windows: Sequence[Window], side: int, random: np.random.Generator) -> Batch:
    """Cuts a crop of at most `side` x `side` tokens from each window, at a random place."""
    first, count = windows[0], len(windows)
    patch, most = first.contrast.shape[1] // first.tokens.shape[1], max(len(each.boxes) for each in windows)
    side = min(side, max(max(each.tokens.shape[1:]) for each in windows))
    batch = Batch(
        torch.zeros(count, len(first.tokens), side, side),
        torch.zeros(count, 3, side * patch, side * patch),
        torch.zeros(count, max(most, 1), 4),
        torch.zeros(count, max(most, 1), dtype=torch.int64),
        torch.zeros(count, len(first.cover), side * patch, side * patch, dtype=torch.uint8),
        torch.zeros(count, 2),
    )
    for row, window in enumerate(windows):
        height, width = np.minimum(window.tokens.shape[1:], side).tolist()
        left, top = _corner(window, np.array([width, height]), random)
        for name, unit in (("tokens", 1), ("contrast", patch), ("cover", patch)):
            part = getattr(window, name)[
                :, top * unit : (top + height) * unit, left * unit : (left + width) * unit
            ]
            getattr(batch, name)[row, :, : height * unit, : width * unit] = torch.from_numpy(part)
        batch.boxes[row, : len(window.boxes)] = torch.from_numpy(window.boxes - (left, top, left, top))
        batch.labels[row, : len(window.boxes)] = torch.from_numpy(window.labels)
        batch.sides[row] = torch.tensor([width, height])
    return batch


def _corner(window: Window, sides: np.ndarray, random: np.random.Generator) -> list[int]:
    """The left and top of a crop. Half of the crops hold a point of some object."""
    room = window.tokens.shape[:0:-1] - sides
    if not len(window.boxes) or random.random() < 0.5:
        return random.integers(room + 1).tolist()
    box = random.choice(window.boxes)
    corner = random.uniform(box[:2], box[2:]) - random.uniform(0.1, 0.9, 2) * sides
    return corner.round().astype(int).clip(0, room).tolist()
