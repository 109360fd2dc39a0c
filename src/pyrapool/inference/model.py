"""A trained model, and what it says of a sample."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from types import ModuleType
from typing import Any

import numpy as np

from pyrapool.core.errors import DataError, SettingsError
from pyrapool.core.evidence import Evidence
from pyrapool.core.predictor import Output, Predictor, Scores
from pyrapool.core.reasons import PASS, REASONS
from pyrapool.core.run import Run
from pyrapool.core.sample import Region, Sample
from pyrapool.core.source import Decoded
from pyrapool.data.appearance import appearance
from pyrapool.data.loading import load_decoded
from pyrapool.data.names import is_good
from pyrapool.features.intensity import IntensityRange
from pyrapool.inference.batches import examine_each
from pyrapool.inference.decision import Decision, decide
from pyrapool.inference.findings import ANOMALY, Finding, in_zones, measure
from pyrapool.inference.objects import confident, painted_out, sized
from pyrapool.inference.policy import Limits, Policy
from pyrapool.inference.prediction import Prediction
from pyrapool.inference.rough import EVEN, anomaly_detections
from pyrapool.inference.view import View
from pyrapool.validation.calibration import Calibration, confidences, probabilities
from pyrapool.validation.detection import DetectionValidation
from pyrapool.validation.detection_metrics import DetectionFigures
from pyrapool.validation.drift import DriftReference, observe
from pyrapool.validation.estimate import Validation
from pyrapool.validation.fusion import named_defect
from pyrapool.validation.inspection import Inspection
from pyrapool.validation.ledger import Ledger
from pyrapool.validation.novelty import ood_thresholds
from pyrapool.validation.outcomes import Outcomes


@dataclass(frozen=True, eq=False)
class Model:
    """All that prediction needs, and how it came to be.

    Attributes:
        values: the classes as a Python caller gave them, which may be numbers; `classes` are their names.
        view: how it reads each image.
        predictor: the fitted method, which gives raw scores.
        intensity: the range of the training images' pixel values.
        ledger: a row for each training image.
        unlabelled: a row, without labels, for each unlabelled image whose features the predictor keeps.
        needs_region: whether all of those were regions, so that it cannot classify a whole image.
        image_size: the width and height of the median training image, by area, if that is known.
        frames: the sizes of the training images, if they are few and each recurs, as from fixed cameras.
        drift: what recent images are compared with, if that is known.
        inspection: what turns its scores into a verdict, if it has a memory bank.
        detection: its minimum confidence and held-out figures, if it was trained to detect.
        made: the day on which it was trained or updated, in ISO 8601, if that is known.
        parent: the SHA-256 of the file that it is an update of, if any.
    """

    method: str
    settings: dict[str, Any]
    seed: int
    classes: tuple[str, ...]
    values: tuple[str | int | float | bool, ...]
    multilabel: bool
    view: View
    predictor: Predictor
    calibration: Calibration
    intensity: IntensityRange
    validation: Validation
    policy: Policy
    ledger: Ledger
    unlabelled: Ledger | None
    needs_region: bool
    image_size: tuple[int, int] | None
    drift: DriftReference | None
    inspection: Inspection | None
    detection: DetectionValidation | None
    frames: tuple[tuple[int, int], ...] = ()
    made: str | None = None
    parent: str | None = None

    def __post_init__(self) -> None:
        policy, detection, figures = self.policy, self.detection, self.detection_figures
        rates = policy.false_rejects, policy.missed_defects
        limits = Limits(
            self.inspection.threshold(*rates) if self.inspection else None,
            bool(figures and figures.recall),
            dict(zip(self.classes, detection.largest, strict=False)) if detection else {},
            self.frames,
        )
        object.__setattr__(self, "policy", replace(policy, limits=limits))

    @property
    def estimate(self) -> float | None:
        return self.validation.estimate

    @property
    def headline(self) -> float | None:
        """The estimate; for a detector its mAP at IoU 0.5, as its images may all have the same labels."""
        if self.detection is None:
            return self.estimate
        return None if self.detection.figures is None else self.detection.figures.map50

    @property
    def good(self) -> int | None:
        return None if self.policy.good is None else self.classes.index(self.policy.good)

    @property
    def no_good(self) -> bool:
        """Whether a class named good or ok is a plain one, as `--no-good` makes it."""
        return self.policy.good is None and any(map(is_good, self.classes))

    @property
    def classifies(self) -> bool:
        """Whether it has labels to choose among. A model of good parts alone has not."""
        return len(self.classes) + self.multilabel > 1

    @property
    def inspects(self) -> bool:
        """Whether it has a memory bank of its class of good parts."""
        return self.inspection is not None and self.inspection.fusion.good == self.good

    @property
    def detects(self) -> bool:
        """Whether it has learned to find objects, from boxes or masks."""
        return self.detection is not None

    @property
    def gives_verdicts(self) -> bool:
        """Whether it can pass or fail a part."""
        return self.inspects or self.detects

    @property
    def min_confidence(self) -> float:
        """The confidence from which a detection is a finding, for a model that `detects`."""
        assert self.detection is not None
        return self.detection.min_confidence

    @property
    def detection_figures(self) -> DetectionFigures | None:
        """Those of the held-out training images, if it detects and any could be held out."""
        return None if self.detection is None else self.detection.figures

    @property
    def why_no_verdict(self) -> str | None:
        """Why a model with a class of good parts gives no verdict, and how to get one; else `None`."""
        if self.gives_verdicts or self.policy.good is None:
            return None
        return (
            f"This model has no memory bank of the class '{self.policy.good}', so it gives no verdict, and a "
            "kind of defect that it has not seen may be labelled good. To get one, train again with the "
            "default method and that class as the good one."
        )

    @property
    def anomaly_level(self) -> float:
        """The value of the anomaly map at which a part fails; at least that of a typical good part."""
        return max(self.policy.limits.threshold or 0, 0)

    @property
    def unvalidated(self) -> list[str]:
        return [
            name for name, found in zip(self.classes, self.validation.per_class, strict=True) if found is None
        ]

    @cached_property
    def ood_thresholds(self) -> np.ndarray | None:
        """For each likeliest class, the out-of-distribution score at which novelty is 0, if it is known."""
        scores, outcomes = self.validation.ood_scores, self.validation.outcomes
        if self.inspection is not None:
            # A defect makes a part fail, and not unknown: only the foreign score counts, which has its own.
            return np.zeros(len(self.classes))
        if not len(scores):
            return None
        return ood_thresholds(
            scores, outcomes, len(self.classes), self.policy.false_alarms, self.validation.own_threshold
        )

    def novelty(self, ood_scores: Any, likeliest: Any, xp: ModuleType = np) -> Any:
        """Returns how far N out-of-distribution scores are above the thresholds of N likeliest classes."""
        if self.ood_thresholds is None:
            return xp.zeros_like(ood_scores)
        return ood_scores - xp.asarray(self.ood_thresholds.tolist())[likeliest]

    @property
    def review_below(self) -> float:
        """The confidence of a model that could not be validated means nothing, so none is enough."""
        uncalibrated = self.estimate is None and self.classifies
        return 2.0 if uncalibrated and self.policy.review_below else self.policy.review_below

    def held_out_outcomes(self) -> Outcomes:
        outcomes = self.validation.outcomes
        return replace(outcomes, unknown=self.novelty(self.validation.ood_scores, outcomes.predicted) > 0)

    def with_policy(self, **changes: Any) -> "Model":
        """Changes that are `None` are not made."""
        policy = replace(self.policy, **{name: value for name, value in changes.items() if value is not None})
        if changes.get("false_rejects") is not None:
            if changes.get("missed_defects") is not None:
                raise SettingsError("One threshold gives one rate. Give --false-rejects or --missed-defects.")
            policy = replace(policy, missed_defects=None)
        policy.check(self.classes, self.multilabel)
        if self.detects and policy.good != self.policy.good:
            raise SettingsError(
                "A detector's class of good parts is fixed by its training. Leave out --good."
            )
        changed = replace(self, policy=policy)
        if any(changes.get(name) is not None for name in ("false_rejects", "missed_defects")):
            policy.check_rates(changed.inspects, len(self.classes) > 1)
        return changed

    def predict(self, sample: Sample, run: Run) -> Prediction:
        return self.examine(sample, run)[0]

    def examine(self, sample: Sample, run: Run) -> tuple[Prediction, Output]:
        """Returns the prediction, and the predictor's output behind it."""
        image, region = load_decoded(self.view(sample))
        output = self.predictor.infer(replace(sample, source=image.pixels, hidden=None), run)
        return self.judge(sample, output, image, region, run), output

    def dry_run(self, run: Run) -> Output:
        """Returns what the predictor's `dry_run` makes of a tiny image."""
        pixels = np.linspace(*self.intensity.shades, 64, dtype=np.float32).reshape(8, 8)
        return self.predictor.dry_run(Sample(pixels), run)

    def calibrate(self, scores: Scores, distrusted: Any, xp: ModuleType = np) -> tuple[Any, Any, Any]:
        """Turns the raw scores of one sample into K logits, K probabilities and its novelty.

        Args:
            scores: from the predictor.
            distrusted: whether they mean nothing, as outside the intensity range. The logits then keep
                their order but none of their certainty, and the sample is unknown. So it is if it is foreign.
            xp: `numpy` or `torch`. The ONNX graph is traced from this very code.
        """
        logits = self.calibration.logits(scores.classes, xp)
        if self.inspection is not None:
            logits = self.inspection.fusion.favour_good(logits, self.inspection.fusion(scores, xp), xp)
        ood = scores.ood if self.inspection is None else scores.foreign
        novelty, logits = self.novelty(ood, logits.argmax(1), xp)[0], logits[0]
        distrusted = distrusted if scores.foreign is None else distrusted | (scores.foreign[0] > 0)
        most_logit, least_novelty = self.calibration.distrusted
        logits = xp.where(distrusted, most_logit * logits / (1 + abs(logits).max()), logits)
        novelty = xp.where(distrusted, novelty.clip(0) + least_novelty, novelty)
        return logits, probabilities(logits, self.multilabel, xp), novelty

    def evidence(
        self, scores: Scores, chances: Any, novelty: Any, distrusted: Any, frame: Any, xp: ModuleType = np
    ) -> Evidence:
        """Returns the evidence of one sample, short of a detector's objects, if the model `gives_verdicts`.

        Args:
            scores, distrusted, xp: as `calibrate` takes them.
            chances, novelty: as it gives them.
            frame: as `Evidence` has it.
        """
        if not self.inspects or self.inspection is None:
            return Evidence(
                obstacle=xp.where(distrusted, REASONS.index("unknown"), 0), novel=novelty > 0, frame=frame
            )
        obstacle = xp.where(novelty > 0, REASONS.index("unknown"), 0)
        return Evidence(
            self.inspection.fusion(scores, xp)[0],
            scores.cause[0],
            0.0 if self.detects else named_defect(chances, self.inspection.fusion.good, xp),
            xp.where(scores.obstacle[0] > 0, scores.obstacle[0], obstacle),
            frame=frame,
        )

    def judge(self, sample: Sample, output: Output, image: Decoded, region: Region, run: Run) -> Prediction:
        """Turns the predictor's output for a sample, which is `region` of `image`, into a prediction."""
        scores, pixels, has_more_pages = output.scores, region.cut(image.pixels), image.has_more_pages
        if not np.isfinite(scores.classes).all():
            raise DataError(
                f"{sample}: its pixel values are too large to score. Scale it like the training images."
            )
        lacks_region = self.needs_region and sample.region is None
        distrusted = lacks_region or self.intensity.distrusts(float(pixels.min()), float(pixels.max()))
        logits, chances, novelty = self.calibrate(scores, distrusted)
        confidence, novelty = float(confidences(chances, self.multilabel)), float(novelty)
        found = np.flatnonzero(logits > 0) if self.multilabel else [logits.argmax()]
        is_unsure = self.review_below > 0 and (novelty > 0 or confidence < self.review_below)
        prediction = Prediction(
            labels=tuple(self.classes[index] for index in found),
            confidence=confidence,
            unknown=novelty > 0,
            novelty=novelty,
            review=has_more_pages or is_unsure,
            logits=logits,
            probabilities=chances,
            has_more_pages=has_more_pages,
            shrunk=self.predictor.shrinks(region.width, region.height),
            lacks_region=lacks_region,
            observation=observe(appearance(pixels), scores, self.multilabel),
            nearest_good=output.nearest_good,
            shades=self.intensity.shades,
        )
        if not self.gives_verdicts:
            return prediction
        evidence = self.evidence(scores, chances, novelty, distrusted, None if sample.region else region[2:])
        if has_more_pages:
            evidence = replace(evidence, obstacle=REASONS.index("unreadable"))
        findings: list[Finding] = []
        if self.detects:
            evidence, findings = self._with_objects(evidence, output, image.pixels, region, run)
        decision = decide(evidence, self.policy)
        findings = [
            replace(each, excused=excused) for each, excused in zip(findings, decision.excused, strict=True)
        ]
        prediction = self._decided(replace(prediction, evidence=evidence), decision, findings)
        if decision.is_unexplained:
            findings += self.rough_findings(prediction, output, region)
        findings.sort(key=lambda each: -each.confidence)
        return replace(prediction, findings=in_zones(findings, output.zones))

    def chances_under(self, decision: Decision, chances: Any) -> Any:
        """Returns the K probabilities to report. If good is the only class, a part that is stopped has 0."""
        return chances if self.classifies else chances * (decision.verdict_code == PASS)

    def rough_findings(
        self, prediction: Prediction, output: Output, region: Region, min_confidence: float = EVEN
    ) -> list[Finding]:
        """Returns the patches of any anomaly map. A part that fails has at least one of `EVEN` confidence."""
        if output.anomaly_map is None or prediction.defect_score is None:
            return []
        found = anomaly_detections(
            output.anomaly_map, region, self.anomaly_level, prediction.defect_score, min_confidence
        )
        if not self.detects and (index := int(prediction.logits.argmax())) != self.good:
            found = [replace(each, label=index) for each in found]
        return [measure(each, self.classes, self.policy.mm_per_pixel, rough=True) for each in found]

    def _with_objects(
        self, evidence: Evidence, output: Output, pixels: np.ndarray, region: Region, run: Run
    ) -> tuple[Evidence, list[Finding]]:
        """Adds a detector's findings to the evidence, and returns them too."""
        candidates, least = output.detections or (), self.min_confidence
        findings, near_miss = confident(candidates, least, self.classes, self.policy.mm_per_pixel)
        seen = set(compress(self.classes, output.scores.classes[0] > 0)) - {each.label for each in findings}
        evidence = replace(
            evidence, objects=sized(findings, region, least), near_miss=near_miss, hidden=tuple(sorted(seen))
        )
        # The second look takes as long as the first, so it is left out where it could not change the verdict.
        if findings and self.inspects and decide(evidence, self.policy).is_unexplained:
            rest = Sample(painted_out(pixels, findings), region)
            evidence = replace(evidence, unexplained=self.predictor.anomaly(rest, run))
        return evidence, findings

    def _decided(self, prediction: Prediction, decision: Decision, findings: list[Finding]) -> Prediction:
        """Gives a prediction its verdict, and a label that agrees with that."""
        labels, confidence, chances = prediction.labels, prediction.confidence, prediction.probabilities
        if (good := self.policy.good) is not None and decision.verdict_code == PASS:
            labels, confidence = (good,), float(chances[self.classes.index(good)])
        elif labels == (good,):
            counted = [each for each in findings if not each.excused]
            best = max(counted, key=lambda each: each.confidence, default=None)
            labels, confidence = ((best.label,), best.confidence) if best else ((ANOMALY,), 0.0)
        is_unsure = prediction.review or (self.review_below > 0 and confidence < self.review_below)
        return replace(
            prediction,
            labels=labels,
            confidence=confidence,
            probabilities=self.chances_under(decision, chances),
            # A part that passes needs nobody, however unsure the kind of a defect would have been.
            review=decision.verdict == "review" or (decision.verdict == "fail" and is_unsure),
            defect_score=float(decision.score),
            verdict=decision.verdict,
            reason=decision.reason,
        )

    def predict_each(self, samples: Collection[Sample], run: Run) -> Iterator[Prediction | DataError]:
        """In order, as they are ready. A sample that cannot be read gives its error, and stops no other."""
        if self.why_no_verdict:
            run.progress.inform(self.why_no_verdict)
        for result in examine_each(self, samples, run, _predicted, "Classifying"):
            yield result if isinstance(result, DataError) else result[0]

    def describe(self) -> dict[str, Any]:
        """A summary in plain JSON values."""
        weights = {
            f"{name} kernel weight": round(w, 3) for name, w in self.predictor.kernel_weights().items()
        }
        return {
            "method": self.method,
            "classes": list(self.classes),
            "multilabel": self.multilabel,
            "estimate": self.headline,
            "interval": None if self.detects else self.validation.interval,
            "per_class": dict(zip(self.classes, self.validation.per_class, strict=True)),
            "made": self.made,
            "parent": self.parent,
            **self.policy.choices(),
            "mm_per_pixel": self.policy.mm_per_pixel,
            "rules": [
                vars(rule) | {"max_size": rule.max_size and str(rule.max_size)} for rule in self.policy.rules
            ],
            "gives_verdicts": self.gives_verdicts,
            "samples": len(self.ledger.signs),
            "counts": dict(zip(self.classes, (self.ledger.signs > 0).sum(axis=0).tolist(), strict=True)),
            "seed": self.seed,
            "image_size": self.image_size,
            **self.view.planes._asdict(),
            "ignored_share": 0.0 if self.view.hidden is None else float(self.view.hidden.mean()),
            "settings": self.settings,
            "learned": self.predictor.describe() | weights,
        }


def _predicted(model: Model, sample: Sample, run: Run) -> tuple[Prediction, None]:
    return model.predict(sample, run), None
