"""Keeps a spreadsheet from running a file name or class name as a formula."""

import csv
import io
import re
from collections.abc import Iterable

# Apostrophes in front count too, so that a name which already starts with one comes back unchanged.
FORMULA = re.compile(r"'*(?!-[0-9]+(\.[0-9]+)?\Z)([\t\r]|\s*[=+\-@])")


def escape_cell(text: str) -> str:
    """`text` for a CSV cell: with a leading apostrophe if a spreadsheet would run it."""
    return "'" + text if FORMULA.match(text) else text


def unescape_cell(cell: str) -> str:
    """The inverse of `escape_cell`."""
    return cell.removeprefix("'") if FORMULA.match(cell) else cell


def as_csv(header: Iterable[str], rows: Iterable[Iterable[object]]) -> bytes:
    """Gives the content of a CSV file in UTF-8, with the cells of its `rows` escaped."""
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerows([header, *([escape_cell(str(cell)) for cell in row] for row in rows)])
    return text.getvalue().encode()
