"""Limits on the thread pools of BLAS and OpenMP, which hold while calls overlap; and a helper thread."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import lru_cache
from threading import RLock, get_ident, local
from typing import Any

from threadpoolctl import LibController, OpenBLASController, ThreadpoolController

# Does what the built-in `map` does with one iterable, perhaps on several threads.
Mapper = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]

# A library's file, and the thread that its limit belongs to; `None` if the limit is the whole process's.
_Limit = tuple[str, int | None]

# Reentrant, since the garbage collector may close a suspended `Run.map` at any point.
_lock = RLock()
_holders: Counter[_Limit] = Counter()
_original: dict[_Limit, int] = {}


class _Intent(local):
    """Whether the calling thread means to hold PyTorch to itself, so that no inner block may lift that."""

    is_single = False


_intent = _Intent()


@contextmanager
def one_thread() -> Iterator[Callable[[], None]]:
    """Holds BLAS and OpenMP to one thread within the block.

    They round differently as their thread count changes. With all parallel work in `Run.map`, over items
    that do not depend on that count, one seed gives one model on any number of cores.

    Blocks may overlap in any order and on any threads: the last to end restores the original limits.
    Some limits belong to a thread, so the block is given an initializer for the pools that it starts.
    """
    libraries = {_limit_of(library): library for library in _libraries(len(sys.modules))}

    def initializer() -> None:
        _intent.is_single = True
        for (_, thread), library in libraries.items():
            if thread is not None:
                library.set_num_threads(1)

    with _lock:
        _holders.update(libraries.keys())
        for limit, library in libraries.items():
            _original.setdefault(limit, library.num_threads)
        for library in libraries.values():
            library.set_num_threads(1)
        # Otherwise threadpoolctl would let no other thread restore OpenBLAS's limit.
        OpenBLASController.clear_controlling_thread()
    try:
        yield initializer
    finally:
        with _lock:
            for limit, library in libraries.items():
                _holders[limit] -= 1
                if not _holders[limit]:
                    del _holders[limit]
                    library.set_num_threads(_original.pop(limit))
            OpenBLASController.clear_controlling_thread()


@contextmanager
def one_torch_thread() -> Iterator[None]:
    """Holds PyTorch to the calling thread, so that its rounding does not depend on the number of cores.

    Its limit is per thread, so one set by the thread that started a pool does not reach the workers.
    """
    import torch

    before, was_single, _intent.is_single = torch.get_num_threads(), _intent.is_single, True
    if before > 1:
        torch.set_num_threads(1)
    try:
        yield
    finally:
        _intent.is_single = was_single
        if before > 1:
            torch.set_num_threads(before)


@contextmanager
def helper_thread(context: AbstractContextManager[Any], wanted: bool = True) -> Iterator[Mapper]:
    """Yields a `map` that computes its first item on the calling thread, and the others on a second one.

    It is for work of under a millisecond, for which `Run.map` would take too long to start. The second thread
    stays inside `context`, which makes the settings that belong to a thread. If none is `wanted`, the
    built-in `map` is yielded.
    """
    if not wanted:
        yield map
        return

    def mapper(function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        first, *others = items
        futures = [helper.submit(function, item) for item in others]
        return [function(first), *(future.result() for future in futures)]

    with ThreadPoolExecutor(1) as helper:
        entered = ExitStack()
        try:
            helper.submit(entered.enter_context, context).result()
            yield mapper
        finally:
            helper.submit(entered.close)


class _TorchController:
    """PyTorch has an MKL of its own, which threadpoolctl does not see. Its limit is then not OpenMP's."""

    filepath, internal_api = "torch", "mkl"

    @property
    def num_threads(self) -> int:
        # A new thread starts with the limit that any other set last, which may be that of `one_thread`.
        held = [count for (file, _), count in _original.items() if file == self.filepath]
        return 1 if _intent.is_single else max([sys.modules["torch"].get_num_threads(), *held])

    def set_num_threads(self, count: int) -> None:
        sys.modules["torch"].set_num_threads(count)


@lru_cache(maxsize=1)
def _libraries(modules: int) -> list[LibController]:
    """The loaded libraries. Listing them takes milliseconds, so it is repeated only after an import."""
    has_torch = hasattr(sys.modules.get("torch"), "set_num_threads")
    return list(ThreadpoolController().lib_controllers) + [_TorchController()] * has_torch


def _limit_of(library: LibController) -> _Limit:
    """MKL and OpenMP keep a limit for each thread, except Microsoft's OpenMP."""
    on_openmp = "openmp" in (library.internal_api, getattr(library, "threading_layer", None))
    per_thread = library.internal_api == "mkl" or (on_openmp and library.prefix != "vcomp")
    return library.filepath, get_ident() if per_thread else None
