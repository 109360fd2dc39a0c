"""Missed defects and false rejects, as the commands give them."""

import csv
import io
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import roc_auc_score

from pyrapool import Classifier
from pyrapool.report.assessment import cross_validation
from pyrapool.report.decisions import held_out_decisions

pytestmark = pytest.mark.filterwarnings("ignore::pyrapool.core.run.Notice")
SILLY = ("1 class", "Too few", "accuracy", "recall")


def write_parts(folder, count, seed):
    """Grainy surfaces. A bar is bright, a spot is dark, and any other kind cannot be seen."""
    images = np.random.default_rng(seed).normal(120, 6, (count, 32, 32))
    images[:, 14:18, 8:24] += 110 * (folder.name == "bar")
    images[:, 12:20, 12:20] -= 110 * (folder.name == "spot")
    folder.mkdir(parents=True)
    for index, image in enumerate(images.clip(0, 255).astype(np.uint8)):
        Image.fromarray(image).save(folder / f"{index}.png")


@pytest.fixture(scope="module")
def prepared(tiny, tmp_path_factory):
    root = tmp_path_factory.mktemp("figures")
    counts = {"train/good": 20, "train/bar": 4, "test/good": 8, "test/spot": 3, "test/hidden": 5}
    for seed, (name, count) in enumerate(counts.items()):
        write_parts(root / name, count, seed)
    Classifier(**tiny).fit(root / "train/good").save(root / "alone")
    Classifier("llc", words=8).fit(root / "train").save(root / "labels")
    return root


@pytest.fixture(autouse=True)
def folder(prepared, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(prepared, tmp_path / "copy"))


def predicted(pyrapool, model, data):
    rows = list(csv.DictReader(io.StringIO(pyrapool("predict", model, data)[1])))
    return rows, np.array([Path(row["path"]).parent.name == "good" for row in rows])


def test_good_parts_alone_have_no_accuracy(pyrapool, tiny):
    settings = [f"--set={key}={value}" for key, value in tiny.items()]
    status, trained, messages = pyrapool("train", "train/good", "-o", "m", "--report", "r.html", *settings)
    assert status == 0
    assert trained.splitlines()[-1].startswith("Next: measure missed defects with `pyrapool evaluate m DATA`")
    assert trained.startswith("Not yet shown to be safe")
    assert not re.search("token|ridge|kernel|AUROC", trained + messages + pyrapool("info", "m")[1])
    assert "view_tokens" in pyrapool("info", "m", "--verbose")[1]
    for out in (trained, pyrapool("info", "m")[1], pyrapool("review", "m")[1]):
        assert "Missed defects: unmeasured" in out
        assert trained.splitlines()[3] in out
        assert not [text for text in SILLY if text in out]
    assert "unmeasured" in Path("r.html").read_text("utf-8")
    summary = json.loads(pyrapool("info", "m", "--json")[1])
    assert (summary["per_class"], summary["review"], summary["held_out"]["auroc"]) == (
        {"good": None},
        [],
        None,
    )
    # With 20 parts the threshold is at the worst, which must count against it.
    assert summary["held_out"]["false_rejects"] >= 1 / 20
    assert "takes 99 separate good parts" in pyrapool("review", "m", "--false-rejects", 0.01)[1]


def test_evaluate_counts_every_image_as_predict_judges_it(pyrapool):
    rows, good = predicted(pyrapool, "alone", "test")
    passed = np.array([row["verdict"] == "pass" for row in rows])
    result = json.loads(pyrapool("evaluate", "alone", "test", "--json")[1])
    assert (result["missed_defects"], result["false_rejects"]) == (
        passed[~good].mean(),
        (~passed)[good].mean(),
    )
    assert result["auroc"] == pytest.approx(
        roc_auc_score(~good, [float(row["defect_score"]) for row in rows])
    )
    assert (result["accuracy"], result["samples"], result["unseen"]) == (None, 16, {"hidden": 5, "spot": 3})
    assert len(result["escapes"]) == passed[~good].sum() > 0
    out = pyrapool("evaluate", "alone", "test")[1]
    assert out.startswith(f"Missed defects: {passed[~good].sum()} of 8 (")
    assert result["escapes"][0] in out


