"""Findings as outlines and captions over an image."""

from collections.abc import Iterable, Sequence
from io import BytesIO
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw
from scipy.ndimage import maximum_filter

from pyrapool.core.sample import Region
from pyrapool.inference.findings import ANOMALY, Finding
from pyrapool.inference.fonts import caption_font

# A larger image is drawn at this size.
MAX_SIDE = 4096
# More captions than this would hide the image, so only the first marks have one.
CAPTIONS = 30
RED, AMBER, BLUE, GREEN = "#ff3b30", "#ffb000", "#30b4ff", "#30e070"


class Mark(NamedTuple):
    """One thing to draw: the outline of its `mask` if it has one, and else its `box`."""

    box: Sequence[float]
    mask: np.ndarray | None
    caption: str
    colour: str


def photograph(
    pixels: np.ndarray, region: Region, shades: tuple[float, float], side: int | None
) -> Image.Image:
    """A region in 8-bit colour, scaled to `side` pixels on its longer side if that is given."""
    step = max(1, max(region.width, region.height) // (4 * side)) if side else 1
    part, (black, white) = region.cut(pixels)[::step, ::step], shades
    image, rows = Image.new("RGB", part.shape[1::-1]), 1 + 2**22 // part.shape[1]
    for top in range(0, len(part), rows):
        band = (part[top : top + rows].clip(black, white) - black) * (255 / (white - black))
        image.paste(Image.fromarray(band.round().astype(np.uint8)), (0, top))
    return image.resize(scaled_size(image.size, side / max(image.size))) if side else image


def scaled_size(size: tuple[int, int], scale: float) -> tuple[int, int]:
    """Multiplies a width and a height, and leaves each at least one pixel."""
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def size_in_words(finding: Finding) -> str:
    """Gives a finding's length with its unit, such as "3.1 mm". A rough one is "about" so long."""
    millimetres = finding.length_mm
    size = (
        f"{finding.length:.0f} px"
        if millimetres is None
        else f"{float(f'{millimetres:.{2 + (millimetres >= 10)}g}'):g} mm"
    )
    return f"about {size}" if finding.sized_by == "map" else size


def finding_marks(findings: Iterable[Finding], reason: str | None = None) -> list[Mark]:
    """Returns red marks; amber for a rough finding, and blue for one that the rules excuse.

    One of no known class is captioned with the part's `reason`, if that says more than "defect".
    """
    unnamed = reason if reason in ("missing", "colour", "size", "position") else ANOMALY
    return [
        Mark(
            each.box,
            each.mask,
            f"{each.zone}: " * bool(each.zone)
            + f"{unnamed if each.label == ANOMALY else each.label} {size_in_words(each)}",
            BLUE if each.excused else AMBER if each.sized_by == "map" else RED,
        )
        for each in findings
    ]


def finding_legend(findings: Iterable[Finding]) -> list[tuple[str, str]]:
    """Returns each colour in which these findings are drawn, with its meaning."""
    meanings = {RED: "a finding", AMBER: "unlike the good parts", BLUE: "allowed by the rules"}
    used = {mark.colour for mark in finding_marks(findings)}
    return [(colour, meaning) for colour, meaning in meanings.items() if colour in used]


def draw_findings(
    pixels: np.ndarray,
    shades: tuple[float, float],
    findings: Iterable[Finding],
    least_side: int = 0,
    reason: str | None = None,
) -> Image.Image:
    """Returns the image with its findings, at its own size if that is from `least_side` to `MAX_SIDE`.

    `shades` are the pixel values that are shown as black and white.
    """
    whole = Region(0, 0, *pixels.shape[1::-1])
    side = int(np.clip(max(whole), least_side, MAX_SIDE))
    image = photograph(pixels, whole, shades, None if side == max(whole) else side)
    layer = overlay(finding_marks(findings, reason), (whole.width, whole.height), image.size)
    image.paste(layer, mask=layer)
    return image


def overlay(
    marks: Sequence[Mark], size: tuple[int, int], shown: tuple[int, int], caption: float = 1 / 36
) -> Image.Image:
    """Draws marks on a transparent layer of the width and height `shown`, for an image of `size`.

    `caption` is the height of the text, as a share of the longer side. The lines' width follows from it.
    """
    layer, scale = Image.new("RGBA", shown), np.tile(np.divide(shown, size), 2)
    pen, stroke = ImageDraw.Draw(layer), max(1, round(caption * max(shown) / 10))
    boxes = []
    for mark in marks:
        scaled = scale * mark.box
        box = Region(*np.append(np.floor(scaled[:2]), np.ceil(scaled[2:])).astype(int).tolist())
        boxes.append(around := Region(*np.add(box, 2 * stroke * np.array([-1, -1, 1, 1])).tolist()))
        if mark.mask is None:
            corners = np.add(box, (-stroke, -stroke, stroke - 1, stroke - 1)).tolist()
            pen.rectangle(corners, None, mark.colour, stroke)
        else:
            layer.paste(mark.colour, around, _outline(mark.mask, box, stroke))
    _write_captions(pen, marks[:CAPTIONS], boxes, shown, max(10, round(caption * max(shown))))
    return layer


def png(image: Image.Image) -> bytes:
    """Encodes an image, quickly rather than tightly."""
    image.save(content := BytesIO(), "PNG", compress_level=3)
    return content.getvalue()


def _outline(mask: np.ndarray, box: Region, stroke: int) -> Image.Image:
    """A line round a mask that is scaled to `box`: a stroke away, so that a thin crack stays in sight."""
    shape = Image.fromarray(mask).convert("L").resize((box.width, box.height), Image.Resampling.BOX)
    padded = np.pad(np.asarray(shape) > 0, 2 * stroke)
    inner, outer = (maximum_filter(padded, 2 * reach + 1) for reach in (stroke, 2 * stroke))
    return Image.fromarray(outer & ~inner)


def _write_captions(
    pen: ImageDraw.ImageDraw,
    marks: Sequence[Mark],
    boxes: Sequence[Sequence[int]],
    shown: tuple[int, int],
    size: int,
) -> None:
    """Puts each above its mark, below it, or inside a tall one. None may cover an earlier caption."""
    font, size = caption_font((mark.caption for mark in marks), size)
    taken: list[tuple[float, ...]] = []
    for mark, (left, top, right, bottom) in zip(marks, boxes, strict=False):
        if not (text := " ".join(mark.caption.split())):
            continue
        width, height = font.getlength(f" {text} "), 1.2 * size
        inside = [(max(top, 0), 0)] * (bottom - top > 3 * height)
        for y, row in [(top - height - 2, 0), (bottom, -1), *inside]:
            # A slanted crack's box is mostly empty, so the caption goes to the end of the crack itself.
            along = 0 if mark.mask is None else mark.mask[row].argmax() / mark.mask.shape[1]
            x = max(0, min(left + along * (right - left - width), shown[0] - width))
            place = (x, y, x + width, y + height + 1)
            covers = any(x < x1 and x0 < place[2] and y < y1 and y0 < place[3] for x0, y0, x1, y1 in taken)
            if y >= 0 and place[3] <= shown[1] and not covers:
                pen.rectangle(place, (0, 0, 0, 190))
                pen.text((x, y), f" {text}", mark.colour, font)
                taken.append(place)
                break
