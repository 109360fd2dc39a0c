"""One pass over all the images, so that faults are found before the long work starts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import TYPE_CHECKING

import numpy as np

from pyrapool.core.errors import DataError
from pyrapool.core.sample import Sample
from pyrapool.data.appearance import appearance
from pyrapool.data.loading import load_decoded
from pyrapool.data.messages import examples
from pyrapool.data.signatures import Summary, summarise

if TYPE_CHECKING:
    from pyrapool.core.run import Run


@dataclass(frozen=True, eq=False)
class Survey:
    """What one sample's region holds.

    Attributes:
        digest: 16 bytes that depend on its pixels and shape alone, not on the file's name or format.
        summary: what its copies are recognised by.
        whole: the summary of the whole image that it is a region of.
        width, height: its size, once clipped to the image.
        low, high: its lowest and highest pixel value, over all channels.
        appearance: its brightness, sharpness and direction.
    """

    digest: bytes
    summary: Summary
    whole: Summary
    width: int
    height: int
    low: float
    high: float
    appearance: np.ndarray


def survey(samples: Sequence[Sample], run: Run) -> list[Survey | DataError]:
    """Each sample's survey, or the error that reading it gave. Files with unused pages get one notice."""
    results = list(run.spread(_examine, None, samples, "Checking images"))
    paged = [sample for sample, (_, has_more_pages) in zip(samples, results, strict=True) if has_more_pages]
    notice_unused_pages(paged, run)
    return [result for result, _ in results]


def notice_unused_pages(samples: Sequence[Sample], run: Run) -> None:
    if samples:
        run.progress.notice(f"Only the first page or frame is used of {examples(samples)}.")


def _examine(_: None, sample: Sample, run: Run) -> tuple[Survey | DataError, bool]:
    try:
        image, region = load_decoded(sample)
    except DataError as error:
        # A fresh error, because the traceback of this one would keep the image in memory.
        return DataError(str(error)), False
    pixels = np.ascontiguousarray(region.cut(image.pixels))
    digest = sha256(repr(pixels.shape).encode())
    digest.update(pixels.data)
    low, high = float(pixels.min()), float(pixels.max())
    summary = summarise(pixels)
    whole = summary if sample.region is None else summarise(image.pixels)
    size = region.width, region.height
    found = Survey(digest.digest()[:16], summary, whole, *size, low, high, appearance(pixels))
    return found, image.has_more_pages
