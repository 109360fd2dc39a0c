"""Labels in the forms that Python callers give them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
from scipy.sparse import issparse

from pyrapool.core.annotation import AnnotatedImage, Annotation
from pyrapool.core.errors import DataError
from pyrapool.core.sample import Sample
from pyrapool.data.messages import examples

_SEVERAL = list | tuple | set | frozenset | np.ndarray


def attach_labels(
    samples: Sequence[Sample], y: Any, multilabel: bool = False, known: Mapping[str, Any] | None = None
) -> tuple[list[Sample], dict[str, Any], bool]:
    """Gives the samples with their labels as names, each name's value, and whether the task is multi-label.

    Args:
        samples: the images.
        y: a label each, a collection of labels each, or a 0/1 matrix; `None` if the samples have labels.
        multilabel: whether samples that have one label each are still a multi-label task.
        known: the name and value of each class of a model, in column order. Labels that equal those values
            take their names, and the columns of a matrix are those classes.
    """
    known = known or {}
    if y is None:
        if not multilabel and not any(sample.labels for sample in samples):
            raise DataError("No labelled images were given. Call fit(images, labels), or fit('folder').")
        names = sorted(classes_shown(samples))
        return list(samples), dict(zip(names, names, strict=True)), multilabel or _uneven(samples)
    headings = list(getattr(y, "columns", ()))
    y = y.toarray() if issparse(y) else np.asarray(y) if hasattr(y, "__array__") else y
    # One column is a label each, unless the model has just one class.
    narrowest = 1 if len(known) == 1 else 2
    rows = list(y.ravel() if isinstance(y, np.ndarray) and y.shape[1:] == (1,) and narrowest > 1 else y)
    if len(rows) != len(samples):
        raise DataError(f"There are {len(samples)} images but {len(rows)} labels. Give one each.")
    multilabel = any(isinstance(row, _SEVERAL) for row in rows)
    columns: list[Any] = []
    if _is_indicator(rows, narrowest):
        columns = _classes_of_columns(len(rows[0]), headings, known)
        rows = [list(compress(columns, row)) for row in rows]
    sets = [[_plain(label) for label in (row if isinstance(row, _SEVERAL) else [row])] for row in rows]
    try:
        values = sorted({*columns}.union(*sets))
    except TypeError:
        raise DataError("Labels mix text and numbers. Make them all one or the other.") from None
    names_of = {value: name_of(value, known) for value in values}
    labelled = [
        replace(sample, labels=tuple(names_of[label] for label in labels))
        for sample, labels in zip(samples, sets, strict=True)
    ]
    return labelled, {name: value for value, name in names_of.items()}, multilabel


def classes_shown(samples: Sequence[Sample]) -> set[str]:
    """Gives the labels of the samples, and of their objects."""
    objects = {each.label for sample in samples for each in sample.objects or () if not each.ignored}
    return objects.union(*(sample.labels for sample in samples))


def attach_objects(samples: Sequence[Sample], y: Any) -> list[AnnotatedImage]:
    """Gives each image with its annotations, of which `y` has a list for each."""
    rows = [] if y is None else list(y)
    listed = all(isinstance(row, list | tuple) and all(_is_annotation(a) for a in row) for row in rows)
    if len(rows) != len(samples) or not listed or any(sample.region for sample in samples):
        raise DataError(
            "To learn to detect, give the path of annotated data; or whole images, and for each a list of "
            "`Annotation`s, whose labels are text. The list of a good part is empty."
        )
    return [
        AnnotatedImage(sample.source, tuple(row), name=str(sample), group=sample.group)
        for sample, row in zip(samples, rows, strict=True)
    ]


def name_of(label: Any, classes: Mapping[str, Any]) -> str:
    """Gives the name of the class whose value equals `label`, as 1 equals 1.0, or else `label` as text."""
    return next((name for name, value in classes.items() if value == label), str(label))


def are_class_numbers(values: Iterable[Any]) -> bool:
    """Tells whether these could be labels that scikit-learn has replaced by their numbers, from 0."""
    return all(type(value) is int and value >= 0 for value in values)


def _is_annotation(value: Any) -> bool:
    return isinstance(value, Annotation) and isinstance(value.label, str)


def _uneven(samples: Sequence[Sample]) -> bool:
    return any(len(sample.labels) != 1 for sample in samples)


def _classes_of_columns(width: int, headings: list[Any], known: Mapping[str, Any]) -> list[Any]:
    """Gives the class that each column of a 0/1 matrix stands for."""
    values, numbers = list(known.values()), list(range(width))
    if values == numbers[: len(values)]:
        return numbers
    # The headings of a data frame, unless they are only its default numbers.
    named = bool(headings) and headings != numbers
    if named and set(values) <= set(headings):
        return headings
    if width == len(values) and not named:
        return values
    raise DataError(
        f"The columns of the 0/1 matrix are not the model's {len(values)} classes ({examples(known)}). "
        "Give a column for each of `classes_`; to add a class, give a set of labels for each image."
    )


def _is_indicator(rows: list[Any], narrowest: int) -> bool:
    ordered = all(
        isinstance(row, list | tuple | np.ndarray) and len(row) == len(rows[0]) >= narrowest for row in rows
    )
    return bool(rows) and ordered and all(entry in (0, 1) for row in rows for entry in row)


def _plain(label: Any) -> str | int | float:
    label = label.item() if isinstance(label, np.generic) else label
    if not isinstance(label, str | int | float) or label != label:
        raise DataError(f"The label {label!r} is missing, or neither text nor a number. Give each image one.")
    return label
