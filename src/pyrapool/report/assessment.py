"""A model's results on labelled images: from a test set, or from its own cross-validation."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pyrapool.core.errors import DataError
from pyrapool.core.evidence import Evidence
from pyrapool.core.reasons import PASS, VERDICTS
from pyrapool.core.run import Run
from pyrapool.core.sample import Sample
from pyrapool.core.targets import Targets
from pyrapool.data.messages import examples
from pyrapool.data.objects import ground_truth
from pyrapool.inference.detecting import detect_each
from pyrapool.inference.findings import ANOMALY
from pyrapool.inference.model import Model
from pyrapool.inference.objects import confident
from pyrapool.inference.prediction import Prediction
from pyrapool.inference.rows import describe_sample
from pyrapool.report.decisions import Decisions, held_out_acceptable, inspection_json, review_table
from pyrapool.report.findings import Comparison, detection_json
from pyrapool.report.wording import ChanceWarning, chance_warning, held_out_warning
from pyrapool.training.checks import readable
from pyrapool.training.good_class import with_models_good
from pyrapool.training.held_out import HeldOut
from pyrapool.validation import metrics
from pyrapool.validation.calibration import confidences, probabilities
from pyrapool.validation.detection_metrics import DetectionFigures
from pyrapool.validation.fusion import defect_margin
from pyrapool.validation.groups import group_samples, trained_on
from pyrapool.validation.outcomes import Decided, Outcomes

# A label is suspect if its probability, and the model's error rate on that label, are both under this.
DOUBT = 0.25


@dataclass(frozen=True, eq=False)
class Assessment:
    """What a model made of labelled samples. Each array has an entry per sample.

    Attributes:
        logits: NaN for a held-out sample that has only a defect score.
        evidence: of each, if the model gives verdicts.
        sizes: width and height.
        groups: images that share a number are not separate evidence.
        duplicates: pairs of rows that are nearly the same image.
        trained_on: the rows that are training images, or nearly, and were scored as such.
        entries: in cross-validation, each one's entry in the model's inspection.
        comparison: the findings of a model that detects, beside the annotations.
    """

    model: Model
    samples: Sequence[Sample]
    logits: np.ndarray
    novelty: np.ndarray
    evidence: Sequence[Evidence]
    sizes: np.ndarray
    groups: np.ndarray
    duplicates: list[tuple[int, int]]
    cross_validated: bool
    trained_on: tuple[int, ...] = ()
    entries: np.ndarray | None = None
    comparison: Comparison | None = None

    @cached_property
    def targets(self) -> Targets:
        """The labels, by the model's classes."""
        return Targets.of(self.samples, self.model.classes, self.model.multilabel)

    @cached_property
    def scored(self) -> np.ndarray:
        """Marks the samples that have logits. The only image of a class has no held-out ones."""
        return ~np.isnan(self.logits).any(axis=1)

    @cached_property
    def known(self) -> np.ndarray:
        """Marks the samples whose label can be right or wrong: they have logits, and a class of the model."""
        return self.scored & ((self.targets.signs > 0).any(axis=1) | self.model.multilabel)

    @cached_property
    def figures(self) -> metrics.Evaluation:
        """How well the labels match."""
        model, rows = self.model, np.flatnonzero(self.scored)
        figures = metrics.score(
            [self.samples[row] for row in rows.tolist()],
            self.logits[rows],
            model.classes,
            model.multilabel,
            self.groups[rows],
            unseen_are_wrong=model.good is not None,
        )
        # The interval of a training's estimate is computed once, with the estimate.
        return replace(figures, interval=model.validation.interval) if self.cross_validated else figures

    @property
    def measures_labels(self) -> bool:
        """Whether there is an accuracy worth showing. That on good images alone would hide every escape.

        A detector is measured by its findings instead.
        """
        if self.model.detects:
            return False
        present = {each.name for each in self.figures.classes if each.samples}
        return self.model.multilabel or (
            self.figures.interval is not None and present != {self.model.policy.good}
        )

    @property
    def detection_figures(self) -> DetectionFigures | None:
        """Those of a model that detects. In cross-validation, training has computed them."""
        if self.comparison and not self.cross_validated:
            return self.comparison.figures
        return self.model.detection_figures

    @cached_property
    def decisions(self) -> Decisions | None:
        """Pass or fail for every sample, if the model has a class of good parts or detects."""
        model = self.model
        if self.evidence:
            good = np.array([set(sample.labels) <= {model.policy.good} for sample in self.samples])
            if self.entries is not None:
                good = held_out_acceptable(model)[self.entries]
            elif self.comparison is not None:
                good |= [
                    self.comparison.is_acceptable(row, *size) for row, size in enumerate(self.sizes.tolist())
                ]
            return Decisions.of(model, self.evidence, good, self.groups)
        if model.good is None:
            return None
        margins = defect_margin(self.logits, model.good) if len(model.classes) > 1 else None
        return Decisions.from_labels(model, self.all_outcomes, margins, self.groups)

    @cached_property
    def chance_warning(self) -> ChanceWarning | None:
        """What to say if these figures do not show the model to beat chance."""
        if self.cross_validated:
            return held_out_warning(self.model, self.decisions)
        several = sum(each.samples > 0 for each in self.figures.classes) > 1
        interval = self.figures.interval if several and not self.model.detects else None
        return chance_warning(self.model, self.decisions, interval, len(self.model.classes))

    @property
    def trained_on_names(self) -> list[str]:
        """The names of the `trained_on` rows."""
        return [describe_sample(self.samples[row]) for row in self.trained_on]

    @cached_property
    def outcomes(self) -> Outcomes:
        """Those of the `known` samples."""
        return Outcomes.of(self.targets, self.logits, self.novelty > 0)

    @cached_property
    def all_outcomes(self) -> Outcomes:
        """Also those of unseen classes, if the model has a class of good parts: any of them may escape."""
        return Outcomes.of(self.targets, self.logits, self.novelty > 0, self.model.good is not None)

    @cached_property
    def chances(self) -> np.ndarray:
        """Samples x classes: the probabilities."""
        return probabilities(self.logits, self.model.multilabel)

    @cached_property
    def found(self) -> np.ndarray:
        """Samples x classes: what was predicted."""
        best = self.logits.argmax(axis=1)[:, None] == np.arange(self.logits.shape[1])
        if self.evidence and self.decisions and (good := self.model.good) is not None:
            # A part has the good class just if it passes.
            passes = self.decisions.verdicts == PASS
            best[passes], best[:, good] = False, passes
        return self.logits > 0 if self.model.multilabel else best & self.scored[:, None]

    @cached_property
    def wrong(self) -> np.ndarray:
        """Whether some label that the model knows was missed, or wrongly found."""
        return self.known & (self.targets.signs * np.where(self.found, 1, -1) < 0).any(axis=1)

    def predicted(self, row: int) -> str:
        """Returns the labels that one sample was given, joined by "|"."""
        unnamed = ANOMALY if self.evidence and not self.model.multilabel else ""
        return "|".join(self.model.classes[k] for k in np.flatnonzero(self.found[row])) or unnamed

    def left_out(self, row: int) -> list[int]:
        """Returns the training rows that the memory bank lacked while a good part was held out."""
        model = self.model
        if not (self.cross_validated and model.inspects and self.samples[row].labels == (model.policy.good,)):
            return []
        return np.flatnonzero(model.ledger.groups == self.groups[row]).tolist()

    def confidence(self, row: int) -> float:
        """Returns the probability of what one `scored` sample was given, which a verdict may have chosen."""
        if self.model.multilabel:
            return float(confidences(self.chances[row], True))
        return float(self.chances[row, self.found[row]].sum())

    def review_table(self) -> list[Decided]:
        """Returns what each confidence threshold decides."""
        return review_table(self.model, self.all_outcomes, self.decisions)

    def escapes(self) -> list[int]:
        """Returns the rows of the defective images that pass, with the lowest score first."""
        return self._by_score(self.decisions.escaped) if self.decisions else []

    def false_rejects(self) -> list[int]:
        """Returns the rows of the good images that do not pass, with the highest score first."""
        return self._by_score(self.decisions.rejected)[::-1] if self.decisions else []

    def rows_by_verdict(self) -> dict[str, list[list[int]]]:
        """Returns, for each class of the model or the data, its rows under each of `VERDICTS`.

        Good images start with the highest score, and defective ones with the lowest.
        """
        if self.decisions is None or self.model.multilabel:
            return {}
        names = (*self.model.classes, *self.figures.unseen)
        table: dict[str, list[list[int]]] = {name: [[] for _ in VERDICTS] for name in names}
        for row in self._by_score(self.decisions.is_good)[::-1] + self._by_score(~self.decisions.is_good):
            table[self.samples[row].labels[0]][self.decisions.verdicts[row]].append(row)
        return table

    def suspects(self) -> list[tuple[int, float]]:
        """Returns the rows that are likely to be mislabelled, each with its label's probability.

        A mistake speaks against the label only if the model beats chance, knows the image, finds the label
        unlikely, and is seldom wrong on the other images with it. A defect that was taken for a good part is
        never listed: it is an escape, and relabelling it would teach the model to pass it.
        """
        if not self.measures_labels or self.chance_warning:
            return []
        signs, multilabel = self.targets.signs, self.model.multilabel
        absent = np.where((signs < 0) & multilabel, 1 - self.chances, 1)
        beliefs = np.where(signs > 0, self.chances, absent)
        doubted = beliefs.argmin(axis=1)
        passed = ~self.found.any(axis=1) if self.model.good is None else self.found[:, self.model.good]
        rows = []
        for row in np.flatnonzero(self.wrong & ~passed & (self.novelty <= 0) & (beliefs.min(axis=1) < DOUBT)):
            column = doubted[row]
            alike = self.known & (signs[:, column] == signs[row, column])
            errors = (self.found[alike, column] != (signs[row, column] > 0)).sum()
            # Laplace's rule over the other images: (errors - 1 + 1) / (images - 1 + 2).
            if errors / (alike.sum() + 1) <= DOUBT:
                rows.append((int(row), float(beliefs[row, column])))
        return sorted(rows, key=lambda pair: pair[1])

    def as_json(self) -> dict[str, Any]:
        """Returns what `evaluate --json` prints."""
        has_accuracy = self.model.multilabel or self.figures.interval is not None
        return asdict(self.figures) | {
            "trained_on": len(self.trained_on),
            "trained_on_images": self.trained_on_names,
            "calibration_error": self.outcomes.calibration_error() if has_accuracy else None,
            "unknown": float(np.mean(self.novelty > 0)),
            **inspection_json(self.model, self.decisions),
            "detection": detection_json(self.model, self.comparison.figures if self.comparison else None),
            "escapes": [describe_sample(self.samples[row]) for row in self.escapes()],
            "at_chance": bool(self.chance_warning and self.chance_warning.unusable),
            "review": [row._asdict() for row in self.review_table()],
        }

    def _by_score(self, chosen: np.ndarray) -> list[int]:
        rows, scores = np.flatnonzero(chosen), self.decisions.scores if self.decisions else None
        return (rows if scores is None else rows[np.argsort(scores[rows], kind="stable")]).tolist()


