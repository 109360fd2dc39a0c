import numpy as np
import pytest
from scipy.sparse import csr_array

from pyrapool.core.run import Run
from pyrapool.solvers import kernels
from pyrapool.solvers.kernels import intersection_kernel, intersections, linear_kernel

random = np.random.default_rng(0)
VECTORS = random.random((70, 1100), np.float32) * (random.random((70, 1100)) < 0.3)


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(kernels, "ROWS", 2)
    monkeypatch.setattr(kernels, "COLUMNS", 500)


@pytest.mark.parametrize("form", [np.asarray, csr_array])
def test_linear_kernel(form):
    assert np.allclose(linear_kernel(form(VECTORS), Run()), VECTORS.astype(float) @ VECTORS.T, rtol=1e-4)


def test_intersection_by_hand():
    assert intersections(np.array([[1, 5, 0]]), np.array([[2, 3, 4], [0, 9, 9]])).tolist() == [[4, 5]]


def test_intersection_kernel():
    expected = np.minimum(VECTORS[:, None], VECTORS).sum(axis=2, dtype=float)
    assert np.allclose(intersection_kernel(VECTORS, Run()), expected, rtol=1e-4)
