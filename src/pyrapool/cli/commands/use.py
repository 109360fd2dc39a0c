"""The commands that run a model on images."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from pyrapool.cli.options import (
    Device,
    Images,
    Inputs,
    ModelFile,
    Scheduler,
    Stride,
    Threads,
)

app = typer.Typer()


@app.command()
def predict(
    model: ModelFile,
    inputs: Inputs,
    scores: Annotated[bool, typer.Option("--scores", help="Add each class's probability.")] = False,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE.csv", help="The table to write.  [default: standard output]"
        ),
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
    """Judge or classify images, and write a CSV row for each."""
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
def explain(
    model: ModelFile,
    inputs: Inputs,
    folder: Annotated[
        Path, typer.Option("--output", "-o", metavar="FOLDER", help="For the images and evidence.csv.")
    ],
    label: Annotated[
        str | None,
        typer.Option("--class", metavar="NAME", help="The class to explain.  [default: the likeliest]"),
    ] = None,
    images: Images = None,
    threads: Threads = None,
    device: Device = "auto",
) -> None:
    """Show where in each image the defect, or the evidence for a class, is."""
    from pyrapool.cli import explaining, terminal

    explaining.explain(model, inputs, images, folder, label, terminal.terminal_run(threads, device))
