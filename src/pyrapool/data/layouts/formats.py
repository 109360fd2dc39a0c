"""Which layout a path has: as recognised from its files, or as `--format` names it."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeAlias

from pyrapool.core.errors import DataError, SettingsError
from pyrapool.data.decoding.foreign import FOREIGN_SUFFIXES
from pyrapool.data.layouts import exports, folders, idx, segmentation, sidecars, tables, voc, workbench
from pyrapool.data.layouts.exports import labelme, voc_xml
from pyrapool.data.layouts.layout import Layout

# Gives a `Layout` if it knows the path.
Recogniser: TypeAlias = Callable[[Path], Layout | None]

RECOGNISERS: tuple[Recogniser, ...] = (
    *(layout.recognise for layout in (workbench, tables, idx, voc, exports, sidecars)),
    exports.recognise_coco,
    folders.as_last_resort,
)
FORMATS: dict[str, tuple[Recogniser, ...]] = {
    "folders": (folders.recognise,),
    "masks": (voc.recognise_masks, segmentation.recognise),
    "table": (workbench.recognise, tables.recognise, tables.lone_table),
    "coco": (exports.as_coco,),
    "yolo": (exports.as_yolo,),
    "voc": (voc.recognise, partial(sidecars.recognise, forms=[voc_xml])),
    "labelme": (partial(sidecars.recognise, forms=[labelme]),),
    "cvat": (exports.as_cvat,),
    "label-studio": (exports.as_label_studio, tables.recognise),
    "idx": (idx.recognise,),
}


def recognise(path: Path, format: str | None = None) -> Layout:
    """Gives the layout of `path`, which must be the one that `format` names, if that is given."""
    if format is not None and format.lower() not in FORMATS:
        raise SettingsError(f"--format is {format!r}. Give one of: {', '.join(FORMATS)}.")
    path.stat()
    if path.is_dir():
        next(path.iterdir(), None)  # Raises if it cannot be listed.
    for recogniser in FORMATS[format.lower()] if format else RECOGNISERS:
        if (layout := recogniser(path)) is not None:
            return layout
    if foreign := FOREIGN_SUFFIXES.get(path.suffix.lower()):
        raise DataError("{}: {}, not a folder or a table. {}".format(path, *foreign))
    if format:
        raise DataError(
            f"{path}: no labels in the format '{format}' were found. "
            "Give the file or folder that holds them, or leave out --format."
        )
    raise DataError(
        f"{path}: not labelled data. Give a folder with a subfolder per class, "
        "a table (.csv, .tsv or .xlsx) with the columns path and label, "
        "or an export of Label Studio, CVAT, LabelMe, COCO or YOLO."
    )
