"""Pass, fail or review: the one rule, and what to tell the user about its threshold."""

from __future__ import annotations

from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from pyrapool.core.reasons import FAIL, PASS, REVIEW
from pyrapool.data.messages import counted
from pyrapool.validation.thresholds import groups_needed

if TYPE_CHECKING:
    from pyrapool.inference.model import Model


def verdict_codes(defect_scores: Any, unjudged: Any, xp: ModuleType = np) -> Any:
    """Returns indices into `VERDICTS`. Only a score that is known to be at most 0 passes.

    Args:
        defect_scores: of any shape.
        unjudged: marks the images that cannot be judged, whatever their scores.
        xp: `numpy` or `torch`.
    """
    return xp.where(unjudged, REVIEW, xp.where(defect_scores <= 0, PASS, FAIL))


def why_no_verdict(model: Model) -> str | None:
    """Says why a model with a class of good parts gives no verdict, and how to get one; else `None`."""
    if model.gives_verdicts or model.policy.good is None:
        return None
    return (
        f"This model has no memory bank of the class '{model.policy.good}', so it gives no verdict, and a "
        "kind of defect that it has not seen may be labelled good. To get one, train again with the default "
        "method and that class as --good."
    )


def threshold_caveat(model: Model) -> str | None:
    """Says so if too few images were held out to support the model's rate, and how many would."""
    if not model.inspects or model.inspection is None:
        return None
    inspection, policy = model.inspection, model.policy
    of_defects = policy.missed_defects is not None and bool(inspection.setters(of_defects=False).any())
    count = len(np.unique(inspection.groups[inspection.setters(of_defects)]))
    rate = policy.false_rejects if policy.missed_defects is None else policy.missed_defects
    part, error = ("defective part", "missed defects") if of_defects else ("good part", "false rejects")
    if not count:
        return (
            f"No {part} could be held out, so there is no threshold, and every verdict is review. That takes "
            f"two or more separate {part}s: copies and images of one group count as one."
        )
    if count >= groups_needed(rate):
        return None
    needed = f"takes {groups_needed(rate):,} separate {part}s" if rate else "cannot be promised"
    return (
        f"A rate of {100 * rate:g}% {error} {needed}. With {counted(count, part)}, the threshold is at the "
        f"worst held-out score, and about {1 / (count + 1):.0%} are to be expected."
    )
