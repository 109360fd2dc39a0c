"""Which question or attribute of a labelling project is the label."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from pyrapool.core.annotation import AnnotatedImage, Annotation
from pyrapool.core.errors import DataError
from pyrapool.data.layouts.layout import Request
from pyrapool.data.messages import counted, examples
from pyrapool.data.names import is_good

# How `--label-from` names the class of an annotation whose question has no name.
OWN_LABEL = "label"
# Label Studio's importer of COCO files makes two questions of one: this, and `labelpolygons`.
IMPORTED_BOXES = "label_rectangles"


def choose_labels(images: list[AnnotatedImage], path: Path, request: Request) -> list[AnnotatedImage]:
    """Gives the images with the chosen question or attribute as the label of each annotation.

    Raises:
        DataError: there are several questions, or an attribute that varies, and none was chosen.
    """
    annotations = [a for image in images for a in image.annotations if not a.ignored]
    answers: dict[str, list[str]] = defaultdict(list)
    for annotation in annotations:
        answers[annotation.question or OWN_LABEL].append(annotation.label)
        for name, values in annotation.attributes.items():
            answers[name] += values
    offered = "; ".join(f"{name} ({examples(values)})" for name, values in answers.items())

    if request.label_from is None:
        questions = {a.question for a in annotations if a.question != IMPORTED_BOXES} - {""}
        attributes = {name for annotation in annotations for name in annotation.attributes}
        if len(questions) > 1 or any(_varies(name, annotations) for name in attributes):
            raise DataError(
                f"{path} has several things that could be the label: {offered}. "
                "Say which with `--label-from NAME`."
            )
        if attributes:
            request.notice(
                f"{path}: attributes not used, as they never vary: {examples(sorted(attributes))}."
            )
        return images

    names = [request.label_from] if request.label_from in answers else request.label_from.split(",")
    if unknown := [name for name in names if name not in answers]:
        raise DataError(
            f"{path} has no question or attribute '{unknown[0]}'. Give --label-from one of: {offered}."
        )
    chosen = [_relabelled(image, names, request.good) for image in images]
    asked = {a.question for a in annotations if not a.attributes.keys().isdisjoint(names)}
    lacking = [
        image
        for image in images
        for a in image.annotations
        if a.question in asked and not a.ignored and not _answers(a, names)
    ]
    if lacking:
        amount = counted(len(lacking), "annotation")
        request.notice(f"Left out {amount} with no '{request.label_from}': {examples(lacking)}.")
    return chosen


def _varies(name: str, annotations: list[Annotation]) -> bool:
    asked = {annotation.question for annotation in annotations if name in annotation.attributes}
    return len({a.attributes.get(name) for a in annotations if a.question in asked}) > 1


def _answers(annotation: Annotation, names: list[str]) -> tuple[str, ...]:
    values = tuple(value for name in names for value in annotation.attributes.get(name, ()))
    return values or ((annotation.label,) if (annotation.question or OWN_LABEL) in names else ())


def _relabelled(image: AnnotatedImage, names: list[str], good: str | None) -> AnnotatedImage:
    kept = [replace(a, label=label) for a in image.annotations for label in _answers(a, names)]
    others = [a for a in image.annotations if not _answers(a, names)]
    if kept:
        # An object without an answer is still there, and must not be taken for background.
        kept += [replace(a, ignored=True) for a in others if a.region]
    # Where only other questions were answered, nobody has said that the image shows nothing.
    reviewed = image.reviewed and (bool(kept) or all(is_good(a.label, good) for a in others))
    return replace(image, annotations=tuple(kept), reviewed=reviewed)
