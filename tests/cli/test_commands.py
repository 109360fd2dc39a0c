import csv
import io
import json
import shlex
import shutil
import subprocess
import sys

import pytest
from PIL import Image

from pyrapool import load
from pyrapool.cli.terminal import sparkline

MLCW = ("--method", "mlcw", "--set", "words=16")
NAMES = {"across": "=1+1", "down": "[red]007", "slanted": "é 傷, a"}


@pytest.fixture
def folder(stripes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for part, seed in (("photos", 0), ("new", 1)):
        for index, (image, label) in enumerate(zip(*stripes(4, seed), strict=True)):
            (tmp_path / part / NAMES[label]).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(tmp_path / part / NAMES[label] / f"{index}.png")
    return tmp_path


@pytest.fixture
def model(pyrapool, folder):
    status, out, _ = pyrapool("train", "photos", "-o", "m.pyra", *MLCW)
    assert status == 0
    assert out.startswith(
        "Wrote m.pyra: 3 classes. Held-out mean per-class accuracy: 100.0% (95% interval 75.7%"
    )
    return folder / "m.pyra"


def rows(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_predict_writes_the_columns_and_agrees_with_python(pyrapool, model):
    status, out, _ = pyrapool("predict", model, "new", "--scores")
    table, classifier = rows(out), load(model)
    scores = [f"score:{name}" for name in classifier.classes_]
    assert status == 0
    assert list(table[0]) == ["path", "label", "confidence", "unknown", "novelty", "error", "review", *scores]
    assert [row["label"] for row in table] == ["'=1+1"] * 4 + ["[red]007"] * 4 + ["é 傷, a"] * 4
    for row, chances in zip(table, classifier.predict_proba([row["path"] for row in table]), strict=True):
        assert [float(row[column]) for column in scores] == pytest.approx(chances, abs=1e-5)
        assert float(row["confidence"]) == pytest.approx(chances.max(), abs=1e-5)
        assert row["unknown"] == str(float(row["novelty"]) > 0).lower()


def test_predictions_read_back_as_a_table(pyrapool, model):
    assert pyrapool("predict", model, "new", "-o", "out.csv")[:2] == (0, "")
    assert pyrapool("predict", model, "new", "-o", "out.csv")[0] == 0
    assert json.loads(pyrapool("evaluate", model, "out.csv", "--json")[1])["mean_per_class_accuracy"] == 1
    assert "both an input and the output" in pyrapool("predict", model, "out.csv", "-o", "out.csv")[2]


def test_a_bad_image_gets_its_row_and_stops_no_other(pyrapool, model, folder):
    (folder / "empty.png").touch()
    status, out, err = pyrapool("predict", model, "empty.png", "new/=1+1/0.png", "gone.png")
    assert status == 1
    assert [(row["label"], bool(row["error"])) for row in rows(out)] == [
        ("", True),
        ("'=1+1", False),
        ("", True),
    ]
    assert "2 images could not be used" in err


def test_regions_and_several_labels(pyrapool, folder):
    lines = [
        f'"{path.relative_to(folder)}",{"wave|flat" if path.parent.name == "=1+1" else "wave"},0,0,24,24'
        for path in sorted(folder.glob("*/*/*.png"))
    ]
    (folder / "t.csv").write_text("\n".join(["path,labels,xmin,ymin,xmax,ymax", *lines]), encoding="utf-8")
    assert "Held-out mAP: 100.0%" in pyrapool("train", "t.csv", "-o", "m", *MLCW)[1]
    first, *_, last = rows(pyrapool("predict", "m", "t.csv")[1])
    assert (first["labels"], last["labels"], first["xmax"]) == ("flat|wave", "wave", "24")
    assert pyrapool("evaluate", "m", "t.csv")[1].startswith(
        "mAP: 100.0% by VOC 2007's rule, 100.0% by the area rule"
    )


def test_evaluate_matches_classes_by_name_and_counts_training_images(pyrapool, model, folder):
    (folder / "new" / "=1+1").rename(folder / "new" / "extra")
    shutil.copy(folder / "photos" / "=1+1" / "0.png", folder / "new" / "[red]007")
    out = pyrapool("evaluate", model, "new")[1]
    assert out.startswith("Mean per-class accuracy: 90.0%")
    assert "trained on 1 of them" in out
    assert "'extra' (4 images)" in out
    assert ["[red]007", "=1+1", "1"] in [line.split() for line in out.splitlines()]


def test_info(pyrapool, model, folder):
    summary = json.loads(pyrapool("info", model, "--json")[1])
    assert (summary["classes"], summary["estimate"], summary["settings"]["words"]) == (
        sorted(NAMES.values()),
        1,
        16,
    )
    assert "[red]007" in pyrapool("info", model)[1]
    assert not any(text in model.read_bytes() for text in (folder.name.encode(), b"photos", b".png"))


def test_unreadable_images_are_all_listed_or_skipped(pyrapool, model, folder):
    for name in ("a.jpg", "b.jpg" if sys.platform == "win32" else "b\x1b.jpg"):
        (folder / "photos" / "=1+1" / name).touch()
    before = model.read_bytes()
    status, _, err = pyrapool("train", "photos", "-o", model)
    assert (status, model.read_bytes()) == (1, before)
    assert all(text in err for text in ("2 images cannot be used", "a.jpg", "--skip-unreadable"))
    assert "\x1b" not in err
    assert pyrapool("train", "photos", "-o", model, *MLCW, "--skip-unreadable")[0] == 0
    assert model.read_bytes() == before


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train nowhere -o m", "nowhere"),
        ("train photos -o nowhere/m", "cannot be written"),
        ("train photos -o photos/=1+1/0.png", "not a pyrapool model"),
        ("train photos -o m --method lcc", "Did you mean 'llc'"),
        ("train photos -o m --set token=3", "Did you mean 'tokens'"),
        ("train photos -o m --set seed=3", "Unknown setting 'seed'"),
        ("train photos -o m --set words", "KEY=VALUE"),
        ("train photos/=1+1 -o m", "class"),
        ("predict nothing.pyra new", "nothing.pyra"),
        ("predict nothing.pyra new -o photos/=1+1/0.png", "left alone"),
        ("info photos/=1+1/0.png", "not a pyrapool model"),
        ("methods sift", "Unknown method"),
    ],
)
def test_a_mistake_gets_one_message(line, message, pyrapool, folder):
    status, out, err = pyrapool(*line.split())
    assert (status, out) == (1, "")
    assert err.startswith("Error: ")
    assert message in err
    assert not (folder / "m").exists()


