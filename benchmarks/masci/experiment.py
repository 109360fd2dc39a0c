"""One table's data, and how a network or a baseline is measured on it."""

import argparse
import json
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from skimage.color import rgb2gray
from skimage.transform import resize

from benchmarks.harness import SCRATCH, Row, Store, parser, print_table, read, score, settings_key, splits
from benchmarks.probes import Probe, digest, of_method
from benchmarks.store import mark
from pyrapool import Classifier
from pyrapool.core.sample import Sample
from pyrapool.data import Dataset, load_sample
from pyrapool.methods.mspyrpool import METHOD
from pyrapool.validation import metrics

Split = tuple[Dataset, Dataset]

# The paper's longest training. Rows with frozen features can all afford it, since only the last layer learns.
PAPER_EPOCHS = 30


def options(description: str | None, folder: str) -> argparse.ArgumentParser:
    arguments = parser(description)
    arguments.add_argument("folder", nargs="?", type=Path, help=f"{folder}; by default, the suite's copy")
    arguments.add_argument("--only", nargs="+", metavar="ROW", help="measure these rows alone")
    return arguments


def split_by_class(folder: Path, train: int, test: int | None = None) -> Split:
    """From class folders: `train` random images of each class, and up to `test` of the others."""
    by_class = defaultdict(list)
    for sample in read(folder).samples:
        by_class[sample.labels].append(sample)
    random = np.random.default_rng(0)
    shuffled = [[samples[i] for i in random.permutation(len(samples))] for samples in by_class.values()]
    return (
        Dataset([sample for samples in shuffled for sample in samples[:train]], False, "a draw"),
        Dataset([sample for samples in shuffled for sample in samples[train:][:test]], False, "a draw"),
    )


def grey_region(sample: Sample) -> np.ndarray:
    image, region = load_sample(sample)
    return region.cut(image) if image.ndim == 2 else rgb2gray(region.cut(image))


@dataclass(frozen=True)
class Experiment:
    name: str
    train: Dataset
    test: Dataset
    store: Store

    @classmethod
    def of(cls, arguments: argparse.Namespace, task: str, split: Callable[[Path], Split]) -> "Experiment":
        """On the suite's `task`, or on `split` of the folder that was given."""
        store = Store("masci", arguments.results)
        if arguments.folder:
            return cls(arguments.folder.resolve().name, *split(arguments.folder), store)
        return cls(task, *splits(arguments.suite / task)[0], store)

    def stored(self, key: Row, measure: Callable[[], Row], probe: Probe | None = None) -> Row:
        counts = [len(self.train.samples), len(self.test.samples)]
        return self.store.get({"task": self.name, "samples": counts, **key}, measure, probe)

    def trained(
        self, settings: Row, train: Dataset, test: Dataset, scorer: Callable[..., Row] = score
    ) -> Row:
        """Trains and scores a network. If that is interrupted, it resumes from its last epoch."""
        # The name changes with the code's behaviour, so that no run resumes from other code's weights.
        name = digest(json.dumps([self.name, of_method(**settings)]))
        checkpoint = SCRATCH / "checkpoints" / name
        checkpoint.parent.mkdir(parents=True, exist_ok=True)
        result = scorer(Classifier(**settings, checkpoint=checkpoint), train, test)
        checkpoint.unlink(missing_ok=True)
        return result

    def network(self, preset: str | None = None, seed: int = 0, **overrides: Any) -> Row:
        settings = settings_key("mspyrpool", preset, **overrides) | {"seed": seed}
        return self.stored(settings, lambda: self.trained(settings, self.train, self.test))

    def plain_cnn(self, preset: str, side: int, **layers: Any) -> Row:
        """Convolutions and subsampling under one softmax layer, on images squashed to `side` x `side`.

        That is the product's network with no dictionary and a single grid, as fine as the last maps.
        """
        plain = {"taps": "pool2", "words": 0, "later_grids": None, **layers}
        description = METHOD.configure(preset, plain).describe(channels=1)
        settings = settings_key("mspyrpool", preset, **plain, grids=description.deepest.length(side))

        def squashed(dataset: Dataset) -> Dataset:
            sources = [resize(grey_region(s), (side, side)).astype(np.float32) for s in dataset.samples]
            pairs = zip(dataset.samples, sources, strict=True)
            return replace(dataset, samples=[replace(s, source=source, region=None) for s, source in pairs])

        return self.stored(
            {"side": side, **settings},
            lambda: self.trained(settings, squashed(self.train), squashed(self.test)),
        )

    def scored(self, predicted: np.ndarray) -> Row:
        """A baseline's labels for the test images, scored as the network's are."""
        classes = sorted({sample.labels[0] for sample in self.train.samples})
        chosen = (predicted[:, None] == np.array(classes)).astype(float)
        result = metrics.score(self.test.samples, chosen, classes, multilabel=False)
        interval = [round(100 * end, 1) for end in result.interval]
        return {"score": round(100 * result.mean_per_class_accuracy, 2), "interval": interval}


def labels(dataset: Dataset) -> np.ndarray:
    return np.array([sample.labels[0] for sample in dataset.samples])


def report(rows: dict[str, tuple[object, Callable[[], Row]]], only: list[str] | None) -> None:
    """Measures each row, given as its published figure and a function, and prints the table."""
    if unknown := set(only or ()) - set(rows):
        raise SystemExit(f"There is no row {', '.join(sorted(unknown))}. Choose from: {', '.join(rows)}.")
    table = []
    for name in only or rows:
        published, measure = rows[name]
        result = measure()
        interval = "{} to {}".format(*result["interval"])
        measured = f"{result['score']}{mark(result)}"
        table.append([name, published or "", measured, interval, result.get("cpu_seconds", "")])
    print_table(["row", "published", "measured", "95% interval", "training, CPU s"], table)
