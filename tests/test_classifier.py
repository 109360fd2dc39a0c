import pickle
from copy import copy

import numpy as np
import pytest
from PIL import Image
from scipy.sparse import csr_array
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_val_score

from pyrapool import Classifier, PyrapoolError, Region, Sample, load
from pyrapool.core.run import Notice


@pytest.fixture(scope="module")
def fitted(stripes):
    return Classifier("mlcw", words=32, grids="1x1,2x2").fit(*stripes(6))


def test_clone_keeps_settings_and_drops_the_model(fitted, stripes):
    fresh = clone(fitted)
    assert fresh.get_params() == fitted.get_params()
    assert fresh.set_params(words=8).get_params()["words"] == 8
    assert fitted.get_params()["words"] == 32
    with pytest.raises(NotFittedError):
        fresh.predict(stripes(1)[0])


def test_cross_val_score(stripes):
    images, labels = stripes(6, classes=("across", "down"))
    assert (
        cross_val_score(Classifier("llc", words=16), images, labels, cv=3, scoring="roc_auc").tolist()
        == [1] * 3
    )


def test_grid_search_reaches_methods_and_settings(stripes):
    # Shrunk to 8 pixels, the stripes are gone.
    grid = {"method": ["spm", "llc"], "max_side": [8, None]}
    search = GridSearchCV(Classifier("mlcw", words=16, min_side=None), grid, cv=2).fit(*stripes(6))
    assert search.best_score_ == 1
    assert search.best_estimator_.model_.settings["max_side"] is None


def test_paths_arrays_images_and_regions_agree(fitted, stripes, tmp_path):
    image = stripes(1, seed=2)[0][0]
    Image.fromarray(image).save(tmp_path / "a.png")
    region = Sample(np.pad(image, 7), Region(7, 7, 7 + image.shape[1], 7 + image.shape[0]))
    forms = [
        image,
        Image.fromarray(image),
        tmp_path / "a.png",
        str(tmp_path / "a.png"),
        image * np.uint16(257),
        region,
    ]
    chances = fitted.predict_proba(forms)
    assert np.allclose(chances, fitted.predict_proba([image]), atol=1e-4)
    assert np.allclose(chances.sum(axis=1), 1)


@pytest.mark.parametrize("deepen", [lambda p: p * np.uint16(16), lambda p: p * 3.0 - 500])
def test_any_depth_is_learned_like_8_bits(deepen, fitted, stripes):
    (images, labels), (tests, _) = stripes(6), stripes(2, seed=1)
    deep = clone(fitted).fit([deepen(image) for image in images], labels)
    assert np.allclose(
        deep.predict_proba([deepen(test) for test in tests]), fitted.predict_proba(tests), atol=0.15
    )


def test_an_image_on_another_scale_is_flagged_and_never_confident(fitted, stripes):
    image = stripes(1, seed=1)[0][0]
    for prediction in fitted.classify([image * np.uint16(16), image * 1000.0]):
        assert prediction.unknown
        assert prediction.confidence < 0.34


def test_transform_gives_what_the_head_scores(fitted, stripes):
    images, _ = stripes(1, seed=1)
    vectors, model = fitted.transform(images), fitted.model_
    assert vectors.shape == (3, 32 * (5 + 3))
    scores = vectors @ np.vstack(list(model.predictor.head.weights.values())) + model.predictor.head.bias
    assert np.allclose(model.calibration.logits(scores), fitted.decision_function(images), atol=1e-4)


@pytest.mark.parametrize("values", [[10, 2, 1], [True, False], [0.5, 1.5], ["007", "7", "NA"]])
def test_labels_keep_their_type_through_a_file(values, stripes, tmp_path):
    images, _ = stripes(3, classes=("across", "down", "slanted")[: len(values)])
    Classifier("llc", words=16).fit(images, np.array(values * 3)).save(tmp_path / "m")
    classifier = load(tmp_path / "m")
    assert classifier.classes_.tolist() == sorted(values)
    assert [repr(label) for label in classifier.predict(images).tolist()] == [repr(v) for v in values * 3]


def test_an_indicator_matrix_comes_back_as_one(stripes):
    images, _ = stripes(6)
    indicator = np.array([[1, 0], [0, 1], [0, 0]] * 6)
    assert np.array_equal(Classifier("mlcw", words=16).fit(images, indicator).predict(images), indicator)


def test_pickles(fitted, stripes):
    images, _ = stripes(1)
    assert np.array_equal(
        pickle.loads(pickle.dumps(fitted)).predict_proba(images), fitted.predict_proba(images)
    )


