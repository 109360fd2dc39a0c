"""Writes that leave the old file or the new one, never a part of either."""

import os
import secrets
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import BinaryIO

from pyrapool.core.errors import OutputError

# Windows replaces no file that a reader holds open. It is tried this often, with these seconds between.
REPLACE_TRIES, REPLACE_PAUSE = 50, 0.1


def check_destination(path: Path, kind: str, is_own: Callable[[bytes], bool]) -> None:
    """Refuses, before the work, a path that cannot be written or that holds some other file of the user's.

    `is_own` tells from a file's first bytes whether it is of this `kind`, and so may be replaced.
    """
    check_folder(path)
    with refusing_failure(path):
        try:
            path.stat()
        except FileNotFoundError:
            return
        if not path.is_file():
            raise OutputError(f"{path}: a folder or device, not a file. Give a file name.")
        with path.open("rb+") as file:
            start = file.read(1024)
        if start and not is_own(start):
            raise OutputError(f"{path}: exists and is not {kind}, so it is left alone. Give another name.")


def check_folder(path: Path) -> None:
    """Refuses a path beside which no file can be created."""
    with _drafting(path) as draft:
        draft.touch()


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Yields a file that takes the place of `path` when the block ends well. A link is written through."""
    with _drafting(path) as draft:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, draft)
        for _ in range(REPLACE_TRIES):
            with suppress(PermissionError):
                draft.replace(path.resolve())
                return
            time.sleep(REPLACE_PAUSE)
        kept = write_beside_others(path.with_stem(f"{path.stem}-new"), draft.read_bytes())
        raise OutputError(
            f"{path}: cannot be replaced, as when another program holds it open. The new one is saved as "
            f"{kept}. Close that program, and rename it."
        )


def write_atomically(path: Path, data: bytes) -> None:
    """Writes `data` to `path`, which keeps its earlier content if that fails."""
    with replacing(path) as file:
        file.write(data)


def keep_earlier(path: Path, data: bytes) -> Path:
    """Keeps what `path` held before as `name-earlier`, and returns where."""
    return write_beside_others(path.with_stem(f"{path.stem}-earlier"), data)


def write_beside_others(path: Path, data: bytes) -> Path:
    """Writes to `path`, or to `name-2`, `name-3`... if that holds something else. Replaces nothing."""
    for number in count(1):
        free = path.with_stem(f"{path.stem}-{number}") if number > 1 else path
        with refusing_failure(free):
            try:
                file = free.open("xb")
            except FileExistsError:
                if free.is_file() and free.stat().st_size == len(data) and free.read_bytes() == data:
                    break
                continue
            try:
                with file:
                    file.write(data)
            except BaseException:
                free.unlink()
                raise
            break
    return free


def make_folder(folder: Path) -> None:
    """Creates `folder` and its parents if need be, and refuses one that cannot be written."""
    with _drafting(folder, inside=True) as draft:
        folder.mkdir(parents=True, exist_ok=True)
        draft.touch()


@contextmanager
def refusing_failure(path: Path) -> Iterator[None]:
    """Turns the operating system's errors within the block into an `OutputError` that names `path`."""
    try:
        yield
    except OSError as error:
        raise OutputError(
            f"{path}: cannot be written: {error.strerror or error}. "
            "Choose a place that exists, is writable and has room."
        ) from None


@contextmanager
def _drafting(path: Path, inside: bool = False) -> Iterator[Path]:
    """Yields a free name beside `path`, or inside it, and deletes whatever is left under that name."""
    target = Path(os.path.realpath(path))  # `Path.resolve` raises RuntimeError on a link that loops.
    draft = (target if inside else target.parent) / f".{secrets.token_hex(8)}.tmp"
    with refusing_failure(path):
        try:
            yield draft
        finally:
            draft.unlink(missing_ok=True)
