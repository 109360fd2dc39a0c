"""Tells a finished image file from one that is half written, or half written over an earlier image.

A file that is rewritten in place decodes at every moment, as the start of one image and the end of another.
But two photographs never agree in a row that has sensor noise, so such a row shows which image it is from.
"""

from pathlib import Path
from typing import NamedTuple
from zlib import crc32

import numpy as np

from pyrapool.core.errors import DataError
from pyrapool.core.source import Decoded, Planes
from pyrapool.data import decode_bytes

# This many rows are compared. One counts as noisy if this share of its pixels differ from their neighbours.
ROWS, NOISY = 16, 0.25
PNG_START, PNG_END = b"\x89PNG", b"IEND\xaeB`\x82"
JPEG_START, JPEG_END = b"\xff\xd8", b"\xff\xd9"


class Fingerprint(NamedTuple):
    """Checksums by which the remains of an image are known. Each is 0 where the image has no noise.

    Attributes:
        rows: of evenly spread rows, from the first to the last.
        tail: of a JPEG file's last bytes, which decode to other pixels once the start has changed.
    """

    rows: tuple[int, ...] = ()
    tail: int = 0

    @classmethod
    def of(cls, pixels: np.ndarray, content: bytes) -> "Fingerprint":
        """`content` is the file from which `pixels` were decoded."""
        rows = pixels[np.linspace(0, len(pixels) - 1, ROWS).astype(int)]
        tail = content[: content.rfind(JPEG_END)][-64:] if content.startswith(JPEG_START) else b""
        return cls(
            tuple(crc32(row.tobytes()) * bool(np.mean(row != np.roll(row, 1, 0)) > NOISY) for row in rows),
            crc32(tail) * (len(set(tail)) > len(tail) / 2),
        )

    def same_rows(self, other: "Fingerprint") -> list[bool]:
        """Tells, for each row that is noisy in both images, whether they agree in it."""
        return [a == b for a, b in zip(self.rows, other.rows, strict=False) if a and b]

    def is_torn_from(self, earlier: "Fingerprint") -> bool:
        """Tells whether one end of this image is still the earlier one's, and the other end is not."""
        same = self.same_rows(earlier)
        return bool(same) and same[0] != (same[-1] or self.tail == earlier.tail != 0)


def decode_whole(
    content: bytes, path: Path, planes: Planes, earlier: Fingerprint
) -> tuple[Decoded | DataError, Fingerprint]:
    """Returns the image in a file's `content` and its fingerprint, or why it is not whole and `earlier`.

    `earlier` is the fingerprint of the last whole image that the file held.
    """
    try:
        image = decode_bytes(content, planes)
    except DataError as error:
        return DataError(f"{path}: {error}"), earlier
    if content.startswith(PNG_START) and PNG_END not in content[-(2**16) :]:
        return DataError(f"{path}: damaged or cut short. Copy or export it again."), earlier
    if (fingerprint := Fingerprint.of(image.pixels, content)).is_torn_from(earlier):
        return DataError(f"{path}: part of it is still the last image. Give each image a new name."), earlier
    return image, fingerprint
