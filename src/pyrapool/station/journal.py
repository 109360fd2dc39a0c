"""The log of `watch`: a line of JSON for each image, from which a later run knows what has been judged."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from pyrapool.core.run import Progress
from pyrapool.storage.atomic import check_destination, refusing_failure
from pyrapool.storage.locking import sole_writer

# The key that identifies an image's file. Every line starts with it.
ID = "file_id"
START = f'{{"{ID}": "'.encode()


class Journal:
    """An open log. `open_journal` makes one."""

    def __init__(self, path: Path, file: BinaryIO, progress: Progress) -> None:
        self._path, self._file, self._progress = path, file, progress

    def lines(self) -> Iterator[dict[str, Any]]:
        """Yields the lines that it holds."""
        damaged = []
        with self._path.open("rb") as file:
            for number, line in enumerate(file, 1):
                if (found := parse_line(line, ID)) is not None:
                    yield found
                elif line.strip():
                    damaged.append(number)
        if damaged:
            self._progress.notice(
                f"{self._path}: {len(damaged):,} of its lines are damaged, first line {damaged[0]:,}. "
                "Their images are judged again if they are still there."
            )

    def append(self, line: str) -> None:
        """Hands a line to the operating system, so that it outlives this process."""
        with refusing_failure(self._path):
            self._file.write(f"{line}\n".encode())
            self._file.flush()

    def sync(self) -> None:
        """Waits until the lines are on the disk, so that they outlive a power cut."""
        with refusing_failure(self._path):
            os.fsync(self._file.fileno())


@contextmanager
def open_journal(path: Path, progress: Progress) -> Iterator[Journal]:
    """Opens a new or an earlier log for appending, and removes a last line that was cut short.

    Raises:
        OutputError: the file is something else, cannot be written, or is in use by another run.
    """
    check_destination(path, "a log of `watch`", lambda start: START.startswith(start[: len(START)]))
    with sole_writer(path):
        with refusing_failure(path):
            file = path.open("ab+")
            _mend_end(file)
        with file:
            yield Journal(path, file, progress)


def _mend_end(file: BinaryIO) -> None:
    size = file.seek(0, os.SEEK_END)
    file.seek(max(size - 2**20, 0))
    last = file.read().rpartition(b"\n")[2]
    if parse_line(last, ID) is not None:
        file.write(b"\n")
    elif last:
        file.truncate(size - len(last))


def parse_line(line: bytes, key: str) -> dict[str, Any] | None:
    """Returns a line of a log, or `None` unless it is a JSON object with text under `key`."""
    try:
        found = json.loads(line)
        return found if isinstance(found[key], str) else None
    except (ValueError, LookupError, TypeError):
        return None
