"""The default method's speed beside the frozen peer's, as ratios in one run, with cold caches.

python -m benchmarks.latency throughput one-image accurate
"""

import time
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks.harness import Row, Store, print_table, run_parts, splits
from benchmarks.peers import DINOV2
from benchmarks.probes import Fingerprint, of_preset, of_source
from benchmarks.store import mark
from benchmarks.timing import cold_cache, run_module, seconds_of, timed
from pyrapool import Classifier
from pyrapool.core.run import Run
from pyrapool.nn import dinov2, int8
from pyrapool.nn.devices import has_fast_bfloat16, keep_freed_memory

IMAGES, ROUNDS, ACCURATE_IMAGES = 64, 3, 11


def probe() -> Fingerprint:
    """The default and the preset by their behaviour, and the backbone by its source, which sets its speed."""
    return of_preset("fast") | of_source(dinov2, int8)


def rates(task: Path) -> Row:
    """Images a second, from files to labels: each one's best of several alternating rounds."""
    train, test = splits(task)[0]
    samples, head = test.samples[:IMAGES], DINOV2.fit(train)
    lanes = {
        "default": partial(Classifier().fit(train).predict, samples),
        "fast": partial(Classifier(preset="fast").fit(train).predict, samples),
        "peer": lambda: head.predict(DINOV2.embed(samples)),
    }
    if has_fast_bfloat16():
        lanes["peer in bfloat16"] = torch.autocast("cpu", torch.bfloat16)(lanes["peer"])
    keep_freed_memory()
    with cold_cache():
        seconds = np.min([[seconds_of(lane) for lane in lanes.values()] for _ in range(ROUNDS)], axis=0)
    return dict(zip(lanes, (IMAGES / seconds).round(2).tolist(), strict=True))


def throughput(suite: Path, store: Store) -> None:
    rows = []
    for task in ("x-sdd", "neu-boxes"):
        found = timed(store, {"throughput": task}, partial(rates, suite / task), probe)
        for peer in (name for name in found if name.startswith("peer")):
            ratios = (
                f"{found[name]:.1f} ({found[name] / found[peer]:.2f} times)" for name in ("default", "fast")
            )
            rows.append(
                [f"`{task}`" + peer.removeprefix("peer") + mark(found), f"{found[peer]:.1f}", *ratios]
            )
    print_table(["images a second", "`dinov2-squash`", "default", "`--preset fast`"], rows)


def one_at_a_time(task: Path) -> Row:
    train, test = splits(task)[0]
    classifier, (scaler, head) = Classifier().fit(train), (step for _, step in DINOV2.fit(train).steps)
    with cold_cache() as folder:
        classifier.save(folder / "model")
        weights = head.coef_ / scaler.scale_
        np.savez(folder / "head.npz", weights=weights, bias=head.intercept_ - weights @ scaler.mean_)
        commands = [
            ("pyrapool", "predict", folder / "model"),
            ("benchmarks.peer_script", folder / "head.npz"),
        ]
        cold = [[run_module(*c, test.samples[0].source).seconds for c in commands] for _ in range(ROUNDS)]
        lanes, warm = [classifier.predict, DINOV2.embed], [[], []]
        # In alternating runs, without the first image of each, which meets the other lane's leftovers.
        for part in np.array_split(np.arange(IMAGES + 2 * ROUNDS), 2 * ROUNDS):
            for lane, seconds in zip(lanes, warm, strict=True):
                seconds += [seconds_of(partial(lane, [test.samples[row]])) for row in part][1:]
    median, slowest = np.quantile(warm, (0.5, 0.95), axis=1).round(3).tolist()
    return {"cold": np.min(cold, axis=0).tolist(), "median": median, "warm": slowest}


def one_image(suite: Path, store: Store) -> None:
    found = timed(store, {"one image": "x-sdd"}, partial(one_at_a_time, suite / "x-sdd"), probe)
    names = {
        "cold": "from a cold command",
        "median": "in a warm process, median",
        "warm": "in a warm process, 95th percentile",
    }
    rows = [
        [name, *found[key], f"{found[key][0] / found[key][1]:.2f}" + mark(found)]
        for key, name in names.items()
    ]
    print_table(["seconds for one image", "default", "`dinov2-squash`", "ratio"], rows)


def cost_of_accurate(task: Path) -> Row:
    """Processor seconds to predict one image on one thread: the median, with the two models taking turns."""
    train, test = splits(task)[0]
    models = {name: Classifier(preset=name).fit(train).model_ for name in (None, "accurate")}
    run, seconds = Run(threads=1), []
    for sample in test.samples[:ACCURATE_IMAGES]:
        jobs = (partial(model.predict, sample, run) for model in models.values())
        seconds.append([timeit.timeit(job, timer=time.process_time, number=1) for job in jobs])
    default, accurate = np.median(seconds, axis=0).tolist()
    return {
        "default": default,
        "accurate": accurate,
        "views": len(models["accurate"].predictor.head.mix.views),
    }


def accurate(suite: Path, store: Store) -> None:
    measure = partial(cost_of_accurate, suite / "x-sdd")
    found = timed(store, {"accurate": "x-sdd"}, measure, lambda: of_preset("accurate") | of_source(dinov2))
    cells = (
        f"{found['default']:.2f}",
        f"{found['accurate']:.2f}",
        f"{found['accurate'] / found['default']:.0f}",
    )
    print_table(
        ["extra views", "default, s", "`accurate`, s", "times as long"],
        [[f"{found['views']}{mark(found)}", *cells]],
    )


if __name__ == "__main__":
    run_parts(__doc__, "speed", {"throughput": throughput, "one-image": one_image, "accurate": accurate})
