"""A mask file as a map of values: class numbers, grey levels or colours."""

from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import Image

from pyrapool.data.decoding import TIFF_SIGNATURES, decode_file
from pyrapool.data.decoding.heic import is_heic
from pyrapool.data.decoding.pillow import orientation_of
from pyrapool.data.decoding.pixels import arrange
from pyrapool.data.messages import naming, open_regular

# A value is a number or, with this bit set, a colour as 0xRRGGBB. A grey colour is the number of its level.
COLOUR = 1 << 24
BLACK, WHITE = 0, 255
# What PASCAL VOC's palette shows for 255.
VOC_VOID = COLOUR | 0xE0E0C0
# A mask is blurred if, at this share of its changes of level, one pixel lies between its neighbours.
BLURRED_SHARE = 0.05


class Mask(NamedTuple):
    """What one mask file holds.

    Attributes:
        size: its width and height.
        areas: the number of pixels of each value.
        indices: the place of each colour in its palette, if it has one.
        is_blurred: whether its edges blend, as smooth resizing and JPEG make them. Its values are then
            mostly no classes.
        has_rim: whether white lies round its other classes.
    """

    path: Path
    size: tuple[int, int]
    areas: dict[int, int]
    indices: dict[int, int]
    is_blurred: bool
    has_rim: bool


def decode_mask(path: Path) -> tuple[np.ndarray, dict[int, int]]:
    """Returns the H x W values of an upright mask, and the palette index of each value that has one.

    Raises:
        DataError: the file cannot be read.
    """
    with naming(path):
        pixels = decode_file(path).pixels
    with open_regular(path) as file:
        if file.peek(4).startswith(TIFF_SIGNATURES):
            return as_values(pixels.clip(-1, COLOUR) * _tiff_scale(file, pixels)), {}
        if is_heic(file.peek(32)):
            return as_values(pixels * 255), {}
        with Image.open(file) as image:
            if image.mode == "P":
                values, indices = _from_palette(np.asarray(image), image.getpalette() or [])
            elif (
                image.mode in ("RGBA", "LA")
                and (rgba := np.asarray(image.convert("RGBA")))[..., 3].min() < 128
            ):
                values, indices = _from_layer(rgba), {}
            else:
                return as_values(pixels * (65535 if image.mode.startswith("I") else 255)), {}
            return arrange(values, orientation_of(image)), indices


def as_values(samples: np.ndarray) -> np.ndarray:
    """Returns one value for each pixel of H x W numbers or H x W x 3 colours. A negative number is white."""
    clipped = np.clip(samples, -1, COLOUR - 1, dtype=np.float32)
    whole = np.rint(clipped, out=clipped).astype(np.int32)
    if whole.ndim == 2:
        return whole if whole.min() >= 0 else np.where(whole < 0, WHITE, whole)
    red, green, blue = np.moveaxis(whole.clip(0, 255), 2, 0)
    return np.where((red == green) & (green == blue), red, COLOUR | red << 16 | green << 8 | blue)


def _tiff_scale(file: BinaryIO, pixels: np.ndarray) -> int:
    """Undoes the scaling of unsigned samples. Floats between whole numbers are shades."""
    from tifffile import TiffFile

    file.seek(0)
    with TiffFile(file) as tiff:
        page = tiff.pages.first
        if pixels.ndim == 3 or page.dtype is None or page.dtype.kind == "b":
            return 255
        if page.dtype.kind == "u":
            return 2**page.bitspersample - 1
    return 255 if (pixels % 1).any() else 1


def _from_palette(stored: np.ndarray, palette: list[int]) -> tuple[np.ndarray, dict[int, int]]:
    """The values are the colours, since programs reorder palettes; or the indices, if colours repeat."""
    colours = as_values(np.array([*palette, *[0] * 768][:768]).reshape(1, 256, 3))[0]
    indices = {int(colours[index]): int(index) for index in np.flatnonzero(np.bincount(stored.ravel()))}
    if len(indices) < len(np.unique(stored)):
        return stored.astype(np.int32), {}
    return colours[stored], indices if max(indices) >= COLOUR else {}


def _from_layer(rgba: np.ndarray) -> np.ndarray:
    """On a transparent layer, all that is painted is marked, in black too."""
    values = as_values(rgba[..., :3])
    return np.where(rgba[..., 3] < 128, BLACK, np.where(values == BLACK, WHITE, values))


def _levels(values: np.ndarray) -> np.ndarray:
    if values.max() < COLOUR:
        return values
    brightest = np.maximum(np.maximum(values >> 16 & 255, values >> 8 & 255), values & 255)
    return np.where(values < COLOUR, values, brightest)


def light_pixels(values: np.ndarray) -> np.ndarray:
    """Returns where a binary mask is marked: where it is nearer to the light beside it than to black."""
    from scipy.ndimage import maximum_filter

    levels = _levels(values)
    if (top := levels.max()) < WHITE / 4:  # These are the numbers of objects, and not shades.
        return levels > 0
    # A dim mark has no brighter one beside it. JPEG's noise stays below a quarter of the brightest.
    nearby = maximum_filter(levels, 9)
    return (2 * levels > nearby) & (4 * nearby > top)


def looks_like_mask(values: np.ndarray, needs_black: bool = True) -> bool:
    """Tells whether an image is black and one other value or, like a map of classes, a few flat areas."""
    rows = values[:: max(1, values.size // 250_000)]
    levels = _levels(rows)
    if needs_black and levels.min() > BLACK:
        return bool(levels.min() == WHITE)
    if ((rows == rows.min()) | (rows == rows.max())).all():
        return True
    # Sensor noise makes neighbours differ, even in the dark parts of a photograph.
    changes = np.diff(rows, prepend=-1) != 0
    if changes.mean() > 0.25:
        return False
    is_extreme = (levels <= 0.1 * levels.max()) | (levels >= 0.9 * levels.max())
    return bool(is_extreme.mean() > 0.9 or len(np.unique(rows[changes])) <= 64)


def summarise(path: Path, values: np.ndarray, indices: dict[int, int]) -> Mask:
    """Describes what `decode_mask` gave, from the runs of equal values along its rows."""
    flat = values.ravel()
    starts = np.append(0, np.flatnonzero(flat[1:] != flat[:-1]) + 1)
    runs, lengths = flat[starts], np.diff(starts, append=flat.size)
    distinct, which = np.unique(runs, return_inverse=True)
    areas = dict(zip(distinct.tolist(), np.bincount(which, lengths).astype(int).tolist(), strict=True))

    slopes = np.sign(np.diff(_levels(runs)))
    blends = np.count_nonzero((slopes[1:] * slopes[:-1] > 0) & (lengths[1:-1] == 1))
    is_blurred = len(areas) > 3 and blends > BLURRED_SHARE * len(slopes)

    is_white = np.isin(runs, [WHITE, VOC_VOID, *(value for value in indices if indices[value] == WHITE)])
    at = np.flatnonzero(~is_white[1:-1] & (runs[1:-1] != BLACK)) + 1
    has_rim = np.count_nonzero(is_white[at - 1]) + np.count_nonzero(is_white[at + 1]) > len(at)
    return Mask(path, (values.shape[1], values.shape[0]), areas, indices, bool(is_blurred), bool(has_rim))
