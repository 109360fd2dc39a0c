"""The fitted detection branch: an ensemble of heads, and how it reads an image of any size."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from pyrapool.core.detection import Detection
from pyrapool.core.predictor import Contributions
from pyrapool.core.run import Run
from pyrapool.core.sample import Region
from pyrapool.core.threads import one_torch_thread
from pyrapool.features.tiling import Plan, Tiling, arranged
from pyrapool.features.tokens import TokenEncoder, resampled
from pyrapool.methods.pretrained.detection.decoding import decode_boxes, decode_masks
from pyrapool.methods.pretrained.detection.head import (
    DILATIONS,
    WIDTH,
    DetectionHead,
    HeadMaps,
    TokenHead,
    local_contrast,
    token_boxes,
    weigh_by_agreement,
)

# The heads run on blocks of this many tokens a side, with a margin as wide as their receptive field.
BLOCK_SIDE, MARGIN = 64, sum(DILATIONS) + 4


class Located(NamedTuple):
    """What the branch finds in one image.

    Attributes:
        detections: the most confident first.
        confidences: classes x rows x columns, the map of each of the model's classes; 0 for good.
        region: what those maps cover.
        scores: 1 x classes; see `Locator.class_scores`.
    """

    detections: tuple[Detection, ...]
    confidences: np.ndarray
    region: Region
    scores: Tensor

    def attribute(self, contrast: np.ndarray) -> list[Contributions]:
        """Returns the confidence maps, weighted by `contrast`, as the evidence for its classes."""
        rows, columns = self.confidences.shape[1:]
        centres = (np.mgrid[:rows, :columns][::-1].reshape(2, -1).T + 0.5) / (columns, rows)
        positions = self.region[:2] + centres * (self.region.width, self.region.height)
        return [Contributions(positions, contrast @ self.confidences.reshape(len(contrast), -1))]


class Locator(nn.Module):
    """Finds objects by averaging the maps of several heads, each of which was learned without one fold.

    Args:
        tiling: the scale at which it reads images; `None` if it shares the tokens of the other branches.
        projection, context: C x (heads x WIDTH) each. They embed a token, and the mean token of its tile.
        offset: heads x WIDTH, which is added to the two.
        weights: the state dictionary of each `DetectionHead`.
        columns: for each class of objects, its place among the model's classes.
        classes: how many the model has. One that is not among `columns` is that of good parts.
        has_masks: whether the heads give a mask, or else boxes.
        threshold: the logit of the default minimum confidence.
        floor, max_iou: as in `decode_boxes`.
        learned_stem: false in a file of format 2. It has `TokenHead`s, and its minimum confidence was chosen
            for boxes that are neither weighed by agreement nor suppressed softly.
    """

    projection: Tensor
    context: Tensor
    offset: Tensor
    placement: Tensor

    def __init__(
        self,
        tiling: Tiling | None,
        projection: np.ndarray,
        context: np.ndarray,
        offset: np.ndarray,
        weights: Sequence[Mapping[str, np.ndarray]],
        columns: Sequence[int],
        classes: int,
        has_masks: bool,
        threshold: float = 0.0,
        floor: float = 0.05,
        max_iou: float = 0.6,
        learned_stem: bool = True,
    ) -> None:
        super().__init__()
        self.tiling, self.weights, self.columns, self.classes = tiling, weights, tuple(columns), classes
        self.has_masks, self.threshold, self.floor, self.max_iou = has_masks, threshold, floor, max_iou
        self.register_buffer("projection", torch.tensor(projection))
        self.register_buffer("context", torch.tensor(context))
        self.register_buffer("offset", torch.tensor(offset))
        self.register_buffer(
            "placement", (torch.tensor(self.columns)[:, None] == torch.arange(classes)).float()
        )
        self.learned_stem, kind = learned_stem, DetectionHead if learned_stem else TokenHead
        self.heads = nn.ModuleList(kind(len(columns), has_masks) for _ in weights)
        for head, own in zip(self.heads, weights, strict=True):
            head.load_state_dict({name: torch.tensor(array) for name, array in own.items()})
        self.requires_grad_(False).eval()

    def embed(self, tokens: Tensor) -> Tensor:
        """Reduces a tile's N x C tokens to what the heads need of them."""
        return tokens @ self.projection + (tokens.mean(0) @ self.context + self.offset)

    def maps(self, embedded: Tensor, pixels: Tensor, patch: int) -> HeadMaps:
        """Averages the heads' maps, given 1 x (heads x WIDTH) x h x w tokens and their scaled pixels."""
        contrast = local_contrast(pixels, patch).contiguous(memory_format=torch.channels_last)
        each = [
            head(own, contrast, patch) for head, own in zip(self.heads, embedded.split(WIDTH, 1), strict=True)
        ]
        mean = HeadMaps(*(torch.stack(parts).mean(0) for parts in zip(*each, strict=True)))
        return weigh_by_agreement(mean) if self.learned_stem and not self.has_masks else mean

    def class_scores(self, scores: Tensor) -> Tensor:
        """Pools K x h x w logits into 1 x classes: each one's peak less the threshold, and 0 for good."""
        return (scores.amax((1, 2)) - self.threshold)[None] @ self.placement

    def forward(
        self,
        encoder: TokenEncoder,
        image: np.ndarray,
        region: Region,
        run: Run,
        embedded: Tensor | None = None,
    ) -> Located:
        """Finds the objects in a region of an image.

        Args:
            encoder, image, region, run: as `PretrainedNetwork` has them.
            embedded: rows x columns x (heads x WIDTH), if the network has already embedded the tokens.
        """
        encoder = replace(encoder, tiling=self.tiling or encoder.tiling)
        plan = encoder.plan(image, region)
        with one_torch_thread():
            if embedded is None:
                tiles = encoder.tiles(image, plan, run)
                (embedded,) = arranged((([self.embed(t.tokens).half()], t.places) for t in tiles), plan)
            scores, shapes = self._by_blocks(encoder, region.cut(image), plan, embedded, run)
            confidences, class_scores = scores.sigmoid(), self.class_scores(scores)
        if self.has_masks:
            found = decode_masks(confidences.numpy(), shapes.numpy(), self.floor)
        else:
            sides = np.tile([region.width, region.height], 2)[:, None, None]
            boxes = (shapes.numpy() / np.tile(plan.tokens.flip(0), 2)[:, None, None]).clip(0, 1) * sides
            found = decode_boxes(confidences.numpy(), boxes, self.floor, self.max_iou, soft=self.learned_stem)
        corner = np.tile(region[:2], 2)
        placed = [
            replace(each, label=self.columns[each.label or 0], box=tuple((corner + each.box).tolist()))
            for each in sorted(found, key=lambda each: -each.confidence)
        ]
        every_class = np.zeros((self.classes, *confidences.shape[1:]), np.float32)
        every_class[list(self.columns)] = confidences
        return Located(tuple(placed), every_class, region, class_scores)

    def _by_blocks(
        self, encoder: TokenEncoder, image: np.ndarray, plan: Plan, embedded: Tensor, run: Run
    ) -> tuple[Tensor, Tensor]:
        """Returns K x rows x columns logits; and 4 x rows x columns boxes in tokens, or the H x W mask."""
        blocks = replace(encoder.tiling, overlap=MARGIN)
        plan = plan._replace(start=0 * plan.start, tiles=(plan.tokens + BLOCK_SIDE - 1) // BLOCK_SIDE)
        grid = plan.tokens.tolist()
        scores = torch.empty(len(self.columns), *grid)
        shapes = torch.empty(image.shape[:2], dtype=torch.bool) if self.has_masks else torch.empty(4, *grid)
        for number in range(int(plan.tiles.prod())):
            run.check_cancelled()
            block = blocks.tile(plan, torch.tensor(number))
            pixels = image[_between(block.start, block.stop)]
            sides = ((block.high - block.low) * blocks.patch).tolist()
            scaled = encoder.scaled(resampled(pixels, sides))
            maps = self.maps(
                embedded[_between(block.low, block.high)].permute(2, 0, 1)[None].float(), scaled, blocks.patch
            )
            own, within = (_between(block.own_low - at, block.own_high - at) for at in (0, block.low))
            scores[:, *own] = maps.scores[0, :, *within]
            if self.has_masks:
                logits = functional.interpolate(
                    maps.shapes, pixels.shape[:2], mode="bilinear", antialias=True
                )
                start, stop = (edge * plan.extent // plan.tokens for edge in (block.own_low, block.own_high))
                shapes[_between(start, stop)] = (
                    logits[0, 0, *_between(start - block.start, stop - block.start)] > 0
                )
            else:
                corner = block.low.flip(0).repeat(2)[:, None, None]
                shapes[:, *own] = token_boxes(maps.shapes)[0, :, *within] + corner
        return scores, shapes


def _between(low: Tensor, high: Tensor) -> tuple[slice, slice]:
    (top, left), (bottom, right) = low.tolist(), high.tolist()
    return slice(top, bottom), slice(left, right)
