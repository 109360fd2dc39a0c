"""The watched folder, on a clock that only the test moves."""

import csv
import io
import json
import os
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from hashlib import sha256
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyrapool.core.errors import OutputError
from pyrapool.core.run import Progress, Run
from pyrapool.deploy.live_model import LiveModel
from pyrapool.inference.model import Model
from pyrapool.station import inbox
from pyrapool.station.inbox import Inbox, Version
from pyrapool.station.journal import open_journal
from pyrapool.station.watcher import Options, Watcher


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    return tmp_path / "in"


class Line:
    """A watcher whose files settle in 1 second, and are given up after 5."""

    def __init__(self, model_file, folder, listener, earlier=(), **options):
        self.now, self.lines = 100.0, []
        live, run = LiveModel(model_file, listener), Run(threads=2, progress=listener)
        self.watcher = Watcher(live, folder, Options(1, 5, **options), run, earlier, lambda: self.now)

    def wait(self, seconds):
        """Lets the seconds pass one by one; gives the names and verdicts of the new lines."""
        before = len(self.lines)
        for _ in range(seconds):
            self.lines += self.watcher.step()
            while not self.watcher.pause:
                self.lines += self.watcher.step()
            self.now += 1
        return [(Path(line["path"]).name, line["verdict"]) for line in self.lines[before:]]


@pytest.fixture
def start(model_file, folder, listener):
    return lambda **options: Line(model_file, folder, listener, **options)


def test_files_are_judged_once_in_order_of_arrival(start, folder, part):
    for age, name in enumerate(["a.png", "monday/c.PNG", "b.png"]):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(part(age, flawed=name == "b.png"))
        os.utime(folder / name, (1000 - age, 1000 - age))
    line = start()
    assert line.wait(1) == []
    # A copy that keeps an old time still comes last.
    (folder / "z.png").write_bytes(part(9, flawed=True))
    os.utime(folder / "z.png", (900, 900))
    assert line.wait(20) == [("b.png", "fail"), ("c.PNG", "pass"), ("a.png", "pass"), ("z.png", "fail")]


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "BMP", "TIFF"])
def test_a_slow_writer_is_waited_for_and_keeps_its_place(kind, start, folder, part):
    line = start()
    for seed, cut in enumerate((0, 400, -1)):
        name, content = f"{cut}.{kind}", part(seed, kind=kind)
        (folder / name).write_bytes(content[:cut])
        assert line.wait(1) == []
        (folder / f"after-{name}").write_bytes(part(seed + 5))
        assert line.wait(2) == []
        (folder / name).write_bytes(content)
        assert [name for name, _ in line.wait(8)] == [name, f"after-{name}"]
    assert {each["error"] for each in line.lines} == {None}


def test_a_file_that_keeps_growing_lets_the_others_by(start, folder, part):
    line, content, found = start(), part(), []
    for second in range(12):
        (folder / "a.png").write_bytes(content[: 10 * second])
        if second == 1:
            (folder / "b.png").write_bytes(part(1))
        found += line.wait(1)
    (folder / "a.png").write_bytes(content)
    assert (found, line.wait(9)) == ([("b.png", "pass")], [("a.png", "pass")])


@pytest.mark.parametrize("draft", ["a.png.part", ".a.png", "draft.png"])
@pytest.mark.parametrize("whole", [False, True])
def test_a_file_that_is_renamed_into_place_is_judged_once(draft, whole, start, folder, part):
    line = start()
    (folder / draft).write_bytes(part() if whole else part()[:99])
    assert line.wait(1 if whole else 3) == []
    with (folder / draft).open("ab") as file:
        file.write(b"" if whole else part()[99:])
    (folder / draft).rename(folder / "a.png")
    assert line.wait(10) == [("a.png", "pass")]


@pytest.mark.skipif(sys.platform == "win32", reason="has no named pipes in folders")
def test_every_failure_is_one_review(start, folder, part, monkeypatch):
    predict = Model.predict

    def fragile(model, sample, run):
        if "fault" in str(sample):
            raise RuntimeError("out of memory")
        return predict(model, sample, run)

    monkeypatch.setattr(Model, "predict", fragile)
    files = {
        "empty": b"",
        "cut": part()[:200],
        "text": b"text",
        "gone": part(),
        "fault": part(1),
        "ok": part(),
    }
    for name, content in files.items():
        (folder / f"{name}.png").write_bytes(content)
    os.mkfifo(folder / "pipe.png")
    (folder / "link.png").symlink_to("link.png")
    (folder / "loop").symlink_to(folder.parent)
    line = start()
    line.wait(1)
    (folder / "gone.png").unlink()
    failed = ["empty", "cut", "text", "gone", "fault", "pipe", "link"]
    assert sorted(line.wait(20)) == sorted([("ok.png", "pass"), *((f"{n}.png", "review") for n in failed)])
    assert all(
        each["review"] and each["path"] in each["error"] for each in line.lines if each["label"] is None
    )


