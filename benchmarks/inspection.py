"""Pass or fail, from good parts alone and with some defects. An interrupted run resumes.

python -m benchmarks.inspection good-parts verdicts unseen defects flaw fast speed

The peers run in the Python that the variable ANOMALIB_PYTHON names; see benchmarks/anomalib_peers.py.
"""

import json
import os
import subprocess
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.metrics import roc_auc_score

from benchmarks import anomalib_peers, flaw
from benchmarks.harness import SCRATCH, Row, Store, print_table, run_parts, splits
from benchmarks.probes import Fingerprint, of_inspector, of_preset, of_source
from benchmarks.store import mark
from benchmarks.timing import timed
from pyrapool import Classifier, Sample
from pyrapool.cli.terminal import terminal_run
from pyrapool.core.run import Run
from pyrapool.inference.model import Model
from pyrapool.validation.fusion import defect_margin

TASKS = ("sound-tiles", "sound-tyre", "sound-bottle")
GOOD, DEFECTS_PER_KIND, SPEED_IMAGES = "good", (0, 2, 8, None), 12


def fit(samples: Sequence[Sample], good: str = GOOD, preset: str | None = None) -> Model:
    return Classifier(good=good, preset=preset, progress=terminal_run().progress).fit(samples).model_


def inspect(
    train: Sequence[Sample], test: Sequence[Sample], good: str = GOOD, preset: str | None = None
) -> Row:
    """Trains with the defaults or a preset. Gives AUROCs, and how many images of each class were stopped."""
    model, run = fit(train, good, preset), terminal_run()
    predictions, outputs = zip(*run.map(lambda sample: model.examine(sample, run), test), strict=True)
    labels = [sample.labels[0] for sample in test]
    is_good = np.array(labels) == good
    scores = {
        "defect score": [prediction.defect_score for prediction in predictions],
        "anomaly": [output.scores.anomaly[0] for output in outputs],
    }
    if len(model.classes) > 1:
        scores["classes"] = [defect_margin(output.scores.classes, model.good)[0] for output in outputs]
    return {
        "auroc": {name: round(100 * roc_auc_score(~is_good, each), 2) for name, each in scores.items()},
        # The share of defects above all but a tenth of the good test images.
        "caught": {
            name: round(
                100 * np.mean(np.array(each)[~is_good] > np.quantile(np.array(each)[is_good], 0.9)), 1
            )
            for name, each in scores.items()
        },
        "images": Counter(labels),
        "stopped": Counter(
            label for label, each in zip(labels, predictions, strict=True) if each.verdict != "pass"
        ),
        "review": sum(each.verdict == "review" for each in predictions),
        "good labelled good": sum(each.labels == (good,) for each in np.array(predictions)[is_good]),
    }


def results_of(task: Path, store: Store, only: Sequence[str] | None = None) -> list[Row]:
    """Each split's result, from all its training rows or from those of `only` some classes.

    Where one class is left out, only it and the good class are tested.
    """

    def tested(samples: Sequence[Sample]) -> list[Sample]:
        return [s for s in samples if only is None or s.labels == (GOOD,) or s.labels[0] not in only]

    return [
        store.get(
            {"task": task.name, "split": k, "only": only},
            partial(
                inspect,
                [s for s in train.samples if only is None or s.labels[0] in only],
                tested(test.samples),
            ),
            of_inspector,
        )
        for k, (train, test) in enumerate(splits(task))
    ]


def run_peer(peer: str, pairs: Sequence[tuple[Sequence[Sample], Sequence[Sample]]]) -> Row:
    python = os.environ.get("ANOMALIB_PYTHON")
    if not python:
        raise SystemExit("Set ANOMALIB_PYTHON; benchmarks/anomalib_peers.py says how to install it.")
    paths = [[[str(sample.source) for sample in samples] for samples in pair] for pair in pairs]
    request = json.dumps({"peer": peer, "splits": paths})
    answer = subprocess.check_output([python, anomalib_peers.__file__], input=request, text=True)
    return json.loads(answer.splitlines()[-1])


