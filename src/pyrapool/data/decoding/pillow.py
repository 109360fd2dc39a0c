"""The formats whose headers Pillow reads, and PIL images that are already in memory."""

import logging
import os
import re
import warnings
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from pyrapool.core.errors import DataError
from pyrapool.core.limits import MAX_PIXELS
from pyrapool.core.source import Decoded
from pyrapool.data.decoding.pixels import arrange, check_size, flatten, scale, too_large

FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "AVIF")
PNG_DEPTH_BYTE = 24
BAND_PIXELS = 2**17

# Pillow's limit is lower than ours, and can only be set for the whole process. It is raised, not lifted, so
# other code keeps a guard. Past it Pillow warns of an image that `check_size` then refuses.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
warnings.filterwarnings("ignore", f".* limit of {MAX_PIXELS} pixels", Image.DecompressionBombWarning)
# libpng remarks on sound files, such as every interlaced one.
logging.getLogger("imagecodecs").addHandler(logging.NullHandler())


def decode_common(file: BinaryIO, head: bytes) -> Decoded:
    """Decodes a file that starts with the bytes `head`."""
    try:
        image = Image.open(file, formats=FORMATS)
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise too_large("its size") from None
    except UnidentifiedImageError:
        raise DataError("not an image in a known format. Export it as PNG, JPEG or TIFF.") from None
    with image:
        check_size(*image.size)
        if image.format == "PNG" and _pillow_misreads(image, head[PNG_DEPTH_BYTE]):
            pixels = _png_by_libpng(image, file)
        elif image.format == "PPM" and image.mode in ("L", "I", "RGB") and image.tile[0][0] != "raw":
            pixels = _pnm_at_own_scale(image, file)
        else:
            pixels = from_pillow(image)
        return Decoded(pixels, has_more_pages(image))


def from_pillow(image: Image.Image) -> np.ndarray:
    """The upright pixels of a PIL image, which is loaded but not changed."""
    check_size(*image.size)
    # Loading comes first: it turns a TIFF upright, and drops the tag.
    image.load()
    orientation = orientation_of(image)
    if image.mode == "I" and image.format in ("PNG", "PPM"):
        pixels = scale(np.asarray(image).astype(np.uint16))
    elif image.mode.startswith(("I", "F")):
        pixels = scale(np.asarray(image))
    else:
        mode = "L" if image.mode in ("1", "L", "LA", "La") else "RGB"
        if image.has_transparency_data:
            pixels = flatten(scale(np.asarray(image.convert(mode + "A"))))
        else:
            pixels = _in_bands(image if image.mode == mode else image.convert(mode))
    return arrange(pixels, orientation)


def _in_bands(image: Image.Image) -> np.ndarray:
    """Scales an 8-bit image a few rows at a time. Pillow would make two more copies of the whole."""
    pixels = np.empty((image.height, image.width, len(image.getbands())), np.float32)
    rows = max(1, BAND_PIXELS // image.width)
    for top in range(0, image.height, rows):
        band = image.crop((0, top, image.width, min(top + rows, image.height)))
        pixels[top : top + rows] = scale(np.atleast_3d(np.asarray(band)))
    return pixels


def unread_tiff(image: Image.Image) -> Path | None:
    """The file of a TIFF that is opened but not yet loaded: Pillow scrambles some sideways and deep ones."""
    is_unread = isinstance(image, ImageFile.ImageFile) and image.format == "TIFF" and bool(image.tile)
    filename = getattr(image, "filename", "")
    return Path(os.fsdecode(filename)) if is_unread and filename and image.tell() == 0 else None


def orientation_of(image: Image.Image) -> object:
    try:
        return image.getexif().get(ExifTags.Base.Orientation)
    except SyntaxError:  # Viewers, too, show an image with unreadable EXIF data as it is stored.
        return None


def _pillow_misreads(png: Image.Image, depth: int) -> bool:
    """Pillow cuts 16-bit colour to 8 bits, and misses the transparent level of 2- and 4-bit grey."""
    return depth == 16 or (depth < 8 and png.mode == "L" and "transparency" in png.info)


def _png_by_libpng(image: Image.Image, file: BinaryIO) -> np.ndarray:
    from imagecodecs import png_decode

    file.seek(0)
    content = file.read()
    pixels = scale(png_decode(content))
    if pixels.shape[2:] in ((2,), (4,)):
        pixels = flatten(pixels)
    # Pillow decodes the whole image to look for EXIF data, so it is asked only if there may be some.
    return arrange(pixels, orientation_of(image) if b"eXIf" in content else None)


def _pnm_at_own_scale(image: ImageFile.ImageFile, file: BinaryIO) -> np.ndarray:
    """Pillow would round these to another full scale, in a Python loop, and colour to 8 bits."""
    codec, _, offset, arguments = image.tile[0]
    assert isinstance(arguments, tuple)
    full_scale = arguments[-1]
    shape = (image.height, image.width, len(image.getbands()))
    count = shape[0] * shape[1] * shape[2]
    file.seek(offset)
    if codec == "ppm_plain":
        stored = np.array(re.sub(rb"#.*", b"", file.read()).split()[:count], np.uint16)
    else:
        stored = np.frombuffer(file.read(), ">u2" if full_scale > 255 else "u1", count)
    return arrange(scale(stored.reshape(shape), full_scale))


def has_more_pages(image: Image.Image) -> bool:
    """Tells whether the image is the first of several pages or frames. One that the caller sought is not."""
    # The further images of a camera's MPO file are previews and depth maps, not pages.
    return image.format != "MPO" and getattr(image, "is_animated", False) and not image.tell()
