"""Findings without a detector, and the cost of very many. An interrupted run resumes.

python -m benchmarks.findings rough many
"""

import resource
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.harness import Row, Store, print_table, read, run_parts
from benchmarks.probes import of_inspector, of_source
from benchmarks.store import mark
from pyrapool import Classifier, Region
from pyrapool.cli.terminal import TerminalProgress
from pyrapool.core.detection import Detection
from pyrapool.data import rasterise
from pyrapool.inference import coco, drawing, measuring, objects, rough, rules
from pyrapool.inference.findings import measure, paint

TEACHERS = {
    "25 good tiles": "anomaly map",
    "and 5 images of each defect, by label": "anomaly map",
    "the same, with `--no-good`": "class maps",
}


def rough_figures(task: Path, teacher: int) -> Row:
    train, test = read(task / "train-0.csv"), read(task / "test-0.csv")
    samples = [each for each in train.samples if teacher or each.labels == ("good",)]
    classifier = Classifier(no_good=teacher == 2, progress=TerminalProgress()).fit(samples)
    overlaps, hits, sizes, false = [], [], [], []
    for image, prediction in zip(
        test.images, classifier.detect([i.source for i in test.images]), strict=True
    ):
        findings = [each for each in prediction.findings if each.label != "good"]
        if image.annotations[0].label == "good":
            false.append(bool(findings))
            continue
        size = Image.open(image.source).size
        found, true = paint(findings, *size), rasterise(image.annotations[0], size)
        overlaps.append((found & true).sum() / max((found | true).sum(), 1))
        hits.append((found & true).any())
        sizes += [found.sum() / true.sum()] if hits[-1] else []
    shares = {
        "iou": np.mean(overlaps),
        "hit": np.mean(hits),
        "false": np.mean(false),
        "size": np.median(sizes),
    }
    return {name: round(float(value), 3) for name, value in shares.items()}


def rough_findings(suite: Path, store: Store) -> None:
    rows = []
    for teacher, (name, source) in enumerate(TEACHERS.items()):
        measured = partial(rough_figures, suite / "mask-tiles", teacher)
        row = store.get({"rough": name}, measured, lambda: of_inspector() | of_source(rough))
        shares = [f"{row[key]:.0%}" for key in ("iou", "hit", "false")]
        rows.append([name + mark(row), source, *shares, f"{row['size']:.1f}"])
    headings = [
        "mask IoU",
        "defects touched",
        "good tiles with a finding",
        "found / true area, where touched",
    ]
    print_table(["learned from", "findings from", *headings], rows)


def write_outputs(side: int) -> None:
    """Does all that follows the network for a colour image with a bent crack every 100 pixels, and one
    across the whole of it. Prints the CPU seconds and the peak gigabytes.
    """
    pixels, bend = np.full((side, side, 3), 0.5, np.float32), np.zeros((30, 30), bool)
    bend[:3] = bend[:, :3] = True
    corners = range(10, side, 100)
    detections = [Detection(0, 0.9, (x, y, x + 30, y + 30), bend) for x in corners for y in corners]
    detections.append(Detection(1, 0.9, (0, 0, side, side), np.eye(side, dtype=bool)))
    started = time.process_time()
    findings = [measure(each, ("short", "long"), 0.05) for each in detections]
    whole = Region(0, 0, side, side)
    limits = [rules.Rule(name, 5, "mm") for name in ("short", "long")]
    rules.excused_objects(objects.sized(findings, whole, 0.5), (), limits, 0.05, {})
    drawing.png(drawing.draw_findings(pixels, (0, 1), findings))
    drawing.png(Image.fromarray(paint(findings, side, side)).convert("L"))
    _ = [coco.annotation(each) for each in findings]
    print(time.process_time() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6)


def cost(side: int) -> Row:
    script = f"import torch; from benchmarks.findings import write_outputs; write_outputs({side})"
    seconds, gigabytes = map(float, subprocess.check_output([sys.executable, "-c", script]).split())
    return {"seconds": round(seconds, 1), "gigabytes": round(gigabytes, 2)}


def many(_: Path, store: Store) -> None:
    rows, probe = [], partial(of_source, measuring, rules, drawing, coco)
    for side in (5000, 10_000):
        row = store.get({"side": side}, partial(cost, side), probe)
        rows.append([f"{side**2 / 1e6:g}{mark(row)}", f"{(side // 100) ** 2 + 1:,}", *row.values()])
    print_table(["megapixels", "findings", "CPU seconds", "peak GB"], rows)


if __name__ == "__main__":
    run_parts(__doc__, "findings", {"rough": rough_findings, "many": many})
