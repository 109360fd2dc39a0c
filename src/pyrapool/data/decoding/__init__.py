"""Image files to upright float32 pixels. The decoder is chosen by a file's content, never by its name."""

import os
from collections.abc import Sequence
from io import BytesIO
from pathlib import Path
from typing import BinaryIO
from warnings import warn

import numpy as np

from pyrapool.core.errors import DataError, Notice
from pyrapool.core.source import Decoded, Planes
from pyrapool.data.decoding.foreign import FOREIGN_SIGNATURES
from pyrapool.data.decoding.heic import decode_heic, is_heic
from pyrapool.data.decoding.pillow import decode_common
from pyrapool.data.messages import naming, open_regular
from pyrapool.data.planes import ALL_PLANES, parse_planes

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".tif", ".tiff", ".btf", ".bmp", ".gif"}
    | {".webp", ".avif", ".heic", ".heif", ".hif", ".pbm", ".pgm", ".ppm", ".pnm"}
)
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def read_image(
    path: str | os.PathLike[str], channels: str | Sequence[int] = (), projection: str | None = None
) -> np.ndarray:
    """The upright image in a file: float32, H x W or H x W x 3.

    Unsigned samples are divided by the file's full scale; signed and float samples stay as stored.
    Transparent pixels are laid over mid-grey. Of several pages the first is read, with a warning.

    Args:
        path: the file.
        channels: of a TIFF with several, up to three to use, counted from 1.
        projection: of a z-stack, "max", "mean" or "middle".

    Raises:
        DataError: the file is missing, damaged, too large or not one image.
    """
    with naming(os.fspath(path)):
        image = decode_file(Path(path), parse_planes(channels, projection))
    if image.has_more_pages:
        warn(f"{os.fspath(path)} has several pages or frames; only the first is used.", Notice, stacklevel=2)
    return image.pixels


def decode_file(path: Path, planes: Planes = ALL_PLANES) -> Decoded:
    """Errors give the cause and the remedy, and leave it to the caller to name the file."""
    try:
        file = open_regular(path)
    except (FileNotFoundError, NotADirectoryError, ValueError):
        raise DataError("no such file. Check the path.") from None
    except OSError as error:
        raise DataError(f"cannot be opened ({error.strerror}). Check the path and its permissions.") from None
    return _decode_and_close(file, planes, alone=False)


def decode_bytes(data: bytes, planes: Planes = ALL_PLANES) -> Decoded:
    """`decode_file` for a file's content, such as an upload. No file is opened, whatever it refers to."""
    return _decode_and_close(BytesIO(data), planes, alone=True)


def _decode_and_close(file: BinaryIO, planes: Planes, alone: bool) -> Decoded:
    with file:
        try:
            return _decode(file, planes, alone)
        except DataError:
            raise
        except MemoryError:
            raise DataError("does not fit in memory. Cut it into smaller images.") from None
        except Exception as error:  # On damaged files the decoders raise nearly every type there is.
            cause = " ".join(str(error).split()) or type(error).__name__
            raise DataError(f"damaged or cut short ({cause}). Copy or export it again.") from error


def _decode(file: BinaryIO, planes: Planes, alone: bool) -> Decoded:
    head = file.read(132)
    file.seek(0)
    if not head:
        raise DataError("the file is empty. Copy or export it again.")
    for (offset, signature), (what, remedy) in FOREIGN_SIGNATURES.items():
        if head.startswith(signature, offset) and not head.startswith(TIFF_SIGNATURES):
            raise DataError(f"not an image, but {what}. {remedy}")
    if head.startswith(TIFF_SIGNATURES):
        from pyrapool.data.decoding.tiff import decode_tiff

        return decode_tiff(file, planes, alone)
    if is_heic(head):
        return decode_heic(file)
    return decode_common(file, head)
