"""The objectives of the box head and of the mask head."""

import torch
from torch import Tensor
from torch.nn import functional

from pyrapool.methods.pretrained.detection.batches import Batch
from pyrapool.methods.pretrained.detection.head import HeadMaps, token_boxes

# The deviation of the Gaussian on each object, as a share of its side.
SPREAD = 0.2


def box_loss(maps: HeadMaps, batch: Batch) -> Tensor:
    """Returns the quality focal loss against a Gaussian on each object, plus the GIoU loss under it."""
    places = torch.arange(maps.scores.shape[2]) + 0.5
    centres = torch.stack(torch.meshgrid(places, places, indexing="xy"), 2).flatten(0, 1)
    boxes = torch.minimum(batch.boxes.clamp(min=0), batch.sides.repeat(1, 2)[:, None])
    sides = boxes[..., 2:] - boxes[..., :2]
    offsets = centres - (boxes[:, :, None, :2] + boxes[:, :, None, 2:]) / 2
    distances = (offsets / (SPREAD * sides).clamp(min=0.4)[:, :, None]).square().sum(3) / 2
    nearness = (distances.amin(2, keepdim=True) - distances).exp() * (sides.amin(2) > 0)[..., None]
    ignored = ((offsets.abs() < sides[:, :, None] / 2).all(3) & (batch.labels < 0)[..., None]).any(1)
    nearness = nearness * (batch.labels >= 0)[..., None]
    heat, owners = nearness.max(1)
    weights = (nearness / nearness.sum(2, keepdim=True).clamp(min=1)).gather(1, owners[:, None])[:, 0]
    wanted = boxes.gather(1, owners[..., None].expand(-1, -1, 4))
    regression = (weights * (1 - _giou(token_boxes(maps.shapes).flatten(2).mT, wanted))).sum()
    classes = functional.one_hot(batch.labels.clamp(min=0).gather(1, owners), maps.scores.shape[1])
    counted = (centres < batch.sides[:, None]).all(2) & ~ignored
    focal = _quality_focal(maps.scores.flatten(2).mT, classes * heat[..., None]).sum(2) * counted
    return focal.sum() / heat.sum().clamp(min=1) + 2 * regression / weights.sum().clamp(min=1)


def mask_loss(maps: HeadMaps, batch: Batch) -> Tensor:
    """Returns the quality focal loss of the tokens that objects touch, plus BCE and Dice loss on pixels."""
    patch = batch.cover.shape[2] // maps.scores.shape[2]
    places = (torch.arange(batch.cover.shape[2]) + 0.5) / patch
    inside = (places < batch.sides[:, :1, None]) & (places[:, None] < batch.sides[:, 1:, None])
    counted = (inside & (batch.cover[:, -1] == 0))[:, None].float()
    touched = functional.max_pool2d(batch.cover[:, :-1].float(), patch) / 255
    focal = _quality_focal(maps.scores, touched) * functional.avg_pool2d(counted, patch)
    wanted, found = batch.cover[:, :-1].amax(1, keepdim=True) / 255, maps.shapes.sigmoid() * counted
    entropy = functional.binary_cross_entropy_with_logits(maps.shapes, wanted, counted)
    dice = 1 - (2 * (found * wanted).sum((1, 2, 3)) + 1) / ((found + wanted).sum((1, 2, 3)) + 1)
    return focal.sum() / touched.sum().clamp(min=1) + entropy + dice.mean()


def _quality_focal(logits: Tensor, targets: Tensor) -> Tensor:
    entropy = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    return entropy * (logits.sigmoid() - targets).square()


def _giou(first: Tensor, second: Tensor) -> Tensor:
    def area(low: Tensor, high: Tensor) -> Tensor:
        return (high - low).clamp(min=0).prod(-1)

    (low, high), (other_low, other_high) = first.split(2, -1), second.split(2, -1)
    shared = area(low.maximum(other_low), high.minimum(other_high))
    union = area(low, high) + area(other_low, other_high) - shared + 1e-6
    return shared / union + union / (area(low.minimum(other_low), high.maximum(other_high)) + 1e-6) - 1
