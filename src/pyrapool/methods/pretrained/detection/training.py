"""The optimisation of one head."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from pyrapool.core.rows import Shelf
from pyrapool.core.run import Run
from pyrapool.core.threads import one_torch_thread
from pyrapool.methods.pretrained.detection.batches import Batch, random_batch
from pyrapool.methods.pretrained.detection.head import (
    WIDTH,
    DetectionHead,
    HeadMaps,
    convolution,
)
from pyrapool.methods.pretrained.detection.losses import box_loss, mask_loss
from pyrapool.methods.pretrained.detection.windows import Window

# The crops of a batch, and their side in tokens. A box needs to see its whole object, and a mask does not.
BOX_BATCH, MASK_BATCH = (6, 16), (6, 12)
LEARNING_RATE, WEIGHT_DECAY, WARM_UP, MAX_GRADIENT = 5e-3, 0.8, 0.1, 2.0
# With a few dozen objects, a head soon learns their tokens by heart. Hiding some helps more than all else.
CHANNEL_DROPOUT, TOKEN_DROPOUT = 0.2, 0.35
# Each crop's tokens are shifted by this many deviations, so that an image cannot be told by its mean. Its
# contrast changes by up to this power of two.
TOKEN_SHIFT, CONTRAST = 0.4, 0.7
# Training starts from finding nothing.
PRIOR_SCORE, PRIOR_MASK = -4.0, -2.0


class Trained(NamedTuple):
    """A head, and what embeds whitened tokens for it.

    Attributes:
        weights: the head's state dictionary.
        embedding, context: D x WIDTH each, for a token and for the mean token of its tile.
    """

    weights: dict[str, np.ndarray]
    embedding: np.ndarray
    context: np.ndarray


class _Learner(nn.Module):
    """A head with its embedding, and dropout that draws from `random` alone."""

    def __init__(self, channels: int, classes: int, has_masks: bool, random: np.random.Generator) -> None:
        super().__init__()
        self.head, self.random = DetectionHead(classes, has_masks), random
        self.embedding, self.context = (convolution(channels, WIDTH, 1) for _ in range(2))
        quiet = self.context, self.head.scores, self.head.shapes
        for layer in (module for module in self.modules() if isinstance(module, nn.Conv2d)):
            deviation = (0.1 if layer in quiet else 0.7) / layer.weight[0].numel() ** 0.5
            layer.weight.data.copy_(torch.from_numpy(random.normal(0, deviation, layer.weight.shape)))
            assert layer.bias is not None
            layer.bias.data.fill_(PRIOR_SCORE if layer is self.head.scores else 0)
            if layer is self.head.shapes and has_masks:
                layer.bias.data[0] = PRIOR_MASK
        # Batch normalisation follows, which would cancel a bias.
        self.embedding.bias = self.context.bias = None
        if has_masks:
            # A mask must not change at the border between two tiles.
            self.context.weight.requires_grad_(False).zero_()

    def forward(self, batch: Batch) -> HeadMaps:
        count, channels, side, _ = batch.tokens.shape
        shift = TOKEN_SHIFT * self.random.standard_normal((count, channels, 1, 1), np.float32)
        tokens = batch.tokens + torch.from_numpy(shift) * batch.tokens.square().mean((0, 2, 3), True).sqrt()
        tokens *= self._kept(CHANNEL_DROPOUT, count, channels, 1, 1) / (1 - CHANNEL_DROPOUT)
        is_padding = batch.tokens[:, :1] == 0
        tokens *= self._kept(TOKEN_DROPOUT, count, 1, side, side) & ~is_padding
        mean = tokens.sum((2, 3), keepdim=True) / batch.sides.prod(1).view(-1, 1, 1, 1)
        gains = 2 ** self.random.uniform(-CONTRAST, CONTRAST, (count, 1, 1, 1)).astype(np.float32)
        # With so few channels, convolutions are much faster in this layout.
        tokens, contrast = (
            each.contiguous(memory_format=torch.channels_last)
            for each in (tokens, batch.contrast * torch.from_numpy(gains))
        )
        return self.head(self.embedding(tokens) + self.context(mean), contrast, contrast.shape[2] // side)

    def _kept(self, dropped: float, *shape: int) -> Tensor:
        return torch.from_numpy(self.random.random(shape) >= dropped)


def train_head(
    windows: Shelf[Window],
    chances: np.ndarray,
    classes: int,
    steps: int,
    random: np.random.Generator,
    run: Run,
    advance: Callable[[], None],
) -> Trained:
    """Trains a head with AdamW, on crops of windows that are drawn with these chances."""
    has_masks = len(windows[0].cover) > 0
    learner = _Learner(len(windows[0].tokens), classes, has_masks, random)
    (count, side), loss = (MASK_BATCH, mask_loss) if has_masks else (BOX_BATCH, box_loss)
    optimiser = torch.optim.AdamW(learner.parameters(), weight_decay=WEIGHT_DECAY, fused=True)
    with one_torch_thread(), torch.enable_grad():
        for step in range(steps):
            run.check_cancelled()
            optimiser.param_groups[0]["lr"] = LEARNING_RATE * min(
                (step + 1) / (WARM_UP * steps), 1 - step / steps
            )
            batch = random_batch(
                [windows[n] for n in random.choice(len(chances), count, p=chances)], side, random
            )
            optimiser.zero_grad()
            loss(learner(batch), batch).backward()
            nn.utils.clip_grad_norm_(learner.parameters(), MAX_GRADIENT)
            optimiser.step()
            advance()
    weights = {name: values.contiguous().numpy() for name, values in learner.head.state_dict().items()}
    return Trained(
        weights,
        *(layer.weight.detach().flatten(1).T.numpy() for layer in (learner.embedding, learner.context)),
    )
