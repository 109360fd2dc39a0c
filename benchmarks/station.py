"""The station against real counterparts on loopback, on generated images. It needs mosquitto and mediamtx.

python -m benchmarks.station latency endurance
"""

import json
import shutil
import socket
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count
from pathlib import Path
from queue import Empty, Queue
from threading import Event, Thread

import av
import numpy as np
from paho.mqtt import client as paho
from PIL import Image
from pymodbus.client import ModbusTcpClient

from benchmarks.harness import Row, Store, print_table, run_parts
from benchmarks.line import DEFECTS, SIDE, TRAINING, brushed, photograph, tiny_backbone, trained
from benchmarks.probes import of_source
from benchmarks.store import mark
from benchmarks.timing import cold_cache, in_background, resident_gigabytes, seconds_of, timed
from pyrapool import Classifier, Sample
from pyrapool.core.run import Run
from pyrapool.data import read_image
from pyrapool.station import cycle, judging, records
from pyrapool.station.cameras import stream
from pyrapool.station.links import modbus, mqtt
from pyrapool.storage.model_file import load_model

TIMED, TRIGGERS = 1000, 10_000
# The mean number of triggers between two kills, and the deadline in seconds.
KILL_EVERY, DEADLINE = 150, 0.5
# Each frame of the endurance run shows its part's number, in this many squares along its top.
BITS, FRAME_RATE = 14, 100
SQUARE = SIDE // BITS
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def write_station(folder: Path, camera: str, keys: str, tables: str) -> Path:
    (file := folder / "line.toml").write_text(
        f"camera = '{camera}'\n{keys}\n[recipes]\n1 = 'model'\n{tables}"
    )
    return file


def model_seconds(file: Path, paths: list[Path]) -> list[float]:
    """Times `Model.predict` on each file, one at a time, on a worker's thread as every command runs it."""
    predict = partial(load_model(file).predict, run=Run(each=Run().threads))
    return list(
        Run(threads=1).map(lambda path: seconds_of(partial(predict, Sample(path))), [paths[0], *paths])
    )[1:]


def times(backbone: str) -> Row:
    """Times each image by `predict` alone, and then through the station, at a Modbus client."""
    with cold_cache() as scratch:
        classifier = trained(
            brushed, **({"backbone": tiny_backbone(scratch / "b")} if backbone == "tiny" else {})
        )
        classifier.save(scratch / "model")
        (scratch / "parts").mkdir()
        paths = [scratch / f"parts/{number}.png" for number in range(TIMED)]
        for number, path in enumerate(paths):
            Image.fromarray(photograph(brushed, (1, number), defects=DEFECTS)).save(path)
        port = free_port()
        file = write_station(scratch, "replay:parts", "deadline = 10", f"[modbus]\nport = {port}")

        def ask(number: int) -> None:
            client.write_registers(0, [number, 1])
            while (answer := client.read_input_registers(0, count=3).registers)[0] != number:
                time.sleep(0.002)
            assert answer[1] in (1, 2), answer

        alone = model_seconds(scratch / "model", paths)
        with in_background("pyrapool", "station", file, stderr=subprocess.PIPE) as process:
            next(line for line in process.stderr if "is running" in line)
            with ModbusTcpClient("127.0.0.1", port=port) as client:
                asked = [seconds_of(partial(ask, number + 1)) for number in range(TIMED)]
    own, station = (1000 * np.percentile([alone, asked], (50, 99), axis=1)).round(1).T.tolist()
    return {"model": own, "station": station}


def latency(_: Path, store: Store) -> None:
    rows = []
    for backbone in ("tiny", "default"):
        probe = partial(of_source, cycle, judging, modbus)
        found = timed(store, {"latency": backbone, "parts": TIMED}, partial(times, backbone), probe)
        allowed = round(1.2 * found["model"][1] + 10, 1)
        rows.append([f"{backbone}{mark(found)}", *found["model"], *found["station"], allowed])
    print_table(
        ["backbone", "model, median ms", "99%", "station, median ms", "99%", "1.2 x model + 10"], rows
    )


def numbered(number: int, exposure: int) -> np.ndarray:
    """A photograph of a part with its number on it. Every seventh part has a pit."""
    pixels = photograph(brushed, (number, exposure), defects=number % 7 == 0)
    pixels[:SQUARE] = np.repeat([100 + 60 * (number >> bit & 1) for bit in range(BITS)], SQUARE)
    return pixels


def number_on(pixels: np.ndarray) -> int:
    squares = np.atleast_3d(pixels)[:SQUARE, :, 0].reshape(SQUARE, BITS, SQUARE).mean(axis=(0, 2))
    return sum(1 << bit for bit, level in enumerate(squares) if level > 130 / 255)


