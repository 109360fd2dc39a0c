from dataclasses import replace
from threading import get_ident

import numpy as np
import pytest
from skimage import data

from pyrapool import Classifier, Region, Sample, load
from pyrapool.core.cancellation import Cancelled
from pyrapool.core.run import Progress, Run
from pyrapool.core.targets import Targets
from pyrapool.features import tokens
from pyrapool.methods.method import Task
from pyrapool.methods.pretrained import METHOD, fitting, learning, ridge, scale
from pyrapool.methods.pretrained.mkl import learn_mix
from pyrapool.report.assessment import evaluate
from pyrapool.validation.out_of_fold import NO_FOLD


class Heard(Progress):
    def __init__(self):
        self.lines = []

    def inform(self, message):
        self.lines.append(message)

    detail = inform


@pytest.fixture
def passes(monkeypatch):
    """Grows by one with each tile that goes through the backbone."""
    calls, compute = [], tokens.run_backbone
    monkeypatch.setattr(tokens, "run_backbone", lambda *arguments: calls.append(1) or compute(*arguments))
    return calls


def test_learns_and_reloads(pretrained, stripes, tiny, tmp_path):
    images, labels = stripes(5, seed=1)
    pretrained.save(tmp_path / "m")
    assert pretrained.score(images, labels) == 1
    assert np.array_equal(load(tmp_path / "m").predict_proba(images), pretrained.predict_proba(images))
    assert tiny["backbone"].encode() not in (tmp_path / "m").read_bytes()


def test_one_seed_gives_one_model_in_any_order_with_or_without_the_cache(
    pretrained, tiny, stripes, tmp_path, monkeypatch
):
    monkeypatch.setenv("PYRAPOOL_CACHE_GB", "0")
    monkeypatch.setenv("PYRAPOOL_CACHE", str(tmp_path / "none"))
    images, labels = stripes(8)
    Classifier(threads=3, **tiny).fit(images[::-1], labels[::-1]).save(tmp_path / "a")
    pretrained.save(tmp_path / "b")
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    assert not (tmp_path / "none").exists()


def test_only_new_images_pass_through_the_backbone(tiny, stripes, passes):
    images, labels = stripes(5, seed=7)
    Classifier(views=False, **tiny).fit(images[:12], labels[:12])
    assert len(passes) == 12
    Classifier(views=False, **tiny).fit(images, labels)
    assert len(passes) == 15


@pytest.mark.parametrize("shape", [(1, 1), (3, 400), (9, 9, 3), (500, 2)])
def test_a_flat_image_of_any_size_is_scored_alike_and_is_unknown(shape, pretrained):
    odd, square = pretrained.classify([np.full(sides, 128, np.uint8) for sides in (shape, (32, 32))])
    assert odd.unknown
    assert odd.probabilities == pytest.approx(square.probabilities, abs=0.2)


def test_the_first_output_is_maps_with_positions(tiny, flawed):
    classifier = Classifier(views=False, **tiny).fit(*flawed(24, 40, 400)[:2])
    (image, _), _, (place, _) = flawed(2, 40, 400, seed=1)
    maps, _, scores = classifier.model_.predictor.network(
        image / np.float32(255), Region(0, 0, 400, 40), Run()
    )
    assert maps.classes.shape == (10, 100, 2)
    assert maps.positions[-1, -1].tolist() == [398, 38]
    peak = maps.positions.flatten(0, 1)[(maps.classes[..., 0] - maps.classes[..., 1]).argmax()]
    assert np.abs(peak.numpy() - place).max() <= 8
    assert scores.classes.argmax() == 0


def test_a_thin_image_is_held_to_the_token_limit(pretrained, passes):
    (prediction,) = pretrained.classify([np.full((1, 1_000_000), 128, np.uint8)])
    assert prediction.shrunk
    assert len(passes) <= 2048 // (2 * 24) + 1
    with pytest.raises(ValueError, match="past the limit of 1,000,000 a side"):
        pretrained.classify([np.zeros((1, 20_000_000), np.uint8)])


def test_cancelled_work_stops_within_a_tile(pretrained, monkeypatch):
    run, calls, compute = Run(threads=1), [], tokens.run_backbone
    monkeypatch.setattr(tokens, "run_backbone", lambda *a: calls.append(run.cancel()) or compute(*a))
    with pytest.raises(Cancelled):
        pretrained.model_.predict(Sample(np.full((40, 900), 0.5)), run)
    assert len(calls) == 1


def test_random_labels_are_estimated_at_chance(tiny, stripes):
    images, _ = stripes(60, classes=("down",))
    assert Classifier(**tiny).fit(images, np.arange(60) % 2).estimate_ < 0.7


def test_exposures_of_one_part_do_not_flatter_the_estimate(real):
    random = np.random.default_rng(0)
    parts = np.kron(random.uniform(0.2, 0.6, (30, 12, 12)), np.ones((4, 4)))
    images = [part * gain + random.normal(0, 0.03, part.shape) for part in parts for gain in (1, 1.1, 1.2)]
    classifier = Classifier(**real).fit(images, np.repeat(np.arange(30) % 2, 3))
    assert classifier.estimate_ < 0.75
    assert len(np.unique(classifier.held_out_.groups)) == 30


