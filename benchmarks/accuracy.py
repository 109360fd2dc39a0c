"""Scores any methods on any suite tasks, over all their splits. An interrupted run resumes.

python -m benchmarks.accuracy --methods llc mlcw --tasks caltech101-30 neu-boxes
python -m benchmarks.accuracy --methods llc:paper --tasks kth-tips --set words=256
"""

from benchmarks.harness import Store, parser, print_table, score_task, settings_key, summary


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--methods", nargs="+", required=True, metavar="METHOD[:PRESET]")
    options.add_argument("--tasks", nargs="+", required=True, metavar="TASK")
    options.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options.add_argument("--splits", type=int, metavar="N", help="only the first N of each task")
    arguments = options.parse_args()
    store = Store("accuracy", arguments.results)
    overrides = dict(assignment.split("=", 1) for assignment in arguments.set)

    def measure(name: str, task: str) -> str:
        method, _, preset = name.partition(":")
        settings = settings_key(method, preset or None, **overrides)
        return summary(score_task(store, arguments.suite / task, settings, arguments.splits))

    rows = [[f"`{name}`", *(measure(name, task) for task in arguments.tasks)] for name in arguments.methods]
    print_table(["method", *(f"`{task}`" for task in arguments.tasks)], rows)


if __name__ == "__main__":
    main()
