"""The commands for a first try."""

from pathlib import Path
from typing import Annotated

import typer

from pyrapool.cli.options import (
    Channels,
    Device,
    Format,
    Images,
    LabelFrom,
    Projection,
    Threads,
)
from pyrapool.methods import DEFAULT_METHOD

app = typer.Typer()


@app.command()
def demo(
    folder: Annotated[
        Path, typer.Option("--output", "-o", metavar="FOLDER", help="Where to leave the images and models.")
    ] = Path("pyrapool-demo"),
) -> None:
    """Learn, find and measure flaws that are drawn on texture photographs.

    It leaves the images that the tutorial uses. Drawn flaws are easy, so it is no benchmark.
    """
    from pyrapool.cli import demo

    demo.run_demo(folder)


@app.command()
def workbench(
    folder: Annotated[
        Path,
        typer.Argument(
            metavar="FOLDER", help="Images with no labels, any DATA that `train` reads, or a station's file."
        ),
    ],
    port: Annotated[
        int,
        typer.Option(
            min=0,
            max=65535,
            metavar="N",
            show_default=False,
            help="The port to listen on.  [default: any free one]",
        ),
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
