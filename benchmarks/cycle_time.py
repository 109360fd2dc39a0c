"""An inspector's time from file to verdict, as ratios in one run: warm, with no cache, on all cores.

python -m benchmarks.cycle_time release peers surface screen

The peers run in the Python that the variable ANOMALIB_PYTHON names; see benchmarks/anomalib_peers.py.
"""

import json
import os
import subprocess
import sys
import tarfile
from collections.abc import Sequence
from functools import partial
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.metrics import roc_auc_score

from benchmarks import flaw
from benchmarks.harness import SCRATCH, Row, Store, print_table, run_parts, splits
from benchmarks.inspection import GOOD, fit, inspect_with, run_peer
from benchmarks.probes import of_inspector
from benchmarks.store import mark
from benchmarks.timing import cold_cache, timed
from pyrapool import Classifier, Sample
from pyrapool.cli.terminal import terminal_run
from pyrapool.data import load_sample
from pyrapool.inference.cycle_time import cycle_times
from pyrapool.methods.pretrained.inspection.geometry import placed
from pyrapool.methods.pretrained.inspection.sighting import sights

ROOT, RELEASE, IMAGES = Path(__file__).parents[1], "7ef007a", 9
FLAW_KINDS, FLAW_WIDTHS, FLAWS = ("dark", "light", "smooth", "rough", "scratch"), (6, 12, 24), 16