def test_a_new_image_under_an_old_name_is_judged(start, folder, part):
    line = start()
    (folder / "a.png").write_bytes(part())
    assert line.wait(3) == [("a.png", "pass")]
    (folder / "a.png").write_bytes(part(flawed=True))
    assert line.wait(1) == []
    (folder / "next").write_bytes(part(1))
    (folder / "next").replace(folder / "a.png")
    assert line.wait(9) == [("a.png", "review"), ("a.png", "pass")]
    assert "took its name" in line.lines[1]["error"]


def test_a_new_image_with_an_old_name_size_and_time_is_judged(start, folder, part, monkeypatch):
    of = Version.of
    monkeypatch.setattr(Version, "of", lambda *a: of(*a)._replace(modified=0, touched=0))
    line = start()
    for number in range(40):
        (folder / f"{number}.bmp").write_bytes(part(100 + number, kind="BMP"))
    line.wait(2)
    for seed, (name, verdict) in enumerate([("7.bmp", "fail"), ("7.bmp", "pass"), ("20.bmp", "fail")]):
        (folder / name).write_bytes(part(seed, verdict == "fail", "BMP"))
        assert line.wait(5) == [(name, verdict)]
    assert len({each["file_id"] for each in line.lines}) == 43


def test_repeats_of_a_frame_do_not_pass(start, folder, part):
    line = start()
    for name, content in [("a.png", part()), ("b.png", part(1)), ("c.bmp", part(kind="BMP"))] * 2:
        (folder / name).write_bytes(content)
        os.utime(folder / name, (line.now, line.now))
        line.wait(3)
    expected = [("pass", "")] * 2 + [("review", "stuck")] * 4
    assert [(each["verdict"], each["reason"]) for each in line.lines] == expected


