"""A trained model, and what it says of a sample."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from types import ModuleType
from typing import Any

import numpy as np

from pyrapool.core.errors import DataError, SettingsError
from pyrapool.core.predictor import Output, Predictor, Scores
from pyrapool.core.run import Run
from pyrapool.core.sample import Decoded, Region, Sample
from pyrapool.data.appearance import appearance
from pyrapool.data.loading import load_decoded
from pyrapool.data.names import is_good
from pyrapool.features.intensity import IntensityRange
from pyrapool.inference.acceptance import decide
from pyrapool.inference.batches import examine_each
from pyrapool.inference.policy import Policy
from pyrapool.inference.prediction import Prediction
from pyrapool.inference.verdicts import verdict_codes
from pyrapool.inference.view import View
from pyrapool.validation.calibration import Calibration, confidences, probabilities
from pyrapool.validation.detection import DetectionValidation
from pyrapool.validation.detection_metrics import DetectionFigures
from pyrapool.validation.drift import DriftReference, observe
from pyrapool.validation.estimate import Validation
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
        image_size: the width and height of the median training image, by area; `None` in format 1.
        drift: what recent images are compared with; `None` in format 1.
        inspection: what turns its scores into a verdict, if it has a memory bank.
        detection: its minimum confidence and held-out figures, if it was trained to detect.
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

    @cached_property
    def defect_threshold(self) -> float | None:
        """The evidence at which the defect score is 0; `None` if no image could be held out to set it."""
        rates = self.policy.false_rejects, self.policy.missed_defects
        return None if self.inspection is None else self.inspection.threshold(*rates)

    @property
    def anomaly_level(self) -> float:
        """The anomaly score at which a part fails, for a model that `inspects`; at least a typical one."""
        assert self.inspection is not None
        centre, deviation = self.inspection.fusion.anomaly
        return centre + deviation * max(self.defect_threshold or 0, 0)

    @property
    def anomaly_scale(self) -> tuple[float, float]:
        """The `anomaly_level`, and the deviation of good parts' anomaly scores."""
        assert self.inspection is not None
        return self.anomaly_level, self.inspection.fusion.anomaly[1]

    def anomaly_defect_score(self, anomaly_map: np.ndarray) -> float:
        """Returns the defect score that an anomaly map gives on its own, for a model that `inspects`."""
        assert self.inspection is not None
        centre, deviation = self.inspection.fusion.anomaly
        return (self.predictor.anomaly_score(anomaly_map) - centre) / deviation - (self.defect_threshold or 0)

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
        return self.judge(sample, output, image, region), output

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

    def inspect(self, scores: Scores, unjudged: Any, xp: ModuleType = np) -> tuple[Any, Any]:
        """Turns the raw scores of one sample into its defect score, and its verdict's index in `VERDICTS`.

        Args:
            scores: from the predictor of a model that `inspects`.
            unjudged: whether the sample is unknown or partly read.
            xp: `numpy` or `torch`.
        """
        assert self.inspection is not None
        defect_score = self.inspection.fusion(scores, xp)[0] - (self.defect_threshold or 0)
        return defect_score, verdict_codes(defect_score, unjudged | (self.defect_threshold is None), xp)

    def judge(self, sample: Sample, output: Output, image: Decoded, region: Region) -> Prediction:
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
        review = has_more_pages or (self.review_below > 0 and (novelty > 0 or confidence < self.review_below))
        verdict, defect_score, findings = decide(
            self, output, region, novelty > 0, distrusted, has_more_pages
        )
        if verdict is not None:
            # A part that passes needs nobody, however unsure the kind of a defect would have been.
            review = verdict == "review" or (verdict == "fail" and review)
            if not self.classifies and self.good is not None and verdict != "pass":
                confidence = 0.0  # The only class has all the probability, whatever the image shows.
        chosen = np.flatnonzero(logits > 0) if self.multilabel else [logits.argmax()]
        return Prediction(
            labels=tuple(self.classes[index] for index in chosen),
            confidence=confidence,
            unknown=novelty > 0,
            novelty=novelty,
            review=review,
            logits=logits,
            probabilities=chances,
            has_more_pages=has_more_pages,
            shrunk=self.predictor.shrinks(region.width, region.height),
            lacks_region=lacks_region,
            defect_score=defect_score,
            verdict=verdict,
            observation=observe(appearance(pixels), scores, self.multilabel),
            findings=findings,
        )

    def predict_each(self, samples: Collection[Sample], run: Run) -> Iterator[Prediction | DataError]:
        """In order, as they are ready. A sample that cannot be read gives its error, and stops no other."""
        for result in examine_each(self, samples, run, _predicted, "Classifying"):
            yield result if isinstance(result, DataError) else result[0]

    def describe(self) -> dict[str, Any]:
        """A summary in plain JSON values."""
        table = self.held_out_outcomes().table(self.policy.review_below, self.good)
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
            **vars(self.policy),
            "rules": [vars(rule) for rule in self.policy.rules],
            "gives_verdicts": self.gives_verdicts,
            "review": [row._asdict() for row in table],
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
