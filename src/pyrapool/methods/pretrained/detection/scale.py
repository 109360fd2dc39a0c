"""The scale at which the detection branch reads images, which follows from the sizes of the objects."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pyrapool.core.boxes import box_areas
from pyrapool.core.detection import GroundTruth, boxes_of
from pyrapool.features.tiling import Tiling

# The side, in tokens, that small objects are to keep.
SMALL_TOKENS = 1.5


def detection_tiling(tiling: Tiling, truths: Sequence[GroundTruth]) -> Tiling:
    """Returns `tiling`, shrinking images as far as the smallest tenth of any class's objects allows."""
    objects = [each for truth in truths for each in truth.objects]
    sides, labels = box_areas(boxes_of(objects)) ** 0.5, np.array([each.label for each in objects])
    small = min(np.quantile(sides[labels == label], 0.1) for label in np.unique(labels))
    half_octaves = np.round(2 * np.log2(SMALL_TOKENS * tiling.patch / small))
    return replace(tiling, magnification=min(float(2 ** (half_octaves / 2)), 1.0))
