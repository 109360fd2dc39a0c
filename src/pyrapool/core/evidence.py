"""All that was measured on one image, with no threshold in it. `inference.decision` makes a verdict of it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from pyrapool.core.reasons import REASONS

DEFECT = REASONS.index("defect")


class Sized(NamedTuple):
    """A finding of a detector, as the rules see it. Sizes are in pixels.

    Attributes:
        label: its class.
        score: its `finding_score`, which is above 0.
        area: the pixels that it covers.
        length: the most that it may be long. Of a box, that is the diagonal.
        cluster: a number that it shares with those of its class that may be pieces of one thing.
        at_edge: whether it may go on beyond the image.
        pieces: how many touching objects it looks like.
    """

    label: str
    score: float
    area: float
    length: float
    cluster: int = 0
    at_edge: bool = False
    pieces: int = 1


@dataclass(frozen=True)
class Evidence:
    """What is known of one part. Its numbers are tensors while an ONNX graph is traced.

    Attributes:
        anomaly: the evidence of any defect, in standard deviations of good parts; `None` without a memory
            bank.
        cause: the index in `REASONS` of what raises that most.
        named: the probability of the likeliest known defect.
        obstacle: the index in `REASONS` of why the image cannot be judged, or 0.
        novel: whether it is unlike the training images, which a defect may be the cause of.
        frame: the width and height of the image; `None` if only a region of it is judged.
        objects: a detector's findings.
        near_miss: the `finding_score` of its strongest other candidate; `None` without a detector.
        hidden: the classes that the detector sees, but that no finding has. Defects that touch are one mask.
        unexplained: the anomaly with the objects painted out, if that was measured.
    """

    anomaly: Any = None
    cause: Any = DEFECT
    named: Any = 0.0
    obstacle: Any = 0
    novel: Any = False
    frame: Any = None
    objects: tuple[Sized, ...] = ()
    near_miss: Any = None
    hidden: tuple[str, ...] = ()
    unexplained: float | None = None
