"""The demo's parts: surfaces made of scikit-image's texture photographs (CC0), with flaws drawn on them."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw
from scipy.ndimage import gaussian_filter

from pyrapool.data.textures import write_own, write_own_image

SIDE, MM_PER_PIXEL = 224, 0.05
RULES = "label,ignore_below,max_count\ncrack,,0\npit,0.6 mm,0\n"
# Flaws are drawn this many times as large, and reduced, for smooth edges.
SUPERSAMPLING = 4

# The kind and the length in pixels of each flaw of each part. No training part has a stain.
Plan = list[list[tuple[str, int]]]
GOOD: Plan = [[]] * 19
MARKED: Plan = [
    *([("crack", length), ("pit", size)] for length, size in ((50, 16), (80, 8), (110, 20), (65, 10))),
    *([("crack", length), ("crack", 40)] for length in (70, 100)),
    *([("pit", size), ("pit", 9)] for size in (13, 22)),
]
NEW: Plan = [
    [],
    [("crack", 62), ("crack", 40)],
    [("pit", 8)],
    [("pit", 20)],
    [("crack", 110), ("pit", 9)],
    [("stain", 44)],
    [],
    [],
]


class Flaw(NamedTuple):
    """One drawn flaw: its kind, its length in pixels, and its SIDE x SIDE mask."""

    label: str
    length: int
    mask: np.ndarray


def draw_parts(plan: Plan, seed: int) -> Iterator[tuple[np.ndarray, list[Flaw]]]:
    """Yields the 8-bit pixels of each part of a plan, and its flaws, which lie in opposite halves."""
    from skimage import data

    random, photographs = np.random.default_rng(seed), (data.gravel(), data.grass(), data.gravel())
    for number, flaws in enumerate(plan):
        # Three turned crops on top of each other look like a casting, and no two parts are alike.
        layers = [_turned_crop(photograph, random) for photograph in photographs]
        surface = 150 + 0.9 * (np.mean(layers, axis=0) - np.mean(layers))
        # A few parts then have cracks in every direction.
        drawn, turn = [], seed + number * 7 * np.pi / 6
        for place, (label, length) in enumerate(flaws):
            angle = turn + np.pi * place
            cover = _cover(label, length, SIDE / 2 + SIDE / 5 * _unit(angle), angle + np.pi / 2, random)
            surface += 70 * gaussian_filter(cover, 3) if label == "stain" else -0.6 * cover * surface
            drawn.append(Flaw(label, length, cover > 0.5))
        yield surface.clip(0, 255).astype(np.uint8), drawn


def write_parts(folder: Path) -> dict[str, list[Flaw]]:
    """Writes good/, marked/ and new/, their masks, the tables train.csv and new.csv, and rules.csv.

    Returns:
        The flaws of each part in new/, by its file's name.
    """
    tables, truth = {name: ["path,label,mask"] for name in ("train", "new")}, {}
    for seed, (subfolder, plan) in enumerate({"good": GOOD, "marked": MARKED, "new": NEW}.items()):
        rows = tables["new" if subfolder == "new" else "train"]
        for number, (pixels, flaws) in enumerate(draw_parts(plan, seed), 1):
            write_own_image(folder / (path := f"{subfolder}/part-{number}.png"), pixels)
            rows += [f"{path},good,"] * (not flaws)
            for label in sorted({flaw.label for flaw in flaws}):
                mask = np.any([flaw.mask for flaw in flaws if flaw.label == label], axis=0)
                write_own_image(folder / (name := f"masks/{subfolder}-{number}-{label}.png"), mask)
                rows.append(f"{path},{label},{name}")
            if subfolder == "new":
                truth[Path(path).name] = flaws
    for name, rows in tables.items():
        write_own(folder / f"{name}.csv", "".join(f"{row}\n" for row in rows).encode())
    if not (folder / "rules.csv").exists():  # The demo invites the user to edit it.
        write_own(folder / "rules.csv", RULES.encode())
    return truth


def _turned_crop(photograph: np.ndarray, random: np.random.Generator) -> np.ndarray:
    x, y = random.integers(SIDE * 3 // 4, len(photograph) - SIDE * 3 // 4, 2).tolist()
    turned = Image.fromarray(photograph).rotate(
        random.uniform(0, 360), Image.Resampling.BICUBIC, center=(x, y)
    )
    return np.asarray(turned)[y - SIDE // 2 : y + SIDE // 2, x - SIDE // 2 : x + SIDE // 2]


def _cover(
    label: str, length: int, centre: np.ndarray, angle: float, random: np.random.Generator
) -> np.ndarray:
    """The share of each pixel that a flaw covers. A crack is 3 pixels wide and wanders; the rest are oval."""
    canvas = Image.new("L", (SUPERSAMPLING * SIDE,) * 2)
    if label == "crack":
        steps = length // 10
        points = np.vstack([(0, 0), _unit(angle + random.normal(0, 0.35, steps)).cumsum(0) * length / steps])
        points = SUPERSAMPLING * (points - points.mean(axis=0) + centre)
        ImageDraw.Draw(canvas).line(points.ravel().tolist(), 255, 3 * SUPERSAMPLING, joint="curve")
    else:
        oval = _unit(np.linspace(0, 2 * np.pi, 24)) * (length / 2, length / 2 * random.uniform(0.7, 0.9))
        points = SUPERSAMPLING * (oval @ _unit(angle + np.array([0, np.pi / 2])) + centre)
        ImageDraw.Draw(canvas).polygon(points.ravel().tolist(), 255)
    return np.asarray(canvas.reduce(SUPERSAMPLING)) / 255


def _unit(angles: float | np.ndarray) -> np.ndarray:
    return np.stack([np.cos(angles), np.sin(angles)], axis=-1)
