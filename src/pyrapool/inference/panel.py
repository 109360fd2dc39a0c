"""The panel under a drawn image: its verdict, a legend, and the nearest good part."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from pyrapool.inference.drawing import scaled_size
from pyrapool.inference.fonts import caption_font

# A narrower picture gets a margin, so that the text fits.
PANEL_WIDTH = 560
BACKGROUND, TEXT = "#16181d", "#e8eaee"
VERDICT_COLOURS = {"pass": "#30e070", "fail": "#ff6a60", "review": "#ffb000", None: TEXT}


def with_panel(
    image: Image.Image,
    verdict: str | None,
    summary: str,
    legend: Sequence[tuple[str, str]],
    nearest_good: np.ndarray | None,
) -> Image.Image:
    """Returns an image with a panel under it. Its own pixels keep their places.

    Args:
        image: in colour.
        verdict: gives the first line its colour.
        summary: is broken into lines at its commas.
        legend: colours, each with its meaning.
        nearest_good: h x w x 3 bytes, or `None`.
    """
    width = max(image.width, PANEL_WIDTH)
    texts = [" ".join(each.split()) for each in (*summary.split(", "), *(meaning for _, meaning in legend))]
    font, size = caption_font([*texts, "nearest good part"], width // 36)
    line = round(1.5 * size)
    height = line * (1 + max(len(texts), 6 * (nearest_good is not None)))
    whole = Image.new("RGB", (width, image.height + height), BACKGROUND)
    whole.paste(image)
    pen = ImageDraw.Draw(whole)
    swatches = [None] * (len(texts) - len(legend)) + [colour for colour, _ in legend]
    for number, (text, swatch) in enumerate(zip(texts, swatches, strict=True)):
        top = image.height + line // 2 + number * line
        if swatch:
            pen.rectangle((size, top + size // 4, 2 * size - 2, top + size), swatch)
        pen.text((size + line * bool(swatch), top), text, TEXT if number else VERDICT_COLOURS[verdict], font)
    if nearest_good is not None:
        good, room = Image.fromarray(nearest_good), (width // 3, height - 2 * line)
        scale = min(room[0] / good.width, room[1] / good.height)
        good = good.resize(scaled_size(good.size, scale))
        whole.paste(good, (width - size - good.width, image.height + line // 2))
        pen.text((width - size, whole.height - size // 2), "nearest good part", TEXT, font, anchor="rd")
    return whole
