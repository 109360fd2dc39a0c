"""The default method's speed beside the frozen peer's, as ratios in one run, with cold caches.

python -m benchmarks.latency throughput one-image large-image engines accurate
"""

import json
import os
import subprocess
import sys
import tarfile
import tempfile
import time
import timeit
from functools import partial
from io import BytesIO
from pathlib import Path

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks import flaw
from benchmarks.harness import Row, Store, print_table, run_parts, splits
from benchmarks.peers import DINOV2
from benchmarks.probes import Fingerprint, of_preset, of_source
from benchmarks.store import mark
from benchmarks.timing import cold_cache, run_module, seconds_of, timed
from pyrapool import Classifier, Sample
from pyrapool.cli.terminal import terminal_run
from pyrapool.core.run import Run
from pyrapool.data import load_sample
from pyrapool.deploy.export import export_model, open_session
from pyrapool.nn import dinov2, int8
from pyrapool.nn.devices import has_fast_bfloat16, keep_freed_memory, one_torch_thread

IMAGES, ROUNDS, ACCURATE_IMAGES = 64, 3, 11
ROOT, FIRST_RELEASE = Path(__file__).parents[1], "691cb00"
# The width and height of the large image: 1.3 megapixels.
LARGE = (1280, 1024)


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


def against_first_release() -> Row:
    """Wall-clock and processor seconds for one large image, each lane in a process of its own.

    The time does not depend on how well a model has learned, so each trains on two images. Two images could
    not validate a scale, so every lane reads all the pixels.
    """
    lanes = {
        "first release": {},
        "default, with good parts": {"good": "sound"},
        "`--preset fast`": {"preset": "fast"},
        "`--preset fast`, with good parts": {"preset": "fast", "good": "sound"},
    }
    with cold_cache() as folder:
        archive = subprocess.check_output(["git", "archive", FIRST_RELEASE, "src"], cwd=ROOT)
        with tarfile.open(fileobj=BytesIO(archive)) as files:
            files.extractall(folder, filter="data")
        for number, name in enumerate(("train/sound/a.png", "train/flawed/b.png", "new.png")):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            flaw.image(np.random.default_rng(number), "flawed" in name).resize(LARGE).save(folder / name)
        found = {}
        for name, settings in lanes.items():
            words = folder / "train", folder / "new.png", json.dumps(settings | {"views": False})
            source = (ROOT if settings else folder) / "src"
            output = subprocess.check_output(
                [sys.executable, "-P", ROOT / "benchmarks/timed_image.py", *words],
                env=os.environ | {"PYTHONPATH": str(source)},
            )
            found[name] = json.loads(output)
    return {"seconds": found}


def large_image(_: Path, store: Store) -> None:
    found = timed(store, {"large image": LARGE}, against_first_release, probe)
    before = found["seconds"]["first release"]
    rows = [
        [name, f"{wall:.2f}", f"{before[0] / wall:.2f}" + mark(found), f"{before[1] / processor:.2f}"]
        for name, (wall, processor) in found["seconds"].items()
    ]
    print_table(["1,280 x 1,024 pixels", "seconds", "times as fast", "the same by processor time"], rows)


def in_onnx_runtime(task: Path, preset: str | None) -> Row:
    """On one thread, by processor time: the whole model in ONNX Runtime against PyTorch, image by image."""
    train, test = splits(task)[0]
    model, run = Classifier(preset=preset).fit(train).model_, Run(threads=1)
    with tempfile.TemporaryDirectory() as folder:
        export_model(model, Path(folder, "model.onnx"), terminal_run())
        session = open_session(Path(folder, "model.onnx").read_bytes(), 1)
    seconds, chances = np.zeros(2), []
    with one_torch_thread():
        for image, _ in map(load_sample, test.samples[:: 1 if preset else 4]):
            pixels = np.broadcast_to(np.atleast_3d(image), (*image.shape[:2], 3)).copy()
            started = time.process_time()
            own = model.predict(Sample(pixels), run).probabilities
            between = time.process_time()
            chances.append((own, session.run(None, {"image": pixels})[0]))
            seconds += between - started, time.process_time() - between
        share = (
            None if preset else _share_of_peak(model.predictor.encoder.taps(torch.device("cpu"), shards=2))
        )
    same, differences = np.equal(*np.argmax(chances, 2).T), np.ptp(chances, axis=1).max(1)
    return {
        "times as fast in ONNX Runtime": f"{seconds[0] / seconds[1]:.2f}",
        "same label": f"{same.sum()} of {len(same)}",
        "change in probability: 9 in 10 under": f"{np.quantile(differences, 0.9):.1g}",
        "largest": f"{differences.max():.1g}",
        "backbone in PyTorch, of peak": f"{share:.0%}" if share else "",
    }


@torch.inference_mode()
def _share_of_peak(backbone: torch.nn.Module) -> float:
    """Against a product of two large square matrices. Attention, which PyTorch does not count, is added."""
    pixels, square = torch.rand(1, 3, 196, 196), torch.rand(2048, 2048)
    with FlopCounterMode(display=False) as counter:
        backbone(pixels)
    linear = counter.get_flop_counts()["Global"]
    operations = sum(count for op, count in linear.items() if "mm" in str(op)) + 12 * 4 * 197**2 * 384
    ours, peak = (
        min(timeit.repeat(work, timer=time.process_time, repeat=5, number=1))
        for work in (lambda: backbone(pixels), lambda: square @ square)
    )
    return (operations / ours) / (2 * len(square) ** 3 / peak)


def engines(suite: Path, store: Store) -> None:
    rows = []
    for name, preset in (("default", None), ("`--preset fast`", "fast")):
        measure = partial(in_onnx_runtime, suite / "x-sdd", preset)
        found = timed(store, {"engines": "x-sdd", "preset": preset}, measure, probe)
        cells = {heading: cell for heading, cell in found.items() if heading != "machine"}
        rows.append([name + mark(found), *cells.values()])
    print_table(["model", *cells], rows)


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
    parts = {"throughput": throughput, "one-image": one_image, "large-image": large_image, "engines": engines}
    run_parts(__doc__, "speed", parts | {"accurate": accurate})
