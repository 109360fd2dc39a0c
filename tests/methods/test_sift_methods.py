import numpy as np
import pytest

from pyrapool import Classifier, load
from pyrapool.coding import dictionary
from pyrapool.core.cells import Grid
from pyrapool.core.errors import TrainingError
from pyrapool.core.run import Notice
from pyrapool.methods import mlcw, spm
from pyrapool.methods.spm import level_weights
from pyrapool.solvers import heads

SIFT_METHODS = ["spm", "scspm", "llc", "multiway", "mlcw"]
VARIANTS = [
    *({"method": method} for method in SIFT_METHODS),
    *({"method": method, "preset": "paper"} for method in SIFT_METHODS),
    {"method": "llc", "exact": True, "sizes": 16, "step": 8},
    {"method": "llc", "pooling": "l2", "grids": "1x1,3x1"},
    {"method": "mlcw", "combine": "concatenate"},
    {"method": "mlcw", "combine": "supervised"},
    {"method": "mlcw", "preset": "voc2007"},
]


@pytest.mark.parametrize("options", VARIANTS, ids=str)
def test_learns_and_predicts_the_same_once_reloaded(options, stripes, tmp_path):
    classifier = Classifier(words=32, **options).fit(*stripes(5))
    images, labels = stripes(5, seed=1)
    assert classifier.predict(images).tolist() == labels
    classifier.save(tmp_path / "m.pyra")
    assert np.allclose(
        load(tmp_path / "m.pyra").predict_proba(images), classifier.predict_proba(images), atol=1e-6
    )


@pytest.mark.parametrize("options", [*VARIANTS[:5], VARIANTS[9]], ids=str)
def test_one_seed_gives_one_file_at_any_thread_count_and_in_any_order(
    options, stripes, tmp_path, monkeypatch
):
    # Small chunks give the threads several each, from few images.
    monkeypatch.setattr(dictionary, "CHUNK", 256)
    images, labels = stripes(8)

    def model_file(seed, threads, order):
        Classifier(words=48, seed=seed, threads=threads, **options).fit(
            images[::order], labels[::order]
        ).save(tmp_path / "m")
        return (tmp_path / "m").read_bytes()

    assert model_file(3, 1, 1) == model_file(3, 3, -1)


def test_another_seed_gives_another_dictionary(stripes):
    models = [Classifier("llc", words=16, seed=seed).fit(*stripes(2)).model_ for seed in (0, 1)]
    assert not np.allclose(*(model.predictor.encoder.coder.words for model in models))


@pytest.mark.parametrize("method", SIFT_METHODS)
def test_multilabel(method, stripes):
    def halves(seed):
        images, labels = stripes(16, seed)
        pairs = np.random.default_rng(seed).permutation(48).reshape(24, 2)
        joined = [np.hstack([images[a][:24], images[b][:24]]) for a, b in pairs]
        return joined, [{labels[a], labels[b]} for a, b in pairs]

    classifier = Classifier(method, words=32, grids="1x1").fit(*halves(0))
    images, labels = halves(1)
    truth = [[name in shown for name in classifier.classes_] for shown in labels]
    assert (classifier.predict(images) == truth).mean() > 0.9


@pytest.mark.parametrize("method", SIFT_METHODS)
def test_degenerate_images(method):
    shapes = [(1, 1), (3, 400), (9, 9), (30, 30, 3)]
    images = [np.full(shape, level, np.uint8) for level in (40, 200) for shape in shapes]
    labels = ["dark"] * 4 + ["light"] * 4
    assert Classifier(method).fit(images, labels).predict(images).tolist() == labels


def test_classes_that_differ_only_in_colour(stripes):
    images, _ = stripes(16, classes=("down",))
    tinted = [np.dstack([p, p // 2, p // 2] if i % 2 else [p // 2, p // 2, p]) for i, p in enumerate(images)]
    assert Classifier("mlcw", words=32).fit(tinted[:8], [0, 1] * 4).predict(tinted[8:]).tolist() == [0, 1] * 4


@pytest.mark.parametrize("kernel_rows", [4096, 100], ids=["on kernels", "streamed"])
def test_the_estimate_is_at_chance_on_random_labels(kernel_rows, stripes, monkeypatch):
    # The standard error is 0.03. Without nested cross-fitting, the supervised block scores about 0.45.
    monkeypatch.setattr(heads, "KERNEL_ROWS", kernel_rows)
    images, _ = stripes(240, classes=("down",))
    labels = np.random.default_rng(0).permutation(240) % 3
    classifier = Classifier("mlcw", words=128, sizes=16, grids="1x1", combine="supervised", c=10)
    assert classifier.fit(images, labels).estimate_ == pytest.approx(1 / 3, abs=0.07)


def test_many_images_are_validated_on_only_enough_folds(stripes, monkeypatch):
    monkeypatch.setattr(mlcw, "VALIDATED_IMAGES", 10)
    validated, pairs = mlcw._nested_folds(np.array([-1, *range(5)] * 6))
    assert validated == [0, 1]
    assert sorted(map(sorted, pairs)) == [[0, 1], [0, 2], [0, 3], [0, 4], [1, 2], [1, 3], [1, 4]]
    assert Classifier("mlcw", words=16).fit(*stripes(10)).estimate_ == 1


def test_two_images_a_class_give_an_estimate(stripes):
    assert Classifier("mlcw", words=16).fit(*stripes(2)).estimate_ == 1


def test_a_class_of_one_image_is_learned_with_a_notice(stripes):
    images, labels = stripes(4, classes=("across", "down"))
    slanted, _ = stripes(2, classes=("slanted",))
    with pytest.warns(Notice, match="could not be validated: slanted"):
        classifier = Classifier("mlcw", words=32).fit([*images, slanted[0]], [*labels, "slanted"])
    assert classifier.predict(slanted).tolist() == ["slanted"] * 2
    assert classifier.estimate_ == 1


def test_one_image_a_class_gives_a_model_with_no_estimate(stripes):
    with pytest.warns(Notice, match="could not be validated"):
        classifier = Classifier("mlcw", words=16).fit(*stripes(1))
    assert classifier.estimate_ is None
    assert classifier.score(*stripes(2, seed=1)) == 1


@pytest.mark.parametrize("method", ["llc", "multiway", "mlcw"])
def test_past_the_size_of_a_kernel_the_head_is_streamed(method, stripes, monkeypatch):
    monkeypatch.setattr(heads, "KERNEL_ROWS", 20)
    monkeypatch.setattr(heads, "TUNING_ROWS", 15)
    classifier = Classifier(method, words=16).fit(*stripes(10))
    assert (classifier.estimate_, classifier.score(*stripes(4, seed=1))) == (1, 1)


def test_too_many_images_are_refused(stripes, monkeypatch):
    monkeypatch.setattr(spm, "MAX_KERNEL_SAMPLES", 5)
    with pytest.raises(TrainingError, match="6 images are more than the 5"):
        Classifier("spm").fit(*stripes(2))


def test_pyramid_match_weights():
    assert level_weights((Grid(1, 1), Grid(2, 2), Grid(4, 4))) == (0.25, 0.25, 0.5)
