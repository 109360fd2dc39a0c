"""What the search for a working scale saves on large photographs, whose class is the product that they show.

python -m benchmarks.working_scale
"""

from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

from benchmarks.harness import Row, Store, having, parser, print_table, read, score, settings_key, summary
from benchmarks.timing import cold_cache
from pyrapool import Classifier
from pyrapool.methods.pretrained.settings import MAX_TOKENS

# The products of each case, and the most images of each. There are only two bottles to train on.
CASES = {"2 to 4": (("screw", "juice", "bottle"), 4), "10": (("screw", "juice", "tyre"), 10)}


def measure(suite: Path, case: str, settings: Row) -> Row:
    (products, images), parts = CASES[case], []
    for table in ("train-0.csv", "test-0.csv"):
        sets = {name: read(suite / f"sound-{name}" / table) for name in products}
        samples = [replace(each, labels=(name,)) for name in products for each in sets[name].samples[:images]]
        parts.append(having(sets["screw"], samples))
    with cold_cache():
        return score(Classifier(**settings), *parts)


def main() -> None:
    arguments, rows = parser(__doc__).parse_args(), []
    variants = {"with the search": {}, "at full resolution": {"max_tokens": MAX_TOKENS}}
    for case, (name, changes) in product(CASES, variants.items()):
        settings = settings_key("pretrained", fine_tune=False, **changes)
        key, store = {"task": "products", "case": case, **settings}, Store("accuracy", arguments.results)
        result = store.get(key, partial(measure, arguments.suite, case, settings))
        rows.append([case, name, summary([result]), result["learned"]["tokens"], result["cpu_seconds"]])
    print_table(["images a class", "", "accuracy", "tokens", "CPU seconds to train"], rows)


if __name__ == "__main__":
    main()
