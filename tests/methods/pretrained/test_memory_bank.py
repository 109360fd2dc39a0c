import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.stats import zscore

from pyrapool.methods.pretrained.coreset import Coreset, OwnedTokens, k_centres, nearest_of_other_groups
from pyrapool.methods.pretrained.memory_bank import MemoryBank


def normed(tokens):
    return np.hstack([zscore(tokens[:, :24], 1), zscore(tokens[:, 24:], 1)]).astype(np.float32)


def bank_of(images, size):
    coreset = Coreset(size, np.arange(len(images)), np.eye(40, dtype=np.float32))
    for row, tokens in enumerate(images):
        coreset.add(tokens, row)
    return MemoryBank(coreset.reduce()[0], (24, 16))


def test_the_search_equals_the_plain_one():
    random = np.random.default_rng(0)
    *images, queries = (normed(random.normal(size=(count, 40))) for count in (30, 90, 30, 9))

    def plain(entries):
        runs = np.s_[:24], np.s_[24:]
        return np.mean([cdist(queries[:, run], entries[:, run], "cosine").min(1) for run in runs], 0)

    bank, tokens = bank_of(images, 200), torch.tensor(queries)
    assert bank(tokens)[0].numpy() == pytest.approx(plain(np.vstack(images)), abs=1e-3)
    for found, _ in (bank(tokens, bank.usable([0])), bank.without([0])(tokens)):
        assert found.numpy() == pytest.approx(plain(np.vstack(images[1:])), abs=1e-3)


@given(st.integers(0, 99), st.integers(1, 300), st.tuples(st.floats(0, 9), st.floats(0, 9)))
def test_place_and_colour_count_by_their_weights(seed, count, weights):
    random = np.random.default_rng(seed)
    entries, queries = (
        np.hstack([zscore(random.normal(size=(rows, 16)), 1), random.random((rows, 2))]).astype(np.float16)
        for rows in (count, 5)
    )
    plain = cdist(queries[:, :16], entries[:, :16], "cosine")
    plain += cdist(*(each[:, 16:] * np.sqrt(weights) for each in (queries, entries)), "sqeuclidean")
    bank = MemoryBank(OwnedTokens(entries, np.zeros(count, int)), [16], weights)
    assert bank(torch.tensor(queries).float())[0].numpy() == pytest.approx(plain.min(1), abs=2e-3)


def test_leaving_out_an_image_leaves_no_hole_under_a_fixed_camera():
    # Every image has the same 50 patterns, and the bank has room for two entries of each.
    random = np.random.default_rng(0)
    patterns = random.normal(size=(50, 40))
    images = [normed(patterns + random.normal(0, 0.05, patterns.shape)) for _ in range(40)]
    bank = bank_of(images, 100)
    assert len(bank.entries.owners) <= 100
    for row, image in enumerate(images):
        assert bank(torch.tensor(image), bank.usable([row]))[0].max() < 0.02
        assert bank.without([row])(torch.tensor(image))[0].max() < 0.02


@given(st.integers(0, 10**6), st.integers(2, 700), st.floats(0.01, 1))
def test_the_coreset_covers_nearly_as_well_as_the_plain_greedy_rule(seed, count, share):
    points, size = np.random.default_rng(seed).standard_t(3, (count, 4)), max(1, int(share * (count - 1)))
    distances, plain = cdist(points, points), [int(np.square(points - points.mean(0)).sum(1).argmax())]
    while len(plain) < size:
        plain.append(int(distances[plain].min(0).argmax()))
    chosen = k_centres(points, size)
    assert len(set(chosen)) == size
    assert distances[chosen].min(0).max() <= 2 * distances[plain].min(0).max() + 1e-6
    groups = np.arange(count) % 2
    expected = np.where(groups[chosen, None] == groups, np.inf, distances[chosen]).argmin(1)
    assert np.array_equal(nearest_of_other_groups(points, groups, chosen), expected)
