"""A support vector machine on a weighted sum of precomputed kernels.

scikit-learn's cannot start from an earlier solution, and copies the kernel for every class and fold. This one
lets hundreds of classes, folds, strengths and kernel weights share the same matrices.
"""

from dataclasses import dataclass

import numpy as np

from pyrapool.core.jit import kernel

# The largest violation of the optimality conditions, in units of the margin, at which to stop.
TOLERANCE = 3e-3

STEPS_PER_SAMPLE = 200


@dataclass(frozen=True, eq=False)
class Solution:
    """The function f(x) = sum_i coefficients[i] sum_k mix[k] K_k(x_i, x) + bias.

    Attributes:
        responses: kernels x samples: K_k @ coefficients.
    """

    coefficients: np.ndarray
    bias: float
    mix: np.ndarray
    responses: np.ndarray

    @property
    def scores(self) -> np.ndarray:
        """f at every sample of the kernels, whether it was trained on or not."""
        return self.mix @ self.responses + self.bias


def solve_svm(
    kernels: np.ndarray,
    signs: np.ndarray,
    costs: np.ndarray,
    mix: np.ndarray | None = None,
    start: Solution | None = None,
    tolerance: float = TOLERANCE,
) -> Solution:
    """min |w|^2 / 2 + sum_i costs[i] max(0, 1 - signs[i] f(x_i)).

    Args:
        kernels: kernels x samples x samples, float32.
        costs: a cost of zero holds a sample out: it is scored, but not learned from.
        mix: the weight of each kernel; equal and summing to one by default.
        start: a solution for the same signs, and costs that were no higher.
    """
    if not kernels.shape[1:] == (len(signs), len(signs)) == (len(costs), len(costs)):
        raise ValueError("the kernels, signs and costs must be over the same samples")
    mix = np.full(len(kernels), 1 / len(kernels)) if mix is None else np.array(mix, np.float64)
    low, high = np.where(signs < 0, -costs, 0.0), np.where(signs > 0, costs, 0.0)
    coefficients = start.coefficients.copy() if start else np.zeros(len(signs))
    residual = signs - (mix @ start.responses if start else coefficients)
    bias = _smo(kernels, mix.astype(np.float32), low, high, coefficients, residual, tolerance)
    return Solution(coefficients, bias, mix, _responses(kernels, coefficients))


@kernel
def _responses(kernels: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    out = np.zeros((len(kernels), len(coefficients)))
    for k in range(len(kernels)):
        total = out[k]
        for i in np.nonzero(coefficients)[0]:
            row, weight = kernels[k, i], coefficients[i]
            for t in range(len(total)):
                total[t] += weight * row[t]
    return out


@kernel
def _mixed_row(kernels: np.ndarray, mix: np.ndarray, i: int, out: np.ndarray) -> None:
    for t in range(len(out)):
        out[t] = 0
    for k in range(len(mix)):
        row, weight = kernels[k, i], mix[k]
        for t in range(len(out)):
            out[t] += weight * row[t]


@kernel
def _argmax(values: np.ndarray) -> int:
    """Of float32 values. Their bits order as they do once negatives are flipped, and integers vectorise."""
    bits, rest = values.view(np.int32), np.int32(0x7FFFFFFF)
    top = np.int32(-0x80000000)
    for t in range(len(bits)):
        top = max(top, np.int32(bits[t] ^ rest) if bits[t] < 0 else bits[t])
    top = np.int32(top ^ rest) if top < 0 else top
    index = np.int32(0)
    for t in range(len(bits)):
        index = max(index, np.int32(t) if bits[t] == top else np.int32(0))
    return int(index)


@kernel
def _smo(
    kernels: np.ndarray,
    mix: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    coefficients: np.ndarray,
    residual: np.ndarray,
    tolerance: float,
) -> float:
    """max y'a - a'Ka / 2 with sum(a) = 0 and low <= a <= high, by sequential minimal optimisation.

    `residual` is the gradient y - Ka. Each step moves weight to the sample with the highest residual that can
    rise, from the one that can fall with the greatest gain (Fan, Chen and Lin's second-order rule). At the
    optimum no riser has a higher residual than a faller, and the bias lies between the two groups.
    """
    count = len(residual)
    zero, tiny = np.float32(0), np.float32(1e-12)
    diagonal = np.zeros(count, np.float32)
    for k in range(len(mix)):
        for t in range(count):
            diagonal[t] += mix[k] * kernels[k, t, t]
    rises, falls = coefficients < high, coefficients > low
    if not rises.any() or not falls.any():
        return 1.0 if rises.any() else -1.0
    row_i = np.empty(count, np.float32)
    row_j = np.empty(count, np.float32)
    merit = np.empty(count, np.float32)
    for _ in range(STEPS_PER_SAMPLE * count + 10_000):
        for t in range(count):
            value = np.float32(residual[t])
            merit[t] = value if rises[t] else np.float32(-np.inf)
        i = _argmax(merit)
        _mixed_row(kernels, mix, i, row_i)
        highest, own = residual[i], diagonal[i]
        violations = np.int32(0)
        for t in range(count):
            gap = np.float32(highest - residual[t])
            gap = gap if falls[t] & (gap > zero) else zero
            curvature = own + diagonal[t] - row_i[t] - row_i[t]
            merit[t] = gap * gap / (curvature if curvature > tiny else tiny)
            violations += np.int32(gap >= tolerance)
        if violations == 0:
            break
        j = _argmax(merit)
        _mixed_row(kernels, mix, j, row_j)
        room_i, room_j = high[i] - coefficients[i], coefficients[j] - low[j]
        move = min((highest - residual[j]) / max(own + diagonal[j] - 2 * row_i[j], tiny), room_i, room_j)
        coefficients[i] = high[i] if move == room_i else coefficients[i] + move
        coefficients[j] = low[j] if move == room_j else coefficients[j] - move
        for t in (i, j):
            rises[t], falls[t] = coefficients[t] < high[t], coefficients[t] > low[t]
        for t in range(count):
            residual[t] -= move * (row_i[t] - row_j[t])
    return (residual[rises].max() + residual[falls].min()) / 2
