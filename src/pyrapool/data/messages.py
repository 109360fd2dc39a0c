"""Wording and checks that the readers share."""

import errno
import os
import shlex
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from hashlib import file_digest
from io import BufferedReader, BytesIO, TextIOWrapper
from pathlib import Path
from subprocess import list2cmdline
from typing import TypeAlias

from pyrapool.core.errors import DataError

Notify: TypeAlias = Callable[[str], None]

PROBLEMS_SHOWN = 200
EXAMPLES_SHOWN = 3


def list_problems(heading: str, problems: Iterable[object]) -> str:
    """`heading`, then a problem a line, each once, so that a user can mend them all in one go."""
    lines = list(dict.fromkeys(map(str, problems)))
    if len(lines) > PROBLEMS_SHOWN:
        lines[PROBLEMS_SHOWN:] = [f"... and {len(lines) - PROBLEMS_SHOWN:,} more"]
    return "\n  ".join([heading, *lines])


def examples(names: Iterable[object]) -> str:
    """The first few of `names`, and how many more there are."""
    distinct = list(dict.fromkeys(map(str, names)))
    more = len(distinct) - EXAMPLES_SHOWN
    return ", ".join(distinct[:EXAMPLES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {plural or noun + 's'}"


def command_line(words: Iterable[object]) -> str:
    """Joins the words of a command, quoted as this system's shell needs them."""
    return (list2cmdline if os.name == "nt" else shlex.join)(list(map(str, words)))


def check_bytes(path: Path, size: int, limit: int) -> None:
    if size > limit:
        raise DataError(
            f"{path}: holds more than the limit of {limit // 2**20:,} MiB. Split it into smaller files."
        )


def open_regular(path: Path) -> BufferedReader:
    """Opens a file to read, but not a pipe or a device, which could make the reader wait for ever."""
    mode = path.stat().st_mode
    if not stat.S_ISREG(mode) and not stat.S_ISDIR(mode):
        raise OSError(errno.EINVAL, "A pipe or device, not a file", str(path))
    return path.open("rb")


def read_bytes(path: Path, limit: int) -> bytes:
    """Gives the content of a file of at most `limit` bytes, or raises `DataError`."""
    with reading(path), open_regular(path) as file:
        check_bytes(path, path.stat().st_size, limit)
        return file.read()


def read_text(path: Path, limit: int, save_as: str = "UTF-8") -> str:
    """Does what `read_bytes` does for UTF-8 text, with any byte-order mark and any kind of line end."""
    try:
        return TextIOWrapper(BytesIO(read_bytes(path, limit)), "utf-8-sig").read()
    except UnicodeDecodeError:
        raise DataError(f"{path}: not UTF-8 text. Save it as {save_as}.") from None


def file_sha256(path: Path) -> bytes:
    """Hashes a file's content, without holding it in memory."""
    with open_regular(path) as file:
        return file_digest(file, "sha256").digest()


@contextmanager
def naming(place: object) -> Iterator[None]:
    """Puts `place`, such as a file or a row, in front of the message of a `DataError` from the block."""
    try:
        yield
    except DataError as error:
        raise DataError(f"{place}: {error}") from error.__cause__


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Words a failure to open or list anything at or under `path`."""
    try:
        yield
    except OSError as error:
        cause = (error.strerror or str(error)).lower()
        raise DataError(f"{error.filename or path}: {cause}. Check the path and its permissions.") from None
    except ValueError as error:
        if isinstance(error, DataError) or "\0" not in str(path):
            raise
        raise DataError(f"{str(path)!r}: a path cannot hold a NUL character. Type it again.") from None
