"""The cameras: a folder, a real RTSP server on loopback, and GenICam's simulator."""

import json
import time
from contextlib import contextmanager
from importlib.resources import files
from itertools import count
from threading import Event, Thread

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyrapool.station.cameras.genicam import GenICam, to_samples
from pyrapool.station.cameras.stream import Timeline
from tests.station.conftest import free_port, program, server, until


def test_a_folder_gives_only_a_file_that_began_after_the_trigger(open_line, part, tmp_path):
    def ask(number, *writes):
        station.write(number)
        time.sleep(0.3)
        for name, content in writes:
            (folder / name).write_bytes(content)
            time.sleep(0.1)
        return station.next()[:2]

    (folder := tmp_path / "in").mkdir()
    (folder / "old.png").write_bytes(part(0))
    station = open_line(camera="folder:in")
    (folder / "early.png").write_bytes(part(1))
    (folder / "slow.png").write_bytes(part(2)[:99])
    assert ask(1, ("slow.png", part(2)), ("a.png", part(3, flawed=True))) == (1, "fail")
    (folder / "a.png").write_bytes(part(4, flawed=True))
    assert ask(2, ("a.png", part(5))) == (2, "pass")
    folder.rename(tmp_path / "away")
    until(lambda: not station.cycle.ready)
    assert station.ask(3) == (3, "review", "no-image")
    (tmp_path / "away").rename(folder)
    until(lambda: station.cycle.ready)
    assert ask(4, ("b.png", part(6))) == (4, "pass")


@contextmanager
def rtsp_camera(port, folder, scene, rate):
    """Streams `rate` noisy frames a second. `scene` gives their grey level, and may stall them."""
    settings = {"rtspAddress": f"127.0.0.1:{port}", "rtspTransports": ["tcp"], "paths": {"all_others": {}}}
    settings |= dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False)
    (folder / "rtsp.yml").write_text(json.dumps(settings))
    ended = Event()

    def publish():
        with av.open(f"rtsp://127.0.0.1:{port}/line", "w", "rtsp", {"rtsp_transport": "tcp"}) as container:
            stream = container.add_stream("libx264", rate, {"tune": "zerolatency", "g": "2", "crf": "10"})
            stream.width, stream.height, started, packets = 48, 40, time.monotonic(), []
            for index in count():
                if ended.wait(started + index / rate - time.monotonic()):
                    return
                pixels = np.random.default_rng(index).normal(scene["level"], 6, (40, 48)).astype(np.uint8)
                frame = av.VideoFrame.from_ndarray(pixels, "gray")
                frame.pts = index
                packets += stream.encode(frame)
                while packets and not scene["stall"]:
                    container.mux(packets.pop(0))
                    time.sleep(0.01)

    with server(port, program("mediamtx"), folder / "rtsp.yml", cwd=folder):
        (thread := Thread(target=publish)).start()
        try:
            yield
        finally:
            ended.set()
            thread.join()


def test_rtsp_gives_no_buffered_frame_and_reconnects(open_line, tmp_path, listener):
    def level(number):
        station.write(number)
        time.sleep(0.4 * scene["stall"])
        scene["stall"] = False
        station.next()
        return station.last.frame.original.mean()

    port, scene = free_port(), {"level": 60, "stall": False}
    with rtsp_camera(port, tmp_path, scene, 25):
        station = open_line(camera=f"rtsp://user:secret@127.0.0.1:{port}/line", keys="latency = 0.1")
        until(lambda: station.cycle.ready)
        scene["stall"] = True
        time.sleep(0.5)
        scene["level"] = 120
        assert level(1) == pytest.approx(120, abs=5)
    until(lambda: "camera" in station.cycle.conditions.current)
    assert station.ask(2) == (2, "review", "no-image")
    with rtsp_camera(port, tmp_path, scene, 4):
        until(lambda: station.cycle.ready)
        for number in (3, 4):  # The time between two frames is over the latency.
            time.sleep(0.05)
            scene["level"] = 50 * number
            assert level(number) == pytest.approx(50 * number, abs=5)
    assert "secret" not in str(listener.said) + next(tmp_path.glob("records/log/*")).read_text()


