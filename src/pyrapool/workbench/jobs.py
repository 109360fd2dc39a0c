"""Long work on a thread of its own, whose progress the page can ask for."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from secrets import token_hex
from threading import Thread
from typing import Any

from pyrapool.core.cancellation import Cancellation, Cancelled
from pyrapool.core.errors import DataError, PyrapoolError, first_line
from pyrapool.core.run import Progress, Result, Run

# The first results are shown after so many images.
FIRST_BATCH = 400


@dataclass
class Step:
    """A stage of a job, of which `done` parts in `total` are finished. `total` is `None` if not known."""

    description: str
    total: int | None = None
    done: int = 0


class Job(Progress):
    """Runs `work` in the background, with a copy of `run` that reports to this job and stops with it.

    Attributes:
        kind: what the page calls it, such as "train".
        state: "running", and then "done", "cancelled" or "failed".
        error: why it failed.
        notes: the notices of the work.
    """

    def __init__(self, kind: str, work: Callable[[Run], None], run: Run) -> None:
        self.kind, self.state, self.error = kind, "running", ""
        self.notes: list[str] = []
        self._id = token_hex(4)
        self._steps: list[Step] = []
        self._run = replace(run, progress=self, cancellation=Cancellation())
        self._thread = Thread(target=self._carry_out, args=(work,), daemon=True)
        self._thread.start()

    @property
    def is_running(self) -> bool:
        return self.state == "running"

    def cancel(self) -> None:
        """Asks the work to stop, which it does at its next tile or fold."""
        self._run.cancel()

    def wait(self, seconds: float | None = None) -> None:
        """Returns when the job has ended, or after so many seconds."""
        self._thread.join(seconds)

    def status(self) -> dict[str, Any]:
        """Gives the state and the innermost step, in plain JSON values."""
        step = next(reversed(self._steps[:]), Step(""))
        stopping = self._run.cancellation.is_set
        facts = {"id": self._id, "kind": self.kind, "state": self.state, "error": self.error}
        return facts | {"stopping": stopping, **vars(step)}

    @contextmanager
    def task(self, description: str, total: int | None) -> Iterator[Callable[[], None]]:
        self._steps.append(step := Step(description, total))

        def advance() -> None:
            step.done += 1

        try:
            yield advance
        finally:
            self._steps = [other for other in self._steps if other is not step]

    def notice(self, message: str) -> None:
        self.notes.append(message)

    def _carry_out(self, work: Callable[[Run], None]) -> None:
        try:
            with self._run.cancellation.watching():
                work(self._run)
            self.state = "done"
        except Cancelled:
            self.state = "cancelled"
        except PyrapoolError as error:
            self.error, self.state = str(error), "failed"
        except Exception as error:  # Such as too little memory. The labels and the page must outlive it.
            traceback.print_exc()
            self.error = f"{type(error).__name__}: {first_line(error)}. The terminal has the details."
            self.state = "failed"


def results_so_far(
    examine: Callable[[str], Result | DataError], names: list[str], run: Run, description: str
) -> Iterator[dict[str, Result]]:
    """Yields what `examine` has given for ever more of the images, by name, and last for all of them.

    The batches double, so that early results show soon and seldom change. An image that gives an error is
    left out, since its tile on the page says why.
    """
    found, start = {}, 0
    with run.progress.task(description, len(names)) as advance:
        while batch := names[start : max(FIRST_BATCH, 2 * start)]:
            for name, result in zip(batch, run.map(examine, batch), strict=True):
                advance()
                if not isinstance(result, DataError):
                    found[name] = result
            start += len(batch)
            yield dict(found)
