"""The multiple-instance classifier: a linear map of tokens to class maps, under top-k pooling.

It is learned from the labels of whole images, so it comes to mark the few tokens that show a class.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from pyrapool.core.run import Run
from pyrapool.core.targets import Targets
from pyrapool.core.threads import one_torch_thread

STEPS, LEARNING_RATE, WEIGHT_DECAY, TOP_K = 30, 0.03, 0.3, 3
# The standard deviation that a token's squared length is given in training. Its entries have about 1.
LENGTH_SCALE = 4.0
# Classifiers trained in one pass over the tokens, which is bound by memory.
TOGETHER = 4


class MultipleInstanceClassifier(nn.Module):
    """Scores each class by the log-sum-exp of its `top_k` strongest responses among an image's candidates.

    The response to a token x is weights . x + length_weights |x|². Flaws lie far from the mean token in many
    directions, which no linear map can say.

    Args:
        weights: K x M.
        length_weights: K.
        bias: K.
        length_weights, bias: K each.

    Shape:
        - candidates: B x tokens x M, whitened.
        - output: B x K.
    """

    weights: Tensor
    length_weights: Tensor
    bias: Tensor

    def __init__(
        self, weights: np.ndarray, length_weights: np.ndarray, bias: np.ndarray, top_k: int = TOP_K
    ) -> None:
        super().__init__()
        self.register_buffer("weights", torch.tensor(weights))
        self.register_buffer("length_weights", torch.tensor(length_weights))
        self.register_buffer("bias", torch.tensor(bias))
        self.top_k = top_k

    def maps(self, tokens: Tensor) -> Tensor:
        """Returns the ... x K responses of ... x M whitened tokens."""
        return tokens @ self.weights.T + tokens.square().sum(-1, keepdim=True) * self.length_weights

    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the weights, the length weights and the bias, as the constructor takes them."""
        weights, lengths, bias = (
            each.detach().cpu() for each in (self.weights, self.length_weights, self.bias)
        )
        return weights.numpy(), lengths.numpy(), bias.numpy()

    def forward(self, candidates: Tensor) -> Tensor:
        return self.maps(candidates).mT.topk(self.top_k, sorted=False).values.logsumexp(2) + self.bias


def fit_multiple_instance(
    candidates: np.ndarray, targets: Targets, subsets: Sequence[np.ndarray], run: Run
) -> list[MultipleInstanceClassifier]:
    """Fits one classifier for each subset of the images.

    Args:
        candidates: images x tokens x M.
        targets: the images' labels.
        subsets: each marks the images from which one classifier may learn.
        run: supplies the threads.
    """
    lengths = np.einsum("ntm,ntm->nt", candidates, candidates, dtype=np.float32, casting="same_kind")[
        ..., None
    ]
    centre, scale = lengths.mean(), LENGTH_SCALE / (lengths.std() + 1)
    tokens = torch.from_numpy(np.concatenate([candidates, scale * (lengths - centre)], 2, dtype=np.float32))
    batches = [subsets[start : start + TOGETHER] for start in range(0, len(subsets), TOGETHER)]
    fitted = run.map(lambda batch: _fit(tokens, targets, batch), batches, "Learning class maps")
    return [
        MultipleInstanceClassifier(
            weights[:, :-1], scale * weights[:, -1], bias - scale * centre * weights[:, -1]
        )
        for batch in fitted
        for weights, bias in batch
    ]


def _top_k_pooling(candidates: Tensor, weights: Tensor, top_k: int) -> Tensor:
    responses = (weights @ candidates.flatten(0, 1).T).unflatten(1, candidates.shape[:2])
    return responses.topk(top_k, sorted=False).values.logsumexp(2).T


def _fit(
    tokens: Tensor, targets: Targets, subsets: Sequence[np.ndarray]
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Finds each subset's weights and bias of least balanced cross-entropy + WEIGHT_DECAY |weights|²."""
    count, classes = targets.signs.shape
    balance = np.zeros((count, len(subsets), classes), np.float32)
    for index, rows in enumerate(subsets):
        if rows.any():
            balance[rows, index] = targets.rows(rows).weights() / rows.sum()
    costs, shown = torch.from_numpy(balance), torch.from_numpy(targets.signs > 0).float()[:, None]
    weights = torch.zeros(len(subsets) * classes, tokens.shape[2], requires_grad=True)
    bias = torch.zeros(len(weights), requires_grad=True)
    moments = [(torch.zeros_like(value), torch.zeros_like(value)) for value in (weights, bias)]
    with one_torch_thread(), torch.enable_grad():
        for step in range(1, STEPS + 1):
            # At first no token is stronger than another, so all count alike.
            pooled = _top_k_pooling(tokens, weights, TOP_K) if step > 1 else tokens.mean(1) @ weights.T
            scores = (pooled + bias).unflatten(1, (len(subsets), classes))
            terms = (
                functional.softplus(scores) - shown * scores
                if targets.multilabel
                else -shown * scores.log_softmax(2)
            )
            loss = (costs * terms).sum() + WEIGHT_DECAY * weights.square().sum()
            gradients = torch.autograd.grad(loss, (weights, bias))
            # Adam, written out: `torch.optim` imports the compiler, which takes longer than this does.
            for value, gradient, (first, second) in zip((weights, bias), gradients, moments, strict=True):
                first.lerp_(gradient, 0.1)
                second.lerp_(gradient.square(), 0.001)
                deviation = (second / (1 - 0.999**step)).sqrt() + 1e-8
                value.data -= LEARNING_RATE * first / (1 - 0.9**step) / deviation
    pairs = zip(weights.detach().split(classes), bias.detach().split(classes), strict=True)
    return [(own.numpy(), offsets.numpy()) for own, offsets in pairs]
