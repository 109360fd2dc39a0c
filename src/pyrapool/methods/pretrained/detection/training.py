"""The optimisation of one head."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from pyrapool.core.rows import Shelf
from pyrapool.core.run import Run
from pyrapool.methods.pretrained.detection.batches import random_batch
from pyrapool.methods.pretrained.detection.head import WIDTH, DetectionHead, convolution
from pyrapool.methods.pretrained.detection.losses import box_loss, mask_loss
from pyrapool.methods.pretrained.detection.windows import Window
from pyrapool.nn.devices import one_torch_thread

BATCH, CROP, LEARNING_RATE, WEIGHT_DECAY = 6, 16, 3e-3, 0.05
PRIOR_LOGIT = -4.0


class Trained(NamedTuple):
    """A head's state dictionary, and the D x WIDTH weights and the bias that embed whitened tokens for it."""

    weights: dict[str, np.ndarray]
    embedding: np.ndarray
    bias: np.ndarray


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
    head, embedding = DetectionHead(classes, has_masks), convolution(len(windows[0].tokens), WIDTH, 1)
    both = nn.ModuleList([head, embedding])
    for name, values in both.named_parameters():
        deviation = 0 if values.ndim == 1 else (0.1 if "scores" in name or "shapes" in name else 0.7)
        values.data.copy_(
            torch.from_numpy(random.normal(0, deviation / values[0].numel() ** 0.5, values.shape))
        )
    assert head.scores.bias is not None and embedding.bias is not None
    head.scores.bias.data += PRIOR_LOGIT
    optimiser = torch.optim.AdamW(both.parameters(), weight_decay=WEIGHT_DECAY, fused=True)
    with one_torch_thread(), torch.enable_grad():
        for step in range(steps):
            run.check_cancelled()
            optimiser.param_groups[0]["lr"] = LEARNING_RATE * min(
                (step + 1) / (0.1 * steps), 1 - step / steps
            )
            batch = random_batch(
                [windows[n] for n in random.choice(len(chances), BATCH, p=chances)], CROP, random
            )
            loss = (mask_loss if has_masks else box_loss)(head(embedding(batch.tokens), batch.pixels), batch)
            optimiser.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(both.parameters(), 2.0)
            optimiser.step()
            advance()
    weights = {name: values.contiguous().numpy() for name, values in head.state_dict().items()}
    return Trained(weights, embedding.weight.detach().flatten(1).T.numpy(), embedding.bias.detach().numpy())
