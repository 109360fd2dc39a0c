"""Judges the images that arrive in a folder. No fault of an image or of the folder stops it."""

import time
from collections.abc import Callable, Iterable, Iterator
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

from pyrapool.core.cancellation import Cancelled
from pyrapool.core.errors import DataError, OutputError, SettingsError
from pyrapool.core.reasons import VERDICTS
from pyrapool.core.run import Run
from pyrapool.core.sample import Decoded, Planes, Sample
from pyrapool.data.decoding import decode_file
from pyrapool.data.messages import counted, open_regular, reading
from pyrapool.deploy.inbox import Arrival, Inbox, Version
from pyrapool.deploy.journal import ID
from pyrapool.deploy.live_model import LiveModel, Loaded
from pyrapool.inference.drift_monitor import DriftMonitor
from pyrapool.inference.model import Model
from pyrapool.inference.prediction import LACKS_REGION, Prediction
from pyrapool.inference.rows import failure, json_row, timestamp
from pyrapool.inference.verdicts import why_no_verdict
from pyrapool.storage.atomic import make_folder, refusing_failure, write_atomically

# The shortest pause between two listings of the folder, in seconds.
POLL_SECONDS = 0.05
# The most of the time that listing a large folder may take, while images are waiting and while none is.
LISTING_SHARE_BUSY, LISTING_SHARE_IDLE = 0.03, 0.25
# A batch is about this many seconds of work. Between batches, the folder is listed and the model renewed.
BATCH_SECONDS = 2.0
# It is falling behind if an image has waited this many seconds longer than an unfinished file may.
BEHIND_SECONDS = 5.0
# Of how many suffixes a file that is no image is named.
SUFFIXES_NAMED = 10

PNG_START, PNG_END = b"\x89PNG", b"IEND\xaeB`\x82"


class Options(NamedTuple):
    """How a folder is watched.

    Attributes:
        settle: the seconds for which a file must stay as it is before it is read.
        patience: the seconds for which it may then stay unreadable before its verdict is review.
        silence: the seconds without an image after which that is said; 0 for never.
        scores: whether a line has each class's probability.
        sort_into: the folder for a copy of each image, in a subfolder named after its verdict.
    """

    settle: float = 0.25
    patience: float = 5.0
    silence: float = 60.0
    scores: bool = False
    sort_into: Path | None = None


class Outcome(NamedTuple):
    """What became of one file.

    Attributes:
        line: all of it that does not depend on its turn.
        model, result: the model that judged it, and what that made of it.
        copy_error: why it has no copy, if it should have one.
    """

    line: dict[str, Any]
    model: Model
    result: Prediction | DataError
    copy_error: str | None


