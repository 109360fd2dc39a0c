"""Whether one part is accepted: how the memory bank, the findings and the rules make its verdict."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress
from typing import TYPE_CHECKING, NamedTuple

from pyrapool.core.detection import finding_score
from pyrapool.core.predictor import Output
from pyrapool.core.reasons import REVIEW, VERDICTS
from pyrapool.core.sample import Region
from pyrapool.inference.findings import Finding, measure
from pyrapool.inference.rough import anomaly_detections
from pyrapool.inference.rules import apply_rules, without_excused
from pyrapool.inference.verdicts import verdict_codes

if TYPE_CHECKING:
    from pyrapool.inference.model import Model


class Decision(NamedTuple):
    """A part's verdict, and what it rests on. Each is `None` if the model gives no such thing."""

    verdict: str | None
    defect_score: float | None
    findings: tuple[Finding, ...] | None


def decide(
    model: Model, output: Output, region: Region, unknown: bool, distrusted: bool, partly_read: bool
) -> Decision:
    """Decides on one image.

    Args:
        model: of any kind.
        output: its predictor's, for `region`.
        region: of the image.
        unknown: whether the image is unlike the training images.
        distrusted: whether its scores mean nothing, as outside the intensity range.
        partly_read: whether its file has pages that were not read.
    """
    defect_score, findings, unjudged = None, None, partly_read or unknown
    if model.inspects:
        score, code = model.inspect(output.scores, unjudged)
        defect_score, unjudged = float(score), code == REVIEW
    if model.detects:
        findings, defect_score = judge_findings(model, output, region, defect_score)
        if not model.inspects and defect_score > 0:
            # Without a memory bank, the defect itself may be what makes the image unknown.
            unjudged = partly_read or distrusted
        elif not model.inspects and not (model.detection_figures and model.detection_figures.recall):
            unjudged = True  # Nothing shows that this detector would have found a defect.
    verdict = None if defect_score is None else VERDICTS[verdict_codes(defect_score, unjudged)]
    return Decision(verdict, defect_score, findings)


def judge_findings(
    model: Model, output: Output, region: Region, bank_score: float | None
) -> tuple[tuple[Finding, ...], float]:
    """Returns an image's findings and its defect score, which is above 0 if any of them is not excused.

    Args:
        model: one that `detects`.
        output: its predictor's, for `region`.
        region: of the image.
        bank_score: the defect score from the memory bank and the class head, if there is a bank. What an
            excused finding adds to it is left out. If it alone fails the part, the anomalies are findings.
    """
    candidates, least, scale = output.detections or (), model.min_confidence, model.policy.mm_per_pixel
    named = [measure(each, model.classes, scale) for each in candidates if each.confidence >= least]
    rules = () if _may_hide_a_class(model, output, named) else model.policy.rules
    findings = apply_rules(named, rules, region)
    counted = [each.confidence for each in findings if not each.excused]
    weak = [each.confidence for each in candidates if each.confidence < least]
    score = finding_score(max(counted or weak or [0]), least)
    if bank_score is None:
        return tuple(findings), score

    anomalies = output.anomaly_maps
    if len(counted) < len(findings):
        anomalies = tuple(without_excused(each, findings, region) for each in anomalies)
        bank_score = min(bank_score, max(map(model.anomaly_defect_score, anomalies)))
    if bank_score > 0 and not counted:
        unnamed = anomaly_detections(anomalies, region, model.anomaly_scale, bank_score)
        findings += [measure(each, model.classes, scale, rough=True) for each in unnamed]
    return tuple(sorted(findings, key=lambda each: -each.confidence)), max(score, bank_score)


def _may_hide_a_class(model: Model, output: Output, findings: Sequence[Finding]) -> bool:
    """Tells whether the detector sees a class that no finding has, and that the rules limit.

    Defects that touch are one mask with one label, so a crack could pass as part of an allowed stain.
    """
    unlimited = {rule.label for rule in model.policy.rules if rule.max_count is None}
    seen = set(compress(model.classes, output.scores.classes[0] > 0))
    return bool(seen - unlimited - {each.label for each in findings})
