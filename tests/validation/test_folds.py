import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from pyrapool.core.targets import Targets
from pyrapool.validation.folds import assign_folds, link_groups, rows_by_group


def test_ties_of_different_kinds_chain():
    assert link_groups(["a", "a", "b", "c", "d"], [None, 1, 1, None, None]).tolist() == [0, 0, 0, 1, 2]


def test_classes_spread_evenly():
    labels = np.repeat([0, 1, 2], [50, 10, 3])
    folds = assign_folds(Targets.from_indices(labels), np.arange(63), np.random.default_rng(0))
    assert [sorted(np.bincount(folds[labels == label], minlength=5)) for label in range(3)] == [
        [10] * 5,
        [2] * 5,
        [0, 0, 1, 1, 1],
    ]


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 12)), min_size=1, max_size=40))
def test_groups_stay_whole_and_no_fold_takes_all_of_a_class(rows):
    labels, groups = np.array(rows)[:, 0], link_groups([group for _, group in rows])
    folds = assign_folds(Targets.from_indices(labels), groups, np.random.default_rng(0))
    assert all(len(set(folds[groups == group])) == 1 for group in groups)
    assert all(set(labels[folds != fold]) == set(labels) for fold in range(5))


@given(st.lists(st.integers(0, 9)))
def test_the_rows_of_each_group_are_those_of_a_plain_search(numbers):
    groups = np.array(numbers, int)
    found = {group: rows.tolist() for group, rows in rows_by_group(groups).items()}
    assert found == {group: np.flatnonzero(groups == group).tolist() for group in numbers}
