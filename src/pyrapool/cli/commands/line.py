"""The commands for production."""

from pathlib import Path
from typing import Annotated

import typer

from pyrapool.cli.options import (
    Device,
    ModelFile,
    Threads,
)

app = typer.Typer()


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
def serve(
    model: ModelFile,
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="The port to listen on.")] = 8000,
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
