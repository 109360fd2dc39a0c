"""The last line of each command, which says what to do next."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from pyrapool.cli.terminal import say
from pyrapool.data.messages import command_line
from pyrapool.methods import get_method

if TYPE_CHECKING:
    from pyrapool.inference.model import Model
    from pyrapool.report.assessment import Assessment


def after_training(model: Model, file: Path, assessment: Assessment | None) -> None:
    """Asks for more images or for a test with defects, if the figures call for that."""
    if model.detects:
        step = _use(model, file)
    elif assessment is None or (assessment.chance_warning and assessment.chance_warning.unusable):
        step = "add images, and train again."
    elif assessment.decisions and not assessment.decisions.missed_defects.total:
        step = (
            f"measure missed defects with {_typed('evaluate', file, 'DATA')}, where DATA has a subfolder of "
            f"defective parts. {_use(model, file)}"
        )
    else:
        step = _use(model, file)
    say(f"\nNext: {step}")


def after_update(file: Path, earlier: Path) -> None:
    if file.resolve() == earlier.resolve():
        _advise(f"{_typed('evaluate', file, 'DATA')} scores it on images that it did not learn from.")
    else:
        _advise(f"{_typed('evaluate', file, 'DATA', '--against', earlier)} shows what it mends and breaks.")


def after_prediction(model: Model, file: Path, to_label: Path | None, picked: bool) -> None:
    """`to_label` is the folder into which the images were sorted, if they were."""
    if to_label:
        label = f"move each image in {to_label} into the folder of its true class"
        mark = f"mark the defects of each image in {to_label}"
        _advise(f"{mark if model.detects else label}, and {_learn_from(to_label, model, file)}.")
    elif picked:
        _advise("add `--sort-into FOLDER` to copy these images out for labelling.")
    else:
        _advise(f"{_typed('explain', file, 'IMAGE', '-o', 'FOLDER')} shows why. {_watch(file)}")


def after_detection(file: Path, drawn: bool) -> None:
    _advise(_watch(file) if drawn else f"`--draw FOLDER` shows the findings on the images. {_watch(file)}")


def after_evaluation(file: Path, report: Path | None) -> None:
    look = f"open {report} in a browser to see" if report else "`--report FILE.html` shows"
    _advise(f"{look} the mistakes. {_typed('review', file)} shows what other thresholds would decide.")


def after_explanation(model: Model, file: Path) -> None:
    learn = _learn_from("DATA", model, file)
    _advise(f"if the evidence lies on a fixture or the background, take images that vary it, and {learn}.")


def after_review(file: Path) -> None:
    _advise(_watch(file))


def after_info(model: Model, file: Path) -> None:
    _advise(_use(model, file))


def _use(model: Model, file: Path) -> str:
    if model.detects:
        return f"{_typed('detect', file, 'FOLDER')} finds and measures objects."
    job = "inspects new parts" if model.inspects else "classifies new images"
    return f"{_typed('predict', file, 'FOLDER')} {job}."


def _learn_from(data: object, model: Model, file: Path) -> str:
    if model.detects or get_method(model.method).update is None:
        return "train again on the old and new images together"
    return f"run {_typed('update', file, data, '-o', 'NEW')}"


def _watch(file: Path) -> str:
    return f"{_typed('watch', file, 'FOLDER')} judges each image that a camera saves."


def _typed(*words: object) -> str:
    return f"`{command_line(['pyrapool', *words])}`"


def _advise(step: str) -> None:
    """Prints on standard error, since standard output may be a table that a program reads."""
    say(f"\nNext: {step}", stderr=True)
