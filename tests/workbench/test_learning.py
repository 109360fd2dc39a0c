"""Look-alikes, training, proposals, the threshold and the saved model."""

import shlex
from threading import Event

import pytest
import torch

from pyrapool import load
from pyrapool.core.errors import DataError, OutputError
from pyrapool.core.run import Run
from pyrapool.features import tokens
from pyrapool.methods.pretrained.settings import PretrainedSettings
from pyrapool.report.decisions import held_out_decisions
from pyrapool.workbench.jobs import Job, results_so_far
from pyrapool.workbench.labels import ConflictError
from pyrapool.workbench.learning import Choices
from pyrapool.workbench.lookalikes import find_lookalikes
from pyrapool.workbench.saving import Saving

GOOD = {f"plain{n:02}.png": "good" for n in range(12)}
FOUR = {"plain00.png": "a", "plain01.png": "a", "spot0.png": "b", "spot1.png": "b"}


def finish(job, state="done"):
    job.wait()
    assert job.state == state, job.error


def train(session, **choices):
    session.start_training(Choices(**choices))
    finish(session.job)
    return session.results.as_json()


def test_lookalikes_are_of_one_kind_and_leave_out_a_damaged_file(open_session, parts):
    (parts / "cut.png").write_bytes(b"")
    (session := open_session(parts)).start_grouping()
    finish(session.grouping)
    assert sorted(name for group in session.groups for name in group) == sorted(
        {*session.folder.files} - {"cut.png"}
    )
    assert all(len({name[:4] for name in group}) == 1 for group in session.groups)
    assert len(session.groups) < 12


def test_lookalikes_are_found_in_the_precision_of_training(open_session, parts, tiny, monkeypatch):
    used, compute = set(), tokens.run_backbone
    monkeypatch.setattr(
        tokens, "run_backbone", lambda *a: used.add(a[1].precision == torch.int8) or compute(*a)
    )
    settings = PretrainedSettings(int8=True, **tiny)
    list(find_lookalikes(open_session(parts).folder, settings, Run(), lambda: None))
    assert used == {True}


def test_results_come_in_batches_that_double(monkeypatch):
    monkeypatch.setattr("pyrapool.workbench.jobs.FIRST_BATCH", 2)
    rounds = results_so_far(lambda name: DataError() if name == "c" else name, list("abcdefghi"), Run(), "")
    assert ["".join(found.values()) for found in rounds] == ["ab", "abd", "abdefgh", "abdefghi"]


def test_a_part_that_fails_is_asked_about_first_and_never_proposed_as_good(open_session, parts, give):
    give(session := open_session(parts), GOOD)
    proposals = train(session)["proposals"]
    assert [proposals[f"spot{n}.png"]["labels"] for n in range(8)] == [None] * 8
    assert ("good",) in [each["labels"] for each in proposals.values()]

    assert session.results.as_json()["asked"][0].startswith("spot")


def test_the_saved_model_has_the_threshold_and_its_command_makes_it_again(
    open_session, parts, give, pyrapool
):
    give(session := open_session(parts), GOOD | {f"spot{n}.png": "spot" for n in range(5)})
    table = session.labels.path.read_bytes()
    shown = train(session)
    assert [shown["proposals"][f"spot{n}.png"]["labels"] for n in (5, 6, 7)] == [("spot",)] * 3
    assert sorted(shown["asked"]) == sorted(session.folder.files.keys() - session.labels.table.marks.keys())
    assert session.labels.path.read_bytes() == table
    assert len(session.results.model.unlabelled.signs) == 7

    strictest, first = (shown["scale"]["positions"][place] for place in (0, shown["position"]))
    assert strictest["verdicts"].count("0") < first["verdicts"].count("0")
    with pytest.raises(ConflictError):
        session.move_threshold(0, first["policy"])
    session.move_threshold(0, strictest["policy"])
    session.start_saving(Saving(name="line 3", kind="pyra"))
    finish(session.job)
    decisions = held_out_decisions(load(path := parts / "line 3.pyra").model_)
    assert strictest["figures"][1].value == f"{decisions.false_rejects.images} of 12"
    assert len(session.results.as_json()["mistakes"]["rejects"]) == decisions.false_rejects.images

    saved, (_, command) = path.read_bytes(), session.status()["saved"]["pyra"]["commands"][-1]
    with pytest.raises(ConflictError, match="already"):
        session.start_saving(Saving(name="line 3", kind="pyra"))
    with pytest.raises(OutputError, match="Give a name"):
        session.start_saving(Saving(name="../up", kind="pyra"))
    path.unlink()
    assert pyrapool(*shlex.split(command)[1:])[0] == 0
    assert path.read_bytes() == saved


def test_unlabelled_images_that_would_take_long_are_left_out_of_training(
    open_session, parts, give, monkeypatch
):
    monkeypatch.setattr("pyrapool.workbench.learning.CHEAP_PIXELS", 19 * 40 * 32)
    give(session := open_session(parts), FOUR)
    shown = train(session)
    assert (session.results.model.unlabelled, len(shown["proposals"])) == (None, 20)
    assert "they would take long" in shown["notes"][0]


def test_new_labels_are_prepared_before_the_next_training(
    open_session, write_parts, give, tmp_path, monkeypatch
):
    monkeypatch.setenv("PYRAPOOL_CACHE", str(tmp_path / "cache"))
    give(session := open_session(write_parts(tmp_path / "in", [*FOUR, "spot2.png"]), {"views": True}), FOUR)
    train(session)
    give(session, {"spot2.png": "b"})
    finish(session.prefetching)
    cached = session.run.cache.usage()
    train(session)
    assert session.run.cache.usage() == cached


def test_a_cancelled_training_leaves_no_model(open_session, parts, give, monkeypatch):
    give(session := open_session(parts), GOOD)
    started, cancelled, task = Event(), Event(), Job.task

    def pausing(job, *step):
        started.set()
        cancelled.wait(30)
        return task(job, *step)

    monkeypatch.setattr(Job, "task", pausing)
    session.start_training(Choices())
    started.wait(30)
    session.job.cancel()
    cancelled.set()
    finish(session.job, "cancelled")
    assert session.results is None


def test_without_the_weights_it_says_so_and_still_labels(open_session, few, give, offline):
    (session := open_session(few, {"backbone": "facebook/dinov2-small"})).start_grouping()
    finish(session.grouping, "failed")
    assert "backbone=FOLDER" in session.status()["grouping"]["error"]
    give(session, {"a.png": "good"})
    assert session.labels.good == "good"
