"""Accuracy against time for every method and peer, as a table and a plot. An interrupted run resumes.

    python -m benchmarks.tradeoff [--task neu-boxes]

Both are on the task's first split. Times are those of whole commands, with cold caches.
"""

from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.harness import RESULTS, Row, Store, parser, print_table, score_task, settings_key
from benchmarks.peers import PEERS, probe, score_peer
from benchmarks.probes import Fingerprint, of_method
from benchmarks.timing import cold_cache, run_module, timed
from pyrapool.methods import METHODS

PLOT = Path(__file__).with_name("tradeoff.png")
OURS = ["pretrained", "pretrained:fast", *(name for name in METHODS if name != "pretrained")]


def training_seconds(name: str, task: Path) -> Row:
    """A peer's command fits its model and stops: it neither validates nor saves it."""
    method, _, preset = name.partition(":")
    with cold_cache() as folder:
        command = ["pyrapool", "train", task / "train-0.csv", "-o", folder / "model", "--method", method]
        command += ["--preset", preset] if preset else []
        peer = ["benchmarks.peers", "--peers", name, "--fit", task / "train-0.csv"]
        return {"seconds": run_module(*(peer if name in PEERS else command)).seconds}


def fingerprint(name: str) -> Fingerprint:
    method, _, preset = name.partition(":")
    return probe(name) if name in PEERS else of_method(**settings_key(method, preset or None))


def accuracy(name: str, task: Path, results: Path) -> float:
    method, _, preset = name.partition(":")
    (found,) = (
        score_peer(Store("peers", results), task, name, 1)
        if name in PEERS
        else score_task(Store("accuracy", results), task, settings_key(method, preset or None), 1)
    )
    return found["score"]


def plot(points: dict[str, tuple[float, float]], task: str, machine: str, path: Path) -> None:
    figure = Figure((7.5, 4.5), dpi=110, layout="constrained")
    axes = figure.subplots()
    for names, label, style in ((OURS, "pyrapool", "oC0"), (PEERS, "peers", "sC1")):
        axes.plot(*np.transpose([points[name][::-1] for name in names]), style, label=label)
    for name, (score, seconds) in points.items():
        crowded = any(
            abs(other - score) < 0.6 and 1 < later / seconds < 3 for other, later in points.values()
        )
        offset, side = (-6, "right") if crowded else (6, "left")
        axes.annotate(name, (seconds, score), (offset, -3), textcoords="offset points", fontsize=9, ha=side)
    axes.set(xscale="log", xlabel=f"seconds to train, from a cold command ({machine})", title=task)
    times = [seconds for _, seconds in points.values()]
    axes.set(ylabel="mean per-class accuracy, %", xlim=(min(times) / 2, 4 * max(times)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.grid(alpha=0.3, which="both")
    axes.legend(loc="upper right")
    figure.savefig(path)


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--task", default="neu-boxes")
    arguments = options.parse_args()
    store, task, points = Store("speed", arguments.results), arguments.suite / arguments.task, {}
    for name in [*OURS, *PEERS]:
        key = {"training": name, "task": task.name}
        found = timed(store, key, partial(training_seconds, name, task), partial(fingerprint, name))
        points[name] = accuracy(name, task, arguments.results), found["seconds"]
    slowest = points["resnet18-finetuned"][1]
    print_table(
        ["", "accuracy", "seconds to train", "times as fast as fine-tuning"],
        [[f"`{n}`", f"{score:.1f}", f"{s:.1f}", f"{slowest / s:.1f}"] for n, (score, s) in points.items()],
    )
    plot(
        points,
        task.name,
        found["machine"],
        PLOT if arguments.results == RESULTS else arguments.results / PLOT.name,
    )


if __name__ == "__main__":
    main()
