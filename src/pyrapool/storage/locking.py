"""Keeps two writers of one file from losing each other's work."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from pyrapool.core.errors import OutputError
from pyrapool.data.messages import file_sha256
from pyrapool.storage.atomic import check_folder, refusing_failure


@contextmanager
def sole_writer(path: Path) -> Iterator[None]:
    """Makes this thread the only writer of `path` within the block. Blocks may be nested.

    The lock is the operating system's, on a hidden file beside `path`, so it ends with a process that is
    killed. Readers take no lock, since files are replaced atomically.

    Raises:
        OutputError: another thread or process is in such a block, or the folder cannot be written.
    """
    check_folder(path)  # filelock would create a missing one.
    target = Path(os.path.realpath(path))
    lock = FileLock(target.parent / f".{target.name}.lock", blocking=False, is_singleton=True)
    with refusing_failure(path):
        try:
            lock.acquire()
        except Timeout:
            raise OutputError(
                f"{path}: another run is writing it, and one would lose the other's work. "
                "Run this again when that one has ended."
            ) from None
    try:
        yield
    finally:
        if lock.lock_counter == 1:
            # Safe while held: filelock discards a lock on a deleted file. Windows deletes it on release.
            with suppress(OSError):
                Path(lock.lock_file).unlink()
        lock.release()


def checksum(path: Path) -> str:
    """Returns a file's SHA-256 as `sha256sum` prints it; nothing if it cannot be read."""
    try:
        return file_sha256(path).hex()
    except (OSError, ValueError):
        return ""