class Watcher:
    """Turns the files of a folder into lines. Call `step` again and again, and sleep for `pause` between.

    Args:
        live: the model.
        folder: as the user typed it.
        options: the waits, and what to write.
        run: supplies the threads, and hears the notices.
        earlier: the `file_id` of each image that an earlier run has judged.
        clock: gives the time in seconds.
    """

    def __init__(
        self,
        live: LiveModel,
        folder: Path,
        options: Options,
        run: Run,
        earlier: Iterable[str] = (),
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        with reading(folder):
            next(folder.iterdir(), None)
        if options.sort_into:
            _check_sorting(options.sort_into, folder, live.current)
        if why := why_no_verdict(live.current.model):
            run.progress.notice(why)
        if live.current.model.needs_region:
            run.progress.notice(LACKS_REGION)
        self.inbox = Inbox(folder, options.settle, options.patience, earlier)
        self._live, self._options, self._run, self._clock = live, options, run, clock
        self._started, self._batch_size = clock(), run.threads
        self._listed, self._listing_seconds = -float("inf"), (0.0, 0.0)
        self._drift = DriftMonitor(run.progress)
        self._conditions: set[str] = set()
        self._suffixes: set[str] = set()

    @property
    def pause(self) -> float:
        """The seconds until there may be more to do."""
        return 0 if self.inbox.due(self._clock(), 1) else POLL_SECONDS

    def step(self) -> Iterator[dict[str, Any]]:
        """Lists the folder and judges one batch of its files. Yields each line as soon as its turn comes."""
        self._poll()
        started = self._clock()
        if batch := self.inbox.due(started, self._batch_size):
            outcomes = self._run.spread(self._judge, (self._live.current, started), batch, "Judging")
            for outcome, arrival in zip(outcomes, batch, strict=True):
                if outcome is None:
                    self.inbox.defer(arrival, self._clock())
                else:
                    self.inbox.conclude(arrival, outcome)
                    yield from self._lines()
            fitting = len(batch) * BATCH_SECONDS / max(self._clock() - started, 1e-3)
            self._batch_size = (
                max(1, int(min(fitting, 4 * len(batch))) // self._run.threads) * self._run.threads
            )
        yield from self._lines()
        self._report()

    def _poll(self) -> None:
        now = self._clock()
        share = LISTING_SHARE_BUSY if self.inbox.due(now, 1) else LISTING_SHARE_IDLE
        # The quicker of the last two counts, so that one stall of a share does not put off the next listing.
        if now - self._listed >= min(self._listing_seconds) / share:
            self.inbox.poll(self._clock)
            self._listed, self._listing_seconds = now, (self._listing_seconds[1], self._clock() - now)

    def _lines(self) -> Iterator[dict[str, Any]]:
        for arrival in self.inbox.release(self._clock()):
            line, model, result, copy_error = arrival.outcome
            self._condition("copies", copy_error and f"{copy_error} Images are judged, but not copied.")
            drift = self._drift.add(model, Sample(Path(line["path"])), result)
            yield line | {"drift": drift, "time": timestamp()}

    def _judge(self, shared: tuple[Loaded, float], arrival: Arrival, run: Run) -> Outcome | None:
        """Returns `None` if the file's writer may not have finished."""
        (model, checksum), now = shared
        started, path = time.perf_counter(), self.inbox.folder / arrival.version.name
        last_try = now - arrival.changed >= self._options.patience
        content, image = _read(path, model.view.planes, keep=self._options.sort_into is not None)
        status = self.inbox.status(arrival.version.name)
        if arrival.replaced:
            content, image = None, DataError(f"{path}: another file took its name before it was judged.")
        elif status is None:
            if not last_try or arrival.failed is None:  # It may have been renamed, or the share may return.
                return None
            content, image = None, DataError(f"{path}: vanished or became unreachable before it was judged.")
        elif Version.of(arrival.version.name, status) != arrival.version or (
            not last_try and (isinstance(image, DataError) or _lacks_end(path))
        ):
            return None

        result: Prediction | DataError
        try:
            result = (
                image if isinstance(image, DataError) else model.predict(Sample(image, name=str(path)), run)
            )
        except Cancelled:
            raise
        except Exception as error:
            result = failure(path, error)
        line = {ID: arrival.version.id, **json_row(model, Sample(path), result, self._options.scores)}
        line |= {"model": checksum, "seconds": round(time.perf_counter() - started, 4)}
        try:
            if self._options.sort_into and content is not None:
                _copy(content, self._options.sort_into / line["verdict"] / arrival.version.name)
        except OutputError as error:
            return Outcome(line, model, result, str(error))
        return Outcome(line, model, result, None)

    def _report(self) -> None:
        inbox, now = self.inbox, self._clock()
        self._condition(
            "listing", inbox.problem and f"{inbox.problem} Trying again.", "It can be listed again."
        )

        waited = max((now - arrival.changed for arrival in inbox.due(now, 1)), default=0)
        # Once behind, it stays so until it has caught up, which keeps the notices few.
        behind = waited > (0 if "behind" in self._conditions else inbox.patience) + BEHIND_SECONDS
        waiting = (
            f"Falling behind: {counted(len(inbox.queue), 'image')} waiting, for up to {waited:.0f} seconds."
        )
        self._condition("behind", waiting if behind else None, "Caught up.")

        quiet = now - (self._started if inbox.last_arrival is None else inbox.last_arrival)
        silent = f"No image has come for {quiet:.0f} seconds. Check the camera."
        self._condition(
            "silent", silent if 0 < self._options.silence <= quiet else None, "Images are coming again."
        )

        for suffix, name in inbox.other_file.items():
            if suffix not in self._suffixes and len(self._suffixes) < SUFFIXES_NAMED:
                self._suffixes.add(suffix)
                self._run.progress.inform(
                    f"Passing over files such as {name}, which are not named as images."
                )

    def _condition(self, name: str, message: str | None, over: str | None = None) -> None:
        """Says `message` when a condition begins, and `over` when it ends, which is when there is none."""
        if message and name not in self._conditions:
            self._conditions.add(name)
            self._run.progress.notice(message)
        elif not message and name in self._conditions:
            self._conditions.remove(name)
            if over:
                self._run.progress.inform(over)


def _check_sorting(destination: Path, folder: Path, loaded: Loaded) -> None:
    if not loaded.model.gives_verdicts:
        raise SettingsError(
            "--sort-into sorts by verdict, and this model gives none. Leave it out, or train with the "
            "default method and a class of good parts (--good)."
        )
    target, source = destination.resolve(), folder.resolve()
    if target.is_relative_to(source) or any(source.is_relative_to(target / name) for name in VERDICTS):
        raise OutputError(
            f"{destination}: the copies would be judged in turn. Sort into a folder outside {folder}."
        )
    make_folder(destination)


def _read(path: Path, planes: Planes, keep: bool) -> tuple[bytes | None, Decoded | DataError]:
    """Returns the file's bytes if they are to be kept, and its image or why it has none."""
    content = None
    try:
        if keep:
            with open_regular(path) as file:
                content = file.read()
        return content, decode_file(path, planes)
    except DataError as error:
        return content, DataError(f"{path}: {error}")
    except (OSError, MemoryError) as error:
        return content, failure(path, error)


def _lacks_end(path: Path) -> bool:
    """Tells whether the file is a PNG without its last chunk. That decodes, and would then change again."""
    try:
        with open_regular(path) as file:
            if file.read(len(PNG_START)) != PNG_START:
                return False
            file.seek(max(file.seek(0, 2) - 2**16, 0))
            return PNG_END not in file.read()
    except OSError:
        return True


def _copy(content: bytes, path: Path) -> None:
    """Writes a whole copy or none, and replaces nothing. A name that is taken gets a hash of the content."""
    with refusing_failure(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists() and path.read_bytes() != content:
            path = path.with_stem(f"{path.stem}-{sha256(content).hexdigest()[:16]}")
        if not path.exists():
            write_atomically(path, content)
