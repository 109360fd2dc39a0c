"""The commands and their options. Each imports its work when it runs, so that `--help` is instant."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from pyrapool import __version__
from pyrapool.cli.help import SectionedCommands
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
    Inputs,
    Json,
    LabelFrom,
    MissedDefects,
    ModelFile,
    NewModel,
    Projection,
    Report,
    ReviewBelow,
    Scheduler,
    Skip,
    Stride,
    Threads,
)
from pyrapool.cli.process import as_a_command
from pyrapool.methods import DEFAULT_METHOD, METHODS

app = typer.Typer(
    cls=SectionedCommands,
    help="Inspect and classify images of any size, from few labels, on an ordinary CPU.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"pyrapool {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command()
def train(
    data: Data,
    output: NewModel,
    method: Annotated[
        str, typer.Option(metavar="NAME", help=f"One of {', '.join(METHODS)}.")
    ] = DEFAULT_METHOD,
    preset: Annotated[str | None, typer.Option(metavar="NAME", help="A named group of settings.")] = None,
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
        typer.Option(metavar="SECONDS", help="Size an inspector to take at most this long here."),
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
        Path | None, typer.Option(metavar="MODEL", help="Take its backbone, or fine-tune its network.")
    ] = None,
    threads: Threads = None,
    device: Device = "auto",
    scheduler: Scheduler = None,
) -> None:
    """Learn from labelled images, and write a model file."""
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
def workbench(
    folder: Annotated[
        Path, typer.Argument(metavar="FOLDER", help="Images with no labels, or any DATA that `train` reads.")
    ],
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", show_default=False, help="[default: any free one]")
    ] = 0,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Only print the address.")] = False,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FOLDER", help="Keep the labels and models here instead."),
    ] = None,
    assignments: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting, as in `train`.")
    ] = None,
    images: Images = None,
    label_from: LabelFrom = None,
    format: Format = None,
    channels: Channels = None,
    projection: Projection = None,
    threads: Threads = None,
    device: Device = "auto",
) -> None:
    """Label images, train, set the threshold and save the model, in your browser."""
    from pyrapool.cli import terminal, training
    from pyrapool.cli.workbench import open_workbench
    from pyrapool.data import parse_planes

    open_workbench(
        folder,
        port,
        not no_browser,
        terminal.terminal_run(threads, device),
        home=output,
        settings=training.parse_assignments(DEFAULT_METHOD, None, assignments) if assignments else {},
        planes=parse_planes(channels, projection),
        images=images,
        label_from=label_from,
        format=format,
    )


@app.command()
def predict(
    model: ModelFile,
    inputs: Inputs,
    scores: Annotated[bool, typer.Option("--scores", help="Add each class's probability.")] = False,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE.csv", help="[default: standard output]")
    ] = None,
    sort_into: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Copy the images into class folders and unknown/.")
    ] = None,
    pick: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Keep only the N images most worth labelling.")
    ] = None,
    stride: Stride = 1,
    vote: Annotated[
        int | None,
        typer.Option(
            min=1, max=10_000, metavar="N", help="Add the label that wins over a video's last N rows."
        ),
    ] = None,
    images: Images = None,
    threads: Threads = None,
    device: Device = "auto",
    scheduler: Scheduler = None,
) -> None:
    """Classify images, and write a CSV row for each."""
    from pyrapool.cli import predicting, terminal

    # Rows that scroll past are their own progress, and a bar would write over them.
    shown = bool(output or pick) or not sys.stdout.isatty()
    run = terminal.terminal_run(threads, device, scheduler, show_tasks=shown, keep_features=False)
    predicting.predict(model, inputs, images, scores, output, sort_into, pick, stride, vote, run)


@app.command()
def detect(
    model: ModelFile,
    inputs: Inputs,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="CSV, or COCO if .json.  [default: standard output]"
        ),
    ] = None,
    min_confidence: Annotated[
        float | None,
        typer.Option(
            metavar="P", help="List the findings from here on. It moves no verdict.  [default: the model's]"
        ),
    ] = None,
    draw: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Write each image with its findings outlined.")
    ] = None,
    masks: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Write a PNG that is white where something was found."),
    ] = None,
    stride: Stride = 1,
    images: Images = None,
    threads: Threads = None,
    device: Device = "auto",
    scheduler: Scheduler = None,
) -> None:
    """Find and measure defects, and write a CSV row for each."""
    from pyrapool.cli import detecting, terminal

    shown = bool(output) or not sys.stdout.isatty()
    run = terminal.terminal_run(threads, device, scheduler, show_tasks=shown, keep_features=False)
    detecting.detect(model, inputs, images, output, min_confidence, draw, masks, stride, run)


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
    """Score a model on labelled images."""
    from pyrapool.cli import evaluating, terminal
    from pyrapool.cli.reading import Reading

    reading = Reading(data, boxes, images, group_by, good, label_from, format=format)
    run = terminal.terminal_run(threads, device, scheduler)
    evaluating.evaluate(
        model, reading, part, as_json, report, against, require_no_worse, good, skip_unreadable, run
    )


@app.command()
def explain(
    model: ModelFile,
    inputs: Inputs,
    folder: Annotated[
        Path, typer.Option("--output", "-o", metavar="FOLDER", help="For the images and evidence.csv.")
    ],
    label: Annotated[
        str | None, typer.Option("--class", metavar="NAME", help="[default: the likeliest]")
    ] = None,
    images: Images = None,
    threads: Threads = None,
    device: Device = "auto",
) -> None:
    """Show where in each image the evidence for a class is."""
    from pyrapool.cli import explaining, terminal

    explaining.explain(model, inputs, images, folder, label, terminal.terminal_run(threads, device))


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
    threads: Threads = None,
    device: Device = "auto",
) -> None:
    """Add images or classes to a model, without its old images."""
    from pyrapool.cli import training
    from pyrapool.cli.reading import Reading

    reading = Reading(data, boxes, images, group_by, label_from=label_from, format=format)
    training.update(
        model, reading, output, accept_looser, skip_unreadable=skip_unreadable, threads=threads, device=device
    )


@app.command()
def review(
    model: ModelFile,
    below: Annotated[float | None, typer.Option(metavar="P", help="Store this confidence threshold.")] = None,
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
    """Show what each threshold would decide; store one, a scale or rules in the model."""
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
def export(
    model: ModelFile,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE.onnx", help="The graph to write.")],
    verdict: Annotated[
        bool | None, typer.Option(help="Give the outputs verdict and reason.  [default: if the model does]")
    ] = None,
    region: Annotated[
        bool | None, typer.Option(help="Take the input region.  [default: if it was trained on regions]")
    ] = None,
) -> None:
    """Write one ONNX graph from pixels to the verdict, with an image on which to test it."""
    from pyrapool.cli import deploying

    deploying.export(model, output, verdict, region)


@app.command()
def serve(
    model: ModelFile,
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N")] = 8000,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="0.0.0.0 opens it to the network.")
    ] = "127.0.0.1",
    token: Annotated[
        str | None, typer.Option(envvar="PYRAPOOL_TOKEN", metavar="TEXT", help="Require this bearer token.")
    ] = None,
    max_upload: Annotated[int, typer.Option(min=1, metavar="MB", help="The largest request.")] = 64,
    queue: Annotated[int, typer.Option(min=1, metavar="N", help="The most requests in hand at once.")] = 64,
    threads: Threads = None,
    device: Device = "auto",
) -> None:
    """Answer POST /predict, /detect and /explain over HTTP."""
    from pyrapool.cli import deploying, terminal

    run = terminal.terminal_run(threads, device, show_tasks=False, keep_features=False)
    deploying.serve(model, host, port, token, max_upload * 10**6, queue, run)


@app.command()
def station(
    file: Annotated[Path, typer.Argument(metavar="FILE.toml", help="The camera, the recipes and the links.")],
    check: Annotated[bool, typer.Option("--check", help="Test the file, the camera and the links.")] = False,
    threads: Threads = None,
    device: Device = "auto",
) -> None:
    """Take a frame on a controller's trigger, and give it the verdict in time."""
    from pyrapool.cli import station, terminal

    station.station(
        file, check, terminal.terminal_run(threads, device, show_tasks=False, keep_features=False)
    )


