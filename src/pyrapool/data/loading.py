"""From a sample, whatever its source, to its pixels."""

import os
from pathlib import Path
from threading import Lock

import numpy as np
from PIL.Image import Image

from pyrapool.core.errors import DataError
from pyrapool.core.sample import Region, Sample
from pyrapool.core.source import Decoded, Record
from pyrapool.data.decoding import decode_file
from pyrapool.data.decoding.pillow import from_pillow, has_more_pages, unread_tiff
from pyrapool.data.decoding.pixels import from_array
from pyrapool.data.ignoring import blank_out
from pyrapool.data.messages import naming
from pyrapool.data.recent import decode_shared

# A PIL image reads its file on first use, which two threads must not do at once.
_pillow_loading = Lock()


def as_sample(image: object) -> Sample:
    """A sample from a path, an array, a PIL image or a sample. Nothing is read yet."""
    if isinstance(image, Sample):
        return image
    if isinstance(image, str | os.PathLike):
        return Sample(Path(image), name=os.fspath(image))
    if isinstance(image, np.ndarray):
        return Sample(image)
    if isinstance(image, Image):
        return Sample(image, name=os.fsdecode(getattr(image, "filename", "")))
    if hasattr(image, "__array__"):
        return Sample(np.asarray(image))
    raise DataError(
        f"A value of type {type(image).__name__} is not an image. Give a path, a NumPy array or a PIL image."
    )


def load_sample(sample: Sample) -> tuple[np.ndarray, Region]:
    """The whole upright image, scaled as by `read_image`, and the sample's region clipped to it.

    The pixels are read-only: they may be the caller's own array, or shared with other regions.

    Raises:
        DataError: the image cannot be read, or no pixel of it is in the region.
    """
    image, region = load_decoded(sample)
    return image.pixels, region


def load_decoded(sample: Sample) -> tuple[Decoded, Region]:
    """`load_sample`, with what else the decoder found out."""
    # A listed name is relative to its list, so a message shows the path that was really tried.
    with naming(f"{sample.place}: {sample.source}" if sample.place else sample):
        pixels, has_more_pages = _decode(sample)
        pixels = pixels if sample.hidden is None else blank_out(pixels, sample.hidden)
        region = _clip(sample.region, width=pixels.shape[1], height=pixels.shape[0])
    pixels = pixels.view()
    pixels.flags.writeable = False
    return Decoded(pixels, has_more_pages), region


def _decode(sample: Sample) -> Decoded:
    source = sample.source
    if isinstance(source, str | os.PathLike):
        return (decode_file if sample.region is None else decode_shared)(Path(source), sample.planes)
    if isinstance(source, Decoded):
        return source
    if isinstance(source, np.ndarray):
        return Decoded(from_array(source))
    if isinstance(source, Record):
        return Decoded(from_array(source.read()))
    if (path := unread_tiff(source)) is not None:
        return decode_file(path, sample.planes)
    try:
        with _pillow_loading:
            source.load()
    except (OSError, ValueError, SyntaxError, AssertionError, AttributeError) as error:
        raise DataError(
            "this PIL image cannot be loaded: its file is closed or damaged. Give the path instead."
        ) from error
    return Decoded(from_pillow(source), has_more_pages(source))


def _clip(region: Region | None, width: int, height: int) -> Region:
    if region is None:
        return Region(0, 0, width, height)
    xmin, ymin, xmax, ymax = map(int, region)
    written = f"the region {xmin},{ymin},{xmax},{ymax}"
    if xmax <= xmin or ymax <= ymin:
        raise DataError(f"{written} is empty. Give xmin,ymin,xmax,ymax, each maximum above its minimum.")
    clipped = Region(max(xmin, 0), max(ymin, 0), min(xmax, width), min(ymax, height))
    if clipped.width < 1 or clipped.height < 1:
        raise DataError(
            f"{written} lies outside the image, which is {width} wide and {height} high. "
            "Give pixels of the upright image."
        )
    return clipped
