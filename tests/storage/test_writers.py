"""Two writers of one model file, and places that cannot be written."""

import errno
import sys
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from pathlib import Path
from unittest.mock import Mock

import pytest
from PIL import Image

from pyrapool import Classifier, PyrapoolError, load
from pyrapool.storage.locking import sole_writer


@pytest.fixture
def model(pretrained, tmp_path):
    (tmp_path / "models").mkdir()
    pretrained.save(tmp_path / "models" / "m")
    return tmp_path / "models" / "m"


@pytest.fixture
def data(stripes, tmp_path):
    for number, (image, label) in enumerate(zip(*stripes(1, seed=5), strict=True)):
        (tmp_path / "data" / label).mkdir(parents=True)
        Image.fromarray(image).save(tmp_path / "data" / label / f"{number}.png")
    return tmp_path / "data"


def test_an_update_of_a_file_that_has_changed_is_refused(model, stripes):
    first, second, untouched = load(model), load(model), load(model)
    first.update(*stripes(1, seed=1)).save(model)
    first.save(model)
    with pytest.raises(PyrapoolError, match="another run has changed it"):
        second.update(*stripes(1, seed=2)).save(model)
    assert load(model).model_.describe()["samples"] == 27
    second.save(model.with_name("other"))
    untouched.save(model)
    assert sorted(path.name for path in model.parent.iterdir()) == ["m", "other"]


def test_two_updates_of_one_classifier_do_not_lose_one(pretrained, stripes):
    classifier, (images, labels) = copy(pretrained), stripes(1, seed=1)

    def overtaken():
        classifier.update(*stripes(1, seed=2))
        yield from images

    with pytest.raises(PyrapoolError, match="Another thread"):
        classifier.update(overtaken(), labels)


def test_every_writer_is_refused_while_another_is_at_work(model, data, pretrained, pyrapool):
    commands = [
        ("update", model, data, "-o", model),
        ("train", data, "-o", model),
        ("review", model, "--below", 0.5),
    ]
    writing = sole_writer(model)
    with ThreadPoolExecutor(1) as other:
        other.submit(writing.__enter__).result()
        answers = [pyrapool(*command) for command in commands]
        assert pyrapool("review", model)[0] == 0
        with pytest.raises(PyrapoolError, match="another run is writing"):
            pretrained.save(model)
        other.submit(writing.__exit__, None, None, None).result()
    assert [(status, "another run is writing" in text) for status, _, text in answers] == [(1, True)] * 3
    assert pyrapool(*commands[0])[0] == 0


def test_the_update_command_holds_the_lock_while_it_learns(model, data, pyrapool, monkeypatch):
    def update(self, *_, **__):
        with ThreadPoolExecutor(1) as other:
            other.submit(self.save, model).result()

    monkeypatch.setattr(Classifier, "update", update)
    assert "another run is writing" in pyrapool("update", model, data, "-o", model)[2]


def test_a_full_disk_leaves_the_earlier_model(model, pyrapool, monkeypatch):
    earlier = model.read_bytes()
    monkeypatch.setattr("os.fsync", Mock(side_effect=OSError(errno.ENOSPC, "No space left on device")))
    status, _, messages = pyrapool("review", model, "--below", 0.5)
    assert (status, "No space left" in messages) == (1, True)
    assert [path.read_bytes() for path in model.parent.iterdir()] == [earlier]


@pytest.mark.parametrize("refusals", [3, 1000])
def test_a_reader_that_holds_the_file_on_windows_costs_no_work(refusals, model, pyrapool, monkeypatch):
    replace, held = Path.replace, iter(range(refusals))

    def as_on_windows(draft, target):
        if next(held, None) is not None:
            raise PermissionError(errno.EACCES, "Access is denied")
        return replace(draft, target)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    monkeypatch.setattr("pyrapool.storage.atomic.REPLACE_PAUSE", 0)
    status, _, messages = pyrapool("review", model, "--below", 0.123)
    written = model if refusals == 3 else model.with_name("m-new")
    assert load(written).model_.policy.review_below == 0.123
    assert (status, "m-new" in messages) == ((0, False) if refusals == 3 else (1, True))


@pytest.mark.skipif(sys.platform == "win32", reason="links need a privilege")
@pytest.mark.parametrize(
    "name",
    ["missing/m", "notes.txt", "notes.txt/m", "data", "loop", "loop/m", pytest.param("m" * 300, id="long")],
)
def test_a_bad_destination_is_refused_before_training(name, data, pyrapool, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    (tmp_path / "loop").symlink_to("loop")
    status, _, messages = pyrapool("train", data, "-o", tmp_path / name)
    assert (status, messages.count("\n"), name in messages) == (1, 1, True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data", "loop", "notes.txt"]