@pytest.mark.parametrize("kind", ["BMP", "TIFF", "JPEG"])
@pytest.mark.parametrize("pause", [3, 9])
def test_half_of_two_images_never_passes(kind, pause, start, folder, part):
    line, path = start(), folder / f"a.{kind}"
    old, new = sorted((part(seed, kind=kind) for seed in range(2)), key=len)
    path.write_bytes(old)
    line.wait(3)
    with path.open("rb+", buffering=0) as file:
        file.write(new[: len(new) * 4 // 5])
        assert line.wait(pause) == [(path.name, "review")] * (pause > 5)
        file.write(new[len(new) * 4 // 5 :])
    assert len(line.wait(3)) == 1
    assert [each["reason"] == "unreadable" for each in line.lines] == [False, *[True] * (pause > 5), False]


@pytest.mark.parametrize("kind", ["PNG", "BMP"])
def test_images_that_are_overwritten_before_they_settle_are_reported(kind, start, folder, part):
    line = start()
    for seed in range(6):
        (folder / "a.png").write_bytes(part(seed, kind=kind))
        os.utime(folder / "a.png", (seed, seed))
        line.lines += line.watcher.step()
        line.now += 0.2
    line.wait(3)
    assert [each["reason"] for each in line.lines] == ["overrun"] * 5 + [""]


def test_a_reserved_file_settles_by_its_content_when_its_time_stands_still(start, folder, part, monkeypatch):
    of = Version.of
    monkeypatch.setattr(Version, "of", lambda *a: of(*a)._replace(modified=0, touched=0))
    line, content = start(), part(kind="BMP")
    for written in range(1200, len(content) + 300, 300):
        (folder / "a.bmp").write_bytes(content[:written].ljust(len(content), b"\0"))
        assert line.wait(1) == []
    assert line.wait(9) == [("a.bmp", "pass")]


def test_an_absent_subfolder_and_rounded_times_bring_no_second_verdict(start, folder, part, tmp_path):
    for seed, name in enumerate(["a/1.png", "b/2.png"]):
        (folder / name).parent.mkdir()
        (folder / name).write_bytes(part(seed))
        os.utime(folder / name, ns=(0, 1001_234_567_891))
    first = start()
    assert len(first.wait(3)) == 2
    os.utime(folder / "a/1.png", (0, 1002))
    assert first.wait(9) == []
    (folder / "b").rename(tmp_path / "b")
    second = start(earlier=first.lines)
    second.wait(3)
    (tmp_path / "b").rename(folder / "b")
    (folder / "3.png").write_bytes(part(1))
    second.wait(9)
    assert [(Path(each["path"]).name, each["reason"]) for each in second.lines] == [("3.png", "stuck")]


def test_a_share_that_drops_repeats_nothing(start, folder, part, listener, monkeypatch):
    line = start()
    (folder / "a.png").write_bytes(part())
    line.wait(3)
    away = folder.rename(folder.with_name("away"))
    line.wait(3)
    folder.mkdir()
    line.wait(3)
    folder.rmdir()
    away.rename(folder)
    (folder / "b.png").write_bytes(part(1))
    assert line.wait(3) == [("b.png", "pass")]
    assert ["cannot be listed" in message for message in listener.said] == [True, False]


def test_one_slow_listing_does_not_put_off_the_next(start, folder, part, monkeypatch):
    line, poll = start(), Inbox.poll
    with monkeypatch.context() as patch:
        patch.setattr(Inbox, "poll", lambda *a: (poll(*a), setattr(line, "now", line.now + 30)))
        line.wait(1)
    (folder / "a.png").write_bytes(part())
    assert line.wait(2) == [("a.png", "pass")]


def test_files_that_have_left_are_forgotten(folder, monkeypatch):
    monkeypatch.setattr(inbox, "SPARE_IDS", 5)
    box = Inbox(folder, 0, 0, lambda: 0)
    for number in range(50):
        (folder / f"{number}.png").touch()
        box.poll()
        box.conclude(*box.due(9), "done")
        assert len(list(box.release())) == 1
        (folder / f"{number}.png").unlink()
    assert len(box._known) <= 11


def test_silence_and_delay_are_said_once(start, folder, part, listener):
    line = start(silence=30)
    line.wait(40)
    for number in range(9):
        (folder / f"{number}.png").write_bytes(part())
    (folder / "notes.txt").touch()
    line.wait(1)
    line.now += 20
    line.wait(2)
    assert [message[:25] for message in listener.said] == [
        "No image has come for 30 ",
        "Images are coming again.",
        "Passing over files such a",
        "Falling behind: 7 images ",
        "Caught up.",
    ]


def test_copies_are_sorted_by_verdict_and_replace_nothing(start, folder, part, tmp_path, listener):
    line, files = (
        start(sort_into=tmp_path / "out"),
        {"a.png": part(), "b.png": part(flawed=True), "c.png": b"x"},
    )
    for name, content in files.items():
        (folder / name).write_bytes(content)
    line.wait(7)
    (folder / "a.png").write_bytes(part(1))
    line.wait(2)
    copies = {(path.parent.name, path.read_bytes()) for path in (tmp_path / "out").glob("*/*")}
    assert copies == {("pass", part()), ("pass", part(1)), ("fail", files["b.png"]), ("review", b"x")}
    assert sorted(path.name for path in folder.iterdir()) == list(files)

    shutil.rmtree(tmp_path / "out")
    (tmp_path / "out").touch()
    (folder / "d.png").write_bytes(part(2))
    assert (line.wait(2), "not copied" in listener.said[-1]) == ([("d.png", "pass")], True)


def test_the_command_gives_the_columns_of_predict_and_resumes(
    pyrapool, model_file, folder, part, monkeypatch
):
    def watch(typed):
        waits = ("--settle", 0, "--patience", 0)
        status, output, messages = pyrapool("watch", model_file, typed, "--log", "log", "--once", *waits)
        assert status == 0, messages
        return output

    monkeypatch.chdir(folder.parent)
    for name, content in {"1.png": part(), "2é\n.png": part(flawed=True), "3.png": b"x"}.items():
        (folder / name).write_bytes(content)
    output = watch("in")
    rows = list(csv.DictReader(io.StringIO(pyrapool("predict", model_file, "in")[1])))
    for line, row in zip(map(json.loads, output.splitlines()), rows, strict=True):
        assert set(line) >= {*row, "model", "time", "seconds"}
        assert [line[key] or "" for key in ("path", "verdict", "error")] == [
            row["path"],
            row["verdict"],
            row["error"],
        ]
        assert (line["defect_score"] or 0) == pytest.approx(float(row["defect_score"] or 0), rel=1e-4)
        assert line["model"] == sha256(model_file.read_bytes()).hexdigest()
        assert datetime.fromisoformat(line["time"]).tzinfo
    assert (Path("log").read_text(), watch(folder)) == (output, "")
    Path("log").write_text(output[:-20])
    assert Path(json.loads(watch(folder))["path"]).name == "3.png"


@given(st.integers(0, 60))
def test_a_log_that_is_cut_anywhere_keeps_its_whole_lines(cut):
    lines = [json.dumps({"file_id": name}) for name in "abcd"]
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "log")).write_text(text := "\n".join(lines[:3])[:cut])
        with open_journal(path, Progress()) as journal:
            journal.append(lines[3])
            assert [line["file_id"] for line in journal.lines()] == [*"abc"[: text.count("}")], "d"]


def test_mistakes_are_refused_at_the_start(pyrapool, model_file, folder, pretrained, tmp_path):
    (notes := tmp_path / "notes").write_text("mine")
    pretrained.save(tmp_path / "plain")
    for words, cause in [
        ((model_file, tmp_path / "absent"), "no such file"),
        ((model_file, folder, "--log", notes), "left alone"),
        ((model_file, folder, "--sort-into", folder / "out"), "outside"),
        ((model_file, folder, "--settle", "inf"), "number of seconds"),
        ((tmp_path / "plain", folder, "--sort-into", tmp_path / "out"), "gives none"),
    ]:
        status, _, messages = pyrapool("watch", *words, "--once")
        assert (status, cause in messages) == (1, True), messages
    assert notes.read_text() == "mine"


def test_two_runs_cannot_share_a_log(tmp_path):
    with open_journal(tmp_path / "log", Progress()), ThreadPoolExecutor() as pool:
        second = pool.submit(open_journal(tmp_path / "log", Progress()).__enter__)
        assert isinstance(second.exception(), OutputError)