def peer_auroc(peer: str, task: Path, store: Store) -> Row:
    def measure() -> Row:
        pairs = [([s for s in a.samples if s.labels == (GOOD,)], b.samples) for a, b in splits(task)]
        found = zip(pairs, run_peer(peer, pairs)["scores"], strict=True)
        areas = [roc_auc_score([s.labels != (GOOD,) for s in test], scores) for (_, test), scores in found]
        return {"auroc": [round(100 * area, 2) for area in areas]}

    return store.get({"task": task.name, "peer": peer}, measure, partial(of_source, anomalib_peers))


def spread(values: Sequence[float], *results: Row) -> str:
    return f"{np.mean(values):.1f} ({min(values):.1f} to {max(values):.1f})" + mark(*results)


def share(results: Sequence[Row], labels: Sequence[str]) -> float:
    """Of the images with these labels, those that did not pass."""
    stopped, images = (
        sum(r[key].get(label, 0) for r in results for label in labels) for key in ("stopped", "images")
    )
    return stopped / images


def peers(suite: Path, store: Store) -> None:
    """Measures the peers alone."""
    for task in TASKS:
        for peer in anomalib_peers.SIDES:
            print(task, peer, peer_auroc(peer, suite / task, store))


def good_parts(suite: Path, store: Store) -> None:
    rows, means = [], []
    for task in TASKS:
        ours, others = (
            results_of(suite / task, store),
            [peer_auroc(p, suite / task, store) for p in anomalib_peers.SIDES],
        )
        areas = [
            [result["auroc"]["defect score"] for result in ours],
            *(result["auroc"] for result in others),
        ]
        rows.append([f"`{task}`", spread(areas[0], *ours), *map(spread, areas[1:], others)])
        means.append(np.mean(areas, axis=1))
    rows.append(["mean error (100 - AUROC)", *(f"{100 - mean:.1f}" for mean in np.mean(means, axis=0))])
    print_table(["task", "pyrapool", "AnomalyDINO", "PatchCore"], rows)


def verdicts(suite: Path, store: Store) -> None:
    rows = []
    cases = [(f"`{task}`", task, None) for task in (*TASKS, "mixed-tiles")]
    for name, task, only in [*cases, ("its good parts alone", "mixed-tiles", [GOOD])]:
        results = results_of(suite / task, store, only)
        images, kinds = sum(sum(r["images"].values()) for r in results), set(results[0]["images"]) - {GOOD}
        named = sum(r["good labelled good"] for r in results) / sum(r["images"][GOOD] for r in results)
        shares = (
            share(results, [GOOD]),
            1 - share(results, kinds),
            sum(r["review"] for r in results) / images,
            named,
        )
        area = spread([result["auroc"]["defect score"] for result in results], *results)
        rows.append([name, area, *(f"{each:.1%}" for each in shares)])
    print_table(
        ["task", "AUROC", "false rejects", "missed defects", "review", "good parts labelled good"], rows
    )


def unseen(suite: Path, store: Store) -> None:
    task, rows = suite / "mixed-tiles", []
    everything, alone = results_of(task, store), results_of(task, store, [GOOD])
    classes = sorted(everything[0]["images"])
    for kind in (name for name in classes if name != GOOD):
        without = results_of(task, store, [name for name in classes if name != kind])
        cells = [f"{share(results, [kind]):.0%}" + mark(*results) for results in (alone, without, everything)]
        rows.append([kind, alone[0]["images"][kind], *cells, f"{share(without, [GOOD]):.1%}"])
    headings = [
        "good parts alone",
        "with the other kinds",
        "with all kinds",
        "false rejects with the other kinds",
    ]
    print_table(["stopped", "test images", *headings], rows)


def defects(suite: Path, store: Store) -> None:
    """The defect score beside each of its two parts, as defects are added to one split's good tiles."""
    (train, test), rows = splits(suite / "magnetic-tile")[0], []
    for count in DEFECTS_PER_KIND:
        seen = Counter[str]()
        samples = []
        for sample in train.samples:
            seen.update(sample.labels)
            samples += [sample] * (
                sample.labels == ("Free",) or count is None or seen[sample.labels[0]] <= count
            )
        result = store.get(
            {"defects per kind": count}, partial(inspect, samples, test.samples, "Free"), of_inspector
        )
        cells = [
            f"{result['auroc'][name]:.1f}; {result['caught'][name]:.0f}%" if name in result["auroc"] else ""
            for name in ("anomaly", "classes", "defect score")
        ]
        amount = sum(sample.labels != ("Free",) for sample in samples)
        rows.append([amount, *cells, f"{share([result], ['Free']):.1%}" + mark(result)])
    print_table(
        ["defective images", "anomaly score", "class scores", "`defect_score`", "false rejects"], rows
    )


