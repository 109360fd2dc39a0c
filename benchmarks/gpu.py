"""A GPU against the same machine's CPU: the time, and how far the answers differ.

python -m benchmarks.gpu
"""

import os
from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from benchmarks import flaw
from benchmarks.harness import Row, Store, accuracy_of, parser, print_table, splits
from benchmarks.probes import of_source
from benchmarks.store import STORED_ONLY
from benchmarks.timing import cold_cache, seconds_of, timed
from pyrapool import Classifier, Sample
from pyrapool.data import Dataset
from pyrapool.features import tokens
from pyrapool.methods.mspyrpool import passes

Split = tuple[Dataset, Dataset]
DEVICES = ("cpu", "cuda")


def large_parts() -> Split:
    """Eight good parts of 1.5 megapixels to learn from, and 16 to judge, every second with a flaw."""
    random = np.random.default_rng(0)

    def part(flawed: bool) -> Sample:
        return Sample(np.asarray(flaw.image(random, flawed)), labels=("flawed" if flawed else "good",))

    train, test = [part(False) for _ in range(8)], [part(index % 2 == 1) for index in range(16)]
    return Dataset(train, False, "generated"), Dataset(test, False, "generated")


def compared(settings: Row, split: Callable[[], Split]) -> Row:
    """Trains on each device with an empty cache, and has the GPU's model predict on both."""
    (train, test), result, answers = split(), {"gpu": torch.cuda.get_device_name()}, []
    for device in DEVICES:
        with cold_cache():
            classifier = Classifier(device=device, **settings)
            result[f"training on {device}"] = seconds_of(partial(classifier.fit, train))
            if classifier.model_.classifies:
                result[f"accuracy on {device}"] = accuracy_of(classifier, test)
    for device in DEVICES:
        with cold_cache():
            classifier.set_params(device=device).classify(test.samples[:2])
            seconds = seconds_of(lambda: answers.append(classifier.classify(test.samples)))
            result[f"images a second on {device}"] = len(test.samples) / seconds
    pairs = list(zip(*answers, strict=True))
    return result | {
        "images": len(pairs),
        "changed": sum((a.labels, a.verdict) != (b.labels, b.verdict) for a, b in pairs),
        "probability gap": max(float(np.abs(a.probabilities - b.probabilities).max()) for a, b in pairs),
        "defect score gap": max(abs((a.defect_score or 0) - (b.defect_score or 0)) for a, b in pairs),
    }


def main() -> None:
    arguments = parser(__doc__).parse_args()
    if torch.cuda.is_available():
        for device in DEVICES:  # Libraries load and kernels compile on first use.
            Classifier(device=device).fit(list(np.random.default_rng(0).random((4, 64, 64))), list("abab"))
    else:
        os.environ[STORED_ONLY] = "1"

    def steel() -> Split:
        return splits(arguments.suite / "x-sdd")[0]

    jobs = {
        "default, `x-sdd`": ({}, steel),
        "default, good parts of 1.5 megapixels": ({}, large_parts),
        "`mspyrpool`, `x-sdd`": ({"method": "mspyrpool"}, steel),
    }
    store, rows = Store("gpu", arguments.results), []
    for name, job in jobs.items():
        probe = partial(of_source, tokens, passes)
        result = timed(store, {"job": name}, partial(compared, *job), probe)
        rows.append(
            [
                name,
                *(
                    " / ".join(f"{result[key]:.1f}" for d in DEVICES if (key := f"{what} on {d}") in result)
                    for what in ("training", "images a second", "accuracy")
                ),
                f"{result['changed']} of {result['images']}",
            ]
        )
    print_table(["CPU / GPU", "training, s", "images a second", "accuracy", "answers that change"], rows)


if __name__ == "__main__":
    main()
