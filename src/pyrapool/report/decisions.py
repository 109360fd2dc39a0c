"""Which parts a model lets through and which it stops, and the two errors that follow."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pyrapool.core.evidence import Evidence
from pyrapool.core.reasons import FAIL, PASS, REASONS, REVIEW, VERDICTS
from pyrapool.inference.decision import decide
from pyrapool.inference.model import Model
from pyrapool.validation.inspection_metrics import Auroc, Rate, auroc, error_curve
from pyrapool.validation.outcomes import Decided, Outcomes
from pyrapool.validation.thresholds import groups_needed

# The rates whose thresholds are offered, where enough groups were held out to support them.
OFFERED_RATES = (0.01, 0.02, 0.05, 0.1, 0.2)


class Choice(NamedTuple):
    """What one threshold gives.

    Attributes:
        option, rate: what sets it, such as "--false-rejects" and 0.05.
        chosen: whether it is the model's own.
    """

    option: str
    rate: float
    chosen: bool
    missed_defects: Rate
    false_rejects: Rate


@dataclass(frozen=True, eq=False)
class Decisions:
    """What a model with a class of good parts decided for N labelled images, of a known class or not.

    Attributes:
        is_good: whether the image is labelled good. Any other label is a defect.
        verdicts: indices into `VERDICTS`. Without a memory bank, the label good passes and any other fails.
        reviewed: whether it goes to a person.
        unknown: whether it resembles no training image.
        scores: grow with the evidence of a defect; `None` if they are not known.
        groups: images that share a number are not separate evidence.
        evidence, reasons: what the verdicts were made of, and why each is no pass; empty without verdicts.
    """

    is_good: np.ndarray
    verdicts: np.ndarray
    reviewed: np.ndarray
    unknown: np.ndarray
    scores: np.ndarray | None
    groups: np.ndarray
    evidence: Sequence[Evidence] = ()
    reasons: Sequence[str] = ()

    @classmethod
    def of(
        cls, model: Model, evidence: Sequence[Evidence], is_good: np.ndarray, groups: np.ndarray
    ) -> "Decisions":
        """Decides on each image's `evidence`, under the policy of a model that gives verdicts."""
        made = [decide(each, model.policy) for each in evidence]
        verdicts = np.array([each.verdict_code for each in made], int)
        scores = np.array([each.score for each in made], float)
        unknown = np.array([each.novel or REASONS[each.obstacle] == "unknown" for each in evidence], bool)
        reasons = [each.reason for each in made]
        return cls(is_good, verdicts, verdicts == REVIEW, unknown, scores, groups, evidence, reasons)

    @classmethod
    def from_labels(
        cls, model: Model, outcomes: Outcomes, scores: np.ndarray | None, groups: np.ndarray
    ) -> "Decisions":
        """Takes the outcomes of a model that has no memory bank."""
        verdicts = np.where(outcomes.predicted == model.good, PASS, FAIL)
        reviewed = ~outcomes.sure(model.review_below)
        return cls(outcomes.true == model.good, verdicts, reviewed, outcomes.unknown, scores, groups)

    @cached_property
    def escaped(self) -> np.ndarray:
        """Marks the defective images that pass."""
        return ~self.is_good & (self.verdicts == PASS)

    @cached_property
    def rejected(self) -> np.ndarray:
        """Marks the good images that do not pass."""
        return self.is_good & (self.verdicts != PASS)

    @property
    def missed_defects(self) -> Rate:
        """Of the defective images, those that pass."""
        return Rate.of(self.escaped[~self.is_good], self.groups[~self.is_good])

    @property
    def false_rejects(self) -> Rate:
        """Of the good images, those that do not pass."""
        return Rate.of(self.rejected[self.is_good], self.groups[self.is_good])

    @property
    def review_rate(self) -> Rate:
        """Of all images, those that go to a person."""
        return Rate.of(self.reviewed, self.groups)

    @property
    def unknown_rate(self) -> Rate:
        """Of all images, those that are unknown."""
        return Rate.of(self.unknown, self.groups)

    @cached_property
    def auroc(self) -> Auroc | None:
        """Of defective against good images; `None` without scores, or without both."""
        return None if self.scores is None else auroc(self.scores, self.is_good, self.groups)

    def curve(self) -> np.ndarray:
        """Returns the `error_curve`, given an `auroc`. An image that cannot be judged never passes."""
        assert self.scores is not None
        return error_curve(np.where(self.verdicts == REVIEW, np.inf, self.scores), self.is_good)

    def choices(self, model: Model) -> list[Choice]:
        """Returns what the thresholds that `review` can set would give here, from the strictest on."""
        choices = []
        for threshold, (name, rate) in offered_thresholds(model).items():
            there = Decisions.of(model.with_policy(**{name: rate}), self.evidence, self.is_good, self.groups)
            option, is_own = f"--{name.replace('_', '-')}", threshold == model.policy.limits.threshold
            choices.append(Choice(option, rate, is_own, there.missed_defects, there.false_rejects))
        return choices

    def as_json(self, model: Model) -> dict[str, Any]:
        """Returns the figures in plain JSON values."""
        rates = {
            "missed_defects": self.missed_defects,
            "false_rejects": self.false_rejects,
            "review": self.review_rate,
            "unknown": self.unknown_rate,
        }
        return {name: rate._asdict() for name, rate in rates.items()} | {
            "auroc_interval": self.auroc and self.auroc.interval,
            "thresholds": [
                choice._asdict()
                | {"missed_defects": choice.missed_defects.share, "false_rejects": choice.false_rejects.share}
                for choice in self.choices(model)
            ],
        }

    def verdict(self, row: int) -> str:
        """Returns one image's verdict, as a word."""
        return VERDICTS[self.verdicts[row]]


