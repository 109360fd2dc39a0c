"""The cycle, its records and the station file, with a replay for a camera."""

import csv
import re
import shutil
import time
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from threading import Event
from types import SimpleNamespace

import numpy as np
import pytest
import tifffile
from PIL import Image

from pyrapool import load
from pyrapool.core.errors import OutputError
from pyrapool.core.reasons import REASONS
from pyrapool.core.source import Decoded
from pyrapool.data import read_image
from pyrapool.inference.model import Model
from pyrapool.station.judging import Frame
from pyrapool.station.records import Records, read_records
from pyrapool.station.settings import Mqtt, Page, Settings
from pyrapool.storage.model_file import load_model, save_model
from tests.station.conftest import free_port, until


@pytest.fixture
def held(monkeypatch):
    """Makes the model wait, without heeding cancellation, until `release` is set."""
    predict, events = Model.predict, SimpleNamespace(started=Event(), release=Event())
    monkeypatch.setattr("pyrapool.station.recipes.cycle_times", lambda *_: SimpleNamespace(median=0.01))
    monkeypatch.setattr(
        Model, "predict", lambda *a: (predict(*a), events.started.set(), events.release.wait(30))[0]
    )
    yield events
    events.release.set()


def test_each_part_gets_its_verdict_and_its_record(open_line, model_file, part, tmp_path):
    station = open_line(keys="keep_passes = 0.5")
    answers = [station.ask(number, 2 if number == 3 else 1) for number in range(1, 10)]
    assert [verdict for _, verdict, _ in answers] == (
        ["pass", "fail", "review", "pass", "fail", "pass", "pass", "pass", "review"]
    )
    assert (answers[2], answers[8]) == ((3, "review", "no-recipe"), (9, "review", "no-image"))
    station.stop()
    lines = list(read_records(records := tmp_path / "records"))
    assert [(line["part"], line["verdict"], line["reason"]) for line in lines] == answers
    assert [line["part"] for line in lines if line["image"]] == [1, 2, 3, 5, 6, 8]
    assert (records / lines[1]["image"]).read_bytes() == part(1, flawed=True)
    assert (records / f"models/{lines[0]['model']}.pyra").read_bytes() == model_file.read_bytes()
    assert open_line().cycle.answer == (0, 0, 0)


def test_only_a_new_number_triggers_and_it_clears_its_old_answer(open_line):
    station = open_line()
    assert station.ask(5) == (5, "pass", "")
    assert [station.write(number) for number in (5, 0, 5)] == [(5, 1, 0), (5, 1, 0), (0, 0, 0)]
    assert (station.next()[:2], station.answers.empty()) == ((5, "fail"), True)


def test_recipes_choose_models_which_follow_their_files(open_line, model_file, tmp_path):
    model = load(model_file).model_
    save_model(model.with_policy(false_rejects=0.02), other := tmp_path / "other.pyra")
    station = open_line(recipes="1 = 'm.pyra'\n2 = 'other.pyra'")
    for number, file in [(1, model_file), (2, other)]:
        station.ask(number, number)
        assert station.last.line["model"] == sha256(file.read_bytes()).hexdigest()
    save_model(model.with_policy(false_rejects=0.01), other)
    until(lambda: station.cycle.recipes.current(2).checksum == sha256(other.read_bytes()).hexdigest())
    assert len(list(tmp_path.glob("records/models/*"))) == 3


def test_a_late_pass_is_never_published_and_a_hang_stops_the_heart(open_line, held, monkeypatch):
    monkeypatch.setattr("pyrapool.station.cycle.HANG_SECONDS", 0.2)
    station = open_line(deadline=0.3)
    assert station.ask(1) == (1, "review", "late")
    until(lambda: "cycle" in station.cycle.conditions.current)
    beat = station.cycle.heartbeat
    time.sleep(0.2)
    assert (station.cycle.heartbeat, station.cycle.ready) == (beat, False)
    assert station.ask(2) == (2, "review", "late")
    held.release.set()
    until(lambda: station.cycle.heartbeat != beat)
    assert (station.answers.empty(), station.cycle.ready) == (True, True)


def test_a_record_that_takes_past_the_deadline_makes_the_part_late(open_line, monkeypatch, tmp_path):
    station, append = open_line(deadline=0.5), Records.append
    monkeypatch.setattr(Records, "append", lambda *a: (append(*a), a[1]["reason"] or time.sleep(0.5)))
    assert station.ask(1) == (1, "review", "late")
    assert [line["reason"] for line in read_records(tmp_path / "records")] == ["late"]


@pytest.mark.parametrize(("number", "second"), [(2, (2, "fail")), (1, (1, "review"))])
def test_an_overrun_gives_no_part_the_verdict_of_another(number, second, open_line, held):
    station = open_line()
    station.write(1)
    held.started.wait(30)
    station.write(0)
    station.write(number)
    held.release.set()
    assert (station.next(), station.next()[:2]) == ((1, "review", "overrun"), second)
    assert station.ask(3) == (3, "pass", "")


