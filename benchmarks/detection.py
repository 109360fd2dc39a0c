"""Finding, counting and measuring, with default settings. An interrupted run resumes.

python -m benchmarks.detection boxes counts masks cracks cost pitting all-neu
"""

import time
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from benchmarks import cracks
from benchmarks.coco_reference import coco_precisions
from benchmarks.harness import SCRATCH, Row, Store, print_table, run_parts
from benchmarks.probes import Probe, digest, of_source
from benchmarks.store import mark
from benchmarks.timing import cold_cache, run_module, timed
from pyrapool import Annotation, Classifier, Sample, load
from pyrapool.cli.terminal import terminal_run
from pyrapool.core.detection import Detection, GroundTruth
from pyrapool.core.run import Run
from pyrapool.data import Dataset, read_dataset, upright_size
from pyrapool.data.objects import ground_truth
from pyrapool.inference.detecting import detect
from pyrapool.inference.model import Model
from pyrapool.methods.pretrained.detection.fitting import STEPS
from pyrapool.methods.pretrained.settings import PretrainedSettings
from pyrapool.storage.cache import FeatureCache
from pyrapool.validation.detection import choose_min_confidence
from pyrapool.validation.detection_metrics import detection_figures, mask_iou

# Each task has the splits 0 and 1.
BOX_TASKS, MASK_TASKS, SPLITS = ("find-neu", "find-cells"), ("mask-tiles", "mask-cracks"), (0,)
CRACK_TRAINING, CRACK_TESTS = range(10), range(100, 140)
# The large image repeats a square of one tile's side, so that the backbone's tokens come from the cache.
PERIOD, REPEATS = 336, 30


@cache
def of_detector() -> Row:
    """Fingerprints the default settings, and what a short training on boxes and one on masks then find."""
    images, masks, _ = zip(*(cracks.cracked(seed) for seed in range(3)), strict=True)
    images, masks = ([each[::7, ::7] for each in part] for part in (images, masks))
    defaults = PretrainedSettings()
    found: Row = {"settings": digest(repr((defaults.tokens, defaults.detection_views, STEPS)))}
    for name, annotations in {
        "masks": [[Annotation("crack", shape=mask)] for mask in masks],
        "boxes": [[Annotation("crack", (10, 20, 50, 70))] for _ in masks],
    }.items():
        with cold_cache(), warnings.catch_warnings(action="ignore"):
            short = Classifier(
                detect=True, device="cpu", int8=False, tokens=16, detection_views=3, detection_steps=3
            )
            scores = short.fit(images, annotations).model_.predictor.infer(Sample(images[0]), Run()).scores
        found[name] = [float(f"{value:.4g}") for value in scores.classes.flat]
    return found


def read(table: Path) -> Dataset:
    return read_dataset(table, detect=True, notice=lambda _: None)


def train(name: str, *data: object) -> tuple[Model, float]:
    """Trains with an empty cache, and keeps the model's file. Gives the processor seconds too."""
    with cold_cache():
        started = time.process_time()
        classifier = Classifier(detect=True, progress=terminal_run().progress).fit(*data)
        seconds = round(time.process_time() - started)
    SCRATCH.mkdir(exist_ok=True)
    classifier.save(SCRATCH / f"{name}.pyra")
    return classifier.model_, seconds


def percent(share: float | None) -> float | None:
    return None if share is None else round(100 * float(share), 1)


