"""The small convolutional network that turns a map of tokens into confidences, and boxes or a mask."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import skip_init

WIDTH, PIXEL_WIDTH, DILATIONS = 48, 8, (1, 2, 4)
# These bring local contrast, and the mask's logits, to a scale on which a few hundred steps are enough.
CONTRAST_GAIN, MASK_GAIN = 10.0, 2.0


class HeadMaps(NamedTuple):
    """What a head makes of B maps of h x w tokens.

    Attributes:
        scores: B x K x h x w, the logit of each class's confidence.
        shapes: for boxes, B x 4 x h x w, as `token_boxes` reads them. For masks, B x 1 x H x W: each pixel's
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
        - contrast: B x 3 x H x W, the `local_contrast` of the same rectangle. Boxes do not use it.
    """

    def __init__(self, classes: int, has_masks: bool) -> None:
        super().__init__()
        self.has_masks, self.norm = has_masks, nn.BatchNorm2d(WIDTH)
        self.blocks = nn.ModuleList(
            nn.Sequential(convolution(WIDTH, WIDTH, 3, dilation), nn.BatchNorm2d(WIDTH), nn.ReLU())
            for dilation in DILATIONS
        )
        self.scores = convolution(WIDTH, classes, 1)
        self.shapes = convolution(WIDTH, 1 + PIXEL_WIDTH if has_masks else 4, 1)
        if has_masks:
            self.stem = convolution(3, PIXEL_WIDTH, 6, stride=2)
            self.mix = convolution(PIXEL_WIDTH, PIXEL_WIDTH, 3)
            self.subpixels = convolution(PIXEL_WIDTH, 4, 3)

    def forward(self, embedded: Tensor, contrast: Tensor | None) -> HeadMaps:
        features = self.norm(embedded).relu()
        for block in self.blocks:
            features = features + block(features)
        scores, shapes = self.scores(features), self.shapes(features)
        if not self.has_masks:
            return HeadMaps(scores, shapes)
        # The decoder works at half resolution, and gives a logit for each of a cell's four pixels.
        edges = self.stem(contrast)
        coarse = functional.interpolate(shapes, edges.shape[2:], mode="bilinear")
        fine = (edges + coarse[:, 1:]).relu()
        fine = self.subpixels(fine + self.mix(fine).relu())
        return HeadMaps(scores, functional.pixel_shuffle(MASK_GAIN * (fine + coarse[:, :1]), 2))


def local_contrast(pixels: Tensor, patch: int) -> Tensor:
    """Subtracts from B x channels x H x W pixels their mean over 3 x 3 tokens; returns three channels."""
    means = functional.avg_pool2d(functional.avg_pool2d(pixels, patch), 3, 1, 1, count_include_pad=False)
    contrast = pixels - functional.interpolate(means, pixels.shape[2:], mode="bilinear")
    return (CONTRAST_GAIN * contrast).expand(-1, 3, -1, -1)


def token_boxes(shapes: Tensor) -> Tensor:
    """Turns B x 4 x h x w shapes into as many boxes, in tokens from the map's top left corner.

    The last two channels are the logarithms of a quarter of the box's width and height. The first two lead
    from the token's centre to the box's, in units of half its width and height.
    """
    rows, columns = torch.meshgrid(
        torch.arange(shapes.shape[2]), torch.arange(shapes.shape[3]), indexing="ij"
    )
    halves = 2 * shapes[:, 2:].clamp(max=6).exp()
    centres = torch.stack([columns, rows]) + 0.5 + shapes[:, :2] * halves
    return torch.cat([centres - halves, centres + halves], 1)
