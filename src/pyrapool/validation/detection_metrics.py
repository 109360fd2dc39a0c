"""How well detections agree with annotations: matching and average precision by COCO's rules, and mask IoU.

Unlike COCO's, these figures take every detection of an image into account, and not only its first hundred.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pyrapool.core.boxes import box_areas, box_iou, intersections, overlapping_pairs
from pyrapool.core.detection import Detection, GroundTruth, boxes_of

# What `match` gives in place of the index of a true object.
FALSE, IGNORED = -1, -2
IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
RECALL_POINTS = np.linspace(0, 1, 101)


@dataclass(frozen=True, eq=False)
class DetectionFigures:
    """The figures of some images. One that cannot be computed, for lack of such images, is `None`.

    Attributes:
        images, objects: how many there are.
        map50, map50_95: the mean average precision of boxes, at IoU 0.5 and averaged over 0.5 to 0.95.
        per_class: each class's average precision at IoU 0.5.
        recall: the share of objects that a finding of their class matches at IoU 0.5. Findings are the
            detections that reach the minimum confidence.
        false_per_image: the mean number of findings that match no object.
        mask_iou: of all findings with all objects, whatever their class; the mean over images with masks.
        good_with_findings: the share of images without objects that have a finding.
    """

    images: int
    objects: int
    map50: float | None
    map50_95: float | None
    per_class: tuple[float | None, ...]
    recall: float | None
    false_per_image: float
    mask_iou: float | None
    good_with_findings: float | None


def match(found: Sequence[Detection], truth: GroundTruth, min_iou: float = 0.5) -> np.ndarray:
    """Pairs the detections of one image with its objects, by their boxes.

    The most confident comes first, and takes the free object of its class that it overlaps best.

    Returns:
        For each detection, the index of its object; `IGNORED` if it has none and at least `min_iou` of it
        lies in an ignored place of its class; or else `FALSE`.
    """
    return match_at(found, truth, [min_iou])[0]


def match_at(found: Sequence[Detection], truth: GroundTruth, min_ious: Sequence[float]) -> np.ndarray:
    """Does what `match` does at T thresholds, and returns T x detections."""
    boxes, confidences = boxes_of(found), np.array([each.confidence for each in found])
    rows, columns = _pairs_of_one_class(found, truth.objects)
    overlaps = box_iou(boxes[rows], boxes_of(truth.objects)[columns])
    order = np.lexsort((-columns, -overlaps, rows, -confidences[rows]))
    inside, places = _pairs_of_one_class(found, truth.ignored)
    shares = intersections(boxes[inside], boxes_of(truth.ignored)[places]) / box_areas(boxes[inside])
    matches = np.full((len(min_ious), len(found)), FALSE)
    for matched, min_iou in zip(matches, min_ious, strict=True):
        matched[inside[shares >= min_iou]], taken = IGNORED, set()
        eligible = order[overlaps[order] >= min_iou]
        for row, column in zip(rows[eligible].tolist(), columns[eligible].tolist(), strict=True):
            if matched[row] < 0 and column not in taken:
                matched[row] = column
                taken.add(column)
    return matches


def average_precision(confidences: np.ndarray, matches: np.ndarray, objects: int) -> float:
    """Returns the interpolated precision, averaged over 101 recalls, of N detections of so many objects."""
    counted = matches != IGNORED
    hits = np.cumsum(matches[counted][np.argsort(-confidences[counted], kind="stable")] >= 0)
    precision = np.maximum.accumulate((hits / np.arange(1, len(hits) + 1))[::-1])[::-1]
    return float(np.append(precision, 0)[np.searchsorted(hits / objects, RECALL_POINTS)].mean())


def mask_iou(found: Sequence[Detection], objects: Sequence[Detection]) -> float:
    """Returns the IoU of the pixels that the two sets cover. One without a mask covers its box."""
    everything = [*found, *objects]
    corners = boxes_of(everything).round().astype(int)
    if not len(corners):
        return 1.0
    corners -= np.tile(corners[:, :2].min(axis=0), 2)
    covered = np.zeros((2, *corners[:, :1:-1].max(axis=0)), bool)
    for number, (each, (left, top, right, bottom)) in enumerate(zip(everything, corners, strict=True)):
        part = covered[int(number >= len(found)), top:bottom, left:right]
        part |= True if each.mask is None else each.mask
    both, either = covered[0] & covered[1], covered[0] | covered[1]
    return int(np.count_nonzero(both)) / max(int(np.count_nonzero(either)), 1)


def detection_figures(
    found: Sequence[Sequence[Detection]], truths: Sequence[GroundTruth], classes: int, min_confidence: float
) -> DetectionFigures:
    """Scores the detections of one or more images.

    Args:
        found: each image's detections, down to the least confident, as average precision needs.
        truths: what was marked on each.
        classes: how many the model has.
        min_confidence: from which a detection is a finding.
    """
    pairs = list(zip(found, truths, strict=True))
    matches = np.hstack([match_at(*pair, IOU_THRESHOLDS.tolist()) for pair in pairs])
    confidences = np.array([each.confidence for image in found for each in image])
    labels = _labels([each for image in found for each in image])
    true_labels = _labels([each for truth in truths for each in truth.objects])
    table = {
        label: [
            average_precision(confidences[labels == label], row[labels == label], count) for row in matches
        ]
        for label in range(classes)
        if (count := int((true_labels == label).sum()))
    }
    reported = matches[0, confidences >= min_confidence]
    findings = [
        ([each for each in image if each.confidence >= min_confidence], truth) for image, truth in pairs
    ]
    masked = [pair for pair in findings if any(each.mask is not None for each in pair[1].objects)]
    return DetectionFigures(
        images=len(pairs),
        objects=len(true_labels),
        map50=_mean([row[0] for row in table.values()]),
        map50_95=_mean([sum(row) / len(row) for row in table.values()]),
        per_class=tuple(table[label][0] if label in table else None for label in range(classes)),
        recall=float((reported >= 0).sum() / len(true_labels)) if len(true_labels) else None,
        false_per_image=float((reported == FALSE).sum() / len(pairs)),
        mask_iou=_mean([mask_iou(image, truth.objects) for image, truth in masked]),
        good_with_findings=_mean([bool(image) for image, truth in findings if not any(truth)]),
    )


def _pairs_of_one_class(first: Sequence[Detection], second: Sequence[Detection]) -> tuple[np.ndarray, ...]:
    rows, columns = overlapping_pairs(boxes_of(first), boxes_of(second))
    alike = _labels(first)[rows] == _labels(second)[columns]
    return rows[alike], columns[alike]


def _labels(detections: Sequence[Detection]) -> np.ndarray:
    return np.array([-1 if each.label is None else each.label for each in detections], int)


def _mean(values: Sequence[float]) -> float | None:
    return float(np.mean(values)) if len(values) else None
