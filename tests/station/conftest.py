import asyncio
import shutil
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from queue import Queue

import pytest

from pyrapool.core.reasons import REASONS, VERDICTS
from pyrapool.core.run import Run
from pyrapool.station.running import open_station
from pyrapool.station.settings import read_settings
from tests.deploy.conftest import inspector_bytes, listener, model_file, part  # noqa: F401

# The parts of the replay that have a flaw.
FLAWED = (1, 4)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def until(condition, seconds=30):
    """Waits for a true value, and gives it."""
    end = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < end, "it never happened"
        time.sleep(0.01)
    return found


def program(name):
    if not (path := shutil.which(name) or shutil.which(name, path="/usr/sbin")):
        pytest.skip(f"needs {name}")
    return path


@contextmanager
def server(port, *command, **options):
    """Runs a program that listens on a port of loopback."""

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options
    ) as process:
        try:
            until(listens)
            yield process
        finally:
            process.kill()


class Station:
    """A station on a thread of this process. `answers` gets each one that it publishes, in words."""

    def __init__(self, file, progress):
        self.run, self.answers, self.cycle = Run(threads=1, progress=progress), Queue(), None
        self.thread = ThreadPoolExecutor(1).submit(asyncio.run, self.work(read_settings(file)))
        until(lambda: self.cycle or (self.thread.done() and self.thread.result()))

    async def work(self, settings):
        async with open_station(settings, self.run) as cycle:
            cycle.on_answer.append(self.note)
            self.loop, self.cycle = asyncio.get_running_loop(), cycle
            await cycle.keep_up()

    def note(self, answered):
        number, verdict, reason = self.cycle.answer
        self.last = answered
        self.answers.put((number, VERDICTS[verdict - 1], REASONS[reason]))

    def write(self, number, recipe=1):
        async def on_loop():
            self.cycle.write("test", number, recipe)
            return self.cycle.answer

        return asyncio.run_coroutine_threadsafe(on_loop(), self.loop).result(30)

    def ask(self, number, recipe=1):
        self.write(number, recipe)
        return self.next()

    def next(self):
        return self.answers.get(timeout=30)

    def stop(self):
        self.run.cancel()
        self.thread.result(30)


@pytest.fixture
def station_file(model_file, part, tmp_path):  # noqa: F811
    """Writes a station file, with a replay of eight parts unless it is given another camera."""
    (tmp_path / "parts").mkdir()
    for number in range(8):
        (tmp_path / f"parts/{number + 7}.png").write_bytes(part(number, number in FLAWED))

    def write(tables="", keys="", camera="replay:parts", deadline=20, recipes="1 = 'm.pyra'"):
        tables = tables or f"[modbus]\nport = {free_port()}"
        text = f"camera = '{camera}'\ndeadline = {deadline}\n{keys}\n[recipes]\n{recipes}\n{tables}\n"
        (path := tmp_path / "line.toml").write_text(text)
        return path

    return write


@pytest.fixture
def open_line(station_file, listener, monkeypatch):  # noqa: F811
    """Starts a station, which checks its camera and its disk often."""
    monkeypatch.setattr("pyrapool.station.cycle.CHECK_SECONDS", 0.05)
    monkeypatch.setattr("pyrapool.station.cycle.BEAT_SECONDS", 0.05)
    with ExitStack() as stack:

        def start(*args, **options):
            station = Station(station_file(*args, **options), listener)
            stack.callback(station.stop)
            return station

        yield start