def test_methods_lists_settings_and_presets(pyrapool):
    out = pyrapool("methods", "mlcw")[1]
    assert all(text in out for text in ("cell_classifier", "voc2007", "grids=1x1,2x2,3x1"))


@pytest.mark.slow
def test_the_demo_goes_on_offline_and_its_next_commands_run(pyrapool, tmp_path, monkeypatch, offline):
    monkeypatch.chdir(tmp_path)
    status, out, _ = pyrapool("demo", "-o", "my demo")
    assert status == 0
    assert float(out.partition("\nMean per-class accuracy: ")[2].partition("%")[0]) >= 90
    assert "cannot be downloaded" in out
    commands = out.partition("Try next:\n")[2].splitlines()
    assert [pyrapool(*shlex.split(command)[1:])[0] for command in commands] == [0] * 4


def test_the_demo_detects_and_leaves_what_the_docs_use(pyrapool, tmp_path, monkeypatch, tiny):
    monkeypatch.chdir(tmp_path)
    quick = tiny | {"tokens": 32, "max_tokens": 64}
    monkeypatch.setattr("pyrapool.cli.demo.QUICK", quick)
    monkeypatch.setattr(
        "pyrapool.cli.demo.QUICK_DETECTOR", quick | {"detection_views": 0, "detection_steps": 1}
    )
    monkeypatch.setattr("pyrapool.data.drawn_parts.GOOD", [[]] * 3)
    status, out, messages = pyrapool("demo")
    assert (status, out.count("crack 3.1 mm, crack 2 mm")) == (0, 2), messages
    assert (tmp_path / "pyrapool-demo/pictures/test/brick/crop-015.png").exists()
    commands = out.partition("Try next:\n")[2].splitlines()[:3]
    assert [pyrapool(*shlex.split(command)[1:])[0] for command in commands] == [0] * 3
    assert "length_mm,width_mm,sized_by,excused" in (tmp_path / "pyrapool-demo/findings.csv").read_text()


def test_help_imports_nothing_heavy():
    script = "import sys, pyrapool.cli.main; print({'numpy', 'torch', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


@pytest.mark.slow
def test_a_closed_pipe_ends_quietly(model):
    command = [sys.executable, "-m", "pyrapool", "predict", model, "new"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


def test_sparkline():
    assert sparkline([0, 7, 3.5]) == "▁█▄"


def test_predict_says_when_it_leaves_pages_unread(pyrapool, model):
    pages = [Image.open(f"new/=1+1/{index}.png") for index in (0, 3)]
    pages[0].save("stack.tif", save_all=True, append_images=pages[1:])
    status, out, err = pyrapool("predict", model, "stack.tif")
    assert (status, rows(out)[0]["label"]) == (0, "'=1+1")
    assert "first page or frame is used of stack.tif" in err


def test_a_corrected_table_is_kept_when_predict_runs_again(pyrapool, model, folder):
    for _ in range(2):
        pyrapool("predict", model, "new", "-o", "out.csv")
    assert [path.name for path in folder.glob("*.csv")] == ["out.csv"]
    corrected = (folder / "out.csv").read_bytes().replace(b",[red]007,", b",dent,")
    (folder / "out.csv").write_bytes(corrected)
    assert "out-earlier.csv" in pyrapool("predict", model, "new", "-o", "out.csv")[2]
    assert (folder / "out-earlier.csv").read_bytes() == corrected != (folder / "out.csv").read_bytes()


@pytest.mark.parametrize("odd", [0.0, 255.0])
def test_one_odd_image_is_named_and_does_not_widen_the_range(odd, pyrapool, folder):
    Image.new("F", (30, 30), odd).save("photos/=1+1/odd.tif")
    assert "odd.tif are far outside" in pyrapool("train", "photos", "-o", "m", *MLCW)[2]
    (row,) = rows(pyrapool("predict", "m", "photos/=1+1/odd.tif")[1])
    assert (row["unknown"], float(row["confidence"]) < 0.34) == ("true", True)


def test_a_re_save_under_another_label_is_reported(pyrapool, folder):
    Image.open("photos/=1+1/0.png").save("photos/[red]007/again.jpg", quality=98)
    assert "again.jpg" in pyrapool("train", "photos", "-o", "m", *MLCW)[2].partition("different labels")[2]
