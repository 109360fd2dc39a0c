"""Cross-validation folds that keep groups together and spread each class evenly."""

from collections.abc import Hashable, Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from pyrapool.core.targets import Targets

FOLDS = 5


def link_groups(*ties: Sequence[Hashable | None], pairs: Sequence[tuple[int, int]] = ()) -> np.ndarray:
    """Numbers the groups of some samples, in order of appearance.

    Two samples share a group if they have an equal key in any one of `ties`, or their rows are among `pairs`.
    """
    count, links = len(ties[0]), list(pairs)
    for keys in ties:
        first: dict[Hashable, int] = {}
        links += [(row, first.setdefault(key, row)) for row, key in enumerate(keys) if key is not None]
    rows, partners = np.array(links, int).reshape(-1, 2).T
    graph = coo_array((np.ones(len(links)), (rows, partners)), (count, count))
    return connected_components(graph, directed=False)[1]


def rows_by_group(groups: np.ndarray) -> dict[int, np.ndarray]:
    """The rows of each group, by its number. Searching `groups` for each row would take quadratic time."""
    order = np.argsort(groups, kind="stable")
    numbers, starts = np.unique(groups[order], return_index=True)
    return dict(zip(numbers.tolist(), np.split(order, starts)[1:], strict=True))


def fold_count(targets: Targets, groups: np.ndarray) -> int:
    """`FOLDS`, or as many as most classes have groups.

    With more, a fold takes from only some classes, and those then lose to the classes that stay whole.
    """
    return int(np.clip(np.quantile(targets.group_counts(groups), 0.75, method="higher"), 2, FOLDS))


def assign_folds(
    targets: Targets, groups: np.ndarray, random: np.random.Generator, count: int = 0
) -> np.ndarray:
    """A fold per sample. It is -1 for a group that holds all of some class, which must stay in training.

    Groups go, largest first, to the fold that has least of their classes. scikit-learn's splitters take
    neither several labels nor classes smaller than the number of folds: `count`, or else `fold_count`.
    """
    members = targets.members(groups)
    shares = members / np.maximum(members.sum(axis=0), 1)
    sizes = np.bincount(groups)
    order = random.permutation(len(members))
    order = order[np.argsort(-shares[order].max(axis=1), kind="stable")]
    count = count or fold_count(targets, groups)
    filled, fold_sizes = np.zeros((count, members.shape[1])), np.zeros(count)
    folds = np.full(len(members), -1)
    for group in order[shares[order].max(axis=1) < 1]:
        fold = folds[group] = np.lexsort((fold_sizes, (filled @ shares[group]).round(12)))[0]
        filled[fold] += shares[group]
        fold_sizes[fold] += sizes[group]
    return folds[groups]
