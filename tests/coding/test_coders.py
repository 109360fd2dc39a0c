import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.linear_model import Lasso

from pyrapool.coding.llc import LLC, ExactLLC
from pyrapool.coding.neighbours import WordIndex
from pyrapool.coding.sparse import SparseCoder
from pyrapool.coding.vq import VectorQuantiser


def unit_rows(count, dimensions, seed):
    """With a falling spectrum, like SIFT's."""
    rows = np.random.default_rng(seed).normal(size=(count, dimensions)) / np.sqrt(
        np.arange(1, dimensions + 1)
    )
    return (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32)


@given(st.sampled_from([1, 2, 7, 128, 129, 700, 1100]), st.sampled_from([2, 20, 131]), st.integers(1, 12))
def test_nearest_words_are_exact(words, dimensions, count):
    dictionary, descriptors = unit_rows(words, dimensions, 0), unit_rows(300, dimensions, 1)
    descriptors[0], descriptors[1] = dictionary[0], 0
    count, distances = min(count, words), cdist(descriptors, dictionary, "sqeuclidean")
    nearest = WordIndex(dictionary).nearest(descriptors, count)
    assert np.allclose(np.take_along_axis(distances, nearest, 1), np.sort(distances)[:, :count], atol=1e-5)
    assert all(len(set(row)) == count for row in nearest.tolist())


def test_vector_quantisation_by_hand():
    codes = VectorQuantiser([[0, 0], [1, 0], [0, 3]]).code(np.array([[0.6, 0], [0, 1.4], [0, 1.6]]))
    assert codes.toarray().tolist() == [[0, 1, 0], [1, 0, 0], [0, 0, 1]]


def test_llc_by_hand():
    # (1, 0) is a quarter of the way from the first word to the second.
    codes = LLC([[0, 0], [4, 0], [9, 9]], neighbours=2).code(np.array([[1, 0]]))
    assert np.allclose(codes.toarray(), [[0.75, 0.25, 0]], atol=1e-3)


@pytest.mark.parametrize("neighbours", [1, 5, 9])
def test_llc_equals_the_plain_version(neighbours):
    words, descriptors = unit_rows(200, 128, 0), unit_rows(40, 128, 1)
    for descriptor, code in zip(descriptors, LLC(words, neighbours).code(descriptors).toarray(), strict=True):
        nearest = np.linalg.norm(words - descriptor, axis=1).argsort()[:neighbours]
        offsets = words[nearest].astype(float) - descriptor
        scatter = offsets @ offsets.T
        weights = np.linalg.solve(
            scatter + 1e-4 * np.trace(scatter) * np.eye(neighbours), np.ones(neighbours)
        )
        assert np.allclose(code[nearest], weights / weights.sum(), atol=1e-4)
        assert np.count_nonzero(code) == neighbours


def test_exact_llc_by_hand():
    # Words at -1 and 2 about x = 0, d = (e, e^2): minimise (3c - 2)^2 + e^2 c^2 + e^4 (1 - c)^2 over c.
    first = (6 + np.e**4) / (9 + np.e**2 + np.e**4)
    codes = ExactLLC([[-1], [2]], penalty=1, sigma=1).code(np.zeros((1, 1)))
    assert np.allclose(codes.toarray(), [[first, 1 - first]])


def test_exact_llc_equals_the_plain_version():
    words, descriptors = unit_rows(80, 16, 0), unit_rows(20, 16, 1)
    codes = ExactLLC(words, 1e-4, 0.1, cutoff=0.01).code(descriptors)
    for descriptor, code in zip(descriptors, codes.toarray(), strict=True):
        offsets = words.astype(float) - descriptor
        locality = np.exp(np.linalg.norm(offsets, axis=1) / 0.1)
        weights = np.linalg.solve(offsets @ offsets.T + 1e-4 * np.diag(locality**2), np.ones(80))
        weights /= weights.sum()
        assert np.allclose(code, np.where(abs(weights) < 0.01, 0, weights), atol=1e-5)
    assert codes.nnz < 0.25 * 20 * 80


@pytest.mark.parametrize(("positive", "expected"), [(False, [0.8, -0.3, 0]), (True, [0.8, 0, 0])])
def test_sparse_coding_by_hand(positive, expected):
    # Over orthonormal words, each coefficient shrinks by half the sparsity.
    codes = SparseCoder(np.eye(3), 0.4, positive).code(np.array([[1, -0.5, 0.1]]))
    assert np.allclose(codes.toarray(), [expected], atol=1e-5)


@given(st.sampled_from([0.05, 0.3, 1.0]), st.booleans(), st.integers(0, 100))
def test_sparse_coding_reaches_the_lasso_optimum(sparsity, positive, seed):
    words, descriptors = unit_rows(120, 24, seed), unit_rows(4, 24, seed + 1)
    lasso = Lasso(sparsity / (2 * 24), fit_intercept=False, positive=positive, tol=1e-9, max_iter=100_000)
    expected = lasso.fit(words.T.astype(float), descriptors.T.astype(float)).coef_

    def objective(codes):
        codes = codes.astype(float)
        return np.square(descriptors - codes @ words).sum(axis=1) + sparsity * np.abs(codes).sum(axis=1)

    codes = SparseCoder(words, sparsity, positive).code(descriptors).toarray()
    assert np.allclose(objective(codes), objective(expected), atol=1e-5)
    assert not positive or codes.min() >= 0


@pytest.mark.parametrize("coder", [VectorQuantiser, LLC, ExactLLC, SparseCoder])
def test_degenerate_input(coder):
    twins = coder(np.array([[1, 0], [1, 0], [0, 0]]))
    assert np.isfinite(twins.code(np.array([[1, 0], [0, 0], [50, 50]])).toarray()).all()
    assert twins.code(np.zeros((0, 2))).shape == (0, 3)
    with pytest.raises(ValueError, match="do not fit"):
        twins.code(np.zeros((1, 3)))
