import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from pyrapool.core.predictor import Scores
from pyrapool.validation.fusion import defect_margin, fit_fusion


def draw(good, defects, anomaly_gap, class_gap, seed):
    random, is_defect = np.random.default_rng(seed), np.arange(good + defects) >= good
    anomaly, margin, resemblance = random.normal(size=(3, good + defects))
    classes = np.column_stack([0 * margin, 2 * (margin + class_gap * is_defect)])
    return Scores(classes, 0 * margin, anomaly + anomaly_gap * is_defect, 0.02 * resemblance), is_defect


def fitted(*arguments):
    scores, is_defect = draw(*arguments, seed=0)
    return fit_fusion(scores, scores.classes, 0, ~is_defect, is_defect, np.arange(len(is_defect)))


@pytest.mark.parametrize(("defects", "gaps"), [(4, (2, 0)), (200, (2, 0)), (40, (2, 2)), (200, (0.3, 3))])
def test_the_evidence_is_about_as_good_as_the_better_of_its_parts(defects, gaps):
    scores, is_defect = draw(2000, 2000, *gaps, seed=1)
    best = max(roc_auc_score(is_defect, part) for part in (scores.anomaly, defect_margin(scores.classes, 0)))
    assert roc_auc_score(is_defect, fitted(60, defects, *gaps)(scores)) > best - 0.02


def test_no_class_score_excuses_an_unusual_anomaly():
    fusion = fitted(60, 200, 0.3, 3)
    scores = Scores(np.array([[50.0, -50]]), None, np.array([5.0]), np.array([-1.0]))
    assert fusion(scores) == pytest.approx(5)
    tensors = Scores(*(None if part is None else torch.tensor(part) for part in scores))
    assert fusion(tensors, torch).item() == pytest.approx(fusion(scores).item())


def test_labelled_defects_do_not_hide_an_unseen_kind():
    scores, is_defect = draw(40, 40, 5, 5, seed=0)
    fusion = fit_fusion(scores, scores.classes, 0, ~is_defect, is_defect, np.arange(80))
    unseen = Scores(np.zeros((1, 2)), None, np.array([4.0]), np.zeros(1))
    assert fusion(unseen) > fusion(scores)[~is_defect].max()
