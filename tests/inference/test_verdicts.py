import csv
import io
import json
from copy import copy
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from pyrapool import Classifier, PyrapoolError, Region, Sample, load
from pyrapool.core.run import Run
from pyrapool.deploy import export
from pyrapool.methods.pretrained import overview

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
    good, bad = (
        classifier.classify(parts(20, 1)),
        classifier.classify(parts(3, 2, "bar") + parts(3, 3, "spot")),
    )
    assert sum(each.verdict == "pass" for each in good) >= 17
    assert all(not each.review and each.defect_score <= 0 for each in good if each.verdict == "pass")
    assert {(each.verdict, each.labels, each.defect_score > 0) for each in bad} == {("fail", ("good",), True)}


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


def test_two_images_of_each_defect_do_not_make_good_parts_defects(real):
    # Three of the five kinds cannot be seen, so the class head tells next to nothing.
    images = parts(24, 0) + parts(2, 1, "bar") + parts(2, 2, "spot") + parts(6, 3)
    labels = ["good"] * 24 + [*"aabbccddee"]
    predictions = Classifier(**real).fit(images, labels).classify(parts(20, 4))
    assert sum(each.verdict == "pass" for each in predictions) >= 17
    assert sum(each.labels == ("good",) for each in predictions) >= 15


def test_a_defective_image_among_the_good_is_named_and_teaches_nothing(tiny):
    samples = [*map(Sample, parts(15, 0)), Sample(parts(1, 1, "spot")[0], name="wrong.png")]
    with pytest.warns(UserWarning, match=r"(?s)stand out from the rest.*wrong\.png"):
        classifier = Classifier(**tiny).fit(samples, ["good"] * 16)
    assert verdicts(classifier, parts(4, 2, "spot")) == ["fail"] * 4


def test_an_outlier_that_hid_another_takes_it_along(tiny):
    spotted, both = parts(2, 1, "spot")
    both[2:8, 2:14] = 255
    classifier = Classifier(**tiny).fit([*parts(20, 0), spotted, both], ["good"] * 22, groups=range(22))
    assert len(classifier.model_.predictor.outliers) >= 2
    assert verdicts(classifier, parts(4, 2, "spot")) == ["fail"] * 4


def test_update_takes_another_usual_name_for_the_good_class_and_explains_a_missing_bank(
    inspector, pretrained
):
    with pytest.warns(UserWarning, match="'OK' is taken as the model's class of good parts"):
        assert load(inspector).update(parts(3, 1), ["OK"] * 3).model_.describe()["counts"] == {"good": 23}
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
    owners = classifier.model_.predictor.detector.bank.entries.owners
    assert (classifier.model_.ledger.signs[owners, 0] > 0).all()


def test_an_unknown_good_part_stays_among_the_held_out_figures_after_an_update(tiny, monkeypatch):
    monkeypatch.setattr("pyrapool.methods.pretrained.familiarity.REFERENCE_IMAGES", 8)
    monkeypatch.setattr("pyrapool.methods.pretrained.familiarity.FLOOR", 0)
    odd = np.tile(np.uint8([60, 60, 180, 180]), (40, 12))
    classifier = Classifier(**tiny).fit([*parts(20, 0), odd], ["good"] * 21)
    assert classifier.model_.held_out_outcomes().unknown.sum() == 1
    assert classifier.update(parts(1, 1), ["good"]).model_.held_out_outcomes().unknown.sum() == 1


def test_too_few_images_for_the_rate_are_said(tiny):
    with pytest.warns(UserWarning, match="5% false rejects takes 19 separate good parts.*With 4 good parts"):
        Classifier(**tiny).fit(parts(4, 0), ["good"] * 4)
    with pytest.warns(UserWarning, match="every verdict is review"):
        lone = Classifier(**tiny).fit(parts(1, 0), ["good"])
    assert verdicts(lone, parts(1, 0)) == ["review"]


def test_the_class_of_good_parts(tiny):
    images, options = parts(3, 0) + parts(3, 1, "bar"), tiny | {"views": False}
    with pytest.raises(PyrapoolError, match="'Good' and 'ok' could each be"):
        Classifier(**options).fit(images, ["ok"] * 3 + ["Good"] * 3)
    with pytest.raises(PyrapoolError, match="name the class with --good"):
        Classifier(**options).fit(images, ["fine"] * 6)
    assert verdicts(
        Classifier(no_good=True, **options).fit(images, ["ok"] * 3 + ["bar"] * 3), images[:1]
    ) == [None]
    assert verdicts(Classifier(good=0, **options).fit(images, [0] * 3 + [1] * 3), images[-1:]) == ["fail"]
    with pytest.warns(UserWarning, match="no memory bank"):
        assert verdicts(Classifier("llc", words=8).fit(images, ["ok"] * 3 + ["bar"] * 3), images[:1]) == [
            None
        ]


