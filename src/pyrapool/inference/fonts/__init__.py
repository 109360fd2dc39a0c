"""The font of captions, which must spell a class's name in any script, on a machine with no fonts."""

import lzma
from collections.abc import Iterable
from functools import cache
from importlib.resources import files
from io import BytesIO

from PIL import ImageFont

# GNU Unifont is drawn on a grid of this many pixels, below which its strokes run together.
UNIFONT_GRID = 16


def caption_font(texts: Iterable[str], size: int) -> tuple[ImageFont.FreeTypeFont | ImageFont.ImageFont, int]:
    """Returns a font that has the characters of `texts`, and its height in pixels, which is near `size`."""
    if all(map(str.isascii, texts)):
        return ImageFont.load_default(size), size
    size = max(size, UNIFONT_GRID)
    return ImageFont.truetype(BytesIO(_unifont()), size), size


@cache
def _unifont() -> bytes:
    return lzma.decompress(files(__name__).joinpath("unifont.otf.xz").read_bytes())