@app.command()
def watch(
    model: ModelFile,
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="Where the camera puts its images.")],
    log: Annotated[
        Path | None,
        typer.Option(metavar="FILE.jsonl", help="Also append the lines here, and resume from them."),
    ] = None,
    sort_into: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Copy the images into pass/, fail/ and review/.")
    ] = None,
    scores: Annotated[bool, typer.Option("--scores", help="Add each class's probability.")] = False,
    settle: Annotated[
        float, typer.Option(min=0, metavar="SECONDS", help="Judge a file once its content is this old.")
    ] = 0.25,
    patience: Annotated[
        float, typer.Option(min=0, metavar="SECONDS", help="Give up on a file that stays unreadable.")
    ] = 5,
    silence: Annotated[
        float,
        typer.Option(min=0, metavar="SECONDS", help="Say so if no image comes for this long; 0: never."),
    ] = 60,
    once: Annotated[bool, typer.Option("--once", help="Stop when no file is left to judge.")] = False,
    threads: Threads = None,
    device: Device = "auto",
) -> None:
    """Judge each image that arrives in a folder, and print a line of JSON for it."""
    from pyrapool.cli import terminal, watching
    from pyrapool.station.watcher import Options

    run = terminal.terminal_run(threads, device, show_tasks=False, keep_features=False)
    watching.watch(model, folder, log, Options(settle, patience, silence, scores, sort_into), once, run)


@app.command()
def info(
    model: ModelFile,
    as_json: Json = False,
    cycle_time: Annotated[
        bool | None, typer.Option(help="Time one image of the training size.  [default: unless --json]")
    ] = None,
    threads: Threads = None,
    device: Device = "auto",
) -> None:
    """Show a model's method, classes, settings, estimated accuracy and cycle time."""
    from pyrapool.cli import describing, terminal

    timed = not as_json if cycle_time is None else cycle_time
    describing.show_model(model, as_json, terminal.terminal_run(threads, device) if timed else None)


@app.command()
def methods(name: Annotated[str | None, typer.Argument(metavar="[NAME]")] = None) -> None:
    """List the methods, or one method's settings and presets."""
    from pyrapool.cli import describing

    describing.show_methods(name)


@app.command()
def cache(clear: Annotated[bool, typer.Option("--clear", help="Empty it.")] = False) -> None:
    """Show or clear the feature cache."""
    from pyrapool.cli import describing

    describing.show_cache(clear)


@app.command()
def demo(
    folder: Annotated[
        Path, typer.Option("--output", "-o", metavar="FOLDER", help="Where to leave the images and models.")
    ] = Path("pyrapool-demo"),
) -> None:
    """Learn, find and measure flaws that are drawn on texture photographs."""
    from pyrapool.cli import demo

    demo.run_demo(folder)


def main() -> None:
    """Runs the command line."""
    with as_a_command():
        app()
