"""A model on a running line, on generated images: the watched folder, and drift. It needs no data.

python -m benchmarks.line watch drift
"""

import json
import subprocess
import time
import warnings
from collections import Counter
from collections.abc import Callable
from functools import partial
from io import BytesIO
from pathlib import Path
from threading import Event, Thread

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

from benchmarks.harness import Row, Store, print_table, run_parts
from benchmarks.probes import Fingerprint, of_method, of_source
from benchmarks.store import mark
from benchmarks.timing import cold_cache, in_background, resident_gigabytes, timed
from pyrapool import Classifier
from pyrapool.cli import watching
from pyrapool.data import appearance
from pyrapool.station import inbox, journal, judging, watcher
from pyrapool.validation import drift as sequential

SIDE = 112
FILES, KILLS = 5000, 20
TRAINING, UNCHANGED, CHANGED, STREAMS, PATIENCE = 100, 1000, 60, 50, 30
DEFECTS = 0.05

Scene = Callable[[np.random.Generator], np.ndarray]


def grain(random: np.random.Generator, blur: tuple[float, float]) -> np.ndarray:
    field = gaussian_filter(random.normal(size=(SIDE, SIDE)), blur)
    return field / field.std()


def brushed(random: np.random.Generator) -> np.ndarray:
    """Brushed metal with stains, under light that varies by 15%."""
    return random.uniform(0.85, 1.15) * (130 + 12 * grain(random, (0.6, 2.5)) + 6 * grain(random, (8, 8)))


def washer(random: np.random.Generator) -> np.ndarray:
    """A ring with a notch, under a fixed camera. Only the notch shows which way it lies."""
    y, x = np.indices((SIDE, SIDE)) - SIDE / 2 + random.normal(0, 1.5, (2, 1, 1))
    radius = np.hypot(y, x)
    ring = (radius > 16) & (radius < 44) & ~((np.abs(y) < 5) & (x > 32))
    surface = np.where(ring, 170 + 8 * grain(random, (0.8, 0.8)), 40)
    return random.uniform(0.9, 1.1) * gaussian_filter(surface, 0.6)


CHANGES = {
    "quarter turn": np.rot90,
    "blur, sigma 1.5": partial(gaussian_filter, sigma=1.5),
    "30% less light": partial(np.multiply, 0.7),
}


def photograph(
    scene: Scene, seed: tuple[int, ...], change: Callable = np.asarray, defects: float = 0
) -> np.ndarray:
    """One part, which has a pit with the probability `defects`. The sensor's noise comes after the change."""
    random = np.random.default_rng(seed)
    pixels = scene(random)
    if random.random() < defects:
        top, left = random.integers(24, SIDE - 32, 2)
        pixels[top : top + 8, left : left + 8] -= 70
    return (change(pixels) + random.normal(0, 2, pixels.shape)).clip(0, 255).astype(np.uint8)


def tiny_backbone(folder: Path) -> str:
    """Writes a small DINOv2 with random weights, beside which the work round the model weighs the most."""
    import torch
    from transformers import Dinov2Config, Dinov2Model

    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2, "mlp_ratio": 2}
    Dinov2Model(Dinov2Config(patch_size=14, image_size=SIDE, **sizes)).save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(
        json.dumps({"image_mean": [0.5] * 3, "image_std": [0.25] * 3})
    )
    return str(folder)


def trained(scene: Scene, **settings: object) -> Classifier:
    images = [photograph(scene, (0, number)) for number in range(TRAINING)]
    with warnings.catch_warnings(action="ignore"):
        return Classifier(tokens=64, **settings).fit(images, ["good"] * TRAINING)


