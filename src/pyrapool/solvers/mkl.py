"""Multiple kernel learning, after Varma and Ray (Fanello's equation 10)."""

import numpy as np
from scipy.optimize import minimize

from pyrapool.solvers.svm import Solution, solve_svm

MAX_SOLVES = 12


def solve_mkl(
    kernels: np.ndarray,
    signs: np.ndarray,
    costs: np.ndarray,
    penalty: float | None = None,
    shrinkage: float = 0.0,
) -> Solution:
    """min over d >= 0 of T(d) = W(d) + penalty sum(d), where W(d) is the SVM's optimum on sum_k d_k K_k.

    At the SVM's solution a, dT/dd_k = penalty - a'K_k a / 2; projected quasi-Newton steps follow it.

    Args:
        kernels: kernels x samples x samples, float32.
        signs, costs: one for each sample, as for `solve_svm`.
        penalty: by default, the mean of a'K_k a / 2 under equal weights; the learned weights are then scaled
            to sum to one. So `costs` mean what they mean to a plain SVM, and the scores of one-vs-all
            problems stay on one scale.
        shrinkage: the share of the way by which the weights, scaled likewise, are moved back to equal. The
            objective rewards a wide margin, which a kernel can also earn by memorising few samples.
    """
    latest = solve_svm(kernels, signs, costs)
    price = (latest.responses @ latest.coefficients).mean() / 2 if penalty is None else penalty
    if price <= 0:
        return latest
    best, lowest = latest, np.inf

    def objective(mix: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal latest, best, lowest
        latest = solve_svm(kernels, signs, costs, mix, best)
        gradient = price - latest.responses @ latest.coefficients / 2
        value = signs @ latest.coefficients + mix @ gradient
        if value < lowest:
            best, lowest = latest, value
        return value / price, gradient / price

    options = {"maxfun": MAX_SOLVES, "gtol": 0.02, "ftol": 1e-4}
    minimize(
        objective, latest.mix, jac=True, method="L-BFGS-B", bounds=[(0, None)] * len(kernels), options=options
    )
    if penalty is not None and not shrinkage:
        return best
    if not best.mix.any():
        return solve_svm(kernels, signs, costs)
    mix = (1 - shrinkage) * best.mix / best.mix.sum() + shrinkage / len(kernels)
    return solve_svm(kernels, signs, costs, mix, best)
