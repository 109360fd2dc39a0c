import json
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from pyrapool import Classifier, PyrapoolError
from pyrapool.core.run import Run
from pyrapool.inference import cycle_time


def test_it_times_files_of_the_training_size_without_the_cache(pretrained, monkeypatch):
    model, shapes = replace(pretrained.model_, image_size=(50, 20)), []
    infer = type(model.predictor).infer
    monkeypatch.setattr(
        type(model.predictor), "infer", lambda *a: (shapes.append(a[1].source.shape), infer(*a))[1]
    )
    monkeypatch.setattr(cycle_time, "perf_counter", iter([0, 1, 2, 2.25, 3, 3.5, 4, 4.75]).__next__)
    times = cycle_time.cycle_times(model, Run(cache=SimpleNamespace(fetch=pytest.fail)))
    assert times == pytest.approx((0.5, 0.745))
    assert shapes[-4:] == [(20, 50, 3)] * 4


def test_a_cycle_time_is_met_with_smaller_views_or_refused(tiny, flawed, monkeypatch):
    def times(model, *_):
        return cycle_time.CycleTimes(*[(model.settings["view_tokens"] or 1024) / 1000] * 2)

    monkeypatch.setattr("pyrapool.training.pacing.cycle_times", times)
    monkeypatch.setattr("pyrapool.training.pacing.FLAW_WIDTHS", (8,))
    images = flawed(6, 100, 120)[0][1::2]
    with pytest.warns(UserWarning) as notices:
        paced = Classifier(cycle_time=0.3, **tiny).fit(images, ["good"] * 3)
    assert 100 < paced.model_.settings["view_tokens"] <= 300
    assert any("Of made flaws" in str(each.message) for each in notices)
    with pytest.raises(PyrapoolError, match="seconds cannot be met"), pytest.warns(UserWarning):
        Classifier(cycle_time=0.001, **tiny).fit(images, ["good"] * 3)


def test_train_and_info_state_it(pyrapool, tiny, tmp_path):
    for number, width in enumerate((20, 24, 28, 90, 24)):
        (tmp_path / "good").mkdir(exist_ok=True)
        pixels = np.random.default_rng(number).integers(0, 256, (16, width), np.uint8)
        Image.fromarray(pixels).save(tmp_path / f"good/{number}.png")
    model, stated = tmp_path / "m", "one image of 24 x 16 pixels takes"
    settings = [word for name, value in tiny.items() for word in ("--set", f"{name}={value}")]
    assert stated in pyrapool("train", tmp_path / "good", "-o", model, *settings)[1]
    assert stated in pyrapool("info", model)[1]
    assert "Cycle" not in pyrapool("info", model, "--no-cycle-time")[1]
    assert "cycle_seconds" not in json.loads(pyrapool("info", model, "--json")[1])
    assert json.loads(pyrapool("info", model, "--json", "--cycle-time")[1])["cycle_seconds"] > 0
    assert (
        "no cycle time" in pyrapool("info", Path(__file__).parents[1] / "storage/format-1/pretrained.pyra")[1]
    )
