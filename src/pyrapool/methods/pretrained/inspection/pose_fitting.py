"""Learns from good images whether they show a part on a background, and if so how to find it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.ndimage import binary_closing, binary_dilation, binary_fill_holes, distance_transform_edt, label
from skimage.filters import threshold_otsu
from skimage.morphology import convex_hull_image
from torch import Tensor
from torch.nn import functional

from pyrapool.core.run import Run
from pyrapool.methods.pretrained.inspection.geometry import lattice, placed, sampled, sides
from pyrapool.methods.pretrained.inspection.mixture import Mixture
from pyrapool.methods.pretrained.inspection.pose import (
    PartFinder,
    Template,
    border,
    pixel_features,
    segmented,
)

# A thumbnail has about this many pixels a side.
THUMBNAIL_SIDE = 128
# The belt is first learned from a border of this width, as a mixture of so many Gaussians.
BORDER, COMPONENTS = 3, 4
STEP = float(np.radians(10))
# The angles and the reach of each kind of template: for a part that never turns, a little, or freely.
FREEDOMS = ((np.zeros(1), 0.0), (np.zeros(1), STEP), (STEP * np.arange(-18, 18), STEP))
# Images show a part if foreground covers less of their border than the first share, and if the variance of
# their upright scenes is under the second share of their energy.
MAX_BORDER, MAX_MISMATCH = 0.25, 0.3
# A foreground of fewer pixels has no shape to align.
LEAST_AREA = 64
# Against the strong edges of the part, a steady edge of this share is still something to inspect.
FAINT_EDGE = 0.2
# What is inspected reaches this share of the part's size beyond it.
MARGIN = 0.05


class Aligned(NamedTuple):
    """A `template`, the N x 3 `poses` of N scenes under it, and their `mismatch` with each other."""

    template: Template
    poses: Tensor
    mismatch: float


def fit_pose(thumbnails: Sequence[Tensor], factor: int, any_angle: bool, run: Run) -> PartFinder | None:
    """Returns what finds the part in 3 x h x w thumbnails of that `factor`; `None` if they show a surface.

    Whatever cannot be told from its background, or does not keep its shape, counts as a surface. That is the
    safe side: a surface is read whole.
    """
    if len(thumbnails) < 2 or min(min(each.shape[1:]) for each in thumbnails) < 8 * BORDER:
        return None
    features = [pixel_features(each) for each in thumbnails]
    if (found := _fit_belt(features)) is None:
        return None
    belt, level, masks = found
    scenes = [segmented(each, belt, level) for each in features]
    tried = list(run.map(lambda freedom: _align(scenes, masks, *freedom), FREEDOMS[2 * any_angle :]))
    least = min(each.mismatch for each in tried)
    if least > MAX_MISMATCH:
        return None
    template, poses, _ = next(each for each in tried if each.mismatch <= 1.05 * least + 0.003)
    if len(template.angles) > 1:  # The part's long axis is laid level or upright, for the tightest crop.
        x, y = np.linalg.eigh(
            np.cov(np.nonzero(template.mean[0] > template.mean[0].max() / 2)[::-1], bias=True)
        )[1][:, 1]
        poses[:, 2] += (np.arctan2(y, x) + np.pi / 4) % (np.pi / 2) - np.pi / 4
    mean, outline = _cropped(scenes, poses, extent := _steady_extent(thumbnails, scenes, poses))
    # A part that runs off every frame, as a cable does, is not out of view for that.
    points = placed(poses, torch.from_numpy(extent))
    margins = [
        torch.cat([own, sides(scene) - own], 1).amin(1) for own, scene in zip(points, scenes, strict=True)
    ]
    usual = max(
        float(max((margin // 1 == 2).sum(), border(scene[0]).sum()))
        for margin, scene in zip(margins, scenes, strict=True)
    )
    contact = 1.5 * usual + MARGIN * outline.sum() ** 0.5
    return PartFinder(factor, belt, level, Template(mean, template.angles, template.reach), outline, contact)


def _fit_belt(features: Sequence[Tensor]) -> tuple[Mixture, float, list[np.ndarray]] | None:
    """Learns the belt from the border, and then from all that lies clear of the foreground."""
    borders = [~np.pad(np.ones(np.subtract(each.shape[1:], 2 * BORDER), bool), BORDER) for each in features]
    backgrounds = borders
    for _ in range(3):
        pixels = np.vstack([each.numpy()[:, own].T for each, own in zip(features, backgrounds, strict=True)])
        if len(pixels) < 10 * COMPONENTS:
            return None
        belt = Mixture.fit(pixels, COMPONENTS, floor=0.014, penalised=False)
        distances = [belt(each.flatten(1).T).log1p().view_as(each[0]).numpy() for each in features]
        level = float(threshold_otsu(np.concatenate(distances, axis=None)))
        masks = [_large_parts(each > level) for each in distances]
        covered = np.mean([mask[own].mean() for mask, own in zip(masks, borders, strict=True)])
        if covered > MAX_BORDER or min(each.sum() for each in masks) < LEAST_AREA:
            return None
        backgrounds = [~binary_dilation(each, iterations=BORDER) for each in masks]
    return belt, level, masks


def _large_parts(mask: np.ndarray, share: float = 0.1) -> np.ndarray:
    """The mask without its gaps, its holes, and the parts that are under `share` of the largest."""
    closed = binary_closing(np.pad(mask, 2, "edge"), iterations=2)[2:-2, 2:-2]
    numbers = label(binary_fill_holes(closed))[0]
    sizes = np.append(0, np.bincount(numbers.ravel())[1:])
    return (sizes >= max(share * sizes.max(), 1))[numbers]


def _align(
    scenes: Sequence[Tensor], masks: Sequence[np.ndarray], angles: np.ndarray, reach: float
) -> Aligned:
    """Congealing: aligns the scenes with one of them, and then with their mean."""
    # A smallish foreground is likelier one part than several.
    first = int(np.argsort([each.sum() for each in masks])[len(masks) // 4])
    points = np.argwhere(masks[first])[:, ::-1] + 0.5
    mean, _ = _cropped([scenes[first]], torch.zeros(1, 3), points)
    for _ in range(2):
        template = Template(mean, angles.astype(np.float32), reach)
        poses = torch.stack([template(scene) for scene in scenes])
        upright = torch.stack([template.upright(*pair) for pair in zip(scenes, poses, strict=True)])
        mean = upright.mean(0).numpy()
    upright = functional.avg_pool2d(upright, 3, 1)  # Or the blur of turning would pass for a better match.
    return Aligned(template, poses, float(upright.var(0).sum() / upright.square().mean(0).sum()))


def _steady_extent(thumbnails: Sequence[Tensor], scenes: Sequence[Tensor], poses: Tensor) -> np.ndarray:
    """The points of the upright part at which most images have foreground, or the same edge.

    The edges bring in what the belt's model takes for background, such as clear glass, or a wire that runs
    off the frame. Those of a belt that moves against the part cancel out.
    """
    side = 2 * max(max(each.shape[1:]) for each in scenes)
    points, slopes, seen, foreground = lattice(side, side), [], [], []
    for own, scene, pose in zip(thumbnails, scenes, poses, strict=True):
        planes = torch.cat([own.clamp(min=0).sqrt(), scene[:1], torch.ones_like(scene[:1])])
        upright = sampled(planes, placed(pose[None], points)).view(-1, side, side).numpy()
        seen.append(~binary_dilation(upright[4] < 0.99))
        slopes.append(np.concatenate(np.gradient(upright[:3], axis=(1, 2))) * seen[-1])
        foreground.append(upright[3])
    mean, variance = np.mean(slopes, axis=0), np.var(slopes, axis=0, ddof=1).sum(axis=0)
    strength, part = np.linalg.norm(mean, axis=0), np.mean(foreground, axis=0) > 1 / 3
    least = np.maximum(3 * np.sqrt(variance / len(slopes)), FAINT_EDGE * np.quantile(strength[part], 0.97))
    return points.numpy()[_large_parts(part | (strength > least), 0.02).ravel()]


def _cropped(scenes: Sequence[Tensor], poses: Tensor, extent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean upright scene round N x 2 upright points, and their convex hull in it, each with a margin."""
    low, high = extent.min(axis=0), extent.max(axis=0)
    margin = 1 + MARGIN * np.sqrt(np.prod(high - low))
    columns, rows = np.ceil(high - low + 2 * margin).astype(int).tolist()
    points = lattice(rows, columns) + torch.from_numpy((low + high) / 2)
    upright = [sampled(scene, placed(pose[None], points)) for scene, pose in zip(scenes, poses, strict=True)]
    marked = np.zeros((rows, columns), bool)
    marked[tuple((extent - (low + high) / 2 + (columns / 2, rows / 2)).astype(int).T[::-1])] = True
    outline = distance_transform_edt(~convex_hull_image(marked)) <= margin
    return torch.stack(upright).mean(0).view(-1, rows, columns).numpy(), outline
