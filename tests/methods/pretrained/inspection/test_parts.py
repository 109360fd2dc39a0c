"""An inspector of a part that lies anywhere on a belt."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from pyrapool import Classifier, PyrapoolError, Region, load
from pyrapool.methods.pretrained.inspection.sighting import sights
from pyrapool.report.decisions import held_out_decisions

pytestmark = pytest.mark.filterwarnings("ignore::pyrapool.core.run.Notice")


def answers(inspector, *images):
    return [(each.verdict, each.reason) for each in inspector.classify(images)]


def centre(finding):
    return np.add(finding.box[:2], finding.box[2:]) / 2


@settings(max_examples=10)
@given(x=st.integers(70, 230), y=st.integers(70, 190), degrees=st.integers(0, 359))
def test_the_part_is_found_at_any_place_and_angle(plate_inspector, belt, x, y, degrees):
    (product,), whole = plate_inspector.model_.predictor.inspector.products, Region(0, 0, 300, 260)
    level, turned = (
        next(sights(product.registration, belt(place) / np.float32(255), whole))
        for place in [(150, 130, 0), (x, y, degrees)]
    )
    assert torch.dist(turned.placement.pose[:2], torch.tensor([x, y])) < 4
    # Degrees turn counterclockwise and a pose clockwise, so the two cancel.
    error = float(turned.placement.pose[2] - level.placement.pose[2]) + np.radians(degrees)
    assert abs(np.angle(np.exp(1j * error), deg=True)) < 2
    difference, reversed_difference = (
        np.abs(each - level.pixels).mean() for each in (turned.pixels, turned.pixels[::-1, ::-1])
    )
    assert difference < reversed_difference / 2


def test_good_parts_pass_wherever_they_lie_and_whatever_is_on_the_belt(plate_inspector, belt):
    places = np.random.default_rng(1).uniform((70, 70, 0), (230, 190, 360), (12, 3))
    frames = [belt(place, seed=20 + seed) for seed, place in enumerate(places)]
    clean = answers(plate_inspector, *frames)
    promised = held_out_decisions(plate_inspector.model_).false_rejects.share
    assert clean.count(("pass", "")) >= 12 * (1 - promised) - 1 >= 8
    for frame in frames:
        frame[8:12, 8:13] = 255
    assert answers(plate_inspector, *frames).count(("pass", "")) >= clean.count(("pass", "")) - 1


@pytest.mark.parametrize(
    ("wrong", "reasons"),
    [
        ({"spot": True}, {"defect", "colour", "missing"}),
        ({"rivet": False}, {"colour", "missing"}),
        ({"colour": (210, 150, 130)}, {"colour"}),
        ({"scale": 0.8}, {"size"}),
        ({"stretch": 1.12}, {"size"}),
    ],
)
def test_a_wrong_part_fails_and_says_why(wrong, reasons, plate_inspector, belt):
    (prediction,) = plate_inspector.classify([belt((120, 140, 40, wrong))])
    assert (prediction.verdict, prediction.labels) == ("fail", ("anomaly",))
    assert prediction.reason in reasons


def test_a_lost_piece_is_not_called_a_wrong_size_and_has_a_place(plate_inspector, belt):
    frame = belt((150, 130, 0))
    frame[100:160, 148:160] = belt()[100:160, 148:160]
    (prediction,) = plate_inspector.detect([frame])
    assert prediction.verdict == "fail"
    assert prediction.reason != "size"
    assert abs(centre(prediction.findings[0])[0] - 154) < 10
    assert prediction.findings[0].box[0] > 115


def test_a_finding_lies_on_the_flaw_of_a_turned_part(plate_inspector, belt):
    (prediction,) = plate_inspector.detect([belt((200, 100, 90, {"spot": True}))])
    assert np.abs(centre(prediction.findings[0]) - (200, 88)).max() <= 8


def test_what_cannot_be_judged_goes_to_a_person(plate_inspector, belt):
    assert answers(plate_inspector, belt(), belt((5, 130, 0)), belt((80, 60, 0))[:130]) == [
        ("review", "no-part"),
        ("review", "out-of-view"),
        ("review", "frame-size"),
    ]


def test_each_of_several_parts_is_judged_and_something_large_is_not_ignored(plate_inspector, belt):
    first, second, beside = (75, 80, 10), (215, 170, 230), belt((90, 90, 0))
    beside[190:225, 220:255] = (200, 60, 60)
    both, one_spotted, cluttered = plate_inspector.classify(
        [belt(first, second), belt(first, (*second, {"spot": True})), beside]
    )
    assert (both.verdict, one_spotted.verdict, cluttered.verdict) == ("pass", "fail", "fail")


def test_a_part_that_always_lies_in_one_place_fails_elsewhere(tiny, belt):
    shifts = np.random.default_rng(0).normal(0, 1.5, (8, 3))
    frames = [belt(np.add((150, 130, 0), shift), seed=seed) for seed, shift in enumerate(shifts)]
    inspector = Classifier(view_tokens=144, close_ups=0, **tiny).fit(frames, ["good"] * 8, range(8))
    shifted, turned = answers(inspector, belt((190, 130, 0)), belt((150, 130, 12)))
    assert (shifted, turned[0]) == (("fail", "position"), "fail")


def test_zones_follow_the_part(tiny, belt, good_plates, tmp_path):
    Image.fromarray(belt((150, 130, 0))).save(tmp_path / "level.png")
    header = "path,name,xmin,ymin,xmax,ymax,action\n"
    (tmp_path / "z.csv").write_text(
        header + "level.png,print,152,118,174,142,ignore\nlevel.png,rivet,112,116,140,144,inspect\n"
    )
    Classifier(view_tokens=144, close_ups=3, zones=tmp_path / "z.csv", **tiny).fit(
        good_plates, ["good"] * 12
    ).save(tmp_path / "m")
    clean, printed, no_rivet = load(tmp_path / "m").detect(
        [belt((100, 160, 130, wrong)) for wrong in ({}, {"spot": True}, {"rivet": False})]
    )
    assert printed.defect_score == pytest.approx(clean.defect_score, abs=1)
    assert (no_rivet.verdict, no_rivet.findings[0].zone) == ("fail", "rivet")
    (tmp_path / "z.csv").write_text(header + "level.png,print,152,118,174,142,skip\n")
    with pytest.raises(PyrapoolError, match=r"(?s)z\.csv.*line 2"):
        Classifier(zones=tmp_path / "z.csv", **tiny).fit(good_plates, ["good"] * 12)


def test_a_second_product_does_not_hide_the_defects_of_the_first(tiny):
    def sheets(count, seed, tint, grain):
        noise = np.random.default_rng(seed).normal(0, grain, (count, 48, 48, 1))
        return list((np.array(tint) + noise).clip(0, 255).astype(np.uint8))

    smooth, rough = sheets(10, 0, (120, 120, 120), 3), sheets(10, 1, (170, 90, 60), 40)
    dented = sheets(4, 2, (120, 120, 120), 3)
    for each in dented:
        each[20:28, 20:28] -= 25
    both = Classifier(**tiny).fit(smooth + rough, ["good"] * 20)
    assert len(both.model_.predictor.inspector.products) == 2
    assert [each.verdict for each in both.classify(dented)] == ["fail"] * 4
    assert [each.verdict for each in both.classify(sheets(10, 3, (170, 90, 60), 40))].count("pass") >= 8


def test_a_good_part_that_widens_a_limit_does_not_raise_the_threshold_too(tiny, belt):
    good = [belt((x, 130, 0), seed=seed) for seed, x in enumerate((150, 180))]
    inspector = Classifier(view_tokens=144, close_ups=3, **tiny).fit(good, ["good"] * 2)
    assert inspector.model_.policy.limits.threshold < 5
    assert answers(inspector, belt((150, 130, 0, {"spot": True}), seed=2))[0][0] == "fail"


def test_a_part_like_the_worst_good_one_lies_on_the_threshold(plate_inspector):
    (product,) = plate_inspector.model_.predictor.inspector.products
    readings = torch.from_numpy(product.remembered.readings[~product.remembered.set_aside])
    threshold = plate_inspector.model_.policy.limits.threshold
    assert float(product.gauge(readings).max()) == pytest.approx(threshold, abs=1e-3)
