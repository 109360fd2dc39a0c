"""`pyrapool demo`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pyrapool.classifier import Classifier
from pyrapool.cli import training
from pyrapool.cli.reading import Reading
from pyrapool.cli.terminal import say, show_table, terminal_run
from pyrapool.core.errors import WeightsError
from pyrapool.data import read_image
from pyrapool.data.drawn_parts import GOOD, MARKED, MM_PER_PIXEL, NEW, Flaw, write_parts
from pyrapool.data.messages import command_line
from pyrapool.data.textures import write_texture_crops
from pyrapool.inference.drawing import draw_findings, png, size_in_words
from pyrapool.inference.findings import Finding
from pyrapool.report.assessment import evaluate
from pyrapool.report.page import check_report_destination, write_report
from pyrapool.storage.atomic import make_folder, write_beside_others
from pyrapool.storage.model_file import check_model_destination

# Drawn flaws are plain to see, so less work than the default is enough.
QUICK: dict[str, Any] = {"tokens": 128}
QUICK_DETECTOR: dict[str, Any] = QUICK | {"detection_views": 96, "detection_steps": 200}
DRAWING_SIDE = 672


def run_demo(folder: Path) -> None:
    """Learns from good parts, then from a few masks, and inspects new parts with each model."""
    parts, model, report = folder / "parts", folder / "model.pyra", folder / "report.html"
    make_folder(folder)
    check_model_destination(model)
    check_report_destination(report)
    write_texture_crops(folder / "pictures")
    truth, run = write_parts(parts), terminal_run(verbose=False)
    say(f"Drew cracks, pits and a stain on surfaces made from texture photographs, in {parts}.")
    say("A first run downloads a backbone of 88 MB.")

    say(f"\n1. Learning from {len(GOOD)} good parts alone, to inspect {len(NEW)} new ones.", style="bold")
    try:
        inspector = Classifier(good="good", progress=run.progress, **QUICK).fit(parts / "good")
    except WeightsError:
        return _classify_textures(folder, model, report)
    _show_findings(inspector.set_rules(mm_per_pixel=MM_PER_PIXEL), parts / "new", truth)

    say(
        f"\n2. Learning also from the masks of {len(MARKED)} flawed parts, to name and measure.", style="bold"
    )
    detector = Classifier(good="good", detect=True, progress=run.progress, **QUICK_DETECTOR)
    detector.fit(parts / "train.csv").set_rules(parts / "rules.csv", MM_PER_PIXEL).save(model)
    _show_findings(detector, parts / "new", truth, folder / "drawn")
    say(f"\n{parts / 'rules.csv'} excuses small pits. No stain was marked: it is found as an anomaly.")

    tests = Reading(parts / "new.csv", detect=True).read("test", run).samples
    write_report(evaluate(detector.model_, tests, run), report, f"{model.name} on new.csv", run)
    say(f"See the findings in {folder / 'drawn'}, and open {report} in a browser. Try next:")
    _suggest(
        ["detect", model, parts / "new", "-o", folder / "findings.csv"],
        ["evaluate", model, parts / "new.csv"],
        ["review", model, "--rules", parts / "rules.csv"],
        ["train", folder / "pictures", "-o", folder / "textures.pyra"],
    )


def _show_findings(
    classifier: Classifier, new: Path, truth: dict[str, list[Flaw]], drawings: Path | None = None
) -> None:
    """Prints what was drawn on each new part beside what was found, and draws that if a folder is given."""
    rows = []
    for name, prediction in zip(truth, classifier.detect([new / name for name in truth]), strict=True):
        drawn = ", ".join(f"{flaw.label} {flaw.length * MM_PER_PIXEL:.2g} mm" for flaw in truth[name])
        findings = sorted(prediction.findings or (), key=lambda each: -each.length)
        rows.append(
            [name, drawn or "nothing", ", ".join(map(_in_words, findings)) or "nothing", prediction.verdict]
        )
        if drawings:
            make_folder(drawings)
            image = draw_findings(read_image(new / name), (0, 1), findings, DRAWING_SIDE)
            write_beside_others(drawings / name, png(image))
    show_table(["part", "drawn", "found", "verdict"], rows, 4)


def _in_words(finding: Finding) -> str:
    return f"{finding.label} {size_in_words(finding)}" + " (excused)" * finding.excused


def _classify_textures(folder: Path, model: Path, report: Path) -> None:
    images = folder / "pictures"
    say("The backbone cannot be downloaded, and inspection needs it. So the demo goes on with `mlcw`,")
    say(f"which needs none, and tells the crops of brick, grass and gravel in {images} apart.\n")
    training.train(Reading(images), model, report, advise=False, method="mlcw")
    say(f"\nOpen {report} in a browser. Try next:")
    _suggest(
        ["predict", model, images / "test" / "brick"],
        ["explain", model, images / "test" / "grass", "-o", folder / "evidence"],
        ["info", model],
        ["evaluate", model, images],
    )


def _suggest(*commands: Sequence[object]) -> None:
    for words in commands:
        say("  " + command_line(["pyrapool", *words]))
