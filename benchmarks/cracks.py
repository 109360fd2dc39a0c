"""Drawn cracks of known number and length, on a generated metal surface."""

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.spatial import KDTree

SIDE, WIDTH, LENGTHS, CLEARANCE = 700, 3, (40, 600), 20


def surface(random, side=SIDE):
    """Brushed metal with stains, sensor noise and uneven light."""

    def noise(blur):
        field = gaussian_filter(random.normal(size=(side, side)).astype(np.float32), blur, truncate=3)
        return field / field.std()

    light = random.uniform(0.45, 0.65) + random.uniform(-0.1, 0.1) * np.linspace(-1, 1, side)
    return light + 0.04 * noise((0.7, 9)) + 0.04 * noise(6) + 0.025 * noise(0)


def centre_line(random, length):
    """Points half a pixel apart, along a gently winding line in any direction."""
    bends = gaussian_filter(random.normal(size=round(2 * length)), 20)
    headings = random.uniform(0, 2 * np.pi) + 0.03 * np.cumsum(bends)
    return 0.5 * np.cumsum(np.column_stack([np.sin(headings), np.cos(headings)]), axis=0)


def cracked(seed):
    """Returns an 8-bit image with one to three cracks that do not touch, their mask, and their lengths.

    A length runs from tip to tip, and so includes the rounded ends.
    """
    random = np.random.default_rng(seed)
    image, mask, lines, count = surface(random), np.zeros((SIDE, SIDE), bool), [], random.integers(1, 4)
    while len(lines) < count:
        line = centre_line(random, random.uniform(*LENGTHS) - WIDTH)
        line += random.uniform(8 - line.min(axis=0), SIDE - 8 - line.max(axis=0))
        tree = KDTree(line)
        if any(tree.query(other)[0].min() < CLEARANCE for other in lines):
            continue
        lines.append(line)
        near = (line[::2].astype(int)[:, None] + np.mgrid[-3:4, -3:4].reshape(2, -1).T).reshape(-1, 2)
        near = np.unique(near, axis=0)
        cover = (WIDTH / 2 + 0.5 - tree.query(near + 0.5)[0]).clip(0, 1)
        image[*near.T] *= 1 - random.uniform(0.35, 0.6) * cover
        mask[*near.T] |= cover > 0.5
    return (255 * image.clip(0, 1)).astype(np.uint8), mask, sorted(len(line) / 2 + WIDTH for line in lines)
