"""A thread on which an asyncio loop has blocking work done."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from threading import Thread
from typing import Any, TypeVar

from pyrapool.core.cancellation import Cancellation, check_cancelled
from pyrapool.core.threads import one_thread

Result = TypeVar("Result")


class Worker:
    """Does jobs in their order. Unlike an executor's, its thread does not hold up the exit if it hangs."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[tuple[Callable[[], Any], Cancellation, Future[Any]] | None] = SimpleQueue()
        self._since: float | None = None
        Thread(target=self._work, daemon=True).start()

    @property
    def busy_seconds(self) -> float:
        """For how long it has been at its present job."""
        return 0 if (since := self._since) is None else time.monotonic() - since

    @property
    def waiting(self) -> int:
        """How many jobs it has not begun."""
        return self._jobs.qsize()

    def run(self, job: Callable[[], Result], wanted: Cancellation | None = None) -> asyncio.Future[Result]:
        """Queues a job, which raises `Cancelled` at its next check once `wanted` is set."""
        future: Future[Result] = Future()
        self._jobs.put((job, wanted or Cancellation(), future))
        return asyncio.wrap_future(future)

    def stop(self) -> None:
        """Ends the thread after the jobs that it has."""
        self._jobs.put(None)

    def _work(self) -> None:
        with one_thread():
            for job, wanted, future in iter(self._jobs.get, None):
                if future.set_running_or_notify_cancel():
                    self._since = time.monotonic()
                    try:
                        with wanted.watching():
                            check_cancelled()
                            future.set_result(job())
                    except Exception as error:
                        future.set_exception(error)
                    self._since = None
