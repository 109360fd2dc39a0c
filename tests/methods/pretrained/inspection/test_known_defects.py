import numpy as np
import torch

from pyrapool.methods.pretrained.inspection.known_defects import fit_resemblance


def test_a_known_defect_is_recalled_and_no_held_out_image_gains_by_that():
    """The labels are random, and the images too many for the regression to learn them by heart."""
    tokens = np.random.default_rng(0).normal(size=(120, 1, 16, 64))
    worst = list((tokens / np.sqrt((tokens**2).mean(-1, keepdims=True))).astype(np.float32))
    is_defect = np.arange(120) % 3 == 0
    score, held_out = fit_resemblance(worst, np.zeros(120, int), ~is_defect, is_defect, np.arange(120))
    again = np.array([float(score(torch.from_numpy(each))) for each in worst])
    assert again[is_defect].min() > max(again[~is_defect].max(), held_out.max()) + 2
    assert abs(held_out[is_defect].mean() - held_out[~is_defect].mean()) < held_out.std()
