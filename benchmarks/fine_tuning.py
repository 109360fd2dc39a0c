"""What fine-tuning gains and costs, on the first split of each task. An interrupted run resumes.

python -m benchmarks.fine_tuning [--tasks tracks x-sdd]
"""

from benchmarks.harness import SCRATCH, Store, parser, print_table, score_task, settings_key, summary
from benchmarks.tracks import write_task

OPTIONS = {False: "`--no-fine-tune`", None: "default"}
# Where the default does not keep it, the model is that of `--no-fine-tune`.
ROWS = {"tracks": (False, None)} | dict.fromkeys(
    ("neu-boxes", "x-sdd", "kth-tips", "magnetic-tile", "neu-boxes-all", "neu-multilabel"), (None,)
)


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--tasks", nargs="+", default=ROWS, choices=ROWS)
    arguments = options.parse_args()
    store, rows = Store("accuracy", arguments.results), []
    for name in arguments.tasks:
        task = write_task(SCRATCH / name) if name == "tracks" else arguments.suite / name
        for choice in ROWS[name]:
            (result,) = score_task(store, task, settings_key("pretrained", fine_tune=choice), 1)
            is_tuned = "gain of the fine-tuned backbone" in result["learned"]
            figures = f"{result['estimate']:.1f}", f"{result['calibration_error']:.3f}", result["cpu_seconds"]
            rows.append(
                [f"`{name}`", OPTIONS[choice], "yes" if is_tuned else "no", summary([result]), *figures]
            )
    headings = ["task", "", "fine-tuned", "test score", "its estimate", "calibration error", "CPU seconds"]
    print_table(headings, rows)


if __name__ == "__main__":
    main()
