"""`Run.spread` on the workers of a Dask cluster, which must see the images at the same paths."""

import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from pyrapool.core.errors import SettingsError
from pyrapool.core.extras import require_extra
from pyrapool.core.run import AHEAD, Cache, Run
from pyrapool.core.sample import Sample
from pyrapool.core.threads import one_thread

# Items a task, which spreads Dask's overhead.
BATCH = 4
# How long to wait for the scheduler, or for a worker when there is none.
PATIENCE_SECONDS = 30
# Seconds between checks, while a result is awaited, for cancellation and for the loss of every worker.
POLL_SECONDS = 1


@dataclass(frozen=True)
class DaskCluster:
    """The cluster whose scheduler listens at `address`, such as "tcp://host:8786"."""

    address: str

    def map(
        self, function: Callable[[Any, Any, Run], Any], shared: Any, items: Iterable[Any], run: Run
    ) -> Iterator[Any]:
        """Yields `function(shared, item, run)` for each item, in order, even if workers are lost."""
        require_extra("dask", "distributed")
        from distributed import Client, KilledWorker

        try:
            client = Client(self.address, timeout=PATIENCE_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise SettingsError(
                f"No Dask scheduler answers at '{self.address}' ({error}). Check the address."
            ) from None
        with client:
            self._require_worker(client)
            job = _share(client, _Job(function, shared, run.seed, run.device, run.cache))
            waiting, ahead = map(_with_absolute_path, items), deque[Any]()
            most = AHEAD * max(1, sum(client.nthreads().values()))
            try:
                while (batch := list(islice(waiting, BATCH))) or ahead:
                    if batch:
                        ahead.append(client.submit(_work, job, _Opaque(batch), pure=False))
                    if not batch or len(ahead) >= most:
                        yield from self._result(client, ahead.popleft(), run)
            except (KilledWorker, CancelledError) as error:
                raise SettingsError(
                    f"The cluster's workers stopped ({error}). Give them more memory, and run again."
                ) from None

    def _require_worker(self, client: Any) -> None:
        try:
            client.wait_for_workers(1, timeout=PATIENCE_SECONDS)
        except TimeoutError:
            raise SettingsError(
                f"The scheduler at '{self.address}' has no workers. Start one with `dask worker`."
            ) from None

    def _result(self, client: Any, future: Any, run: Run) -> list[Any]:
        while True:
            run.check_cancelled()
            with suppress(TimeoutError):
                future.exception(POLL_SECONDS)
            if future.done():
                return future.result()
            self._require_worker(client)


@dataclass(frozen=True)
class _Job:
    """What every task of one map needs."""

    function: Callable[[Any, Any, Run], Any]
    shared: Any
    seed: int
    device: str
    cache: Cache

    @cached_property
    def run(self) -> Run:
        return Run(self.seed, 1, self.device, cache=self.cache.on_this_machine())

    def __getstate__(self) -> dict[str, Any]:
        """Leaves out `run`: workers copy the job from each other, and each needs its own machine's cache."""
        return {name: value for name, value in vars(self).items() if name != "run"}


class _Opaque:
    """Keeps Dask from searching a value for tasks."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _share(client: Any, job: _Job) -> Any:
    """Gives a future of `job` that outlives any worker.

    Scattered data is lost with its last copy, and Dask's memory manager drops all copies but one as soon as
    they are idle. The result of a task can be computed again, since the scheduler keeps the task.
    """
    import cloudpickle
    import dask

    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
        return client.submit(_unpack, _Opaque(cloudpickle.dumps(job)), pure=False)


def _unpack(job: _Opaque) -> _Job:
    return pickle.loads(job.value)


def _work(job: _Job, batch: _Opaque) -> list[Any]:
    with one_thread():
        return [job.function(job.shared, item, job.run) for item in batch.value]


def _with_absolute_path(item: Any) -> Any:
    """Makes the path of a sample, or of those in a tuple, absolute. A worker has its own working folder."""
    if isinstance(item, tuple):
        return getattr(item, "_make", tuple)(map(_with_absolute_path, item))
    if isinstance(item, Sample) and isinstance(item.source, Path):
        return replace(item, source=item.source.absolute(), name=str(item))
    return item