def test_copies_do_not_flatter_the_estimate(stripes):
    images, _ = stripes(40, classes=("down",))
    labels = [0, 1] * 20
    assert Classifier("llc", words=128).fit(images * 2, labels * 2).estimate_ < 0.75


def test_given_groups_are_kept_together():
    # Each coil has a direction of its own and an arbitrary label. No two of its images are copies.
    random, (y, x), coils = np.random.default_rng(0), np.mgrid[:40, :40], np.arange(48) // 4
    ramps = [np.cos(coil * np.pi / 12) * x + np.sin(coil * np.pi / 12) * y for coil in coils]
    waves = [np.sin(ramp * random.uniform(0.6, 0.9) + random.uniform(0, 6)) for ramp in ramps]
    images = [0.5 + 0.15 * wave + random.normal(0, 0.06, x.shape) for wave in waves]
    classifier = Classifier("llc", words=32, grids=1)
    assert classifier.fit(images, coils % 2).estimate_ > 0.85
    assert classifier.fit(images, coils % 2, groups=coils).estimate_ < 0.6


def test_one_image_in_two_classes_is_reported(stripes):
    images, labels = stripes(3)
    samples = [Sample(image, name=f"p{index}") for index, image in enumerate([*images, images[0]])]
    with pytest.warns(Notice, match=r"p0 \(across\) = p9 \(down\)"):
        Classifier("llc", words=16).fit(samples, [*labels, "down"])


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["a", "a", "a"], "two or more classes"),
        (["a", "b"], "3 images but 2 labels"),
        (["a", None, "b"], "missing"),
        ([1.0, np.nan, 2.0], "missing"),
        (["a", 1, "b"], "mix text and numbers"),
        (None, "No labelled images"),
    ],
)
def test_bad_labels(labels, message, stripes):
    with pytest.raises(PyrapoolError, match=message):
        Classifier().fit(stripes(1)[0], labels)


@pytest.mark.parametrize("shape", [(30, 30), (30, 30, 3)])
def test_a_bare_image_is_not_taken_for_a_list_of_rows(shape, fitted):
    with pytest.raises(PyrapoolError, match="list of images"):
        fitted.predict(np.zeros(shape))


@pytest.fixture(scope="module")
def several(tiny, stripes):
    """A multi-label model whose classes are `across` and `down`; slanted images show neither."""
    images, labels = stripes(6)
    return Classifier(views=False, **tiny).fit(images, [{label} - {"slanted"} for label in labels])


def test_score_takes_labels_in_every_form(several, stripes):
    images, _ = stripes(6)
    sets, matrix = [{"across"}, {"down"}, {"down", "unseen"}], np.array([[1, 0], [0, 1], [0, 1]])
    samples = [Sample(image, labels=tuple(each)) for image, each in zip(images, sets, strict=False)]
    scores = [several.score(images[:3], y) for y in (sets, matrix, csr_array(matrix))]
    assert [*scores, several.score(samples)] == [2 / 3] * 4
    assert several.score(images[:3], sets, sample_weight=[1, 2, 1]) == 3 / 4


def test_numbers_name_one_class_whatever_their_type(tiny, stripes):
    images, _ = stripes(4)
    classifier = Classifier(views=False, good=1, **tiny).fit(images, [0.0, 1.0, 2.0] * 4)
    assert classifier.model_.policy.good == "1.0"
    assert classifier.score(images, [0, 1, 2] * 4) > 0.9
    updated = classifier.update(stripes(1, seed=1)[0], [0, 1, 2], accept_looser=True)
    assert updated.classes_.tolist() == [0, 1, 2]


def test_the_columns_of_an_update_are_the_models_classes(several, stripes):
    class Frame:
        columns = ("down", "across")

        def __array__(self, *_, **__):
            return np.array([[0, 1], [0, 1], [1, 0]])

    images, _ = stripes(1, seed=1)
    for matrix in (np.array([[1, 0], [1, 0], [0, 1]]), Frame()):
        assert copy(several).update(images, matrix).model_.describe()["counts"] == {"across": 8, "down": 7}
    with pytest.raises(PyrapoolError, match="not the model's 2 classes"):
        copy(several).update(images, np.eye(3))


@pytest.mark.parametrize("method", ["predict", "predict_proba"])
@pytest.mark.filterwarnings("ignore:good=")
def test_cross_val_predict_with_a_good_class(method, tiny, stripes):
    images, labels = stripes(8)
    found = cross_val_predict(
        Classifier(views=False, good="down", **tiny), images, labels, cv=2, method=method
    )
    assert (
        np.mean((found if method == "predict" else np.unique(labels)[found.argmax(axis=1)]) == labels) > 0.8
    )
