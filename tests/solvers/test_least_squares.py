import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array
from sklearn.linear_model import Ridge

from pyrapool.solvers.least_squares import Moments, solve_ridge


def moments(rows, targets, weights):
    total = Moments.zeros(rows.shape[1], targets.shape[1])
    total.add(csr_array(rows.astype(np.float32)), targets, weights)
    return total


def test_by_hand():
    # x has variance 1, mean square 2 and covariance 1/2 with y: w = (1/2) / (1 + 0.5 * 2).
    weights, bias = solve_ridge(moments(np.array([[0], [2]]), np.array([[0], [1]]), np.ones(2)), 0.5)
    assert np.allclose([weights.item(), bias.item()], [0.25, 0.25])


@given(st.integers(0, 100), st.sampled_from([0.01, 1]))
def test_the_sum_of_two_folds_equals_ridge_on_both(seed, ridge):
    random = np.random.default_rng(seed)
    rows = random.random((60, 12)) * (random.random((60, 12)) < 0.4)
    targets, weights = random.random((60, 3)), random.uniform(0.2, 2, 60)
    fold, rest = (moments(rows[part], targets[part], weights[part]) for part in (slice(20), slice(20, None)))
    found, bias = solve_ridge(fold + rest, ridge)
    plain = Ridge(ridge * (weights @ rows**2).mean()).fit(rows, targets, weights)
    assert np.allclose(found, plain.coef_.T, atol=1e-4)
    assert np.allclose(bias, plain.intercept_, atol=1e-4)
