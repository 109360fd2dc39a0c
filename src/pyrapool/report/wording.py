"""The sentences about a model's figures that the terminal and the report share."""

from typing import NamedTuple

from pyrapool.data.messages import counted
from pyrapool.inference.model import Model
from pyrapool.report.decisions import Choice, Decisions
from pyrapool.validation.detection_metrics import DetectionFigures
from pyrapool.validation.inspection_metrics import Rate
from pyrapool.validation.metrics import Evaluation, at_chance, holds_chance, percent

RULES_APPLY = "The rules are applied, and a part whose marked defects they all excuse counts as a good one."


class Headline(NamedTuple):
    """One figure in words: what it is, its value, and its interval or why there is none."""

    name: str
    value: str
    detail: str

    def __str__(self) -> str:
        return f"{self.name}: {self.value} ({self.detail})"


class ChanceWarning(NamedTuple):
    """What to say of a figure whose interval holds chance, and whether that makes the model unusable."""

    text: str
    unusable: bool = False


def headlines(decisions: Decisions, held_out: bool) -> list[Headline]:
    """Returns missed defects and false rejects; then the shares reviewed and unknown, and AUROC, if known."""
    lacking = "no {} was held out" if held_out else "there is no {}"
    lines = [
        _rate("Missed defects", decisions.missed_defects, lacking.format("image of a defect")),
        _rate("False rejects", decisions.false_rejects, lacking.format("image of a good part")),
    ]
    for name, rate in (("Sent to review", decisions.review_rate), ("Unknown", decisions.unknown_rate)):
        if rate.total:
            lines.append(Headline(name, fraction(rate), percent(rate.share)))
    if area := decisions.auroc:
        lines.append(Headline("AUROC", percent(area.value), interval_text(area.interval)))
    return lines


def report_headlines(
    decisions: Decisions | None, figures: Evaluation | None, held_out: bool
) -> list[Headline]:
    """Returns the `headlines` of any decisions, and then the figure for the labels, if there is one."""
    lines = headlines(decisions, held_out) if decisions else []
    if figures and figures.interval:
        mean = percent(figures.mean_per_class_accuracy)
        lines.append(Headline("Mean per-class accuracy", mean, interval_text(figures.interval)))
    elif figures:
        old = f"{percent(figures.map_voc2007)} by VOC 2007's rule"
        lines.append(Headline("mAP, by the area rule", percent(figures.map_area), old))
    return lines


def detection_headlines(model: Model, figures: DetectionFigures | None) -> list[Headline]:
    """Returns mAP, the masks' IoU if there are masks, and the two errors at the minimum confidence."""
    if figures is None or model.detection is None:
        return [Headline("mAP at IoU 0.5", "unmeasured", "no image has a box, polygon or mask")]
    strict = f"{percent(figures.map50_95)} over IoU 0.5 to 0.95"
    lines = [Headline("mAP at IoU 0.5", percent(figures.map50), strict)]
    if figures.mask_iou is not None:
        lines.append(Headline("Mask IoU", percent(figures.mask_iou), "the mean over images with masks"))
    recalled = f"of {counted(figures.objects, 'object')}, from confidence {model.min_confidence:.2f}"
    good, images = figures.good_with_findings, f"in {counted(figures.images, 'image')}"
    images += "" if good is None else f"; {percent(good)} of the good ones have any"
    return [
        *lines,
        Headline("Recall", percent(figures.recall), recalled),
        Headline("False findings per image", f"{figures.false_per_image:.2f}", images),
    ]


def chance_warning(
    model: Model, decisions: Decisions | None, interval: tuple[float, float] | None, classes: int
) -> ChanceWarning | None:
    """Says so if the model cannot be told from guessing, and what to add.

    Args:
        model: whose figures these are.
        decisions: if it has a class of good parts. Their AUROC judges a model that gives verdicts, or that
            has no `interval`.
        interval: of its mean per-class accuracy, if that was measured on two classes or more.
        classes: how many classes a guess would choose among.
    """
    area = decisions.auroc if decisions and (model.inspects or interval is None) else None
    if area and at_chance(area.interval, 0.5):
        return ChanceWarning(
            "Not usable: it tells defective parts from good ones no better than chance. Add more good "
            "images, of every normal variation, and several of each defect; check that those can be seen.",
            unusable=True,
        )
    if area and holds_chance(area.interval, 0.5):
        return ChanceWarning("Too few images to show that it beats chance. Add good and defective ones.")
    if interval is None or not holds_chance(interval, 1 / classes):
        return None
    if model.inspects:
        return ChanceWarning(
            "Its labels are not shown to beat chance, so go by the verdict alone. "
            "Add more images of each defect for it to name them."
        )
    if at_chance(interval, 1 / classes):
        return ChanceWarning(
            f"Not usable: its accuracy is no better than chance ({percent(1 / classes)}). Add more images of "
            "each class, and check that the labels are right and that the difference can be seen.",
            unusable=True,
        )
    return ChanceWarning("Too few images to show that it beats chance. Add more of each class.")


def held_out_warning(model: Model, decisions: Decisions | None) -> ChanceWarning | None:
    """Returns the `chance_warning` of the model's own cross-validation."""
    validated = len(model.classes) - len(model.unvalidated)
    return chance_warning(model, decisions, model.validation.interval, validated)


def describe_classes(model: Model) -> str:
    """Says what the model has learned from, such as "3 classes" or "good parts alone"."""
    if model.good is None:
        return counted(len(model.classes), "class", "classes")
    kinds = len(model.classes) - 1
    return f"good parts and {counted(kinds, 'kind')} of defect" if kinds else "good parts alone"


def describe_threshold(model: Model) -> str:
    """Says which rate the threshold of a model that inspects is set for."""
    if (missed := model.policy.missed_defects) is not None:
        return f"Set for {100 * missed:g}% missed defects"
    return f"Set for {100 * model.policy.false_rejects:g}% false rejects"


def describe_choice(choice: Choice) -> str:
    """Gives the option as it is typed."""
    return f"{choice.option} {choice.rate:g}" + " (this model)" * choice.chosen


def fraction(rate: Rate) -> str:
    """Gives "3 of 40", or "unmeasured" if there are no images."""
    return f"{rate.images:,} of {rate.total:,}" if rate.total else "unmeasured"


def interval_text(interval: tuple[float, float]) -> str:
    """Words a 95% interval."""
    return "95% interval {} to {}".format(*map(percent, interval))


def _rate(name: str, rate: Rate, lacking: str) -> Headline:
    detail = f"{percent(rate.share)}; {interval_text(rate.interval)}" if rate.interval else lacking
    return Headline(name, fraction(rate), detail)
