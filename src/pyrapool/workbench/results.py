"""A trained model with all that the page shows of it: its figures, its mistakes and its proposals."""

from dataclasses import dataclass, field, replace
from functools import partial
from secrets import token_hex
from typing import Any

import numpy as np

from pyrapool.inference.decision import decide
from pyrapool.inference.model import Model
from pyrapool.inference.prediction import Prediction
from pyrapool.inference.promise import threshold_caveat
from pyrapool.report.assessment import Assessment
from pyrapool.report.wording import Headline, describe_classes, detection_headlines, report_headlines
from pyrapool.validation.calibration import confidences
from pyrapool.workbench.table import Marks
from pyrapool.workbench.thresholds import Scale


@dataclass(frozen=True, eq=False)
class Results:
    """What one training gave. None of it is ever stored as a label.

    Attributes:
        model: under the threshold that is chosen.
        marks: the labels that it learned from.
        options: those that make `train` learn the same model from the table, the threshold aside.
        assessment: how held-out images fared; `None` if there were too few.
        notes: the notices of its training.
        names: of the assessment's samples.
        scale: the positions that the threshold can take.
        position: the place among them of the chosen one.
        predictions: for images that had no label, by name.
        asked: those of them that are most worth a label, best first.
        trained: tells this training from any other.
    """

    model: Model
    marks: Marks
    options: list[str]
    assessment: Assessment | None
    notes: list[str] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    scale: Scale | None = None
    position: int = 0
    predictions: dict[str, Prediction] = field(default_factory=dict)
    asked: list[str] = field(default_factory=list)
    trained: str = field(default_factory=partial(token_hex, 8))

    def with_policy(self, policy: dict[str, float]) -> "Results":
        """Gives the same results under another threshold."""
        model = self.model.with_policy(**policy)
        return replace(
            self, model=model, assessment=self.assessment and replace(self.assessment, model=model)
        )

    def as_json(self) -> dict[str, Any]:
        """Gives what the page shows, in plain JSON values."""
        model, assessment = self.model, self.assessment
        shown = {
            "trained": self.trained,
            "caveat": threshold_caveat(model),
            "summary": f"A {'detector' if model.detects else 'model'} of {describe_classes(model)}",
            "classes": model.classes,
            "good": model.policy.good,
            "inspects": model.inspects,
            "detects": model.detects,
            "notes": self.notes,
            "proposals": {name: self._proposal(each) for name, each in self.predictions.items()},
            "asked": self.asked,
            "scale": self.scale and self.scale.as_json(self.names),
            "position": self.position,
        }
        if assessment is None:
            warning = "Too few labels to measure the model. Label at least two separate images of each class."
            return shown | {"headlines": [], "recall": {}, "warning": warning, "held": {}, "mistakes": {}}
        classes = assessment.figures.classes if assessment.measures_labels else []
        return shown | {
            "tested": not assessment.cross_validated,
            "headlines": _headlines(assessment),
            "recall": {each.name: each.recall for each in classes},
            "warning": assessment.chance_warning and assessment.chance_warning.text,
            "held": {name: _held_out(assessment, row) for row, name in enumerate(self.names)},
            "mistakes": {kind: [self.names[r] for r in rows] for kind, rows in _mistakes(assessment).items()},
        }

    def _proposal(self, prediction: Prediction) -> dict[str, Any]:
        """Gives the answer under the chosen threshold. A part that is stopped is never proposed as good."""
        labels, good = prediction.labels, self.model.policy.good
        verdict = decide(prediction.evidence, self.model.policy).verdict if prediction.evidence else None
        if good is not None and verdict is not None:
            labels = (good,) if verdict == "pass" else tuple(set(labels) & set(self.model.classes) - {good})
        # A detector's several labels, or none, would make the task multi-label. Its boxes are what to accept.
        return {
            "labels": labels if verdict is None or len(labels) == 1 else None,
            "confidence": round(prediction.confidence, 3),
            "unknown": prediction.unknown,
            "verdict": verdict,
        }


def _headlines(assessment: Assessment) -> list[Headline]:
    model, figures = assessment.model, assessment.figures if assessment.measures_labels else None
    lines = report_headlines(assessment.decisions, figures, assessment.cross_validated)
    if model.detection is None:
        return [line for line in lines if line.name != "Unknown"]  # Those are among the reviewed.
    found = assessment.comparison.figures if assessment.comparison else model.detection.figures
    return [*lines[:2], *detection_headlines(model, found)]


def _held_out(assessment: Assessment, row: int) -> dict[str, Any]:
    """Gives what the model made of a labelled image, in the form of a proposal."""
    model, decisions, is_scored = assessment.model, assessment.decisions, bool(assessment.scored[row])
    labels = [model.classes[index] for index in np.flatnonzero(assessment.found[row])]
    confidence = float(confidences(assessment.chances[row], model.multilabel)) if is_scored else 0
    return {
        "labels": labels if is_scored and model.classifies and (labels or model.multilabel) else None,
        "confidence": round(confidence, 3),
        "unknown": bool(assessment.novelty[row] > 0),
        "verdict": decisions.verdict(row) if decisions and model.gives_verdicts else None,
    }


def _mistakes(assessment: Assessment) -> dict[str, list[int]]:
    """Lists each mistake once, under the gravest of its kinds."""
    kinds = {
        "escapes": assessment.escapes(),
        "rejects": assessment.false_rejects(),
        "suspects": [row for row, _ in assessment.suspects()],
        "confusions": np.flatnonzero(assessment.wrong).tolist(),
    }
    seen: set[int] = set()
    for kind, rows in kinds.items():
        kinds[kind] = [row for row in rows if row not in seen]
        seen.update(rows)
    return kinds
