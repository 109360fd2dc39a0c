"""The label table, as marks on images and as the CSV file that `train` reads."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypeAlias

from pyrapool.core.errors import DataError
from pyrapool.core.sample import Region
from pyrapool.data.escaping import as_csv, unescape_cell
from pyrapool.data.layouts.columns import COORDINATES, find_columns, header_score
from pyrapool.data.layouts.exports.run_lengths import parse_numbers
from pyrapool.data.layouts.label_cells import split_at_bars
from pyrapool.data.layouts.layout import is_training
from pyrapool.data.layouts.sheets import read_sheet
from pyrapool.data.layouts.table_masks import NO_RUNS
from pyrapool.data.layouts.table_rows import TableRow, check_rows, read_rows
from pyrapool.data.names import natural_key, normal_name
from pyrapool.workbench.folder import Folder
from pyrapool.workbench.outlines import Runs, as_cell


class Mark(NamedTuple):
    """One row of the table: a label of a whole image, or of a box in it.

    Attributes:
        label: the class. It is empty for an image of a multi-label task that shows none.
        box: `None` for the whole image.
        mask: the label's pixels: their runs, the name of an image that is light there, or "" if not known.
    """

    label: str
    box: Region | None = None
    mask: Runs | str = ""


Marks: TypeAlias = dict[str, tuple[Mark, ...]]


@dataclass(frozen=True)
class Table:
    """What the label table holds.

    Attributes:
        marks: those of each labelled image, by its name.
        others: for each image and box, the cells of further columns by their headers: `group`, `split`, or
            the user's own. The workbench only carries them along.
    """

    marks: Marks = field(default_factory=dict)
    others: dict[str, dict[Region | None, dict[str, str]]] = field(default_factory=dict)

    def with_own_cells(self) -> set[str]:
        """Names the images that have something in a column of the user's own."""
        return {
            name
            for name, rows in self.others.items()
            if any(cells.keys() - {"group", "split"} for cells in rows.values())
        }


def read_table(path: Path, folder: Folder) -> Table:
    """Reads the table, also as a spreadsheet has saved it. A row whose label was emptied gives no mark.

    Raises:
        DataError: it lacks a column, or has rows that cannot be read.
    """
    sheet = read_sheet(path, header_score, lambda _: None)
    columns = find_columns(path, sheet, labelled=True)
    if not columns.keys() & {"label", "labels"}:
        raise DataError(f"{path}: no column 'label'. Head the column of classes 'label'.")
    check_rows(path, rows := read_rows(path, sheet, columns, None, lambda _: None), _runs)
    headers = {at: name or f"column {at + 1}" for at, name in enumerate(sheet.header)}
    headers |= {at: name for name, at in columns.items()}
    own = {at for name, at in columns.items() if name not in ("group", "split")}
    table = Table()
    for row, (_, cells) in zip(rows, sheet.rows, strict=True):
        name, mask = folder.name_of(row.image), _runs(row) or (folder.name_of(row.mask) if row.mask else "")
        if "labels" in columns:
            labels = split_at_bars(row.cells["labels"]) or ("",)
        else:
            labels = (normal_name(row.cells["label"]),) if row.cells["label"] else ()
        if labels:
            table.marks[name] = (*table.marks.get(name, ()), *(Mark(a, row.region, mask) for a in labels))
        others = {headers[at]: unescape_cell(cell) for at, cell in enumerate(cells) if cell and at not in own}
        table.others.setdefault(name, {}).setdefault(row.region, {}).update(others)
    return table


def _runs(row: TableRow) -> Runs:
    cell = row.cells.get("runs", "")
    return () if cell.lower() in NO_RUNS else tuple(parse_numbers(cell))


def write_table(table: Table, path: Path, folder: Folder) -> bytes:
    """Gives the content of the file at `path`, with only the columns that some row needs."""

    def written(name: str) -> str:
        return name if path.parent == folder.root else (folder.root / name).as_posix()

    # Under `label`, an empty cell would be a slip. Under `labels`, it is an image that shows no class.
    label = "label" if all(mark.label for marks in table.marks.values() for mark in marks) else "labels"
    rows: list[dict[str, str]] = []
    for name in sorted(table.marks, key=natural_key):
        others = table.others.get(name, {})
        for mark in table.marks[name]:
            row = {"path": written(name), label: mark.label}
            row |= dict(zip(COORDINATES, map(str, mark.box), strict=True)) if mark.box else {}
            if isinstance(mask := mark.mask, tuple):
                row["EncodedPixels"] = as_cell(mask)
            elif mask:
                row["mask"] = written(mask)
            rows.append(row | others.get(mark.box, next(iter(others.values()), {})))
    if parts := [row["split"] for row in rows if "split" in row]:
        training = next(filter(is_training, parts), "train")
        rows = [row | {"split": row.get("split", training)} for row in rows]
    header = list(dict.fromkeys(["path", label, *(column for row in rows for column in row)]))
    return as_csv(header, ([row.get(column, "") for column in header] for row in rows))
