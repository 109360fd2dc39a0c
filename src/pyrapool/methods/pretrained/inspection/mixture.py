"""A Gaussian mixture, which models the pixels of a belt and the cells of a good surface."""

import warnings

import numpy as np
import torch
from torch import Tensor, nn


class Mixture(nn.Module):
    """Gives each point's Mahalanobis distance to its likeliest component.

    Args:
        means: K x D.
        whitenings: K x D x D, the Cholesky factors of the precisions.
        penalties: K, which are added to the squared distances. They grow as a component is rare or wide.

    Shape:
        - points: N x D.
        - output: N.
    """

    stacked: Tensor
    shifts: Tensor
    costs: Tensor

    def __init__(self, means: np.ndarray, whitenings: np.ndarray, penalties: np.ndarray) -> None:
        super().__init__()
        self.means, self.whitenings, self.penalties = means, whitenings, penalties
        self.register_buffer("stacked", torch.tensor(np.hstack(list(whitenings)).T))
        self.register_buffer("shifts", torch.tensor(-(means[:, None] @ whitenings).reshape(-1, 1)))
        self.register_buffer("costs", torch.tensor(penalties[:, None]))

    @classmethod
    def fit(cls, points: np.ndarray, components: int, floor: float, penalised: bool) -> "Mixture":
        """Learns from at most 8,000 of N x D `points`. No deviation is under `floor`."""
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.mixture import GaussianMixture

        points = np.random.default_rng(0).permutation(points)[:8000].astype(float)
        mixture = GaussianMixture(min(components, len(points)), tol=0.03, reg_covar=floor**2, random_state=0)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # As on a flat image.
            factors = mixture.fit(points).precisions_cholesky_
        costs = -2 * (np.log(mixture.weights_) + np.log(factors.diagonal(0, 1, 2)).sum(axis=1)) * penalised
        return cls(*(each.astype(np.float32) for each in (mixture.means_, factors, costs - costs.min())))

    def forward(self, points: Tensor) -> Tensor:
        whitened = torch.addmm(self.shifts, self.stacked, points.T).unflatten(0, self.means.shape)
        return (whitened.square_().sum(1) + self.costs).amin(0).sqrt()
