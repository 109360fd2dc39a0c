"""The size of an upright image, from its header."""

import re
from pathlib import Path

from PIL import Image, UnidentifiedImageError

from pyrapool.data.decoding import TIFF_SIGNATURES, decode_file
from pyrapool.data.decoding.pillow import FORMATS, orientation_of
from pyrapool.data.messages import open_regular

SIDEWAYS = (5, 6, 7, 8)
PNG_METADATA = re.compile(rb"eXIf|Raw profile type exif|XML:com.adobe.xmp")


def upright_size(path: Path) -> tuple[int, int] | None:
    """Width and height; `None` if the image cannot be read, which loading it will put into words."""
    try:
        width, height, orientation = read_header(path)
    except Exception:  # On damaged files the decoders raise nearly every type there is.
        return None
    return (height, width) if orientation in SIDEWAYS else (width, height)


def read_header(path: Path) -> tuple[int, int, object]:
    """Gives the width and height as stored, and the EXIF orientation."""
    with open_regular(path) as file:
        if file.peek(4).startswith(TIFF_SIGNATURES):
            from tifffile import TiffFile

            from pyrapool.data.decoding.plain_arrays import has_channels_last

            with TiffFile(file) as tiff:
                page = tiff.pages.first
                if has_channels_last(tiff):
                    return tiff.series[0].shape[-2], tiff.series[0].shape[-3], None
                return page.imagewidth, page.imagelength, page.tags.valueof("Orientation")
        try:
            image = Image.open(file, formats=FORMATS)
        except UnidentifiedImageError:
            height, width = decode_file(path).pixels.shape[:2]
            return width, height, None
        with image:
            # Pillow decodes a whole PNG to look for EXIF data, so it is asked only if there may be some.
            if image.format == "PNG" and not PNG_METADATA.search(path.read_bytes()):
                return *image.size, None
            return *image.size, orientation_of(image)