def rate_and_memory(*command: object) -> Row:
    """Runs a command that prints a line an image. Its start, up to the hundredth line, is not counted."""
    marks = {}
    with in_background("pyrapool", *command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        for number, _ in enumerate(process.stdout, 1):
            if number in (100, FILES // 10, FILES - 100):
                used = sum(map(int, Path(f"/proc/{process.pid}/stat").read_text().split()[13:15]))
                marks[number] = time.perf_counter(), used, resident_gigabytes(process.pid)
    seconds, ticks, _ = np.subtract(marks[FILES - 100], marks[100]).tolist()
    return {"seconds": seconds, "ticks": ticks, "GB": [marks[FILES // 10][2], marks[FILES - 100][2]]}


def killed_often(model: Path, folder: Path, contents: list[bytes]) -> Row:
    """Kills `watch` at random moments of its work, while a camera writes in three ways."""
    random, log, done, written = np.random.default_rng(0), folder.with_name("killed.jsonl"), Event(), []
    folder.mkdir()

    def camera() -> None:
        while not done.wait(0.1) and len(written) < len(contents):
            number = len(written)
            content, path = contents[number], folder / f"{number}.png"
            draft = path.with_suffix(".part") if number % 3 == 0 else path
            with draft.open("wb", buffering=0) as file:
                file.write(content[:500])
                time.sleep(0.4 * (number % 50 == 1))
                file.write(content[500:])
            written.append(str(draft.rename(path)))

    command = ("pyrapool", "watch", model, folder, "--log", log, "--sort-into", folder.with_name("sorted"))
    (writer := Thread(target=camera)).start()
    try:
        for _ in range(KILLS):
            with in_background(*command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
                process.stdout.readline()
                time.sleep(random.uniform(0, 0.5))
    finally:
        done.set()
        writer.join()
    with in_background(*command, "--once", stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        process.wait()
    lines = list(map(json.loads, log.read_text().splitlines()))
    counts = Counter(line["path"] for line in lines)
    return {
        "files": len(written),
        "lost": len(set(written) - set(counts)),
        "repeated": len(lines) - len(counts),
        "errors": sum(line["error"] is not None for line in lines),
        "copies": len(list(folder.with_name("sorted").glob("*/*.png"))),
    }


def endurance() -> Row:
    with cold_cache() as scratch:
        trained(brushed, backbone=tiny_backbone(scratch / "tiny")).save(model := scratch / "model")
        (folder := scratch / "in").mkdir()
        contents = []
        for number in range(FILES):
            Image.fromarray(photograph(brushed, (1, number), defects=DEFECTS)).save(file := BytesIO(), "PNG")
            contents.append(file.getvalue())
        for number in range(FILES):
            (folder / f"{number}.png").write_bytes(contents[number])
        return {
            "predict": rate_and_memory("predict", model, folder),
            "watch": rate_and_memory("watch", model, folder, "--once", "--log", scratch / "log"),
            "kills": killed_often(model, scratch / "live", contents),
        }


def watch(_: Path, store: Store) -> None:
    probe = partial(of_source, watching, watcher, inbox, journal, judging)
    result = timed(store, {"files": FILES, "kills": KILLS}, endurance, probe)
    peer, own, kills = result["predict"], result["watch"], result["kills"]
    cells = {
        "rate, of `predict`'s": f"{peer['seconds'] / own['seconds']:.0%}{mark(result)}",
        "the same by processor time": f"{peer['ticks'] / own['ticks']:.0%}",
        f"GB after {FILES // 10} files": own["GB"][0],
        "GB at the end": own["GB"][1],
        f"files over {KILLS} kills": kills["files"],
        **{name: kills[name] for name in ("lost", "repeated", "errors", "copies")},
    }
    print_table(list(cells), [list(cells.values())])


def streams(scene: Scene, backbone: str) -> Row:
    """Scores each image once, and runs the test on `STREAMS` random orders of them."""
    with cold_cache() as scratch:
        classifier = trained(
            scene, **({"backbone": tiny_backbone(scratch / "tiny")} if backbone == "tiny" else {})
        )
        seen = {}
        for index, (name, change) in enumerate({"": np.asarray, **CHANGES}.items(), 1):
            count = CHANGED if name else UNCHANGED
            images = [photograph(scene, (index, number), change, DEFECTS) for number in range(count)]
            seen[name] = [each.observation for each in classifier.classify(images)]
    random = np.random.default_rng(0)

    def states(**counts: int) -> list[tuple[str, ...]]:
        test, found = sequential.DriftTest(classifier.model_.drift), []
        for name, count in counts.items():
            for number in random.permutation(len(seen[name]))[:count]:
                test.add(seen[name][number])
                found.append(test.changes)
        return found

    alarmed = np.array([[bool(each) for each in states(**{"": UNCHANGED})] for _ in range(STREAMS)])
    result: Row = {"false alarms": float((np.diff(alarmed.astype(int), prepend=0) > 0).sum() / STREAMS)}
    for name in CHANGES:
        runs = [states(**{"": 50, name: PATIENCE})[50:] for _ in range(STREAMS)]
        delays = [[bool(each) for each in run].index(True) + 1 for run in runs if any(run)]
        words = Counter(", ".join(sorted(run[-1])) for run in runs if run[-1]).most_common(1)
        result[name] = {
            "noticed": len(delays),
            "slowest": max(delays, default=None),
            "as": words and words[0][0],
        }
    return result


def drift(_: Path, store: Store) -> None:
    def probe() -> Fingerprint:
        return of_method() | of_source(sequential, appearance)

    def cell(found: Row) -> str:
        rest = f", by image {found['slowest']}: {found['as']}" if found["noticed"] else ""
        return f"{found['noticed']} of {STREAMS}{rest}"

    rows = []
    for scene, backbone in ((brushed, "tiny"), (washer, "tiny"), (washer, "default")):
        result = store.get(
            {"scene": scene.__name__, "backbone": backbone}, partial(streams, scene, backbone), probe
        )
        alarms = f"{result['false alarms']:g}{mark(result)}"
        rows.append([scene.__name__, backbone, alarms, *(cell(result[name]) for name in CHANGES)])
    print_table(["scene", "backbone", f"false alarms in {UNCHANGED:,}", *CHANGES], rows)


if __name__ == "__main__":
    run_parts(__doc__, "line", {part.__name__: part for part in (watch, drift)})
