"""An object that a predictor has located, before it is measured or judged."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pyrapool.core.sample import Region

# Confidences are kept this far from 0 and 1, so that their log odds are finite. A finding that is exactly at
# the minimum confidence has this score.
MARGIN = 1e-4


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


def mean_width(mask: np.ndarray) -> float:
    """Returns twice the area of an H x W mask over its perimeter, which is the width of a long thin shape."""
    padded = np.pad(mask, 1)
    return 2 * np.count_nonzero(mask) / sum(np.count_nonzero(np.diff(padded, axis=axis)) for axis in (0, 1))


def connected_parts(mask: np.ndarray, margin: int = 0) -> Iterator[tuple[Region, np.ndarray]]:
    """Yields the box of each 8-connected part of an H x W mask, and which pixels of that box it covers.

    Each box is widened by `margin` on each side, as far as the mask reaches.
    """
    from scipy.ndimage import find_objects, label

    numbers = label(mask, np.ones((3, 3)))[0]
    for number, (rows, columns) in enumerate(find_objects(numbers), 1):
        xmax, ymax = min(columns.stop + margin, mask.shape[1]), min(rows.stop + margin, mask.shape[0])
        box = Region(max(columns.start - margin, 0), max(rows.start - margin, 0), xmax, ymax)
        yield box, box.cut(numbers) == number


def finding_score(confidence: float, min_confidence: float) -> float:
    """Returns the log odds of a confidence less those of the minimum: above 0 just if it is a finding."""
    chances = np.clip([confidence, min_confidence], MARGIN, 1 - MARGIN)
    found, least = np.log(chances / (1 - chances)).tolist()
    return max(found - least, MARGIN) if confidence >= min_confidence else min(found - least, -MARGIN)
