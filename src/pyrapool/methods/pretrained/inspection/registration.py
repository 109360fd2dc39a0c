"""From a frame to the pixels that the backbone reads: the upright part, and its close-ups."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from pyrapool.features.tiling import Tiling
from pyrapool.methods.pretrained.inspection.geometry import box_mean, lattice, placed, read_pixels
from pyrapool.methods.pretrained.inspection.pose import PartFinder
from pyrapool.methods.pretrained.inspection.screen import Banded, Screen, cell_features, in_bands
from pyrapool.methods.pretrained.inspection.zones import Zones


class Placement(NamedTuple):
    """Where an upright image of a part lies in the region that was searched.

    Attributes:
        pose: 3, of the part in the region. A surface's is the region's centre.
        origin: 2, where that centre is in the upright image.
        pitch: 2, the region's pixels to one of the upright image.
        extent: 2, the width and height of what is inspected, in the region's pixels.
    """

    pose: Tensor
    origin: Tensor
    pitch: Tensor
    extent: Tensor

    def points(self, positions: Tensor) -> Tensor:
        """Returns the upright points at N x 2 `positions` of the upright image."""
        return (positions - self.origin) * self.pitch

    @property
    def size(self) -> Tensor:
        """The side of a square as large as the extent."""
        return self.extent.prod().sqrt()


class Registration(nn.Module):
    """How one product's images are brought upright, and to the scale of its first view.

    Args:
        finder: of the part; `None` for a surface.
        tiling: gives the size of the upright image; `None` if a surface is read as it is.
        intensity: the pixel values that become 0 and 1.
        zones: if any were drawn.
    """

    def __init__(
        self,
        finder: PartFinder | None,
        tiling: Tiling | None,
        intensity: tuple[float, float],
        zones: Zones | None,
    ) -> None:
        super().__init__()
        self.finder, self.tiling, self.intensity, self.zones = finder, tiling, intensity, zones
        self.span = intensity[1] - intensity[0]
        # Whole blocks of pixels are averaged first. What is left of the reduction is under 2.
        self.factor = 1 if tiling is None else max(1, int(1 / tiling.magnification))
        if finder is not None:
            self.extent = finder.factor * torch.tensor(finder.outline.shape[::-1])
            self.shape = self.upright_shape(self.extent).tolist()
            self.pitch = self.extent / torch.tensor(self.shape[::-1])
            self.points = lattice(*self.shape) * (self.pitch / self.factor)

    def upright_shape(self, extent: Tensor) -> Tensor:
        """Returns the height and width of the upright image of something of this width and height."""
        assert self.tiling is not None
        return self.tiling.plan(extent.flip(0), torch.cat([0 * extent, extent])).tokens * self.tiling.patch

    def covers(self, points: Tensor) -> Tensor:
        """Marks those of N x 2 upright points that lie within the part's outline; of a surface, all."""
        return self.finder.covers(points) if self.finder else torch.ones_like(points[:, 0], dtype=torch.bool)

    def thumbnail(self, image: Tensor, factor: int) -> Tensor:
        """Returns the 3 x h x w scaled thumbnail of an H x W x channels image."""
        scaled = (box_mean(image, factor, self.span) - self.intensity[0]) / self.span
        return scaled.permute(2, 0, 1).expand(3, -1, -1).contiguous()

    def bounds(self, pose: Tensor, size: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the first and last (y, x) of the pixels round a part, in an image of this (H, W) `size`."""
        corners = placed(pose, lattice(2, 2) * self.extent).flip(1)
        start = corners.amin(0).floor().long().minimum(size - 8 * self.factor).clamp(min=0)
        return start, corners.amax(0).ceil().long().maximum(start + 8 * self.factor).minimum(size)

    def upright_part(self, crop: Tensor, pose: Tensor) -> Tensor:
        """Returns the h x w x channels upright image of the part at `pose` of an H x W x channels `crop`."""
        points = placed(_reduced(pose, self.factor), self.points)
        return read_pixels(box_mean(crop, self.factor, self.span), points).unflatten(0, self.shape)

    def part_placement(self, pose: Tensor) -> Placement:
        """Returns the placement of what `upright_part` gives."""
        return Placement(pose, torch.tensor(self.shape[::-1]) / 2, self.pitch, self.extent.float())

    def screened(
        self, screen: Screen, crop: Tensor, pose: Tensor, banded: Banded = in_bands
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Runs the screen on the part at `pose` of an H x W x channels `crop`, and cuts its windows.

        Returns:
            The windows x channels x side x side pixels; the windows x 2 upright points of their centres; and
            the screen's readings.
        """
        image, (x, y, angle) = box_mean(crop, screen.factor, self.span), _reduced(pose, screen.factor)
        pose = torch.stack([x.floor(), y.floor(), angle])  # An unturned window then needs no interpolation.
        centres, readings = screen(screen.scores(cell_features(image, self.intensity, banded), pose, banded))
        points = placed(pose, (centres[:, None] + lattice(screen.side, screen.side)).flatten(0, 1))
        pixels = read_pixels(image, points).unflatten(0, (-1, screen.side, screen.side))
        return pixels.permute(0, 3, 1, 2), centres * screen.factor, readings


def surface_placement(region: Tensor, extent: Tensor) -> Placement:
    """Returns the placement of a surface of this `extent`, which is `region` of the image that is read."""
    pose = torch.cat([extent / 2, torch.zeros(1)])
    return Placement(pose, (region[:2] + region[2:]) / 2, extent / (region[2:] - region[:2]), extent.float())


def _reduced(pose: Tensor, factor: int) -> Tensor:
    return pose * torch.tensor([1 / factor, 1 / factor, 1])
