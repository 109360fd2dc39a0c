import json
from pathlib import Path

import numpy as np
import pytest
from fastapi.testclient import TestClient
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.ndimage import gaussian_filter

from pyrapool import Classifier, Region, Sample, load
from pyrapool.core.predictor import Scores
from pyrapool.core.run import Progress, Run
from pyrapool.data.appearance import appearance
from pyrapool.deploy.gate import Limits
from pyrapool.deploy.live_model import LiveModel
from pyrapool.deploy.service import make_app
from pyrapool.inference.drift_monitor import DriftMonitor
from pyrapool.validation.drift import (
    RUN_LENGTH,
    DriftReference,
    DriftTest,
    Observation,
    channels,
    fit_reference,
)

pytestmark = pytest.mark.filterwarnings("ignore::pyrapool.core.errors.Notice")


@given(st.integers(1, 9), st.integers(1, 9), st.booleans())
def test_appearance_is_its_formula(height, width, colour):
    pixels = np.random.default_rng(height).random((height, width, 3)[: 2 + colour], np.float32)
    grey = np.atleast_3d(pixels).mean(axis=2)
    places = [(y, x) for y in range(max(height - 1, 1)) for x in range(max(width - 1, 1))]
    levels = [grey[place] for place in places]
    across = np.mean([(grey[y, min(x + 1, width - 1)] - grey[y, x]) ** 2 for y, x in places])
    down = np.mean([(grey[min(y + 1, height - 1), x] - grey[y, x]) ** 2 for y, x in places])
    sharpness = np.sqrt(across + down) / np.std(levels) if len(places) > 1 else 0
    expected = [np.mean(levels), sharpness, across / (across + down) if across + down else 0.5]
    assert appearance(pixels) == pytest.approx(expected, rel=1e-3)


def test_a_large_image_is_sampled_at_its_full_resolution():
    pixels = gaussian_filter(np.random.default_rng(0).random((900, 800), np.float32), (1, 2))
    assert appearance(pixels) == pytest.approx(appearance(pixels[:250, :250]), rel=0.05)


def draw(random, count, classes=None):
    """Gives appearances and scores, which differ widely between the two classes."""
    classes = random.integers(0, 2, count) if classes is None else np.full(count, classes)
    values = random.normal(size=(count, 5)) + 10 * classes[:, None]
    return values[:, :3], Scores(np.eye(2)[classes], values[:, 3], values[:, 4])


def states(reference, appearances, scores):
    test, found = DriftTest(reference), []
    for stratum, values in zip(scores.classes.argmax(axis=1), channels(appearances, scores), strict=True):
        test.add(Observation(stratum, values))
        found.append(test.changes)
    return found


def reference_of(appearances, scores, copies=1):
    appearances, *parts = (np.repeat(each, copies, axis=0) for each in (appearances, *scores[:3]))
    return fit_reference(appearances, Scores(*parts), parts[0], np.arange(len(appearances)) // copies, False)


@pytest.mark.parametrize(("count", "copies"), [(4, 1), (20, 1), (200, 1), (6, 30)])
def test_unchanged_streams_raise_few_alarms_whatever_their_mix_and_defects(count, copies):
    random, alarms = np.random.default_rng(0), 0
    for number in range(6):
        reference, stream = reference_of(*draw(random, count), copies), draw(random, 1000, number % 2)
        stream[1].anomaly[random.random(1000) < 0.1] += 50
        alarms += any(states(reference, *stream))
    assert alarms <= 1


def test_the_run_length_holds_where_a_bound_is_just_met():
    random, rates = np.random.default_rng(0), np.full((1, 8), 0.3)
    test, alarms = DriftTest(DriftReference(1 - rates, rates)), 0
    for values in random.random((10 * RUN_LENGTH, 8)):
        before = test.changes
        test.add(Observation(0, values))
        alarms += bool(test.changes and not before)
    assert alarms <= 10


@pytest.mark.parametrize(
    ("column", "shift", "word"), [(0, -3, "darker"), (1, -3, "blurrier"), (2, 3, "turned")]
)
def test_a_change_is_named_and_its_end_is_seen(column, shift, word):
    random = np.random.default_rng(1)
    reference, stream = reference_of(*draw(random, 100)), draw(random, 400)
    stream[0][100:300, column] += shift
    found = states(reference, *stream)
    assert (set(found[:100]), set(found[130:300]), set(found[330:])) == ({()}, {(word,)}, {()})


def brushed(count, seed, light=1.0):
    noise = gaussian_filter(np.random.default_rng(seed).normal(size=(count, 32, 32)), (0, 0.4, 1.5))
    return list((light * (130 + 40 * noise)).clip(0, 255).astype(np.uint8))


@pytest.fixture(scope="module")
def model_file(tiny, tmp_path_factory):
    path = tmp_path_factory.mktemp("drift") / "m"
    Classifier(**tiny).fit(brushed(30, 0), ["good"] * 30).save(path)
    return path


def final_state(classifier, samples):
    monitor = DriftMonitor(Progress())
    pairs = zip(samples, classifier.classify(samples), strict=True)
    return [monitor.add(classifier.model_, *pair) for pair in pairs][-1]


def test_a_saved_model_tells_drift_and_an_update_keeps_its_old_images(model_file):
    classifier, usual, dim = load(model_file), brushed(15, 1), brushed(15, 2, 0.7)
    turned = [np.rot90(image) for image in usual]
    assert "darker" in final_state(classifier, list(map(Sample, dim)))
    classifier.update(brushed(12, 3, 0.7), ["good"] * 12)
    assert [final_state(classifier, list(map(Sample, images))) for images in (usual, dim)] == [[], []]
    assert "turned" in final_state(classifier, list(map(Sample, turned)))


def test_repeats_and_regions_of_one_image_count_once(model_file, tmp_path):
    (dim,) = brushed(1, 2, 0.7)
    Image.fromarray(dim).save(path := tmp_path / "a.png")
    regions = [Sample(path, Region(left, 0, 32, 32)) for left in range(15)]
    assert [final_state(load(model_file), samples) for samples in ([Sample(dim)] * 15, regions)] == [[], []]


def test_predict_watch_and_the_service_say_so(model_file, pyrapool, tmp_path):
    with TestClient(
        make_app(LiveModel(model_file, Progress()), Limits(), Run(), len), "http://localhost"
    ) as client:
        answers = []
        for number, image in enumerate(brushed(15, 2, 0.7)):
            Image.fromarray(image).save(path := tmp_path / f"{number}.png")
            answers.append(client.post("/predict", files={"file": path.read_bytes()}).json())
    _, output, watched = pyrapool("watch", model_file, tmp_path, "--once", "--settle", 0)
    for lines in (answers, list(map(json.loads, output.splitlines()))):
        assert (lines[0]["drift"], "darker" in lines[-1]["drift"]) == ([], True)
    for messages in (watched, pyrapool("predict", model_file, tmp_path)[2]):
        assert (messages.count("Drift: "), "darker" in messages) == (1, True)


def test_a_model_of_format_1_says_that_it_cannot_tell_until_it_is_updated(pyrapool, stripes, tmp_path):
    old = Path(__file__).parents[1] / "storage/format-1/pretrained.pyra"
    images, labels = stripes(4, classes=("slanted",))
    Image.fromarray(images[0]).save(tmp_path / "a.png")
    assert "too old to tell drift" in pyrapool("predict", old, tmp_path / "a.png")[2]
    load(old).update(images, labels).save(tmp_path / "m")
    assert final_state(load(tmp_path / "m"), [Sample(images[0])]) == []
