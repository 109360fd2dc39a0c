import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array

from pyrapool.core.cells import Grid, cell_index
from pyrapool.core.field import Field
from pyrapool.core.run import Run
from pyrapool.core.sample import Region
from pyrapool.core.targets import Targets
from pyrapool.pooling.cell_classifiers import Cells, fit_rls, fit_svm
from pyrapool.pooling.supervised import SupervisedPooler

FRAME = Region(0, 0, 8, 8)


def test_equation_9_by_hand():
    # The left cell pools to (3, 4) and the right to (0, 2); at unit length, (0.6, 0.8) and (0, 1).
    # Class 0 scores them 0.6 and 0; class 1 scores them -0.2, clipped to 0, and 1.
    field = Field(csr_array(np.float32([[3, -9], [1, 4], [0, 2]])), np.array([[1, 1], [2, 2], [7, 1]]), FRAME)
    pooler = SupervisedPooler(Grid(1, 2), np.float32([[1, -2], [0, 0]]), np.float32([0, 1]))
    expected = np.array([[0.6 * 3, 0], [0.6 * 4, 2]])
    assert np.allclose(pooler.pool([field])["supervised"], expected.ravel() / np.linalg.norm(expected))


@given(st.integers(0, 40))
def test_tiles_pool_like_equation_9_over_every_code(cut):
    random = np.random.default_rng(cut)
    codes = (random.normal(size=(40, 7)) * (random.random((40, 7)) < 0.5)).astype(np.float32)
    positions, grid = 8 * random.random((40, 2)), Grid(3, 2)
    weights, bias = random.normal(size=(7, 4)).astype(np.float32), random.normal(size=4).astype(np.float32)
    cell = cell_index(positions, FRAME, grid)
    expected = np.zeros((7, 4))
    for code, own in zip(codes, cell, strict=True):
        phi = codes[cell == own].max(axis=0).clip(0)
        score = phi / max(np.linalg.norm(phi), 1e-12) @ weights + bias
        expected = np.maximum(expected, np.outer(code, score.clip(0)))
    tiles = [Field(csr_array(codes[part]), positions[part], FRAME) for part in (slice(cut), slice(cut, None))]
    pooled = SupervisedPooler(grid, weights, bias).pool(tiles)["supervised"]
    assert np.allclose(pooled, expected.ravel() / np.linalg.norm(expected), atol=1e-5)


def images(labels):
    """Four cells: the class's own word, two of the background word 3, and an empty one."""
    pooled = [
        csr_array(np.vstack([np.eye(4)[[label, 3, 3]], np.zeros(4)]).astype(np.float32)) for label in labels
    ]
    return pooled, Grid(2, 2)


@pytest.mark.parametrize(("fit", "own"), [(fit_rls, 2 / 3), (fit_svm, 1)])
def test_background_cells_weigh_nothing_however_uneven_the_classes(fit, own):
    labels = np.repeat([0, 1, 2], [60, 15, 30])
    pooled, grid = images(labels)
    pooler = fit(Cells(pooled.__getitem__, Targets.from_indices(labels), grid, 1), np.full(105, -1), Run())[
        -1
    ]
    scores = pooler.weights + pooler.bias
    assert np.allclose(scores[3], 0, atol=0.02)
    assert np.allclose(pooler.cell_weights(pooled[0])[:2], [[own, 0, 0], [0, 0, 0]], atol=0.15)


@pytest.mark.parametrize("fit", [fit_rls, fit_svm])
def test_a_folds_pooler_knows_nothing_of_that_folds_labels(fit):
    labels, folds, pair = np.arange(30) % 2, np.arange(30) // 10, frozenset((1, 2))
    pooled, grid = images(labels)
    honest, swapped = (
        fit(Cells(pooled.__getitem__, Targets.from_indices(given), grid, 1), folds, Run(), pairs=[pair])
        for given in (labels, labels ^ (folds == 1))
    )
    for left_out in (1, pair):
        assert np.allclose(honest[left_out].weights, swapped[left_out].weights, atol=1e-5)
    assert not np.allclose(honest[0].weights, swapped[0].weights, atol=0.1)
