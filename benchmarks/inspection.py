"""Pass or fail, from good parts alone and with some defects. An interrupted run resumes.

python -m benchmarks.inspection verdicts unseen defects shifts flaw

The peers run in the Python that the variable ANOMALIB_PYTHON names; see benchmarks/anomalib_peers.py.
"""

import json
import os
import subprocess
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks import anomalib_peers, flaw
from benchmarks.harness import SCRATCH, Row, Store, print_table, run_parts, splits
from benchmarks.probes import of_inspector, of_source
from benchmarks.store import mark
from pyrapool import Classifier, Sample
from pyrapool.cli.terminal import terminal_run
from pyrapool.core.errors import TrainingError
from pyrapool.core.run import Run
from pyrapool.inference.model import Model
from pyrapool.storage.cache import FeatureCache
from pyrapool.validation.fusion import defect_margin

TASKS = ("sound-juice", "sound-screw", "sound-board", "sound-tyre", "sound-bottle", "sound-tiles")
PEERS = {"AnomalyDINO": ("anomalydino", "anomalydino-masked"), "PatchCore": ("patchcore",)}
GOOD, DEFECTS_PER_KIND, SHIFTS = "good", (0, 2, 8, None), 10


def caching_run() -> Run:
    """Splits and variants share their test images."""
    return replace(terminal_run(), cache=FeatureCache())


def fit(samples: Sequence[Sample], good: str = GOOD) -> Model:
    return Classifier(good=good, progress=terminal_run().progress).fit(samples).model_


def inspect(train: Sequence[Sample], test: Sequence[Sample], good: str = GOOD) -> Row:
    """Trains with the defaults, and tests."""
    return inspect_with(fit(train, good), test)


def inspect_with(model: Model, test: Sequence[Sample]) -> Row:
    """Gives AUROCs, and how many images of each class were stopped."""
    good, run = model.policy.good, caching_run()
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
    }


def results_of(
    task: Path, store: Store, only: Sequence[str] | None = None, count: int | None = None
) -> list[Row]:
    """The first `count` splits' results, from all training rows or from those of `only` some classes.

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
        for k, (train, test) in enumerate(splits(task)[:count])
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
    extremes = f" ({min(values):.1f} to {max(values):.1f})" * (len(values) > 1)
    return f"{np.mean(values):.1f}{extremes}{mark(*results)}"


def share(results: Sequence[Row], labels: Sequence[str]) -> float:
    """Of the images with these labels, those that did not pass."""
    stopped, images = (
        sum(r[key].get(label, 0) for r in results for label in labels) for key in ("stopped", "images")
    )
    return stopped / images


def best_peers(task: Path, store: Store) -> list[Row]:
    """Each peer's result under the better of its settings, as the test tables show it."""
    return [
        max((peer_auroc(each, task, store) for each in settings), key=lambda result: sum(result["auroc"]))
        for settings in PEERS.values()
    ]


def peers(suite: Path, store: Store) -> None:
    """Measures the peers, which takes about an hour of one core."""
    rows = [
        [f"`{task}`", *(spread(each["auroc"], each) for each in best_peers(suite / task, store))]
        for task in TASKS
    ]
    print_table(["task", *PEERS], rows)


def verdict_cells(results: Sequence[Row], good: str = GOOD) -> list[str]:
    """The AUROC, the false rejects and the missed defects."""
    area, kinds = [result["auroc"]["defect score"] for result in results], set(results[0]["images"]) - {good}
    return [spread(area, *results), f"{share(results, [good]):.0%}", f"{1 - share(results, kinds):.0%}"]


def verdicts(suite: Path, store: Store) -> None:
    found = [(f"`{task}`", results_of(suite / task, store)) for task in TASKS]
    for task in ("mixed-screw", "mixed-tiles"):
        found += [
            (f"`{task}`", results_of(suite / task, store)),
            ("its good parts alone", results_of(suite / task, store, [GOOD])),
        ]
    rows = [
        [name, f"{results[0]['auroc']['defect score']:.1f}", *verdict_cells(results)]
        for name, results in found
    ]
    print_table(["task", "AUROC, first split", "all splits", "false rejects", "missed defects"], rows)


def unseen(suite: Path, store: Store) -> None:
    task, rows = suite / "mixed-tiles", []
    everything, alone = results_of(task, store, count=1), results_of(task, store, [GOOD], 1)
    classes = sorted(everything[0]["images"])
    for kind in (name for name in classes if name != GOOD):
        without = results_of(task, store, [name for name in classes if name != kind], 1)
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


def fed_back(suite: Path, task: str) -> Row:
    """The errors on a task's first test table after each shift, whose mistakes are given to `update`.

    The shifts are the other tiles of the development table of `magnetic-tile`, each tile in one of them.
    """
    (train, test), run = splits(suite / task)[0], caching_run()
    used = {each.group for each in (*train.samples, *test.samples)}
    line = [each for each in splits(suite / "magnetic-tile")[0][0].samples if each.group not in used]
    tiles = np.random.default_rng(0).permutation(sorted({each.group for each in line})).tolist()
    classifier, refused = Classifier(progress=run.progress).fit(train), 0
    results = [inspect_with(classifier.model_, test.samples)]
    for number in range(SHIFTS):
        shift = [
            replace(each, labels=(GOOD,)) if each.labels == ("Free",) else each
            for each in line
            if each.group in tiles[number::SHIFTS]
        ]
        answers = zip(shift, classifier.model_.predict_each(shift, run), strict=True)
        if wrong := [
            each for each, answer in answers if (answer.verdict == "pass") != (each.labels == (GOOD,))
        ]:
            try:
                classifier.update(wrong)
            except TrainingError:
                refused += 1
        results.append(inspect_with(classifier.model_, test.samples))
    return {"results": results, "refused": refused}


def shifts(suite: Path, store: Store) -> None:
    rows = []
    for task in ("sound-tiles", "mixed-tiles"):
        found = store.get({"shifts": task}, partial(fed_back, suite, task), of_inspector)
        good, total = found["results"][0]["images"][GOOD], sum(found["results"][0]["images"].values())
        rejects = [each["stopped"].get(GOOD, 0) for each in found["results"]]
        stopped = [sum(each["stopped"].values()) for each in found["results"]]
        missed = np.add(rejects, total - good) - stopped
        rows.append([f"`{task}`: missed, of {total - good}{mark(found)}", *missed, found["refused"]])
        rows.append([f"false rejects, of {good}", *rejects, ""])
    print_table(["after shift", *map(str, range(SHIFTS + 1)), "updates refused"], rows)


def inspect_flaws() -> Row:
    train, test = (
        flaw.generate(SCRATCH / "flaw" / part, seed, 20) for seed, part in enumerate(("train", "test"))
    )
    good = [sample for sample in train.samples if sample.labels == ("sound",)]
    return inspect(good, test.samples, "sound")


def small_flaw(_: Path, store: Store) -> None:
    result = store.get({"task": "flaw"}, inspect_flaws, of_inspector)
    figures = f"{share([result], ['sound']):.0%}", f"{1 - share([result], ['flawed']):.0%}"
    print_table(
        ["AUROC", "false rejects", "missed defects"],
        [[f"{result['auroc']['defect score']:.1f}" + mark(result), *figures]],
    )


if __name__ == "__main__":
    parts = {
        "peers": peers,
        "verdicts": verdicts,
        "unseen": unseen,
        "defects": defects,
        "flaw": small_flaw,
        "shifts": shifts,
    }
    run_parts(__doc__, "inspection", parts)
