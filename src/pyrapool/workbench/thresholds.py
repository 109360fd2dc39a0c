"""The positions of the threshold that the page offers, each with what it does to the held-out images."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from pyrapool.core.reasons import PASS, REVIEW
from pyrapool.inference.model import Model
from pyrapool.inference.promise import parts_needed, threshold_caveat
from pyrapool.report.assessment import Assessment
from pyrapool.report.decisions import Decisions, offered_thresholds
from pyrapool.report.wording import Headline, describe_threshold, headlines
from pyrapool.validation.metrics import percent

RATES = (0.001, 0.002, 0.005, *(step / 100 for step in range(1, 51)))
# The page says how many more good parts these rates of false rejects take.
ROUND_RATES = (0.1, 0.05, 0.03, 0.02, 0.01)
CONFIDENCES = (*(step / 20 for step in range(20)), 0.98, 0.99)


class Position(NamedTuple):
    """One position of the threshold.

    Attributes:
        policy: what `Model.with_policy` takes to set it.
        at: where it lies among the scores.
        words: what it is set for, or what to expect instead.
        figures: its errors, in words.
        verdicts: a digit for each image, which is an index into `VERDICTS`. By confidence, none fails.
    """

    policy: dict[str, float]
    at: float
    words: str
    figures: list[Headline]
    verdicts: str


class Scale(NamedTuple):
    """Held-out images along one score, and the positions of a threshold on it, in rising order.

    Attributes:
        kind: "verdict" for the defect score, or "confidence" for a model that gives no verdict.
        rows: the images, as rows of the assessment.
        scores: theirs.
        is_fine: whether each is a good part or, for confidence, has the right label.
        positions: each is one that the model file can store.
        first: the place among them of the model's own.
        lacking: round rates of false rejects that are out of reach, with the further good parts each takes.
    """

    kind: str
    rows: list[int]
    scores: list[float]
    is_fine: list[bool]
    positions: list[Position]
    first: int
    lacking: list[tuple[float, int]]

    def place_of(self, model: Model, policy: dict[str, float]) -> int | None:
        """Gives the place of the position that is nearest to a `policy`; `None` if the model has no such."""
        if (self.kind == "confidence") != ("review_below" in policy):
            return None
        at = policy.get("review_below")
        if at is None and model.inspection:
            threshold = model.inspection.threshold(
                policy.get("false_rejects", 0), policy.get("missed_defects")
            )
            at = None if threshold is None else threshold - (model.policy.limits.threshold or 0)
        return None if at is None else int(np.argmin([abs(each.at - at) for each in self.positions]))

    def as_json(self, names: list[str]) -> dict[str, Any]:
        """Gives plain JSON values. `names` are those of the assessment's samples."""
        positions = [position._asdict() for position in self.positions]
        return self._asdict() | {"rows": [names[row] for row in self.rows], "positions": positions}


def threshold_scale(assessment: Assessment) -> Scale | None:
    """Gives the threshold that the model decides by; `None` if it has none that can be moved."""
    model = assessment.model
    if not model.gives_verdicts:
        return _confidence_scale(assessment)
    if not (offered := offered_thresholds(model, RATES)):
        return None
    positions, decisions, own = [], [], model.policy.limits.threshold or 0
    for threshold, (name, rate) in offered.items():
        there = replace(assessment, model=model.with_policy(**{name: rate}))
        assert there.decisions is not None
        figures = headlines(there.decisions, assessment.cross_validated)[:2]
        words, verdicts = _in_words(there.model, there.decisions), _digits(there.decisions.verdicts)
        positions.append(Position({name: rate}, threshold - own, words, figures, verdicts))
        decisions.append(there.decisions)
    # An image that passes nowhere, such as an unknown one, is drawn beyond the most lenient position.
    scores, last = np.array(decisions[0].scores) + positions[0].at, positions[-1].at
    beyond = (decisions[-1].verdicts != PASS) & (scores <= last)
    scores[beyond] = max(scores.max(), last + 1)
    first = list(offered).index(own)
    is_good = decisions[0].is_good.tolist()
    assert model.inspection is not None
    counts = {rate: parts_needed(model.inspection, rate) for rate in ROUND_RATES}
    lacking = [(rate, needed - count) for rate, (count, needed) in counts.items() if count < needed]
    return Scale("verdict", list(range(len(scores))), scores.tolist(), is_good, positions, first, lacking)


def _in_words(model: Model, decisions: Decisions) -> str:
    """Never gives the rate that a threshold is set for without saying so if the images show a worse one."""
    rate, measured = model.policy.false_rejects, decisions.false_rejects.share
    if model.policy.missed_defects is not None:
        rate, measured = model.policy.missed_defects, decisions.missed_defects.share
    words = threshold_caveat(model) or f"{describe_threshold(model)}."
    is_unsaid = measured and measured > rate and percent(measured) not in words
    return f"{words} These images show {percent(measured)}." if is_unsaid else words


def _confidence_scale(assessment: Assessment) -> Scale | None:
    outcomes, own = assessment.outcomes, assessment.model.policy.review_below
    if not len(outcomes.right):
        return None
    levels, positions = sorted({*CONFIDENCES, own}), []
    for level in levels:
        sure = outcomes.sure(level)
        wrong = sure & ~outcomes.right
        figures = [
            Headline("Wrong labels let through", f"{wrong.sum():,} of {len(sure):,}", percent(wrong.mean())),
            Headline("Sent to review", f"{(~sure).sum():,} of {len(sure):,}", percent((~sure).mean())),
        ]
        words = f"Labels under {level:.0%} confidence, and unknown images, go to review."
        words, verdicts = words if level else "No label goes to review.", np.where(sure, PASS, REVIEW)
        positions.append(Position({"review_below": level}, level, words, figures, _digits(verdicts)))
    rows, scores = np.flatnonzero(assessment.known).tolist(), outcomes.confidence.tolist()
    return Scale("confidence", rows, scores, outcomes.right.tolist(), positions, levels.index(own), [])


def _digits(codes: np.ndarray) -> str:
    return "".join(map(str, codes.tolist()))
