"""The small network that turns a map of tokens and its pixels into confidences, and boxes or a mask."""

from collections.abc import Callable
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


def _block(inputs: int, outputs: int, side: int = 3, dilation: int = 1, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        convolution(inputs, outputs, side, dilation, stride), nn.BatchNorm2d(outputs), nn.ReLU()
    )


class _Residual(nn.ModuleList):
    """3 x 3 convolutions with these dilations, each of which adds to its input."""

    def __init__(self, width: int, dilations: tuple[int, ...]) -> None:
        super().__init__(_block(width, width, dilation=each) for each in dilations)

    def forward(self, features: Tensor) -> Tensor:
        for block in self:
            features = features + block(features)
        return features


class DetectionHead(nn.Module):
    """Learns features of the pixels, and reads them beside the backbone's frozen tokens.

    A token says what is there, but little of where in its square. So a convolutional stem is trained together
    with the head, as in Masci's network. Its features are pooled to the grid of tokens, and for masks they
    also reach the decoder at half resolution.

    A mask head learns whether there is an object apart from which class it has. Doubt between two classes
    then lowers no confidence: the likeliest class gets that of there being an object.

    Shape:
        - embedded: B x WIDTH x h x w.
        - contrast: B x 3 x H x W, the `local_contrast` of the same rectangle.
        - patch: H / h, which is even.
    """

    def __init__(self, classes: int, has_masks: bool) -> None:
        super().__init__()
        self.has_masks, self.norm = has_masks, nn.BatchNorm2d(WIDTH)
        self.stem = nn.Sequential(_block(3, PIXEL_WIDTH, 6, stride=2), _Residual(PIXEL_WIDTH, (1,)))
        self.pooled = convolution(2 * PIXEL_WIDTH, WIDTH, 1)
        self.blocks = _Residual(WIDTH, DILATIONS)
        self.scores = convolution(WIDTH, classes + has_masks, 1)
        self.shapes = convolution(WIDTH, 1 + PIXEL_WIDTH if has_masks else 4, 1)
        if has_masks:
            self.decoder = nn.Sequential(_Residual(PIXEL_WIDTH, (2, 4)), convolution(PIXEL_WIDTH, 4, 3))

    def forward(self, embedded: Tensor, contrast: Tensor, patch: int) -> HeadMaps:
        edges = self.stem(contrast)
        pooled = [pool(edges, patch // 2) for pool in (functional.avg_pool2d, functional.max_pool2d)]
        features = self.blocks(self.norm(embedded + self.pooled(torch.cat(pooled, 1))).relu())
        scores, shapes = self.scores(features), self.shapes(features)
        if not self.has_masks:
            return HeadMaps(scores, shapes)
        objectness, classes = scores[:, :1], scores[:, 1:]
        return HeadMaps(
            objectness + classes - classes.amax(1, keepdim=True), _mask(self.decoder, edges, shapes)
        )


class TokenHead(nn.Module):
    """The head in model files of format 2. Only its decoder sees the pixels. Shapes as in `DetectionHead`."""

    def __init__(self, classes: int, has_masks: bool) -> None:
        super().__init__()
        self.has_masks, self.norm, self.blocks = has_masks, nn.BatchNorm2d(WIDTH), _Residual(WIDTH, DILATIONS)
        self.scores = convolution(WIDTH, classes, 1)
        self.shapes = convolution(WIDTH, 1 + PIXEL_WIDTH if has_masks else 4, 1)
        if has_masks:
            self.stem = convolution(3, PIXEL_WIDTH, 6, stride=2)
            self.mix = convolution(PIXEL_WIDTH, PIXEL_WIDTH, 3)
            self.subpixels = convolution(PIXEL_WIDTH, 4, 3)

    def forward(self, embedded: Tensor, contrast: Tensor, patch: int) -> HeadMaps:
        features = self.blocks(self.norm(embedded).relu())
        shapes = self.shapes(features)
        if self.has_masks:
            shapes = _mask(
                lambda fine: self.subpixels(fine + self.mix(fine).relu()), self.stem(contrast), shapes
            )
        return HeadMaps(self.scores(features), shapes)


def _mask(decoder: Callable[[Tensor], Tensor], edges: Tensor, shapes: Tensor) -> Tensor:
    """The decoder works at half resolution, and gives a logit for each of a cell's four pixels."""
    coarse = functional.interpolate(shapes, edges.shape[2:], mode="bilinear")
    fine = decoder((edges + coarse[:, 1:]).relu())
    return functional.pixel_shuffle(MASK_GAIN * (fine + coarse[:, :1]), 2)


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


def weigh_by_agreement(maps: HeadMaps) -> HeadMaps:
    """Lowers the confidence of a box that the tokens round it would draw differently.

    The factor is the square of its mean IoU with the boxes of the 3 x 3 tokens round it, each weighted by its
    confidence. Of several boxes on one object, the one whose extent is least in doubt then comes first.
    """
    confidences, boxes = maps.scores.sigmoid(), token_boxes(maps.shapes)
    padded, (rows, columns) = functional.pad(torch.cat([boxes, confidences], 1), [1] * 4), boxes.shape[2:]
    near = torch.stack([padded[..., y : y + rows, x : x + columns] for y in range(3) for x in range(3)])
    iou, _ = overlaps(boxes.movedim(1, -1), near[:, :, :4].movedim(2, -1))
    agreement = (near[:, :, 4:] * iou[:, :, None]).sum(0) / near[:, :, 4:].sum(0).clamp(min=1e-12)
    return HeadMaps((confidences * agreement.square()).logit(1e-6), maps.shapes)


def area(low: Tensor, high: Tensor) -> Tensor:
    """Returns the areas of the boxes between these ... x 2 corners; 0 where they cross."""
    width, height = (high - low).clamp(min=0).unbind(-1)
    return width * height


def overlaps(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the IoU and the generalised IoU of pairs of ... x 4 boxes."""
    (low, high), (other_low, other_high) = first.split(2, -1), second.split(2, -1)
    shared = area(low.maximum(other_low), high.minimum(other_high))
    union = area(low, high) + area(other_low, other_high) - shared + 1e-6
    hull = area(low.minimum(other_low), high.maximum(other_high)) + 1e-6
    return shared / union, shared / union + union / hull - 1
