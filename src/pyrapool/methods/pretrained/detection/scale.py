"""The scale at which the detection branch reads images, which follows from the sizes of the objects."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pyrapool.core.detection import Detection, GroundTruth, mean_width
from pyrapool.features.tiling import Tiling

# The side, in tokens, that small objects are to keep. A mask needs less, as it is refined on the pixels.
BOX_TOKENS, MASK_TOKENS = 1.5, 0.75
# The same for large objects, so that outlines stay precise where all are of one size.
LARGE_TOKENS = 5
# A thin object counts as no larger than this many times its width.
WIDTHS = 4


def detection_tiling(tiling: Tiling, truths: Sequence[GroundTruth]) -> Tiling:
    """Returns `tiling`, shrinking images as far as the objects allow, by a power of the root of two."""
    objects = [each for truth in truths for each in truth.objects]
    sides, labels = np.array([_side(each) for each in objects]), np.array([each.label for each in objects])
    small = min(np.quantile(sides[labels == label], 0.1) for label in np.unique(labels))
    large = np.quantile(sides, 0.9)
    tokens = MASK_TOKENS if any(each.mask is not None for each in objects) else BOX_TOKENS
    half_octaves = np.round(2 * np.log2(tiling.patch * max(tokens / small, LARGE_TOKENS / large)))
    return replace(tiling, magnification=min(float(2 ** (half_octaves / 2)), 1.0))


def _side(each: Detection) -> float:
    """The side of a square as large as its box; less for a thin object, such as a crack."""
    sides = np.subtract(each.box[2:], each.box[:2])
    width = sides.min() if each.mask is None else mean_width(each.mask)
    return float(min(sides.prod() ** 0.5, WIDTHS * width))
