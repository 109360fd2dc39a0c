"""The head of the default method: from pooled vectors and candidate tokens to scores."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from pyrapool.core.predictor import Scores
from pyrapool.core.threads import one_torch_thread
from pyrapool.methods.pretrained.mkl import Mix
from pyrapool.methods.pretrained.multiple_instance import MultipleInstanceClassifier


class BlockNormaliser(nn.Module):
    """Standardises concatenated vectors, and brings each vector's block to unit length.

    Args:
        widths: the length of each block. They add up to D.
        mean, deviation: D each.
        min_length: a shorter block is not stretched to unit length, since it holds only rounding.

    Shape:
        - vectors and output: B x D.
    """

    mean: Tensor
    deviation: Tensor

    def __init__(
        self, widths: Sequence[int], mean: np.ndarray, deviation: np.ndarray, min_length: float = 1e-3
    ) -> None:
        super().__init__()
        self.widths, self.min_length = tuple(widths), min_length
        self.blocks = _blocks(widths)
        self.register_buffer("mean", torch.tensor(mean))
        self.register_buffer("deviation", torch.tensor(deviation))

    @classmethod
    def fit(cls, vectors: np.ndarray, widths: Sequence[int]) -> "BlockNormaliser":
        """Learns from N x D vectors. Few images give rough variances, so each moves toward its block's."""
        variance = vectors.var(axis=0, dtype=np.float32)
        for block in _blocks(widths):
            variance[block] += variance[block].mean()
        return cls(widths, vectors.mean(axis=0, dtype=np.float32), np.sqrt(variance / 2 + 1e-5))

    def standardise(self, vectors: Tensor) -> Tensor:
        """Returns B x D deviations from the mean."""
        return (vectors - self.mean) / self.deviation

    def forward(self, vectors: Tensor) -> Tensor:
        # No gradient flows through a length: for attribution, evidence that lengthens a block is evidence.
        blocks = self.standardise(vectors).split(self.widths, 1)
        lengths = [block.detach().norm(dim=1, keepdim=True).clamp(min=self.min_length) for block in blocks]
        return torch.cat([block / length for block, length in zip(blocks, lengths, strict=True)], 1)

    def on_array(self, vectors: np.ndarray) -> np.ndarray:
        """Does what `forward` does, for the solvers."""
        with one_torch_thread():
            return self(torch.from_numpy(vectors)).numpy()


class ClassHead(nn.Module):
    """Adds kernel ridge regression on the pooled vectors to the multiple-instance classifier's scores.

    Args:
        normaliser: of the pooled vectors.
        mix: the kernels' weights, and the gain of each of the two terms.
        weights, bias: D x K and K, the regression's primal solution. They include the kernels' weights.
        instances: the multiple-instance classifier, if there is one.
        refit: weights and bias of the regression with pseudo-labels too, if unlabelled images are used. It
            gives the class scores alone: an unknown class among those images must stay unknown.
        usual_distance: known images stay within this many deviations of the mean, as a root mean square.

    Shape:
        - vectors: B x D. candidates: B x tokens x M.
        - neighbours: R x D, what `embed` makes of some training images.
        - output: B x K class scores, and B out-of-distribution scores.
    """

    weights: Tensor
    bias: Tensor
    class_weights: Tensor
    class_bias: Tensor

    def __init__(
        self,
        normaliser: BlockNormaliser,
        mix: Mix,
        weights: np.ndarray,
        bias: np.ndarray,
        instances: MultipleInstanceClassifier | None,
        refit: tuple[np.ndarray, np.ndarray] | None = None,
        usual_distance: float = 2.0,
    ) -> None:
        super().__init__()
        self.normaliser, self.mix, self.instances = normaliser, mix, instances
        self.refit, self.usual_distance = refit, usual_distance
        self.register_buffer("weights", torch.tensor(weights))
        self.register_buffer("bias", torch.tensor(bias))
        weights, bias = refit or (weights, bias)
        self.register_buffer("class_weights", mix.regression_gain * torch.tensor(weights))
        self.register_buffer("class_bias", mix.regression_gain * torch.tensor(bias))

    def embed(self, vectors: np.ndarray) -> Tensor:
        """Returns R x D rows whose products with a normalised vector are the mixed kernel with `vectors`."""
        shares = np.repeat(self.mix.kernels, self.normaliser.widths).astype(np.float32)
        return torch.from_numpy(self.normaliser.on_array(vectors) * shares)

    def classify(self, views: Tensor, candidates: Tensor) -> Tensor:
        """Returns B x K class scores from B x V x D vectors: the original's, and its prediction views'."""
        units = self.normaliser(views.flatten(0, 1)).unflatten(0, views.shape[:2]).mean(1)
        return self._classes(units, candidates)

    def _classes(self, units: Tensor, candidates: Tensor) -> Tensor:
        classes = units @ self.class_weights + self.class_bias
        if self.instances is None:
            return classes
        return classes + self.mix.instance_gain * self.instances(candidates)

    def forward(self, vectors: Tensor, candidates: Tensor, neighbours: Tensor) -> Scores:
        units = self.normaliser(vectors)
        regression, classes = units @ self.weights + self.bias, self._classes(units, candidates)
        # An image is out of distribution where no class scores well, no training image lies that way, or all
        # are far nearer the mean. The class maps have no say, since any odd token can excite one.
        distance = self.normaliser.standardise(vectors).square().mean(1).sqrt()
        excess = (distance / self.usual_distance).clamp(min=1).log()
        return Scores(classes, excess - regression.amax(1) - (units @ neighbours.T).amax(1))


def _blocks(widths: Sequence[int]) -> list[slice]:
    return [slice(*pair) for pair in pairwise(np.cumsum([0, *widths]).tolist())]