def test_a_part_with_two_defects_is_one_defective_part(pyrapool):
    Path("t.csv").write_text("path,label\ntest/spot/0.png,spot\ntest/spot/0.png,bar\ntest/good/0.png,good\n")
    assert pyrapool("evaluate", "alone", "t.csv")[1].startswith("Missed defects: 0 of 1 ")


def test_a_row_of_the_table_is_what_review_then_gives(pyrapool):
    strictest, *_ = json.loads(pyrapool("evaluate", "alone", "test", "--json")[1])["inspection"]["thresholds"]
    assert (strictest["option"], strictest["rate"], strictest["chosen"]) == ("--false-rejects", 0.2, False)
    pyrapool("review", "alone", strictest["option"], strictest["rate"])
    result = json.loads(pyrapool("evaluate", "alone", "test", "--json")[1])
    assert all(result[key] == strictest[key] for key in ("missed_defects", "false_rejects"))


@pytest.mark.parametrize("model", ["alone", "labels"])
def test_unseen_kinds_alone_can_be_scored(model, pyrapool):
    shutil.rmtree("test/good")
    status, out, _ = pyrapool("evaluate", model, "test", "--report", "r.html")
    assert (status, "of 8 (" in out.splitlines()[0], "accuracy" in out) == (0, True, False)
    assert "False rejects: unmeasured" in out


def test_good_parts_under_another_usual_name_are_no_defects(pyrapool):
    Path("test/good").rename("test/OK")
    result = json.loads(pyrapool("evaluate", "alone", "test", "--json")[1])
    assert result["inspection"]["false_rejects"]["total"] == 8


def test_without_a_memory_bank_the_labels_decide(pyrapool):
    rows, good = predicted(pyrapool, "labels", "test")
    missed = np.array([row["label"] == "good" for row in rows])[~good].mean()
    result = json.loads(pyrapool("evaluate", "labels", "test", "--json")[1])
    assert result["missed_defects"] == result["review"][0]["missed_defects"] == missed > 0
    assert {each["name"]: each["precision"] for each in result["classes"]}["good"] < 1
    assert "accuracy" not in pyrapool("evaluate", "labels", "test")[1]
    out = pyrapool("info", "labels")[1]
    assert all(text in out for text in ("Missed defects: 0 of 4", "no memory bank", "held-out recall"))


def test_against_compares_verdicts(pyrapool):
    shutil.copy("alone", "strict")
    pyrapool("review", "strict", "--false-rejects", 0.95)
    changes = json.loads(pyrapool("evaluate", "strict", "test", "--against", "alone", "--json")[1])
    assert {tuple(row.values())[1:] for row in changes["mended"]} == {("hidden", "pass", "fail")}
    assert {tuple(row.values())[1:] for row in changes["broken"]} == {("good", "pass", "fail")}


def test_the_only_image_of_a_defect_counts_and_the_model_keeps_the_figures(tiny):
    paths = [*Path("train/good").iterdir(), *Path("train/bar").iterdir(), Path("test/hidden/0.png")]
    classifier = Classifier(views=False, **tiny).fit(paths, [path.parent.name for path in paths])
    samples, *_ = classifier._labelled(paths, [path.parent.name for path in paths], None)
    trained = cross_validation(classifier.model_, samples, classifier.held_out_)
    assert (trained.decisions.missed_defects.total, trained.scored.sum()) == (5, 24)
    assert trained.decisions.as_json(trained.model) == held_out_decisions(trained.model).as_json(
        trained.model
    )


def test_a_model_at_chance_says_so_and_doubts_no_label(pyrapool):
    write_parts(Path("noise/good"), 16, 7)
    write_parts(Path("noise/hidden"), 16, 8)
    out = pyrapool("train", "noise", "-o", "m", "--method", "llc", "--set", "words=8", "--verbose")[1]
    assert out.startswith("Not safe")
    assert ("Not usable" in out, "mislabelled" in out) == (True, False)
    assert ["0.99", "none", "-", "-", "-"] in [line.split() for line in out.splitlines()]
    assert out.endswith("Next: add images, and train again.\n")
    assert json.loads(pyrapool("evaluate", "alone", "noise", "--json")[1])["at_chance"]
