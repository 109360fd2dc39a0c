"""What each part of the default method adds, on the few-label tasks. An interrupted run resumes.

python -m benchmarks.ablation [--tasks x-sdd kth-tips] [--rows default "no MKL"]
"""

import numpy as np

from benchmarks.harness import FEW_LABELS, Store, parser, print_table, score_task, settings_key
from pyrapool.methods.pretrained.settings import DEFAULT_KERNELS, PRIOR


def without(*words: str) -> list[str]:
    return [kernel for kernel in DEFAULT_KERNELS if not any(word in kernel for word in words)]


CHANGES = {
    "default": {},
    "no native size": {"max_tokens": 196},
    "every kernel": {"kernels": list(PRIOR)},
    "no MKL": {"mkl": False},
    "no supervised pooling": {"supervised": False},
    "nor the middle depths": {"supervised": False, "kernels": without("middle", "rarest")},
}


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--tasks", nargs="+", default=FEW_LABELS, metavar="TASK")
    options.add_argument("--rows", nargs="+", default=CHANGES, choices=CHANGES)
    arguments = options.parse_args()
    store, rows = Store("accuracy", arguments.results), []
    for name in arguments.rows:
        settings = settings_key("pretrained", **CHANGES[name])
        results = [score_task(store, arguments.suite / task, settings) for task in arguments.tasks]
        means = [np.mean([split["score"] for split in task]) for task in results]
        rows.append([name, *(f"{mean:.1f}" for mean in [*means, np.mean(means)])])
    print_table(["", *(f"`{task}`" for task in arguments.tasks), "mean"], rows)


if __name__ == "__main__":
    main()
