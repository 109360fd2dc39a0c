"""`pyrapool evaluate`."""

import json
from pathlib import Path

from pyrapool.cli import next_steps
from pyrapool.cli.figures import show_assessment
from pyrapool.cli.reading import Reading
from pyrapool.cli.terminal import say, show_table
from pyrapool.core.run import Run
from pyrapool.inference.rows import describe_sample
from pyrapool.report import assessment as assessing
from pyrapool.report.assessment import Assessment
from pyrapool.report.page import check_report_destination, write_report
from pyrapool.report.wording import fraction
from pyrapool.storage.model_file import load_model
from pyrapool.validation.metrics import percent

CHANGES_SHOWN = 50


def evaluate(
    model_file: Path,
    data: Reading,
    part: str,
    as_json: bool,
    report: Path | None,
    against: Path | None,
    good: str | None,
    skip_unreadable: bool,
    run: Run,
) -> None:
    """Scores a model on labelled data, and compares it with the model `against`, if that is given."""
    model, old_model = load_model(model_file).with_policy(good=good), load_model(against) if against else None
    if old_model and model.policy.good in old_model.classes and not old_model.multilabel:
        old_model = old_model.with_policy(good=model.policy.good)
    if report:
        check_report_destination(report)
    data = data._replace(good=model.policy.good, detect=model.detects, no_good=model.no_good)
    dataset = data.read(part, run, adding=good is None)
    new = assessing.evaluate(model, dataset.samples, run, skip_unreadable)
    old = assessing.evaluate(old_model, new.samples, run) if old_model else None
    changes = _changes(new, old) if old else {}
    if report:
        write_report(new, report, f"{model_file.name} on {data.path.resolve().name}", run)
    if as_json:
        print(json.dumps(new.as_json() | changes, indent=2))
        return
    show_assessment(new)
    if old:
        say(f"\nAgainst {against}, {_summary(old)}:")
        say(", ".join(f"{len(rows):,} {name}" for name, rows in changes.items()) + ".")
    for name, rows in changes.items():
        if rows:
            show_table(
                [name, "true class", "was", "is"], [list(row.values()) for row in rows[:CHANGES_SHOWN]], 4
            )
        if len(rows) > CHANGES_SHOWN:
            say("... and more; --json lists them all.")
    next_steps.after_evaluation(model_file, report)


def _summary(old: Assessment) -> str:
    if old.decisions:
        missed, rejected = fraction(old.decisions.missed_defects), fraction(old.decisions.false_rejects)
        found = old.comparison and old.comparison.figures
        precision = f"mAP {percent(found.map50)}, " if found else ""
        return f"with {precision}missed defects {missed} and false rejects {rejected}"
    before = percent(old.figures.mean_per_class_accuracy or old.figures.map_area or 0)
    return f"which scores {before} on the classes that it knows"


def _changes(new: Assessment, old: Assessment) -> dict[str, list[dict[str, str]]]:
    def answer(each: Assessment, row: int) -> str:
        if not each.model.gives_verdicts or each.decisions is None:
            return each.predicted(row)
        verdict = each.decisions.verdict(row)
        return (
            verdict
            if new.model.gives_verdicts == old.model.gives_verdicts
            else f"{each.predicted(row)} ({verdict})"
        )

    def entry(row: int) -> dict[str, str]:
        sample = new.samples[row]
        return {
            "path": describe_sample(sample),
            "true": "|".join(sample.labels),
            "was": answer(old, row),
            "is": answer(new, row),
        }

    mended, broken = assessing.changes(new, old)
    return {"mended": list(map(entry, mended)), "broken": list(map(entry, broken))}
