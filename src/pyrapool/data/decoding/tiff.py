"""TIFF files, with the depth and the channels that cameras, scanners and microscopes put in them."""

import logging
import math
import re
from dataclasses import replace
from functools import partial
from typing import Any, BinaryIO

import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile

from pyrapool.core import limits
from pyrapool.core.errors import DataError
from pyrapool.core.source import Decoded, Planes
from pyrapool.data.decoding.pixels import arrange, check_size, flatten, scale
from pyrapool.data.decoding.plain_arrays import plain_axes
from pyrapool.data.decoding.stacks import Stack, check_complete, page_stack, project, series_stack

# How many samples make one colour, where that is not three. A page with more holds channels.
COLOUR_SAMPLES = {PHOTOMETRIC.MINISWHITE: 1, PHOTOMETRIC.MINISBLACK: 1, PHOTOMETRIC.SEPARATED: 4}
# The three kinds of series for which tifffile opens other files.
NO_COMPANIONS: dict[str, Any] = {"_multifile": False, "is_mmstack": False, "is_ndtiff": False}
OME_FILE_NAME = re.compile(r"""UUID\s+FileName=["']([^"']*)""")
ALPHAS = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)

# tifffile logs every odd tag. The damage that affects pixels is raised here as an error.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def decode_tiff(file: BinaryIO, planes: Planes, alone: bool) -> Decoded:
    """If `alone`, the other files that this one's metadata names are never opened."""
    with TiffFile(file, **(NO_COMPANIONS if alone else {})) as tiff:
        if not tiff.pages:
            raise EOFError("no page found")
        page = tiff.pages.first
        check_size(page.imagewidth, page.imagelength)
        _check_values(page.size)
        check_complete(page)
        _check_last_page(tiff)
        if (axes := plain_axes(tiff, planes)) or _is_described(tiff, alone):
            series = tiff.series[0]
            stack = replace(series_stack(series), axes=axes or series.axes)
            used = math.prod(map(stack.size, "ZYXCS"))
            has_more_pages = len(tiff.series) > 1 or series.size > used
        else:
            stack = page_stack(page)
            has_more_pages = any(not other.aspage().is_reduced for other in tiff.pages[1:3])
        check_size(stack.size("X"), stack.size("Y"))
        read = partial(_slice, stack, page, _chosen_channels(stack, page, planes.channels))
        pixels = project(read, stack.size("Z"), planes.projection)
        return Decoded(arrange(pixels, page.tags.valueof("Orientation")), has_more_pages)


def _is_described(tiff: TiffFile, alone: bool) -> bool:
    """Whether the file's metadata says that its first series has channels or slices."""
    if not (tiff.is_imagej or tiff.is_ome or tiff.is_shaped or tiff.is_lsm):
        return False
    series = tiff.series[0]
    # tifffile falls back on single pages when some of those that were announced are missing.
    if series.kind == "generic" and (tiff.imagej_metadata or {}).get("images", 1) > len(tiff.pages):
        raise EOFError("some of its planes are missing")
    if alone and series.kind != "ome" and len(set(OME_FILE_NAME.findall(tiff.ome_metadata or ""))) > 1:
        raise DataError("has planes in other files. Save them all as one TIFF.")
    return "C" in series.axes or "Z" in series.axes


def _chosen_channels(stack: Stack, page: Any, wanted: tuple[int, ...]) -> list[int]:
    """Counted from 0, with any alpha last."""
    count = stack.size("C") * stack.size("S")
    alpha = [count - 1] if stack.size("C") == 1 and _has_alpha(page) else []
    count -= len(alpha)
    colours = COLOUR_SAMPLES.get(page.photometric, 3) if stack.size("C") == 1 else 1
    if count > colours and wanted:
        if not all(1 <= channel <= count for channel in wanted):
            listed = ",".join(map(str, wanted))
            raise DataError(f"has {count} channels, too few for `--channels {listed}`. Choose among its own.")
        return [channel - 1 for channel in wanted] + alpha
    if count > max(colours, limits.MAX_CHANNELS):
        raise DataError(
            f"has {count} channels, and at most {limits.MAX_CHANNELS} can be used. "
            "Train with those that matter, such as `--channels 1,2,4`, "
            "or save a copy with only them (ImageJ: Image > Color > Arrange Channels)."
        )
    return list(range(count)) + alpha


def _slice(stack: Stack, page: Any, channels: list[int], z: int) -> np.ndarray:
    stored = stack.read(z, channels)
    # The lookup tables of stains are for display, and are not applied.
    return scale(stored, 2**page.bitspersample - 1) if stack.size("C") > 1 else _colours(stored, page)


def _colours(stored: np.ndarray, page: Any) -> np.ndarray:
    """Grey or RGB, from the H x W x C samples of one page."""
    photometric = page.photometric
    bits = page.bitspersample
    # Packed colour, such as 5-6-5, has a tuple of depths, and arrives scaled to its type.
    pixels = scale(stored, 2**bits - 1 if isinstance(bits, int) else None)
    colour, alpha = (pixels[..., :-1], pixels[..., -1:]) if _has_alpha(page) else (pixels, None)
    if photometric == PHOTOMETRIC.MINISWHITE:
        colour = 1 - colour if stored.dtype.kind in "ub" else colour
    elif photometric == PHOTOMETRIC.PALETTE:
        # Some writers fill the 16-bit colour map with 8-bit values.
        palette = scale(page.colormap.T, 255 if page.colormap.max() < 256 else 65535)
        colour = palette[stored[..., 0].astype(np.uint16)]
    elif photometric == PHOTOMETRIC.SEPARATED and colour.shape[2] == 4:
        colour = (1 - colour[..., :3]) * (1 - colour[..., 3:])
    elif photometric == PHOTOMETRIC.YCBCR and page.compression in (COMPRESSION.JPEG, COMPRESSION.OJPEG):
        pass  # The JPEG decoder gives RGB.
    elif photometric not in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB):
        space = getattr(photometric, "name", photometric)
        raise DataError(f"its colour space, {space}, is not supported. Export it as RGB or grey.")
    if alpha is None:
        return colour
    return flatten(np.dstack([colour, alpha]), page.extrasamples[-1] == EXTRASAMPLE.ASSOCALPHA)


def _has_alpha(page: Any) -> bool:
    return bool(page.extrasamples) and page.extrasamples[-1] in ALPHAS


def _check_last_page(tiff: TiffFile) -> None:
    """tifffile stops quietly at a page that lies past the end of the file, and it may hold a stain."""
    if (link := tiff.pages.next_page_offset) is None:
        return
    tiff.filehandle.seek(link)
    following = int.from_bytes(
        tiff.filehandle.read(tiff.tiff.offsetsize), "little" if tiff.byteorder == "<" else "big"
    )
    if following >= tiff.filehandle.size:
        raise EOFError("the file ends before its last page")


def _check_values(count: int) -> None:
    if count > limits.MAX_PAGE_VALUES:
        raise DataError(
            f"one page holds {count:,} values, past the limit of {limits.MAX_PAGE_VALUES:,}. "
            "Save it with a page for each channel and slice."
        )
