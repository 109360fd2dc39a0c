"""A model's results on the terminal."""

from collections.abc import Sequence

from pyrapool.cli.terminal import say, show_table
from pyrapool.core.reasons import VERDICTS
from pyrapool.data.messages import counted, examples
from pyrapool.inference.model import Model
from pyrapool.inference.promise import threshold_caveat
from pyrapool.inference.rows import describe_sample
from pyrapool.inference.rules import Rule
from pyrapool.report.assessment import Assessment
from pyrapool.report.decisions import Decisions, held_out_decisions, review_table
from pyrapool.report.wording import (
    RULES_APPLY,
    ChanceWarning,
    describe_choice,
    detection_headlines,
    fraction,
    headlines,
    held_out_warning,
    interval_text,
)
from pyrapool.validation.detection_metrics import DetectionFigures
from pyrapool.validation.inspection_metrics import Rate
from pyrapool.validation.metrics import percent
from pyrapool.validation.outcomes import Decided

CONFUSIONS_SHOWN, ESCAPES_SHOWN, SUSPECTS_SHOWN, TRAINED_ON_SHOWN = 15, 10, 5, 20


def show_outlook(decisions: Decisions | None, warning: ChanceWarning | None) -> None:
    """Says what these figures promise for a line, by the worse end of each error's 95% interval."""
    if decisions is None:
        return
    missed, rejected = decisions.missed_defects.interval, decisions.false_rejects.interval
    if warning and warning.unusable:
        say("Not safe for a line: it does no better than chance.", style="bold red")
    elif missed is None:
        say("Not yet shown to be safe: no defective part has been tested.", style="bold yellow")
    else:
        stopped = f", and up to {percent(rejected[1])} of good parts may be stopped" if rejected else ""
        say(f"Up to {percent(missed[1])} of defects like those tested may pass{stopped}.", style="bold")


def show_estimate(
    model: Model, opening: str = "", decisions: Decisions | None = None, verbose: bool = True
) -> None:
    """Prints how the training images fared when held out, with the two errors first if there are good parts.

    Args:
        model: whose figures to print.
        opening: a sentence to go before them.
        decisions: the held-out ones, where training still has more of them than the model keeps.
        verbose: whether to go on from the two errors to the shares reviewed and unknown, and AUROC.
    """
    decisions = decisions or held_out_decisions(model)
    if decisions is None and not model.detects:
        say(f"{opening} {_estimate_line(model)}".strip())
        return _show_warning(held_out_warning(model, None))
    say(f"{opening} On its training images, each held out in turn:".strip())
    if decisions:
        _show_headlines(decisions, held_out=True, verbose=verbose)
    if model.detection_figures:
        return _show_detection_headlines(model, model.detection_figures)
    if model.detects:
        return say("No image with objects could be held out, so the detector is not validated.")
    if model.classifies:
        say(_estimate_line(model))
    _show_warning(held_out_warning(model, decisions))


def show_detection_classes(model: Model) -> None:
    """Prints the held-out average precision of each class of objects, if there are several."""
    _show_average_precisions(model, model.detection_figures, "held-out AP at IoU 0.5")


def _show_average_precisions(model: Model, figures: DetectionFigures | None, heading: str) -> None:
    if figures:
        pairs = zip(model.classes, figures.per_class, strict=True)
        if len(rows := [(name, percent(value)) for name, value in pairs if value is not None]) > 1:
            show_table(["class", heading], rows)


def show_thresholds(model: Model) -> None:
    """Prints what each threshold would decide for the held-out images, and what the model's own lacks."""
    decisions = held_out_decisions(model)
    if caveat := threshold_caveat(model):
        say(caveat, style="yellow")
    show_choices(model, decisions)
    if model.estimate is not None and not model.detects:
        _show_review_table(model, review_table(model, model.held_out_outcomes(), decisions))
    _show_rules(model)