def evaluate(model: Model, samples: Sequence[Sample], run: Run, skip_unreadable: bool = False) -> Assessment:
    """Runs the model on labelled samples, whose classes are matched to its own by name."""
    samples = [_as_the_detector_labels(model, each) for each in samples] if model.detects else samples
    if model.inspects:
        # A part with several defects is one defective part. It is listed under the first of them.
        samples = [replace(each, labels=each.labels[:1]) for each in samples]
    if not model.multilabel and (several := [sample for sample in samples if len(sample.labels) != 1]):
        raise DataError(
            f"The model gives one label an image, but these have none or several: {examples(several)}. "
            "Evaluate on single-label data, or train on a table with the column `labels`."
        )
    samples = with_models_good(model, samples, run.progress)
    _check_scorable(model, samples)
    samples, surveys = readable(list(map(model.view, samples)), run, skip_unreadable)
    _check_scorable(model, samples)
    targets = Targets.of(samples, model.classes, model.multilabel)
    ledger, _, duplicates = group_samples(samples, surveys, targets.signs, run)
    sizes = [(found.width, found.height) for found in surveys]
    truths = [
        None if sample.objects is None else ground_truth(sample, model.classes, size)
        for sample, size in zip(samples, sizes, strict=True)
        if model.detects
    ]
    predictions: list[Prediction] = []
    # Average precision takes every candidate, however faint.
    results = detect_each(model, samples, run, 0, lambda *_: None) if model.detects else None
    for result in results or model.predict_each(samples, run):
        if isinstance(result, DataError):
            raise result
        predictions.append(result if isinstance(result, Prediction) else result[0])
    comparison = (
        Comparison(model, [each.findings or () for each in predictions], truths) if model.detects else None
    )
    return Assessment(
        model,
        samples,
        np.array([prediction.logits for prediction in predictions]),
        np.array([prediction.novelty for prediction in predictions]),
        [prediction.evidence for prediction in predictions if prediction.evidence],
        np.array(sizes),
        ledger.groups,
        duplicates,
        cross_validated=False,
        trained_on=tuple(np.flatnonzero(trained_on(model.ledger, ledger, surveys, run)).tolist()),
        comparison=comparison,
    )


