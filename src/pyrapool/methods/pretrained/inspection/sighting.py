"""All that is done to an image before the backbone: finding each part in it, and cutting its views."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pyrapool.core.sample import Region
from pyrapool.features.tokens import resampled
from pyrapool.methods.pretrained.inspection.geometry import box_mean
from pyrapool.methods.pretrained.inspection.pose import FOUND_READINGS
from pyrapool.methods.pretrained.inspection.registration import Placement, Registration, surface_placement

# More parts than this in one frame are clutter.
MAX_PARTS = 32


class Sight(NamedTuple):
    """One part of an image, or its whole surface.

    Attributes:
        pixels, region: the upright image, and what is inspected of it.
        placement: where that lies in the region that was searched.
        crop, crop_pose: the H x W x channels pixels round it at full resolution, and its pose in them.
        readings: those of `Found`; NaN for a surface.
        obstacle: the code of the reason for which the image cannot be judged, or 0.
    """

    pixels: np.ndarray
    region: Region
    placement: Placement
    crop: Tensor
    crop_pose: Tensor
    readings: Tensor
    obstacle: int = 0


def as_tensor(image: np.ndarray) -> Tensor:
    """Returns an image as H x W x channels. Unlike `from_numpy`, this takes a read-only array."""
    image = np.atleast_3d(image)
    return torch.from_dlpack(image if min(image.strides) >= 0 else image.copy())


def sights(registration: Registration, image: np.ndarray, region: Region) -> Iterator[Sight]:
    """Yields each part in a region of an image, the best match first. There is always at least one."""
    finder, zones = registration.finder, registration.zones
    if finder is None:
        yield _surface(
            registration, zones(as_tensor(image), torch.zeros(3)).numpy() if zones else image, region
        )
        return
    frame = _at_least(region.cut(image), 8 * max(finder.factor, registration.factor))
    scene, obstacle = finder.scene(registration.thumbnail(frame, finder.factor))
    for number in range(MAX_PARTS):
        found = finder(scene, zones)
        (top, left), (bottom, right) = registration.bounds(found.pose, torch.tensor(frame.shape[:2]))
        crop, pose = frame[top:bottom, left:right], found.pose - torch.tensor([left, top, 0])
        crop = zones(crop, pose) if zones else crop
        pixels, goes_on = registration.upright_part(crop, pose).numpy(), bool(found.has_more) and not obstacle
        readings = found.readings_among(
            torch.tensor(number > 0), torch.tensor(goes_on and number < MAX_PARTS - 1)
        )
        whole, placement = Region(0, 0, *pixels.shape[1::-1]), registration.part_placement(found.pose)
        yield Sight(pixels, whole, placement, crop, pose, readings, int(obstacle))
        if not goes_on:
            return
        scene = found.rest


def _surface(registration: Registration, image: np.ndarray, region: Region) -> Sight:
    extent, crop = (
        torch.tensor([region.width, region.height]),
        _at_least(region.cut(image), registration.factor),
    )
    if registration.tiling is not None:
        reduced = box_mean(crop, registration.factor, registration.span).numpy()
        image = resampled(reduced, registration.upright_shape(extent).tolist())[0].permute(1, 2, 0).numpy()
        region = Region(0, 0, *image.shape[1::-1])
    placement = surface_placement(torch.tensor(region), extent)
    return Sight(image, region, placement, crop, placement.pose, torch.full((FOUND_READINGS,), torch.nan))


def _at_least(image: np.ndarray, side: int) -> Tensor:
    """The image, with its edges repeated if it is thinner than `side`."""
    lacking = [(0, max(side - length, 0)) for length in image.shape[:2]]
    return as_tensor(np.pad(np.atleast_3d(image), [*lacking, (0, 0)], "edge") if np.any(lacking) else image)
