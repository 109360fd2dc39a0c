"""What every fitted method is: a function from a sample to raw scores, which can also explain them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, ClassVar, Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np

from pyrapool.core.detection import Detection
from pyrapool.core.run import Run
from pyrapool.core.sample import Sample
from pyrapool.core.stages import Blocks

Item = TypeVar("Item")

# An image of more tiles than this is encoded twice for an explanation, so that they need not all be held.
HELD_TILES = 32


class Scores(NamedTuple):
    """The uncalibrated scores of N samples. A sample that was not scored has NaN.

    Attributes:
        classes: N x K; higher is likelier.
        ood: N; the out-of-distribution score, which grows as a sample resembles the training images less.
        anomaly: N, how far a sample is from the good parts, in their standard deviations; `None` without a
            memory bank.
        resemblance: N, which grows as its anomalies resemble known defects; `None` if there are none.
        foreign: N, above 0 where most of a sample is far from all training images; `None` if not measured.
        cause: N, the index in `REASONS` of what raises the anomaly most.
        obstacle: N, the index in `REASONS` of why a sample cannot be judged, such as that no part is there;
            or 0.
    """

    classes: Any
    ood: Any
    anomaly: Any = None
    resemblance: Any = None
    foreign: Any = None
    cause: Any = None
    obstacle: Any = None

    @classmethod
    def from_classes(cls, classes: np.ndarray) -> "Scores":
        """Takes the negated best class score as the out-of-distribution score."""
        return cls(classes, -classes.max(axis=1))


class Output(NamedTuple):
    """What a predictor makes of one sample.

    Attributes:
        scores: with N = 1.
        vectors: the pooled vectors behind them.
        anomaly_map: if there is a memory bank, cells that evenly cover the region, on the anomaly's scale.
        detections: if the predictor was trained to detect, every candidate, the most confident first.
        zones: the name and the 4 x 2 corners in the image of each zone that is inspected.
        nearest_good: h x w x 3 bytes, a small upright picture of the good part that the sample is most like.
    """

    scores: Scores
    vectors: Blocks
    anomaly_map: np.ndarray | None = None
    detections: tuple[Detection, ...] | None = None
    zones: tuple[tuple[str, np.ndarray], ...] = ()
    nearest_good: np.ndarray | None = None


class Contributions(NamedTuple):
    """What each descriptor of one tile adds to a score.

    Attributes:
        positions: N x 2, the (x, y) of each descriptor's centre in the upright image.
        values: N.
        depth: the layer or patch size from which the descriptors come.
    """

    positions: np.ndarray
    values: np.ndarray
    depth: str = ""


# Takes K weights on the class scores, and yields the contributions to that weighted sum.
Attributor: TypeAlias = Callable[[np.ndarray], Iterable[Contributions]]


class Predictor(ABC):
    """A fitted method, before calibration."""

    # Whether the class scores were fitted as logits, so that calibration should change them little.
    gives_logits: ClassVar[bool] = False
    # About how far those logits favour a class, for each factor of e by which it has more images.
    lean: ClassVar[float] = 0.0

    @abstractmethod
    def infer(self, sample: Sample, run: Run) -> Output:
        """Scores one sample."""

    @abstractmethod
    def explain(self, sample: Sample, run: Run) -> tuple[Output, Attributor]:
        """Scores one sample, and returns a function that attributes its scores to places."""

    @abstractmethod
    def shrinks(self, width: int, height: int) -> bool:
        """Tells whether a sample of this size is read at less than its full resolution."""

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """Returns what training chose, in plain JSON values."""

    @abstractmethod
    def kernel_weights(self) -> dict[str, float]:
        """Returns the weight of each pooled vector's kernel, if the method has learned such weights."""

    @property
    def remembered(self) -> np.ndarray:
        """The rows of the training samples whose features it keeps for `update`, in its own order."""
        return np.zeros(0, np.int64)

    @property
    def fed_back(self) -> np.ndarray:
        """The rows of the training samples that were picked out for being wrong, and so set no threshold."""
        return np.zeros(0, np.int64)

    @property
    def has_zones(self) -> bool:
        """Whether its outputs name zones."""
        return False

    def anomaly(self, sample: Sample, run: Run, left_out: Sequence[int] | None = None) -> float:
        """Returns the anomaly alone, under a memory bank without the training rows `left_out`."""
        raise NotImplementedError

    def held_out_map(self, sample: Sample, run: Run, left_out: Sequence[int]) -> np.ndarray:
        """Returns the `anomaly_map` of `Output`, under a memory bank without the training rows `left_out`."""
        raise NotImplementedError

    def remembered_scores(self, wanted: np.ndarray, run: Run) -> tuple[np.ndarray, Scores]:
        """Returns those of the `wanted` training rows that a memory bank can still score, and their scores.

        They are what the image would get if it were shown again: its anomaly, its resemblance, and its class
        scores, which are NaN if too little is kept of it.
        """
        raise NotImplementedError

    def dry_run(self, sample: Sample, run: Run) -> Output:
        """Does the least work on a sample that shows whether the predictor's parts fit together."""
        return self.infer(sample, run)

    def prefetch(self, sample: Sample, run: Run) -> None:
        """Caches what a later training would need of a sample, beyond what predicting it does."""
        return

    def resolved_settings(self) -> dict[str, Any]:
        """Returns the settings that are to be recorded otherwise than they were given."""
        return {}


class Replay(Generic[Item]):
    """The items of `make()`, for several passes. A few are held; more than `HELD_TILES` are made anew."""

    def __init__(self, make: Callable[[], Iterator[Item]]) -> None:
        self._make, self._held = make, list(islice(make(), HELD_TILES + 1))

    def __iter__(self) -> Iterator[Item]:
        return iter(self._held) if len(self._held) <= HELD_TILES else self._make()