def cross_validation(model: Model, samples: Sequence[Sample], held_out: HeldOut) -> Assessment | None:
    """Returns the held-out results of the `samples` that training was given; `None` if there are too few."""
    held = held_out.entries >= 0 if model.inspects else ~np.isnan(held_out.logits[:, 0])
    if not held.any() or (model.estimate is None and not model.inspects):
        return None
    rows = np.flatnonzero(held)[np.argsort(held_out.rows[held])]
    evidence = model.inspection.evidence(model.classes) if model.inspection and model.inspects else []
    place = {row: index for index, row in enumerate(rows.tolist())}
    return Assessment(
        model,
        [samples[row] for row in held_out.rows[rows]],
        held_out.logits[rows],
        held_out.novelty[rows],
        [evidence[entry] for entry in held_out.entries[rows]] if evidence else [],
        held_out.sizes[rows],
        held_out.groups[rows],
        [(place[a], place[b]) for a, b in held_out.alike if a in place and b in place],
        cross_validated=True,
        entries=held_out.entries[rows],
        comparison=_held_out_comparison(model, samples, held_out, rows.tolist()),
    )


def _held_out_comparison(
    model: Model, samples: Sequence[Sample], held_out: HeldOut, rows: list[int]
) -> Comparison | None:
    if (found := held_out.detections) is None:
        return None
    scale, least = model.policy.mm_per_pixel, model.min_confidence
    findings = [confident(found.get(row, ()), least, model.classes, scale)[0] for row in rows]
    truths = [
        ground_truth(samples[held_out.rows[row]], model.classes, tuple(held_out.sizes[row].tolist()))
        if row in found
        else None
        for row in rows
    ]
    return Comparison(model, findings, truths)


def _as_the_detector_labels(model: Model, sample: Sample) -> Sample:
    """Whether images have one label or a set of them depends on whether their data has any good ones."""
    if sample.objects is None:
        return sample if model.multilabel else replace(sample, labels=sample.labels[:1])
    shown = tuple(sorted({each.label for each in sample.objects if not each.ignored}))
    if model.multilabel:
        return replace(sample, labels=shown)
    return replace(sample, labels=sample.labels[:1] if shown else (model.policy.good or "",))


def _check_scorable(model: Model, samples: Sequence[Sample]) -> None:
    """Unseen classes alone can be scored only as defects."""
    names = {name for sample in samples for name in sample.labels}
    if names and not names & set(model.classes) and model.good is None and not model.detects:
        raise DataError(
            f"No image has one of the model's classes ({examples(model.classes)}). Check their names."
        )
