"""Fanello's comparisons of pooling, on data that is at hand. An interrupted run resumes.

    python -m benchmarks.fanello pooling no-pyramid off-centre clutter cells few-labels

But for `few-labels`, all rows share his descriptors: SIFT of 16 pixels at step 8, coded by LLC. Unless
stated, there are 1,024 words and the cell classifiers are RLS.
"""

from collections import Counter, defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.harness import (
    Row,
    Store,
    print_table,
    read,
    run_parts,
    score,
    score_task,
    settings_key,
    splits,
    summary,
)
from pyrapool import Classifier, Sample
from pyrapool.core.stages import summarise
from pyrapool.data import Dataset
from pyrapool.pooling.supervised import cell_features

CANVAS, OBJECT = 256, 150


def poolings(**shared: object) -> dict[str, Row]:
    """The settings of each row of his tables."""
    mlcw = {"cell_classifier": "rls", **shared}
    return {
        "max pooling": settings_key("llc", "paper", step=8, c=settings_key("mlcw")["c"], **shared),
        "multi-way, 16 clusters": settings_key("multiway", "paper", **shared),
        "MLCW": settings_key("mlcw", "paper", combine="concatenate", **mlcw),
        "MLCW + MKL": settings_key("mlcw", "paper", **mlcw),
        "MLCW + held-out weights": settings_key("mlcw", "paper", combine="held-out", **mlcw),
    }


def without_pyramid(**shared: object) -> dict[str, Row]:
    return {
        "max pooling, no pyramid": poolings(grids="1x1", **shared)["max pooling"],
        "multi-way, no pyramid": poolings(grids="1x1", **shared)["multi-way, 16 clusters"],
        "MLCW, no pyramid": poolings(**shared)["MLCW"] | {"combine": "supervised"},
    }


def measure(store: Store, case: Row, settings: Row, *data: Dataset) -> Row:
    return store.get(case | settings, lambda: score(Classifier(**settings), *data))


def compare_poolings(suite: Path, store: Store) -> None:
    """His table 2, at his 4,096 words and 15 training images a class."""
    train, test = splits(suite / "caltech101-30")[0]
    case, part = {"task": "caltech101-30", "size": 15}, first_of_each_class(train, 15)
    rows = [
        [name, with_share([measure(store, case, row, part, test)])]
        for name, row in poolings(words=4096).items()
    ]
    print_table(["pooling", "Caltech-101"], rows)


def compare_on_few_labels(suite: Path, store: Store) -> None:
    """The default beside each of its blocks alone, on the default descriptors."""
    rows = {
        "pyramid alone": settings_key("llc", words=1024),
        "supervised alone": settings_key("mlcw", words=1024, combine="supervised"),
        "default": settings_key("mlcw", words=1024),
    }
    tasks = ("neu-boxes", "x-sdd", "kth-tips")
    columns = [[with_share(score_task(store, suite / task, row)) for row in rows.values()] for task in tasks]
    print_table(["pooling", *(f"`{task}`" for task in tasks)], zip(rows, *columns, strict=True))


def compare_without_pyramid(suite: Path, store: Store) -> None:
    """His table 4, with 15 training images a class."""
    train, test = splits(suite / "caltech101-30")[0]
    case, part, columns = {"task": "caltech101-30", "size": 15}, first_of_each_class(train, 15), {}
    for words in (256, 1024):
        results = [measure(store, case, row, part, test) for row in without_pyramid(words=words).values()]
        columns[f"{words:,} words"] = [summary([result]) for result in results]
    print_table(["pooling", *columns], zip(without_pyramid(), *columns.values(), strict=True))


def compare_off_centre(suite: Path, store: Store) -> None:
    """His main claim: supervised pooling needs no prior on where the object is."""
    train, test = splits(suite / "caltech101-30")[0]
    (train_centred, test_centred), (train_anywhere, test_anywhere) = (
        [paste(part, centred) for part in (train, test)] for centred in (True, False)
    )
    rows = []
    for name, settings in (poolings(power=0.5) | without_pyramid(power=0.5)).items():
        if settings["method"] != "multiway":
            first = measure(
                store, {"pasted": "centred"}, settings, train_centred, test_centred, test_anywhere
            )
            second = measure(store, {"pasted": "anywhere"}, settings, train_anywhere, test_anywhere)
            rows.append([name, with_share([first]), f"{first['scores'][1]:.1f}", with_share([second])])
    print_table(["pooling", "all centred", "test objects anywhere", "all objects anywhere"], rows)


def cluttered_tasks(suite: Path) -> dict[str, tuple[Dataset, Dataset]]:
    """A split of each of two tasks whose class is a small object that lies anywhere in a real image."""
    smears = suite.parent / "data" / "bccd"
    later = [*read(smears, "val").samples, *read(smears, "test").samples]
    held = {sample.source for sample in later}
    first = [sample for sample in read(smears).samples if sample.source not in held]

    def by_platelets(samples: list[Sample]) -> Dataset:
        names = ["platelet" if "Platelets" in sample.labels else "none" for sample in samples]
        relabelled = [replace(s, labels=(name,), ignored=()) for s, name in zip(samples, names, strict=True)]
        return Dataset(relabelled, False, "BCCD")

    return {
        "magnetic-tile": splits(suite / "magnetic-tile")[0],
        "platelets": (by_platelets(first), by_platelets(later)),
    }


