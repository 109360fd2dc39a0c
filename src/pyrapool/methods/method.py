"""What a method is: typed settings, named presets, and a function that fits its stages."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from pyrapool.core.detection import Detection
from pyrapool.core.predictor import Predictor, Scores
from pyrapool.core.run import Run
from pyrapool.core.sample import Sample, Zone
from pyrapool.core.settings import Settings, unknown_name
from pyrapool.core.targets import Targets
from pyrapool.validation.detection import DetectionValidation

OwnSettings = TypeVar("OwnSettings", bound=Settings)


@dataclass(frozen=True)
class CheckpointFile:
    """Where a long training keeps its state, and the function that replaces that file atomically."""

    path: Path
    write: Callable[[Path, bytes], None]


@dataclass(frozen=True, eq=False)
class Task:
    """All that a method may learn from.

    Attributes:
        samples: readable, and in an order that does not depend on how the user listed them.
        classes: the name of each column of `targets`.
        groups: a number per sample; those that share one are never split.
        folds: the fold of each sample, from 0, with groups kept together and classes spread evenly; -1 for
            a sample that must always be trained on, such as the only one of its class.
        sizes: the width and height of each sample.
        intensity: the pixel values that map to 0 and 1.
        alike: pairs of near-duplicates, which `groups` already takes into account.
        start: the predictor of an earlier model of this method to start from or update, with its classes.
        checkpoint: a file in which a long training may keep its state, and from which it resumes.
        good: the column of the class of good parts, if a memory bank is to be filled from it.
        detect: whether to learn to find the `objects` of the samples.
        unlabelled: readable images without labels, none of which shares a group with a sample.
        certain: like `groups`, but without the near-duplicates that were only guessed. By default, `groups`.
        fed_back: the rows of those samples that were picked for being wrong, and are no sample of the line.
        zones: drawn on good images, for the memory bank to follow.
        kept_unlabelled: in an update, the places of the earlier model's unlabelled images that still are so.
        seen: in an update, whether the earlier model learned from each row's image.
    """

    samples: Sequence[Sample]
    classes: tuple[str, ...]
    targets: Targets
    groups: np.ndarray
    folds: np.ndarray
    sizes: np.ndarray
    intensity: tuple[float, float]
    alike: tuple[tuple[int, int], ...] = ()
    start: tuple[Any, tuple[str, ...]] | None = None
    checkpoint: CheckpointFile | None = None
    good: int | None = None
    detect: bool = False
    unlabelled: Sequence[Sample] = ()
    certain: np.ndarray | None = None
    fed_back: Sequence[int] = ()
    zones: Sequence[Zone] = ()
    kept_unlabelled: Sequence[int] = ()
    seen: np.ndarray | None = None

    @property
    def first(self) -> int:
        """The row of the first sample. In an update, the earlier images come before it."""
        return len(self.groups) - len(self.samples)

    @property
    def certain_groups(self) -> np.ndarray:
        """The groups by which a threshold is set, since a wrong guess would make it more lenient."""
        return self.groups if self.certain is None else self.certain

    def sample(self, row: int) -> Sample:
        """Returns the sample of a row from `first` on."""
        return self.samples[row - self.first]

    @property
    def has_regions(self) -> bool:
        """Whether any sample is a region of a larger image."""
        return any(sample.region for sample in self.samples)

    def part(self, rows: np.ndarray, classes: np.ndarray) -> "Task":
        """Returns the task of only these rows and classes. Each row keeps its group and fold."""
        return Task(
            [self.samples[row] for row in rows],
            tuple(self.classes[index] for index in classes),
            Targets(self.targets.signs[np.ix_(rows, classes)], self.targets.multilabel),
            self.groups[rows],
            self.folds[rows],
            self.sizes[rows],
            self.intensity,
        )


class Calibrated(NamedTuple):
    """What a method with a memory bank gives of N training rows, for the threshold.

    Attributes:
        scores: their anomaly and resemblance, each without its certain group.
        sets_rate: whether each came as a sample of the line's parts.
        set_aside: whether it is labelled good, but has something that no other good part confirms.
    """

    scores: Scores
    sets_rate: np.ndarray
    set_aside: np.ndarray


class Fit(NamedTuple):
    """A method's result.

    Attributes:
        predictor: learned from all the samples.
        held_out: each sample's scores from a predictor that did not learn from its label.
        final_scale: where the folds tune weights of their own, and so score on other scales than `predictor`:
            samples x classes, out-of-fold under its weights. They serve its calibration, not an estimate.
        detection: the held-out figures of a predictor that was trained to detect.
        detections: for such a predictor, those of each training row that was held out.
        calibrated: for a predictor with a memory bank.
    """

    predictor: Predictor
    held_out: Scores
    final_scale: np.ndarray | None = None
    detection: DetectionValidation | None = None
    detections: Mapping[int, Sequence[Detection]] | None = None
    calibrated: Calibrated | None = None


@dataclass(frozen=True)
class Method(Generic[OwnSettings]):
    summary: str
    settings: type[OwnSettings]
    presets: Mapping[str, Mapping[str, Any]]
    fit: Callable[[Task, OwnSettings, Run], Fit]
    starts_from_model: bool = False
    learns_good_parts: bool = False
    detects: bool = False
    learns_unlabelled: bool = False
    update: Callable[[Any, np.ndarray, Task, OwnSettings, Run], Fit] | None = None

    def configure(self, preset: str | None, overrides: Mapping[str, Any]) -> OwnSettings:
        """The defaults, under the preset, under the overrides."""
        if preset is not None and preset not in self.presets:
            raise unknown_name("preset", preset, list(self.presets))
        return self.settings.parse({**(self.presets[preset] if preset else {}), **overrides})