def _show_rules(model: Model) -> None:
    if scale := model.policy.mm_per_pixel:
        say(f"\nOne pixel is {scale:g} mm.")
    if not model.policy.rules:
        if model.detects:
            say("\nAny finding fails a part. `pyrapool review --rules FILE` can allow small ones, or a few.")
        return
    rules = {rule.label: rule for rule in model.policy.rules}
    rows = [
        [
            rule.label,
            f"{rule.ignore_below:g} {rule.unit}" if rule.ignore_below else "none",
            "any" if rule.max_count is None else rule.max_count,
            rule.max_size or "as in training" * (rule.max_count != 0),
        ]
        for rule in (rules.get(name, Rule(name)) for name in model.classes if name != model.policy.good)
    ]
    show_table(["class", "ignored below", "most allowed", "largest allowed"], rows)
    say(RULES_APPLY)


def show_choices(model: Model, decisions: Decisions | None) -> None:
    """Prints the curve between the two errors, at the thresholds that `review` can set."""
    if decisions and len(choices := decisions.choices(model)) > 1:
        rows = [[describe_choice(c), _rate(c.missed_defects), _rate(c.false_rejects)] for c in choices]
        show_table(["threshold, set by `review`", "missed defects", "false rejects"], rows)


def show_classes(model: Model) -> None:
    """Prints each class's images and held-out figure, unless good parts are the only class."""
    if model.classifies:
        counts = (model.ledger.signs > 0).sum(axis=0)
        rows = zip(model.classes, counts, map(percent, model.validation.per_class), strict=True)
        figure = "held-out AP" if model.multilabel else "held-out recall"
        show_table(["class", "images", "named rightly" if model.inspects else figure], rows)


def show_assessment(assessment: Assessment, verbose: bool = True) -> None:
    """Prints the figures of a test set."""
    result, decisions = assessment.figures, assessment.decisions
    if decisions:
        _show_headlines(decisions, held_out=False, verbose=verbose)
    if assessment.comparison:
        _show_detection_headlines(assessment.model, assessment.comparison.figures)
        if assessment.model.policy.rules:
            say(RULES_APPLY)
    elif assessment.model.multilabel:
        old, new = percent(result.map_voc2007), percent(result.map_area)
        say(f"mAP: {old} by VOC 2007's rule, {new} by the area rule", style="bold")
        right = percent(assessment.outcomes.decided(0).accuracy)
        say(f"All labels right: {right}, on {counted(result.samples, 'image')}")
    elif assessment.measures_labels:
        mean = _with_interval(result.mean_per_class_accuracy, result.interval)
        say(f"Mean per-class accuracy: {mean}", style=None if decisions else "bold")
        images = counted(int(assessment.known.sum()), "image") + " of known classes" * bool(result.unseen)
        say(f"Overall accuracy: {percent(result.accuracy)}, on {images}")
    _show_warning(assessment.chance_warning)
    if assessment.trained_on:
        say(
            f"The model was trained on {len(assessment.trained_on):,} of them, or on near-copies, "
            "so these figures are too good.",
            style="yellow",
        )
        names = assessment.trained_on_names
        show_table(["trained on"], [[name] for name in names[:TRAINED_ON_SHOWN]])
        if len(names) > TRAINED_ON_SHOWN:
            say("... and more; `evaluate --json` lists them all.")
    for name, count in result.unseen.items():
        fate = "counted as defects" if decisions else "left out of the figures"
        say(f"Unseen in training, and {fate}: '{name}' ({counted(count, 'image')})", style="yellow")
    show_details(assessment, verbose)


def show_details(assessment: Assessment, verbose: bool) -> None:
    """Prints the classes, escapes and likely label errors; if `verbose`, thresholds and confusions too."""
    if verbose:
        show_choices(assessment.model, assessment.decisions)
    if assessment.comparison:
        _show_average_precisions(assessment.model, assessment.comparison.figures, "AP at IoU 0.5")
    if not (assessment.comparison and assessment.model.multilabel):
        _show_class_figures(assessment)
    _show_escapes(assessment)
    if not assessment.measures_labels:
        return
    confusions = assessment.figures.confusions if verbose else []
    if shown := confusions[:CONFUSIONS_SHOWN]:
        show_table(["true class", "taken for", "images"], [(c.true, c.predicted, c.count) for c in shown], 2)
    if rest := len(confusions) - len(shown):
        say(f"... and {counted(rest, 'rarer confusion')}; --report shows them all.")
    if suspects := assessment.suspects()[:SUSPECTS_SHOWN]:
        rows = [
            [*_named(assessment, row), assessment.predicted(row), percent(belief)] for row, belief in suspects
        ]
        show_table(["likeliest to be mislabelled", "labelled", "looks like", "label's probability"], rows, 3)
    if verbose:
        _show_review_table(assessment.model, assessment.review_table())


