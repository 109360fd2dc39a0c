"""A model that follows its file, for the commands that run for months."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from threading import Event, Thread
from typing import NamedTuple

from pyrapool.core.errors import ModelFileError, PyrapoolError, first_line
from pyrapool.core.run import Progress
from pyrapool.inference.model import Model
from pyrapool.storage.model_file import parse_model, read_model_bytes

# Seconds between two looks at the file.
CHECK_SECONDS = 1.0


class Loaded(NamedTuple):
    """A model, and the SHA-256 of the file that it was read from, in hexadecimal."""

    model: Model
    checksum: str


class LiveModel:
    """Holds the latest usable model that a file has had.

    Args:
        path: the model file.
        progress: hears of each change.
        prepare: is given each model and the bytes of its file before it is used. It may refuse the model by
            raising a `PyrapoolError`.

    Attributes:
        current: it is replaced as a whole, so work that reads it once has a model and that model's checksum.

    Raises:
        ModelFileError: the file is not usable at the start.
    """

    def __init__(
        self, path: Path, progress: Progress, prepare: Callable[[Loaded, bytes], None] = lambda *_: None
    ) -> None:
        self._path, self._progress, self._prepare = path, progress, prepare
        self._seen = self._tried = self._version()
        self.current = self._load()

    def refresh(self) -> None:
        """Takes up a changed file, once two calls in a row have found it the same: a copy takes time.

        A file that is not usable gets one notice, and the earlier model stays.
        """
        earlier, self._seen = self._seen, self._version()
        if self._seen != earlier or self._seen == self._tried:
            return
        self._tried = self._seen
        try:
            loaded = self._load()
            if self.current.model.gives_verdicts and not loaded.model.gives_verdicts:
                raise ModelFileError(
                    f"{self._path}: the new model gives no verdicts. To use it, start again."
                )
        except (PyrapoolError, MemoryError) as error:
            cause = str(error) or f"{self._path}: {first_line(error)}."
            self._progress.notice(f"{cause} The model {self.current.checksum} stays in use.")
            return
        if loaded.checksum != self.current.checksum:
            self.current = loaded
            self._progress.inform(f"{self._path} has changed. The model is now {loaded.checksum}.")

    @contextmanager
    def following(self) -> Iterator[None]:
        """Refreshes on a thread of its own within the block, so that no image waits for a model to load."""
        ended = Event()

        def follow() -> None:
            while not ended.wait(CHECK_SECONDS):
                self.refresh()

        thread = Thread(target=follow)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()

    def _load(self) -> Loaded:
        content = read_model_bytes(self._path)
        loaded = Loaded(parse_model(content, self._path), sha256(content).hexdigest())
        self._prepare(loaded, content)
        return loaded

    def _version(self) -> tuple[int, ...] | None:
        try:
            status = self._path.stat()
        except (OSError, ValueError):
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
