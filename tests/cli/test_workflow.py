"""The commands round the default method, on a small backbone."""

import csv
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

from pyrapool import read_image
from pyrapool.data.layouts.sorted_folders import folder_name


@pytest.fixture
def train(pyrapool, tiny, stripes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for part, seed in (("photos", 0), ("new", 1)):
        for index, (image, label) in enumerate(zip(*stripes(6, seed), strict=True)):
            Path(part, label).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(f"{part}/{label}/{index}.png")
    settings = [f"--set={key}={value}" for key, value in tiny.items()]
    return lambda data, *words: pyrapool("train", data, "-o", "m", *settings, *words)


def rows(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_train_names_a_mislabelled_image_and_stores_the_policy(train, pyrapool):
    shutil.move("photos/down/4.png", "photos/across")
    status, out, err = train(
        "photos", "--good", "slanted", "--review-below", "0.6", "--report", "r.html", "-v"
    )
    assert status == 0
    assert "a surface, or a whole scene" in err
    assert out.partition("mislabelled")[2].splitlines()[2].split()[:3] == [
        str(Path("photos/across/4.png")),
        "across",
        "down",
    ]
    assert all(text in out for text in ("95% interval", "Missed defects", "0.6 (this model)"))
    assert "cross-validated on" in Path("r.html").read_text("utf-8")

    assert pyrapool("review", "m", "--below", "1")[0] == 0
    found = {(row["verdict"], row["review"]) for row in rows(pyrapool("predict", "m", "new")[1])}
    assert found == {("pass", "false"), ("fail", "true")}
    assert pyrapool("review", "m", "--below", "90")[0] == 1
    summary = json.loads(pyrapool("info", "m", "--json")[1])
    assert (summary["review_below"], summary["good"]) == (1, "slanted")


@pytest.mark.slow
def test_the_labelling_loop(train, pyrapool, real):
    shutil.rmtree("photos/across")
    pyrapool("train", "photos", "-o", "m", *(f"--set={key}={value}" for key, value in real.items()))
    shutil.rmtree("photos")
    shutil.copy("new/down/1.png", "new/slanted/4.png")
    for _ in range(2):
        assert pyrapool("predict", "m", "new", "--sort-into", "sorted")[0] == 0
    assert len(list(Path("sorted").glob("*/*.png"))) == 19
    assert len(list(Path("sorted").glob("*/4*.png"))) == 2
    Path("new/slanted/4.png").unlink()
    assert len(rows(pyrapool("predict", "m", "new", "--pick", 4)[1])) == 4

    Path("sorted/across").mkdir()
    for path in sorted(Path("new/across").iterdir())[:5]:
        shutil.move(f"sorted/unknown/{path.name}", "sorted/across")
    status, out, err = pyrapool("update", "m", "sorted", "-o", "m2")
    assert (status, "New: across." in out, "unknown" in err) == (0, True, True)
    changes = json.loads(pyrapool("evaluate", "m2", "new", "--against", "m", "--json")[1])
    assert ([row["is"] for row in changes["mended"]], changes["broken"]) == (["across"] * 6, [])
    assert "6 mended, 0 broken" in pyrapool("evaluate", "m2", "new", "--against", "m")[1]


def test_awkward_class_names_stay_inside_the_folder_and_come_back(train, pyrapool):
    names = {"across": "../up", "down": "unknown", "slanted": "50%"}
    lines = [f"{path.as_posix()},{names[path.parent.name]}" for path in Path("photos").glob("*/*")]
    Path("t.csv").write_text("\n".join(["path,label", *lines]))
    train("t.csv", "--false-alarms", "0")
    pyrapool("predict", "m", "photos", "--sort-into", "out/sorted")
    assert [path.name for path in Path("out").iterdir()] == ["sorted"]
    result = json.loads(pyrapool("evaluate", "m", "out/sorted", "--json")[1])
    assert (result["accuracy"], result["samples"], result["unseen"]) == (1, 18, {})
    assert [folder_name(name) for name in ("50%", "é a", ".x")] == ["50%", "é a", "%2Ex"]
    assert "folder of its own" in pyrapool("predict", "m", "out", "--sort-into", "out/sorted")[2]


def test_a_region_is_sorted_as_a_lossless_crop(train, pyrapool):
    train("photos")
    Path("t.csv").write_text("path,xmin,ymin,xmax,ymax\nnew/down/1.png,1,2,21,23")
    pyrapool("predict", "m", "t.csv", "--sort-into", "sorted")
    (crop,) = Path("sorted").glob("*/*.png")
    assert np.array_equal(read_image(crop), read_image("new/down/1.png")[2:23, 1:21])


def test_explain_writes_an_image_and_a_row_each_and_replaces_nothing(train, pyrapool):
    train("photos")
    Path("out").mkdir()
    Path("out/1-1.png").write_text("mine")
    status, _, _ = pyrapool("explain", "m", "new/down/1.png", "gone.png", "-o", "out", "--class", "across")
    first, second = rows(Path("out/evidence.csv").read_text())
    assert (status, first["label"], bool(second["error"]), Path("out/1-1.png").read_text()) == (
        1,
        "down",
        True,
        "mine",
    )
    width, height = Image.open("new/down/1.png").size
    assert Image.open(Path("out", first["picture"])).size == (width, height)
    assert (0 <= int(first["x"]) < width, 0 <= int(first["y"]) < height) == (True, True)


def test_the_model_remembers_channels_and_projection(train, pyrapool):
    for path in list(Path().glob("*/*/*.png")):
        stack = np.zeros((2, 4, *Image.open(path).size[::-1]), np.uint8)
        stack[1, 3] = Image.open(path)
        tifffile.imwrite(path.with_suffix(".tif"), stack, imagej=True, metadata={"axes": "ZCYX"})
        path.unlink()
    assert "--projection" in train("photos", "--channels", "4")[2]
    assert train("photos", "--channels", "4", "--projection", "max")[0] == 0
    assert json.loads(pyrapool("evaluate", "m", "new", "--json")[1])["accuracy"] == 1
    assert pyrapool("explain", "m", "new/down/1.tif", "-o", "out")[0] == 0


def test_the_cache_is_shown_and_cleared(train, pyrapool, monkeypatch):
    monkeypatch.setenv("PYRAPOOL_CACHE", "kept")
    train("photos", "--set", "views=false")
    pyrapool("predict", "m", "new")
    assert "kept: 18 entries" in pyrapool("cache")[1]
    assert "kept: 0 entries" in pyrapool("cache", "--clear")[1]


def test_sound_parts_of_a_multi_label_model_go_round_the_loop(train, pyrapool):
    names = {"across": "a|b", "down": "b", "slanted": ""}
    lines = [f"{path.as_posix()},{names[path.parent.name]}" for path in Path("photos").glob("*/*")]
    Path("t.csv").write_text("\n".join(["path,labels", *lines]))
    Path("sound.csv").write_text("\n".join(["path,labels", *(line for line in lines if line.endswith(","))]))
    train("t.csv")
    assert "All labels right: 100.0%" in pyrapool("evaluate", "m", "sound.csv", "--report", "r.html")[1]
    pyrapool("predict", "m", "photos", "--sort-into", "sorted")
    shutil.move(next(Path("sorted/a").iterdir()), "sorted/no_label/moved.png")
    shutil.copy("new/slanted/2.png", "sorted/no_label/new.png")
    assert pyrapool("update", "m", "sorted", "-o", "m")[0] == 0
    summary = json.loads(pyrapool("info", "m", "--json")[1])
    assert (summary["samples"], summary["counts"]) == (19, {"a": 5, "b": 12})


@pytest.mark.parametrize("line", ["predict m new --pick 2", "explain m new -o out", "update m new -o m"])
def test_shrinking_is_announced(line, train, pyrapool):
    train("photos", "--set", "max_tokens=64", "--set", "views=false")
    assert "Shrunk to the model's working scale" in pyrapool(*line.split())[2]


def test_a_folder_is_no_name_for_an_export(train, pyrapool):
    train("photos", "--set", "views=false")
    assert "Give a file name" in pyrapool("export", "m", "-o", ".")[2]


def test_each_command_ends_with_a_next_step_that_stays_out_of_tables(train, pyrapool):
    assert train("photos")[1].splitlines()[-1].startswith("Next: `pyrapool predict m FOLDER`")
    steps = {
        "predict m new": "pyrapool watch m FOLDER",
        "predict m new --sort-into sorted": "pyrapool update m sorted -o NEW",
        "evaluate m new": "pyrapool review m",
        "explain m new/down/1.png -o why": "pyrapool update m DATA",
        "review m": "pyrapool watch m FOLDER",
        "info m --no-cycle-time": "pyrapool predict m FOLDER",
        "update m new -o m2": "pyrapool evaluate m2 DATA --against m",
    }
    for command, step in steps.items():
        _, out, err = pyrapool(*command.split())
        assert step in err.splitlines()[-1]
        assert "Next:" not in out
