import itertools
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from pyrapool.core.cancellation import Cancelled
from pyrapool.core.errors import SettingsError
from pyrapool.core.run import Run, one_thread


def test_map_keeps_the_order_when_later_items_finish_first():
    second_done = threading.Event()

    def work(item):
        second_done.wait(10) if item == 0 else second_done.set()
        return -item

    assert list(Run(threads=2).map(work, range(30))) == [-item for item in range(30)]


def test_map_does_not_run_far_ahead_of_its_reader():
    started = []
    results = Run(threads=2).map(started.append, range(1000))
    next(results)
    results.close()
    assert len(started) <= 9


def test_random_streams_depend_on_seed_purpose_and_index():
    draws = [
        Run(seed).random(purpose, index).random() for seed in (0, 1) for purpose in "ab" for index in (0, 1)
    ]
    assert len(set(draws)) == 8
    assert Run(0).random("a", 0).random() == draws[0]


@pytest.mark.parametrize("options", [{"seed": -1}, {"seed": 1.5}, {"threads": -2}])
def test_bad_numbers_are_refused(options):
    with pytest.raises(SettingsError, match="whole number"):
        Run(**options)


def test_map_and_spread_take_an_endless_iterator():
    run = Run(threads=2)
    assert list(itertools.islice(run.map(str, itertools.count()), 3)) == ["0", "1", "2"]
    added = run.spread(lambda shared, item, _: shared + item, 10, itertools.count(), "Adding")
    assert list(itertools.islice(added, 3)) == [10, 11, 12]


def test_results_before_a_failure_of_the_source_are_kept():
    failed = threading.Event()

    def frames():
        yield from range(3)
        failed.set()
        raise EOFError

    found = []
    with pytest.raises(EOFError):
        found.extend(Run(threads=2).map(lambda item: failed.wait(10) and item, frames()))
    assert found == [0, 1, 2]


class LongWork:
    """Ten seconds of steps, inside a map of another `Run`, as the tiles of one image are."""

    def __init__(self):
        self.started, self.finished = threading.Event(), False

    def __call__(self, _):
        inner = Run(threads=1)
        list(inner.map(lambda _: self.steps(inner), [0]))

    def steps(self, run):
        self.started.set()
        for _ in range(1000):
            run.check_cancelled()
            time.sleep(0.01)
        self.finished = True

    def once_started(self, action):
        threading.Thread(target=lambda: self.started.wait(10) and action()).start()


def test_cancel_stops_the_work_in_flight():
    run, work = Run(threads=2), LongWork()
    work.once_started(run.cancel)
    with pytest.raises(Cancelled):
        list(run.map(work, range(2)))
    assert not work.finished
    with pytest.raises(Cancelled):
        run.check_cancelled()


def test_ctrl_c_stops_the_work_in_flight_and_leaves_the_run_usable(request):
    # A process that a shell starts in the background inherits an ignored SIGINT.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    run, work = Run(threads=2), LongWork()
    work.once_started(lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        list(run.map(work, range(2)))
    assert not work.finished
    assert list(run.map(abs, [-1])) == [1]


def test_closing_a_map_stops_the_work_in_flight():
    work = LongWork()
    results = Run(threads=2).map(lambda item: work(item) if item else work.started.wait(10), range(2))
    next(results)
    results.close()
    assert not work.finished


def limits():
    # Some builds of OpenCV bring a BLAS without threads.
    return {each["num_threads"] for each in threadpool_info() if each.get("threading_layer") != "disabled"}


@pytest.fixture
def two_threads():
    with threadpool_limits(2):
        yield


def test_overlapping_maps_keep_the_limits_and_restore_them(two_threads):
    first, second = (Run(threads=1).map(abs, range(3)) for _ in range(2))
    next(first), next(second), list(first)
    assert limits() == {1}
    list(second)
    assert limits() == {2}


def test_maps_on_two_threads_keep_the_limits_and_restore_them(two_threads):
    first, second = (Run(threads=1).map(abs, range(3)) for _ in range(2))
    with ThreadPoolExecutor(1) as other:
        before = other.submit(limits).result()
        next(first), other.submit(next, second).result(), list(first)
        assert other.submit(limits).result() == {1}
        other.submit(list, second).result()
        assert other.submit(limits).result() == before
    assert limits() == {2}


def test_an_inner_map_leaves_its_caller_on_one_torch_thread():
    import torch

    from pyrapool.core.threads import one_torch_thread

    def after_a_map(_):
        list(Run(threads=2).map(abs, [1]))
        return torch.get_num_threads()

    def on_a_new_thread():
        with one_torch_thread():
            return after_a_map(0)

    before = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        assert list(Run(threads=2).map(after_a_map, [0])) == [1]
        with one_thread(), ThreadPoolExecutor(1) as pool:
            assert pool.submit(on_a_new_thread).result() == 1
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(before)