def inspect_flaws(preset: str | None = None) -> Row:
    train, test = (
        flaw.generate(SCRATCH / "flaw" / part, seed, 20) for seed, part in enumerate(("train", "test"))
    )
    good = [sample for sample in train.samples if sample.labels == ("sound",)]
    return inspect(good, test.samples, "sound", preset)


def small_flaw(_: Path, store: Store) -> None:
    result = store.get({"task": "flaw"}, inspect_flaws, of_inspector)
    figures = f"{share([result], ['sound']):.0%}", f"{1 - share([result], ['flawed']):.0%}"
    print_table(
        ["AUROC", "false rejects", "missed defects"],
        [[f"{result['auroc']['defect score']:.1f}" + mark(result), *figures]],
    )


def fast_results(suite: Path, task: str, store: Store) -> list[Row]:
    """Each split's result under the preset `fast`."""

    def probe() -> Fingerprint:
        return of_inspector() | of_preset("fast")

    if task == "flaw":
        return [store.get({"task": task, "preset": "fast"}, partial(inspect_flaws, "fast"), probe)]
    return [
        store.get(
            {"task": task, "split": k, "preset": "fast"},
            partial(inspect, train.samples, test.samples, preset="fast"),
            probe,
        )
        for k, (train, test) in enumerate(splits(suite / task))
    ]


def fast(suite: Path, store: Store) -> None:
    rows = []
    for task in (*TASKS, "mixed-tiles", "flaw"):
        results, good = fast_results(suite, task, store), "sound" if task == "flaw" else GOOD
        areas, kinds = (
            [result["auroc"]["defect score"] for result in results],
            set(results[0]["images"]) - {good},
        )
        name, area = (
            ("the small flaw", f"{areas[0]:.1f}" + mark(*results))
            if task == "flaw"
            else (f"`{task}`", spread(areas, *results))
        )
        rows.append([name, area, f"{share(results, [good]):.1%}", f"{1 - share(results, kinds):.1%}"])
    print_table(["task", "AUROC", "false rejects", "missed defects"], rows)


def speed(suite: Path, store: Store) -> None:
    """CPU seconds on one thread, with no cache, at AnomalyDINO's 448 x 448 pixels: 1,024 tokens."""
    train, test = splits(suite / "magnetic-tile")[0]
    good = [sample for sample in (*train.samples, *test.samples) if sample.labels == ("Free",)]

    @cache
    def resized(sample: Sample) -> Sample:
        path = SCRATCH / "speed" / f"{sample.source.stem}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.open(sample.source).resize((448, 448)).save(path)
        return Sample(path)

    def measure(count: int) -> Row:
        model, tests, run = (
            fit(good[:count], "Free"),
            list(map(resized, test.samples[:SPEED_IMAGES])),
            Run(threads=1),
        )
        models = model, replace(model, predictor=replace(model.predictor, detector=None), inspection=None)
        seconds = np.zeros((len(tests), 2))
        for row, column in np.ndindex(seconds.shape):
            started = time.process_time()
            models[column].predict(tests[row], run)
            seconds[row, column] = time.process_time() - started
        ours, plain = np.median(seconds, axis=0).tolist()
        peer = run_peer("anomalydino", [(good[:16], tests)])["seconds"] if count == 16 else None
        return {"images": len(good[:count]), "ours": ours, "without the search": plain, "peer": peer}

    rows = []
    for count in (16, 500):
        result = timed(store, {"speed": count}, partial(measure, count), of_inspector)
        against = f"{result['peer'] / result['ours']:.2f}" if result["peer"] else ""
        rows.append(
            [
                result["images"],
                f"{result['ours'] / result['without the search'] - 1:.0%}" + mark(result),
                against,
            ]
        )
    print_table(["good images", "time added by the search", "times as fast as AnomalyDINO"], rows)


if __name__ == "__main__":
    parts = {
        "peers": peers,
        "good-parts": good_parts,
        "verdicts": verdicts,
        "unseen": unseen,
        "defects": defects,
        "flaw": small_flaw,
        "fast": fast,
        "speed": speed,
    }
    run_parts(__doc__, "inspection", parts)
