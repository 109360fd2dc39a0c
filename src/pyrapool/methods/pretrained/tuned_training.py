"""One run of fine-tuning: a low-rank update of the backbone, learned through class maps and top-k pooling.

The pooling matters most. A label then trains the few tokens that show its class, wherever they lie. Through
the class token or a mean, the same steps learn the training images by heart and gain nothing.
"""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pyrapool.core.run import Run
from pyrapool.core.sample import Region
from pyrapool.core.targets import Targets
from pyrapool.core.threads import one_torch_thread
from pyrapool.features.backbone import Backbone
from pyrapool.features.tokens import TokenEncoder, resampled
from pyrapool.features.trainable import TrainableBackbone, training_precision
from pyrapool.methods.pretrained.multiple_instance import MultipleInstanceClassifier, fit_multiple_instance
from pyrapool.methods.pretrained.tuned_branch import TunedNetwork
from pyrapool.methods.pretrained.whitening import Whitening
from pyrapool.nn.devices import choose_device

BATCH, BACKBONE_RATE, HEAD_RATE, WARM_UP, LABEL_SMOOTHING = 8, 2e-3, 3e-3, 0.1, 0.1
# The most by which a view differs from its image: in the logarithms of its zoom, of each side's length, of
# its contrast, its brightness and each colour's; and in its place, as a share of half its side.
ZOOM, STRETCH, CONTRAST, BRIGHTNESS, TINT, SHIFT = 0.2, 0.1, 0.3, 0.15, 0.1, 0.15


@dataclass(frozen=True, eq=False)
class Start:
    """What all runs on one task begin from. No label has a part in it.

    Attributes:
        backbone: the frozen one, a DINOv2.
        depths, side, whitening: as in `TunedNetwork`.
        canvases: N images, as `canvas` gives them.
        tokens: V x side² x M, the frozen backbone's whitened tokens of some views of them.
        shown: V, the image of each view.
    """

    backbone: Backbone
    depths: tuple[int, ...]
    side: int
    whitening: Whitening
    canvases: Tensor
    tokens: np.ndarray
    shown: np.ndarray


def canvas(encoder: TokenEncoder, image: np.ndarray, region: Region, side: int) -> Tensor:
    """Returns a region as a square of `side` tokens, amid its surroundings: 3 x 2H x 2H scaled pixels.

    A shifted view then shows what lies there. Only past the image's edge is it reflected, which makes shapes
    that no part has.
    """
    half, sides = side * encoder.tiling.patch // 2, np.array([region.width, region.height] * 2)
    room = [region.xmin, region.ymin, image.shape[1] - region.xmax, image.shape[0] - region.ymax]
    margins = np.minimum(room, sides // 2)
    wider = Region(*(np.array(region) + margins * [-1, -1, 1, 1]).tolist())
    left, top, right, bottom = (margins * 2 * half // sides).tolist()
    with one_torch_thread():
        pixels = resampled(wider.cut(image), [top + 2 * half + bottom, left + 2 * half + right])
        padding = half - left, half - right, half - top, half - bottom
        return functional.pad(encoder.scaled(pixels), padding, "reflect")[0].expand(3, -1, -1).half()


def augmented(canvases: Tensor, size: int, random: np.random.Generator) -> Tensor:
    """Returns a random view of each of B canvases: B x 3 x `size` x `size`.

    Views are mirrored and turned by quarters whatever the task. Where direction is the class, the frozen head
    still tells it.
    """

    def within(limit: float, *shape: int) -> Tensor:
        return torch.from_numpy(random.uniform(-limit, limit, (len(canvases), *shape))).float()

    axes = torch.diag_embed((within(ZOOM, 1) + within(STRETCH, 2)).exp() * within(1, 2).sign())
    axes = torch.where(within(1, 1, 1) > 0, axes, axes.flip(2))
    maps = torch.cat([axes, within(SHIFT, 2, 1)], 2) / 2
    grid = functional.affine_grid(maps, [len(canvases), 3, size, size], align_corners=False)
    views = functional.grid_sample(canvases.float(), grid, align_corners=False)
    views = views.mean((2, 3), keepdim=True).lerp(views, within(CONTRAST, 1, 1, 1).exp())
    return views * (within(BRIGHTNESS, 1, 1, 1) + within(TINT, 3, 1, 1)).exp()


def train_network(
    start: Start, targets: Targets, rows: np.ndarray, steps: int, run: Run, advance: Callable[[], None]
) -> TunedNetwork:
    """Fits class maps to the frozen tokens, and then trains them together with the backbone.

    Args:
        start: of N images.
        targets: their labels.
        rows: marks those to learn from.
        steps: of AdamW, each on `BATCH` views.
        run: supplies the seed and the device.
        advance: is called after each step.
    """
    device, random = choose_device(run.device), run.random("fine-tuning")
    size, usable = start.side * start.backbone.patch, [rows[start.shown]]
    (head,) = fit_multiple_instance(start.tokens, targets.rows(start.shown), usable, Run(threads=1))
    with one_torch_thread(), torch.enable_grad():
        network = TrainableBackbone(start.backbone, start.depths, 0, seed=run.seed).to(device)
        whitening, head = deepcopy(start.whitening).to(device), head.to(device)
        learning = [each for each in network.parameters() if each.requires_grad]
        maps = [head.weights.requires_grad_(), head.bias.requires_grad_()]
        groups = [{"params": learning, "lr": BACKBONE_RATE}, {"params": maps, "lr": HEAD_RATE}]
        optimiser = torch.optim.AdamW(groups, betas=(0.9, 0.99), weight_decay=0)
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimiser, lambda step: min(1, (step + 1) / steps / WARM_UP, (1 - step / steps) / (1 - WARM_UP))
        )
        for batch in _batches(targets, rows, steps, random):
            run.check_cancelled()
            views = augmented(start.canvases[batch], size, random).to(device)
            with training_precision(device):
                tokens = network(network.prefix(views))
            optimiser.zero_grad()
            _loss(head(whitening(tokens[:, 1:])[0]), targets.rows(batch)).backward()
            torch.nn.utils.clip_grad_norm_([*learning, *maps], 1.0)
            optimiser.step()
            schedule.step()
            advance()
    instances = MultipleInstanceClassifier(*head.arrays())
    return TunedNetwork(network.update(), start.depths, start.side, start.whitening, instances)


def _batches(targets: Targets, rows: np.ndarray, steps: int, random: np.random.Generator) -> np.ndarray:
    """Steps x `BATCH` row numbers. Each comes as often as its weight says, so that classes count alike."""
    totals = targets.rows(rows).weights().mean(axis=1).cumsum()
    points = (random.permutation(steps * BATCH) + 0.5) / (steps * BATCH) * totals[-1]
    return np.flatnonzero(rows)[np.searchsorted(totals, points)].reshape(steps, BATCH)


def _loss(logits: Tensor, targets: Targets) -> Tensor:
    signs = logits.new_tensor(targets.signs)
    if not targets.multilabel:
        return functional.cross_entropy(logits, signs.argmax(1), label_smoothing=LABEL_SMOOTHING)
    smoothed = (1 + signs * (1 - LABEL_SMOOTHING)) / 2
    return functional.binary_cross_entropy_with_logits(logits, smoothed, signs.abs())
