"""Judges the images that arrive in a folder. No fault of an image or of the folder stops it."""

import time
from collections.abc import Callable, Iterable, Iterator
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

from pyrapool.core.errors import OutputError, SettingsError
from pyrapool.core.reasons import VERDICTS
from pyrapool.core.run import Run
from pyrapool.data.messages import counted, reading
from pyrapool.deploy.live_model import LiveModel, Loaded
from pyrapool.inference.prediction import LACKS_REGION
from pyrapool.station.inbox import Arrival, Inbox
from pyrapool.station.journal import ID
from pyrapool.station.judging import Conditions, History, Judged, judge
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


class Options(NamedTuple):
    """How a folder is watched.

    Attributes:
        settle: the seconds for which a file must stay as it is before it is judged.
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
    """What became of one file, how many seconds that took, and its bytes if they are to be copied."""

    judged: Judged
    seconds: float
    content: bytes | None


class Watcher:
    """Turns the files of a folder into lines. Call `step` again and again, and sleep for `pause` between.

    Args:
        live: the model.
        folder: as the user typed it.
        options: the waits, and what to write.
        run: supplies the threads, and hears the notices.
        earlier: the lines of earlier runs.
        clock: gives the time in seconds.
    """

    def __init__(
        self,
        live: LiveModel,
        folder: Path,
        options: Options,
        run: Run,
        earlier: Iterable[dict[str, Any]] = (),
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        with reading(folder):
            next(folder.iterdir(), None)
        if options.sort_into:
            _check_sorting(options.sort_into, folder, live.current)
        if why := live.current.model.why_no_verdict:
            run.progress.notice(why)
        if live.current.model.needs_region:
            run.progress.notice(LACKS_REGION)
        self.inbox = Inbox(folder, options.settle, options.patience, clock)
        self._live, self._options, self._run, self._clock = live, options, run, clock
        self._started, self._batch_size = clock(), run.threads
        self._listed, self._listing_seconds = -float("inf"), (0.0, 0.0)
        self._history, self._conditions = History(run.progress), Conditions(run.progress)
        self._suffixes: set[str] = set()
        self._poll()
        for line in earlier:
            self.inbox.recall(line[ID])
            self._history.recall([line])

    @property
    def pause(self) -> float:
        """The seconds until there may be more to do."""
        self.inbox.read_ahead()
        return 0 if self._next_due() else POLL_SECONDS

    def step(self) -> Iterator[dict[str, Any]]:
        """Lists the folder and judges one batch of its files. Yields each line as soon as its turn comes."""
        loaded = self._live.current
        self.inbox.planes = loaded.model.view.planes
        self._poll()
        started = self._clock()
        if batch := self.inbox.due(self._batch_size):
            outcomes = self._run.spread(self._judge, loaded, batch, "Judging")
            for outcome, arrival in zip(outcomes, batch, strict=True):
                if outcome is not None:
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
        share = LISTING_SHARE_BUSY if self._next_due() else LISTING_SHARE_IDLE
        # The quicker of the last two counts, so that one stall of a share does not put off the next listing.
        if now - self._listed >= min(self._listing_seconds) / share:
            self.inbox.poll()
            self._listed, self._listing_seconds = now, (self._listing_seconds[1], self._clock() - now)

    def _next_due(self) -> Arrival | None:
        return next(self.inbox.settled(), None)

    def _judge(self, loaded: Loaded, arrival: Arrival, run: Run) -> Outcome | None:
        """Returns `None` if the file's writer may not have finished."""
        started = time.perf_counter()
        if (frame := self.inbox.frame(arrival)) is None:
            return None
        content = frame.original if self._options.sort_into and isinstance(frame.original, bytes) else None
        return Outcome(judge(frame, loaded, run), round(time.perf_counter() - started, 4), content)

    def _lines(self) -> Iterator[dict[str, Any]]:
        for arrival in self.inbox.release():
            judged, seconds, content = arrival.outcome
            line = {
                ID: arrival.file_id,
                **self._history.line(judged, self._options.scores),
                "seconds": seconds,
            }
            try:
                if self._options.sort_into and content is not None:
                    _copy(content, self._options.sort_into / line["verdict"] / arrival.version.name)
                    self._conditions.set("copies", None, "Images are copied again.")
            except OutputError as error:
                self._conditions.set("copies", f"{error} Images are judged, but not copied.")
            yield line

    def _report(self) -> None:
        inbox, now = self.inbox, self._clock()
        self._conditions.set(
            "listing", inbox.problem and f"{inbox.problem} Trying again.", "It can be listed again."
        )

        waited = now - first.changed if (first := self._next_due()) else 0
        # Once behind, it stays so until it has caught up, which keeps the notices few.
        behind = waited > (0 if "behind" in self._conditions.current else inbox.patience) + BEHIND_SECONDS
        waiting = (
            f"Falling behind: {counted(len(inbox.queue), 'image')} waiting, for up to {waited:.0f} seconds."
        )
        self._conditions.set("behind", waiting if behind else None, "Caught up.")

        quiet = now - (self._started if inbox.last_arrival is None else inbox.last_arrival)
        silent = f"No image has come for {quiet:.0f} seconds. Check the camera."
        self._conditions.set(
            "silent", silent if 0 < self._options.silence <= quiet else None, "Images are coming again."
        )

        for suffix, name in inbox.other_file.items():
            if suffix not in self._suffixes and len(self._suffixes) < SUFFIXES_NAMED:
                self._suffixes.add(suffix)
                self._run.progress.inform(
                    f"Passing over files such as {name}, which are not named as images."
                )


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


def _copy(content: bytes, path: Path) -> None:
    """Writes a whole copy or none, and replaces nothing. A name that is taken gets a hash of the content."""
    with refusing_failure(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists() and path.read_bytes() != content:
            path = path.with_stem(f"{path.stem}-{sha256(content).hexdigest()[:16]}")
        if not path.exists():
            write_atomically(path, content)
