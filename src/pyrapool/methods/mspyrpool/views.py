"""The training images as the network reads them, held in memory as far as a budget allows."""

from collections.abc import Sequence
from dataclasses import replace
from hashlib import sha256
from typing import NamedTuple

import numpy as np
from torch import Tensor

from pyrapool.core.run import Run
from pyrapool.core.sample import Sample
from pyrapool.core.threads import one_torch_thread
from pyrapool.methods.mspyrpool.framing import MIN_DEVIATION, Framing
from pyrapool.nn.description import Description

# Views past this total are decoded again in every epoch.
MEMORY_BYTES = 2**30
# Larger views are not queued while the others are read.
MAX_QUEUED_BYTES = 2**26


class _Facts(NamedTuple):
    pixels: np.ndarray | None
    shape: tuple[int, ...]
    mean: float
    variance: float
    shrunk: bool
    digest: bytes


class Views:
    """Reads every sample once, to learn its size and the statistics of the whole.

    Attributes:
        sizes: (height, width) of each view.
        channels: 3 if any view has colour, else 1.
        framing: the one given, with the mean and deviation of these views if `measure` is set.
        shrunk: how many were larger than `max_side`.
        digest: changes with any pixel.
    """

    def __init__(
        self, samples: Sequence[Sample], framing: Framing, description: Description, run: Run, measure: bool
    ) -> None:
        self._samples, self._description, self.framing = samples, description, framing
        known, room = [], MEMORY_BYTES
        for facts in run.map(self._read, samples, "Reading images"):
            room -= 0 if facts.pixels is None else facts.pixels.nbytes
            known.append(facts if room >= 0 else facts._replace(pixels=None))
        self._held = [facts.pixels for facts in known]
        self.sizes = [(facts.shape[0], facts.shape[1]) for facts in known]
        self.channels = max(facts.shape[2] for facts in known)
        self.shrunk = sum(facts.shrunk for facts in known)
        self.digest = sha256(b"".join(facts.digest for facts in known)).hexdigest()
        if measure and not framing.each_picture:
            means, variances = np.array([(facts.mean, facts.variance) for facts in known]).T
            deviation = max(float(np.sqrt(variances.mean() + means.var())), MIN_DEVIATION)
            self.framing = replace(framing, mean=float(means.mean()), deviation=deviation)

    def image(self, number: int, channels: int) -> Tensor:
        """A C x H x W copy, standardised."""
        pixels = self._held[number]
        if pixels is None:
            pixels = self.framing.frame(self._samples[number], self._description).pixels
        return self.framing.tensor(pixels, channels)

    def _read(self, sample: Sample) -> _Facts:
        with one_torch_thread():
            pixels, _, shrunk = self.framing.frame(sample, self._description)
        pixels = np.ascontiguousarray(pixels)
        digest = sha256(pixels.data).digest() + str(pixels.shape).encode()
        held = pixels if pixels.nbytes <= MAX_QUEUED_BYTES else None
        return _Facts(held, pixels.shape, float(pixels.mean()), float(pixels.var()), shrunk, digest)
