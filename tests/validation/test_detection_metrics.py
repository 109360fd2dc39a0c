import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.coco_reference import coco_precisions
from pyrapool.core.boxes import intersections, overlapping_pairs
from pyrapool.core.detection import Detection, GroundTruth
from pyrapool.validation.detection_metrics import FALSE, IGNORED, detection_figures, mask_iou, match

seeds = st.integers(0, 10**6)


def boxes(random, count):
    low = random.uniform(0, 80, (count, 2))
    return np.hstack([low, low + np.exp(random.uniform(1, 4, (count, 2)))])


def scene(random):
    marked = [Detection(int(random.integers(3)), 1, tuple(box)) for box in boxes(random, random.integers(9))]
    near = [(each.label, each.box + random.normal(0, 0.8, 4)) for each in marked * 2]
    stray = [(int(random.integers(3)), box) for box in boxes(random, 4)]
    found = [
        Detection(label, round(random.random(), 1), (*box[:2], *np.maximum(box[2:], box[:2] + 1)))
        for label, box in near + stray
        if random.random() < 0.7
    ]
    return found, GroundTruth(tuple(marked[1:]), tuple(marked[:1]))


@given(seeds)
def test_overlapping_pairs_are_those_that_trying_every_pair_finds(seed):
    random = np.random.default_rng(seed)
    first, second = boxes(random, random.integers(30)), boxes(random, random.integers(30))
    assert np.array_equal(overlapping_pairs(first, second), np.nonzero(intersections(first[:, None], second)))


@given(seeds)
def test_average_precision_is_that_of_pycocotools(seed):
    random = np.random.default_rng(seed)
    found, truths = zip(*(scene(random) for _ in range(6)), strict=True)
    figures, expected = detection_figures(found, truths, 3, 0.5), coco_precisions(found, truths, 3)
    assert np.allclose(np.array(figures.per_class, float), expected[0], equal_nan=True)
    assert (figures.map50, figures.map50_95) == pytest.approx((np.nanmean(expected[0]), np.nanmean(expected)))


def test_an_object_is_matched_once_by_its_class_and_an_ignored_place_counts_for_nothing():
    box, crowd = (0, 0, 10, 10), (50, 50, 90, 90)
    truth = GroundTruth((Detection(0, 1, box), Detection(0, 1, (20, 0, 30, 9))), (Detection(0, 1, crowd),))
    found = [Detection(0, 0.3, box), Detection(0, 0.9, (1, 0, 10, 10)), Detection(1, 0.95, box)]
    found.append(Detection(0, 0.8, (60, 60, 70, 70)))
    assert match(found, truth).tolist() == [FALSE, 0, FALSE, IGNORED]
    figures = detection_figures([found, found[:1], found[1:2]], [truth, GroundTruth(), GroundTruth()], 2, 0.5)
    assert (figures.recall, figures.false_per_image, figures.good_with_findings) == (0.5, 2 / 3, 0.5)
    assert figures.mask_iou is None and figures.per_class[1] is None


def test_mask_iou_is_of_all_covered_pixels_whatever_their_class():
    diagonal = Detection(0, 1, (3, 5, 7, 9), np.eye(4, dtype=bool))
    found = [Detection(1, 0.9, (3, 5, 5, 7)), Detection(0, 0.9, (4, 6, 6, 8), np.eye(2, dtype=bool))]
    assert mask_iou(found, [diagonal]) == 3 / 6
    assert detection_figures([found, []], [GroundTruth((diagonal,))] * 2, 2, 0.5).mask_iou == 0.25
