"""What the default method does to save time: a second thread for one image, and the preset `fast`."""

import numpy as np
import pytest
import torch
from skimage import data

from pyrapool import Classifier, Sample, load
from pyrapool.core.run import Run
from pyrapool.features import tokens
from pyrapool.features.runtimes import Runtime, run_backbone


@pytest.fixture(scope="module")
def fast(tiny):
    return {"preset": "fast", "backbone": tiny["backbone"], "views": False}


@pytest.mark.parametrize("int8", [False, True])
def test_a_lone_small_image_takes_two_threads_and_gets_the_answer_of_a_batch(
    int8, tiny, stripes, monkeypatch
):
    classifier = Classifier(int8=int8, views=False, good="down", **tiny).fit(*stripes(3))
    samples, threads = list(map(Sample, stripes(1, seed=1)[0])), []
    together = list(classifier.model_.predict_each(samples, Run(threads=1)))
    monkeypatch.setattr(tokens, "run_backbone", lambda *a: threads.append(a[-1]) or run_backbone(*a))
    for sample, expected in zip(samples, together, strict=True):
        (alone,) = classifier.model_.predict_each([sample], Run(threads=2))
        assert threads.pop() == 2
        assert np.array_equal(alone.logits, expected.logits)
        assert (alone.defect_score, alone.novelty) == (expected.defect_score, expected.novelty)


def test_bfloat16_still_tells_the_classes_apart(tiny, stripes, monkeypatch):
    monkeypatch.setattr(tokens, "has_fast_bfloat16", lambda: True)
    images, labels = stripes(3)
    rounded, exact = (
        Classifier(bfloat16=each, int8=False, views=False, device="cpu", **tiny).fit(images, labels)
        for each in (True, False)
    )
    assert list(rounded.predict(images)) == labels
    assert not np.array_equal(rounded.transform(images[:1]), exact.transform(images[:1]))


def test_the_real_backbone_gives_nearly_the_same_tokens_in_int8_and_the_same_on_two_threads(hub):
    backbone = hub()
    pixels = torch.tensor(data.astronaut()[::4, ::4][:126, :126]).permute(2, 0, 1)[None] / 255
    pixels[..., 63:] = 0  # A flat area is the hardest to round.
    exact, rounded, helped = (
        run_backbone(backbone, Runtime((12,), torch.device("cpu"), precision), pixels, threads)[0]
        for precision, threads in ((torch.float32, 1), (torch.int8, 1), (torch.int8, 2))
    )
    assert 1e-4 < 1 - torch.cosine_similarity(exact, rounded).mean() < 0.02
    assert torch.equal(rounded, helped)


def test_an_int8_model_has_its_own_cached_tokens_and_reloads(fast, stripes, tmp_path):
    images, labels = stripes(4)
    exact, rounded = (
        Classifier(int8=int8, bfloat16=False, **fast).fit(images, labels) for int8 in (False, True)
    )
    assert not np.array_equal(exact.decision_function(images), rounded.decision_function(images))
    rounded.save(tmp_path / "m")
    fresh = stripes(3, seed=1)
    assert load(tmp_path / "m").score(*fresh) > 0.85
    assert np.array_equal(load(tmp_path / "m").predict_proba(fresh[0]), rounded.predict_proba(fresh[0]))


def test_fast_shrinks_a_small_image_but_never_that_of_a_good_part(fast, flawed):
    images, labels, _ = flawed(8, 64, 64)
    assert Classifier(**fast).fit(images, labels).classify(images[:1])[0].shrunk
    inspector = Classifier(good="sound", **fast).fit(images, labels)
    assert not inspector.classify(images[:1])[0].shrunk


@pytest.mark.parametrize("fine", [True, False])
def test_fast_keeps_the_pixels_of_a_large_image_if_the_classes_need_them(fine, fast):
    random, (y, x) = np.random.default_rng(0), np.mgrid[:100, :100]
    waves = [np.sin(axis * (np.pi * 0.9 if fine else 0.3) + random.uniform(0, 6)) for axis in (x, y) * 10]
    images = [0.5 + 0.2 * wave + random.normal(0, 0.1, x.shape) for wave in waves]
    classifier = Classifier(**fast).fit(images[:16], [0, 1] * 8)
    assert classifier.score(images[16:], [0, 1] * 2) == 1
    assert classifier.classify(images[:1])[0].shrunk != fine


def test_a_large_surface_costs_the_same_tokens_and_a_small_flaw_is_stopped(fast, flawed, monkeypatch):
    images, read = flawed(16, 120, 160)[0], []
    inspector = Classifier(good="sound", **fast).fit(images[1::2], ["sound"] * 8)
    assert {prediction.verdict for prediction in inspector.classify(images[::2])} == {"fail"}
    monkeypatch.setattr(
        tokens, "run_backbone", lambda *a: read.append(a[2][:, 0].numel()) or run_backbone(*a)
    )
    Classifier(good="sound", **fast).fit(flawed(4, 480, 640)[0], ["sound"] * 4)
    assert max(read) < 120 * 160 / 3


def test_light_tiles_pass_through_three_quarters_of_the_blocks(hub):
    assert hub().choose_depths(None, light=True) == (6, 9)
    assert hub().choose_depths([12], light=True) == (12,)
