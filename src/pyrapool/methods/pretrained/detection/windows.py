"""What the heads learn from: windows of the training images, with their tokens and their targets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pyrapool.core.boxes import box_areas, intersections
from pyrapool.core.detection import GroundTruth, boxes_of
from pyrapool.core.run import Run
from pyrapool.core.sample import Region, Sample
from pyrapool.core.threads import one_torch_thread
from pyrapool.data import load_sample
from pyrapool.features.tiling import Tiling
from pyrapool.features.tokens import TokenEncoder, resampled
from pyrapool.methods.pretrained.detection.head import local_contrast
from pyrapool.methods.pretrained.whitening import Whitening

# The side of an augmented window in tokens, and the most plain tiles that are taken from one image.
SIDE, MOST_TILES = 20, 24
# The largest changes of scale, of aspect, and of brightness and contrast, as powers of two.
ZOOM, STRETCH, LIGHT = 0.5, 0.2, 0.3


class Window(NamedTuple):
    """A rectangle of h x w tokens, or H x W pixels at the working scale.

    Attributes:
        tokens: D x h x w, whitened.
        contrast: 3 x H x W, the `local_contrast` of its pixels.
        boxes: N x 4 in tokens, of the objects that reach into it. They are not cut to it.
        labels: N, the class of each; -1 for an ignored one.
        cover: (K + 1) x H x W, the share of each pixel, out of 255, that each class covers and then that
            ignored objects do. Without masks it is empty.
    """

    tokens: np.ndarray
    contrast: np.ndarray
    boxes: np.ndarray
    labels: np.ndarray
    cover: np.ndarray


class Source(NamedTuple):
    """A training image, with its ground truth, its row, and how many augmented windows to cut from it."""

    sample: Sample
    truth: GroundTruth
    row: int
    views: int


@dataclass(frozen=True, eq=False)
class WindowCutter:
    """Cuts the windows of an image: its own tiles, and augmented views that pass through the backbone anew.

    Views are flipped but never turned, since classes such as longitudinal and transverse cracks differ only
    in direction.
    """

    encoder: TokenEncoder
    whitening: Whitening
    columns: tuple[int, ...]
    has_masks: bool

    def __call__(self, source: Source, run: Run) -> list[Window]:
        (image, region), random = load_sample(source.sample), run.random("windows", source.row)
        plan, windows = self.encoder.plan(image, region), []
        count = int(plan.tiles.prod())
        taken = min(count, MOST_TILES)
        with one_torch_thread():
            for number in ((2 * np.arange(taken) + 1) * count // (2 * taken)).tolist():
                tile = self.encoder.tiling.tile(plan, torch.tensor(number))
                part = Region(*tile.start.flip(0).tolist(), *tile.stop.flip(0).tolist())
                windows.append(self._window(image, source.truth, part, (tile.high - tile.low).tolist(), run))
            for view in range(source.views):
                part, grid = _random_view(source.truth, region, plan.tokens.numpy(), random)
                flips = tuple(axis for axis in (0, 1) if (view + source.row + 1) >> axis & 1)
                gains = (2 ** random.uniform(-LIGHT, LIGHT, 2)).tolist()
                windows.append(self._window(image, source.truth, part, grid, run, flips, gains))
        return windows

    def _window(
        self,
        image: np.ndarray,
        truth: GroundTruth,
        part: Region,
        grid: list[int],
        run: Run,
        flips: tuple[int, ...] = (),
        gains: Sequence[float] = (1, 1),
    ) -> Window:
        """Reads `part` of an image as `grid` tokens, flipped, and with gains of contrast and brightness."""
        patch, black = self.encoder.tiling.patch, self.encoder.intensity[0]
        size = [side * patch for side in grid]
        pixels = resampled(np.flip(part.cut(image), flips), size)
        if tuple(gains) != (1, 1):  # A plain tile keeps its exact pixels, whose tokens are in the cache.
            pixels = black + gains[1] * (torch.lerp(pixels.mean(), pixels, gains[0]) - black)
        marked = [*truth.objects, *truth.ignored]
        labels = np.array(
            [self.columns.index(each.label) for each in truth.objects] + [-1] * len(truth.ignored)
        )
        boxes = boxes_of(marked)
        near = np.flatnonzero(intersections(boxes, np.array(part)) > 0)
        cover = np.zeros(((len(self.columns) + 1) * self.has_masks, *size), np.uint8)
        for label in np.unique(labels[near]) if self.has_masks else ():
            drawn = np.zeros((part.height, part.width), bool)
            for each in (marked[index] for index in near[labels[near] == label]):
                _paste(drawn, each.mask, Region(*(np.array(each.box, int) - np.tile(part[:2], 2))))
            cover[label] = (255 * resampled(np.flip(drawn, flips), size, "bilinear")[0, 0]).round().numpy()
        corners = (boxes[near].reshape(-1, 2, 2) - part[:2]) / (part.width, part.height)
        for axis in flips:
            corners[..., 1 - axis] = 1 - corners[:, ::-1, 1 - axis]
        return Window(
            self._tokens(pixels, run).T.unflatten(1, grid).half().numpy(),
            local_contrast(self.encoder.scaled(pixels), patch)[0].half().numpy(),
            (corners * grid[::-1]).reshape(-1, 4).astype(np.float32),
            labels[near].astype(np.int64),
            cover,
        )

    def _tokens(self, pixels: Tensor, run: Run) -> Tensor:
        """The whitened tokens of 1 x channels x H x W pixels, read as they are and in one piece."""
        most, image = pixels.numel(), pixels[0].permute(1, 2, 0).numpy()
        tiling = Tiling(self.encoder.tiling.patch, 1, most, whole_tokens=most, whole_side=most)
        encoder = replace(self.encoder, tiling=tiling)
        (tile,) = encoder.tiles(image, encoder.plan(image, Region(0, 0, *image.shape[1::-1])), run)
        return torch.cat(self.whitening(tile.tokens), 1)


def _random_view(
    truth: GroundTruth, image: Region, tokens: np.ndarray, random: np.random.Generator
) -> tuple[Region, list[int]]:
    """Returns a rectangle round a random object, if there is one, and the rows and columns to read it as."""
    sides = np.array([image.width, image.height])
    zoom = 2 ** (random.uniform(-ZOOM, ZOOM) + random.uniform(-STRETCH, STRETCH, 2))
    token_side = sides / tokens[::-1] / zoom
    grid = (sides / token_side).round().astype(int).clip(2, SIDE)
    extent = (grid * token_side).round().astype(int).clip(1, sides)
    boxes = boxes_of(truth.objects) if truth.objects else np.array([image], float)
    labels = np.array([each.label for each in truth.objects] or [0])
    chances = (box_areas(boxes) > 0) / np.bincount(labels)[labels]
    box = boxes[random.choice(len(boxes), p=chances / chances.sum())]
    corner = random.uniform(box[:2], box[2:]) - random.uniform(0.2, 0.8, 2) * extent
    corner = corner.round().astype(int).clip(0, sides - extent)
    return Region(*corner.tolist(), *(corner + extent).tolist()), grid[::-1].tolist()


def _paste(canvas: np.ndarray, mask: np.ndarray | None, box: Region) -> None:
    """Adds a mask, or the whole of its box, to a canvas that the box may overhang."""
    inside = Region(*np.clip(box, 0, canvas.shape[::-1] * 2))
    inside.cut(canvas)[:] |= True if mask is None else Region(*(inside - np.tile(box[:2], 2))).cut(mask)
