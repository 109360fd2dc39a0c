"""Writes the small inputs of the readers' tests."""

import json

import numpy as np
from PIL import Image

from pyrapool.data import read_dataset


def held_out_part(path):
    return read_dataset(path, adding=True, notice=lambda _: None).held_out_part


def write(root, files):
    """Writes arrays as images, text as it is and anything else as JSON. Gives the first file's path."""
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, np.ndarray):
            Image.fromarray(content).save(root / name)
        else:
            (root / name).write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
    return root / next(iter(files))


def photo(seed=0, size=(20, 10)):
    return np.random.default_rng(seed).integers(40, 220, size[::-1], np.uint8)


def blob(level=255, size=(20, 10)):
    """A mask of the region 4, 2, 9, 6."""
    mask = np.zeros(size[::-1], np.uint8)
    mask[2:6, 4:9] = level
    return mask
