"""The network as users meet it: through `Classifier`."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import pyrapool
from pyrapool import Classifier
from pyrapool.core.errors import SettingsError, TrainingError
from pyrapool.core.run import Progress
from pyrapool.core.sample import Sample
from pyrapool.methods.mspyrpool import METHOD, views
from pyrapool.methods.mspyrpool.stages import to_network
from pyrapool.nn import MSPyrPool

TINY = {"maps": (6, 8, 8), "words": 12, "epochs": 4, "min_side": 1}
DIRECTIONS = {"across": (1, 0), "down": (0, 1), "rising": (0.7, 0.7), "falling": (0.7, -0.7)}


class Listener(Progress):
    def __init__(self, interrupt_after=None):
        self.notices, self.history, self.interrupt_after, self.epochs = [], {}, interrupt_after, 0

    def notice(self, message):
        self.notices.append(message)

    def curves(self, history):
        self.history, self.epochs = history, self.epochs + 1
        if len(history["loss"]) == self.interrupt_after:
            raise KeyboardInterrupt


def stripes(name, random, size=None):
    y, x = np.indices(size or random.integers(28, 44, 2))
    waves = np.sin(0.8 * (DIRECTIONS[name][0] * y + DIRECTIONS[name][1] * x) + random.uniform(0, 7))
    return (0.5 + 0.2 * waves + random.normal(0, 0.05, x.shape)).astype(np.float32)


def striped(counts, seed=0):
    random = np.random.default_rng(seed)
    return [Sample(stripes(name, random), labels=(name,)) for name, n in counts.items() for _ in range(n)]


def fit(samples, labels=None, **changes):
    return Classifier("mspyrpool", **{"progress": Listener(), **TINY, **changes}).fit(samples, labels)


def accuracy(classifier, samples):
    return np.mean(classifier.predict(samples) == np.array([sample.labels[0] for sample in samples]))


def assert_same_weights(first, second):
    states = [to_network(classifier.model_.predictor)[0].state_dict() for classifier in (first, second)]
    torch.testing.assert_close(*states, rtol=0, atol=0)


TRAIN = striped({"rising": 10, "falling": 10})
TEST = striped({"rising": 10, "falling": 10}, seed=1)


@pytest.fixture(scope="module")
def trained():
    return fit(TRAIN, threads=1)


def test_it_learns_classes_that_a_flip_would_swap(trained):
    assert accuracy(trained, TEST) == trained.estimate_ == 1
    history = trained.progress.history
    assert (len(history["validation"]), len(history["loss"])) == (4, 5)
    assert history["loss"][-1] < history["loss"][0]
    assert trained.model_.describe()["learned"]["augmentation"] == "shift 4, zoom 0.2"


def test_a_saved_model_predicts_the_same(trained, tmp_path):
    trained.save(tmp_path / "model")
    loaded = pyrapool.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict_proba(TEST), trained.predict_proba(TEST))


def test_neither_threads_nor_memory_nor_order_change_the_model(trained, monkeypatch):
    monkeypatch.setattr(views, "MEMORY_BYTES", 50_000)
    threads, stream = torch.get_num_threads(), torch.get_rng_state()
    assert_same_weights(fit(TRAIN[::-1], threads=3), trained)
    assert torch.get_num_threads() == threads
    assert torch.equal(torch.get_rng_state(), stream)


@pytest.mark.parametrize("epoch", [2, 4, 5])
def test_an_interrupted_run_resumes_to_the_same_model(trained, tmp_path, epoch):
    with pytest.raises(KeyboardInterrupt):
        fit(TRAIN, checkpoint=tmp_path / "state", progress=Listener(interrupt_after=epoch))
    resumed = fit(TRAIN, checkpoint=tmp_path / "state")
    assert resumed.progress.epochs == 5 - epoch
    assert_same_weights(resumed, trained)
    np.testing.assert_array_equal(resumed.predict_proba(TEST), trained.predict_proba(TEST))


def test_only_a_matching_checkpoint_is_resumed(tmp_path):
    def notices(samples=TRAIN, **changes):
        options = {"epochs": 1, "validation": False, "checkpoint": tmp_path / "state"} | changes
        return " ".join(fit(samples, **options).progress.notices)

    (tmp_path / "state").write_bytes(b"damaged")
    assert "cannot be read" in notices()
    assert "Resuming" in notices()
    assert "afresh" in notices(seed=1)
    assert "afresh" in notices(seed=1, smoothing=0.3)
    assert "afresh" in notices([replace(TRAIN[0], source=TEST[0].source), *TRAIN[1:]], seed=1, smoothing=0.3)
    assert "without a checkpoint" in notices(checkpoint=tmp_path / "missing" / "state")


def test_fine_tuning_matches_classes_by_name_and_learns_new_ones(trained, tmp_path):
    trained.save(tmp_path / "model")
    counts = {"across": 8, "rising": 8, "falling": 8}
    idle = fit(striped(counts), start=tmp_path / "model", learning_rate=1e-12, epochs=1, words=5)
    before, after = (to_network(classifier.model_.predictor)[0] for classifier in (trained, idle))
    torch.testing.assert_close(after.trunk.state_dict(), before.trunk.state_dict())
    torch.testing.assert_close(after.head.weight[1:], before.head.weight)
    assert any("earlier model's layers" in notice for notice in idle.progress.notices)
    assert accuracy(fit(striped(counts), start=tmp_path / "model", epochs=8), striped(counts, seed=2)) == 1


@pytest.mark.parametrize("optimiser", ["muon", "sgd"])
def test_frozen_features_are_pooled_once_and_give_the_same_model(optimiser, monkeypatch):
    options = {"optimiser": optimiser, "learning_rate": 0.002, "shift": 0, "zoom": 0, "validation": False}
    barely_moving, images, pooled = fit(TRAIN, feature_rate=1e-12, **options), [], MSPyrPool.pooled
    monkeypatch.setattr(MSPyrPool, "pooled", lambda *given: images.extend(given[1]) or pooled(*given))
    frozen = fit(TRAIN, feature_rate=0, **options)
    assert len(images) == 2 * len(TRAIN)  # For the last layer's centre and scale, and to train it.
    np.testing.assert_allclose(frozen.predict_proba(TEST), barely_moving.predict_proba(TEST), atol=1e-4)


def test_training_stops_when_validation_no_longer_improves():
    labels = np.random.default_rng(0).permutation([sample.labels[0] for sample in TRAIN])
    history = fit([s.source for s in TRAIN], labels, epochs=40, patience=2).progress.history["validation"]
    assert len(history) == np.argmin(history) + 3 < 40


def test_a_diverging_loss_stops_with_a_remedy():
    with pytest.raises(TrainingError, match="Lower the setting 'learning_rate'"):
        fit(TRAIN, optimiser="sgd", learning_rate=1e30, normalise=False)


@pytest.mark.parametrize("validation", [False, True])
def test_training_that_ends_no_better_than_chance_stops_with_a_remedy(validation):
    saturating = {"activation": "tanh", "coding": "tanh", "normalise": False, "weight_decay": 0}
    with pytest.raises(TrainingError, match=r"no better than chance.* gives 0\.693\. Lower the setting"):
        fit(TRAIN, **saturating, optimiser="sgd", learning_rate=1, feature_rate=1e4, validation=validation)


def test_rare_classes_are_found():
    classifier = fit(striped({"across": 60, "down": 3, "rising": 1}), epochs=10)
    assert accuracy(classifier, striped({"across": 5, "down": 5, "rising": 5}, seed=1)) == 1


def test_odd_images_train_and_predict():
    random = np.random.default_rng(0)
    odd = [np.zeros((1, 1)), random.random((3, 400)), random.random((9, 9, 3)), np.ones((50, 50))]
    classifier = fit(odd, list("abcd"), epochs=20)
    assert classifier.estimate_ is None
    assert list(classifier.predict(odd)) == list("abcd")


def test_blank_images_give_finite_scores():
    blank = [np.zeros((side, side), np.float32) for side in range(5, 11)]
    assert np.isfinite(fit(blank, list("ababab"), epochs=1).predict_proba(blank)).all()


def test_colour_can_be_the_class_beside_grey_images():
    random = np.random.default_rng(0)

    def images():
        tints = [(1, 0.5, 0.5), (0.5, 0.755, 0.5)] * 6
        tinted = [stripes("down", random)[:, :, None] * np.float32(tint) for tint in tints]
        return tinted + [0.65 * stripes("down", random) for _ in range(6)]

    labels = ["red", "green"] * 6 + ["grey"] * 6
    assert list(fit(images(), labels, epochs=8).predict(images())) == labels


def test_several_labels_an_image():
    random = np.random.default_rng(0)
    shown = np.array([[0, 0], [0, 1], [1, 0], [1, 1]] * 8)

    def images():
        halves = [(stripes(name, random, (36, 24)) for name in ("across", "down")) for _ in shown]
        return [
            np.hstack([0.5 + present * (half - 0.5) for present, half in zip(row, pair, strict=True)])
            for row, pair in zip(shown, halves, strict=True)
        ]

    # Images with the same labels are near-duplicates here, so a fold would hold only one combination.
    np.testing.assert_array_equal(fit(images(), shown, epochs=8, validation=False).predict(images()), shown)


def test_evidence_in_the_last_corner_of_a_strip_is_found():
    random = np.random.default_rng(0)

    def strips(count):
        images = random.normal(0.5, 0.03, (count, 30, 301)).astype(np.float32)
        images[::2, -5:, -5:] = 1
        return list(images), ["flawed", "sound"] * (count // 2)

    classifier, (images, labels) = fit(*strips(20), epochs=15), strips(10)
    assert list(classifier.predict(images)) == labels


def test_without_validation_the_images_are_not_blamed():
    (notice,) = fit(TRAIN, validation=False).progress.notices
    assert notice.startswith("Without validation")


def test_shrinking_is_announced():
    assert "20 of 20 images are shrunk to 24" in fit(TRAIN, max_side=24, epochs=1).progress.notices[0]


@pytest.mark.parametrize("preset", METHOD.presets)
def test_every_preset_learns_without_augmentation(preset):
    settings = METHOD.configure(preset, {})
    assert (settings.shift, settings.zoom, settings.lighting, settings.flip) == (0, 0, 0, "none")
    classifier = Classifier("mspyrpool", preset=preset, epochs=5, words=16, maps=[8] * len(settings.maps))
    assert accuracy(classifier.fit(TRAIN), TEST) >= 0.9


def test_the_papers_own_recipe_learns_and_stops_once_it_fits():
    recipe = {"optimiser": "sgd", "learning_rate": 0.001, "feature_rate": 0.05, "stop_when_fitted": True}
    classifier = Classifier("mspyrpool", preset="curet", progress=Listener(), words=16, **recipe).fit(TRAIN)
    assert classifier.progress.epochs < 10
    assert accuracy(classifier, TEST) >= 0.9


@pytest.mark.parametrize(
    ("preset", "changes", "features"),
    [("curet", {}, 3500), ("steel", {}, 3500), ("caltech101", {}, 21504), ("caltech101", {"words": 0}, 2100)],
)
def test_presets_have_the_published_vector_lengths(preset, changes, features):
    description = METHOD.configure(preset, changes).describe(channels=1)
    assert sum(map(description.features, description.taps)) == features


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"maps": "8,8"}, "one value per convolution"),
        ({"taps": "conv9"}, "conv1, pool1"),
        ({"strides": "9,1,1"}, "stride no larger"),
        ({"min_side": 50, "max_side": 20}, "at least min_side"),
        ({"words": 60000, "grids": 64}, "pooled vector"),
        ({"device": "tpu"}, "Choose from: auto, cpu, cuda"),
        ({"device": "cuda:99"}, "is not there"),
    ],
)
def test_bad_settings_are_refused(changes, message):
    with pytest.raises(SettingsError, match=message):
        fit(TRAIN, **changes)
