"""What every fitted method is: a function from a sample to raw scores, which can also explain them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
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
        anomaly: N, which grows as some part of a sample resembles good parts less; `None` without a memory
            bank.
        resemblance: N, which grows as its anomalies resemble known defects; `None` if there are none.
        foreign: N, above 0 where most of a sample is far from all training images; `None` if not measured.
    """

    classes: Any
    ood: Any
    anomaly: Any = None
    resemblance: Any = None
    foreign: Any = None

    @classmethod
    def from_classes(cls, classes: np.ndarray) -> "Scores":
        """Takes the negated best class score as the out-of-distribution score."""
        return cls(classes, -classes.max(axis=1))


class Output(NamedTuple):
    """What a predictor makes of one sample.

    Attributes:
        scores: with N = 1.
        vectors: the pooled vectors behind them.
        anomaly_map: if there is a memory bank, a value for each token of the region, by row and column.
        detections: if the predictor was trained to detect, every candidate, the most confident first.
        anomaly_layers: if the anomaly map is the maximum of several, each on its own grid, the finest first.
    """

    scores: Scores
    vectors: Blocks
    anomaly_map: np.ndarray | None = None
    detections: tuple[Detection, ...] | None = None
    anomaly_layers: tuple[np.ndarray, ...] = ()

    @property
    def anomaly_maps(self) -> tuple[np.ndarray, ...]:
        """The `anomaly_layers`, or else the one anomaly map, or none."""
        return self.anomaly_layers or (() if self.anomaly_map is None else (self.anomaly_map,))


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
    def outliers(self) -> tuple[int, ...]:
        """The rows of the good training samples that stood out, and that it does not take for good."""
        return ()

    def anomaly_score(self, anomaly_map: np.ndarray) -> float:
        """Pools an anomaly map into one score, as a predictor with a memory bank does."""
        return float(anomaly_map.max())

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
