"""Whether the default method's estimates, confidence and novelty can be believed. An interrupted run resumes.

python -m benchmarks.trust estimates groups novelty strangers kills
"""

import subprocess
import time
from collections import Counter
from dataclasses import replace
from functools import partial
from io import BytesIO
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance
from sklearn.metrics import roc_auc_score
from sklearn.metrics.cluster import pair_confusion_matrix
from sklearn.preprocessing import normalize

from benchmarks.harness import (
    FEW_LABELS,
    Row,
    Store,
    having,
    print_table,
    read,
    run_parts,
    score_task,
    settings_key,
    splits,
)
from benchmarks.peers import DINOV2
from benchmarks.probes import of_inspector
from benchmarks.timing import cold_cache, in_background, run_module
from pyrapool import Classifier, Region, Sample, load
from pyrapool.core.run import Run
from pyrapool.data import Dataset
from pyrapool.solvers.quality import wilson
from pyrapool.training.checks import readable
from pyrapool.validation.groups import group_samples

SEEDS, KILLS = 5, 50


def estimates(suite: Path, store: Store) -> None:
    """What `train` printed, against the test rows."""
    rows, accuracy = [], Store("accuracy", store.path.parent)
    for task in FEW_LABELS:
        results = score_task(accuracy, suite / task, settings_key("pretrained"))
        plain = [
            100 * np.ptp(wilson(result["estimate"] / 100, len(train.samples)))
            for result, (train, _) in zip(results, splits(suite / task), strict=True)
        ]
        low, high = np.transpose([result["estimate_interval"] for result in results])
        estimate, score, error, unknown = (
            np.array([result[key] for result in results])
            for key in ("estimate", "score", "calibration_error", "unknown")
        )
        held = f"{((low <= score) & (score <= high)).sum()} of {len(results)}"
        width = f"{np.mean((high - low) / plain):.2f}"
        figures = [f"{error.mean():.3f}", f"{unknown.mean():.1%}"]
        rows.append([f"`{task}`", f"{estimate.mean():.1f}", f"{score.mean():.1f}", held, width, *figures])
    headings = ["estimate", "test score", "interval holds it", "width over Wilson's", "calibration error"]
    print_table(["task", *headings, "known images flagged"], rows)


def groups(suite: Path, store: Store) -> None:
    """Several exposures of each tile, with and without a word of which belong together."""
    train, test = splits(suite / "magnetic-tile")[0]
    given = [*train.samples, *test.samples]
    cases = {"the true groups": given, "no groups": [replace(sample, group=None) for sample in given]}

    def estimate(name: str, seed: int) -> Row:
        return {"estimate": round(100 * Classifier(seed=seed).fit(cases[name]).estimate_, 2)}

    found = {name: [] for name in cases}
    for seed in range(SEEDS):
        for name in cases:
            found[name].append(
                store.get({"given": name, "seed": seed}, partial(estimate, name, seed))["estimate"]
            )
    print_table(
        ["given", "estimate", "over seeds"],
        [
            [name, f"{np.mean(each):.1f}", f"{min(each):.1f} to {max(each):.1f}"]
            for name, each in found.items()
        ],
    )