@contextmanager
def filming(port: int, scene: list[int]) -> Iterator[None]:
    """Streams the part whose number is `scene[0]` to the RTSP server, whenever that is there."""
    ended, exposures = Event(), count()

    def film() -> None:
        while not ended.wait(0.1):
            address = f"rtsp://127.0.0.1:{port}/line"
            with suppress(av.FFmpegError), av.open(address, "w", "rtsp", {"rtsp_transport": "tcp"}) as sent:
                video = sent.add_stream("libx264", 1000, {"tune": "zerolatency", "g": "10", "qp": "1"})
                video.width, video.height, started = SIDE, SIDE, time.monotonic()
                while not ended.wait(1 / FRAME_RATE):
                    taken = round(1000 * (time.monotonic() - started))
                    frame = av.VideoFrame.from_ndarray(numbered(scene[0], next(exposures)), "gray")
                    frame.pts = taken
                    sent.mux(video.encode(frame))

    (thread := Thread(target=film)).start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def control(commands: dict[str, list[object]], broker: int, scene: list[int]) -> Row:
    """Triggers each part over MQTT and hears every verdict, while a random program is killed now and then.

    The station is spared in the second half, so that any growth of its memory shows.
    """
    random, inbox, heard, kills, gigabytes = np.random.default_rng(0), Queue(), [], Counter(), []
    running = {name: subprocess.Popen(command, **QUIET) for name, command in commands.items()}
    client = paho.Client(paho.CallbackAPIVersion.VERSION2)
    client.on_connect = lambda *_: (
        client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1),
        client.subscribe("pyrapool/verdict"),
    )
    client.on_message = lambda _, __, message: (
        heard.append(json.loads(message.payload)),
        inbox.put(heard[-1]),
    )
    client.reconnect_delay_set(0.2, 0.2)
    client.connect_async("127.0.0.1", broker)
    client.loop_start()
    try:
        for number in range(1, TRIGGERS + 1):
            scene[0] = number
            client.publish("pyrapool/trigger", json.dumps({"part": number, "recipe": 1}))
            if random.random() < 1 / KILL_EVERY:
                name = random.choice([each for each in running if each != "station" or 2 * number < TRIGGERS])
                time.sleep(random.uniform(0, 0.06))
                running[name].kill()
                running[name].wait()
                running[name] = subprocess.Popen(commands[name], **QUIET)
                kills[str(name)] += 1
            with suppress(Empty):
                while (line := inbox.get(timeout=2 * DEADLINE))["part"] != number:
                    pass
                time.sleep(DEADLINE * (line["reason"] == "no-image"))
            if number in (TRIGGERS * 6 // 10, TRIGGERS):
                gigabytes.append(resident_gigabytes(running["station"].pid))
        time.sleep(1)  # The last images are being written.
    finally:
        client.loop_stop()
        for process in running.values():
            process.kill()
            process.wait()
    return {"heard": heard, "kills": dict(kills), "GB": gigabytes}


def endure() -> Row:
    """Judges each kept image again, and reads the number on it."""
    with cold_cache() as scratch:
        images = [numbered(7 * 23 * n + 1 + n % 6, n) for n in range(TRAINING)]
        classifier = Classifier(tokens=64, backbone=tiny_backbone(scratch / "b")).fit(
            images, ["good"] * TRAINING
        )
        classifier.save(scratch / "model")
        camera, broker, scene = free_port(), free_port(), [0]
        server = {
            "rtspAddress": f"127.0.0.1:{camera}",
            "rtspTransports": ["tcp"],
            "paths": {"all_others": {}},
        }
        server |= dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False)
        (scratch / "rtsp.yml").write_text(json.dumps(server))
        (scratch / "mqtt.conf").write_text(
            f"listener {broker} 127.0.0.1\nallow_anonymous true\nset_tcp_nodelay true"
        )
        keys = f"deadline = {DEADLINE}\nlatency = 0.01\nkeep_passes = 1"
        file = write_station(scratch, f"rtsp://127.0.0.1:{camera}/line", keys, f"[mqtt]\nport = {broker}")
        commands = {
            "camera": ["mediamtx", scratch / "rtsp.yml"],
            "broker": [shutil.which("mosquitto") or "/usr/sbin/mosquitto", "-c", scratch / "mqtt.conf"],
            "station": [sys.executable, "-m", "pyrapool", "station", file],
        }
        with filming(camera, scene):
            found = control(commands, broker, scene)
        heard, kept = (
            found.pop("heard"),
            {line["id"]: line for line in records.read_records(scratch / "records")},
        )
        judged = [line for line in heard if line["verdict"] != "review"]
        checked = [line for line in judged if kept.get(line["id"], {}).get("image")]
        paths = [scratch / "records" / line["image"] for line in checked]
        again = classifier.classify(paths)
        return found | {
            "verdicts": dict(Counter(line["reason"] or "pass" for line in heard)),
            "unanswered": TRIGGERS - len({line["part"] for line in heard}),
            "doubled": len(heard) - len({line["part"] for line in heard}),
            "unrecorded": sum(line["id"] not in kept for line in heard),
            "image lost in a kill": len(judged) - len(checked),
            "wrong": sum(line["verdict"] != each.verdict for line, each in zip(checked, again, strict=True)),
            "another part's": sum(
                number_on(read_image(path)) != line["part"] for line, path in zip(checked, paths, strict=True)
            ),
        }


def endurance(_: Path, store: Store) -> None:
    found = store.get(
        {"triggers": TRIGGERS}, endure, partial(of_source, cycle, judging, records, stream, mqtt)
    )
    counts = ("unanswered", "doubled", "unrecorded", "wrong", "another part's", "image lost in a kill")
    cells = {
        **{
            name: ", ".join(f"{n:,} {word}" for word, n in found[name].items())
            for name in ("kills", "verdicts")
        },
        **{name: found[name] for name in counts},
        "GB at 60% and at the end": "{}, {}".format(*found["GB"]) + mark(found),
    }
    print_table(list(cells), [list(cells.values())])


if __name__ == "__main__":
    run_parts(__doc__, "station", {part.__name__: part for part in (latency, endurance)})
