"""A defect or other object that was found in an image, with its size."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias

import cv2
import numpy as np

from pyrapool.core.detection import Detection
from pyrapool.core.sample import Region
from pyrapool.inference.measuring import shape_length

# The label of a finding whose kind is not known.
ANOMALY = "anomaly"

SizedBy: TypeAlias = Literal["mask", "box", "map"]


@dataclass(frozen=True, eq=False, slots=True)
class Finding:
    """One thing that was found. Sizes are in pixels of the upright image.

    Attributes:
        label: its class, or "anomaly" if it is of no known class.
        confidence: from 0 to 1.
        box: xmin, ymin, xmax, ymax; from 0, maxima exclusive.
        area: the pixels that it covers.
        length: along it, with all its branches; of a box, the longer side.
        width: the mean width, which is area / length.
        sized_by: what the sizes are those of: "mask", its own pixels; "box", its box, as the model learned
            from boxes alone; or "map", a patch of the anomaly map or a class map, which is a rough guide.
        mask: `box.height` x `box.width` booleans, true where it is; `None` if only the box is known.
        mm_per_pixel: the model's scale, if it has one.
        excused: whether the model's rules let it pass.
        zone: the name of the zone that it lies in, if any.
    """

    label: str
    confidence: float
    box: Region
    area: int
    length: float
    width: float
    sized_by: SizedBy
    mask: np.ndarray | None = field(default=None, repr=False)
    mm_per_pixel: float | None = None
    excused: bool = False
    zone: str | None = None

    @property
    def area_mm2(self) -> float | None:
        """The area in square millimetres; `None` without a scale."""
        return self.mm_per_pixel and self.area * self.mm_per_pixel**2

    @property
    def length_mm(self) -> float | None:
        """The length in millimetres; `None` without a scale."""
        return self.mm_per_pixel and self.length * self.mm_per_pixel

    @property
    def width_mm(self) -> float | None:
        """The mean width in millimetres; `None` without a scale."""
        return self.mm_per_pixel and self.width * self.mm_per_pixel

    @property
    def pixels(self) -> np.ndarray:
        """The mask or, if there is none, one that fills the box."""
        return np.broadcast_to(True, (self.box.height, self.box.width)) if self.mask is None else self.mask


def measure(
    detection: Detection, classes: tuple[str, ...], mm_per_pixel: float | None, rough: bool = False
) -> Finding:
    """Names and measures a detection. Its box is rounded to whole pixels, and is at least one wide.

    Args:
        detection: from a predictor, or from a map.
        classes: the model's.
        mm_per_pixel: the model's scale, if it has one.
        rough: whether it comes from a map.
    """
    xmin, ymin, xmax, ymax = (round(float(value)) for value in detection.box)
    box = Region(min(xmin, max(xmax - 1, 0)), min(ymin, max(ymax - 1, 0)), max(xmax, 1), max(ymax, 1))
    mask = detection.mask if detection.mask is not None and detection.mask.any() else None
    if mask is None:
        area, length = box.width * box.height, float(max(box.width, box.height))
    else:
        area, length = int(np.count_nonzero(mask)), shape_length(mask)
    label = ANOMALY if detection.label is None else classes[detection.label]
    sized_by: SizedBy = "map" if rough else "box" if mask is None else "mask"
    return Finding(
        label, float(detection.confidence), box, area, length, area / length, sized_by, mask, mm_per_pixel
    )


def in_zones(findings: Iterable[Finding], zones: Sequence[tuple[str, np.ndarray]]) -> tuple[Finding, ...]:
    """Names each finding's zone, given their 4 x 2 corners: the smallest that its centre is in, if any.

    Failing that, it is the one that its box overlaps most.
    """

    def zone(finding: Finding) -> str | None:
        box = np.array(finding.box, np.float32)[[[0, 1], [2, 1], [2, 3], [0, 3]]]
        holding, touched = [], []
        for name, corners in zones:
            if cv2.pointPolygonTest(corners, box.mean(0).tolist(), False) >= 0:
                holding.append((cv2.contourArea(corners), name))
            elif overlap := cv2.intersectConvexConvex(box, corners)[0]:
                touched.append((-overlap, name))
        return min(holding or touched)[1] if holding or touched else None

    return tuple(replace(each, zone=zone(each)) if zones else each for each in findings)


def paint(findings: Iterable[Finding], width: int, height: int) -> np.ndarray:
    """Returns height x width booleans, true wherever there is a finding."""
    painted = np.zeros((height, width), bool)
    for finding in findings:
        finding.box.cut(painted)[:] |= finding.pixels
    return painted
