import numpy as np
import pytest
from PIL import Image

from pyrapool import Classifier, PyrapoolError, Region, Sample, load
from pyrapool.methods.pretrained import learning
from pyrapool.training.active_learning import diversity_sampling


@pytest.fixture
def two_classes(tiny, stripes, tmp_path):
    Classifier(views=False, **tiny).fit(*stripes(8, classes=("down", "slanted"))).save(tmp_path / "m")
    return load(tmp_path / "m")


def counts(classifier):
    return classifier.model_.describe()["counts"]


def test_a_class_is_added_without_the_old_images(two_classes, stripes):
    images, labels = stripes(4, seed=1)
    two_classes.update(*stripes(8, seed=2, classes=("across",)))
    assert two_classes.classes_.tolist() == ["down", "slanted", "across"]
    assert (two_classes.score(images, labels), two_classes.estimate_) == (1, 1)


def test_a_class_is_unknown_until_it_is_added(real, stripes):
    classifier = Classifier(**real).fit(*stripes(8, classes=("down", "slanted")))
    images, _ = stripes(4, seed=1, classes=("across",))
    assert all(p.unknown for p in classifier.classify(images))
    classifier.update(*stripes(8, seed=2, classes=("across",)))
    assert sum(p.unknown for p in classifier.classify(images)) <= 1


def test_an_image_given_again_takes_its_new_label_and_counts_once(two_classes, stripes):
    images, labels = stripes(8, classes=("down", "slanted"))
    assert counts(two_classes.update(images * 2, labels * 2)) == {"down": 8, "slanted": 8}
    assert counts(two_classes.update(images[:1], ["slanted"])) == {"down": 7, "slanted": 9}
    with pytest.warns(UserWarning, match="no longer a class: down"):
        assert counts(two_classes.update(images[::2], ["renamed"] * 8)) == {"slanted": 8, "renamed": 8}


def test_groups_join_across_updates(tiny, stripes):
    classifier = Classifier(**tiny).fit(*stripes(4), groups=[*"abcdefghijkl"])
    ledger = classifier.update(*stripes(1, seed=1), groups="aaz").model_.ledger
    assert np.bincount(ledger.groups).max() == 3


def test_refusals(two_classes, stripes):
    images, labels = stripes(2)
    with pytest.raises(PyrapoolError, match="far outside the range"):
        two_classes.update([images[0] * 1000.0], ["down"])
    with pytest.raises(PyrapoolError, match="one image with different labels"):
        two_classes.update(images[:1] * 2, ["down", "slanted"])
    with pytest.raises(PyrapoolError, match="one label an image"):
        two_classes.update(images[:1], [{"down", "slanted"}])
    with pytest.raises(PyrapoolError, match="Train again"):
        Classifier("llc", words=8).fit(images, labels).update(images, labels)


def test_picking_passes_over_sure_images_and_twins():
    vectors = np.array([[1, 0, 0], [1, 0.01, 0], [0, 1, 0], [0, 0, 1]])
    assert diversity_sampling(np.array([0.6, 0.59, 0.4, 0.01]), vectors, 2) == [0, 2]
    assert sorted(diversity_sampling(np.zeros(4), vectors, 9)) == [0, 1, 2, 3]


def test_groups_stay_together_past_the_images_that_keep_their_tokens(tiny, monkeypatch):
    monkeypatch.setattr(learning, "TUNING_IMAGES", 45)
    random = np.random.default_rng(0)
    parts = random.uniform(0.3, 0.7, (40, 1, 32, 32)) * random.uniform(0.5, 1.3, (40, 1, 1, 1))
    images = list((parts + random.normal(0, 0.001, (40, 3, 32, 32))).reshape(-1, 32, 32))
    groups = np.repeat(np.arange(40), 3)
    classifier = Classifier(views=False, **tiny).fit(images, groups % 2, groups)
    assert classifier.update([random.uniform(0.3, 0.7, (32, 32))], [0]).estimate_ < 0.72


def test_an_image_given_again_keeps_its_group(tiny, stripes):
    images, labels = stripes(6)
    classifier = Classifier(views=False, **tiny).fit(images, labels, np.arange(18) // 3)
    classifier.update(images, labels).update(stripes(1, seed=1)[0], labels[:3], [0, 1, 9])
    assert len(np.unique(classifier.model_.ledger.groups)) == 7


def test_regions_of_one_file_stay_together_across_updates(tiny, stripes, tmp_path):
    images, labels = stripes(3)
    for number, image in enumerate(images):
        Image.fromarray(image).save(tmp_path / f"{number}.png")
    first, second = ([Sample(tmp_path / f"{n}.png", Region(k, k, 24, 24)) for n in range(9)] for k in (0, 5))
    classifier = Classifier(views=False, **tiny).fit(first, labels).update(second, labels)
    assert np.bincount(classifier.model_.ledger.groups).tolist() == [2] * 9


def test_a_new_class_is_unknown_in_the_old_images_of_a_multilabel_model(tiny, stripes):
    def with_new_class(images_and_labels):
        images, labels = images_and_labels
        return images, [{label} for label in labels]

    # A third of the old images are slanted, but nobody labelled that.
    images, labels = stripes(8)
    classifier = Classifier(views=False, **tiny).fit(images, [{label} - {"slanted"} for label in labels])
    with pytest.warns(UserWarning, match="No image is known to lack slanted"):
        classifier.update(*with_new_class(stripes(4, seed=1, classes=("slanted",))))
    classifier.update(*with_new_class(stripes(6, seed=1)))
    assert np.count_nonzero(classifier.model_.ledger.signs[:, 2] == 0) == 24
    assert classifier.predict(stripes(4, seed=2)[0])[:, 2].tolist() == [0, 0, 1] * 4
