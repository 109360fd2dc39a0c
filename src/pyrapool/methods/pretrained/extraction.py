"""What the default method does without labels: from images to pooled vectors and candidate tokens."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import torch

from pyrapool.core.rows import RowFile
from pyrapool.core.run import Run, one_thread
from pyrapool.core.sample import Sample
from pyrapool.data import load_sample
from pyrapool.features.tokens import TokenEncoder
from pyrapool.methods.method import Task
from pyrapool.methods.pretrained.familiarity import REFERENCE_IMAGES
from pyrapool.methods.pretrained.network import PretrainedNetwork
from pyrapool.methods.pretrained.pooling import TokenPooling
from pyrapool.methods.pretrained.settings import REGION_KERNELS, PretrainedSettings
from pyrapool.methods.pretrained.views import ExtraView
from pyrapool.methods.pretrained.whitening import Whitening
from pyrapool.validation.folds import rows_by_group

# PCA whitening is learned from at most so many images, tiles of each, and tokens in all.
WHITENING_IMAGES, WHITENING_TILES, WHITENING_TOKENS = 192, 3, 24_000
# A sixteenth of a typical image's tokens are candidates, within these bounds.
CANDIDATES = (64, 512)
HALF_PRECISION_LIMIT = 6e4


@dataclass
class Features:
    """The features of the training images, a row each, in temporary files.

    Attributes:
        network: without a head; it extracts them.
        views: those that are extracted beside each original.
        vectors: views x D.
        candidates: tokens x M, of the original.
        worst: W x C, the original's most anomalous tokens and then the overview's, if there is a memory bank.
        probes, probed: the probes of some of the extracted images, and their rows. With a memory bank that is
            all of them, since an unknown good part counts among the false rejects.
        complete: whether an image has its candidates and worst tokens. One that `update` remembers may not.
        unlabelled: D for each unlabelled image, in rows of their own.
    """

    network: PretrainedNetwork
    views: tuple[ExtraView, ...] = ()
    vectors: RowFile = field(default_factory=RowFile)
    candidates: RowFile = field(default_factory=RowFile)
    worst: RowFile = field(default_factory=RowFile)
    probes: RowFile = field(default_factory=RowFile)
    probed: list[int] = field(default_factory=list)
    complete: list[bool] = field(default_factory=list)
    unlabelled: RowFile = field(default_factory=RowFile)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for file in (self.vectors, self.candidates, self.worst, self.probes, self.unlabelled):
            file.__exit__()

    def append(self, vectors: np.ndarray, candidates: np.ndarray | None, worst: np.ndarray | None) -> None:
        """Adds one image's features."""
        pooling, detector = self.network.pooling, self.network.detector
        self.vectors.append(vectors)
        self.candidates.append(pooling.empty().candidates.numpy() if candidates is None else candidates)
        if detector is not None:
            shape = detector.kept * (1 + (self.network.overview is not None)), len(pooling.whitening.mean)
            self.worst.append(np.zeros(shape) if worst is None else worst)
        self.complete.append(candidates is not None)

    def extract(self, task: Task, run: Run) -> None:
        """Adds the features of the task's samples. Each is searched for in the bank without its own group."""
        first = len(task.groups) - len(task.samples)
        own, is_new = task.groups[first:], np.arange(len(task.groups)) >= first
        probed = set(task.targets.rarest_first(run.random("probes"), is_new)[:REFERENCE_IMAGES].tolist())
        samples = [replace(sample, group=str(group)) for sample, group in zip(task.samples, own, strict=True)]
        shared = self.network, self.views, rows_by_group(task.groups)
        extracted = run.spread(_extract, shared, samples, "Describing images")
        for row, (vectors, candidates, worst, probes) in enumerate(extracted, first):
            self.append(vectors, candidates, worst)
            if row in probed or self.network.detector is not None:
                self.probes.append(probes)
                self.probed.append(row)
        if task.unlabelled:
            plain = PretrainedNetwork(self.network.encoder, self.network.pooling)
            for vector in run.spread(_vector, plain, task.unlabelled, "Describing unlabelled images"):
                self.unlabelled.append(vector)


def fit_pooling(encoder: TokenEncoder, task: Task, settings: PretrainedSettings, run: Run) -> TokenPooling:
    """Learns the PCA whitening from a sample of the task's tokens, and sets up the pooling round it."""
    rows = np.sort(task.targets.rarest_first(run.random("reduction"))[:WHITENING_IMAGES])
    samples, each = [task.samples[row] for row in rows], WHITENING_TOKENS // len(rows)
    tokens = np.vstack(list(run.spread(_some_tokens, (encoder, each), samples, "Sampling tokens")))
    with one_thread():
        whitening = Whitening.fit(tokens, encoder.widths()[-1])
    typical = np.median(encoder.tiling.count_tokens(task.sizes.prod(axis=1)))
    names = [
        name for name in dict.fromkeys(settings.kernels) if task.has_regions or name not in REGION_KERNELS
    ]
    return TokenPooling(
        whitening, names or settings.kernels, int(np.clip(typical / 16, *CANDIDATES)), settings.grid
    )


def _some_tokens(shared: tuple[TokenEncoder, int], sample: Sample, run: Run) -> np.ndarray:
    (encoder, count), (image, region) = shared, load_sample(sample)
    tiles = encoder.tiles(image, encoder.plan(image, region), run, WHITENING_TILES)
    tokens = np.vstack([tile.tokens.numpy()[tile.places.owned.numpy()] for tile in tiles])
    return tokens[run.random("tokens", len(tokens)).permutation(len(tokens))[:count]]


def _extract(
    shared: tuple[PretrainedNetwork, tuple[ExtraView, ...], dict[int, np.ndarray]], sample: Sample, run: Run
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None, np.ndarray]:
    (network, views, members), (image, region) = shared, load_sample(sample)
    _, original, _ = network(image, region, run, left_out=members[int(sample.group or 0)])
    worst = [part.tokens for part in (original.state.worst, original.state.overview) if part]
    return (
        _halved(
            torch.stack([original.joined, *(view.vector(network, image, region, run) for view in views)])
        ),
        _halved(original.candidates),
        _halved(torch.cat(worst)) if worst else None,
        _halved(original.state.probes),
    )


def _vector(network: PretrainedNetwork, sample: Sample, run: Run) -> np.ndarray:
    return _halved(network(*load_sample(sample), run)[1].joined)


def _halved(values: torch.Tensor) -> np.ndarray:
    """Rounded on the worker, so that a cluster has half as much to send."""
    return values.numpy().clip(-HALF_PRECISION_LIMIT, HALF_PRECISION_LIMIT).astype(np.float16)
