"""The positions of the threshold that the page offers, each with what it does to the held-out images."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from pyrapool.core.reasons import PASS
from pyrapool.core.sample import Sample
from pyrapool.inference.model import Model
from pyrapool.report.assessment import Assessment, cross_validation
from pyrapool.report.decisions import ON_THRESHOLD, offered_thresholds
from pyrapool.report.wording import Headline, headlines
from pyrapool.training.held_out import HeldOut
from pyrapool.validation.metrics import percent

# Gives the assessment of one trained model, under whichever policy that is given.
Assess: TypeAlias = Callable[[Model], Assessment | None]

RATES = (0.001, 0.002, 0.005, *(step / 100 for step in range(1, 51)))
CONFIDENCES = (*(step / 20 for step in range(20)), 0.98, 0.99)


class Position(NamedTuple):
    """One position of the threshold.

    Attributes:
        policy: what `Model.with_policy` takes to set it.
        at: where it lies among the scores.
        figures: its errors, in words.
        stopped: a character an image: "1" if it does not pass, or goes to a person, and otherwise "0".
    """

    policy: dict[str, float]
    at: float
    figures: list[Headline]
    stopped: str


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


def held_out_under(model: Model, samples: Sequence[Sample], held_out: HeldOut) -> Assessment | None:
    """Gives the cross-validation of a training as it would have been under the policy of `model`."""
    return cross_validation(model, samples, held_out.at_threshold_of(model))


def tested_under(model: Model, tested: Assessment) -> Assessment:
    """Gives the assessment of a test part as it would have been under the policy of `model`."""
    shift = (model.defect_threshold or 0) - (tested.model.defect_threshold or 0)
    return replace(tested, model=model, defect_scores=tested.defect_scores - shift)


def threshold_scale(assessment: Assessment, assess: Assess) -> Scale | None:
    """Gives the threshold that the model decides by; `None` if it has none that can be moved."""
    model = assessment.model
    if not model.gives_verdicts:
        return _confidence_scale(assessment)
    # A test part's scores do not say how much of them is a finding, which fails under any threshold.
    if not (offered := offered_thresholds(model, RATES)) or (
        model.detects and not assessment.cross_validated
    ):
        return None
    positions, decisions, own = [], [], model.defect_threshold or 0
    for threshold, (name, rate) in offered.items():
        there = assess(model.with_policy(**{name: rate}))
        assert there is not None
        assert there.decisions is not None
        figures = headlines(there.decisions, assessment.cross_validated)[:2]
        at = threshold - own
        positions.append(Position({name: rate}, at, figures, _flags(there.decisions.verdicts != PASS)))
        decisions.append(there.decisions)
    # An image that passes nowhere, such as an unknown one, is drawn beyond the most lenient position.
    scores, last = np.array(decisions[0].scores) + positions[0].at, positions[-1].at
    beyond = (decisions[-1].verdicts != PASS) & (scores < last - ON_THRESHOLD)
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
        positions.append(Position({"review_below": level}, level, figures, _flags(~sure)))
    rows, scores = np.flatnonzero(assessment.known).tolist(), outcomes.confidence.tolist()
    return Scale("confidence", rows, scores, outcomes.right.tolist(), positions, levels.index(own))


def _flags(marked: np.ndarray) -> str:
    return "".join(np.where(marked, "1", "0"))
