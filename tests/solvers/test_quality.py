import numpy as np
import pytest

from pyrapool.core.targets import Targets
from pyrapool.solvers.quality import average_precision, held_out_loss, mean_quality


def test_average_precision_by_hand():
    # Ranked + - (ignored) + - +: precision is 1, 2/3 and 3/5 at recall 1/3, 2/3 and 1.
    signs, scores = np.array([1, -1, 0, 1, -1, 1]), -np.arange(6.0)
    assert average_precision(signs, scores) == pytest.approx((1 + 2 / 3 + 3 / 5) / 3)
    assert average_precision(signs, scores, eleven_points=True) == pytest.approx(
        (4 + 3 * 2 / 3 + 4 * 3 / 5) / 11
    )


def test_precision_is_the_best_at_that_recall_or_beyond():
    assert average_precision(np.array([-1, 1, 1]), np.array([3.0, 2, 1])) == pytest.approx(2 / 3)


@pytest.mark.parametrize("signs", [[1, -1, -1, -1], [-1, -1, -1, 1]])
def test_equal_scores_earn_nothing_from_their_order(signs):
    assert average_precision(np.array(signs), np.zeros(4)) == 0.25


def test_mean_quality_averages_classes_over_scored_rows():
    targets = Targets.from_indices(np.array([0, 0, 0, 1, 1]))
    scores = np.array([[1, 0], [1, 0], [0, 1], [0, 1], [np.nan, np.nan]])
    assert mean_quality(targets, scores) == pytest.approx((2 / 3 + 1) / 2)
    assert mean_quality(targets, scores * np.nan) is None


@pytest.mark.parametrize(("multilabel", "decisions"), [(False, 1), (True, 2)])
@pytest.mark.parametrize("scale", [0.05, 1, 30])
def test_held_out_loss_by_hand(multilabel, decisions, scale):
    # Three of four scored rows are right by equal margins. With labels softened by 1/6, the best temperature
    # gives the favoured class (3 x 5/6 + 1/6) / 4 = 2/3, and each decision costs the entropy of that.
    targets = Targets(Targets.from_indices(np.array([0, 0, 1, 1, 1])).signs, multilabel)
    scores = scale * np.array([[1, -1], [1, -1], [-1, 1], [1, -1], [np.nan, np.nan]])
    entropy = np.log(3) - 2 / 3 * np.log(2)
    assert held_out_loss(targets, scores) == pytest.approx(decisions * entropy, abs=1e-4)


def test_held_out_loss_tells_a_narrow_miss_from_a_wide_one():
    targets = Targets.from_indices(np.array([0, 0, 1, 1]))
    narrow, wide = (np.array([[1, 0], [1, 0], [0, 1], [miss, 0]]) for miss in (0.1, 1))
    assert mean_quality(targets, narrow) == mean_quality(targets, wide)
    assert held_out_loss(targets, narrow) < held_out_loss(targets, wide) - 0.1
