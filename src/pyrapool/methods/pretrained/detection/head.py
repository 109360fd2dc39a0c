"""The small convolutional network that turns a map of tokens into confidences, and boxes or a mask."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import skip_init

WIDTH, PIXEL_WIDTH, DILATIONS = 64, 12, (1, 2, 4)


class HeadMaps(NamedTuple):
    """What a head makes of B maps of h x w tokens.

    Attributes:
        scores: B x K x h x w, the logit of each class's confidence.
        shapes: for boxes, B x 4 x h x w: the logarithms of the distances, in tokens, from a token's far
            edges to the left, top, right and bottom of its object. For masks, B x 1 x H x W: each pixel's
            logit of lying in an object.
    """

    scores: Tensor
    shapes: Tensor


def convolution(inputs: int, outputs: int, side: int, dilation: int = 1, stride: int = 1) -> nn.Conv2d:
    """Returns a padded convolution whose weights are yet to be set, and draws no random number."""
    padding = (dilation * (side - 1) + 1 - stride) // 2
    return skip_init(nn.Conv2d, inputs, outputs, side, stride, padding, dilation)


class DetectionHead(nn.Module):
    """Residual dilated convolutions on embedded tokens; for masks, also a decoder that sees the pixels.

    Shape:
        - embedded: B x WIDTH x h x w.
        - pixels: B x 3 x H x W, which cover the same rectangle.
    """

    def __init__(self, classes: int, has_masks: bool) -> None:
        super().__init__()
        self.has_masks = has_masks
        self.blocks = nn.ModuleList(convolution(WIDTH, WIDTH, 3, dilation) for dilation in DILATIONS)
        self.scores = convolution(WIDTH, classes, 1)
        self.shapes = convolution(WIDTH, 1 + PIXEL_WIDTH if has_masks else 4, 1)
        if has_masks:
            self.stem = convolution(3, PIXEL_WIDTH, 6, stride=2)
            self.mix = convolution(PIXEL_WIDTH, PIXEL_WIDTH, 3)
            self.subpixels = convolution(PIXEL_WIDTH, 4, 3)

    def forward(self, embedded: Tensor, pixels: Tensor) -> HeadMaps:
        features = embedded.relu()
        for block in self.blocks:
            features = features + block(features).relu()
        scores, shapes = self.scores(features), self.shapes(features)
        if not self.has_masks:
            return HeadMaps(scores, shapes)
        edges = self.stem(4 * (pixels - 0.5))
        coarse = functional.interpolate(shapes, edges.shape[2:], mode="bilinear")
        fine = self.subpixels(self.mix((edges + coarse[:, 1:]).relu()).relu())
        return HeadMaps(scores, functional.pixel_shuffle(fine + coarse[:, :1], 2))


def token_boxes(shapes: Tensor) -> Tensor:
    """Turns B x 4 x h x w shapes into as many boxes, in tokens from the map's top left corner."""
    rows, columns = torch.meshgrid(
        torch.arange(shapes.shape[2]), torch.arange(shapes.shape[3]), indexing="ij"
    )
    corners, reach = torch.stack([columns, rows]), shapes.clamp(max=6).exp()
    return torch.cat([corners + 1 - reach[:, :2], corners + reach[:, 2:]], 1)
