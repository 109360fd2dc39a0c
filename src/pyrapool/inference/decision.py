"""The one place where a verdict is made. Commands, reports, the station and the ONNX graph all call it."""

from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from pyrapool.core.evidence import DEFECT, Evidence
from pyrapool.core.reasons import FAIL, PASS, REASONS, REVIEW, VERDICTS
from pyrapool.inference.policy import Policy

# A part that would pass goes to a person if it is named as a defect with this probability.
SURELY_NAMED = 0.8
# A frame may be off the training frames' size by this share.
FRAME_TOLERANCE = 0.02


class Decision(NamedTuple):
    """A part's verdict, and why.

    Attributes:
        verdict_code, reason_code: indices into `VERDICTS` and `REASONS`.
        score: the defect score. A part fails above 0.
        excused: for each of the evidence's objects, whether the rules let it pass.
    """

    verdict_code: Any
    reason_code: Any
    score: Any
    excused: tuple[bool, ...]

    @property
    def verdict(self) -> str:
        """The verdict as a word."""
        return VERDICTS[self.verdict_code]

    @property
    def reason(self) -> str:
        """The reason as a word, which is empty for a pass."""
        return REASONS[self.reason_code]

    @property
    def is_unexplained(self) -> bool:
        """Whether the score is over the limit although no finding counts against the part."""
        return self.score > 0 and all(self.excused)


def decide(evidence: Evidence, policy: Policy, xp: ModuleType = np) -> Decision:
    """Decides on one part. More evidence of a defect never makes it pass, and nor does a stricter policy.

    Args:
        evidence: from a model that gives verdicts.
        policy: that model's.
        xp: `numpy` or `torch`. The ONNX graph is traced from this very code.
    """
    limits, cause, scores = policy.limits, evidence.cause, []
    excused = policy.excused(evidence.objects, evidence.hidden)
    counted = [each for each, is_excused in zip(evidence.objects, excused, strict=True) if not is_excused]
    if (anomaly := evidence.anomaly) is not None:
        # An excused finding accounts for its own pixels, and for nothing round them.
        if evidence.unexplained is not None and not counted:
            anomaly = min(anomaly, evidence.unexplained)
        scores.append(anomaly - (limits.threshold or 0))
    if evidence.near_miss is not None:
        scores.append(max([evidence.near_miss, *(each.score for each in counted)]))
    if counted:
        allowed = {rule.label for rule in policy.rules if rule.allows_any}
        cause = REASONS.index("rule") if {each.label for each in counted} <= allowed else DEFECT
    score = xp.maximum(scores[0], scores[-1])

    def first(*cases: tuple[Any, Any]) -> Any:
        """The code of the first of these cases that holds, or 0."""
        code = 0
        for holds, reason in reversed(cases):
            code = xp.where(
                xp.asarray(holds), REASONS.index(reason) if isinstance(reason, str) else reason, code
            )
        return code

    too_small, other_size = _frame_differs(evidence.frame, limits.frames)
    obstacle = first(
        (too_small | other_size & policy.measures_sizes, "frame-size"),
        (evidence.obstacle > 0, evidence.obstacle),
        (evidence.anomaly is not None and limits.threshold is None, "unvalidated"),
    )
    # These stop only a part that would otherwise pass.
    doubt = first(
        (evidence.novel, "unknown"),
        (evidence.named >= SURELY_NAMED, DEFECT),
        (evidence.anomaly is None and not limits.finds_defects, "unvalidated"),
    )
    # A score that is not a number does not pass.
    verdict = xp.where(obstacle > 0, REVIEW, xp.where(score <= 0, xp.where(doubt > 0, REVIEW, PASS), FAIL))
    return Decision(
        verdict, xp.where(obstacle > 0, obstacle, xp.where(score <= 0, doubt, cause)), score, excused
    )


def _frame_differs(frame: Any, frames: tuple[tuple[int, int], ...]) -> tuple[Any, Any]:
    """Whether a frame could hold none of `frames`, either way up; and whether it is not the size of any."""
    if frame is None or not frames:
        return False, False
    too_small = other_size = True
    for width, height in (*frames, *(each[::-1] for each in frames)):
        across, down = frame[0] / width - 1, frame[1] / height - 1
        too_small = too_small & ((across < -FRAME_TOLERANCE) | (down < -FRAME_TOLERANCE))
        other_size = other_size & ((abs(across) > FRAME_TOLERANCE) | (abs(down) > FRAME_TOLERANCE))
    return too_small, other_size
