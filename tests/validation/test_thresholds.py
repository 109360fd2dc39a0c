import numpy as np
import pytest

from pyrapool.validation.inspection import Inspection
from pyrapool.validation.thresholds import groups_needed, upper_threshold


def inspection_of(good, defects, aside=()):
    scores = np.array([*good, *defects], float)
    rows = np.arange(len(scores))
    return Inspection(
        None, scores, rows, scores, rows, rows < len(good), np.isin(rows, aside), 0 * scores, rows < 0
    )


def test_thresholds_by_hand():
    assert [groups_needed(rate) for rate in (0.05, 0.01, 0.5)] == [19, 99, 1]
    assert upper_threshold(np.arange(39.0), np.arange(39), 0.05) == 37
    assert upper_threshold(np.arange(16.0), np.arange(16), 0.05) == 15
    # Thirty exposures of one part count as one.
    assert upper_threshold(np.arange(39.0), np.arange(39).clip(29), 0.05) == 38


@pytest.mark.parametrize(("groups", "exposures", "rate"), [(19, 1, 0.05), (50, 3, 0.05), (30, 1, 0.2)])
def test_new_images_exceed_the_threshold_at_most_at_the_rate(groups, exposures, rate):
    random, members = np.random.default_rng(0), np.repeat(np.arange(groups), exposures)
    draws = random.random((2000, groups))[:, members]
    exceeded = 1 - np.mean([upper_threshold(scores, members, rate) for scores in draws])
    assert rate - 1 / groups < exceeded <= rate + 0.003


@pytest.mark.parametrize(("defects", "expected"), [([1, 30, 40], 1), ([20, 30, 40], 2)])
def test_a_threshold_for_missed_defects_is_never_above_the_worst_good_part(defects, expected):
    assert inspection_of([-1, 0, 2], defects).threshold(0.05, missed_defects=0.1) == expected


def test_a_good_part_that_is_set_aside_raises_no_threshold_and_counts_as_a_false_reject():
    inspection = inspection_of([*range(9), 50], [20], aside=[9])
    assert inspection.threshold(0.05) == 8
    assert np.flatnonzero(inspection.errors(False, 8)).tolist() == [8, 9]
    assert inspection.threshold(0.3) >= inspection_of(range(10), [20]).threshold(0.3)


def test_the_images_that_set_the_threshold_do_not_flatter_it():
    inspection = inspection_of([0, 1, 2], [2, 5])
    assert inspection.errors(False, 2).tolist() == [False, False, True]
    assert inspection.errors(True, 2).tolist() == [True, False]
