import csv
import hashlib
import io
from copy import copy

import numpy as np
import pytest
from PIL import Image

from pyrapool import Classifier, PyrapoolError, Region, Sample, load
from pyrapool.core.run import Run

pytestmark = pytest.mark.filterwarnings("ignore::pyrapool.core.run.Notice")


def parts(count, seed, flaw=None, shape=(40, 48)):
    """Grainy surfaces. A flaw is a bright bar or a dark spot, at (30, 20)."""
    images = np.random.default_rng(seed).normal(120, 6, (count, *shape))
    if flaw == "bar":
        images[:, 18:22, 22:38] += 110
    if flaw == "spot":
        images[:, 16:24, 26:34] -= 110
    return list(images.clip(0, 255).astype(np.uint8))


def verdicts(classifier, images):
    return [prediction.verdict for prediction in classifier.classify(images)]


@pytest.fixture(scope="module")
def inspector(tiny, tmp_path_factory):
    path = tmp_path_factory.mktemp("inspector") / "m.pyra"
    Classifier(**tiny).fit(parts(20, 0), ["good"] * 20).save(path)
    return path


def test_good_parts_alone_give_an_inspector(inspector):
    classifier = load(inspector)
    flawed = parts(3, 2, "bar") + parts(3, 3, "spot")
    good = [each for each in classifier.classify(parts(5, 1)) if each.verdict == "pass"]
    assert {(each.labels, each.review, each.reason, each.defect_score <= 0) for each in good} == {
        (("good",), False, "", True)
    }
    assert {(each.verdict, each.defect_score > 0) for each in classifier.classify(flawed)} == {("fail", True)}
    assert set(classifier.predict(flawed)) == {"anomaly"}
    assert not classifier.predict_proba(flawed).any()


def test_a_small_flaw_on_a_training_image_fails(inspector):
    image = parts(1, 0)[0]
    image[16:20, 24:28] -= 60
    assert verdicts(load(inspector), [image]) == ["fail"]


def test_as_many_good_parts_are_stopped_as_was_promised(tiny):
    # One model's rate is as uncertain as its few images make it. The promise is of the mean over models.
    options, stopped = tiny | {"tokens": 16, "false_rejects": 0.2}, []
    for seed in range(0, 16, 2):
        classifier = Classifier(**options).fit(parts(19, seed, shape=(16, 16)), ["good"] * 19, range(19))
        stopped += [each != "pass" for each in verdicts(classifier, parts(25, seed + 1, shape=(16, 16)))]
    assert 0.1 <= np.mean(stopped) <= 0.28


def test_the_anomaly_map_shows_where_on_one_scale(inspector):
    large = parts(1, 5, shape=(60, 400))[0]
    large[30:38, 300:308] = 10
    flawed, region, clean = load(inspector).explain(
        [large, Sample(large, Region(250, 10, 340, 60)), parts(1, 6)[0]]
    )
    assert np.abs(np.subtract([flawed.peak, region.peak], (304, 34))).max() <= 6
    assert flawed.full_scale == clean.full_scale
    assert clean.heat.max() < flawed.full_scale / 2 < flawed.heat.max()


def test_a_kind_of_defect_that_was_not_trained_on_does_not_pass(tiny):
    classifier = Classifier(views=False, **tiny).fit(
        parts(20, 0) + parts(5, 1, "bar"), ["OK"] * 20 + ["bar"] * 5
    )
    assert "pass" not in verdicts(classifier, parts(5, 2, "spot"))
    assert [(each.labels, each.verdict) for each in classifier.classify(parts(2, 3, "bar"))] == [
        (("bar",), "fail")
    ] * 2
    assert verdicts(classifier, parts(20, 4)).count("pass") >= 17


@pytest.mark.slow
def test_two_images_of_each_defect_do_not_make_good_parts_defects(real):
    # Three of the five kinds cannot be seen, so the class head tells next to nothing.
    images = parts(24, 0) + parts(2, 1, "bar") + parts(2, 2, "spot") + parts(6, 3)
    labels = ["good"] * 24 + [*"aabbccddee"]
    predictions = Classifier(**real).fit(images, labels).classify(parts(20, 4))
    assert sum(each.verdict == "pass" for each in predictions) >= 17
    assert sum(each.labels == ("good",) for each in predictions) >= 15


