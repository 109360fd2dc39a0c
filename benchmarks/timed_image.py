"""Trains on a table, and times the verdict on each of some files. It runs under any release.

python benchmarks/timed_image.py TABLE SETTINGS_AS_JSON IMAGE...
"""

import json
import re
import statistics
import sys
import time
import warnings
from pathlib import Path

from pyrapool import Classifier

if __name__ == "__main__":
    table, settings, *images = sys.argv[1:]
    with warnings.catch_warnings(action="ignore"):
        started = time.perf_counter()
        classifier = Classifier(**json.loads(settings)).fit(table)
        training, seconds = time.perf_counter() - started, []
        Path("/proc/self/clear_refs").write_text("5")  # The peak of memory starts again.
        for image in images:
            started = time.perf_counter()
            classifier.classify([image])
            seconds.append(time.perf_counter() - started)
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e9
    found = {"training": training, "seconds": statistics.median(seconds[1:]), "gigabytes": peak}
    print(json.dumps({name: round(value, 3) for name, value in found.items()}))
