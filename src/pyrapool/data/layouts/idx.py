"""IDX files, in which MNIST and its relatives are distributed: one file of images, one of labels."""

import gzip
import math
import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from io import BufferedIOBase
from pathlib import Path
from threading import Lock

import numpy as np

from pyrapool.core import limits
from pyrapool.core.annotation import AnnotatedImage, Annotation
from pyrapool.core.errors import DataError
from pyrapool.data.layouts.layout import Layout, Listing, Request
from pyrapool.data.messages import check_bytes, reading
from pyrapool.data.walking import entries

IMAGES_NAME = re.compile(r"(?P<part>.+)-images[-.]idx3-ubyte(\.gz)?")
UNSIGNED_BYTES = b"\0\0\x08"
GZIP_SIGNATURE = b"\x1f\x8b"

_unpacking = Lock()


@dataclass(frozen=True)
class IdxRecord:
    """One image of an IDX file. `version` changes when the file does."""

    path: Path
    version: tuple[int, int]
    index: int

    def read(self) -> np.ndarray:
        with _unpacking:
            stack = _unpacked(self.path, self.version)
        if isinstance(stack, str):
            raise DataError(stack)
        return stack[self.index]


def recognise(path: Path) -> Layout | None:
    if not path.is_dir():
        return Layout(partial(_read, {None: path})) if IMAGES_NAME.fullmatch(path.name) else None
    files: dict[str | None, Path] = {}
    for file in entries(path):
        if (name := IMAGES_NAME.fullmatch(file.name)) and file.is_file():
            files.setdefault("test" if name["part"] == "t10k" else name["part"], file)
    return Layout(partial(_read, files), [part for part in files if part]) if files else None


def _read(files: dict[str | None, Path], request: Request) -> Listing:
    images = files[request.part]
    with _open(images) as file:
        count = _shape(images, file, dimensions=3)[0]
    labels_file = _labels_file(images)
    labels = _array(labels_file, dimensions=1)
    if len(labels) != count:
        raise DataError(
            f"{images} holds {count:,} images, but {labels_file} holds {len(labels):,} labels. "
            "Use the two files that belong together."
        )
    status = images.stat()
    version, name = (status.st_mtime_ns, status.st_size), images.name
    annotations = {label: (Annotation(str(label)),) for label in set(labels.tolist())}
    records = [
        AnnotatedImage(IdxRecord(images, version, index), annotations[label], name=f"{name}#{index}")
        for index, label in enumerate(labels.tolist())
    ]
    return Listing(records, "IDX files")


def _labels_file(images: Path) -> Path:
    stem = images.name.rpartition("-images")[0] + "-labels"
    candidates = [images.with_name(f"{stem}{mark}idx1-ubyte{gz}") for mark in "-." for gz in ("", ".gz")]
    for candidate in candidates:
        if candidate.is_file():
            return candidate
    raise DataError(f"{images} has no labels. Put {candidates[1].name} beside it.")


@lru_cache(maxsize=2)
def _unpacked(path: Path, version: tuple[int, int]) -> np.ndarray | str:
    """All images, since gzip cannot seek; or what went wrong, so that each record need not try again."""
    try:
        return _array(path, dimensions=3)
    except DataError as error:
        return str(error)


@contextmanager
def _open(path: Path) -> Iterator[BufferedIOBase]:
    with reading(path), path.open("rb") as file:
        try:
            # By content, because browsers unpack a download and keep its name.
            yield gzip.GzipFile(fileobj=file) if file.peek(2).startswith(GZIP_SIGNATURE) else file
        except (EOFError, gzip.BadGzipFile, zlib.error, struct.error):
            raise DataError(f"{path}: damaged or cut short. Download it again.") from None


def _shape(path: Path, file: BufferedIOBase, dimensions: int) -> tuple[int, ...]:
    if file.read(4) != UNSIGNED_BYTES + bytes([dimensions]):
        content = "images" if dimensions == 3 else "labels"
        raise DataError(f"{path}: not an IDX file of 8-bit {content}. Download it again.")
    shape = struct.unpack(f">{dimensions}I", file.read(4 * dimensions))
    limits.check_sample_count(shape[0], path)
    check_bytes(path, math.prod(max(side, 1) for side in shape), limits.MAX_IDX_BYTES)
    return shape


def _array(path: Path, dimensions: int) -> np.ndarray:
    with _open(path) as file:
        shape = _shape(path, file, dimensions)
        # In pieces, so that a false header reserves no memory, and to the end, where gzip checks its sum.
        content = bytearray()
        while len(content) <= math.prod(shape) and (piece := file.read(2**20)):
            content += piece
        if len(content) != math.prod(shape):
            raise EOFError
    return np.frombuffer(content, np.uint8).reshape(shape)
