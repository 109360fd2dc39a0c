import numpy as np
import pytest

from pyrapool.core.reasons import FAIL, PASS, REVIEW
from pyrapool.report.decisions import Decisions

# Five good parts: clear, on the threshold, near it, unknown, failed. Four defects: passed, on the
# threshold, unknown, failed.
SCORES = np.array([-1, 0, -0.5, -2, 1, -1.5, 2e-6, -1, 3])
UNKNOWN = np.isin(np.arange(9), (3, 7))
VERDICTS = np.where(UNKNOWN, REVIEW, np.where(SCORES > 0, FAIL, PASS))
TESTED = Decisions(np.arange(9) < 5, VERDICTS, UNKNOWN, UNKNOWN, SCORES, np.arange(9))


def errors(decisions):
    return np.flatnonzero(decisions.rejected).tolist(), np.flatnonzero(decisions.escaped).tolist()


def test_only_a_pass_lets_a_part_through():
    assert errors(TESTED) == ([3, 4], [5])
    assert (TESTED.false_rejects[:2], TESTED.missed_defects[:2], TESTED.review_rate[:2]) == (
        (2, 5),
        (1, 4),
        (2, 9),
    )
    assert TESTED.curve()[[0, -1]] == pytest.approx(np.array([[1, 0], [1 / 5, 3 / 4]]))
