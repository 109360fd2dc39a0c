"""What training learns of a detector from held-out images: its figures, and the minimum confidence."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
from scipy.special import expit, logit

from pyrapool.core.detection import Detection, GroundTruth
from pyrapool.validation.detection_metrics import FALSE, DetectionFigures, detection_figures, match

# Where no image with objects could be held out.
USUAL_CONFIDENCE = 0.3
# A detection that overlaps an object this much has shown it to the inspector, even if its outline is rough.
ROUGH_IOU = 0.25
# The share of held-out good images that may have a finding. Each is scored by one head, and the mean of the
# heads, which is the detector, has less than half as many false findings as one of them.
GOOD_WITH_FINDINGS = 0.1


@dataclass(frozen=True, eq=False)
class DetectionValidation:
    """What a model that was trained to detect knows of itself.

    Attributes:
        min_confidence: the default, from which a detection is a finding.
        has_masks: whether it learned from masks or polygons, and so gives masks.
        figures: of the training images, each by a head that did not learn from it; `None` if no image with
            objects could be held out. No image has helped to choose the minimum confidence that it is scored
            at.
        largest: the greatest length and area, in pixels, of each class's objects in training, if known.
    """

    min_confidence: float
    has_masks: bool
    figures: DetectionFigures | None
    largest: tuple[tuple[float, float], ...] = ()


def validate_detections(
    found: Sequence[Sequence[Detection]],
    truths: Sequence[GroundTruth],
    folds: np.ndarray,
    classes: int,
    has_masks: bool,
) -> tuple[DetectionValidation, list[list[Detection]]]:
    """Chooses the minimum confidence from the detections of held-out images, and scores them.

    Each of their `folds` is scored at the minimum confidence that the other folds would choose.

    Returns:
        The validation; and the detections, with their log odds moved so that each fold's minimum is the
        model's.
    """

    def compared(objects: Sequence[Detection]) -> tuple[Detection, ...]:
        # A mask's confidence is that there is an object, so one of the wrong class has still been found.
        return tuple(replace(each, label=0) if has_masks else each for each in objects)

    def chosen(rows: np.ndarray) -> float:
        own = [GroundTruth(*map(compared, truth)) for truth in compress(truths, rows)]
        if not any(truth.objects for truth in own):
            return USUAL_CONFIDENCE
        return choose_min_confidence(list(map(compared, compress(found, rows))), own)

    least = chosen(np.ones(len(folds), bool))
    shifts = {fold: logit(least) - logit(chosen(folds != fold)) for fold in set(folds.tolist())}
    moved = [
        [replace(each, confidence=float(expit(logit(each.confidence) + shifts[fold]))) for each in image]
        for image, fold in zip(found, folds.tolist(), strict=True)
    ]
    if not any(truth.objects for truth in truths):
        return DetectionValidation(least, has_masks, None), moved
    ranked, judged = (detection_figures(each, truths, classes, least) for each in (found, moved))
    figures = replace(judged, map50=ranked.map50, map50_95=ranked.map50_95, per_class=ranked.per_class)
    return DetectionValidation(least, has_masks, figures), moved


def choose_min_confidence(found: Sequence[Sequence[Detection]], truths: Sequence[GroundTruth]) -> float:
    """Returns the confidence that gives the best F score while few good images have a finding.

    Of thresholds that are nearly as good, it is the middle one, which leaves a margin on both sides.
    """
    # A crack may be found in pieces. One of them matches it, and the others are no false findings.
    lenient = [
        t._replace(ignored=(*t.ignored, *(each for each in t.objects if each.mask is not None)))
        for t in truths
    ]
    matches = np.concatenate([match(*pair, ROUGH_IOU) for pair in zip(found, lenient, strict=True)])
    confidences = np.array([each.confidence for image in found for each in image])
    thresholds = np.linspace(0.05, 0.95, 91)
    hits, false = (
        (confidences[side] >= thresholds[:, None]).sum(axis=1) for side in (matches >= 0, matches == FALSE)
    )
    good = [
        max([0, *(each.confidence for each in image)])
        for image, t in zip(found, truths, strict=True)
        if not any(t)
    ]
    # Where good images guard against false findings, a miss weighs four times as much as one: the F2 score.
    weight = 4 if good else 1
    scores = hits / (hits + false + weight * sum(len(truth.objects) for truth in truths))
    allowed = (np.array(good) >= thresholds[:, None]).sum(axis=1) <= GOOD_WITH_FINDINGS * len(good)
    # A threshold that loses most objects is worse than a few false rejects, as from a mislabelled image.
    if scores[allowed].max(initial=0) > scores.max() / 2:
        thresholds, scores = thresholds[allowed], scores[allowed]
    return float(np.median(thresholds[scores >= 0.98 * scores.max()]).round(2))
