"""What the default method does without labels: from images to pooled vectors and candidate tokens."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import torch

from pyrapool.core.rows import RowFile
from pyrapool.core.run import Run, one_thread
from pyrapool.core.sample import Region, Sample
from pyrapool.core.threads import one_torch_thread
from pyrapool.data import load_sample
from pyrapool.features.tokens import TokenEncoder
from pyrapool.methods.method import Task
from pyrapool.methods.pretrained.familiarity import REFERENCE_IMAGES
from pyrapool.methods.pretrained.inspection.fitting import REMEMBERED_IMAGES, Record, tokens_to_keep
from pyrapool.methods.pretrained.inspection.inspector import Inspector, examine_parts
from pyrapool.methods.pretrained.inspection.sighting import sights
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
        inspector: brings each image upright for the network, and compares it with the other good parts.
        vectors: views x D.
        candidates: tokens x M, of the original.
        records: of the extracted images, if there is an inspector.
        probes, probed: the probes of some of the extracted images, and their rows. With a memory bank that is
            all of them, since an unknown good part counts among the false rejects.
        complete: whether an image has its candidates. One that `update` remembers may not.
        unlabelled: D for each unlabelled image, in rows of their own.
    """

    network: PretrainedNetwork
    views: tuple[ExtraView, ...] = ()
    inspector: Inspector | None = None
    vectors: RowFile = field(default_factory=RowFile)
    candidates: RowFile = field(default_factory=RowFile)
    records: list[Record] = field(default_factory=list)
    probes: RowFile = field(default_factory=RowFile)
    probed: list[int] = field(default_factory=list)
    complete: list[bool] = field(default_factory=list)
    unlabelled: RowFile = field(default_factory=RowFile)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for file in (self.vectors, self.candidates, self.probes, self.unlabelled):
            file.__exit__()

    def append(self, vectors: np.ndarray, candidates: np.ndarray | None) -> None:
        """Adds one image's features."""
        self.vectors.append(vectors)
        self.candidates.append(
            self.network.pooling.empty().candidates.numpy() if candidates is None else candidates
        )
        self.complete.append(candidates is not None)

    def extract(self, task: Task, run: Run) -> None:
        """Adds the features of the task's samples. Each is compared with good parts of other groups only."""
        is_new, groups = np.arange(len(task.groups)) >= task.first, task.certain_groups
        order = task.targets.rarest_first(run.random("probes"), is_new).tolist()
        probed, remembered = set(order[:REFERENCE_IMAGES]), set(order[:REMEMBERED_IMAGES])
        samples = [
            replace(each, group=str(own)) for each, own in zip(task.samples, groups[is_new], strict=True)
        ]
        shared = self.network, self.views, self.inspector, rows_by_group(groups), tokens_to_keep(task)
        extracted = run.spread(_extract, shared, samples, "Describing images")
        for row, (vectors, candidates, probes, record) in enumerate(extracted, task.first):
            self.append(vectors, candidates)
            if record is not None:
                self.records.append(record if row in remembered else record._replace(worst=None))
            if row in probed or record is not None:
                self.probes.append(probes)
                self.probed.append(row)
        if task.unlabelled:
            plain = PretrainedNetwork(self.network.encoder, self.network.pooling), self.inspector
            for vector in run.spread(_vector, plain, task.unlabelled, "Describing unlabelled images"):
                self.unlabelled.append(vector)


def fit_pooling(
    encoder: TokenEncoder,
    task: Task,
    settings: PretrainedSettings,
    run: Run,
    inspector: Inspector | None = None,
) -> TokenPooling:
    """Learns the PCA whitening from a sample of the task's tokens, and sets up the pooling round it."""
    rows = np.sort(task.targets.rarest_first(run.random("reduction"))[:WHITENING_IMAGES])
    samples, each = [task.samples[row] for row in rows], WHITENING_TOKENS // len(rows)
    shared = encoder, inspector, each
    tokens, counts = zip(*run.spread(_some_tokens, shared, samples, "Sampling tokens"), strict=True)
    with one_thread():
        whitening = Whitening.fit(np.vstack(tokens), encoder.widths()[-1])
    typical = np.median(counts)
    names = [
        name for name in dict.fromkeys(settings.kernels) if task.has_regions or name not in REGION_KERNELS
    ]
    return TokenPooling(
        whitening, names or settings.kernels, int(np.clip(typical / 16, *CANDIDATES)), settings.grid
    )


def upright_sample(inspector: Inspector | None, sample: Sample) -> tuple[np.ndarray, Region]:
    """Returns the image and the region that the network reads of a sample: with an inspector, its part."""
    image, region = load_sample(sample)
    if inspector is None:
        return image, region
    with one_torch_thread():
        return next(
            sights(inspector.products[inspector.product_of(image, region)].registration, image, region)
        )[:2]


def _some_tokens(
    shared: tuple[TokenEncoder, Inspector | None, int], sample: Sample, run: Run
) -> tuple[np.ndarray, int]:
    """Some of a sample's tokens, and how many it has."""
    encoder, inspector, count = shared
    image, region = upright_sample(inspector, sample)
    tiles = encoder.tiles(image, plan := encoder.plan(image, region), run, WHITENING_TILES)
    tokens = np.vstack([tile.tokens.numpy()[tile.places.owned.numpy()] for tile in tiles])
    return tokens[run.random("tokens", len(tokens)).permutation(len(tokens))[:count]], int(plan.tokens.prod())


def _extract(
    shared: tuple[PretrainedNetwork, tuple[ExtraView, ...], Inspector | None, dict[int, np.ndarray], int],
    sample: Sample,
    run: Run,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, Record | None]:
    (network, views, inspector, members, kept), (image, region) = shared, load_sample(sample)
    if inspector is None:
        original, record = network(image, region, run)[1], None
    else:
        number, left_out = inspector.product_of(image, region), members[int(sample.group or 0)].tolist()
        parts = examine_parts(inspector.products[number], network, image, region, run, left_out, kept)
        part = max(parts, key=lambda each: float(each.measured.readings[0]))
        (image, region), original = part.sight[:2], part.pooled
        record = Record(
            number, part.measured.readings.numpy(), _halved(torch.stack([each.rows for each in part.worst]))
        )
    vectors = torch.stack([original.joined, *(view.vector(network, image, region, run) for view in views)])
    return _halved(vectors), _halved(original.candidates), _halved(original.state.probes), record


def _vector(shared: tuple[PretrainedNetwork, Inspector | None], sample: Sample, run: Run) -> np.ndarray:
    network, inspector = shared
    return _halved(network(*upright_sample(inspector, sample), run)[1].joined)


def _halved(values: torch.Tensor) -> np.ndarray:
    """Rounded on the worker, so that a cluster has half as much to send."""
    return values.numpy().clip(-HALF_PRECISION_LIMIT, HALF_PRECISION_LIMIT).astype(np.float16)