def score(name: str, training: Dataset, tests: Sequence[Sample]) -> Row:
    """Scores every candidate for mAP, and the findings that `detect` lists by default for all else."""
    (model, seconds), run = train(name, training), replace(terminal_run(), cache=FeatureCache())
    predictions, outputs = zip(
        *run.map(lambda sample: model.examine(sample, run), tests, "Testing"), strict=True
    )
    truths = [ground_truth(sample, model.classes, upright_size(sample.source)) for sample in tests]
    candidates, classes = [output.detections for output in outputs], len(model.classes)
    confident = [[each for each in some if each.confidence >= model.min_confidence] for some in candidates]
    findings = [[Detection(None, f.confidence, f.box, f.mask) for f in each.findings] for each in predictions]
    table, own = coco_precisions(candidates, truths, classes), model.detection.figures
    figures = detection_figures(candidates, truths, classes, model.min_confidence)
    defective = [(found, t.objects) for found, t, s in zip(findings, truths, tests, strict=True) if s.objects]
    good = [bool(found) for found, sample in zip(findings, tests, strict=True) if not sample.objects]
    return {
        "mAP": percent(np.nanmean(table[0])),
        "mAP 0.5:0.95": percent(np.nanmean(table)),
        "mAP of findings": percent(np.nanmean(coco_precisions(confident, truths, classes)[0])),
        "held-out mAP": percent(own.map50),
        "recall": percent(figures.recall),
        "false per image": round(figures.false_per_image, 2),
        "IoU": percent(np.mean([mask_iou(*pair) for pair in defective]))
        if model.detection.has_masks
        else None,
        "held-out IoU": percent(own.mask_iou),
        "good with a finding": percent(np.mean(good)) if good else None,
        "AP": dict(zip(model.classes, map(percent, figures.per_class), strict=True)),
        "counted exactly": {
            name: percent(counted_exactly(confident, truths, label))
            for label, name in enumerate(model.classes)
        },
        "min confidence": model.min_confidence,
        "seconds": seconds,
    }


def counted_exactly(found: Sequence[Sequence[Detection]], truths: Sequence[GroundTruth], label: int) -> float:
    def count(objects: Sequence[Detection]) -> int:
        return sum(each.label == label for each in objects)

    return np.mean([count(some) == count(truth.objects) for some, truth in zip(found, truths, strict=True)])


def results_of(task: Path, store: Store, probe: Probe = of_detector) -> list[Row]:
    def measure(split: int) -> Row:
        tests = read(task / f"test-{split}.csv").samples
        return score(f"{task.name}-{split}", read(task / f"train-{split}.csv"), tests)

    return [timed(store, {"task": task.name, "split": k}, partial(measure, k), probe) for k in SPLITS]


def cell(results: Sequence[Row], *keys: str, digits: int = 1) -> str:
    """The mean over the splits, and then each."""
    values = [result[keys[0]][keys[1]] if keys[1:] else result[keys[0]] for result in results]
    each = f" ({', '.join(f'{value:.{digits}f}' for value in values)})" * (len(values) > 1)
    return f"{np.mean(values):.{digits}f}{each}{mark(*results)}"


BOX_COLUMNS = {
    "mAP": 1,
    "mAP 0.5:0.95": 1,
    "held-out mAP": 1,
    "mAP of findings": 1,
    "recall": 0,
    "false per image": 1,
}


def print_boxes(results: dict[str, list[Row]]) -> None:
    columns = BOX_COLUMNS | {"seconds": 0}
    rows = [
        [name, *(cell(each, key, digits=n) for key, n in columns.items())] for name, each in results.items()
    ]
    print_table(["task", *columns], rows)


def boxes(suite: Path, store: Store) -> None:
    print_boxes({f"`{task}`": results_of(suite / task, store) for task in BOX_TASKS})


def pitting(suite: Path, store: Store) -> None:
    print_boxes({"`find-pitting`": results_of(suite / "find-pitting", store)})


def counts(suite: Path, store: Store) -> None:
    results = results_of(suite / "find-cells", store)
    rows = [
        [name, cell(results, "AP", name), cell(results, "counted exactly", name)] for name in results[0]["AP"]
    ]
    print_table(["class", "AP", "images counted exactly, %"], rows)


def masks(suite: Path, store: Store) -> None:
    # These figures turn on the minimum confidence, which the probe's few images do not exercise.
    columns, rows = ["IoU", "held-out IoU", "good with a finding"], []
    for task in MASK_TASKS:
        results = results_of(suite / task, store, lambda: of_detector() | of_source(choose_min_confidence))
        cells = ["" if results[0][key] is None else cell(results, key) for key in columns]
        rows.append([f"`{task}`", *cells, cell(results, "seconds", digits=0)])
    print_table(["task", *columns, "seconds"], rows)


