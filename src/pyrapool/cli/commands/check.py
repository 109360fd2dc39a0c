"""The commands that measure a model, and set its thresholds."""

from pathlib import Path
from typing import Annotated

import typer

from pyrapool.cli.options import (
    Boxes,
    Data,
    Device,
    FalseAlarms,
    FalseRejects,
    Format,
    Good,
    GroupBy,
    Images,
    Json,
    LabelFrom,
    MissedDefects,
    ModelFile,
    Report,
    Scheduler,
    Skip,
    Threads,
    Verbose,
)

app = typer.Typer()


@app.command()
def evaluate(
    model: ModelFile,
    data: Data,
    as_json: Json = False,
    report: Report = None,
    against: Annotated[
        Path | None, typer.Option(metavar="OLD_MODEL", help="List what MODEL mends and breaks.")
    ] = None,
    require_no_worse: Annotated[
        bool, typer.Option("--require-no-worse", help="Exit with status 1 if MODEL is worse than OLD_MODEL.")
    ] = False,
    good: Good = None,
    part: Annotated[str, typer.Option(metavar="NAME", help="Which part of a ready split to use.")] = "test",
    group_by: GroupBy = None,
    images: Images = None,
    boxes: Boxes = False,
    label_from: LabelFrom = None,
    format: Format = None,
    skip_unreadable: Skip = False,
    threads: Threads = None,
    device: Device = "auto",
    scheduler: Scheduler = None,
) -> None:
    """Score a model on labelled images.

    Classes are matched by name. It names any test image that the model was trained on.
    """
    from pyrapool.cli import evaluating, terminal
    from pyrapool.cli.reading import Reading

    reading = Reading(data, boxes, images, group_by, good, label_from, format=format)
    run = terminal.terminal_run(threads, device, scheduler)
    evaluating.evaluate(
        model, reading, part, as_json, report, against, require_no_worse, good, skip_unreadable, run
    )


@app.command()
def review(
    model: ModelFile,
    below: Annotated[
        float | None, typer.Option(metavar="P", help="Mark labels under this confidence for review.")
    ] = None,
    false_rejects: FalseRejects = None,
    missed_defects: MissedDefects = None,
    false_alarms: FalseAlarms = None,
    good: Good = None,
    mm_per_pixel: Annotated[
        float | None, typer.Option(metavar="X", help="Store the scale, so that sizes are also given in mm.")
    ] = None,
    rules: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Store acceptance rules: a table of label, ignore_below, max_count, max_size.",
        ),
    ] = None,
) -> None:
    """Show what each threshold would decide, or store a threshold, scale or rules."""
    from pyrapool.cli import describing

    describing.review(
        model,
        rules,
        mm_per_pixel=mm_per_pixel,
        review_below=below,
        false_alarms=false_alarms,
        good=good,
        false_rejects=false_rejects,
        missed_defects=missed_defects,
    )


@app.command()
def info(
    model: ModelFile,
    as_json: Json = False,
    cycle_time: Annotated[
        bool | None, typer.Option(help="Time one image of the training size.  [default: unless --json]")
    ] = None,
    verbose: Verbose = False,
    threads: Threads = None,
    device: Device = "auto",
) -> None:
    """Show a model's classes, held-out figures and cycle time."""
    from pyrapool.cli import describing, terminal

    timed = not as_json if cycle_time is None else cycle_time
    describing.show_model(model, as_json, verbose, terminal.terminal_run(threads, device) if timed else None)
