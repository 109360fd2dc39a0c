from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.svm import SVC, LinearSVC

from pyrapool.core.run import Run
from pyrapool.core.targets import Targets
from pyrapool.solvers import heads, streamed_svm
from pyrapool.solvers.heads import fit_intersection_head, fit_linear_head
from pyrapool.solvers.quality import held_out_loss

LABELS = np.repeat([0, 1, 2], [30, 20, 10])
TARGETS, FOLDS = Targets.from_indices(LABELS), np.arange(60) % 5
random = np.random.default_rng(0)
SIGNAL = (np.eye(3)[LABELS] + random.random((60, 3))).astype(np.float32) / 2
BLOCKS = {"signal": SIGNAL, "noise": random.random((60, 4), np.float32) / 2}
JOINED = np.hstack(list(BLOCKS.values()))


@pytest.mark.parametrize(
    ("fit", "kernel"),
    [
        (fit_linear_head, JOINED @ JOINED.T / 2),
        (fit_intersection_head, np.minimum(JOINED[:, None], JOINED).sum(axis=2)),
    ],
)
def test_heads_and_their_held_out_scores_equal_class_balanced_libsvm(fit, kernel):
    head, held_out = fit(BLOCKS, TARGETS, FOLDS, Run(), [3.0])
    weights = 20 / np.bincount(LABELS)[LABELS]
    for label in range(3):
        for rows, scored, scores in (
            (FOLDS >= 0, FOLDS >= 0, head.scores(BLOCKS)),
            (FOLDS != 2, FOLDS == 2, held_out),
        ):
            plain = SVC(C=3, kernel="precomputed").fit(
                kernel[rows][:, rows], LABELS[rows] == label, weights[rows]
            )
            assert np.allclose(
                scores[scored, label], plain.decision_function(kernel[scored][:, rows]), atol=0.03
            )


@pytest.mark.parametrize("fold_bytes", [2**28, 0])
def test_the_streamed_head_comes_close_to_liblinear(fold_bytes, monkeypatch):
    for module, name, value in [
        (heads, "KERNEL_ROWS", 30),
        (heads, "FOLD_BYTES", fold_bytes),
        (streamed_svm, "BATCH", 20),
        (streamed_svm, "EPOCHS", 40),
    ]:
        monkeypatch.setattr(module, name, value)
    head, held_out = fit_linear_head(BLOCKS, TARGETS, FOLDS, Run(), [3.0])
    assert set(FOLDS[~np.isnan(held_out[:, 0])]) == ({0, 1, 2, 3, 4} if fold_bytes else {0})
    vectors, weights = JOINED / 2**0.5, 20 / np.bincount(LABELS)[LABELS]
    for label in range(3):
        for rows, scores in ((FOLDS >= 0, head.scores(BLOCKS)), (FOLDS != 0, held_out)):
            plain = LinearSVC(C=3, loss="hinge", tol=1e-6, max_iter=10**5, random_state=0)
            plain.fit(vectors[rows], LABELS[rows] == label, weights[rows])
            assert np.allclose(
                scores[FOLDS == 0, label], plain.decision_function(vectors[FOLDS == 0]), atol=0.03
            )


def test_the_mkl_head_keeps_the_signal_alone():
    head, held_out = fit_linear_head(BLOCKS, TARGETS, FOLDS, Run(), [10.0], "mkl")
    assert not head.mix["noise"].any()
    assert not head.weights["noise"].any()
    assert (head.scores(BLOCKS).argmax(axis=1) == LABELS).all()
    assert (held_out.argmax(axis=1) == LABELS).mean() > 0.95


def unit_rows(rows):
    return (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32)


def memorising_and_useful():
    """Long random vectors, which separate any labels; and short, faint ones that are mostly right."""
    random = np.random.default_rng(1)
    useful = 2 + np.eye(3)[LABELS] + random.normal(0, 0.4, (60, 3))
    return {"memorising": unit_rows(random.normal(size=(60, 100))), "useful": unit_rows(useful)}


def test_held_out_loss_prefers_the_useful_kernel_where_the_margin_prefers_the_memorising_one():
    by_margin, by_loss = (
        fit_linear_head(memorising_and_useful(), TARGETS, FOLDS, Run(), [10.0], combine)[0].kernel_weights()
        for combine in ("mkl", "held-out")
    )
    assert by_margin["useful"] < 0.5 < by_loss["useful"]


@pytest.mark.parametrize(("shrinkage", "weight"), [(0, 1), (0.6, 0.7), (1, 0.5)])
def test_shrinkage_limits_the_weights_that_are_tried(shrinkage, weight):
    head, _ = fit_linear_head(memorising_and_useful(), TARGETS, FOLDS, Run(), [10.0], "held-out", shrinkage)
    assert head.kernel_weights()["useful"] == pytest.approx(weight)


@settings(max_examples=10)
@given(st.tuples(*[st.sampled_from([0, 0.5, 3])] * 2), st.booleans(), st.integers(0, 99))
def test_the_chosen_weights_validate_no_worse_than_either_block_alone(gaps, multilabel, seed):
    random, targets = np.random.default_rng(seed), Targets(TARGETS.signs, multilabel)
    blocks = {
        name: unit_rows(gap * np.eye(3, length)[LABELS] + random.normal(size=(60, length)))
        for name, gap, length in zip(("short", "long"), gaps, (4, 40), strict=True)
    }

    def loss(blocks, combine="concatenate"):
        _, held_out = fit_linear_head(blocks, targets, FOLDS, Run(threads=1), [1.0, 10.0], combine)
        return held_out_loss(targets, held_out)

    assert loss(blocks, "held-out") <= min(loss({name: blocks[name]}) for name in blocks) + heads.TIE


def test_without_folds_the_weights_are_equal_and_c_is_10():
    head, _ = fit_linear_head(BLOCKS, TARGETS, np.full(60, -1), Run(), combine="held-out")
    assert (head.kernel_weights(), head.c) == ({"signal": 0.5, "noise": 0.5}, 10)


def test_cross_validation_finds_the_strength_that_faint_evidence_needs():
    # Only a hard margin can subtract the loud noise from the first three entries.
    noise = BLOCKS["noise"][:, :3]
    head, _ = fit_linear_head(
        {"faint": np.hstack([SIGNAL / 50 + noise, noise])}, TARGETS, FOLDS, Run(), [1, 10, 1e5]
    )
    assert head.c == 1e5


@pytest.mark.parametrize(
    "fit", [fit_linear_head, fit_intersection_head, partial(fit_linear_head, combine="mkl")]
)
def test_an_ignored_sample_has_no_say(fit):
    signs = TARGETS.signs.copy()
    signs[0] = 0
    moved = {name: np.vstack([block[-1:], block[1:]]) for name, block in BLOCKS.items()}
    fitted = [fit(blocks, Targets(signs, True), np.full(60, -1), Run())[0] for blocks in (BLOCKS, moved)]
    assert np.allclose(fitted[0].scores(BLOCKS), fitted[1].scores(BLOCKS), atol=1e-5)