def all_neu(suite: Path, store: Store) -> None:
    def measure() -> Row:
        tests, whole = read(suite / "find-neu/test-0.csv").samples, read(suite.parent / "data/neu-det")
        tested = {sample.source.name for sample in tests}
        others = [sample for sample in whole.samples if sample.source.name not in tested]
        return score("all-neu", replace(whole, samples=others), tests)

    print_boxes({"1,620 training images": [timed(store, {"task": "all-neu"}, measure, of_detector)]})


def crack_model() -> tuple[Model, float]:
    images, drawn, _ = zip(*map(cracks.cracked, CRACK_TRAINING), strict=True)
    return train("cracks", images, [[Annotation("crack", shape=mask)] for mask in drawn])


def drawn_cracks(_: Path, store: Store) -> None:
    def measure() -> Row:
        (model, seconds), run = crack_model(), terminal_run()

        def errors(seed: int) -> np.ndarray | None:
            image, _, lengths = cracks.cracked(seed)
            found = sorted(finding.length for finding in model.predict(Sample(image), run).findings)
            return np.abs(np.divide(found, lengths) - 1) if len(found) == len(lengths) else None

        counted = [each for each in run.map(errors, CRACK_TESTS, "Testing") if each is not None]
        return {
            "count right, %": percent(len(counted) / len(CRACK_TESTS)),
            "and each length within 10%": percent(
                sum(each.max() <= 0.1 for each in counted) / len(CRACK_TESTS)
            ),
            "median error of a length, %": percent(np.median(np.concatenate(counted))),
            "seconds": seconds,
        }

    result = timed(store, {"task": "cracks"}, measure, of_detector)
    columns = [key for key in result if key != "machine"]
    print_table(columns, [[f"{result[key]:g}{mark(result)}" for key in columns]])


def cost(_: Path, store: Store) -> None:
    """Times the model that `drawn_cracks` has left, with and without its detector."""

    def measure() -> Row:
        file = SCRATCH / "cracks.pyra"
        model, run = load(file).model_ if file.exists() else crack_model()[0], Run(threads=1)
        plain = replace(model, predictor=replace(model.predictor, locator=None), detection=None)
        samples, seconds = [Sample(cracks.cracked(seed)[0]) for seed in CRACK_TESTS[:3]], np.zeros((3, 2))
        for row, column in np.ndindex(seconds.shape):
            started = time.process_time()
            (plain.predict, partial(detect, model))[column](samples[row], run)
            seconds[row, column] = time.process_time() - started
        return {"ratio": round(float(np.median(seconds[:, 1] / seconds[:, 0])), 2)} | large_image(model, file)

    result = timed(store, {"task": "cost"}, measure, of_detector)
    row = [f"{result[key]:,}{mark(result)}" for key in ("ratio", "findings", "gigabytes")]
    print_table(
        ["time of `detect` over a classifier's `predict`", "findings in 102 megapixels", "peak GB"], [row]
    )


def large_image(model: Model, file: Path) -> Row:
    """Runs the command `detect` on a colour image with 12 short cracks in each of its 900 tiles."""
    from PIL import Image

    square = cracks.surface(np.random.default_rng(0), PERIOD)
    for row, column in np.ndindex(4, 3):
        square[40 + 80 * row :][:3, 30 + 110 * column :][:, :60] *= 0.5
    square = np.dstack([(255 * square.clip(0, 1)).astype(np.uint8)] * 3)
    with cold_cache() as folder:
        model.predict(Sample(np.tile(square, (3, 3, 1))), Run(cache=FeatureCache()))
        Image.fromarray(np.tile(square, (REPEATS, REPEATS, 1))).save(folder / "large.png", compress_level=1)
        used = run_module("pyrapool", "detect", file, folder / "large.png")
    return {"findings": used.output.count(",crack,"), "gigabytes": round(used.gigabytes, 1)}


if __name__ == "__main__":
    parts = {"boxes": boxes, "counts": counts, "masks": masks, "cracks": drawn_cracks, "cost": cost}
    run_parts(__doc__, "detection", parts | {"pitting": pitting, "all-neu": all_neu})
