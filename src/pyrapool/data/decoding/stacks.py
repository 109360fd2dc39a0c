"""The channels and slices of a TIFF file, read a page at a time."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import product
from typing import Any

import numpy as np

from pyrapool.core.errors import DataError

# Rows, columns, channels, and the samples of a pixel, in tifffile's letters.
IMAGE_AXES = "YXCS"


@dataclass(frozen=True)
class Stack:
    """An array with named axes, cut into pages of `page_size` values each."""

    axes: str
    shape: tuple[int, ...]
    page_size: int
    page: Callable[[int], np.ndarray]

    def size(self, axis: str) -> int:
        return self.shape[self.axes.index(axis)] if axis in self.axes else 1

    def read(self, z: int, channels: Sequence[int]) -> np.ndarray:
        """H x W x C samples of slice `z`, at the first time point. Both count from 0."""
        samples = self.size("S")
        stains = sorted({channel // samples for channel in channels})
        wanted: dict[str, Sequence[int]] = {axis: range(self.size(axis)) for axis in "YXS"}
        wanted |= {"Z": [z], "C": stains}
        picks = [wanted.get(axis, [0]) for axis in self.axes]
        split = next(at for at in range(len(picks)) if math.prod(self.shape[at:]) == self.page_size)
        pieces = []
        for position in product(*picks[:split]):
            number = int(np.ravel_multi_index(position, self.shape[:split])) if split else 0
            piece = self.page(number).reshape(self.shape[split:])
            for axis, pick in enumerate(picks[split:]):
                piece = piece if len(pick) == piece.shape[axis] else piece.take(pick, axis)
            pieces.append(piece)
        stored = (np.stack(pieces) if len(pieces) > 1 else pieces[0]).reshape([len(pick) for pick in picks])
        kept = [self.axes.index(axis) for axis in IMAGE_AXES if axis in self.axes]
        stored = np.moveaxis(stored, kept, range(len(kept))).reshape(self.size("Y"), self.size("X"), -1)
        order = [stains.index(channel // samples) * samples + channel % samples for channel in channels]
        return stored if order == list(range(stored.shape[2])) else stored[..., order]


def page_stack(page: Any) -> Stack:
    return Stack(page.axes, page.shape, page.size, lru_cache(1)(lambda _: page.asarray(maxworkers=1)))


def series_stack(series: Any) -> Stack:
    read = partial(_unlisted_page if series.is_truncated else _listed_page, series)
    return Stack(series.axes, series.shape, series.keyframe.size, lru_cache(1)(read))


def project(read: Callable[[int], np.ndarray], slices: int, projection: str | None) -> np.ndarray:
    """One slice from the many that `read` gives, holding no more than two at a time."""
    if slices == 1 or projection == "middle":
        return read(slices // 2)
    if projection not in ("max", "mean"):
        raise DataError(
            f"is a z-stack of {slices} slices. Train with `--projection max` (or mean, or middle), "
            "or save a projection (ImageJ: Image > Stacks > Z Project)."
        )
    total = read(0).astype(np.float32 if projection == "max" else np.float64)
    for z in range(1, slices):
        (np.maximum if projection == "max" else np.add)(total, read(z), out=total)
    return total if projection == "max" else np.divide(total, slices).astype(np.float32)


def check_complete(page: Any) -> None:
    """tifffile fills missing planes and strips with zeros."""
    if page is None:
        raise EOFError("some of its planes are missing")
    ends = [start + size for start, size in zip(page.dataoffsets, page.databytecounts, strict=True)]
    if not ends or max(ends) > page.parent.filehandle.size:
        raise EOFError("the file ends before its pixels do")


def _listed_page(series: Any, number: int) -> np.ndarray:
    page = series[number]
    check_complete(page)
    return page.asarray(maxworkers=1)


def _unlisted_page(series: Any, number: int) -> np.ndarray:
    """ImageJ lists only the first page of a large file, and stores the others straight after it."""
    first, tiff = series.keyframe, series.parent
    if series.dataoffset + series.nbytes > tiff.filehandle.size:
        raise EOFError("the file ends before its pixels do")
    tiff.filehandle.seek(series.dataoffset + number * first.nbytes)
    return tiff.filehandle.read_array(tiff.byteorder + first.dtype.char, first.size)