def test_a_defective_image_among_the_good_is_named_and_teaches_nothing(tiny):
    samples = [*map(Sample, parts(15, 0)), Sample(parts(1, 1, "spot")[0], name="wrong.png")]
    with pytest.warns(UserWarning, match=r"(?s)no other good part has.*wrong\.png"):
        classifier = Classifier(**tiny).fit(samples, ["good"] * 16)
    assert verdicts(classifier, parts(4, 2, "spot")) == ["fail"] * 4


def test_an_outlier_that_hid_another_takes_it_along(tiny):
    spotted, both = parts(2, 1, "spot")
    both[2:8, 2:14] = 255
    classifier = Classifier(**tiny).fit([*parts(20, 0), spotted, both], ["good"] * 22, groups=range(22))
    assert classifier.model_.inspection.set_aside.sum() == 2
    assert verdicts(classifier, parts(4, 2, "spot")) == ["fail"] * 4


def test_update_takes_another_usual_name_for_the_good_class_and_explains_a_missing_bank(
    inspector, pretrained
):
    with pytest.warns(UserWarning, match="'OK', 'good.' is taken as the model's class of good parts"):
        updated = load(inspector).update(parts(3, 1), ["OK", "OK", "good."])
    assert updated.model_.describe()["counts"] == {"good": 23}
    with pytest.warns(UserWarning, match="no memory bank"):
        copy(pretrained).update(parts(3, 1), ["good"] * 3)


def test_update_adds_good_variants_and_defects_and_takes_a_relabelled_image_out_of_the_bank(inspector):
    classifier, bars = load(inspector), parts(30, 1, "bar")
    assert "pass" not in verdicts(classifier, bars[25:])
    assert verdicts(classifier.update(bars[:25], ["good"] * 25), bars[25:]).count("pass") >= 4
    classifier.update(bars[:25], ["bar"] * 25)
    assert [(each.labels, each.verdict) for each in classifier.classify(bars[25:])] == [
        (("bar",), "fail")
    ] * 5
    owners = classifier.model_.predictor.inspector.products[0].views[0].bank.entries.owners
    assert (classifier.model_.ledger.signs[owners, 0] > 0).all()


def test_false_rejects_that_are_fed_back_teach_the_bank_and_raise_no_threshold(inspector):
    classifier, spots = load(inspector), parts(6, 7, "spot")
    before = classifier.model_.policy.limits.threshold
    classifier.update(parts(2, 1, "bar"), ["good"] * 2)
    assert classifier.model_.policy.limits.threshold < before + 0.5
    assert verdicts(classifier, spots) == ["fail"] * 6


def test_false_rejects_never_become_a_sample_of_the_line_by_coming_again_or_among_old_parts(inspector):
    classifier, rejects = load(inspector), parts(2, 1, "bar")
    for images in (parts(20, 0) + rejects, rejects):
        classifier.update(images, ["good"] * len(images))
        assert classifier.model_.inspection.is_good.sum() == 20


def test_one_failing_part_that_is_filed_as_good_excuses_nothing_until_a_second_confirms_it(inspector):
    first, second, *later = parts(6, 7, "spot")
    with pytest.warns(UserWarning, match=r"(?s)no other good part has.*overruled\.png"):
        classifier = load(inspector).update([Sample(first, name="overruled.png")], ["good"])
    stopped = [each.defect_score for each in classifier.classify(later)]
    assert min(stopped) > 0
    confirmed = [each.defect_score for each in classifier.update([second], ["good"]).classify(later)]
    assert max(confirmed) < min(stopped) / 2