def test_a_stuck_camera_and_a_damaged_file_do_not_pass(open_line, part, tmp_path):
    (tmp_path / "parts/8.png").write_bytes(part(0))
    (tmp_path / "parts/9.png").write_bytes(part(2)[:99])
    station = open_line()
    assert station.ask(9, recipe=2)[2] == "no-recipe"  # Its frame is not judged, and yet is remembered.
    assert [station.ask(number)[2] for number in (2, 3, 4)] == ["stuck", "unreadable", ""]


def test_frames_that_differ_at_all_are_no_repeats():
    pixels = np.random.default_rng(0).random((9, 9, 3), np.float32)
    nudged = pixels.copy()
    nudged[4, 4, 1] = np.nextafter(nudged[4, 4, 1], 1)
    others = [nudged, pixels[::-1], pixels[..., ::-1], pixels.swapaxes(0, 1), np.roll(pixels, 1, 1)]
    ids = [Frame("", Decoded(each.copy())).image_id for each in (pixels, pixels, *others)]
    assert (ids[0], len(set(ids))) == (ids[1], 6)


def test_a_reject_is_kept_with_its_place_drawn(open_line, detectors, surface, tmp_path):
    Image.fromarray(surface(pit=[(60, 30, 66, 36)])).save(tmp_path / "parts/0.png")
    station = open_line(recipes=f"1 = '{detectors[0]}'")
    assert station.ask(1)[1] == "fail"
    station.stop()
    marked = read_image(next(tmp_path.glob("records/images/*/*.marked.jpg")))
    y, x = np.array([0.69, 0.66]) * marked.shape[:2]
    is_coloured = np.ptp(marked, axis=2) > 0.3
    assert is_coloured[int(y) - 50 : int(y) + 50, int(x) - 50 : int(x) + 50].any()
    assert not is_coloured[:, : int(x / 2)].any()


def test_no_part_passes_without_a_record(open_line, monkeypatch):
    def refuse(*_):
        raise OutputError("no space left")

    station = open_line()
    with monkeypatch.context() as patch:
        patch.setattr(Records, "append", refuse)
        assert station.ask(1) == (1, "review", "no-record")
        assert (station.last.line["label"], station.last.line["review"]) == (None, True)
    until(lambda: station.cycle.ready)
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**6))
        until(lambda: not station.cycle.ready)
        assert station.ask(2) == (2, "review", "no-record")
    until(lambda: station.cycle.ready)
    assert station.ask(3) == (3, "pass", "")


def test_it_collects_images_until_the_model_comes(open_line, model_file, part, tmp_path):
    station = open_line(keys="collect = 2", recipes="1 = 'later.pyra'")
    assert {station.ask(number)[1:] for number in (1, 2, 3)} == {("review", "no-model")}
    shutil.copy(model_file, tmp_path / "later.pyra")
    until(lambda: station.cycle.recipes.current(1))
    assert station.ask(4) == (4, "pass", "")
    collected = sorted(tmp_path.glob("records/collected/1/good/*"))
    assert [path.read_bytes() for path in collected] == [part(0), part(1, flawed=True)]


def test_images_stay_within_the_budget_across_runs(tmp_path):
    (mine := tmp_path / "images/2020-01-01/mine.png").parent.mkdir(parents=True)
    mine.write_bytes(bytes(500))
    names = [f"images/2020-01-0{1 + n // 6}/2020-01-0{1 + n // 6}T{n:012}-1.png" for n in range(20)]
    for batch in (names[:9], names[9:]):
        records = Records(tmp_path, 450)
        for name in batch:
            records.add_image(name, Frame("a.png", None, bytes(100)), None)
    assert sorted(tmp_path.glob("images/*/*")) == [mine, *(tmp_path / name for name in names[-4:])]


@pytest.mark.parametrize("shape", [(9, 7), (9, 7, 3)])
@pytest.mark.parametrize("kind", [np.uint8, np.uint16])
def test_a_kept_frame_has_the_pixels_that_were_judged(shape, kind, tmp_path):
    samples = np.random.default_rng(0).integers(0, np.iinfo(kind).max, shape, kind)
    Records(tmp_path, 0).add_image("collected/a.png", Frame("camera", None, samples), None)
    np.testing.assert_allclose(read_image(tmp_path / "collected/a.png"), samples / np.iinfo(kind).max, 1e-6)


def test_a_line_that_was_cut_short_spoils_no_other(tmp_path):
    records = Records(tmp_path, 0)
    (tmp_path / "log/2020-01-01.jsonl").write_text('{"id": "2020-01-01T1", "ver')
    records.append({"id": "2020-01-01T2"})
    assert [line["id"] for line in read_records(tmp_path)] == ["2020-01-01T2"]


