"""Finds each part in a frame, with its pose and its size, from a thumbnail and without the backbone."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from pyrapool.core.reasons import REASONS
from pyrapool.methods.pretrained.inspection.geometry import lattice, placed, sampled, sides, upright
from pyrapool.methods.pretrained.inspection.mixture import Mixture
from pyrapool.methods.pretrained.inspection.zones import Zones

# The search starts on a map that is this many times coarser than the thumbnail. Its steps then shrink.
COARSE, STEPS = 4, (1 / 2, 1 / 2, 1 / 4, 1 / 8, 1 / 16, 1 / 32)
# Added to a pixel before its logarithm is taken, so that the noise in black does not count as contrast.
DARK = 0.03
# As shares of a part's area: with less foreground there is no part, and with more left over there is another.
NO_PART, ANOTHER_PART = 0.2, 0.5
# A part is measured within its outline enlarged by this, so that one which is too large is not cut to size.
OVERSIZE = 1.1
FOUND_READINGS = 7


def pixel_features(thumbnail: Tensor) -> Tensor:
    """Returns 4 x h x w from 3 x h x w: log colour relative to the frame's border, and log local contrast."""
    logs = (thumbnail.clamp(min=0) + DARK).log()
    ordered = border(logs).sort().values
    median = ordered.index_select(1, torch.tensor([ordered.shape[1] // 2]))
    grey = logs.mean(0, keepdim=True)
    spread = functional.max_pool2d(grey, 3, 1, 1) + functional.max_pool2d(-grey, 3, 1, 1)
    return torch.cat([logs - median[:, :, None], (spread + DARK).log()])


def border(planes: Tensor) -> Tensor:
    """Returns the outermost pixels of ... x h x w `planes`, along the last axis."""
    return torch.cat([planes[..., 0, :], planes[..., -1, :], planes[..., 0], planes[..., -1]], -1)


def segmented(features: Tensor, belt: Mixture, level: float) -> Tensor:
    """Returns the 4 x h x w scene: how far each pixel is foreground, and that times its centred colour.

    Whatever is far from the belt is foreground, so a part of the wrong colour is, and so is a foreign object.
    """
    distances = belt(features.flatten(1).T).view_as(features[:1])
    foreground = (8 * (distances.log1p() - level)).sigmoid()
    colours = (features[:3] / 2).tanh()
    mean = (foreground * colours).sum((1, 2), keepdim=True) / (foreground.sum() + 1e-6)
    return torch.cat([foreground, foreground * (colours - mean)])


class Template(nn.Module):
    """Finds the pose at which a scene best matches the mean of the good parts.

    Args:
        mean: 4 x rows x columns, the mean upright scene.
        angles: those that the search starts from, in radians.
        reach: about how far it then turns; 0 for a part that is never turned upright, such as a disc.

    Shape:
        - scene: 4 x h x w.
        - output: 3, the pose in the scene's pixels.
    """

    starts: Tensor
    turned: Tensor
    kernel: Tensor
    points: Tensor
    moves: Tensor

    def __init__(self, mean: np.ndarray, angles: np.ndarray, reach: float) -> None:
        super().__init__()
        self.mean, self.angles, self.reach = mean, angles, reach
        (foreground, colours), (rows, columns) = torch.tensor(mean).split([1, 3]), mean.shape[1:]
        # Foreground counts for a pose where the part has it, and against it elsewhere. The pattern of colours
        # counts half as much, unless it is faint.
        area = foreground.sum()
        kernel = (
            torch.cat([2 * foreground - 1, colours * area / (2 * colours.square().sum() + area / 50)]) / area
        )
        side, starts = int(np.hypot(rows, columns) / COARSE) // 2 * 2 + 1, torch.tensor(angles)
        backward = functional.pad(-starts[:, None], (2, 0)) + torch.tensor([columns / 2, rows / 2, 0])
        blurred = functional.avg_pool2d(kernel[None], COARSE + 1, 1, COARSE // 2)[0]
        turned = sampled(blurred, placed(backward, COARSE * lattice(side, side)))
        moves = torch.cartesian_prod(*[torch.tensor([0.0, -1, 1])] * 3)[:: 1 if reach else 3]
        self.register_buffer("starts", starts)
        self.register_buffer("turned", turned.transpose(0, 1).unflatten(2, (side, side)).contiguous())
        self.register_buffer("kernel", kernel[:, ::2, ::2].flatten(1))
        self.register_buffer("points", lattice(rows, columns).view(rows, columns, 2)[::2, ::2].flatten(0, 1))
        self.register_buffer("moves", moves * torch.tensor([COARSE, COARSE, reach]))

    def forward(self, scene: Tensor) -> Tensor:
        coarse = functional.avg_pool2d(scene[None], COARSE, ceil_mode=True)
        matches = functional.conv2d(coarse, self.turned, padding=self.turned.shape[2] // 2)
        best, (columns, rows) = matches.flatten().argmax()[None], sides(coarse)
        corner = torch.cat([best % columns, best // columns % rows])
        pose = torch.cat([COARSE * (corner + 0.5), self.starts[best // (rows * columns)]])
        smooth = functional.avg_pool2d(scene[None], 3, 1, 1)[0]
        for step in STEPS:
            tried = pose + step * self.moves
            scores = (sampled(smooth, placed(tried, self.points)) * self.kernel[:, None]).sum((0, 2))
            pose = tried[scores.argmax()[None]][0]
        return pose

    def upright(self, planes: Tensor, pose: Tensor) -> Tensor:
        """Returns what the template covers at `pose` of C x h x w `planes`, as C x rows x columns."""
        rows, columns = self.mean.shape[1:]
        return sampled(planes, placed(pose[None], lattice(rows, columns))).view(-1, rows, columns)


class Found(NamedTuple):
    """One part of a scene.

    Attributes:
        pose: 3, in pixels of the frame.
        readings: `FOUND_READINGS`: the foreground that is left beside it, as a share of a part's; its x and y
            from the frame's centre, in part sizes; its angle; the logarithms of its size and its elongation;
            and how much better the template fits stretched to those than only shifted. A lost piece
            changes the size too, but then that last number is negative.
        rest: the scene without it.
        has_more: whether that holds another part.
    """

    pose: Tensor
    readings: Tensor
    rest: Tensor
    has_more: Tensor

    def readings_among(self, is_later: Tensor, goes_on: Tensor) -> Tensor:
        """Returns the readings, given whether a part came before this one, and whether another follows.

        What is left is clutter only after the last part, and one of several parts has no position to keep.
        """
        several = is_later | goes_on
        unread = torch.stack([goes_on, several, several, *[several & ~several] * 4])
        return torch.where(unread, torch.nan, self.readings)


class PartFinder(nn.Module):
    """Finds the parts in a frame's thumbnail, one after the other.

    Args:
        factor: the frame's pixels along a side of one of the thumbnail's.
        belt, level: as `segmented` takes them.
        template: of the good parts.
        outline: the template's rows x columns, true within the part's convex hull and a margin round it.
        contact: the most foreground, in pixels, that may lie on the frame's border.
    """

    inside: Tensor
    centred: Tensor
    whitening: Tensor
    expected: Tensor

    def __init__(
        self,
        factor: int,
        belt: Mixture,
        level: float,
        template: Template,
        outline: np.ndarray,
        contact: float,
    ) -> None:
        super().__init__()
        self.factor, self.belt, self.level, self.template = factor, belt, level, template
        self.outline, self.contact, self.area = outline, contact, float(template.mean[0].sum())
        self.register_buffer("inside", torch.tensor(outline).float()[None])
        foreground = torch.tensor(template.mean[:1])
        centre, root = self._moments(foreground, functional.pad(sides(foreground) / 2, (0, 1)))
        self.register_buffer("centred", template.points - centre)
        self.register_buffer("whitening", root.inverse())
        self.register_buffer("expected", foreground[0, ::2, ::2].flatten())

    def scene(self, thumbnail: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the scene of a scaled 3 x h x w thumbnail, and the code of any obstacle to a verdict."""
        scene = segmented(pixel_features(thumbnail), self.belt, self.level)
        obstacle = torch.where(border(_solid(scene)).sum() > self.contact, REASONS.index("out-of-view"), 0)
        return scene, torch.where(scene[0].sum() < NO_PART * self.area, REASONS.index("no-part"), obstacle)

    def forward(self, scene: Tensor, zones: Zones | None) -> Found:
        """Finds the part that matches best. What lies in one of its ignored `zones` is not left over."""
        pose = self.template(scene)
        centre, root = self._moments(scene[:1], pose)
        # The eigenvalues of `root`, which do not depend on the angle.
        middle, gap = (
            (root[0, 0] + root[1, 1]) / 2,
            ((root[0, 0] - root[1, 1]).square() / 4 + root[0, 1].square()).sqrt(),
        )
        long, short = (middle + gap).log(), (middle - gap).log()
        fits = torch.stack(
            [self.template.points, centre + self.centred, centre + self.centred @ self.whitening @ root]
        )
        errors = (
            sampled(scene[:1], placed(pose[None], fits.flatten(0, 1))).view(3, -1) - self.expected
        ).square()
        plain, shifted, stretched = errors.sum(1)
        everywhere = self.factor * upright(pose, lattice(*scene.shape[1:]) + sides(scene) / 2)
        taken = self.covers(everywhere) | zones.hides(everywhere) if zones else self.covers(everywhere)
        rest = scene * ~taken.view_as(scene[0])
        left, (x, y) = _solid(rest).sum() / self.area, (pose[:2] - sides(scene) / 2) / self.area**0.5
        readings = torch.stack(
            [left, x, y, pose[2], (long + short) / 2, long - short, plain.minimum(shifted) - stretched]
        )
        in_frame = pose * torch.tensor([self.factor, self.factor, 1])
        return Found(in_frame, readings, rest, left > ANOTHER_PART)

    def covers(self, points: Tensor) -> Tensor:
        """Marks those of N x 2 upright points, in pixels of the frame, that lie within the outline."""
        return sampled(self.inside, (points / self.factor + sides(self.inside) / 2)[None])[0, 0] > 0.5

    def _moments(self, foreground: Tensor, pose: Tensor) -> tuple[Tensor, Tensor]:
        """The upright centroid of the 1 x h x w `foreground` at `pose`, and its covariance's square root."""
        points = OVERSIZE * lattice(*self.outline.shape)
        weights = sampled(foreground, placed(pose[None], points)).flatten() * self.inside.flatten() + 1e-6
        centre, identity = weights @ points / weights.sum(), torch.tensor([[1.0, 0], [0, 1]])
        covariance = ((points - centre).T * weights) @ (points - centre) / weights.sum() + 1e-3 * identity
        # For a 2 x 2 matrix A with s = sqrt(det A), sqrt(A) = (A + s I) / sqrt(trace A + 2 s).
        (xx, xy), (_, yy) = covariance
        s = (xx * yy - xy.square()).clamp(min=1e-6).sqrt()
        return centre, (covariance + s * identity) / (xx + yy + 2 * s).sqrt()


def _solid(scene: Tensor) -> Tensor:
    """The foreground after a morphological opening, which takes out crumbs and noise."""
    eroded = -functional.max_pool2d(-scene[None, :1], 3, 1, 1)
    return functional.max_pool2d(eroded, 3, 1, 1)[0, 0]
