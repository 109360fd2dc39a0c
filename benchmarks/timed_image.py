"""Trains on a folder, and times the prediction of one image. It runs under this and the first release alike.

python benchmarks/timed_image.py FOLDER IMAGE SETTINGS_AS_JSON
"""

import json
import sys
import time
import warnings

from pyrapool import Classifier

ROUNDS = 3

if __name__ == "__main__":
    folder, image, settings = sys.argv[1:]
    with warnings.catch_warnings(action="ignore"):
        classifier, rounds = Classifier(**json.loads(settings)).fit(folder), []
        for _ in range(ROUNDS):
            wall, processor = time.perf_counter(), time.process_time()
            (prediction,) = classifier.classify([image])
            rounds.append((time.perf_counter() - wall, time.process_time() - processor))
    if prediction.shrunk:
        raise SystemExit("The image was not read at full resolution.")
    print(json.dumps([round(min(seconds), 3) for seconds in zip(*rounds, strict=True)]))
