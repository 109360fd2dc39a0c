"""Named rectangles that follow the part: to ignore, or to say where a finding is."""

import numpy as np
import torch
from torch import Tensor, nn

from pyrapool.methods.pretrained.inspection.geometry import lattice, placed, upright


class Zones(nn.Module):
    """The zones of one product.

    Args:
        names: one for each zone.
        corners: zones x 4 x 2 upright points, clockwise from the top left. A surface's are in the frame.
        ignored: whether each is ignored. Where it overlaps one that is not, the overlap is inspected.
        fill: the pixel value that an ignored zone is painted with.
    """

    def __init__(
        self, names: tuple[str, ...], corners: np.ndarray, ignored: tuple[bool, ...], fill: float
    ) -> None:
        super().__init__()
        self.names, self.corners, self.ignored, self.fill = names, corners, ignored, fill

    def hides(self, points: Tensor) -> Tensor:
        """Marks those of N x 2 upright points that are ignored."""
        hidden = torch.zeros_like(points[:, 0], dtype=torch.bool)
        for ignored, corners in sorted(zip(self.ignored, self.corners.tolist(), strict=True), reverse=True):
            first, second, _, last = torch.tensor(corners)
            edges = torch.stack([second - first, last - first])
            shares = (points.float() - first) @ (edges.T / edges.square().sum(1))
            within = (shares - 0.5).abs().amax(1) <= 0.5
            hidden = hidden | within if ignored else hidden & ~within
        return hidden

    def forward(self, image: Tensor, pose: Tensor) -> Tensor:
        """Paints over the ignored zones of an H x W x channels image, since attention would spread them."""
        if not any(self.ignored):
            return image
        height, width, _ = image.shape
        points = lattice(height, width) + torch.tensor([width, height]) / 2
        hidden = self.hides(upright(pose, points)).view(height, width, 1)
        return torch.where(hidden, self.fill, image)

    def in_frame(self, pose: Tensor) -> list[tuple[str, np.ndarray]]:
        """Returns the name and the 4 x 2 corners of each zone that is inspected, under `pose`."""
        zones = zip(self.names, self.corners, self.ignored, strict=True)
        return [
            (name, placed(pose, torch.tensor(own)).numpy()) for name, own, ignored in zones if not ignored
        ]
