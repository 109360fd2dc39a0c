"""The screen: a cheap look at every pixel, which chooses the few windows that the backbone reads closely."""

from collections.abc import Callable
from functools import reduce

import numpy as np
import torch
from scipy.fft import dct
from torch import Tensor, nn
from torch.nn import functional

from pyrapool.methods.pretrained.inspection.geometry import box_mean, lattice, placed, sampled, sides
from pyrapool.methods.pretrained.inspection.mixture import Mixture
from pyrapool.methods.pretrained.inspection.pose import DARK

# The side of a cell in pixels, and that of the surroundings with which it is contrasted, in cells.
CELL, SURROUND = 8, 7
# A large image is screened in bands of this many rows of cells, so that no copy of it is needed.
BAND = 32

# Applies a function to a tensor's bands of so many rows, and joins the results; or to all of it at once.
Banded = Callable[[Callable[[Tensor], Tensor], Tensor, int], Tensor]


def in_bands(function: Callable[[Tensor], Tensor], values: Tensor, rows: int) -> Tensor:
    """The `Banded` that saves memory."""
    return torch.cat([function(band) for band in values.split(rows)])


def _transform() -> tuple[Tensor, Tensor]:
    """The 64 x 64 DCT of a cell, and the 64 x 9 means over three octaves in three directions."""
    basis, (down, across) = dct(np.eye(CELL), norm="ortho"), np.mgrid[:CELL, :CELL].reshape(2, -1)
    octaves = np.digitize(np.maximum(down, across), [1, 3, 5]) - 1
    bands = (3 * octaves + np.digitize(np.arctan2(down, across), [0.47, 1.1]))[:, None] == np.arange(9)
    return torch.tensor(np.kron(basis, basis)).float(), torch.tensor(bands / bands.sum(axis=0)).float()


DCT, BANDS = _transform()


def cell_features(image: Tensor, intensity: tuple[float, float], banded: Banded = in_bands) -> Tensor:
    """Describes each square of 2 x 2 cells of an H x W x channels image. Its edges fill up the last.

    Returns:
        15 x (rows - 1) x (columns - 1), in logarithms: the energy of nine bands of the DCT; the contrast of
        the square, and of its lightest and darkest cell, with their surroundings; two chromaticities; and the
        level of the surroundings. None depends on the exposure.
    """
    low, span = intensity[0], intensity[1] - intensity[0]

    def described(band: Tensor) -> Tensor:
        for axis in (0, 1):
            edge = band.narrow(axis, band.shape[axis] - 1, 1).repeat_interleave(CELL, axis)
            band = torch.cat([band, edge], axis).narrow(axis, 0, (band.shape[axis] + CELL - 1) // CELL * CELL)
        grey = (reduce(torch.add, band.unbind(2)) / (band.shape[2] * span))[None, None]
        blocks = functional.pixel_unshuffle(grey, CELL)[0].permute(1, 2, 0)
        colours = (box_mean(band, CELL, span) - low) / span
        return torch.cat([(blocks @ DCT).square_() @ BANDS, colours.expand(-1, -1, 3)], 2)

    cells = banded(described, image, BAND * CELL).permute(2, 0, 1)[None].contiguous()
    lacking = [each for length in cells.shape[:1:-1] for each in (0, torch.sym_max(2 - length, 0))]
    energies, colours = functional.pad(cells, lacking, "replicate").split([9, 3], 1)
    logs = (colours.clamp(min=0) + DARK).log()
    grey = logs.mean(1, keepdim=True)
    around = functional.avg_pool2d(grey, SURROUND, 1, SURROUND // 2, count_include_pad=False)
    relative = _of_squares(torch.add, energies / (2 * around).exp()) / 4
    steady = torch.cat([grey - around, logs[:, ::2] - grey, (around - grey.mean()) / 4], 1)
    extremes = _of_squares(torch.maximum, torch.cat([grey - around, around - grey], 1))
    # An eighth of the logarithm of an energy varies about as much as the other features do.
    return torch.cat([(relative + 1e-4).log() / 8, _of_squares(torch.add, steady) / 4, extremes], 1)[0]


def _of_squares(join: Callable[[Tensor, Tensor], Tensor], planes: Tensor) -> Tensor:
    """Joins each 2 x 2 square of ... x H x W `planes`. PyTorch's pooling takes twenty times as long."""
    pairs = join(planes[..., 1:], planes[..., :-1])
    return join(pairs[..., 1:, :], pairs[..., :-1, :])


class Screen(nn.Module):
    """Scores every square of cells against those of good parts, and picks the most suspicious places.

    Args:
        mixture: of the good parts' `cell_features`.
        usual: for a part, the score that each upright square has on good parts, and a very high one outside
            the outline; `None` for a surface.
        factor: the image is first reduced by this, if a smallest defect allows.
        windows: how many places are picked.
        side: of a window, in pixels of the reduced image.
    """

    expected: Tensor | None

    def __init__(
        self, mixture: Mixture, usual: np.ndarray | None, factor: int, windows: int, side: int
    ) -> None:
        super().__init__()
        self.mixture, self.usual, self.factor, self.windows, self.side = mixture, usual, factor, windows, side
        self.register_buffer("expected", None if usual is None else torch.tensor(usual))

    def scores(self, features: Tensor, pose: Tensor, banded: Banded = in_bands) -> Tensor:
        """Returns the map of distances. For a part it is upright, under a `pose` in the reduced image."""
        distances = banded(self.mixture, features.flatten(1).T, 2**13).view_as(features[:1])
        if self.expected is None:
            return distances[0]
        points = placed(pose[None], CELL * lattice(*self.expected.shape)) / CELL - 0.5
        return sampled(distances, points).view_as(self.expected)

    def forward(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        """Picks from a map of `scores`, each place outside the windows before it.

        Returns:
            The upright centres of the windows, in pixels of the reduced image; and two readings: the highest
            score in any window, and that of the most suspicious place for which no window was left.
        """
        points, flat = CELL * lattice(*scores.shape), scores.flatten()
        # A window stays within the image, where that is large enough.
        reach = ((CELL * (sides(scores) + 1) - self.side) / 2).clamp(min=0)
        (x, y), left = (
            points.T.contiguous(),
            flat if self.expected is None else flat - self.expected.flatten(),
        )
        centres, peaks = [], []
        for _ in range(self.windows):
            best = left.argmax()[None]
            centres.append(points[best].maximum(-reach).minimum(reach))
            peaks.append(flat[best])
            inside = (x - centres[-1][:, 0]).abs().maximum(
                (y - centres[-1][:, 1]).abs()
            ) < self.side / 2 - CELL / 2
            left = torch.where(inside, -100.0, left)
        return torch.cat(centres), torch.stack([torch.cat(peaks).max(), left.max().clamp(min=-10)])
