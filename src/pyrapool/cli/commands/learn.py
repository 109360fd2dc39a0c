"""The commands that write a model."""

from pathlib import Path
from typing import Annotated, Any

import typer

from pyrapool.cli.options import (
    Boxes,
    Channels,
    Data,
    Device,
    FalseAlarms,
    FalseRejects,
    Format,
    Good,
    GroupBy,
    Images,
    LabelFrom,
    MissedDefects,
    ModelFile,
    NewModel,
    Projection,
    Report,
    ReviewBelow,
    Scheduler,
    Skip,
    Threads,
    Verbose,
)
from pyrapool.methods import DEFAULT_METHOD, METHODS

app = typer.Typer()


@app.command()
def train(
    data: Data,
    output: NewModel,
    method: Annotated[
        str, typer.Option(metavar="NAME", help=f"One of {', '.join(METHODS)}.")
    ] = DEFAULT_METHOD,
    preset: Annotated[
        str | None, typer.Option(metavar="NAME", help="A named group of settings, such as fast or accurate.")
    ] = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="KEY=VALUE", help="Change a setting; `pyrapool methods NAME` lists them."
        ),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="One seed gives one model.")] = 0,
    report: Report = None,
    unlabelled: Annotated[
        list[str] | None,
        typer.Option(
            metavar="INPUT", help="Also learn from these images, which have no labels. May be repeated."
        ),
    ] = None,
    detect: Annotated[
        bool, typer.Option("--detect", help="Learn to find objects, from boxes, polygons or masks.")
    ] = False,
    good: Good = None,
    no_good: Annotated[
        bool, typer.Option("--no-good", help="Take a class named good or ok as a plain one.")
    ] = False,
    false_rejects: FalseRejects = None,
    missed_defects: MissedDefects = None,
    any_angle: Annotated[
        bool, typer.Option("--any-angle", help="Parts may lie at any angle: learn from turned copies too.")
    ] = False,
    fine_tune: Annotated[
        bool | None,
        typer.Option("--fine-tune/--no-fine-tune", help="Train the backbone too. By default, where it pays."),
    ] = None,
    smallest_defect: Annotated[
        float | None,
        typer.Option(metavar="PIXELS", help="Shrink images as far as this width allows, for speed."),
    ] = None,
    cycle_time: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="Read less of each part, until it takes this long here."),
    ] = None,
    zones: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A table of rectangles on the part, to name or ignore."),
    ] = None,
    review_below: ReviewBelow = None,
    false_alarms: FalseAlarms = None,
    group_by: GroupBy = None,
    images: Images = None,
    boxes: Boxes = False,
    label_from: LabelFrom = None,
    format: Format = None,
    channels: Channels = None,
    projection: Projection = None,
    ignore: Annotated[
        Path | None,
        typer.Option(metavar="MASK", help="An image that is white where nothing is to be inspected."),
    ] = None,
    skip_unreadable: Skip = False,
    start_from: Annotated[
        Path | None, typer.Option(metavar="MODEL", help="Start from its weights, and download none.")
    ] = None,
    verbose: Verbose = False,
    threads: Threads = None,
    device: Device = "auto",
    scheduler: Scheduler = None,
) -> None:
    """Learn from labelled images, and write a model file.

    A folder of good parts is enough. With one seed, the same images give the same model on a given machine.
    """
    from pyrapool.cli import training
    from pyrapool.cli.reading import Reading

    policy: dict[str, Any] = {"good": good, "review_below": review_below, "false_alarms": false_alarms}
    policy |= {"false_rejects": false_rejects, "missed_defects": missed_defects}
    if false_rejects is not None and missed_defects is not None:
        raise typer.BadParameter("Give either it or --false-rejects.", param_hint="--missed-defects")
    assignments = [
        *(assignments or []),
        *[f"smallest_defect={smallest_defect}"] * (smallest_defect is not None),
        *["any_angle=true"] * any_angle,
        *[f"fine_tune={fine_tune}"] * (fine_tune is not None),
    ]
    training.train(
        Reading(data, boxes, images, group_by, good, label_from, detect, no_good, format),
        output,
        report,
        **training.parse_assignments(method, preset, assignments),
        unlabelled=unlabelled or (),
        verbose=verbose,
        no_good=no_good,
        detect=detect,
        **{name: value for name, value in policy.items() if value is not None},
        method=method,
        seed=seed,
        channels=channels,
        projection=projection,
        ignore=ignore,
        zones=zones,
        cycle_time=cycle_time,
        skip_unreadable=skip_unreadable,
        start=start_from,
        threads=threads,
        device=device,
        scheduler=scheduler,
    )


@app.command()
def update(
    model: ModelFile,
    data: Data,
    output: NewModel,
    accept_looser: Annotated[
        bool, typer.Option("--accept-looser", help="Update even if a defect that was stopped would pass.")
    ] = False,
    group_by: GroupBy = None,
    images: Images = None,
    boxes: Boxes = False,
    label_from: LabelFrom = None,
    format: Format = None,
    skip_unreadable: Skip = False,
    verbose: Verbose = False,
    threads: Threads = None,
    device: Device = "auto",
) -> None:
    """Add images or classes to a model, without its old images.

    An image that the model already has takes its new label. A detector, or a model of another method than the
    default, must be trained again instead.
    """
    from pyrapool.cli import training
    from pyrapool.cli.reading import Reading

    reading = Reading(data, boxes, images, group_by, label_from=label_from, format=format)
    options = {"skip_unreadable": skip_unreadable, "threads": threads, "device": device}
    training.update(model, reading, output, accept_looser, verbose, **options)
