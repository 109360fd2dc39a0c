"""What unlabelled images add to the default method, with pools that are uneven on purpose. It resumes.

python -m benchmarks.unlabelled uneven hostile accurate
"""

from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import (
    Row,
    Store,
    having,
    print_table,
    read,
    run_parts,
    score,
    score_task,
    settings_key,
    splits,
    summary,
)
from benchmarks.store import mark
from pyrapool import Classifier, Sample
from pyrapool.data import Dataset

# Where each task's pool is drawn from, within the suite, and the most images that a class has in it.
SOURCES = {
    "x-sdd": ("../data/x-sdd", 100),
    "kth-tips": ("kth-tips-40/train-0.csv", 40),
    "caltech101": ("caltech101-30/train-0.csv", 24),
}
# The largest class of an uneven pool has this many times the images of the smallest.
IMBALANCE = 10
# A pool of mostly one class has so many images of it, and so many of each other class.
DOMINANT, OTHERS = 228, 2
# How many classes get no labels.
HIDDEN = 2


def spare_images(suite: Path, task: str) -> list[list[Sample]]:
    """Returns, class by class and in random order, the images whose files no table of the task has."""
    tables = [table for pair in splits(suite / task) for table in pair]
    taken = {sample.source.resolve() for table in tables for sample in table.samples}
    samples, random = read(suite / SOURCES[task][0]).samples, np.random.default_rng(0)
    by_class: dict[str, list[Sample]] = {}
    for sample in (samples[row] for row in random.permutation(len(samples))):
        if sample.source.resolve() not in taken:
            by_class.setdefault(sample.labels[0], []).append(sample)
    # By their names read backwards, which has nothing to do with how hard they are.
    return sorted(by_class.values(), key=lambda each: each[0].labels[0][::-1])


def uneven_pool(suite: Path, task: str) -> list[Sample]:
    """Returns a pool whose classes fall geometrically in size, as far as they have images to spare."""
    spare, most = spare_images(suite, task), SOURCES[task][1]
    sizes = np.geomspace(most, most / IMBALANCE, len(spare)).round().astype(int)
    return [sample for each, size in zip(spare, sizes, strict=True) for sample in each[:size]]


def with_pool(
    store: Store, suite: Path, task: str, kind: str, pool: Sequence[Sample], **settings: object
) -> list[Row]:
    """Returns the result of each split of a task. `settings` replace the defaults."""
    return [
        store.get(
            {"task": task, "split": k, "pool": kind, **settings},
            partial(score, Classifier(**settings), *pair, unlabelled=pool),
        )
        for k, pair in enumerate(splits(suite / task))
    ]


def without_pool(store: Store, suite: Path, task: str, preset: str | None = None) -> list[Row]:
    return score_task(Store("accuracy", store.path.parent), suite / task, settings_key("pretrained", preset))


HEADINGS = ["images", "without", "with the pool", "its estimate", "pool used in"]


def cells(plain: list[Row], pooled: list[Row]) -> list[str]:
    """Returns both scores, the mean estimate with the pool, and in how many splits it was used."""
    used = sum("not used" not in result["learned"]["unlabelled images"] for result in pooled)
    estimate = np.mean([result["estimate"] for result in pooled])
    return [summary(plain), summary(pooled), f"{estimate:.1f}{mark(*pooled)}", f"{used} of {len(pooled)}"]


def uneven(suite: Path, store: Store, preset: str | None = None, tasks: Iterable[str] = SOURCES) -> None:
    rows, settings = [], settings_key("pretrained", preset) if preset else {}
    for task in tasks:
        pool = uneven_pool(suite, task)
        results = (
            without_pool(store, suite, task, preset),
            with_pool(store, suite, task, "uneven", pool, **settings),
        )
        rows.append([f"`{task}`", len(pool), *cells(*results)])
    print_table(["task", *HEADINGS], rows)


def with_hidden_classes(train: Dataset, test: Dataset, seed: int, pool: Sequence[Sample]) -> Row:
    """Takes some classes out of the labels, but not the pool. Adds the share of them that is unknown."""
    hidden = np.random.default_rng(seed).permutation(sorted({s.labels[0] for s in train.samples}))[:HIDDEN]
    known = (having(part, (s for s in part.samples if s.labels[0] not in hidden)) for part in (train, test))
    result = score(classifier := Classifier(), *known, unlabelled=pool)
    others = classifier.classify([sample for sample in test.samples if sample.labels[0] in hidden])
    return result | {"others_unknown": float(np.mean([prediction.unknown for prediction in others]))}


def hostile(suite: Path, store: Store, task: str = "x-sdd") -> None:
    largest, *others = sorted(spare_images(suite, task), key=len, reverse=True)
    pool = largest[:DOMINANT] + [sample for each in others for sample in each[:OTHERS]]
    results = without_pool(store, suite, task), with_pool(store, suite, task, "one class", pool)
    rows = [[f"{len(largest[:DOMINANT]) / len(pool):.0%} of one class", len(pool), *cells(*results), ""]]

    pool = uneven_pool(suite, task)
    plain, pooled = (
        [
            store.get(
                {"task": task, "split": k, "hidden": HIDDEN, "images": len(each)},
                partial(with_hidden_classes, *pair, k, each),
            )
            for k, pair in enumerate(splits(suite / task))
        ]
        for each in ([], pool)
    )
    unknown = (np.mean([result["others_unknown"] for result in each]) for each in (plain, pooled))
    shares = "{:.0%} without, {:.0%} with".format(*unknown)
    rows.append([f"{HIDDEN} classes have no labels", len(pool), *cells(plain, pooled), shares])
    print_table([f"pool for `{task}`", *HEADINGS, "those classes called unknown"], rows)


if __name__ == "__main__":
    accurate = partial(uneven, preset="accurate", tasks=("x-sdd", "kth-tips"))
    run_parts(__doc__, "unlabelled", {"uneven": uneven, "hostile": hostile, "accurate": accurate})
