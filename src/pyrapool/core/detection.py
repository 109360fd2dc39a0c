"""An object that a predictor has located, before it is measured or judged."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


@dataclass(frozen=True, eq=False, slots=True)
class Detection:
    """One object. Coordinates are pixels of the upright image: the first pixel spans 0 to 1.

    Attributes:
        label: the index of its class in the model; `None` for an anomaly that has no name.
        confidence: from 0 to 1.
        box: xmin, ymin, xmax, ymax.
        mask: which pixels of the box it covers, if they are known. The box then lies on whole pixels, and the
            mask is (ymax - ymin) x (xmax - xmin) booleans.
    """

    label: int | None
    confidence: float
    box: tuple[float, float, float, float]
    mask: np.ndarray | None = None


class GroundTruth(NamedTuple):
    """What was marked on one image.

    Attributes:
        objects: each with a confidence of 1. One of a class that the model lacks has the label `None`.
        ignored: places that count neither for nor against their class, such as COCO's crowds.
    """

    objects: tuple[Detection, ...] = ()
    ignored: tuple[Detection, ...] = ()


def boxes_of(detections: Sequence[Detection]) -> np.ndarray:
    """Returns their N x 4 boxes."""
    return np.array([each.box for each in detections], float).reshape(-1, 4)
