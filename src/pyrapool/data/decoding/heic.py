"""HEIC and HEIF files, through the optional pillow-heif."""

from typing import BinaryIO

import numpy as np

from pyrapool.core.errors import DataError
from pyrapool.core.extras import how_to_install
from pyrapool.core.source import Decoded
from pyrapool.data.decoding.pixels import arrange, check_size, flatten, scale

BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")


def is_heic(head: bytes) -> bool:
    """Tells whether a file that starts with these bytes is HEIC or HEIF."""
    return head[4:8] == b"ftyp" and head[8:12] in BRANDS and b"avif" not in head[:32]


def decode_heic(file: BinaryIO) -> Decoded:
    """The primary image, which libheif turns upright itself."""
    try:
        from pillow_heif import open_heif
    except ImportError:
        raise DataError(f"HEIC images need an extra. {how_to_install('heic')}") from None
    heif = open_heif(file, convert_hdr_to_8bit=False, hdr_to_16bit=False)
    check_size(*heif.size)
    pixels = scale(np.asarray(heif), 2 ** heif.info["bit_depth"] - 1)
    if heif.has_alpha:
        pixels = flatten(pixels, heif.premultiplied_alpha)
    return Decoded(arrange(pixels), len(heif) > 1)
