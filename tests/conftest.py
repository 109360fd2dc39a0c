import json
import os
import re
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from PIL import Image, ImageDraw

from benchmarks.timing import in_background
from pyrapool import Annotation, Classifier, Region
from pyrapool.cli.main import main
from pyrapool.core.detection import Detection, connected_parts
from pyrapool.core.errors import WeightsError
from pyrapool.data import load_sample
from pyrapool.methods.pretrained.predictor import Pretrained
from pyrapool.storage.model_file import save_model

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The folder of real images and file formats, which is not part of the project."""
    folder = Path(os.environ.get("PYRAPOOL_SHARED", Path(__file__).parents[2] / "shared"))
    if not folder.is_dir():
        pytest.skip("no shared data; set PYRAPOOL_SHARED")
    return folder


@pytest.fixture(scope="session")
def stripes():
    """Makes images of mixed sizes, whose class is the direction of their stripes, with their labels."""

    def make(per_class, seed=0, classes=("across", "down", "slanted")):
        random = np.random.default_rng(seed)
        directions = {"across": (0, 1), "down": (1, 0), "slanted": (0.7, 0.7)}
        images, labels = [], []
        for label in classes * per_class:
            y, x = np.mgrid[: random.integers(24, 64), : random.integers(24, 64)]
            wave = np.sin(0.8 * (directions[label][0] * x + directions[label][1] * y) + random.uniform(0, 6))
            images.append((128 + 70 * wave + random.normal(0, 12, x.shape)).clip(0, 255).astype(np.uint8))
            labels.append(label)
        return images, labels

    return make


@pytest.fixture
def pyrapool(capsys, monkeypatch):
    """Runs a command line; gives its status, output and messages."""

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["pyrapool", *map(str, words)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code or 0, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def code_of():
    """Gives all the code of one language on a page of the manual."""

    def read(page, language):
        text = (Path(__file__).parents[1] / page).read_text("utf-8")
        return "".join(re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL))

    return read


@pytest.fixture
def printed_by(code_of, capsys):
    """Runs the Python examples of a page, and gives the lines that they print."""

    def run(page):
        exec(code_of(page, "python"), {})
        return capsys.readouterr().out.splitlines()

    return run


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYRAPOOL_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def offline(monkeypatch):
    def refuse(*_, **__):
        raise ConnectionError("no network")

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_, **__: None)
    monkeypatch.setattr("huggingface_hub.snapshot_download", refuse)


@pytest.fixture(scope="session")
def hub():
    """Fetches a real backbone, or skips the test where the hub cannot be reached."""
    from pyrapool.features.weights import fetch_backbone

    def fetch(name="facebook/dinov2-small"):
        try:
            return fetch_backbone(name)
        except WeightsError:
            pytest.skip(f"{name} cannot be downloaded")

    return fetch


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The settings for a small DINOv2 with random weights, which is enough to tell simple patterns apart."""
    import torch
    from transformers import Dinov2Config, Dinov2Model

    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("backbones") / "tiny"
    config = Dinov2Config(
        hidden_size=32, num_hidden_layers=3, num_attention_heads=2, patch_size=4, image_size=64, mlp_ratio=2
    )
    network = Dinov2Model(config)
    with torch.no_grad():
        for name, values in network.named_parameters():
            values += 0.02 * torch.randn_like(values) * (values.ndim == 1 or "encoder" in name)
    network.save_pretrained(folder)
    normalisation = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
    (folder / "preprocessor_config.json").write_text(json.dumps(normalisation))
    return {"backbone": str(folder), "tokens": 64, "fine_tune": False}


@pytest.fixture(scope="session")
def real(hub):
    """The settings for the default backbone, on few tokens."""
    hub()
    return {"tokens": 36, "views": False, "fine_tune": False}


@pytest.fixture(scope="session")
def pretrained(tiny, stripes):
    return Classifier(**tiny).fit(*stripes(8))