def test_a_remembered_defect_is_checked_by_the_score_that_it_would_get(tiny):
    defects = parts(4, 1, "bar") + parts(4, 2, "spot")
    labels = ["good"] * 12 + ["bar"] * 4 + ["spot"] * 4
    model = Classifier(views=False, **tiny).fit(parts(12, 0) + defects, labels).model_
    assert model.inspection.fusion.weight > 0
    _, scores = model.predictor.remembered_scores(model.ledger.signs[:, model.good] <= 0, Run())
    shown = [model.inspection.fusion(model.examine(Sample(each), Run())[1].scores)[0] for each in defects]
    assert np.sort(model.inspection.fusion(scores)) == pytest.approx(np.sort(shown), rel=0.02)
    assert np.isfinite(scores.classes).all()


def test_an_update_that_lets_a_remembered_defect_through_is_refused(tiny, tmp_path):
    bars = parts(3, 1, "bar")
    alike = [each + np.uint8(step) for each in bars for step in (1, 2)]
    Classifier(views=False, **tiny).fit(parts(20, 0) + bars, ["good"] * 20 + ["bar"] * 3).save(tmp_path / "m")
    classifier = load(tmp_path / "m")
    with pytest.raises(PyrapoolError, match="would let through defects"):
        classifier.update(alike, ["good"] * 6)
    assert classifier.model_.parent is None
    with pytest.warns(UserWarning, match="were stopped, and now pass"):
        classifier.update(alike, ["good"] * 6, accept_looser=True)
    assert classifier.model_.parent == hashlib.sha256((tmp_path / "m").read_bytes()).hexdigest()


def test_regions_in_an_update_are_not_taken_for_a_size_of_frame(inspector):
    crops = [Sample(each, Region(0, 0, 24, 40)) for each in parts(3, 1)]
    (half,) = load(inspector).update(crops, ["good"] * 3).classify([parts(1, 2)[0][:, :24]])
    assert (half.verdict, half.reason) == ("review", "frame-size")


def test_a_guess_about_groups_never_makes_a_verdict_more_lenient(tiny):
    random = np.random.default_rng(0)
    scenes = np.kron(random.normal(120, 25, (2, 16, 16)), np.ones((4, 4)))
    shots = [(scenes[each % 2] + random.normal(0, 3, (64, 64))).astype(np.uint8) for each in range(20)]
    classifier = Classifier(**tiny).fit(shots[:16], ["good"] * 16)
    for each in shots[16:]:
        each[20:36, 20:36] -= 30
    assert "pass" not in verdicts(classifier, shots[16:])


def test_an_unknown_good_part_stays_among_the_held_out_figures_after_an_update(tiny, monkeypatch):
    monkeypatch.setattr("pyrapool.methods.pretrained.familiarity.REFERENCE_IMAGES", 8)
    monkeypatch.setattr("pyrapool.methods.pretrained.familiarity.FLOOR", 0)
    odd = np.tile(np.uint8([60, 60, 180, 180]), (40, 12))
    classifier = Classifier(**tiny).fit([*parts(20, 0), odd], ["good"] * 21)
    assert classifier.model_.held_out_outcomes().unknown.sum() == 1
    assert classifier.update(parts(1, 1), ["good"]).model_.held_out_outcomes().unknown.sum() == 1


def test_too_few_images_for_the_rate_are_said(tiny):
    with pytest.warns(
        UserWarning, match=r"25\.0% false rejects, from 4 good.*5% false rejects takes 19 separate"
    ):
        Classifier(**tiny).fit(parts(4, 0), ["good"] * 4)
    with pytest.warns(UserWarning, match="every verdict is review"):
        lone = Classifier(**tiny).fit(parts(1, 0), ["good"])
    assert verdicts(lone, parts(1, 0)) == ["review"]