def _estimate_line(model: Model) -> str:
    if model.estimate is None:
        return "Too few separate images to estimate the accuracy of its labels."
    name = "mAP" if model.multilabel else "mean per-class accuracy"
    line = f"Held-out {name}: {_with_interval(model.estimate, model.validation.interval)}."
    return line + f" That leaves out {examples(model.unvalidated)}." * bool(model.unvalidated)


def _show_headlines(decisions: Decisions, held_out: bool, verbose: bool) -> None:
    for index, line in enumerate(headlines(decisions, held_out)[: None if verbose else 2]):
        say(str(line), style="bold" if index < 2 else None)


def _show_detection_headlines(model: Model, figures: DetectionFigures | None) -> None:
    for line in detection_headlines(model, figures):
        say(str(line), style="bold")


def _show_warning(warning: ChanceWarning | None) -> None:
    if warning:
        say(warning.text, style="bold red" if warning.unusable else "yellow")


def _show_class_figures(assessment: Assessment) -> None:
    model, figures = assessment.model, {each.name: each for each in assessment.figures.classes}
    columns = {"AP 2007": "ap_voc2007", "AP area": "ap_area"} if model.multilabel else {}
    if assessment.measures_labels:
        # A defect can fail without being given its name, and "recall" beside the verdicts would be misread.
        named = {"named rightly": "recall"}
        columns |= named if model.gives_verdicts else {"recall": "recall", "precision": "precision"}
    counts: dict[str, list[int]] = {name: [each.samples] for name, each in figures.items()}
    verdicts = (VERDICTS if model.gives_verdicts else ("labelled good",)) if assessment.decisions else ()
    for name, by_verdict in assessment.rows_by_verdict().items():
        counts[name] = [sum(map(len, by_verdict)), *map(len, by_verdict[: len(verdicts)])]
    rows = [
        [name, *numbers, *(percent(getattr(figures.get(name), key, None)) for key in columns.values())]
        for name, numbers in counts.items()
    ]
    show_table(["class", "images", *verdicts, *columns], rows)


def _show_escapes(assessment: Assessment) -> None:
    escapes, scored = assessment.escapes(), bool(assessment.evidence)
    scores = assessment.decisions.scores if assessment.decisions else None
    rows = [
        _named(assessment, row) + ([f"{scores[row]:.2f}"] if scored and scores is not None else [])
        for row in escapes[:ESCAPES_SHOWN]
    ]
    if rows:
        show_table(["missed defect", "true class", *["defect score"] * scored], rows, 2)
    if rest := len(escapes) - len(rows):
        say(f"... and {rest:,} more; --report shows them all.")


def _show_review_table(model: Model, table: Sequence[Decided]) -> None:
    # Confidence moves no verdict, so the two errors would be the same in every row.
    figures = 3 if model.good is not None and not model.inspects else 1
    rows = [
        [
            f"{row.confidence:g}" + " (this model)" * (row.confidence == model.policy.review_below),
            percent(row.share) if row.share else "none",
            *map(percent, row[2 : 2 + figures]),
        ]
        for row in table
    ]
    if rows:
        decided = "labels decided" if model.inspects else "decided"
        headings = ["accuracy of those", "missed defects", "false rejects"][:figures]
        show_table(["review below confidence", decided, *headings], rows)


def _named(assessment: Assessment, row: int) -> list[str]:
    return [describe_sample(assessment.samples[row]), "|".join(assessment.samples[row].labels)]


def _rate(rate: Rate) -> str:
    return fraction(rate) + f" ({percent(rate.share)})" * bool(rate.total)


def _with_interval(share: float | None, interval: tuple[float, float] | None) -> str:
    return percent(share) + (f" ({interval_text(interval)})" if interval else "")