@pytest.fixture(scope="session")
def flawed():
    """Makes noisy images, every second with a bright flaw; gives them, their labels and its (x, y)."""

    def make(count, height, width, seed=0):
        random = np.random.default_rng(seed)
        images = random.normal(100, 10, (count, height, width)).clip(0, 255).astype(np.uint8)
        places = np.column_stack([random.integers(6, side - 6, count) for side in (width, height)])
        for image, (x, y) in zip(images[::2], places[::2], strict=True):
            image[y - 6 : y + 6, x - 6 : x + 6] += 100
        return list(images), ["flaw", "sound"] * (count // 2), places

    return make


@pytest.fixture(scope="module")
def browser():
    from benchmarks.browser import has_chromium, open_chromium

    if not has_chromium():
        pytest.skip("needs chromium and chromedriver")
    with open_chromium() as driver:
        yield driver


@pytest.fixture(scope="session")
def surface():
    """Makes a grainy surface with marks, given as boxes: black cracks, white pits and grey stains."""

    def make(seed=0, **marks):
        pixels = np.random.default_rng(seed).normal(120, 6, (48, 96)).astype(np.uint8)
        for name, boxes in marks.items():
            for box in boxes:
                Region(*box).cut(pixels)[:] = {"crack": 0, "pit": 255, "stain": 30}[name]
        return pixels

    return make


@pytest.fixture(scope="session")
def belt():
    """Makes a frame of a green belt with pale plates on it. Each has a blue rivet at one end.

    A plate is given as its x, y and degrees, and a dict of what is wrong with it, if anything is.
    """

    def plate(scale=1.0, stretch=1.0, rivet=True, spot=False, colour=(200, 190, 170)):
        picture = Image.new("RGBA", (110, 110))
        draw = ImageDraw.Draw(picture)
        draw.rectangle((15, 35, 95, 75), colour)
        if rivet:
            draw.ellipse((20, 45, 40, 65), (30, 30, 160))
        if spot:
            draw.ellipse((62, 50, 72, 60), (0, 0, 0))
        return picture.resize((round(110 * scale * stretch), round(110 * scale)), Image.BICUBIC)

    def make(*plates, seed=0, size=(300, 260)):
        random, frame = np.random.default_rng(seed), Image.new("RGB", size, (40, 90, 50))
        for x, y, degrees, *wrong in plates:
            own = plate(**(wrong[0] if wrong else {})).rotate(degrees, Image.BICUBIC, expand=True)
            frame.paste(own, (round(x - own.width / 2), round(y - own.height / 2)), own)
        return (np.asarray(frame) + random.normal(0, 6, (*size[::-1], 3))).clip(0, 255).astype(np.uint8)

    return make


@pytest.fixture(scope="session")
def good_plates(belt):
    """Twelve frames of one good plate each, anywhere and at any angle."""
    places = np.random.default_rng(0).uniform((70, 70, 0), (230, 190, 360), (12, 3))
    return [belt(place, seed=seed) for seed, place in enumerate(places)]


@pytest.fixture(scope="session")
def plate_inspector(tiny, good_plates):
    with pytest.warns(UserWarning, match="false rejects"):
        return Classifier(view_tokens=144, close_ups=3, **tiny).fit(good_plates, ["good"] * 12)


@pytest.fixture(scope="session")
def untaught_detectors(tiny, surface):
    """Models of cracks and pits, with a memory bank and without. Their heads have learned little."""
    marks = {"crack": Region(10, 10, 40, 13), "pit": Region(60, 30, 66, 36)}
    images = [surface(seed, **{name: [box] for name, box in marks.items()}) for seed in range(3)]
    objects = [[Annotation(name, box, np.ones((48, 96), bool)) for name, box in marks.items()]] * 3
    options = tiny | {"detect": True, "detection_views": 0, "detection_steps": 25, "threads": 1}
    with pytest.warns(UserWarning):
        good = [surface(seed) for seed in range(3, 13)]
        return [
            Classifier(**options).fit(images + more, objects + [[]] * len(more), range(3 + len(more))).model_
            for more in (good, [])
        ]


@pytest.fixture
def detectors(untaught_detectors, monkeypatch, tmp_path):
    """The files of those models, made to find exactly the black and the white pixels. A speck is faint."""
    infer = Pretrained.infer

    def exactly(predictor, sample, run):
        output, pixels = infer(predictor, sample, run), load_sample(sample)[0]
        found = [
            Detection(column, 0.9 if mask.sum() > 4 else 0.2, box, mask)
            for column, level in zip(predictor.locator.columns, (0, 1), strict=True)
            for box, mask in connected_parts(np.atleast_3d(pixels)[..., 0] == level)
        ]
        peaks = output.scores.classes.copy()
        for column in predictor.locator.columns:
            peaks[0, column] = (
                1 if any(each.label == column and each.confidence > 0.5 for each in found) else -1
            )
        return output._replace(scores=output.scores._replace(classes=peaks), detections=tuple(found))

    monkeypatch.setattr(Pretrained, "infer", exactly)
    paths = tmp_path / "bank.pyra", tmp_path / "no-bank.pyra"
    for model, path in zip(untaught_detectors, paths, strict=True):
        save_model(replace(model, detection=replace(model.detection, min_confidence=0.5)), path)
    return paths


@pytest.fixture(scope="session")
def background():
    """Runs `python -m ...` for the length of a `with` block."""
    return in_background
