"""From a sample to the pixels that the network reads."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pyrapool.core.sample import Region, Sample
from pyrapool.data import load_sample
from pyrapool.nn.description import Description

LUMA = (0.299, 0.587, 0.114)
# A quarter of an 8-bit step: a flatter image is not stretched any further.
MIN_DEVIATION = 1e-3
STRIP_ROWS = 256


class Framed(NamedTuple):
    """H x W x (1 or 3) `pixels`, showing `window` of the original, which may overhang it."""

    pixels: np.ndarray
    window: Region
    shrunk: bool


@dataclass(frozen=True, eq=False)
class Framing:
    """How large a view of each sample is taken, and on what scale its pixels are read.

    A view is never smaller than its region. It takes in the surrounding image as far as there is one,
    and is padded with its own mean beyond that.

    Attributes:
        each_picture: standardise each view by its own mean and deviation.
        mean, deviation: of the training views, on the scale that `intensity` sets.
    """

    intensity: tuple[float, float]
    min_side: int
    max_side: int | None
    margin: int
    each_picture: bool
    mean: float = 0.0
    deviation: float = 1.0

    def frame(self, sample: Sample, description: Description) -> Framed:
        """Cuts, normalises, pads and resizes a view; in colour only if both image and network have it."""
        image, region = load_sample(sample)
        shrunk = max(region.width, region.height) > (self.max_side or np.inf)
        window = self.window(torch.tensor(image.shape[:2]), torch.tensor(region), description)
        (top, left), (bottom, right), (height, width) = (pair.tolist() for pair in window)
        inside = _grey_if_colourless(image[max(top, 0) : bottom, max(left, 0) : right])
        # The view is the only copy that is made of a very large image: it is filled and normalised in place.
        channels = min(inside.shape[2], description.channels)
        pixels = torch.empty(bottom - top, right - left, channels, dtype=torch.float32)
        y, x = max(-top, 0), max(-left, 0)
        below, beside = y + inside.shape[0], x + inside.shape[1]
        real = pixels[y:below, x:beside]
        for row in range(0, len(inside), STRIP_ROWS):
            strip = torch.from_numpy(inside[row : row + STRIP_ROWS].astype(np.float32))
            real[row : row + STRIP_ROWS] = _in_channels(strip, channels)
        _, level = self.normalise(real, channels)
        pixels[:y] = pixels[below:] = pixels[:, :x] = pixels[:, beside:] = level
        if shrunk:
            pixels = resize(pixels.permute(2, 0, 1), height, width).permute(1, 2, 0)
        return Framed(pixels.numpy(), Region(left, top, right, bottom), shrunk)

    def normalise(self, pixels: Tensor, channels: int) -> tuple[Tensor, Tensor]:
        """Brings a view's real pixels to the scale of `intensity`, or standardises them by themselves.

        Like `window` and `standardise`, it is tensor arithmetic so that the ONNX graph runs this very code.

        Args:
            pixels: H x W x (1 or 3), float32. They are overwritten.
            channels: those of the network; with 1, colour becomes luminance.

        Returns:
            The H x W x C pixels, and their mean in each channel, with which the view is padded.
        """
        low, high = self.intensity
        pixels = _in_channels(pixels, channels).sub_(low).div_(high - low)
        # Means are taken row by row, since one long sum in single precision drifts.
        if self.each_picture:
            pixels = pixels.sub_(pixels.mean(1).mean())
            pixels = pixels.div_(pixels.square().mean(1).mean().sqrt().clamp(min=MIN_DEVIATION))
        return pixels, pixels.mean(1).mean(0)

    def standardise(self, pixels: Tensor) -> Tensor:
        """Standardises normalised pixels of any shape, in place, by the statistics of the training views."""
        return pixels.sub_(self.mean).div_(self.deviation)

    def tensor(self, pixels: np.ndarray, channels: int, in_place: bool = False) -> Tensor:
        """Turns a view's H x W x (1 or 3) pixels into the network's `channels` x H x W input."""
        own = torch.from_numpy(pixels if in_place else pixels.copy())
        return self.standardise(own).expand(-1, -1, channels).permute(2, 0, 1)

    def window(self, size: Tensor, region: Tensor, description: Description) -> tuple[Tensor, Tensor, Tensor]:
        """Places the view of a region (xmin, ymin, xmax, ymax) in an image of `size` (height, width).

        Returns:
            Three (y, x) pairs: where the view starts and stops in the image, and its lengths once scaled.
        """
        start, stop = region[:2].flip(0), region[2:].flip(0)
        longest = (stop - start).max()
        shown = longest.clamp(max=self.max_side) if self.max_side else longest
        grown = _scaled(stop - start, shown, longest).clamp(min=self.min_side)
        lengths = description.fitted(grown + 2 * self.margin)
        # Growth slides along the image's edge to find real pixels; the margin stays centred.
        real = torch.minimum(size, torch.maximum(stop - start, _scaled(grown, longest, shown)))
        first = torch.minimum((start + stop - real).clamp(min=0) // 2, size - real)
        whole = torch.maximum(real, _scaled(lengths, longest, shown))
        first = first - (whole - real) // 2
        return first, first + whole, lengths


def _in_channels(pixels: Tensor, channels: int) -> Tensor:
    """Gives the luminance of H x W x 3 pixels if only one channel is wanted, and otherwise the pixels."""
    return (pixels @ pixels.new_tensor(LUMA))[:, :, None] if pixels.shape[2] > channels else pixels


def _scaled(lengths: Tensor, numerator: Tensor, denominator: Tensor) -> Tensor:
    return (lengths * numerator + denominator // 2) // denominator


def resize(image: Tensor, height: int, width: int) -> Tensor:
    """Resizes a C x H x W image, by antialiased bicubic interpolation."""
    return functional.interpolate(image[None], (height, width), mode="bicubic", antialias=True)[0]


def _grey_if_colourless(pixels: np.ndarray) -> np.ndarray:
    pixels = np.atleast_3d(pixels)
    grey = all((pixels[:, :, 0] == pixels[:, :, channel]).all() for channel in range(1, pixels.shape[2]))
    return pixels[:, :, :1] if grey else pixels
