"""Whether an image's most anomalous tokens resemble those of known defects more than those of good parts."""

import numpy as np
import torch
from scipy.linalg import solve
from torch import Tensor, nn

# A defective image gives this many tokens. A good one gives all of its worst.
DEFECT_TOKENS = 3
# The ridge on each side's tokens, in units of their mean squared distance from the good tokens' mean.
DEFECT_RIDGE, GOOD_RIDGE = 0.3, 2.0
FOLDS = 8
# What a defect's own token scores, where the ridge regression aims at 1; and the least fall in cosine over
# which that score fades.
RECALLED, LEAST_FADE = 4.0, 0.01


class DefectResemblance(nn.Module):
    """Gives the mean of the `top_k` highest of (product with the best defect key - with the best good key).

    Args:
        defects, good: keys x C each.
        top_k: as above.
        views: how many of a part's views count, from the first.
        offsets: one for each of `defects`, taken off its product.

    Shape:
        - rows: views x W x (C or more), the worst tokens of each. Vacant ones are zeros, and score 0.
        - output: 1.
    """

    keys: Tensor
    biases: Tensor

    def __init__(
        self,
        defects: np.ndarray,
        good: np.ndarray,
        top_k: int = 3,
        views: int = 2,
        offsets: np.ndarray | None = None,
    ) -> None:
        super().__init__()
        self.defects, self.good, self.top_k, self.views = defects, good, top_k, views
        self.register_buffer("keys", torch.from_numpy(np.vstack([defects, good])).float().T)
        self.offsets = offsets
        self.register_buffer(
            "biases", torch.zeros(len(defects)) if offsets is None else torch.tensor(offsets)
        )

    def forward(self, rows: Tensor) -> Tensor:
        products = rows[: self.views, :, : len(self.keys)].flatten(0, 1) @ self.keys / len(self.keys)
        defects, good = products.split([len(self.defects), len(self.good)], 1)
        defects, good = (defects - self.biases).amax(1), good.amax(1)
        return (defects - good).topk(self.top_k).values.mean(0, keepdim=True)


def fit_resemblance(
    worst: list[np.ndarray],
    strongest: np.ndarray,
    is_good: np.ndarray,
    is_defect: np.ndarray,
    groups: np.ndarray,
) -> tuple[DefectResemblance | None, np.ndarray]:
    """Learns one key by ridge regression, from the worst tokens of defective images against good ones'.

    Each of those tokens is a key too, which answers only to tokens that are at least twice as near to it as
    any good one. So a missed defect that was fed back is stopped when it comes again, and stays stopped
    however the regression moves in later updates.

    Args:
        worst: for each of N images, its views x W x C worst tokens.
        strongest: N, the view in which each is most anomalous.
        is_good, is_defect: mark the images of each side.
        groups: N.

    Returns:
        The score, or `None` if a side has no image; and its N values without each image's own group, which
        are NaN where that leaves a side with none.
    """
    width, folds = worst[0].shape[2], np.unique(groups, return_inverse=True)[1] % FOLDS

    def moments(images: np.ndarray, of_defects: bool) -> np.ndarray:
        """The sum of the outer products of their tokens, each followed by a 1."""
        parts = [
            worst[i][strongest[i], :DEFECT_TOKENS] if of_defects else worst[i].reshape(-1, width)
            for i in images
        ]
        tokens = np.vstack([np.zeros((0, width)), *parts])
        tokens = np.pad(tokens[tokens.any(axis=1)], ((0, 0), (0, 1)), constant_values=1)
        return tokens.T @ tokens

    by_fold = np.array(
        [
            [
                moments(np.flatnonzero(side & (folds == fold)), side is is_defect)
                for side in (is_good, is_defect)
            ]
            for fold in range(FOLDS)
        ]
    )

    examples = np.vstack([worst[i][strongest[i], :DEFECT_TOKENS] for i in np.flatnonzero(is_defect)])
    example_folds, nearest_good = np.repeat(folds[is_defect], DEFECT_TOKENS), np.zeros((FOLDS, len(examples)))
    for i in np.flatnonzero(is_good):
        cosines = (worst[i].reshape(-1, width).astype(np.float32) @ examples.T).max(axis=0) / width
        nearest_good[folds[i]] = np.maximum(nearest_good[folds[i]], cosines)

    def learned(left_out: int = -1) -> DefectResemblance | None:
        others, kept = np.arange(FOLDS) != left_out, example_folds != left_out
        good, defects = total - by_fold[left_out] * (left_out >= 0)
        if not good[-1, -1] or not defects[-1, -1]:
            return None
        centring = np.column_stack([np.eye(width), -good[-1, :-1] / good[-1, -1]])
        spread = np.trace(centring @ good @ centring.T) / good[-1, -1] + 1e-6
        scatter = centring @ (good / GOOD_RIDGE + defects / DEFECT_RIDGE) @ centring.T + spread * np.eye(
            width
        )
        key = solve(scatter, centring @ defects[-1] / DEFECT_RIDGE, assume_a="pos")
        # The good tokens' mean is made to score 0, so that the folds' scores share one origin.
        mean = -centring[:, -1]
        key -= mean * (key @ mean) / (mean @ mean)
        knees = (1 + nearest_good[others][:, kept].max(axis=0)) / 2
        gains = RECALLED / np.maximum(1 - knees, LEAST_FADE)
        keys = np.vstack([width * key, gains[:, None] * examples[kept]]).astype(np.float32)
        offsets = np.append(0, gains * knees).astype(np.float32)
        return DefectResemblance(keys, np.zeros((1, width), np.float32), offsets=offsets)

    total, held_out = by_fold.sum(axis=0), np.full(len(groups), np.nan)
    for fold in np.unique(folds).tolist():
        if score := learned(fold):
            for row in np.flatnonzero(folds == fold):
                held_out[row] = float(score(torch.from_numpy(worst[row]).float()))
    return learned(), held_out
