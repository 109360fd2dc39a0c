"""How work is carried out, as opposed to what it computes."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import copy_context
from dataclasses import dataclass, field, replace
from numbers import Integral
from operator import length_hint
from typing import Protocol, TypeVar
from warnings import warn
from zlib import crc32

import numpy as np
from joblib import cpu_count

from pyrapool.core.cancellation import Cancellation, Cancelled, check_cancelled
from pyrapool.core.errors import Notice, SettingsError
from pyrapool.core.threads import one_thread
from pyrapool.core.wording import for_reader

Item = TypeVar("Item")
Result = TypeVar("Result")
Shared = TypeVar("Shared")

# Items in hand for each thread: enough to keep it busy, and few enough for flat memory.
AHEAD = 4
# Seconds between checks for cancellation while a result is awaited. Windows sees Ctrl-C only then.
POLL_SECONDS = 0.1


class Progress:
    """Hears how the work is going. This one shows no progress, and raises notices as warnings."""

    @contextmanager
    def task(self, description: str, total: int | None) -> Iterator[Callable[[], None]]:
        """Yields a function to call once per finished step. `total` is `None` if it is not known."""
        yield lambda: None

    def notice(self, message: str) -> None:
        warn(for_reader(message), Notice, stacklevel=2)

    def inform(self, message: str) -> None:
        """Something that training chose, and that needs no action."""

    def detail(self, message: str) -> None:
        """Something about the method's workings, for someone who has asked."""

    def curves(self, history: dict[str, list[float]]) -> None:
        """Called after each epoch of a network's training, with every named figure so far."""


class Cache(Protocol):
    """Keeps results between jobs."""

    def fetch(self, key: str, compute: Callable[[], bytes]) -> bytes:
        """Gives what `compute` gave before under `key`, or else calls it."""
        ...

    def on_this_machine(self) -> "Cache":
        """Gives the cache that a cluster's worker should use in place of this one, which it was sent."""
        ...


class NoCache:
    """Keeps nothing."""

    def fetch(self, key: str, compute: Callable[[], bytes]) -> bytes:
        return compute()

    def on_this_machine(self) -> Cache:
        return self


class Cluster(Protocol):
    """Other machines, on which `Run.spread` does its work."""

    def map(
        self,
        function: Callable[[Shared, Item, "Run"], Result],
        shared: Shared,
        items: Iterable[Item],
        run: "Run",
    ) -> Iterator[Result]: ...


@dataclass(frozen=True)
class Run:
    """The resources of a job, and a parallel `map` that uses them.

    Attributes:
        seed: the root of every random stream.
        threads: how many items are worked on at once. At 0, it is every core that this process may use,
            under affinity and container limits.
        device: where networks run: "auto", "cpu", "cuda" or "cuda:N".
        progress: hears of progress and notices.
        cache: keeps the backbone's features between jobs.
        cluster: other machines for `spread`.
        each: how many threads the work on one image may use.
        cancellation: set by `cancel`. Copies made by `dataclasses.replace` share it.
    """

    seed: int = 0
    threads: int = 0
    device: str = "auto"
    progress: Progress = field(default_factory=Progress)
    cache: Cache = field(default_factory=NoCache)
    cluster: Cluster | None = None
    each: int = 1
    cancellation: Cancellation = field(default_factory=Cancellation)

    def __post_init__(self) -> None:
        for name, value in (("seed", self.seed), ("threads", self.threads)):
            if not isinstance(value, Integral) or value < 0:
                raise SettingsError(f"Bad value {value!r} for '{name}'. Give a whole number from 0.")
        object.__setattr__(self, "threads", self.threads or cpu_count())

    def random(self, purpose: str, index: int = 0) -> np.random.Generator:
        """A stream of its own per purpose and item, so that no draw depends on the order of the work."""
        return np.random.default_rng([self.seed, crc32(purpose.encode()), index])

    def cancel(self) -> None:
        """Stops this run's work, now and later, at its next `check_cancelled`. Any thread may call it."""
        self.cancellation.set()

    def check_cancelled(self) -> None:
        """Raises `Cancelled` if the calling work is no longer wanted. Long work calls it between steps.

        That is so after `cancel`, and inside any `map` that was closed, was interrupted or has failed.
        """
        if self.cancellation.is_set:
            raise Cancelled
        check_cancelled()

    def map(
        self, function: Callable[[Item], Result], items: Iterable[Item], description: str | None = None
    ) -> Iterator[Result]:
        """Yields `function` of each item, in order, computing several at once on threads.

        Args:
            function: is called under `one_thread`.
            items: any iterable, even an endless one. It is advanced on the reader's thread, at most
                `AHEAD` items a thread ahead of the reader, so no result is yielded while it blocks.
            description: the name under which progress is shown. Without one, none is.

        If the reader closes the iterator or is interrupted, or an item fails, the work in flight is
        cancelled and waited for. The run itself stays usable.
        """
        progress = self.progress if description else Progress()
        abandoned = Cancellation()

        def work(item: Item) -> Result:
            with self.cancellation.watching(), abandoned.watching():
                check_cancelled()
                return function(item)

        with progress.task(description or "", length_hint(items) or None) as advance, one_thread() as limit:
            pool = ThreadPoolExecutor(self.threads, initializer=limit)
            try:
                futures = (pool.submit(copy_context().run, work, item) for item in items)
                for future in _read_ahead(futures, AHEAD * self.threads):
                    while not wait([future], POLL_SECONDS).done:
                        self.check_cancelled()
                    self.check_cancelled()
                    yield future.result()
                    advance()
            finally:
                abandoned.set()
                pool.shutdown(cancel_futures=True)

    def spread(
        self,
        function: Callable[[Shared, Item, "Run"], Result],
        shared: Shared,
        items: Iterable[Item],
        description: str,
    ) -> Iterator[Result]:
        """Yields `function(shared, item, run)` for each item, like `map`, but on the cluster if there is one.

        Each worker is sent `shared` once. With fewer items than threads, `run.each` shares out the rest.
        """
        count = length_hint(items) or None
        if self.cluster is None:
            inner = replace(self, each=max(1, self.threads // (count or self.threads)))
            yield from self.map(lambda item: function(shared, item, inner), items, description)
            return
        with self.progress.task(description, count) as advance:
            for result in self.cluster.map(function, shared, items, self):
                yield result
                advance()


def _read_ahead(futures: Iterator[Future[Result]], most: int) -> Iterator[Future[Result]]:
    """Yields `futures` in order: each once it is done, or once `most` later ones have been started.

    If the source fails, as a damaged video does midway, all that it gave before is yielded first.
    """
    ahead: deque[Future[Result]] = deque()
    try:
        for future in futures:
            ahead.append(future)
            while ahead and (len(ahead) > most or ahead[0].done()):
                yield ahead.popleft()
    except Exception:
        yield from ahead
        raise
    yield from ahead
