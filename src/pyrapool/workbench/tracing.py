"""An image's masks as separate objects, which the page can show and correct."""

from pathlib import Path

from pyrapool.core.errors import DataError
from pyrapool.data.layouts.layout import Request
from pyrapool.data.layouts.table_masks import TableMasks
from pyrapool.data.layouts.table_rows import TableRow
from pyrapool.workbench.folder import Folder
from pyrapool.workbench.outlines import as_cell, objects_of
from pyrapool.workbench.table import Mark


def traced(name: str, marks: tuple[Mark, ...], folder: Folder, table: Path) -> tuple[Mark, ...]:
    """Gives marks that say the same as `marks`, in which every mask is the runs of one object with its box.

    The masks are read as `train` reads them from `table`.

    Raises:
        DataError: a mask file cannot be read, or lies outside the folder.
    """
    image, masked = Path(str(folder.sample(name).source)), [mark for mark in marks if mark.mask]
    rows, reader = [], TableMasks(table, Request(None, lambda _: None, boxes=True), has_labels=True)
    for number, (label, box, mask) in enumerate(masked):
        row = TableRow(str(number), {"path": name}, image, region=box, labels=(label,))
        if not isinstance(mask, str):
            row.cells["runs"] = as_cell(mask)
        elif folder.holds(path := folder.root / mask):
            row.mask = path
        else:
            raise DataError(f"The mask {mask} is outside the folder. It is learned from, but not shown.")
        reader.read(row)
        rows.append(row)
    images = reader.attach(rows, [row.annotated("", None) for row in rows])
    located = [a for each in images for a in each.annotations if a.region or a.shape]
    plain = [Mark(label, box) for label, box, mask in marks if not (box and mask)]
    return (*dict.fromkeys(plain), *(Mark(a, box, runs or "") for a, box, runs in objects_of(image, located)))