def in_a_process(table: Path, images: Sequence[Path], commit: str | None = None) -> Row:
    """What benchmarks/timed_image.py prints, under today's code or that of a commit."""
    with cold_cache() as folder:
        if commit:
            archive = subprocess.check_output(["git", "archive", commit, "src"], cwd=ROOT)
            with tarfile.open(fileobj=BytesIO(archive)) as files:
                files.extractall(folder, filter="data")
        command = [sys.executable, "-P", ROOT / "benchmarks/timed_image.py", table, *images]
        source = str((folder if commit else ROOT) / "src")
        return json.loads(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": source}))


def release(suite: Path, store: Store) -> None:
    def measure(task: Path) -> Row:
        timing = partial(
            in_a_process, task / "train-0.csv", [each.source for each in splits(task)[0][1].samples[:IMAGES]]
        )
        return {"before": timing(RELEASE), "now": timing()}

    rows = []
    for task in ("sound-juice", "sound-board"):
        found = timed(store, {"release": task}, partial(measure, suite / task), of_inspector)
        for key, work in (("seconds", "one image"), ("training", "training")):
            before, now = found["before"][key], found["now"][key]
            rows.append(
                [f"`{task}`, {work}", f"{before:.3g}", f"{now:.3g}", f"{before / now:.1f}{mark(found)}"]
            )
    print_table(["seconds", "version 0.1.1", "now", "times as fast"], rows)


def beside_peers(task: Path) -> Row:
    """The seconds and the AUROC of each peer, of the default, and of a model for half PatchCore's time."""
    (train, test), run, found = splits(task)[0], terminal_run(), {}
    for peer in ("anomalydino", "patchcore-coreset"):
        result = run_peer(peer, [(train.samples, test.samples)])
        area = roc_auc_score([each.labels != (GOOD,) for each in test.samples], result["scores"][0])
        found[peer] = [result["seconds"], 100 * area]
    for name, seconds in (("default", None), ("paced", found["patchcore-coreset"][0] / 2)):
        model = Classifier(cycle_time=seconds, progress=run.progress).fit(train).model_
        median = cycle_times(model, run, test.samples).median
        found[name] = [median, inspect_with(model, test.samples)["auroc"]["defect score"]]
    return {name: np.round(each, 3).tolist() for name, each in found.items()}


def peers(suite: Path, store: Store) -> None:
    found = timed(store, {"peers": "sound-juice"}, partial(beside_peers, suite / "sound-juice"), of_inspector)
    rows = [
        [
            name + mark(found),
            *(f"{found[key][0]:.3g}; {found[key][1]:.1f}" for key in (ours, peer)),
            f"{found[peer][0] / found[ours][0]:.1f}",
        ]
        for name, ours, peer in (
            ("the default, and AnomalyDINO", "default", "anomalydino"),
            ("`--cycle-time`, and PatchCore with a 10% coreset", "paced", "patchcore-coreset"),
        )
    ]
    print_table(["`sound-juice`: seconds; AUROC", "pyrapool", "peer", "times as fast"], rows)


def surface_cost(megapixels: int) -> Row:
    """On JPEGs in colour, each a mosaic of the generated surface."""
    folder, height = SCRATCH / f"surface-{megapixels}" / GOOD, round((megapixels * 0.75e6) ** 0.5)
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(8):
        tile = np.asarray(flaw.image(np.random.default_rng(number), False))
        pixels = np.pad(tile, ((0, height), (0, 2 * height)), "reflect")[:height, : height * 4 // 3]
        Image.fromarray(pixels).convert("RGB").save(folder / f"{number}.jpg", quality=90)
    return in_a_process(folder, sorted(folder.iterdir()))


def surface(_: Path, store: Store) -> None:
    def measure() -> Row:
        return {str(size): surface_cost(size) for size in (2, 20)}

    found = timed(store, {"surface": [2, 20]}, measure, of_inspector)
    rows = [
        [
            size + mark(found),
            f"{each['seconds']:.3g}",
            f"{each['seconds'] / found['2']['seconds']:.1f}",
            f"{each['gigabytes']:.2f}",
        ]
        for size, each in found.items()
        if size != "machine"
    ]
    print_table(["megapixels", "seconds", "times as long", "peak GB"], rows)


def with_flaw(pixels: np.ndarray, centre: np.ndarray, kind: str, width: int, seed: int) -> np.ndarray:
    """A disc of another shade or grain, or a line two pixels wide and thrice as long."""
    random, flawed = np.random.default_rng(seed), np.atleast_3d(pixels).copy()
    y, x = np.arange(pixels.shape[0])[:, None] - centre[1], np.arange(pixels.shape[1]) - centre[0]
    mask = np.hypot(x, y) < width / 2
    if kind == "scratch":
        mask = (abs(x + y) < 1.5) & (np.hypot(x, y) < 1.5 * width)
    own = flawed[mask]
    flawed[mask] = {
        "dark": 0.6 * own,
        "light": own + 0.2,
        "smooth": own.mean(axis=0),
        "rough": own + random.normal(0, 0.12, (len(own), 1)),
        "scratch": own + 0.25 * np.sign(0.5 - own.mean()),
    }[kind]
    return flawed.clip(0, 1).reshape(pixels.shape)


def screened(good: Sequence[Sample], name: str) -> Row:
    """For each kind and width of made flaw, the shares that lie in a close-up and that are stopped."""
    model, run, random = fit(good[:-4], name), terminal_run(), np.random.default_rng(0)
    inspector = model.predictor.inspector

    def outcome(case: tuple[str, int, int, np.ndarray]) -> tuple[bool, bool]:
        kind, width, number, shares = case
        pixels, region = load_sample(good[-1 - number % 4])
        product = inspector.products[inspector.product_of(pixels, region)]
        registration, screen = product.registration, product.screen
        pose, _, _, extent = next(sights(registration, pixels, region)).placement
        points = extent * extent.new_tensor(shares)
        centre = placed(pose, points[registration.covers(1.2 * points)][:1])[0]
        flawed = with_flaw(pixels, centre.numpy(), kind, width, number)
        sight = next(sights(registration, flawed, region))
        windows = placed(sight.placement.pose, registration.screened(screen, sight.crop, sight.crop_pose)[1])
        is_held = bool(((windows - centre).abs().amax(1) < screen.side / 2).any())
        return is_held, model.predict(Sample(flawed), run).verdict != "pass"

    def shares(kind: str, width: int) -> list[float]:
        cases = [(kind, width, number, random.uniform(-0.49, 0.49, (99, 2))) for number in range(FLAWS)]
        return np.mean(list(run.map(outcome, cases)), axis=0).tolist()

    return {kind: [shares(kind, width) for width in FLAW_WIDTHS] for kind in FLAW_KINDS}


def screen(suite: Path, store: Store) -> None:
    sound = [
        each for each in flaw.generate(SCRATCH / "flaw/train", 0, 20).samples if each.labels == ("sound",)
    ]
    cases = {"a generated surface": (sound, "sound")}
    cases |= {
        f"`{task}`": (splits(suite / task)[0][0].samples, GOOD) for task in ("sound-screw", "sound-board")
    }
    rows = []
    for name, case in cases.items():
        found = store.get({"screen": name}, partial(screened, *case), of_inspector)
        for place, width in enumerate(FLAW_WIDTHS):
            cells = ("{:.0%}; {:.0%}".format(*found[kind][place]) for kind in FLAW_KINDS)
            rows.append([f"{name}, {width} pixels{mark(found)}", *cells])
    print_table(["in a close-up; stopped", *FLAW_KINDS], rows)


if __name__ == "__main__":
    run_parts(
        __doc__, "cycle_time", {"release": release, "peers": peers, "surface": surface, "screen": screen}
    )
