"""The positions of the threshold that the page offers, each with what it does to the held-out images."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from pyrapool.core.reasons import PASS, REVIEW
from pyrapool.report.assessment import Assessment
from pyrapool.report.decisions import offered_thresholds
from pyrapool.report.wording import Headline, headlines
from pyrapool.validation.metrics import percent

RATES = (0.001, 0.002, 0.005, *(step / 100 for step in range(1, 51)))
CONFIDENCES = (*(step / 20 for step in range(20)), 0.98, 0.99)


class Position(NamedTuple):
    """One position of the threshold.

    Attributes:
        policy: what `Model.with_policy` takes to set it.
        at: where it lies among the scores.
        figures: its errors, in words.
        verdicts: a digit for each image, which is an index into `VERDICTS`. By confidence, none fails.
    """

    policy: dict[str, float]
    at: float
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
    """

    kind: str
    rows: list[int]
    scores: list[float]
    is_fine: list[bool]
    positions: list[Position]
    first: int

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
        at = threshold - own
        positions.append(Position({name: rate}, at, figures, _digits(there.decisions.verdicts)))
        decisions.append(there.decisions)
    # An image that passes nowhere, such as an unknown one, is drawn beyond the most lenient position.
    scores, last = np.array(decisions[0].scores) + positions[0].at, positions[-1].at
    beyond = (decisions[-1].verdicts != PASS) & (scores <= last)
    scores[beyond] = max(scores.max(), last + 1)
    first = list(offered).index(own)
    is_good = decisions[0].is_good.tolist()
    return Scale("verdict", list(range(len(scores))), scores.tolist(), is_good, positions, first)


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
        positions.append(
            Position({"review_below": level}, level, figures, _digits(np.where(sure, PASS, REVIEW)))
        )
    rows, scores = np.flatnonzero(assessment.known).tolist(), outcomes.confidence.tolist()
    return Scale("confidence", rows, scores, outcomes.right.tolist(), positions, levels.index(own))


def _digits(codes: np.ndarray) -> str:
    return "".join(map(str, codes.tolist()))
