from collections import Counter

import numpy as np
import pytest
from PIL import Image

from pyrapool import Classifier, Region, Sample, load
from pyrapool.core.errors import Notice, SettingsError
from pyrapool.core.targets import Targets
from pyrapool.methods.pretrained.mkl import Problem, learn_mix
from pyrapool.methods.pretrained.pseudo_labels import neighbour_graph, pseudo_label, try_unlabelled

LABELS = np.tile(np.arange(3), 4)
EVERY = np.ones(len(LABELS), bool)


def tried(pool, labels=LABELS, rows=EVERY, seed=0):
    """Three noisy clusters, with unlabelled images of the classes `pool`."""
    classes = np.append(LABELS, pool)
    points = np.eye(40)[classes] + np.random.default_rng(seed).normal(0, 0.25, (len(classes), 40))
    points -= points[:12].mean(axis=0)
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    kernels = np.float32(points @ points.T)[None]
    problem = Problem(
        kernels[:, :12, :12], Targets.from_indices(labels), np.arange(12) // 3, np.zeros((12, 3))
    )
    mix, logits = learn_mix(problem, rows, np.ones(1))
    return kernels, problem, rows, mix, logits


def test_the_graph_is_that_of_a_plain_search():
    points = np.random.default_rng(0).normal(size=(20, 4))
    similarities, links = points @ points.T, np.zeros((20, 20))
    for row in range(20):
        for other in sorted(set(range(20)) - {row}, key=lambda other: -similarities[row, other])[:5]:
            links[[row, other], [other, row]] += max(similarities[row, other], 0) ** 3
    assert neighbour_graph(similarities).toarray() == pytest.approx(links / links.sum(1, keepdims=True))


def test_a_pool_of_nearly_one_class_is_labelled_so_and_does_not_outweigh_the_labels():
    pool = np.repeat(np.arange(3), (190, 5, 5))
    kernels, problem, rows, mix, _ = tried(pool)
    pseudo = pseudo_label(kernels[0], problem, rows, mix)
    assert np.mean(pseudo.values.argmax(axis=1) == pool) > 0.85
    assert pseudo.offsets[0] < pseudo.offsets[1:].min() - 0.1
    assert np.bincount(pseudo.values.argmax(axis=1), pseudo.weights).max() <= 1.001


def test_held_out_labels_reach_neither_the_pseudo_labels_nor_their_own_scores():
    pool, rows, swapped = np.arange(60) % 3, np.arange(12) >= 3, np.append([1, 2, 0], LABELS[3:])
    first, second = (try_unlabelled(*tried(pool, labels, rows))[0] for labels in (LABELS, swapped))
    assert np.array_equal(first.values, second.values)
    kernels, problem, _, mix, _ = tried(pool)
    hopeless = -20.0 * problem.targets.signs
    first, second = (
        try_unlabelled(kernels, problem._replace(targets=Targets.from_indices(labels)), EVERY, mix, hopeless)[
            1
        ]
        for labels in (LABELS, swapped)
    )
    assert np.array_equal(first[:3], second[:3])
    assert not np.allclose(first[3:], second[3:])