def duplicates(suite: Path, store: Store) -> None:
    """The groups that are found with none given: against the tables' own, and among augmented copies."""

    def measure(samples: list[Sample], parts: list[object]) -> list[object]:
        run, signs = Run(threads=1), np.ones((len(samples), 1), np.int8)
        checked, start = readable(samples, run, False), time.process_time()
        found = group_samples(*checked, signs, run).ledger.groups
        milliseconds = 1000 * (time.process_time() - start) / len(samples)
        (_, wrong), (missed, right) = pair_confusion_matrix(list(map(str, parts)), found) // 2
        return [len(samples), len(set(found)), *map(int, (right, missed, wrong)), f"{milliseconds:.0f}"]

    rows, random = [], np.random.default_rng(0)
    products = (f"sound-{name}" for name in ("juice", "board", "screw", "tyre"))
    for task in ("magnetic-tile", *products, "x-sdd", "kth-tips"):
        given = splits(suite / task)[0][0].samples
        parts = [sample.group or str(sample) for sample in given]
        rows.append([f"`{task}`", *measure([replace(sample, group=None) for sample in given], parts)])
        originals = [*dict(zip(parts, given, strict=True)).values()][:30]
        copies = [Sample(_augmented(sample.source, random)) for sample in originals for _ in range(3)]
        rows.append([f"`{task}`, copies", *measure(copies, [row // 3 for row in range(len(copies))])])
    headings = ["images", "groups", "pairs found", "pairs missed", "other pairs joined", "processor ms each"]
    print_table(["task", *headings], rows)


def _augmented(path: Path, random: np.random.Generator) -> np.ndarray:
    """Turns an image by up to 8 degrees, crops up to a fifth, and flips, brightens and compresses it."""
    image, cut = Image.open(path).convert("RGB"), random.uniform(0, 0.2)
    corner = random.uniform(0, cut, 2)
    box = tuple(np.append(corner, corner + 1 - cut) * np.tile(image.size, 2))
    image = image.rotate(random.uniform(-8, 8), Image.BILINEAR).resize(image.size, Image.BILINEAR, box)
    image = ImageEnhance.Brightness(image.transpose(random.integers(7))).enhance(random.uniform(0.85, 1.15))
    image.save(file := BytesIO(), "JPEG", quality=75)
    return np.asarray(Image.open(file))


def novelty(suite: Path, store: Store) -> None:
    """AUROC with each class left out in turn."""
    rows = []
    for task in FEW_LABELS[:3]:
        results = [
            store.get({"task": task, "split": k, "without": name}, partial(_without, name, train, test))
            for k, (train, test) in enumerate(splits(suite / task))
            for name in sorted({sample.labels[0] for sample in train.samples})
        ]
        rows.append([f"`{task}`", *np.mean([list(result.values()) for result in results], axis=0)])
    rows.append(["mean", *np.mean([row[1:] for row in rows], axis=0)])
    print_table(["task", *results[0]], [[name, *(f"{area:.3f}" for area in areas)] for name, *areas in rows])


def _without(name: str, train: Dataset, test: Dataset) -> Row:
    known = having(train, (sample for sample in train.samples if sample.labels != (name,)))
    new, features = [sample.labels == (name,) for sample in test.samples], DINOV2.features(test.samples)
    ours = [prediction.novelty for prediction in Classifier().fit(known).classify(test)]
    seen = DINOV2.features(known.samples)
    # The peer gets the best of its variants, judged on the test rows.
    variants = {
        "pyrapool": [ours],
        "peer, maximum softmax": [
            -DINOV2.fit(known, c).predict_proba(features).max(axis=1) for c in (0.01, 1)
        ],
        "peer, nearest neighbour": [
            -(normalize(features - centre) @ normalize(seen - centre).T).max(axis=1)
            for centre in (0, seen.mean(axis=0))
        ],
    }
    return {
        key: round(max(roc_auc_score(new, each) for each in scores), 4) for key, scores in variants.items()
    }


def strangers(suite: Path, store: Store) -> None:
    """A photograph of each of Caltech's classes, shown to small models of steel and of textures."""
    photographs = {sample.labels: sample for sample in splits(suite / "caltech101")[0][1].samples}.values()

    def flagged(task: str, count: int) -> Row:
        train, test = splits(suite / task)[0]
        by_class = [
            [s for s in train.samples if s.labels == name] for name in {s.labels for s in train.samples}
        ]
        classifier = Classifier().fit([sample for samples in by_class for sample in samples[:count]])
        known, strange = (
            classifier.classify(test.samples[::4]),
            classifier.classify(
                # A model of regions calls every whole image unknown, which would prove nothing.
                [replace(sample, region=Region(0, 0, 10**4, 10**4)) for sample in photographs]
            ),
        )
        shares = {
            "photographs unknown": [each.unknown for each in strange],
            "photographs with a confident label": [each.confidence >= 0.8 for each in strange],
            "test images unknown": [each.unknown for each in known],
        }
        return {name: f"{np.mean(marks):.0%}" for name, marks in shares.items()}

    cases = [*product(["x-sdd"], (1, 2, 3, 5)), *product(["neu-boxes", "kth-tips"], (1, 2, 3))]
    results = [
        store.get({"strangers to": task, "images": count}, partial(flagged, task, count), of_inspector)
        for task, count in cases
    ]
    rows = [
        [f"`{task}`", count, *result.values()] for (task, count), result in zip(cases, results, strict=True)
    ]
    print_table(["model", "images a class", *results[0]], rows)


def kills(suite: Path, store: Store) -> None:
    """Half of the kills come at any moment of `train`, and half while it writes the file."""
    result = store.get({"kills": KILLS}, partial(_kill_trainings, suite / "x-sdd/train-0.csv"))
    print_table(["kills", "old model", "new model", "neither"], [[KILLS, *result.values()]])


def _kill_trainings(table: Path) -> Row:
    with cold_cache() as folder:
        model, random = folder / "model.pyra", np.random.default_rng(0)
        command = ["pyrapool", "train", table, "-o", model, "--set", "views=false"]
        run_module(*command, "--seed", 1)
        old, seconds = model.read_bytes(), run_module(*command).seconds
        outcomes, found = {old: "old", model.read_bytes(): "new"}, Counter(old=0, new=0, neither=0)
        for number in range(KILLS):
            model.write_bytes(old)
            with in_background(*command, stdout=subprocess.DEVNULL) as process:
                while number % 2 and process.poll() is None and not _is_writing(folder):
                    time.sleep(0.002)
                time.sleep(random.uniform(0, 0.2 if number % 2 else seconds))
            found[outcomes.get(model.read_bytes(), "neither")] += 1
            load(model).predict(read(table).samples[:1])
            for draft in folder.glob(".*.tmp"):
                draft.unlink()
        return dict(found)


def _is_writing(folder: Path) -> bool:
    try:
        return any(draft.stat().st_size for draft in folder.glob(".*.tmp"))
    except FileNotFoundError:
        return False


if __name__ == "__main__":
    run_parts(
        __doc__,
        "trust",
        {part.__name__: part for part in (estimates, groups, duplicates, novelty, strangers, kills)},
    )
