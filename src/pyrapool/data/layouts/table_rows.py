"""The rows of a table as annotated images."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from pyrapool.core.annotation import AnnotatedImage, Annotation
from pyrapool.core.errors import DataError
from pyrapool.core.sample import Region, Sample
from pyrapool.data.escaping import unescape_cell
from pyrapool.data.layouts.boxes import parse_region
from pyrapool.data.layouts.columns import COORDINATES
from pyrapool.data.layouts.sheets import Sheet, check_cell, check_width
from pyrapool.data.layouts.table_images import find_files
from pyrapool.data.loading import load_sample
from pyrapool.data.messages import Notify, counted, list_problems
from pyrapool.data.names import normal_name
from pyrapool.data.walking import is_file

GROUP_CELL = "the cell for --group-by"


@dataclass
class TableRow:
    """One row, with its cells by the names of their columns. `problem` says why it cannot be used."""

    place: str
    cells: dict[str, str] = field(default_factory=dict)
    image: Path | None = None
    mask: Path | None = None
    region: Region | None = None
    labels: tuple[str, ...] = ()
    reviewed: bool = True
    problem: str = ""

    def sample(self) -> Sample:
        """Gives the row as something to predict."""
        assert self.image is not None
        return Sample(self.image, self.region, group=self.group, name=self.cells["path"], place=self.place)

    def annotated(self, question: str, group_column: str | None) -> AnnotatedImage:
        assert self.image is not None
        labels = self.labels or (("",) if self.region and self.reviewed else ())
        return AnnotatedImage(
            self.image,
            tuple(Annotation(label, self.region, question=question) for label in labels),
            self.reviewed,
            self.cells["path"],
            self.group,
            self.place,
            {group_column: self.cells[GROUP_CELL]} if group_column else {},
        )

    @property
    def group(self) -> str | None:
        return normal_name(self.cells.get("group", "")) or None


def read_rows(
    table: Path, sheet: Sheet, columns: dict[str, int], images: Path | None, notice: Notify
) -> list[TableRow]:
    """Gives each row with its cells, its region and its files, but no labels yet."""
    rows = [TableRow(f"{table}, row {number}") for number, _ in sheet.rows]
    for row, (_, cells) in zip(rows, sheet.rows, strict=True):
        try:
            _fill(row, cells, sheet, columns)
        except DataError as error:
            row.problem = str(error)
    named = (row.cells.get(column, "") for row in rows for column in ("path", "mask"))
    files = find_files(table, named, images, notice)
    for row in rows:
        image, mask = (files.get(row.cells.get(column, "")) for column in ("path", "mask"))
        if isinstance(image, DataError) or isinstance(mask, DataError):
            row.problem = row.problem or str(image if isinstance(image, DataError) else mask)
        else:
            row.image, row.mask = image, mask
    return rows


def _fill(row: TableRow, cells: list[str], sheet: Sheet, columns: dict[str, int]) -> None:
    check_width(cells, sheet)
    named = {name: unescape_cell(cells[at]) if at < len(cells) else "" for name, at in columns.items()}
    for name, cell in named.items():
        if name != "error":
            check_cell(name, cell)
    row.cells = named
    if not named["path"]:
        raise DataError("the path is empty. Fill it in, or delete the row.")
    if any(box := [named.get(name, "") for name in COORDINATES]):
        # Semicolons come from the countries that write 1.234 for 1234, and a workbook may.
        row.region = parse_region(box, "," if sheet.delimiter in (",", "\t") else ".,")


def check_rows(table: Path, rows: list[TableRow], *steps: Callable[[TableRow], object]) -> None:
    """Runs `steps` on each row, and refuses all the bad rows together."""
    for row in rows:
        try:
            for step in () if row.problem else steps:
                step(row)
        except DataError as error:
            row.problem = str(error)
    if any(row.problem for row in rows):
        problems = [problem for row in rows if (problem := _problem(row))]
        raise DataError(list_problems(f"{table} has {counted(len(problems), 'row')} to mend:", problems))


def _problem(row: TableRow) -> str | None:
    """Missing files and misplaced regions are otherwise found on loading, but a refusal names them too."""
    if row.problem:
        return f"{row.place}: {row.problem}"
    try:
        if row.reviewed and row.image and (row.region is not None or not is_file(row.image)):
            load_sample(row.sample())
    except DataError as error:
        return str(error)
    return None
