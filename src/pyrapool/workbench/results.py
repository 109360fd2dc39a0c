"""A trained model with all that the page shows of it: its figures, its mistakes and its proposals."""

from dataclasses import dataclass, field, replace
from functools import partial
from secrets import token_hex
from typing import Any

import numpy as np

from pyrapool.core.evidence import Evidence
from pyrapool.inference.cycle_time import CycleTimes
from pyrapool.inference.decision import decide
from pyrapool.inference.model import Model
from pyrapool.inference.prediction import Prediction
from pyrapool.report.assessment import Assessment
from pyrapool.report.wording import Headline, describe_classes, detection_headlines, report_headlines
from pyrapool.workbench.inspected import products
from pyrapool.workbench.part import PartSetup
from pyrapool.workbench.ruling import held_out_evidence, rules_in_words, rules_json
from pyrapool.workbench.table import Marks
from pyrapool.workbench.thresholds import Scale, threshold_scale

CHOSEN_ON_TEST = (
    "The threshold or the rules were chosen while looking at the test part, so its figures are no longer a "
    "test. Expect new parts to fare somewhat worse."
)


@dataclass(frozen=True, eq=False)
class Results:
    """What one training gave. None of it is ever stored as a label.

    Attributes:
        plain: the model as it was trained.
        model: that under the threshold, the scale and the rules that are chosen.
        marks: the labels that it learned from.
        options: those that make `train` learn the same model from the table, the threshold aside.
        assessment: how held-out images fared; `None` if there were too few.
        notes: the notices of its training.
        names: of the assessment's samples.
        set_aside: the names of the good images that have something which no other confirms.
        scale: the positions that the threshold can take.
        position: the place among them of the chosen one.
        unapplied: which of the user's choices this model cannot take, and why.
        cycle: how long it takes for an image, if that has been measured.
        predictions: for images that had no label, by name.
        asked: those of them that are most worth a label, best first.
        trained: tells this training from any other.
    """

    plain: Model
    model: Model
    marks: Marks
    options: list[str]
    assessment: Assessment | None
    notes: list[str] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    set_aside: list[str] = field(default_factory=list)
    scale: Scale | None = None
    position: int = 0
    unapplied: tuple[str, ...] = ()
    cycle: CycleTimes | None = None
    predictions: dict[str, Prediction] = field(default_factory=dict)
    asked: list[str] = field(default_factory=list)
    trained: str = field(default_factory=partial(token_hex, 8))

    def under(self, part: PartSetup) -> "Results":
        """Gives the same results under the scale, the rules and the threshold that are stored."""
        model, problem = part.applied(self.plain)
        results, wanted = self._with_model(model), part.read().threshold
        scale = threshold_scale(results.assessment) if results.assessment else None
        place = scale.place_of(model, wanted) if scale and wanted else None
        lost = "The threshold that you chose earlier does not suit this model, which has its default."
        unapplied = problem, lost * (bool(wanted) and place is None)
        results = replace(results, scale=scale, unapplied=tuple(filter(None, unapplied)))
        return results.at(scale.first if place is None else place) if scale else results

    def at(self, position: int) -> "Results":
        """Gives the same results with the threshold at this place of their scale."""
        assert self.scale is not None
        model = self.model.with_policy(**self.scale.positions[position].policy)
        return replace(self._with_model(model), position=position)

    def left_out(self, name: str) -> list[int]:
        """Gives the training rows without which an image's anomaly map is that of its held-out verdict."""
        return (
            self.assessment.left_out(self.names.index(name)) if self.assessment and name in self.names else []
        )

    def contents(self) -> list[tuple[str, str]]:
        """Says what a file of this model holds beside what it has learned, as pairs of a name and words."""
        model, lines = self.model, []
        if self.scale:
            chosen = self.scale.positions[self.position]
            lines += [("Threshold", chosen.words), *((a, f"{b} ({c})") for a, b, c in chosen.figures)]
        if model.policy.mm_per_pixel:
            lines.append(("Scale", f"{model.policy.mm_per_pixel:g} mm a pixel"))
        if model.detects:
            lines.append(("Rules", rules_in_words(model)))
        if zones := [each.registration.zones.names for each in products(model) if each.registration.zones]:
            lines.append(("Zones", ", ".join(name for names in zones for name in names)))
        return lines + [("Note", CHOSEN_ON_TEST)] * self._is_chosen_on_test

    def as_json(self) -> dict[str, Any]:
        """Gives what the page shows, in plain JSON values."""
        model, assessment = self.model, self.assessment
        shown = {
            "trained": self.trained,
            "contents": self.contents(),
            "unapplied": self.unapplied,
            "cycle": self.cycle,
            "products": [each.in_words() for each in products(model)],
            "set_aside": self.set_aside,
            "rules": rules_json(model, self._evidence()) if model.detects else None,
            "gives_verdicts": model.gives_verdicts,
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
        return shown | {
            "tested": not assessment.cross_validated,
            "chosen_on_test": CHOSEN_ON_TEST * self._is_chosen_on_test,
            "headlines": _headlines(assessment),
            "recall": _recall(assessment) if assessment.measures_labels else {},
            "warning": assessment.chance_warning and assessment.chance_warning.text,
            "held": {name: _held_out(assessment, row) for row, name in enumerate(self.names)},
            "mistakes": {kind: [self.names[r] for r in rows] for kind, rows in _mistakes(assessment).items()},
        }

    @property
    def _is_chosen_on_test(self) -> bool:
        is_moved = self.scale is not None and self.position != self.scale.first
        is_test = self.assessment is not None and not self.assessment.cross_validated
        return is_test and (is_moved or bool(self.model.policy.rules))

    def _with_model(self, model: Model) -> "Results":
        if (assessment := self.assessment) is not None:
            comparison = assessment.comparison and replace(assessment.comparison, model=model)
            assessment = replace(assessment, model=model, comparison=comparison)
        return replace(self, model=model, assessment=assessment)

    def _evidence(self) -> dict[str, Evidence]:
        """That of each image that was held out or has no label."""
        held = zip(self.names, held_out_evidence(self.assessment), strict=False) if self.assessment else ()
        return dict(held) | {name: each.evidence for name, each in self.predictions.items() if each.evidence}

    def _proposal(self, prediction: Prediction) -> dict[str, Any]:
        """Gives the answer under the chosen threshold. A part that is stopped is never proposed as good."""
        labels, good = prediction.labels, self.model.policy.good
        verdict = decide(prediction.evidence, self.model.policy).verdict if prediction.evidence else None
        if good is not None and prediction.evidence:
            # Nor is one whose defects the rules allow: the detector would learn them as background.
            is_clean = verdict == "pass" and not prediction.evidence.objects
            labels = (good,) if is_clean else tuple(set(labels) & set(self.model.classes) - {good})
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
    return [*lines[:2], *detection_headlines(model, assessment.detection_figures)]


def _recall(assessment: Assessment) -> dict[str, float]:
    """Gives the share of each class's images that get its label. A defect that passes does not."""
    members = (assessment.targets.signs > 0) & assessment.known[:, None]
    columns = zip(assessment.model.classes, members.T, assessment.found.T, strict=True)
    return {name: float(found[own].mean()) for name, own, found in columns if own.any()}


def _held_out(assessment: Assessment, row: int) -> dict[str, Any]:
    """Gives what the model made of a labelled image, in the form of a proposal."""
    model, decisions, is_scored = assessment.model, assessment.decisions, bool(assessment.scored[row])
    labels = [model.classes[index] for index in np.flatnonzero(assessment.found[row])]
    confidence = assessment.confidence(row) if is_scored else 0
    return {
        "labels": labels if is_scored and model.classifies and (labels or model.multilabel) else None,
        "confidence": round(confidence, 3),
        "unknown": bool(assessment.novelty[row] > 0),
        "verdict": decisions.verdict(row) if decisions and model.gives_verdicts else None,
    }


def _mistakes(assessment: Assessment) -> dict[str, list[int]]:
    """Lists each mistake once, under the gravest of its kinds."""
    comparison = assessment.comparison
    kinds = {
        "escapes": assessment.escapes(),
        "rejects": assessment.false_rejects(),
        "missed": comparison.rows_with_missed() if comparison else [],
        "spurious": comparison.rows_with_false() if comparison else [],
        "suspects": [row for row, _ in assessment.suspects()],
        "confusions": np.flatnonzero(assessment.wrong).tolist(),
    }
    seen: set[int] = set()
    for kind, rows in kinds.items():
        kinds[kind] = [row for row in rows if row not in seen]
        seen.update(rows)
    return kinds
