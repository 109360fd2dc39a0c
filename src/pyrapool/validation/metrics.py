"""How well predictions match labels. Classes are matched by name, never by position."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pyrapool.core.sample import Sample
from pyrapool.core.targets import Targets
from pyrapool.solvers.quality import accuracy_interval, average_precision, mean_quality
from pyrapool.validation.folds import link_groups

# An interval that reaches this figure leaves room for a good model, so it is too wide to condemn one.
GOOD_FIGURE = 0.9


@dataclass(frozen=True)
class ClassFigures:
    """One class's figures. Recall and the average precisions are `None` with no sample to find."""

    name: str
    samples: int
    recall: float | None
    precision: float | None
    ap_voc2007: float | None
    ap_area: float | None


@dataclass(frozen=True)
class Confusion:
    """In a multi-label task, `true` is a class that was missed while `predicted` was wrongly found."""

    true: str
    predicted: str
    count: int


@dataclass(frozen=True)
class Evaluation:
    """Figures from 0 to 1. Those of the other kind of task are `None`, as are all for a single class.

    Attributes:
        interval: a 95% interval for the mean per-class accuracy.
        unseen: samples per class that the model does not know. They count in no accuracy.
    """

    mean_per_class_accuracy: float | None
    interval: tuple[float, float] | None
    accuracy: float | None
    map_voc2007: float | None
    map_area: float | None
    samples: int
    classes: list[ClassFigures]
    confusions: list[Confusion]
    unseen: dict[str, int]


def score(
    samples: Sequence[Sample],
    logits: np.ndarray,
    classes: Sequence[str],
    multilabel: bool,
    groups: np.ndarray | None = None,
    unseen_are_wrong: bool = False,
) -> Evaluation:
    """Compares the labels of N samples with their logits.

    Args:
        samples: with their labels.
        logits: N x K. A multi-label class is predicted where its logit is positive.
        classes: the K names.
        multilabel: whether a sample may show any number of classes.
        groups: N; by default, those of the samples.
        unseen_are_wrong: a sample of an unseen class lowers the precision of the class that it is taken for.
    """
    targets = Targets.of(samples, classes, multilabel)
    unseen = dict(Counter(name for sample in samples for name in sample.labels if name not in classes))
    if len(classes) == 1 and not multilabel:
        # The only class is given to every image, which says nothing of the model.
        only = ClassFigures(classes[0], int((targets.signs > 0).sum()), None, None, None, None)
        return Evaluation(None, None, None, None, None, len(samples), [only], [], unseen)
    true = targets.signs > 0
    groups = link_groups([sample.group for sample in samples]) if groups is None else groups
    if multilabel:
        found = (logits > 0) & (targets.signs != 0)
    else:
        counted = true.any(axis=1, keepdims=True) | unseen_are_wrong
        found = np.eye(len(classes), dtype=bool)[logits.argmax(axis=1)] & counted
    hits, counts = (true & found).sum(axis=0), true.sum(axis=0)
    figures = [
        ClassFigures(
            name,
            int(counts[k]),
            _ratio(hits[k], counts[k]),
            _ratio(hits[k], found[:, k].sum()),
            *(
                average_precision(targets.signs[:, k], logits[:, k], rule) if counts[k] else None
                for rule in (True, False)
            ),
        )
        for k, name in enumerate(classes)
    ]
    confused = (true & ~found).T.astype(float) @ (found & ~true)
    confusions = [Confusion(classes[i], classes[j], int(confused[i, j])) for i, j in np.argwhere(confused)]
    present = [figure.ap_voc2007 or 0 for figure in figures if figure.samples]
    # Good parts alone, in a multi-label task, have no precision to average.
    mean = mean_quality(targets, logits)
    return Evaluation(
        mean_per_class_accuracy=None if multilabel else mean,
        interval=None if multilabel or mean is None else accuracy_interval(mean, targets, groups),
        accuracy=None if multilabel else _ratio(hits.sum(), counts.sum()),
        map_voc2007=_ratio(sum(present), len(present)) if multilabel else None,
        map_area=mean if multilabel else None,
        samples=len(samples),
        classes=figures,
        confusions=sorted(confusions, key=lambda confusion: -confusion.count),
        unseen=unseen,
    )


def holds_chance(interval: tuple[float, float], chance: float) -> bool:
    """Tells whether a figure with this interval is not shown to be above that of guessing."""
    return interval[0] <= chance


def at_chance(interval: tuple[float, float], chance: float) -> bool:
    """Tells whether that is so although there are enough images to rule out a good model."""
    return holds_chance(interval, chance) and interval[1] < GOOD_FIGURE


def percent(share: float | None) -> str:
    """Writes a share from 0 to 1 as a percentage, and `None` as a dash."""
    return "-" if share is None else f"{100 * share:.1f}%"


def _ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None
