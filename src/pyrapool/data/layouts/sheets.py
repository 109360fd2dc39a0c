"""The cells of a CSV, TSV or Excel file as text, from its header row down."""

import csv
import io
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import TypeAlias
from zipfile import ZipFile

from pyrapool.core import limits
from pyrapool.core.errors import DataError
from pyrapool.data.messages import Notify, check_bytes, read_bytes, read_text
from pyrapool.data.names import CONTROL_CHARACTER

TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
UNSUPPORTED_SUFFIXES = (".xls", ".ods", ".numbers")
DELIMITERS = ",;\t"
FORMULA_ERRORS = ("#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!", "#SPILL!")
# Follows the last line. If it ends up inside a cell, a quote was left open and has swallowed rows.
END_MARK = "\0end"

# A row's number as a spreadsheet shows it, and its cells.
Row: TypeAlias = tuple[int, list[str]]
# How well a row would do as the header; 0 for not at all.
HeaderScore: TypeAlias = Callable[[list[str]], int]


class StoredNumber(str):
    """A cell that a workbook holds as a number, so that its point cannot be a thousands mark."""


@dataclass(frozen=True)
class Sheet:
    """A header and the rows below it that are not blank. `delimiter` is empty for a workbook."""

    header: list[str]
    rows: list[Row]
    delimiter: str = ""

    def column(self, at: int) -> list[str]:
        return [cells[at] if at < len(cells) else "" for _, cells in self.rows]


def is_table(path: Path) -> bool:
    return path.suffix.lower() in TEXT_SUFFIXES + WORKBOOK_SUFFIXES + UNSUPPORTED_SUFFIXES


def read_sheet(path: Path, score: HeaderScore, notice: Notify) -> Sheet:
    """Takes as the header the first of the top rows that scores best."""
    if path.suffix.lower() in UNSUPPORTED_SUFFIXES:
        raise DataError(f"{path}: {path.suffix} files are not read. Save it as .xlsx or as CSV UTF-8.")
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        sheets = {
            title: _from_header(path, iter(rows), score) for title, rows in _workbook_rows(path).items()
        }
        titles = sorted(sheets, key=lambda title: -score(sheets[title].header))
        if unused := [title for title in titles[1:] if score(sheets[title].header)]:
            notice(f"{path}: reading the sheet '{titles[0]}' only, not {', '.join(map(repr, unused))}.")
        return sheets[titles[0]] if titles else Sheet([], [])
    text = read_text(path, limits.MAX_TABLE_BYTES, "CSV UTF-8")
    delimiter = max(DELIMITERS, key=lambda delimiter: _best_rank(text, delimiter, score))
    return _from_header(path, _text_rows(path, text, delimiter), score, delimiter)


def check_width(cells: list[str], sheet: Sheet) -> None:
    if sheet.delimiter and any(cells[len(sheet.header) :]):
        raise DataError(
            f"more cells than the header. Put quotes round a cell that holds {sheet.delimiter!r}."
        )


def check_cell(name: str, cell: str) -> None:
    if cell in FORMULA_ERRORS:
        raise DataError(f"{name} is {cell}, the result of a failed formula. Fill in its value.")
    if "\n" in cell:
        raise DataError(f'{name} runs over several lines. Remove the line break or the stray quote (").')
    if CONTROL_CHARACTER.search(cell):
        raise DataError(f"{name} is {cell[:200]!r}, which holds a control character. Type it again.")


def _rank(cells: list[str], score: HeaderScore) -> tuple[int, int]:
    """A title may be a header's word, such as "Image", but is narrower than the header."""
    known = score(cells)
    return known, sum(map(bool, cells)) if known else 0


def _best_rank(text: str, delimiter: str, score: HeaderScore) -> tuple[int, int]:
    """The best rank of the top lines, if cut at `delimiter`."""
    lines = (line for line in text[: csv.field_size_limit()].split("\n") if line.strip(DELIMITERS + " "))
    top = islice(lines, limits.MAX_TITLE_ROWS + 1)
    return max((_rank(line.split(delimiter), score) for line in top), default=(0, 0))


def _from_header(path: Path, rows: Iterator[Row], score: HeaderScore, delimiter: str = "") -> Sheet:
    rows = (row for row in rows if any(row[1]))
    top = list(islice(rows, limits.MAX_TITLE_ROWS + 1))
    if not top:
        return Sheet([], [], delimiter)
    ranks = [_rank(cells, score) for _, cells in top]
    header = top[start := ranks.index(max(ranks))][1]
    # The header is repeated where two tables were joined.
    body = (row for row in chain(top[start + 1 :], rows) if row[1] != header)
    kept = list(islice(body, limits.MAX_SAMPLES + 1))
    limits.check_sample_count(len(kept), path)
    return Sheet(header, kept, delimiter)


def _text_rows(path: Path, text: str, delimiter: str) -> Iterator[Row]:
    number = 0
    lines = chain(io.StringIO(text), [END_MARK])
    try:
        for cells in csv.reader(lines, delimiter=delimiter, skipinitialspace=True):
            if cells == [END_MARK]:
                return
            if cells and cells[-1].endswith(END_MARK):
                break
            number += 1
            yield number, [cell.strip() for cell in cells]
    except csv.Error:
        raise DataError(
            f"{path}, row {number + 1}: a cell never ends, or is past {csv.field_size_limit():,} characters. "
            'Close or remove its quote ("), or export the labels as JSON.'
        ) from None
    raise DataError(f'{path}, row {number + 1}: a cell never ends. Close or remove its quote (").')


def _workbook_rows(path: Path) -> dict[str, list[Row]]:
    """The rows of each visible sheet, with formulas as their last computed values."""
    from openpyxl import load_workbook

    with io.BytesIO(read_bytes(path, limits.MAX_TABLE_BYTES)) as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # About styles, which are not read.
        try:
            unpacked = sum(member.file_size for member in ZipFile(file).infolist())
            check_bytes(path, unpacked, limits.MAX_TABLE_BYTES)
            sheets = {}
            for sheet in load_workbook(file, read_only=True, data_only=True).worksheets:
                if sheet.sheet_state == "visible":
                    sheet.reset_dimensions()  # Some programs state too few rows, which would hide the rest.
                    rows = enumerate(sheet.iter_rows(values_only=True), 1)
                    sheets[sheet.title] = [(n, list(map(_cell_text, cells))) for n, cells in rows if cells]
            return sheets
        except DataError:
            raise
        except Exception as error:  # openpyxl passes on whatever the zip and XML readers raise.
            raise DataError(
                f"{path}: not an Excel workbook, or a damaged or locked one. Save it again as .xlsx or CSV."
            ) from error


def _cell_text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float):
        return StoredNumber(int(value) if value.is_integer() else value)
    return "" if value is None else str(value).strip()