def test_the_class_of_good_parts(tiny):
    images, options = parts(3, 0) + parts(3, 1, "bar"), tiny | {"views": False}
    with pytest.raises(PyrapoolError, match="'Good' and 'ok' could each be"):
        Classifier(**options).fit(images, ["ok"] * 3 + ["Good"] * 3)
    with pytest.raises(PyrapoolError, match="name the class with `good`"):
        Classifier(**options).fit(images, ["fine"] * 6)
    assert verdicts(
        Classifier(no_good=True, **options).fit(images, ["ok"] * 3 + ["bar"] * 3), images[:1]
    ) == [None]
    assert verdicts(Classifier(good=0, **options).fit(images, [0] * 3 + [1] * 3), images[-1:]) == ["fail"]
    with pytest.warns(UserWarning, match="no memory bank"):
        assert verdicts(Classifier("llc", words=8).fit(images, ["ok"] * 3 + ["bar"] * 3), images[:1]) == [
            None
        ]


def test_large_images_keep_their_detail_unless_the_smallest_defect_is_given(tiny):
    images = parts(3, 0, shape=(200, 200))
    whole, shrunk = (
        Classifier(smallest_defect=each, **tiny).fit(images, ["good"] * 3) for each in (None, 12)
    )
    assert [each.classify(images[:1])[0].shrunk for each in (whole, shrunk)] == [False, True]


def test_the_commands(inspector, pyrapool, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m").write_bytes(inspector.read_bytes())
    (tmp_path / "in").mkdir()
    good, flawed = Image.fromarray(parts(1, 1)[0]), Image.fromarray(parts(1, 2, "spot")[0])
    good.save("in/a.png")
    flawed.save("in/b.png")
    good.save("in/c.tif", save_all=True, append_images=[flawed.copy()])
    (tmp_path / "in/d.png").write_bytes(b"cut")

    def predicted(*options):
        return list(csv.DictReader(io.StringIO(pyrapool("predict", "m", "in", *options)[1])))

    rows = predicted("--sort-into", "sorted", "--vote", 3)
    assert [row["vote"] for row in rows] == ["good", "anomaly", "anomaly", ""]
    assert [row["verdict"] for row in rows] == ["pass", "fail", "review", "review"]
    assert [row["reason"] for row in rows] == ["", "defect", "unreadable", "unreadable"]
    assert [path.name for path in (tmp_path / "sorted/good").iterdir()] == ["a.png"]
    assert pyrapool("review", "m", "--false-rejects", 0.9)[0] == 0
    assert float(predicted()[0]["defect_score"]) > float(rows[0]["defect_score"])
    status, _, message = pyrapool("review", "m", "--missed-defects", 0.1)
    assert (status, "takes images of defects" in message) == (1, True)


def test_a_part_that_fails_has_a_rough_finding_on_its_defect(inspector):
    large = parts(1, 5, shape=(60, 200))[0]
    large[30:38, 150:158] = 10
    classifier = load(inspector)
    *flawed, clean = classifier.detect([large, Sample(large, Region(120, 10, 190, 60)), parts(1, 1)[0]])
    for each in flawed:
        found = each.findings[0]
        assert (each.verdict, found.label, found.sized_by) == ("fail", "anomaly", "map")
        assert np.abs(np.subtract(found.box, (150, 30, 158, 38))).max() <= 6
    assert (clean.verdict, clean.findings) == ("pass", ())
    (faint,) = classifier.detect(parts(1, 1), min_confidence=0)
    assert (faint.verdict, faint.findings[0].confidence < 0.5) == ("pass", True)
    (scaled,) = classifier.set_rules(mm_per_pixel=0.5).detect(parts(1, 2, "spot"))
    assert scaled.findings[0].length_mm == scaled.findings[0].length / 2
    with pytest.raises(PyrapoolError, match="Train it with `detect=True`"):
        classifier.set_rules("rules.csv")


def test_a_classifier_gives_rough_findings_from_its_class_maps(tiny, flawed):
    classifier = Classifier(good=None, views=False, **tiny).fit(*flawed(16, 48, 64)[:2])
    images, _, places = flawed(4, 48, 64, seed=1)
    for prediction, (x, y) in zip(classifier.detect(images[::2]), places[::2], strict=True):
        found = prediction.findings[0]
        assert (prediction.verdict, found.label) == (None, "flaw")
        assert (found.box.xmin <= x < found.box.xmax, found.box.ymin <= y < found.box.ymax) == (True, True)