def test_direction_can_be_the_class(tiny, stripes):
    images, _ = stripes(24, classes=("slanted",))
    images = [image[:, ::-1] if index % 2 else image for index, image in enumerate(images)]
    classifier = Classifier(**tiny).fit(images[:16], [0, 1] * 8)
    assert classifier.model_.describe()["learned"]["extra views"] == "none"
    assert classifier.score(images[16:], [0, 1] * 4) == 1


@pytest.mark.parametrize("updated", [False, True])
def test_mirrored_views_are_not_used_where_they_cannot_be_checked(updated, tiny, stripes):
    left, _ = stripes(12, classes=("slanted",))
    images = [image[:, ::-1] if index % 2 else image for index, image in enumerate(left)]
    labels, (others, kinds) = ["left", "right"] * 6, stripes(6, classes=("across", "down"))
    classifier = Classifier(**tiny)
    with pytest.warns(UserWarning, match="could not be validated"):
        if updated:
            assert classifier.fit(others, kinds).model_.describe()["learned"]["extra views"] != "none"
            classifier.update(images[:6], labels[:6], labels[:6])
        else:
            classifier.fit(others + images[:6], kinds + labels[:6], [*range(12), *labels[:6]])
    assert classifier.model_.describe()["learned"]["extra views"] == "none"
    assert classifier.score(images[6:], labels[6:]) == 1


def test_classes_that_differ_only_in_grey_level_are_learned(real):
    random = np.random.default_rng(0)
    levels = np.tile([0.42, 0.5, 0.58], 16)
    surfaces = np.kron(random.normal(0, 0.05, (48, 12, 12)), np.ones((4, 4))) + random.normal(
        0, 0.02, (48, 48, 48)
    )
    images, labels = list(surfaces + levels[:, None, None]), list(map(str, levels))
    classifier = Classifier(**real).fit(images[:24], labels[:24])
    assert min(classifier.estimate_, classifier.score(images[24:], labels[24:])) > 0.9


def test_a_regions_size_is_evidence(tiny):
    random = np.random.default_rng(0)
    samples = [
        Sample(np.full((90, 90), level), Region(0, 0, side, side))
        for side in (20, 60) * 12
        for level in random.uniform(0.4, 0.6, 1)
    ]
    assert Classifier(**tiny).fit(samples[:16], [0, 1] * 8).score(samples[16:], [0, 1] * 4) == 1


def test_a_flaw_at_the_end_of_a_strip_is_found(tiny, flawed):
    images, labels, _ = flawed(24, 24, 600)
    classifier, (tests, truth, _) = (
        Classifier(views=False, **tiny).fit(images, labels),
        flawed(12, 24, 600, seed=1),
    )
    tests[1][-12:, -12:] += 100
    assert classifier.predict(tests).tolist() == ["flaw", "flaw", *truth[2:]]


@pytest.mark.parametrize("fine", [True, False])
def test_the_scale_is_as_fine_as_the_classes_need(fine, tiny, monkeypatch):
    monkeypatch.setattr("pyrapool.methods.pretrained.scale.COARSEST", 64)
    random, (y, x), heard = np.random.default_rng(0), np.mgrid[:200, :200], Heard()
    waves = [
        0.2 * np.sin(axis * (np.pi * 0.9 if fine else 0.2) + random.uniform(0, 6)) for axis in (x, y) * 12
    ]
    images = [0.5 + wave + random.normal(0, 0.1, x.shape) for wave in waves]
    classifier = Classifier(views=False, progress=heard, **tiny).fit(images[:20], [0, 1] * 10)
    assert classifier.score(images[20:], [0, 1] * 2) == 1
    assert classifier.classify(images[:1])[0].shrunk != fine
    assert any(
        ("Working scale: full" if fine else "20 of 20 images are shrunk") in line for line in heard.lines
    )


@pytest.mark.slow
def test_a_fine_flaw_in_one_of_many_classes_keeps_the_pixels(tiny, monkeypatch):
    monkeypatch.setattr(scale, "COARSEST", 64)
    monkeypatch.setattr(scale, "TRIAL_CLASSES", 3)
    random, (y, x) = np.random.default_rng(0), np.mgrid[:96, :96]
    coarse = [np.sin(0.25 * (np.cos(angle) * x + np.sin(angle) * y)) for angle in np.arange(7) * np.pi / 7]
    # The last class differs from the one before it only in a pattern that shrinking wipes out.
    patterns = [*coarse, coarse[-1] + np.sin(np.pi * 0.9 * x)]
    images = [0.5 + 0.15 * pattern + random.normal(0, 0.03, x.shape) for pattern in patterns * 5]
    classifier = Classifier(views=False, **tiny).fit(images, [*range(8)] * 5, groups=range(40))
    assert not classifier.classify(images[:1])[0].shrunk


