"""What the browser shows of an image of any size and depth: a thumbnail, a region or a pixel."""

from io import BytesIO
from threading import BoundedSemaphore
from typing import Any

import numpy as np
from PIL import Image

from pyrapool.core.run import Run
from pyrapool.core.sample import Region, Sample
from pyrapool.data import load_sample
from pyrapool.features.intensity import round_range
from pyrapool.inference.attribution import photograph
from pyrapool.inference.drawing import png
from pyrapool.workbench.folder import Folder

THUMBNAIL_SIDE = 320
# With more contrast, this share of the pixels in view becomes black, and as many white.
CLIPPED = 0.005
# A region that covers any image. Samples with a region share their decoded pixels, so panning is quick.
WHOLE = Region(0, 0, 2**31, 2**31)


class Pictures:
    """Draws the images of a folder. Only a few are decoded at once, since one may take a gigabyte."""

    def __init__(self, folder: Folder, run: Run) -> None:
        self._folder, self._run, self._turns = folder, run, BoundedSemaphore(min(run.threads, 3))

    def thumbnail(self, name: str) -> bytes:
        """Gives a small JPEG, which the feature cache keeps."""

        def draw() -> bytes:
            with self._turns:
                pixels, whole = load_sample(self._folder.sample(name))
                small = _shown(pixels, whole, THUMBNAIL_SIDE, _shades(pixels))
                small.save(content := BytesIO(), "JPEG", quality=88)
                return content.getvalue()

        return self._run.cache.fetch(self._folder.cache_key(name, ("thumbnail", THUMBNAIL_SIDE)), draw)

    def facts(self, name: str, x: int, y: int) -> dict[str, Any]:
        """Gives the image's width and height, and the values of one pixel as the file stores them."""
        with self._turns:
            pixels, _ = self._load(name, WHOLE)
        (height, width), scale = pixels.shape[:2], _full_scale(pixels)
        values = np.atleast_1d(pixels[min(y, height - 1), min(x, width - 1)])
        return {
            "width": width,
            "height": height,
            "values": (np.round(values * scale) if scale else values).tolist(),
        }

    def region(self, name: str, region: Region, side: int, contrast: bool) -> bytes:
        """Gives a PNG of a region, pixel for pixel unless it is longer than `side`.

        With `contrast`, the grey levels are spread over the values in that region, at their full depth.
        """
        with self._turns:
            pixels, region = self._load(name, region)
            shades = _shades(pixels)
            if contrast:
                low, high = np.quantile(_some(region.cut(pixels)), (CLIPPED, 1 - CLIPPED)).tolist()
                shades = (low, high) if high > low else shades
            return png(_shown(pixels, region, side, shades))

    def _load(self, name: str, region: Region) -> tuple[np.ndarray, Region]:
        sample = self._folder.sample(name)
        return load_sample(Sample(sample.source, region, name=name, planes=sample.planes))


def _some(pixels: np.ndarray, side: int = 1000) -> np.ndarray:
    """Gives a regular sample of at most `side` x `side` pixels."""
    return pixels[:: 1 + pixels.shape[0] // side, :: 1 + pixels.shape[1] // side]


def _full_scale(pixels: np.ndarray) -> int | None:
    """Gives what the decoder divided whole numbers by, if these pixels are such fractions."""
    some = _some(pixels, 100).astype(np.float64)
    for scale in (2**8 - 1, 2**12 - 1, 2**16 - 1):
        if np.allclose(some * scale, np.round(some * scale).clip(0, scale), rtol=0, atol=scale * 2e-7):
            return scale
    return None


def _shades(pixels: np.ndarray) -> tuple[float, float]:
    """Gives the values of black and white: an 8-bit image's own, or else a round range about its values."""
    low, high = float(_some(pixels).min()), float(_some(pixels).max())
    return (0.0, 1.0) if high == low or _full_scale(pixels) == 255 else round_range(low, high)


def _shown(pixels: np.ndarray, region: Region, side: int, shades: tuple[float, float]) -> Image.Image:
    return photograph(pixels, region, shades, side if max(region.width, region.height) > side else None)
