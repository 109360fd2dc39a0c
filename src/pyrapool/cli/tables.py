"""Rows of predictions as CSV, in a file or on standard output."""

import csv
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from io import StringIO
from pathlib import Path

from pyrapool.cli.terminal import printable, say
from pyrapool.core.errors import DataError
from pyrapool.data import escape_cell
from pyrapool.data.messages import counted, file_sha256
from pyrapool.inference.rows import COMMON_COLUMNS
from pyrapool.storage.atomic import check_destination, keep_earlier, replacing
from pyrapool.storage.cache import FeatureCache

UNEDITED = b"a table of predictions"


def check_table_destination(output: Path, inputs: Sequence[str]) -> None:
    check_destination(
        output, "an earlier table of predictions", lambda start: ",".join(COMMON_COLUMNS).encode() in start
    )
    check_not_input(output, inputs)


def check_not_input(output: Path, inputs: Sequence[str]) -> None:
    """Refuses an output that would replace one of the inputs."""
    if output.exists() and any(Path(name).exists() and output.samefile(name) for name in inputs):
        raise DataError(f"{output}: is both an input and the output. Give the output another name.")


def write_table(output: Path | None, columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    """Writes each row as it comes. If some hold an error, that is raised once all are written."""
    errors = []
    with destination(output) as write:
        write(_line(columns))
        for row in rows:
            write(_line([_text(row.get(column, "")) for column in columns]))
            errors += [row["error"]] if "error" in row else []
    raise_unusable(errors, "the column `error`")


def say_written(output: Path, contents: str, verdicts: Mapping[str, int]) -> None:
    """Says what a file holds, with the number of images that got each verdict."""
    counts = ", ".join(f"{count:,} {verdict}" for verdict, count in sorted(verdicts.items()) if verdict)
    say(f"Wrote {output}: {contents}." + f" Verdicts: {counts}." * bool(counts), stderr=True)


def raise_unusable(errors: Sequence[object], place: str) -> None:
    """Raises `DataError` if there are any errors, which the output lists under `place`."""
    if errors:
        raise DataError(f"{counted(len(errors), 'image')} could not be used; see {place}. First: {errors[0]}")


def _text(value: object) -> str:
    if isinstance(value, str):
        return escape_cell(value)
    return f"{value:.6g}" if isinstance(value, float) else str(value).lower()


def _line(row: Sequence[str]) -> str:
    text = StringIO()
    csv.writer(text).writerow(row)
    return text.getvalue().removesuffix("\r\n")


@contextmanager
def destination(output: Path | None) -> Iterator[Callable[[str], object]]:
    """Yields a function that writes a line to a file, which appears whole, or else to standard output."""
    if output:
        with replacing(output) as file:
            yield lambda line: file.write(f"{line}\n".encode(errors="backslashreplace"))
            _keep_if_edited(output)
        FeatureCache().fetch(file_sha256(output).hex(), lambda: UNEDITED)
    else:
        shown = printable if sys.stdout.isatty() else str
        yield lambda line: print(shown(line), flush=True)


def _keep_if_edited(table: Path) -> None:
    """An earlier table may hold someone's corrections, unless the cache knows it just as it was written."""
    if (
        table.exists()
        and table.stat().st_size
        and FeatureCache(writable=False).fetch(file_sha256(table).hex(), bytes) != UNEDITED
    ):
        copy = keep_earlier(table, table.read_bytes())
        say(f"Note: {table} may have been edited, so it is kept as {copy}.", stderr=True, style="yellow")
