"""What the benchmarks share: the suite's tasks, scoring, and tables."""

import argparse
import os
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.store import RESULTS, Row, Store, mark, take_warning
from pyrapool import Classifier, Sample
from pyrapool.cli.terminal import TerminalProgress, terminal_run
from pyrapool.data import Dataset, read_dataset
from pyrapool.report.assessment import evaluate

SCRATCH = Path(tempfile.gettempdir()) / "pyrapool-benchmarks"
SUITE = Path(os.environ.get("PYRAPOOL_SHARED", Path(__file__).parents[2] / "shared")) / "suite"

FEW_LABELS = ["neu-boxes", "x-sdd", "kth-tips", "magnetic-tile", "caltech101"]


def parser(description: str | None) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    options.add_argument("--suite", type=Path, default=SUITE, help="the folder of tasks")
    options.add_argument(
        "--results", type=Path, default=RESULTS, help="an empty folder measures everything afresh"
    )
    return options


def read(path: Path, part: str = "train") -> Dataset:
    return read_dataset(path, part=part, notice=TerminalProgress().notice)


def splits(task: Path) -> list[tuple[Dataset, Dataset]]:
    """Each train-K.csv of a task with its test-K.csv."""
    tables = sorted(task.glob("train-*.csv"))
    if not tables:
        raise SystemExit(f"{task} holds no train-K.csv. Give the folder of tasks with --suite.")
    # The method was tuned inside the tiles' first training table, which holds their other two test tables.
    tables = tables[:1] if task.name == "magnetic-tile" else tables
    return [(read(table), read(table.with_name(table.name.replace("train", "test")))) for table in tables]


def score(classifier: Classifier, train: Dataset, *tests: Dataset, unlabelled: Sequence[Sample] = ()) -> Row:
    """Fits, then scores each test set: mean per-class accuracy, or mAP by VOC 2007's rule, in percent."""
    run = terminal_run()
    started = time.process_time()
    model = classifier.set_params(progress=run.progress).fit(train, unlabelled=unlabelled).model_
    seconds = time.process_time() - started
    assessments = [evaluate(model, test.samples, run) for test in tests]
    results = [assessment.figures for assessment in assessments]
    scores = [round(100 * (r.map_voc2007 or r.mean_per_class_accuracy or 0), 2) for r in results]
    return {
        "score": scores[0],
        **({"scores": scores} if len(scores) > 1 else {}),
        "interval": results[0].interval and [round(100 * end, 1) for end in results[0].interval],
        "estimate": model.estimate and round(100 * model.estimate, 2),
        "estimate_interval": model.validation.interval
        and [round(100 * end, 1) for end in model.validation.interval],
        "calibration_error": round(assessments[0].outcomes.calibration_error(), 4),
        "unknown": round(float(np.mean(assessments[0].novelty > 0)), 4),
        "learned": model.describe()["learned"],
        "cpu_seconds": round(seconds),
        "threads": run.threads,
    }


def score_task(store: Store, task: Path, settings: Row, first: int | None = None) -> list[Row]:
    """The result of each split, or of the `first` few."""
    return [
        store.get({"task": task.name, "split": k, **settings}, partial(score, Classifier(**settings), *pair))
        for k, pair in enumerate(splits(task)[:first])
    ]


def settings_key(method: str, preset: str | None = None, **overrides: Any) -> Row:
    """Every setting in full, so that a changed default is measured again."""
    from pyrapool.methods import get_method

    return {"method": method, **get_method(method).configure(preset, overrides).model_dump(mode="json")}


def summary(results: Sequence[Row]) -> str:
    """The mean over splits, with the mean half-width of their 95% intervals."""
    mean = f"{np.mean([result['score'] for result in results]):.1f}"
    widths = [np.diff(result["interval"])[0] / 2 for result in results if result.get("interval")]
    return (f"{mean} ± {np.mean(widths):.1f}" if widths else mean) + mark(*results)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """In Markdown, as the docs hold it, with a warning underneath if it rests on outdated results."""
    for row in [headings, ["---"] * len(headings), *rows]:
        print("| " + " | ".join(map(str, row)) + " |")
    print()
    if warning := take_warning():
        print(warning)


def accuracy_of(classifier: Classifier, test: Dataset) -> float:
    return round(
        100 * evaluate(classifier.model_, test.samples, terminal_run()).figures.mean_per_class_accuracy, 2
    )


def having(data: Dataset, samples: Iterable[Sample]) -> Dataset:
    return replace(data, samples=list(samples))


def run_parts(description: str | None, name: str, parts: dict[str, Callable[[Path, Store], None]]) -> None:
    """The `main` of a benchmark whose `parts` each print a table, from the suite and the store `name`."""
    options = parser(description)
    options.add_argument("parts", nargs="+", choices=parts)
    arguments = options.parse_args()
    for part in arguments.parts:
        parts[part](arguments.suite, Store(name, arguments.results))
