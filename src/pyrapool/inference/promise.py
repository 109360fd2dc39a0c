"""The one rate of false rejects that a model promises, and what to say if another was asked for."""

import numpy as np

from pyrapool.data.messages import counted
from pyrapool.inference.model import Model
from pyrapool.validation.inspection import Inspection
from pyrapool.validation.thresholds import groups_needed


def parts_needed(inspection: Inspection, rate: float, of_defects: bool = False) -> tuple[int, int]:
    """Returns how many separate parts set a threshold, and how many `rate` takes with those set aside."""
    rows = inspection.setters(of_defects)
    aside = int(inspection.set_aside[rows].sum())
    return len(np.unique(inspection.rate_groups[rows])), groups_needed(rate / (1 + aside))


def threshold_caveat(model: Model) -> str | None:
    """Says so if a model gives no verdict, or if its held-out images do not support its rate, and why."""
    if not model.inspects or model.inspection is None:
        return model.why_no_verdict
    inspection, policy = model.inspection, model.policy
    of_defects = policy.missed_defects is not None and bool(inspection.setters(of_defects=False).any())
    rows = inspection.setters(of_defects)
    rate = policy.false_rejects if policy.missed_defects is None else policy.missed_defects
    count, least = parts_needed(inspection, rate, of_defects)
    part, error = ("defective part", "missed defects") if of_defects else ("good part", "false rejects")
    if policy.limits.threshold is None:
        return (
            f"No {part} could be held out, so there is no threshold, and every verdict is review. That takes "
            f"two or more separate {part}s: images of one group count as one."
        )
    errors = inspection.errors(of_defects, policy.limits.threshold)
    aside = int(inspection.set_aside[rows].sum())
    if errors.mean() <= rate or (count >= least and not aside):
        return None
    needed = f"takes {least:,} separate {part}s" if rate else "cannot be promised"
    return (
        f"Expect {errors.mean():.1%} {error}, from {counted(count, part)}"
        + f", of which {aside} stood out" * bool(aside)
        + "."
        + f" A rate of {100 * rate:g}% {error} {needed}." * (least > count)
    )
