"""Draws a development task whose classes are small shapes: six faults on the tracks of circuit boards.

python -m benchmarks.tracks FOLDER

It writes images and tables as the suite has them. Each product has colours, a track width and a focus of its
own, and no product of a training table is in a test table.
"""

import argparse
import csv
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

FAULTS = ("nick", "spur", "bridge", "open", "pinhole", "island")
SIDE, OVERSAMPLING = 160, 3
SPLITS, TRAINING_PRODUCTS, TEST_PRODUCTS = 3, 5, 20
# The regions of each fault on each product.
REGIONS = 2


def copper(fault: str, width: float, random: np.random.Generator) -> Image.Image:
    """Returns a mask of tracks and pads, at any multiple of 45 degrees, with the fault at its centre."""
    side, width = 2 * SIDE * OVERSAMPLING, width * OVERSAMPLING
    mask = Image.new("L", (side, side))
    draw, gap = ImageDraw.Draw(mask), width * random.uniform(1.1, 2.2)

    def blob(x: float, y: float, across: float, down: float, fill: int) -> None:
        angles = np.linspace(0, 2 * np.pi, 12, endpoint=False)
        outline = np.column_stack([across * np.cos(angles), down * np.sin(angles)])
        points = side / 2 + np.array([x, y]) + outline * random.uniform(0.85, 1.15, (12, 1))
        draw.polygon(points.ravel().tolist(), fill)

    # The fault lies on the first track, at its lower edge, or in the gap below it.
    first = {"open": 0, "pinhole": 0, "nick": -width / 2, "spur": -width / 2}.get(fault, -(width + gap) / 2)
    bend, slope = random.choice([-1, 1]) * random.uniform(2, 9) * width, random.choice([-1, 1])
    for number in range(-4, 5):
        if number not in (0, 1) and random.random() < 0.3:
            continue
        y = first + number * (width + gap)
        x = bend - slope * np.sign(bend) * 0.41 * y
        path = [(-np.sign(bend) * side, y), (x, y), (x + np.sign(bend) * side, y + slope * side)]
        draw.line((side / 2 + np.array(path)).ravel().tolist(), 255, round(width), "curve")
        if random.random() < 0.4:
            x = -np.sign(bend) * random.uniform(3, 7) * width
            blob(x, y, width, width, 255)
            blob(x, y, 0.4 * width, 0.4 * width, 0)
    size = random.uniform(0.7, 1.2)
    across, down, fill = {
        "nick": (0.55 * width, 0.5 * width, 0),
        "spur": (0.45 * width, 0.5 * gap, 255),
        "bridge": (0.35 * width, 0.85 * gap, 255),
        "open": (0.35 * width, 0.85 * width, 0),
        "pinhole": (0.35 * width, 0.25 * width, 0),
        "island": (0.6 * width, 0.25 * gap, 255),
    }[fault]
    blob(0, 0, size * across, size * down, fill)
    turned = mask.rotate(45 * int(random.integers(8)) + random.normal(0, 2))
    return turned.crop((side // 4, side // 4, 3 * side // 4, 3 * side // 4)).reduce(OVERSAMPLING)


def write_product(folder: Path, product: int) -> list[list[object]]:
    """Saves the images of one product, and returns their rows."""
    random, rows = np.random.default_rng(product), []
    board = random.uniform((0, 50, 10), (50, 100, 70))
    track, width, blur = board + random.uniform(12, 50, 3), random.uniform(5, 10), random.uniform(0.6, 1.4)
    for number, fault in enumerate(FAULTS * REGIONS):
        cover = np.asarray(copper(fault, width, random).filter(ImageFilter.GaussianBlur(blur)))[..., None]
        pixels = (board + cover / 255 * (track - board)) * random.uniform(0.8, 1.2)
        pixels += random.normal(0, 4, (SIDE, SIDE, 1))
        name = f"{product}-{number}.jpg"
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / name, quality=85)
        box = SIDE / 2 + np.array([-1, -1, 1, 1]) * width * random.uniform(1.5, 4.5, 4)
        rows.append([name, fault, f"product {product}", *box.round().astype(int).tolist()])
    return rows


def write_task(folder: Path) -> Path:
    """Writes the task, unless the folder has it, and returns the folder."""
    if (folder / f"test-{SPLITS - 1}.csv").exists():
        return folder
    folder.mkdir(parents=True, exist_ok=True)
    products = [write_product(folder, each) for each in range(SPLITS * TRAINING_PRODUCTS + TEST_PRODUCTS)]
    for split in range(SPLITS):
        training = products[split * TRAINING_PRODUCTS :][:TRAINING_PRODUCTS]
        for part, chosen in (("train", training), ("test", products[-TEST_PRODUCTS:])):
            with (folder / f"{part}-{split}.csv").open("w", newline="") as file:
                heading = ["path", "label", "group", "xmin", "ymin", "xmax", "ymax"]
                csv.writer(file).writerows([heading, *(row for rows in chosen for row in rows)])
    return folder


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("folder", type=Path)
    write_task(options.parse_args().folder)
