"""Trains on a table, and times the verdict on each of some files. It runs under any release.

python benchmarks/timed_image.py TABLE IMAGE...

The files are judged in a process of their own, whose peak memory therefore owes nothing to training.
"""

import json
import re
import statistics
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

from pyrapool import Classifier, load


def judge(model: Path, images: list[str]) -> dict[str, float]:
    classifier, seconds = load(model), []
    for image in images:
        started = time.perf_counter()
        classifier.classify([image])
        seconds.append(time.perf_counter() - started)
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e9
    return {"seconds": statistics.median(seconds[1:]), "gigabytes": peak}


if __name__ == "__main__":
    table, *images = sys.argv[1:]
    with warnings.catch_warnings(action="ignore"), TemporaryDirectory() as folder:
        started = time.perf_counter()
        classifier = Classifier().fit(table)
        found = {"training": time.perf_counter() - started}
        classifier.save(model := Path(folder, "model.pyra"))
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            found |= process.submit(judge, model, images).result()
    print(json.dumps({name: round(value, 3) for name, value in found.items()}))
