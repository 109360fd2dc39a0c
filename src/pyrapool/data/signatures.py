"""Small summaries of an image's content, by which its copies are recognised."""

from functools import cache, reduce
from typing import NamedTuple

import numpy as np
from PIL import Image

from pyrapool.solvers.sketch import fixed_signs

THUMBNAIL_SIDE = 128
# Model files hold signatures, so nothing that defines them may change.
SIGNATURE_BITS, SIGNATURE_SIDE = 512, 32
ORIENTATIONS = 8


class Summary(NamedTuple):
    """What is kept of an image while its copies are looked for.

    Attributes:
        thumbnail: its grey levels, at most `THUMBNAIL_SIDE` a side, stretched over the range of uint8.
        signatures: `ORIENTATIONS` x bytes: hashes of which exposure, size and compression change few bits.
        pixels: how many it has.
    """

    thumbnail: np.ndarray
    signatures: np.ndarray
    pixels: int


def oriented(image: np.ndarray, orientation: int) -> np.ndarray:
    """Returns a view of `image` (... x H x W) in one of its eight flips and quarter turns; 0 is as it is."""
    if orientation & 4:
        image = image.swapaxes(-1, -2)
    return image[..., :: -1 if orientation & 2 else 1, :: -1 if orientation & 1 else 1]


def summarise(pixels: np.ndarray) -> Summary:
    """Summarises H x W or H x W x 3 pixels. Of a large image, only some rows and columns are read."""
    step = max(1, min(pixels.shape[:2]) // 512)
    grey = Image.fromarray(
        reduce(np.add, np.atleast_3d(pixels[::step, ::step]).transpose(2, 0, 1), np.float32(0))
    )
    size = min(grey.width, THUMBNAIL_SIDE), min(grey.height, THUMBNAIL_SIDE)
    small = np.asarray(grey.resize(size, Image.Resampling.BICUBIC, reducing_gap=2))
    span = float(small.max()) - float(small.min())
    stretched = (small - small.min()) / span * 255 if 0 < span < np.inf else np.zeros_like(small)
    return Summary(np.rint(stretched).astype(np.uint8), _signatures(grey), pixels.shape[0] * pixels.shape[1])


def _signatures(grey: Image.Image) -> np.ndarray:
    """Takes the signs of fixed random projections of the image's Laplacian, in each orientation."""
    small = np.asarray(grey.resize((SIGNATURE_SIDE + 2,) * 2, Image.Resampling.BILINEAR))
    detail = 4 * small[1:-1, 1:-1] - small[:-2, 1:-1] - small[2:, 1:-1] - small[1:-1, :-2] - small[1:-1, 2:]
    # The root keeps one strong edge, which unrelated images may share, from outweighing all else.
    detail = np.copysign(np.sqrt(np.abs(detail)), detail)
    turned = np.array([oriented(detail, each).ravel() for each in range(ORIENTATIONS)])
    return np.packbits(turned @ _projections().T > 0, axis=1)


@cache
def _projections() -> np.ndarray:
    return fixed_signs((SIGNATURE_BITS, SIGNATURE_SIDE**2))
