"""`pyrapool evaluate`."""

import json
from pathlib import Path

from pyrapool.cli import next_steps
from pyrapool.cli.figures import show_assessment
from pyrapool.cli.reading import Reading
from pyrapool.cli.terminal import say, show_table
from pyrapool.core.errors import SettingsError, TrainingError
from pyrapool.core.run import Run
from pyrapool.report import assessment as assessing
from pyrapool.report.changes import Changes
from pyrapool.report.page import check_report_destination, write_report
from pyrapool.storage.locking import checksum
from pyrapool.storage.model_file import load_model

CHANGES_SHOWN = 50


def evaluate(
    model_file: Path,
    data: Reading,
    part: str,
    as_json: bool,
    report: Path | None,
    against: Path | None,
    require_no_worse: bool,
    good: str | None,
    skip_unreadable: bool,
    run: Run,
) -> None:
    """Scores a model on labelled data, and compares it with the model `against`, if that is given."""
    if require_no_worse and not against:
        raise SettingsError("--require-no-worse compares two models. Name the old one with --against.")
    model, old_model = load_model(model_file).with_policy(good=good), load_model(against) if against else None
    if old_model and model.policy.good in old_model.classes and not old_model.multilabel:
        old_model = old_model.with_policy(good=model.policy.good)
    if report:
        check_report_destination(report)
    data = data._replace(good=model.policy.good, detect=model.detects, no_good=model.no_good)
    dataset = data.read(part, run, adding=good is None)
    new = assessing.evaluate(model, dataset.samples, run, skip_unreadable)
    changes = None
    if old_model and against:
        changes = Changes(
            new, assessing.evaluate(old_model, new.samples, run), (against.name, checksum(against))
        )
    if report:
        write_report(
            new,
            report,
            f"{model_file.name} on {data.path.resolve().name}",
            run,
            checksum(model_file),
            changes,
        )
    if as_json:
        files = {"model": checksum(model_file)} | (
            {"against": changes.old_file[1], **changes.listed()} if changes else {}
        )
        print(json.dumps(new.as_json() | files, indent=2))
    else:
        show_assessment(new)
        if changes:
            _show_changes(changes)
        next_steps.after_evaluation(model_file, report)
    if changes and require_no_worse and (why := changes.why_worse()):
        raise TrainingError(f"{model_file} is worse than {against}: {why}. Keep the old model.")


def _show_changes(changes: Changes) -> None:
    listed = changes.listed()
    say(f"\nAgainst {changes.old_file[0]}, {changes.old_figures()}:")
    say(", ".join(f"{len(rows):,} {name}" for name, rows in listed.items()) + ".")
    for name, rows in listed.items():
        if rows:
            show_table(
                [name, "true class", "was", "is"], [list(row.values()) for row in rows[:CHANGES_SHOWN]], 4
            )
        if len(rows) > CHANGES_SHOWN:
            say("... and more; --json lists them all.")