def test_no_fold_is_scored_at_a_scale_that_its_own_labels_chose(tiny, stripes, monkeypatch):
    def choose(encoder, *_):
        return {NO_FOLD: scale.limited(encoder, 2048), 0: scale.limited(encoder, 16)}

    def held_out(**settings):
        return fitting.fit(
            task, METHOD.configure(None, tiny | {"views": False} | settings), Run()
        ).held_out.classes

    images, _ = stripes(4)
    numbers, sizes = np.arange(12), np.array([image.shape[::-1] for image in images])
    task = Task(
        list(map(Sample, images)),
        tuple("abc"),
        Targets.from_indices(numbers % 3),
        numbers,
        numbers // 3,
        sizes,
        (0, 1),
    )
    monkeypatch.setattr(fitting, "choose_scales", choose)
    assert np.array_equal(held_out(), np.vstack([held_out(max_tokens=16)[:3], held_out(max_tokens=2048)[3:]]))


def test_several_labels(tiny, stripes):
    indicator = np.array([[1, 0], [1, 1], [0, 0]])
    classifier = Classifier(**tiny).fit(stripes(8)[0], np.tile(indicator, (8, 1)))
    assert np.array_equal(classifier.predict(stripes(2, seed=1)[0]), np.tile(indicator, (2, 1)))


def test_one_image_a_class(tiny, stripes):
    with pytest.warns(UserWarning, match="could not be validated"):
        classifier = Classifier(**tiny).fit(*stripes(1))
    assert classifier.estimate_ is None
    assert classifier.score(*stripes(1)) == 1


def test_past_every_cap_it_still_learns_and_updates(tiny, stripes, monkeypatch):
    for module, name, value in [
        (learning, "TUNING_IMAGES", 15),
        (learning, "MAX_EXEMPLARS", 21),
        (ridge, "EXACT_ROWS", 8),
        (ridge, "LANDMARKS", 18),
    ]:
        monkeypatch.setattr(module, name, value)
    classifier = Classifier(views=False, **tiny).fit(*stripes(12))
    assert classifier.score(*stripes(4, seed=1)) == 1
    with pytest.warns(UserWarning, match="remembers 21"):
        assert classifier.update(*stripes(2, seed=2)).score(*stripes(4, seed=1)) == 1


def test_other_kinds_of_image_are_unknown(real, stripes):
    pretrained = Classifier(**real).fit(*stripes(8))
    noise = list(np.random.default_rng(0).integers(30, 230, (10, 40, 40), np.uint8))
    assert all(prediction.unknown and prediction.review for prediction in pretrained.classify(noise))
    assert np.mean([prediction.unknown for prediction in pretrained.classify(stripes(10, seed=1)[0])]) < 0.2


@pytest.mark.slow
def test_a_fixed_camera_is_validated_and_knows_other_scenes(real):
    def parts(count, seed):
        random = np.random.default_rng(seed)
        images = data.coins()[:84, :84] * random.uniform(0.95, 1.05, (count, 1, 1))
        for image, (y, x) in zip(images[::2], random.integers(5, 70, (count, 2)), strict=False):
            image[y : y + 6, x : x + 6] = 0
        images = (images + random.normal(0, 1, images.shape)).clip(0, 255).astype(np.uint8)
        return [Sample(image, labels=(("pit", "ok")[row % 2],)) for row, image in enumerate(images)]

    classifier = Classifier(**real).fit(parts(30, 0))
    fresh = evaluate(classifier.model_, parts(10, 1), Run())
    assert min(classifier.estimate_, fresh.figures.accuracy) > 0.85
    assert (fresh.trained_on, fresh.duplicates) == ((), [])
    assert classifier.classify([data.camera()[:84, 200:284]])[0].unknown


def test_one_validated_class_is_no_estimate_and_everything_is_reviewed(tiny, stripes):
    images, labels = stripes(6, classes=("across", "down"))
    with pytest.warns(UserWarning) as notices:
        classifier = Classifier(**tiny).fit(images, labels, groups=["coil", None] * 6)
    assert "marked for review" in str(notices[-1].message)
    assert classifier.estimate_ is None
    assert all(prediction.review for prediction in classifier.classify(images))


def test_one_large_image_is_shared_among_threads_with_the_same_result(pretrained, stripes, monkeypatch):
    threads, compute = set(), tokens.run_backbone
    monkeypatch.setattr(tokens, "run_backbone", lambda *a: threads.add(get_ident()) or compute(*a))
    sample = [Sample(np.tile(stripes(1, seed=9)[0][0], (9, 9)))]
    (shared,) = pretrained.model_.predict_each(sample, Run(threads=3))
    assert len(threads) > 1
    assert np.array_equal(shared.logits, next(pretrained.model_.predict_each(sample, Run(threads=1))).logits)


def test_known_images_stay_known_where_the_folds_choose_another_ridge(monkeypatch, tiny, stripes):
    def stiffer_on_all_images(problem, rows, *others):
        mix, logits = learn_mix(problem, rows, *others)
        return replace(mix, ridge=100.0 if rows.all() else 0.01), logits

    monkeypatch.setattr(learning, "learn_mix", stiffer_on_all_images)
    predictions = Classifier(**tiny, views=False).fit(*stripes(12)).classify(stripes(10, seed=1)[0])
    assert np.mean([prediction.unknown for prediction in predictions]) < 0.2
