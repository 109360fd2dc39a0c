"""A detector's findings on labelled images, beside what was marked on them."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pyrapool.core.detection import Detection, GroundTruth
from pyrapool.inference.drawing import AMBER, GREEN, RED, Mark, finding_marks
from pyrapool.inference.findings import Finding
from pyrapool.inference.model import Model
from pyrapool.inference.objects import as_marked
from pyrapool.validation.detection_metrics import FALSE, DetectionFigures, detection_figures, match


@dataclass(frozen=True, eq=False)
class Comparison:
    """The findings and the annotations of N samples. A finding matches an object of its class at IoU 0.5.

    Attributes:
        model: one that detects.
        findings: of each sample, down to the least confident candidate if `figures` are wanted.
        truths: of each sample; `None` for one that is labelled as a defect, but does not say where.
    """

    model: Model
    findings: Sequence[Sequence[Finding]]
    truths: Sequence[GroundTruth | None]

    @cached_property
    def figures(self) -> DetectionFigures | None:
        """Those of the samples with a truth; `None` if none of them has an object."""
        truths = {row: truth for row, truth in enumerate(self.truths) if truth is not None}
        if not any(truth.objects for truth in truths.values()):
            return None
        found = [self._detections(self._named(row, 0)) for row in truths]
        return detection_figures(
            found, list(truths.values()), len(self.model.classes), self.model.min_confidence
        )

    @cached_property
    def mistakes(self) -> list[tuple[list[Detection], list[Finding]]]:
        """For each sample, the objects that no finding matches, and the findings that match no object."""
        mistakes: list[tuple[list[Detection], list[Finding]]] = []
        for row, truth in enumerate(self.truths):
            named = [] if truth is None else self._named(row, self.model.min_confidence)
            matches, objects = match(self._detections(named), truth or GroundTruth()), truth and truth.objects
            taken = set(matches.tolist())
            missed = [each for index, each in enumerate(objects or ()) if index not in taken]
            mistakes.append((missed, [named[index] for index in np.flatnonzero(matches == FALSE)]))
        return mistakes

    def is_acceptable(self, row: int, width: int, height: int) -> bool:
        """Tells whether a sample of this size has objects, and the model's rules excuse them as marked."""
        model, truth = self.model, self.truths[row]
        if truth is None or not model.policy.rules or any(each.label is None for each in truth.objects):
            return False
        return model.policy.accepts(as_marked(truth, model.classes, width, height))

    def rows_with_missed(self) -> list[int]:
        """Returns the rows with a missed object; first those in which nothing at all was found."""
        rows = [row for row, (missed, _) in enumerate(self.mistakes) if missed]
        return sorted(rows, key=lambda row: (bool(self.listed(row)), -len(self.mistakes[row][0])))

    def rows_with_false(self) -> list[int]:
        """Returns the rows with a false finding, the most confident first."""
        rows = [row for row, (_, false) in enumerate(self.mistakes) if false]
        return sorted(rows, key=lambda row: -self.mistakes[row][1][0].confidence)

    def listed(self, row: int) -> list[Finding]:
        """Returns the findings of one sample that `detect` lists by default."""
        least = self.model.min_confidence
        return [each for each in self.findings[row] if each.sized_by == "map" or each.confidence >= least]

    def layers(self, row: int) -> dict[str, list[Mark]]:
        """Returns the marks of a sample's findings and annotations. Only mistakes have captions."""
        missed, false, truth = set(self.mistakes[row][0]), set(self.mistakes[row][1]), self.truths[row]
        listed = self.listed(row)
        if truth is None:
            return {"Findings": finding_marks(listed)}
        found = finding_marks(listed)
        for index, each in enumerate(listed):
            if each in false:
                found[index] = Mark(each.box, each.mask, f"false: {each.label} {each.confidence:.0%}", RED)
            elif each.sized_by != "map":
                found[index] = Mark(each.box, each.mask, "", GREEN)
        marked = [
            Mark(each.box, each.mask, f"missed: {self._name(each)}", AMBER)
            if each in missed
            else Mark(each.box, each.mask, "", GREEN)
            for each in truth.objects
        ]
        layers = {"Findings": found, "Annotations": marked}
        return {name: sorted(marks, key=lambda mark: not mark.caption) for name, marks in layers.items()}

    def _name(self, marked: Detection) -> str:
        return "unseen class" if marked.label is None else self.model.classes[marked.label]

    def _named(self, row: int, least: float) -> list[Finding]:
        return [each for each in self.findings[row] if each.sized_by != "map" and each.confidence >= least]

    def _detections(self, findings: Sequence[Finding]) -> list[Detection]:
        columns = {name: column for column, name in enumerate(self.model.classes)}
        return [Detection(columns[each.label], each.confidence, each.box, each.mask) for each in findings]


def detection_json(model: Model, figures: DetectionFigures | None) -> dict[str, Any] | None:
    """Returns the value of the key `detection` in `evaluate --json` and `info --json`."""
    if figures is None:
        return None
    per_class = {n: ap for n, ap in zip(model.classes, figures.per_class, strict=True) if ap is not None}
    return asdict(figures) | {"per_class": per_class, "min_confidence": model.min_confidence}
