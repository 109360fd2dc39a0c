import numpy as np
import pytest
from scipy.optimize import approx_fprime
from sklearn.linear_model import Ridge as Reference

from pyrapool.core.run import Run
from pyrapool.core.targets import Targets
from pyrapool.methods.pretrained import ridge
from pyrapool.methods.pretrained.mkl import Problem, learn_mix, out_of_fold_loss
from pyrapool.methods.pretrained.views import ExtraView, choose_views

BLOCKS = [slice(0, 5), slice(5, 12)]


@pytest.mark.parametrize("exact_rows", [1000, 10])
def test_both_solvers_equal_weighted_ridge_regression(exact_rows, monkeypatch):
    for name, value in (("EXACT_ROWS", exact_rows), ("LANDMARKS", 60), ("CHUNK", 32)):
        monkeypatch.setattr(ridge, name, value)
    random = np.random.default_rng(0)
    vectors, targets = random.normal(size=(100, 12)).astype(np.float32), random.normal(size=(100, 3))
    weights, mix = random.integers(0, 3, 100).astype(float), np.array([0.8, 0.2])
    problem = ridge.Ridge(mix, 0.5, targets, weights)
    ((found, bias),) = ridge.solve_ridges(
        vectors.__getitem__, BLOCKS, [problem], random.permutation(100), Run()
    )
    plain = np.column_stack([vectors * np.repeat(np.sqrt(mix), (5, 7)), np.ones(100)])
    expected = Reference(0.5, fit_intercept=False).fit(plain, targets, weights).predict(plain)
    assert vectors @ found + bias == pytest.approx(expected, abs=2e-3)


def problem(multilabel=False, mirror=1, count=40):
    """A kernel that shows the class, and one of noise; over two views, of which one may mislead."""
    random, labels = np.random.default_rng(0), np.arange(count) % 2
    signal = np.concatenate([2 * labels - 1, mirror * (2 * labels - 1)])[:, None] + random.normal(
        0, 1.2, (2 * count, 6)
    )
    parts = [
        part / np.linalg.norm(part, axis=1, keepdims=True)
        for part in (signal, random.normal(size=(2 * count, count // 2)))
    ]
    kernels = np.array([part @ part.T for part in parts], np.float32)
    targets = Targets(Targets.from_indices(labels).signs, multilabel)
    return Problem(
        kernels, targets, np.arange(count) // 2 % 5 - (np.arange(count) < 2), random.normal(0, 5, (count, 2))
    )


@pytest.mark.parametrize("multilabel", [False, True])
@pytest.mark.parametrize("views", [((), ()), ((1,), ()), ((1,), (1,))])
def test_the_gradient_is_that_of_the_loss(multilabel, views):
    arguments, start = (
        (Problem(*problem(multilabel)[:4], *views), np.arange(40) < 34),
        np.log([0.6, 0.4, 0.5, 3, 0.4]),
    )
    numeric = approx_fprime(start, lambda at: out_of_fold_loss(at, *arguments)[0], 2e-3)
    assert out_of_fold_loss(start, *arguments)[1] == pytest.approx(numeric, rel=0.03, abs=0.03)


def test_a_noise_kernel_and_noisy_class_maps_lose_their_weight():
    mix, _ = learn_mix(problem(count=200), np.ones(200, bool), np.ones(2))
    assert mix.kernels[1] < 0.4
    assert mix.instance_gain < 0.25


@pytest.mark.parametrize(
    ("view", "declared", "kept"),
    [
        (ExtraView(True), False, [False, True, True]),
        (ExtraView(False, 90), False, [False, False, True]),
        (ExtraView(False, 90), True, [True, True, True]),
    ],
)
def test_a_mirror_stays_unless_it_harms_and_a_turn_only_if_it_helps(view, declared, kept):
    swapping, telling = problem(mirror=-1), problem(mirror=10)
    idle = problem()._replace(
        kernels=problem().kernels * np.kron(np.eye(2, dtype=np.float32), np.ones((40, 40)))
    )
    chosen = [
        choose_views([view], each, np.ones(40, bool), np.ones(2), declared, True)
        for each in (swapping, idle, telling)
    ]
    assert list(map(bool, chosen)) == kept
