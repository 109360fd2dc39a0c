"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A file that `train` wrote.")]
NewModel = Annotated[Path, typer.Option("--output", "-o", metavar="MODEL", help="The model file to write.")]
Data = Annotated[
    Path,
    typer.Argument(
        metavar="DATA", help="A folder of class folders, a table, a label export, VOC or IDX files."
    ),
]
Inputs = Annotated[list[str], typer.Argument(metavar="INPUT...", help="Images, videos, folders or tables.")]
Boxes = Annotated[
    bool, typer.Option("--boxes", help="Of PASCAL VOC or an export, take each object, not each image.")
]
Images = Annotated[Path | None, typer.Option(metavar="FOLDER", help="Find a table's images here, by name.")]
GroupBy = Annotated[
    str | None,
    typer.Option(metavar="RULE", help="Keep images together: column:NAME, subfolder or name:REGEX."),
]
Format = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="What DATA is, such as folders, masks, table, coco, yolo or voc."),
]
LabelFrom = Annotated[
    str | None, typer.Option(metavar="NAME", help="The attribute, question or column that is the label.")
]
Channels = Annotated[
    str | None, typer.Option(metavar="1,2,4", help="The channels to use, of a microscope's TIFF.")
]
Projection = Annotated[str | None, typer.Option(metavar="NAME", help="Of a z-stack: max, mean or middle.")]
Skip = Annotated[bool, typer.Option("--skip-unreadable", help="Go on without images that cannot be read.")]
Stride = Annotated[int, typer.Option(min=1, metavar="N", help="Of a video, take every Nth frame.")]
Threads = Annotated[
    int | None, typer.Option(min=1, max=1024, metavar="N", help="How many cores to use.  [default: all]")
]
Device = Annotated[str, typer.Option(metavar="NAME", help="Where the network runs: auto, cpu or cuda.")]
Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Work on this Dask cluster.")]
Verbose = Annotated[
    bool, typer.Option("--verbose", "-v", help="Also show the method's workings, and every table.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, for a program to read.")]
Report = Annotated[Path | None, typer.Option(metavar="FILE.html", help="Also write a page with the images.")]
Good = Annotated[
    str | None, typer.Option(metavar="CLASS", help="The class of good parts, if it is not named good or ok.")
]
FalseRejects = Annotated[
    float | None, typer.Option(metavar="P", help="The share of good parts that may fail.  [default: 0.05]")
]
MissedDefects = Annotated[
    float | None, typer.Option(metavar="P", help="Instead, the share of known defects that may pass.")
]
ReviewBelow = Annotated[
    float | None, typer.Option(metavar="P", help="Mark less confident labels for review.  [default: 0.8]")
]
FalseAlarms = Annotated[
    float | None,
    typer.Option(
        metavar="P",
        help="The share of known images that may be called unknown.  [default: 0.05]",
    ),
]
