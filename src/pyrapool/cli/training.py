"""`pyrapool train` and `pyrapool update`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pyrapool.classifier import Classifier, load
from pyrapool.cli import next_steps
from pyrapool.cli.cycle_time import show_cycle_time
from pyrapool.cli.figures import (
    show_assessment,
    show_choices,
    show_classes,
    show_details,
    show_detection_classes,
    show_estimate,
    show_outlook,
)
from pyrapool.cli.reading import Reading
from pyrapool.cli.terminal import say, terminal_run
from pyrapool.core.errors import OutputError, SettingsError
from pyrapool.core.run import Run
from pyrapool.core.sample import Sample
from pyrapool.data import read_inputs
from pyrapool.data.messages import counted
from pyrapool.data.objects import has_objects
from pyrapool.methods import get_method
from pyrapool.report.assessment import Assessment, cross_validation, evaluate
from pyrapool.report.decisions import held_out_decisions
from pyrapool.report.page import check_report_destination, write_report
from pyrapool.report.wording import describe_classes, held_out_warning
from pyrapool.storage.locking import checksum, sole_writer
from pyrapool.storage.model_file import check_model_destination
from pyrapool.training.checks import readable
from pyrapool.training.update import check_updatable


def parse_assignments(method: str, preset: str | None, assignments: list[str]) -> dict[str, Any]:
    """Gives the settings that the preset and the assignments change, checked."""
    overrides = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise SettingsError(f"--set {assignment}: write it as KEY=VALUE, such as --set views=false.")
        overrides[key.strip().replace("-", "_")] = value.strip()
    return get_method(method).configure(preset, overrides).model_dump(mode="json", exclude_unset=True)


def train(
    data: Reading,
    output: Path,
    report: Path | None = None,
    advise: bool = True,
    unlabelled: Sequence[str] = (),
    verbose: bool = False,
    **options: Any,
) -> None:
    """Trains a model, saves it, and prints its figures. Data with a ready split is scored on its test part.

    Args:
        data: the labelled images.
        output: the model file to write.
        report: the page to write, if any.
        advise: end with what to do next.
        unlabelled: images, videos, folders or tables of more images to learn from.
        verbose: also print the method's workings, and the tables of thresholds and confusions.
        **options: the classifier's own.
    """
    check_model_destination(output)
    if report:
        check_report_destination(report)
        if report.resolve() == output.resolve():
            raise OutputError(
                f"{report}: is named for both the model and the report. Give each its own name."
            )
    checkpoint = output.with_name(f".{output.name}.checkpoint")
    classifier = Classifier(checkpoint=checkpoint, **options)
    run = terminal_run(classifier.threads, classifier.device, classifier.scheduler, verbose=verbose)
    with sole_writer(output):
        dataset = data.read("train", run)
        tests: list[Sample] = []
        if part := dataset.held_out_part:
            samples = list(map(classifier.view(), data.read(part, run).samples))
            tests, _ = readable(samples, run, classifier.skip_unreadable)

        if not data.detect and has_objects(dataset.images, data.good, data.no_good):
            run.progress.inform(
                "This trains a classifier. To find the marked objects in new images, give --detect."
            )
        pool = _apart_from(tests, read_inputs(unlabelled, notice=run.progress.notice), run)
        amount = counted(len(dataset.samples), "image")
        say(f"Training on {amount} from {dataset.layout}.", True)
        classifier.set_params(progress=run.progress).fit(dataset, unlabelled=pool).save(output)
        checkpoint.unlink(missing_ok=True)

    model = classifier.model_
    held_out = cross_validation(model, dataset.samples, classifier.held_out_)
    assessment = evaluate(model, tests, run) if tests else held_out
    if basis := assessment if _tests_defects(assessment) else held_out:
        show_outlook(basis.decisions, basis.chance_warning)
    opening = f"Wrote {output}: {describe_classes(model)}."
    show_estimate(model, opening, held_out.decisions if held_out else None, verbose)
    if assessment and tests:
        say(f"\nOn the part '{part}', which it did not learn from:")
        show_assessment(assessment, verbose)
    elif model.detection:
        show_detection_classes(model)
    elif assessment:
        show_details(assessment, verbose)
    if report and assessment:
        write_report(
            assessment, report, f"{output.name} on {data.path.resolve().name}", run, checksum(output)
        )
    elif report:
        run.progress.notice(f"{report} is not written, since no image could be held out.")
    show_cycle_time(model, run, [dataset.samples[row] for row in classifier.held_out_.rows[:8]])
    if advise:
        next_steps.after_training(model, output, assessment)


def update(
    model_file: Path, data: Reading, output: Path, accept_looser: bool, verbose: bool, **options: Any
) -> None:
    """Adds images to a model, saves it, and prints its new figures."""
    check_model_destination(output)
    run = terminal_run(verbose=verbose)
    with sole_writer(output):
        classifier = load(model_file).set_params(progress=run.progress, **options)
        check_updatable(earlier := classifier.model_)
        dataset = data._replace(good=earlier.policy.good).read("train", run, adding=True)
        say(f"Adding {counted(len(dataset.samples), 'image')} from {dataset.layout}.", True)
        classifier.update(dataset, accept_looser=accept_looser).save(output)

    model = classifier.model_
    decisions = held_out_decisions(model)
    show_outlook(decisions, held_out_warning(model, decisions))
    show_estimate(model, f"Wrote {output}: {describe_classes(model)}.", decisions, verbose)
    if added := [name for name in model.classes if name not in earlier.classes]:
        say(f"New: {', '.join(added)}.")
    show_classes(model)
    if verbose:
        show_choices(model, decisions)
    next_steps.after_update(output, model_file)


def _tests_defects(assessment: Assessment | None) -> bool:
    """Whether it has defective parts, and no image that the model was trained on."""
    if assessment is None or assessment.decisions is None:
        return False
    return assessment.decisions.missed_defects.total > 0 and not assessment.trained_on


def _apart_from(tests: Sequence[Sample], unlabelled: Sequence[Sample], run: Run) -> list[Sample]:
    """Leaves out the files of the test part, whose score must be for images that the model has not seen."""

    def file_of(sample: Sample) -> Path | None:
        return sample.source.resolve() if isinstance(sample.source, Path) else None

    tested = set(map(file_of, tests)) - {None}
    kept = [sample for sample in unlabelled if file_of(sample) not in tested]
    if left_out := len(unlabelled) - len(kept):
        run.progress.inform(
            f"Left out of the unlabelled images: {counted(left_out, 'image')} of the test part."
        )
    return kept
