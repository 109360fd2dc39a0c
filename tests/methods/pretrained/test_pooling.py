from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.linalg import sqrtm
from scipy.special import softmax
from scipy.stats import zscore

from pyrapool import Region
from pyrapool.core.run import Run
from pyrapool.core.targets import Targets
from pyrapool.features.tiling import Places, Plan
from pyrapool.features.tokens import TileTokens
from pyrapool.methods.pretrained.multiple_instance import MultipleInstanceClassifier, fit_multiple_instance
from pyrapool.methods.pretrained.network import PretrainedNetwork
from pyrapool.methods.pretrained.pooling import TokenPooling, matrix_root
from pyrapool.methods.pretrained.whitening import Whitening

RANDOM = np.random.default_rng(0)
TOKENS = (RANDOM.normal(size=(300, 12)) * np.arange(1, 13) / 6).astype(np.float32)
# A grid of 15 x 20 tokens, in which the region is rows 1 to 12 and columns 2 to 17.
GRID = np.mgrid[:15, :20].reshape(2, -1).T
PLAN = Plan(*torch.tensor([[0, 0], [15, 20], [15, 20], [1, 1], [1, 2], [13, 18]]))
INSIDE = ((GRID >= (1, 2)) & (GRID < (13, 18))).all(axis=1)
NAMES = ("class", "middle_mean", "last_mean", "last_moments", "pyramid", "surroundings")
WHITENING = Whitening.fit(TOKENS, 4)
MEAN, MIDDLE, LAST = (part.numpy() for part in (WHITENING.mean, WHITENING.middle, WHITENING.last))


def read(tiles, inside=INSIDE):
    def tile(rows):
        places = GRID[rows], GRID[rows, ::-1] + 0.5, np.ones(300, bool)[rows], inside[rows]
        return TileTokens(
            *map(torch.tensor, (TOKENS[rows], TOKENS[0], TOKENS[rows, :3])),
            Places(*map(torch.tensor, places)),
            None,
        )

    network = PretrainedNetwork(SimpleNamespace(plan=lambda *_: PLAN), TokenPooling(WHITENING, NAMES, 16, 2))
    return network(None, Region(2, 1, 18, 13), Run(), tiles=map(tile, tiles))[:2]


def test_tiles_pool_to_the_plain_statistics():
    tiles = [slice(200, None), slice(0, 27), slice(27, 200)]
    (maps, pooled), salience = read(tiles), np.zeros(len(TOKENS))
    for tile in tiles:
        rows = np.arange(len(TOKENS))[tile][INSIDE[tile]]
        salience[rows] = len(rows) * softmax(1.5 * zscore(TOKENS[rows, 8:] @ TOKENS[0, 8:]))
    salience, inside = salience[INSIDE], TOKENS[INSIDE]
    reduced, quarter = (inside - MEAN)[:, 8:] @ LAST, (GRID[INSIDE] >= (7, 10)) @ (2, 1)
    covariance = np.cov(reduced.T, bias=True, aweights=salience)
    expected = {
        "class": TOKENS[0, 8:],
        "middle_mean": inside[:, :8].mean(0),
        "last_mean": np.average(inside[:, 8:], 0, salience),
        "last_moments": sqrtm(covariance + 0.01 * np.eye(4))[np.triu_indices(4)],
        "pyramid": np.concatenate([reduced[quarter == k].mean(0) for k in range(4)]),
        "surroundings": TOKENS.mean(0),
    }
    for name in NAMES:
        assert pooled.vectors[name].numpy() == pytest.approx(expected[name], abs=1e-3), name
    assert maps.positions[3, 7].tolist() == [7.5, 3.5]
    assert np.array_equal(maps.inside.flatten(), INSIDE)


def test_candidates_are_the_tokens_furthest_from_the_typical_one_and_keep_their_places():
    reduced = (TOKENS - MEAN)[:, :8] @ MIDDLE
    best = np.argsort(-((reduced - reduced.mean(0)) ** 2).sum(1) * INSIDE)[:16]
    _, pooled = read([slice(None)])
    assert np.allclose(pooled.candidates, reduced[best], atol=1e-5)
    assert pooled.state.pooling.numbers.tolist() == best.tolist()
    _, few = read([slice(None)], np.isin(np.arange(300), [22, 23, 24]))
    assert len(few.candidates.unique(dim=0)) == 3


def test_the_root_of_a_flat_image_is_finite():
    assert matrix_root(-1e-3 * torch.eye(96)[None], 7).abs().max() < 0.1


def test_top_k_pooling_by_hand():
    # The response is x + x² / 4, and the three strongest count: one at 3, and two at 0.
    candidates = torch.tensor([2.0] + [0.0] * 11 + [-1.0] * 8).view(1, 20, 1)
    classifier = MultipleInstanceClassifier(np.float32([[1]]), np.float32([0.25]), np.float32([0.5]))
    assert classifier(candidates).item() == pytest.approx(np.log(np.e**3 + 2) + 0.5)


def test_a_class_map_finds_a_far_token_in_a_direction_that_it_never_saw():
    random, labels = np.random.default_rng(1), np.arange(80) % 2
    candidates = random.normal(size=(80, 20, 64))
    candidates[labels == 1, 0] *= 1.7
    (fitted,) = fit_multiple_instance(candidates, Targets.from_indices(labels), [np.arange(80) < 40], Run())
    assert np.mean(fitted(torch.tensor(candidates[40:]).float()).argmax(1).numpy() == labels[40:]) > 0.9


def test_a_class_map_finds_the_one_token_that_shows_its_class_and_sees_only_its_rows():
    candidates, labels = RANDOM.normal(size=(80, 40, 16)), np.arange(80) % 2
    candidates[labels == 1, 0, 3] += 10
    rows = np.arange(80) < 40
    (fitted,) = fit_multiple_instance(candidates, Targets.from_indices(labels), [rows], Run())
    assert fitted.weights[1].argmax() == 3
    assert np.mean(fitted(torch.tensor(candidates[~rows]).float()).argmax(1).numpy() == labels[~rows]) > 0.9
    (same,) = fit_multiple_instance(
        candidates, Targets.from_indices(np.where(rows, labels, 0)), [rows], Run()
    )
    assert torch.equal(same.weights, fitted.weights)