def test_a_pool_that_does_worse_than_none_is_dropped():
    *arguments, _ = tried(np.arange(60) % 3, np.arange(12) // 4)
    perfect = 20.0 * arguments[1].targets.signs
    pseudo, logits = try_unlabelled(*arguments, perfect)
    assert pseudo is None
    assert logits is perfect


@pytest.fixture(scope="module")
def data(stripes):
    """Labelled images of two classes, and a pool with a third class too."""
    return *stripes(4, classes=("across", "down")), *stripes(6, seed=1)


@pytest.fixture(scope="module")
def settings(tiny):
    return tiny | {"views": False, "supervised": False}


@pytest.fixture(scope="module")
def pair(data, settings):
    """Classifiers without the pool and with it."""
    images, labels, pool, _ = data
    return [Classifier(**settings).fit(images, labels, unlabelled=each) for each in (None, pool)]


def test_a_pool_changes_the_class_scores_but_not_what_is_unknown(pair, stripes, tmp_path):
    pair[1].save(tmp_path / "m")
    plain, pooled = (each.model_.predictor for each in (pair[0], load(tmp_path / "m")))
    assert pooled.describe()["unlabelled images"] == "18"
    for image in stripes(1, seed=2)[0]:
        without, with_pool = (each.infer(Sample(image), pair[0]._run()).scores for each in (plain, pooled))
        assert with_pool.ood == pytest.approx(without.ood, abs=1e-3)
        assert with_pool.classes != pytest.approx(without.classes, abs=1e-3)


def test_copies_of_labelled_images_change_nothing(data, pair, settings):
    images, labels, pool, _ = data
    copies = images + [(0.9 * image + 5).astype(np.uint8) for image in images] + pool[:3]
    classifier = Classifier(**settings).fit(images, labels, unlabelled=copies + pool[::-1])
    assert np.array_equal(classifier.held_out_.logits, pair[1].held_out_.logits)
    assert np.array_equal(classifier.predict_proba(images[:2]), pair[1].predict_proba(images[:2]))


def test_an_update_keeps_the_pool_less_the_images_that_it_labels(data, pair, tmp_path):
    _, _, pool, labels = data
    pair[1].save(tmp_path / "m")
    model = load(tmp_path / "m").update(pool[:9], labels[:9]).model_
    earlier, kept = (
        pair[1].model_,
        ~np.isin(pair[1].model_.unlabelled.fingerprints, model.ledger.fingerprints),
    )
    assert model.describe()["learned"]["unlabelled images"] == "9"
    assert np.array_equal(model.unlabelled.fingerprints, earlier.unlabelled.fingerprints[kept])
    assert np.array_equal(model.predictor.exemplars.unlabelled, earlier.predictor.exemplars.unlabelled[kept])


def test_a_pool_that_cannot_be_used_or_checked_gets_a_notice(data, tiny):
    images, labels, pool, _ = data
    classifier, regions = (
        Classifier(**tiny, views=False),
        [Sample(i, Region(0, 0, 20, 20)) for i in images[:4]],
    )
    for arguments, notice in (
        ((images[:3], labels[:3]), "could not check every class"),
        ((images[:4], [{label} for label in labels[:4]]), "not a multi-label one"),
        ((regions, labels[:4]), "whole unlabelled images are not used"),
    ):
        with pytest.warns(Notice) as heard:
            classifier.fit(*arguments, unlabelled=pool[:2])
        assert any(notice in str(each.message) for each in heard)
        assert classifier.model_.predictor.head.refit is None
    with pytest.raises(SettingsError, match="only 'pretrained' can"):
        Classifier("llc").fit(images, labels, unlabelled=pool)


def test_the_command_leaves_out_the_test_part_and_what_is_unusable(data, tiny, pyrapool, tmp_path):
    images, labels, pool, _ = data
    names = [f"{'test' if row > 5 else 'train'}/{label}/{row}" for row, label in enumerate(labels)]
    for name, image in zip(names + [f"../more/{row}" for row in range(4)], images + pool, strict=False):
        (path := (tmp_path / "data" / f"{name}.png").resolve()).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)
    (tmp_path / "more/cut.png").write_bytes(b"\x89PNG")
    options = [
        "--set",
        f"backbone={tiny['backbone']}",
        "--set",
        "views=false",
        "--good",
        "down",
        "-o",
        tmp_path / "m",
    ]
    pools = ["--unlabelled", tmp_path / "data", "--unlabelled", tmp_path / "more"]
    status, output, messages = pyrapool("train", tmp_path / "data", *pools, *options)
    assert status == 0
    for words in ("2 images of the test part", "6 images that the labelled ones have", "cut.png"):
        assert words in " ".join((output + messages).split())
    model = load(tmp_path / "m").model_
    assert len(model.unlabelled.signs) == 4
    # Every token of a good image fits into the bank, so any more would be the pool's.
    (product,) = model.predictor.inspector.products
    plans = [model.predictor.encoder.plan(each, Region(0, 0, *each.shape[::-1])) for each in images[1:6:2]]
    entries = Counter(product.views[0].bank.entries.owners.tolist())
    assert len(entries) == 3 - product.remembered.set_aside.sum()
    assert Counter(entries.values()) <= Counter(int(each.tokens.prod()) for each in plans)
