import numpy as np
import pytest
from scipy.special import expit

from pyrapool.core.targets import Targets
from pyrapool.data import Survey
from pyrapool.features.intensity import IntensityRange
from pyrapool.validation.calibration import fit_calibration, probabilities
from pyrapool.validation.novelty import ood_thresholds
from pyrapool.validation.outcomes import Outcomes


def test_the_true_scale_is_recovered():
    # With unit noise about a mean of 2 for the true class, the true logits are twice the scores.
    labels = np.arange(6000) % 3
    scores = 2 * np.eye(3)[labels] + np.random.default_rng(0).normal(size=(6000, 3))
    calibration = fit_calibration(scores, Targets.from_indices(labels))
    assert calibration.scale == pytest.approx(2, abs=0.1)
    assert np.allclose(calibration.offsets, 0)


def test_a_lean_toward_the_common_class_is_undone():
    labels = np.repeat([0, 1], [2000, 200])
    scores = 2 * np.eye(2)[labels] + np.random.default_rng(0).normal(size=(2200, 2)) + (3, 0)
    calibration = fit_calibration(scores, Targets.from_indices(labels))
    assert np.diff(calibration.offsets)[0] / calibration.scale == pytest.approx(3, abs=0.2)


def test_multilabel_offsets_are_recovered():
    random = np.random.default_rng(0)
    scores = random.normal(size=(8000, 2))
    signs = np.where(random.random((8000, 2)) < expit(3 * scores + (1, -2)), 1, -1)
    calibration = fit_calibration(scores, Targets(signs, True))
    assert np.allclose([calibration.scale, *calibration.offsets], [3, 1, -2], atol=0.15)


def test_four_perfect_results_are_not_certainty():
    targets = Targets.from_indices(np.array([0, 1, 0, 1]))
    logits = fit_calibration(targets.signs * 1.0, targets).logits(targets.signs)
    assert probabilities(logits, False).max() == pytest.approx(5 / 6, abs=0.02)


def test_novelty_flags_a_twentieth_of_images_like_the_held_out_ones():
    random = np.random.default_rng(0)
    # One common class, and forty rare ones that are stranger.
    labels = np.repeat(np.arange(41), [4000] + [50] * 40)
    held_out, new = random.normal(3 * (labels > 0), 1, (2, len(labels)))
    targets = Targets.from_indices(labels)
    ceilings = ood_thresholds(held_out, Outcomes.of(targets, targets.signs, labels < 0), 41, 0.05, 100)
    flagged = new > ceilings[labels]
    assert [flagged[:4000].mean(), flagged[4000:].mean()] == pytest.approx([0.05, 0.05], abs=0.015)


@pytest.mark.parametrize(
    ("learned", "pixels", "outside"),
    [
        ((0.2, 0.8), (0, 1), False),
        ((0.2, 0.8), (0.1, 0.3), False),
        ((0.2, 0.8), (0.01, 0.05), True),
        ((0.01, 0.06), (0.2, 0.8), True),
        ((0.2, 0.8), (-300, 0.5), True),
        ((-500, 500), (-700, 100), False),
    ],
)
def test_pixels_on_another_scale(learned, pixels, outside):
    brightness = IntensityRange.of(
        [Survey(b"", *[None] * 2, 1, 1, *learned, np.zeros(3))], Targets.from_indices(np.array([0]))
    )
    assert brightness.excludes(min(pixels), max(pixels)) == outside


@pytest.mark.parametrize("held_out", [True, False])
def test_a_known_lean_lifts_a_class_that_was_never_held_out(held_out):
    labels = np.repeat([0, 1, 2], [12, 10, 1])
    scores = np.where((labels[:, None] < 2) & held_out, 6 * np.eye(3)[labels], np.nan)
    without, lifted = (
        fit_calibration(scores, Targets.from_indices(labels), True, lean=lean).offsets[2] for lean in (0, 1)
    )
    assert lifted > without + 1