def offered_thresholds(
    model: Model, rates: Sequence[float] = OFFERED_RATES
) -> dict[float, tuple[str, float]]:
    """Returns the model's own threshold and those for the rising `rates`, from the strictest on.

    With each comes what sets it: "false_rejects" or "missed_defects", and the rate.
    """
    inspection, policy, own = model.inspection, model.policy, model.policy.limits.threshold
    if not model.inspects or inspection is None or own is None:
        return {}
    offered: dict[float | None, tuple[str, float]] = {}
    for of_defects, name in ((True, "missed_defects"), (False, "false_rejects")):
        count = len(np.unique(inspection.rate_groups[inspection.setters(of_defects)]))
        supported = [rate for rate in rates if count >= groups_needed(rate)]
        # Too few groups for any rate still give one threshold: that at the worst held-out score.
        for rate in reversed(supported or [0.0]):
            offered[inspection.threshold(rate, rate if of_defects else None)] = name, rate
    missed = policy.missed_defects
    offered[own] = ("false_rejects", policy.false_rejects) if missed is None else ("missed_defects", missed)
    return {threshold: offered[threshold] for threshold in sorted(t for t in offered if t is not None)}


def held_out_acceptable(model: Model) -> np.ndarray:
    """Marks the held-out entries that are good, or whose marked defects are all excused by the rules."""
    assert model.inspection is not None
    if (objects := model.inspection.objects) is None:
        return model.inspection.is_good
    marked = objects.by_image(objects.marked, model.classes)
    return model.inspection.is_good | np.array([model.policy.accepts(each) for each in marked], bool)


def held_out_decisions(model: Model) -> Decisions | None:
    """Returns how the training images fared when held out; `None` without a class of good parts."""
    if model.good is None:
        return None
    outcomes, inspection = model.held_out_outcomes(), model.inspection
    if model.inspects and inspection is not None:
        return Decisions.of(
            model, inspection.evidence(model.classes), held_out_acceptable(model), inspection.groups
        )
    # Outcomes keep no groups. An interval needs only their sizes, so each class takes those of the ledger.
    groups = np.zeros(len(outcomes.true), int)
    for index, signs in enumerate(model.ledger.signs.T):
        members = outcomes.true == index
        groups[members] = np.resize(np.sort(model.ledger.groups[signs > 0]), members.sum())
    return Decisions.from_labels(model, outcomes, None, groups)


def review_table(model: Model, outcomes: Outcomes, decisions: Decisions | None) -> list[Decided]:
    """Returns what each confidence threshold decides. None of them moves a verdict."""
    rows = outcomes.table(model.policy.review_below, model.good) if model.classifies else []
    if not model.inspects or decisions is None:
        return rows
    missed, rejected = decisions.missed_defects.share, decisions.false_rejects.share
    return [row._replace(missed_defects=missed, false_rejects=rejected) for row in rows]


def inspection_json(model: Model, decisions: Decisions | None) -> dict[str, Any]:
    """Returns the keys that `evaluate --json` and `info --json` share. With no good class they are `None`."""
    return {
        "missed_defects": decisions and decisions.missed_defects.share,
        "false_rejects": decisions and decisions.false_rejects.share,
        "auroc": decisions.auroc.value if decisions and decisions.auroc else None,
        "inspection": decisions and decisions.as_json(model),
    }