def test_large_images_keep_their_detail_unless_the_smallest_defect_is_given(tiny, inspector):
    assert not load(inspector).model_.predictor.shrinks(5000, 5000)
    shrunk = Classifier(smallest_defect=12, **tiny).fit(parts(3, 0, shape=(160, 160)), ["good"] * 3)
    assert shrunk.model_.examine(Sample(parts(1, 1, shape=(160, 320))[0]), Run())[1].anomaly_map.shape == (
        10,
        20,
    )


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

    rows = predicted("--sort-into", "sorted")
    assert [row["verdict"] for row in rows] == ["pass", "fail", "review", "review"]
    assert [path.name for path in (tmp_path / "sorted/good").iterdir()] == ["a.png"]
    assert pyrapool("review", "m", "--false-rejects", 0.9)[0] == 0
    assert float(predicted()[0]["defect_score"]) > float(rows[0]["defect_score"])
    status, _, message = pyrapool("review", "m", "--missed-defects", 0.1)
    assert (status, "takes images of defects" in message) == (1, True)


def test_the_overview_stops_a_defect_that_every_tile_finds_normal(tiny, monkeypatch):
    def panels(count, seed, side):
        """A chequered panel. A square of any size is the same at the scale of a token."""
        y, x = np.mgrid[:192, :192]
        return [
            image + np.uint8(60) * ((y // side + x // side) % 2).astype(np.uint8)
            for image in parts(count, seed, shape=(192, 192))
        ]

    monkeypatch.setattr(overview, "TOKENS", 36)
    classifier = Classifier(**tiny).fit(panels(5, 0, 32), ["good"] * 5, groups=range(5))
    classifier.update(panels(2, 1, 32), ["good"] * 2, groups=[5, 6])
    model, sample = classifier.model_, Sample(panels(1, 2, 48)[0])
    without = replace(model, predictor=replace(model.predictor, overview=None))
    assert model.predict(sample, Run()).defect_score > max(without.predict(sample, Run()).defect_score, 0) + 2
    output = model.examine(sample, Run())[1]
    fine, coarse = output.anomaly_layers
    assert (fine.shape, coarse.size < fine.size) == (output.anomaly_map.shape, True)
    assert max(fine.max(), coarse.max()) == output.anomaly_map.max()
    assert verdicts(classifier, panels(5, 3, 32)).count("pass") >= 3


def test_the_graph_gives_the_same_verdicts_and_map(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(overview, "TOKENS", 100)
    mask = np.zeros((40, 300), bool)
    mask[:5, :40] = True
    images = parts(8, 0, shape=mask.shape) + parts(3, 1, "bar", mask.shape)
    model = Classifier(views=False, ignore=mask, **tiny).fit(images, ["good"] * 8 + ["bar"] * 3).model_
    _, (_, answer) = export.export_model(model, tmp_path / "m.onnx", Run(), verdict=True)
    assert "defect_score" in json.loads(answer.read_text())
    session = export.open_session((tmp_path / "m.onnx").read_bytes(), 1)
    names = json.loads(session.get_modelmeta().custom_metadata_map["verdicts"])
    found = []
    for image in (images[0], parts(1, 3, "spot", mask.shape)[0], 0 * images[0]):
        pixels = np.where(mask, 0, image) / np.float32(255)
        expected, output = model.examine(Sample(pixels), Run())
        _, _, score, verdict, anomaly = session.run(None, {"image": np.dstack([pixels] * 3)})
        assert score == pytest.approx(expected.defect_score, abs=0.05, rel=0.01)
        assert anomaly == pytest.approx(output.anomaly_map, abs=2e-3)
        found.append((names[verdict], expected.verdict))
    assert found == [("pass", "pass"), ("fail", "fail"), ("review", "review")]


def test_a_part_that_fails_has_a_rough_finding_on_its_defect(inspector):
    large = parts(1, 5, shape=(60, 200))[0]
    large[30:38, 150:158] = 10
    classifier = load(inspector).set_rules(mm_per_pixel=0.5)
    *flawed, clean = classifier.detect([large, Sample(large, Region(120, 10, 190, 60)), parts(1, 1)[0]])
    for each in flawed:
        found = each.findings[0]
        assert (each.verdict, found.label, found.sized_by) == ("fail", "anomaly", "map")
        assert np.abs(np.subtract(found.box, (150, 30, 158, 38))).max() <= 6
        assert found.length_mm == found.length / 2
    assert (clean.verdict, clean.findings) == ("pass", ())
    (faint,) = classifier.detect(parts(1, 1), min_confidence=0)
    assert (faint.verdict, faint.findings[0].confidence < 0.5) == ("pass", True)
    with pytest.raises(PyrapoolError, match="Train it with --detect"):
        classifier.set_rules("rules.csv")


def test_a_classifier_gives_rough_findings_from_its_class_maps(tiny, flawed):
    classifier = Classifier(good=None, views=False, **tiny).fit(*flawed(16, 48, 64)[:2])
    images, _, places = flawed(4, 48, 64, seed=1)
    for prediction, (x, y) in zip(classifier.detect(images[::2]), places[::2], strict=True):
        found = prediction.findings[0]
        assert (prediction.verdict, found.label) == (None, "flaw")
        assert (found.box.xmin <= x < found.box.xmax, found.box.ymin <= y < found.box.ymax) == (True, True)
