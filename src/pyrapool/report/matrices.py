"""The report's tables whose cells open images: true classes against verdicts, and against labels."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from pyrapool.core.reasons import VERDICTS
from pyrapool.report.assessment import Assessment
from pyrapool.validation.calibration import confidences

Cell = tuple[int, int]
LISTED_MISTAKES = 15


class Matrix(NamedTuple):
    """Samples by their true class and the model's answer.

    Attributes:
        classes: the heading of each row.
        answers: that of each column.
        cells: the assessment's rows behind each (class, answer) that has any, worst first.
        mistakes: the cells in which the answer is wrong.
    """

    classes: list[str]
    answers: list[str]
    cells: dict[Cell, list[int]]
    mistakes: set[Cell]

    def totals(self) -> list[int]:
        """Returns the sum of each row's cells."""
        totals = [0] * len(self.classes)
        for (true, _), rows in self.cells.items():
            totals[true] += len(rows)
        return totals

    def commonest_mistakes(self) -> list[Cell]:
        """Returns the wrong cells that hold the most samples, the fullest first."""
        return sorted(self.mistakes, key=lambda cell: (-len(self.cells[cell]), cell))[:LISTED_MISTAKES]


def verdict_matrix(assessment: Assessment) -> Matrix | None:
    """Returns the verdicts on each class, seen or not; `None` unless the model gives verdicts."""
    if not assessment.model.inspects or (decisions := assessment.decisions) is None:
        return None
    table = {name: rows for name, rows in assessment.rows_by_verdict().items() if any(rows)}
    names = list(table)
    cells = {
        (true, verdict): rows
        for true, name in enumerate(names)
        for verdict, rows in enumerate(table[name])
        if rows
    }
    wrong = decisions.escaped | decisions.rejected
    mistakes = {cell for cell, rows in cells.items() if wrong[rows].any()}
    return Matrix(names, list(VERDICTS), cells, mistakes)


def confusion_matrix(assessment: Assessment) -> Matrix | None:
    """Returns the labels given to each class; `None` if there is no accuracy to measure.

    A cell starts with its confident mistakes, or its least sure successes. In a multi-label task a missed
    class pairs with each that was wrongly found, or else with "(none)". With a class of good parts, unseen
    classes have rows too.
    """
    model = assessment.model
    if not assessment.measures_labels:
        return None
    answers = [*model.classes, *["(none)"] * model.multilabel]
    unseen = [] if model.good is None else list(assessment.figures.unseen)
    cells, none = defaultdict(list), [len(model.classes)]
    sureness = confidences(assessment.chances, model.multilabel) * np.where(assessment.wrong, -1, 1)
    for row in np.argsort(sureness, kind="stable").tolist():
        signs, found = assessment.targets.signs[row], assessment.found[row]
        right, missed, false = (
            np.flatnonzero(m).tolist()
            for m in ((signs > 0) & found, (signs > 0) & ~found, (signs < 0) & found)
        )
        if not assessment.known[row]:
            if not (unseen and assessment.scored[row]):
                continue
            missed = [len(answers) + unseen.index(assessment.samples[row].labels[0])]
        mistakes = (
            [(true, other) for true in missed or none for other in false or none] if missed or false else []
        )
        for cell in [(k, k) for k in right] + mistakes:
            cells[cell].append(row)
    return Matrix(answers + unseen, answers, dict(cells), {cell for cell in cells if cell[0] != cell[1]})
