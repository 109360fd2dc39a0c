"""The objectives of the box head and of the mask head."""

import torch
from torch import Tensor
from torch.nn import functional

from pyrapool.methods.pretrained.detection.batches import Batch
from pyrapool.methods.pretrained.detection.head import HeadMaps, area, overlaps, token_boxes

# The deviation of the Gaussian on an object: this share of its side, and at least this many tokens.
SPREAD, LEAST_SPREAD = 0.25, 0.5
# An object of which a crop shows less than this share counts neither for nor against.
VISIBLE = 0.25
GIOU_WEIGHT, NAMING_WEIGHT = 1.5, 0.5
# A token of an object weighs the number of such tokens in its crop, to minus this power.
BALANCE = 0.7
# In pixels, added above and below the fraction of the Dice loss.
DICE_SMOOTHING = 10


def box_loss(maps: HeadMaps, batch: Batch) -> Tensor:
    """Returns the quality focal loss of the confidences plus the GIoU loss of the boxes.

    A token belongs to the object whose Gaussian is highest there. Its target confidence is that height
    times the IoU of the box that it predicts, so that well placed boxes come to rank first.
    """
    places = torch.arange(maps.scores.shape[2]) + 0.5
    centres = torch.stack(torch.meshgrid(places, places, indexing="xy"), 2).flatten(0, 1)
    boxes = torch.minimum(batch.boxes.clamp(min=0), batch.sides.repeat(1, 2)[:, None])
    shown = (area(*boxes.split(2, -1)) / area(*batch.boxes.split(2, -1)).clamp(min=1e-6))[..., None]
    learned = (shown > VISIBLE) & (batch.labels >= 0)[..., None]

    # These are B x objects x tokens. Each Gaussian is scaled to reach 1 at its nearest token.
    sides = (boxes[..., 2:] - boxes[..., :2])[:, :, None]
    offsets = centres - (boxes[:, :, None, :2] + boxes[:, :, None, 2:]) / 2
    inside = (offsets.abs() < (sides + 1) / 2).all(3) & (shown > 0)
    distances = (offsets / (SPREAD * sides).clamp(min=LEAST_SPREAD)).square().sum(3) / 2
    gaussians = (distances.amin(2, keepdim=True) - distances).clamp(min=-30).exp() * (inside & learned)

    heights, owners = gaussians.max(1)
    wanted = boxes.gather(1, owners[..., None].expand(-1, -1, 4))
    iou, giou = overlaps(token_boxes(maps.shapes).flatten(2).mT, wanted)
    # Every object weighs the same in the regression, whatever its size.
    weights = heights / gaussians.sum(2).clamp(min=1).gather(1, owners)
    regression = (weights * (1 - giou)).sum() / weights.sum().clamp(min=1)

    classes = functional.one_hot(batch.labels.clamp(min=0).gather(1, owners), maps.scores.shape[1])
    counted = (centres < batch.sides[:, None]).all(2) & ((heights > 0) | ~inside.any(1))
    focal = _quality_focal(maps.scores.flatten(2).mT, classes * (heights * iou.detach())[..., None])
    return (focal.sum(2) * counted).sum() / heights.sum().clamp(min=1) + GIOU_WEIGHT * regression


def mask_loss(maps: HeadMaps, batch: Batch) -> Tensor:
    """Returns the quality focal loss of the tokens that objects touch, the cross-entropy of their classes,
    and the losses of the pixels.

    Those are the cross-entropy of all pixels, that of the pixels near an object, and the Dice loss. The last
    two are means over the crops, so that a pinhole counts as much as a stain.
    """
    patch, every = batch.cover.shape[2] // maps.scores.shape[2], (1, 2, 3)
    places = (torch.arange(batch.cover.shape[2]) + 0.5) / patch
    inside = (places < batch.sides[:, :1, None]) & (places[:, None] < batch.sides[:, 1:, None])
    counted = (inside & (batch.cover[:, -1] == 0))[:, None].float()
    touched = (
        batch.cover[:, :-1].unflatten(2, (-1, patch)).amax(3).unflatten(3, (-1, patch)).amax(4) > 63
    ).float()
    naming = -(maps.scores.log_softmax(1) * touched).sum(every) / touched.sum(every).clamp(min=1)
    touched = touched.amax(1, keepdim=True)
    sizes = touched.sum(every, keepdim=True)
    shares = sizes.clamp(min=1) ** -BALANCE
    weights = torch.where(touched > 0, shares * sizes.sum() / (shares * sizes).sum().clamp(min=1e-6), 1)
    objectness = maps.scores.amax(1, keepdim=True)
    focal = _quality_focal(objectness, touched) * weights * functional.avg_pool2d(counted, patch)

    wanted, found = batch.cover[:, :-1].amax(1, keepdim=True) / 255, maps.shapes.sigmoid() * counted
    entropy = functional.binary_cross_entropy_with_logits(maps.shapes, wanted, counted, reduction="none")
    entropy, near = (
        functional.avg_pool2d(entropy, patch),
        functional.max_pool2d(touched, 3, 1, 1),
    )
    nearby = (entropy * near).sum(every) / near.sum(every).clamp(min=1)
    dice = (2 * (found * wanted).sum(every) + DICE_SMOOTHING) / ((found + wanted).sum(every) + DICE_SMOOTHING)
    filled = wanted.sum(every) > 0
    pixels = entropy.mean() + nearby.mean() + ((1 - dice) * filled).sum() / filled.sum().clamp(min=1)
    return focal.sum() / touched.sum().clamp(min=1) + NAMING_WEIGHT * naming.mean() + pixels


def _quality_focal(logits: Tensor, targets: Tensor) -> Tensor:
    entropy = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    return entropy * (logits.sigmoid() - targets).square()
