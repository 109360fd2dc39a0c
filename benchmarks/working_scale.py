"""What the search for a working scale saves on large photographs, whose class is the product that they show.

python -m benchmarks.working_scale
"""

from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.harness import Row, Store, having, parser, print_table, read, score, settings_key, summary
from benchmarks.timing import cold_cache
from pyrapool import Classifier
from pyrapool.methods.pretrained.settings import MAX_TOKENS

PRODUCTS, IMAGES = ("screw", "juice", "bottle"), 4


def measure(suite: Path, settings: Row) -> Row:
    parts = []
    for table in ("train-0.csv", "test-0.csv"):
        sets = {name: read(suite / f"sound-{name}" / table) for name in PRODUCTS}
        samples = [replace(each, labels=(name,)) for name in PRODUCTS for each in sets[name].samples[:IMAGES]]
        parts.append(having(sets["screw"], samples))
    with cold_cache():
        return score(Classifier(**settings), *parts)


def main() -> None:
    arguments, rows = parser(__doc__).parse_args(), []
    for name, changes in (("with the search", {}), ("at full resolution", {"max_tokens": MAX_TOKENS})):
        settings = settings_key("pretrained", **changes)
        key, store = {"task": "products", **settings}, Store("accuracy", arguments.results)
        result = store.get(key, partial(measure, arguments.suite, settings))
        rows.append([name, summary([result]), result["learned"]["tokens"], result["cpu_seconds"]])
    print_table(["", "accuracy", "tokens", "CPU seconds to train"], rows)


if __name__ == "__main__":
    main()