def compare_in_clutter(suite: Path, store: Store) -> None:
    """His comparison where his premise holds, with both kinds of cell classifier."""
    rows = {name: row for name, row in poolings().items() if row["method"] != "multiway"}
    rows["MLCW + MKL, SVM cells"] = rows["MLCW + MKL"] | {"cell_classifier": "svm"}
    rows |= {name: row for name, row in without_pyramid().items() if row["method"] != "multiway"}
    columns = {}
    for task, pair in cluttered_tasks(suite).items():
        results = [measure(store, {"task": task, "split": 0}, row, *pair) for row in rows.values()]
        columns[f"`{task}`"] = [with_share([result]) for result in results]
    print_table(["pooling", *columns], zip(rows, *columns.values(), strict=True))


def with_share(results: list[Row]) -> str:
    """The mean score; and if there are two kernels, the mean weight of the supervised one, in brackets."""
    learned = [result["learned"] for result in results]
    if not {"pyramid kernel weight", "supervised kernel weight"} <= learned[0].keys():
        return summary(results)
    return f"{summary(results)} ({np.mean([each['supervised kernel weight'] for each in learned]):.2f})"


def cell_quality(settings: Row, train: Dataset, test: Dataset) -> Row:
    """How many descriptors a test image's cell holds, and how often its top score is the image's class."""
    model = Classifier(**settings).fit(train).model_
    encoder, pooler = model.predictor.encoder, model.predictor.poolers[-1]
    counts, hits = [], defaultdict(list)
    for sample in test.samples:
        ((cells, held),) = summarise([pooler], encoder.encode(sample))
        scores = (cell_features(cells, pooler.power) @ pooler.weights + pooler.bias)[held > 0]
        hits[sample.labels].append(np.mean(scores.argmax(axis=1) == model.classes.index(sample.labels[0])))
        counts.append(held.mean())
    accuracy = 100 * np.mean([np.mean(each) for each in hits.values()])
    return {"descriptors": round(np.mean(counts), 1), "score": round(accuracy, 1), "classes": len(hits)}


def weight_on_noise(train: Dataset) -> Row:
    """The weight that MKL gives the supervised kernel once the labels are shuffled, and so say nothing."""
    order = np.random.default_rng(0).permutation(len(train.samples))
    shuffled = [replace(s, labels=train.samples[i].labels) for s, i in zip(train.samples, order, strict=True)]
    model = Classifier(**poolings()["MLCW + MKL"]).fit(replace(train, samples=shuffled)).model_
    return {"weight": round(model.predictor.kernel_weights()["supervised"], 2)}


def inspect_cells(suite: Path, store: Store) -> None:
    """The cell classifiers by themselves, on the first split's test images; and MKL on shuffled labels."""
    rows, settings = [], without_pyramid()["MLCW, no pyramid"]
    for task, pair in cluttered_tasks(suite).items():
        found = store.get({"cells of": task} | settings, partial(cell_quality, settings, *pair))
        noise = store.get({"shuffled": task} | poolings()["MLCW + MKL"], partial(weight_on_noise, pair[0]))
        chance = f"{100 / found['classes']:.1f}"
        rows.append([f"`{task}`", found["descriptors"], summary([found]), chance, f"{noise['weight']:.2f}"])
    headings = [
        "descriptors a cell",
        "accuracy of one cell",
        "chance",
        "supervised kernel on shuffled labels",
    ]
    print_table(["task", *headings], rows)


def first_of_each_class(data: Dataset, count: int) -> Dataset:
    seen: Counter[tuple[str, ...]] = Counter()
    kept = []
    for sample in data.samples:
        seen[sample.labels] += 1
        kept += [sample] if seen[sample.labels] <= count else []
    return replace(data, samples=kept)


def paste(data: Dataset, centred: bool) -> Dataset:
    """Every third object class, each image shrunk and laid on a background image of the same part."""
    backgrounds = [sample for sample in data.samples if sample.labels == ("BACKGROUND_Google",)]
    canvases = [Image.open(sample.source).convert("L").resize((CANVAS, CANVAS)) for sample in backgrounds]
    classes = sorted({sample.labels for sample in data.samples} - {backgrounds[0].labels})[::3]
    random, pasted = np.random.default_rng(0), []
    for sample in (sample for sample in data.samples if sample.labels in classes):
        canvas, place = canvases[random.integers(len(canvases))].copy(), random.random(2)
        image = Image.open(sample.source).convert("L")
        image.thumbnail((OBJECT, OBJECT))
        corner = (0.5 if centred else place) * (CANVAS - np.array(image.size))
        canvas.paste(image, tuple(corner.round().astype(int).tolist()))
        pasted.append(replace(sample, source=np.asarray(canvas)))
    return replace(data, samples=pasted)


def main() -> None:
    tables = {
        "pooling": compare_poolings,
        "no-pyramid": compare_without_pyramid,
        "off-centre": compare_off_centre,
        "clutter": compare_in_clutter,
        "cells": inspect_cells,
        "few-labels": compare_on_few_labels,
    }
    run_parts(__doc__, "fanello", tables)


if __name__ == "__main__":
    main()