@given(st.lists(st.floats(0, 1), min_size=1), st.floats(-1e-4, 1e-4))
def test_a_frame_is_never_taken_for_younger_than_it_is(delays, clock_error):
    timeline, now = Timeline(), 0
    for index, delay in enumerate([0, *delays]):
        now = max(now, (taken := 100 + 600 * index) + delay)
        assert (
            taken - 1 < timeline.due(taken * (1 + clock_error), now) <= taken + min(delay, 0.2 * index) + 1e-6
        )


@pytest.fixture
def simulator():
    """The keys for the simulator. It is the only producer that may be loaded: others search the network."""
    pytest.importorskip("harvesters")
    return f"producer = '{files('genicam') / 'viky.cti'}'\nfeatures.Width = 120\nfeatures.Height = 100\n"


@pytest.mark.parametrize(("pixel_format", "shape"), [("Mono8", (100, 120)), ("RGBa8", (100, 120, 3))])
def test_genicam_gives_frames(pixel_format, shape, open_line, simulator):
    station = open_line(camera="genicam:1", keys=f"{simulator}features.PixelFormat = '{pixel_format}'")
    for number in (1, 2):
        assert station.ask(number)[2] not in ("no-image", "late"), station.last.line
        assert station.last.frame.original.shape == shape


def test_a_camera_with_triggers_gives_no_frame_from_its_buffers(open_line, simulator, monkeypatch):
    """The simulator has no triggers. Left running, it stands for a camera whose line fires all the time."""
    from harvesters.core import ImageAcquirer

    set_up, fetch, fetched = GenICam._set_up, ImageAcquirer.try_fetch, []
    monkeypatch.setattr(GenICam, "_set_up", lambda self: not set_up(self))
    monkeypatch.setattr(
        ImageAcquirer, "try_fetch", lambda *a, **k: fetched.append(fetch(*a, **k)) or fetched[-1]
    )
    station = open_line(camera="genicam:1", keys=simulator)
    station.cycle.camera.settings = station.cycle.settings.model_copy(update={"trigger": "Line1"})
    time.sleep(0.5)
    assert station.ask(1)[2] not in ("no-image", "late"), station.last.line
    buffers = [each is not None for each in fetched]
    assert (buffers[0], sum(buffers), buffers[-1]) == (
        True,
        station.cycle.camera._device.num_buffers + 1,
        True,
    )


@pytest.mark.parametrize(
    ("camera", "keys", "cause"),
    [
        ("genicam:7", "", "Found: 0, 1, 2"),
        ("genicam:1", "trigger = 'Line1'", "TriggerSelector cannot be set"),
    ],
)
def test_check_says_what_the_camera_lacks(camera, keys, cause, station_file, simulator, pyrapool):
    status, _, messages = pyrapool("station", station_file(camera=camera, keys=simulator + keys), "--check")
    assert (status, cause in messages) == (1, True), messages


@pytest.mark.parametrize("depth", ["8", "10p", "12Packed", "16"])
@pytest.mark.parametrize("layout", ["Mono", "RGB", "BGRa", "BayerRG", "BayerGR", "BayerGB", "BayerBG"])
def test_each_pixel_format_gives_the_true_colour(layout, depth):
    bits, colour = int(depth[:2]), {"R": 0.75, "G": 0.5, "B": 0.25, "a": 0, "M": 0.5}
    if layout.startswith("Bayer"):
        first = layout[5:]
        second = {"RG": "GB", "GR": "BG", "GB": "RG", "BG": "GR"}[first]
        rows = [first * 4, second * 4] * 3
    else:
        rows = [("M" if layout == "Mono" else layout) * 8] * 6
    padded = [[colour[each] * 2**bits for each in row] + [0, 0] for row in rows]
    data = np.array(padded, np.uint8 if bits == 8 else np.uint16).ravel()
    samples = to_samples(data, layout + depth, 8, 6)
    expected = np.full((6, 8), 0.5) if layout == "Mono" else np.tile([0.75, 0.5, 0.25], (6, 8, 1))
    np.testing.assert_allclose(samples / np.iinfo(samples.dtype).max, expected, atol=0.01)
    assert not np.shares_memory(samples, data)