def test_update_reads_the_disputed_verdicts(open_line, pyrapool, model_file, tmp_path):
    station = open_line(keys="keep_passes = 0")
    for number, labels in [(1, ["dent", "=scratch"]), (2, ["=scratch"])]:
        station.ask(number)
        for label in labels:
            station.cycle.records.dispute(station.last.line, station.last.frame, label)
    table = tmp_path / "records/disputed/1/labels.csv"
    assert [row["label"] for row in csv.DictReader(table.read_text().splitlines())] == ["'=scratch"] * 2
    status, _, messages = pyrapool("update", model_file, table, "-o", tmp_path / "new.pyra")
    assert (status, set(load(tmp_path / "new.pyra").classes_)) == (0, {"good", "=scratch"}), messages


def test_a_dispute_joins_a_table_that_a_spreadsheet_has_saved(tmp_path):
    (table := tmp_path / "disputed/1/labels.csv").parent.mkdir(parents=True)
    table.write_text("path;label\na.png;dent\n")
    Records(tmp_path, 0).dispute({"id": "b", "recipe": 1, "image": None}, Frame("b.png", None, b"1"), "pit")
    assert table.read_text() == "path,label\na.png,dent\nb.png,pit\n"


def test_check_names_each_mistake_by_its_line(station_file, pyrapool):
    tables = "[mqtt]\nport = 1883\nusername = 'a'\n[modbus]\nport = 99999\nprot = 1\nrecords = 'r'"
    file = station_file(tables, "keep_gb = 'lots'", "webcam", -1, "one = 'm.pyra'")
    status, _, messages = pyrapool("station", file, "--check")
    assert (status, [line.split(":")[0].strip() for line in messages.splitlines()[1:]]) == (
        1,
        [
            "line 1, camera",
            "line 2, deadline",
            "line 3, keep_gb",
            "line 5, recipes.one",
            "line 10, modbus.port",
            "line 11, modbus.prot",
            "line 12, modbus.records",
            "line 6, mqtt",
        ],
    )


def test_check_tries_the_models_the_camera_and_the_links(station_file, pyrapool, pretrained, tmp_path):
    pretrained.save(tmp_path / "plain.pyra")
    port = free_port()
    for options, cause in [
        ({"recipes": "1 = 'absent.pyra'"}, "line 5, recipes.1: there is no file"),
        ({"recipes": "1 = 'plain.pyra'"}, "gives no verdicts"),
        ({"recipes": '1 = "C:\\models"'}, "line 5"),
        ({"camera": "replay:absent"}, "cannot be listed"),
        ({"camera": "genicam:1"}, "line 1, camera: add producer"),
        ({"tables": f"[mqtt]\nport = {port}"}, "cannot be reached"),
        ({"tables": f"[modbus]\nport = {port}\n[page]\nport = {port}"}, "[page] cannot be opened"),
        ({"tables": f"[opcua]\nport = {port}\nusername = 'a'\npassword = 'b'"}, "unencrypted"),
    ]:
        status, _, messages = pyrapool("station", station_file(**options), "--check")
        assert (status, cause in messages) == (1, True), messages
    file = station_file()
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    status, output, messages = pyrapool("station", file, "--check")
    assert (status, output, "48 x 40 pixels" in messages) == (0, "The station is ready.\n", True)
    assert list(read_records(tmp_path / "records")) == []


def test_the_manual_has_the_true_codes_and_every_key():
    manual = (Path(__file__).parents[2] / "docs/station.md").read_text("utf-8")
    rows = re.findall(r"^\| ([\d, ]+) \| (.+?) \|", manual, re.MULTILINE)
    codes, words = (", ".join(column).replace("`", "").split(", ") for column in zip(*rows, strict=True))
    assert dict(zip(map(int, codes), words, strict=True)) == dict(
        list(enumerate(REASONS))[REASONS.index("late") : REASONS.index("frame-size")]
    )
    inspection = (Path(__file__).parents[2] / "docs/inspection.md").read_text("utf-8")
    assert all(
        f"| {code} | `{word}` |" in inspection
        for code, word in enumerate(REASONS)
        if word and word not in words
    )
    keys = [*Settings.model_fields, *Mqtt.model_fields, *Page.model_fields]
    assert [key for key in keys if not re.search(rf"`\[?{key}\b", manual)] == []


def test_check_reads_a_stack_as_the_model_does(station_file, model_file, pyrapool, tmp_path):
    model = load_model(model_file)
    save_model(replace(model, view=replace(model.view, projection="max")), model_file)
    (tmp_path / "stacks").mkdir()
    stack = np.random.default_rng(0).integers(0, 256, (6, 40, 48), np.uint8)
    tifffile.imwrite(tmp_path / "stacks/1.tif", stack, imagej=True, metadata={"axes": "ZYX"})
    status, _, messages = pyrapool("station", station_file(camera="replay:stacks"), "--check")
    assert (status, "48 x 40 pixels" in messages) == (0, True), messages
