"""Images for the examples: crops of three texture photographs that ship inside scikit-image (all CC0)."""

from collections.abc import Iterator
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image

from pyrapool.core.errors import OutputError

SHORTEST, LONGEST = 24, 250
CROPS = {"train": 15, "test": 30}


def texture_crops() -> Iterator[tuple[str, str, np.ndarray]]:
    """(part, class, pixels). Training crops are from the top half of a photograph, test crops the bottom."""
    from skimage import data

    random = np.random.default_rng(0)
    for name in ("brick", "grass", "gravel"):
        for part, half in zip(CROPS, np.vsplit(getattr(data, name)(), 2), strict=True):
            for _ in range(CROPS[part]):
                height, width = (
                    np.exp(random.uniform(np.log(SHORTEST), np.log(LONGEST), 2)).round().astype(int)
                )
                top, left = random.integers(np.subtract(half.shape, (height, width)) + 1)
                yield part, name, half[top : top + height, left : left + width]


def write_texture_crops(folder: Path) -> None:
    """As folder/part/class/crop-N.png. A file of that name with other pixels is never replaced."""
    for number, (part, name, pixels) in enumerate(texture_crops()):
        write_own_image(folder / part / name / f"crop-{number:03}.png", pixels)


def write_own_image(path: Path, pixels: np.ndarray) -> None:
    """Does what `write_own` does, with pixels as a PNG."""
    Image.fromarray(pixels).save(encoded := BytesIO(), "PNG")
    write_own(path, encoded.getvalue())


def write_own(path: Path, content: bytes) -> None:
    """Writes one of the demo's files, and its folders. Refuses to replace a file with other content."""
    if path.exists() and path.read_bytes() != content:
        raise OutputError(f"{path}: exists and is not the demo's own. Choose another folder with -o.")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
