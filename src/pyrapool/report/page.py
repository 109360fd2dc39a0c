"""An assessment as one HTML file that needs nothing else."""

from datetime import date
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from pyrapool import __version__
from pyrapool.core.run import Run
from pyrapool.data.messages import counted
from pyrapool.inference.promise import threshold_caveat
from pyrapool.inference.rows import describe_sample
from pyrapool.report import wording
from pyrapool.report.assessment import Assessment
from pyrapool.report.changes import Changes
from pyrapool.report.images import embed_images
from pyrapool.report.matrices import Matrix, confusion_matrix, verdict_matrix
from pyrapool.storage.atomic import check_destination, write_atomically
from pyrapool.validation.metrics import percent
from pyrapool.web import templates

GENERATOR = b'<meta name="generator" content="pyrapool'
# Images in the page, and in a cell of right answers. The others are listed by name.
MAX_IMAGES, RIGHT_IMAGES = 400, 12
SUSPECTS, DUPLICATES = 12, 12
SIZE_BANDS = 5


def check_report_destination(path: Path) -> None:
    """Raises `OutputError` unless `path` can be written, and is new or an earlier report."""
    check_destination(path, "an earlier report", lambda start: GENERATOR in start)


def write_report(
    assessment: Assessment,
    path: Path,
    title: str,
    run: Run,
    checksum: str | None = None,
    changes: Changes | None = None,
) -> None:
    """Draws the images and their heat maps, and writes the page to `path`, atomically.

    `checksum` is the SHA-256 of the model's file, and `changes` compare it with an earlier model.
    """
    check_report_destination(path)
    model, decisions = assessment.model, assessment.decisions
    matrices = {"verdicts": verdict_matrix(assessment), "confusions": confusion_matrix(assessment)}
    galleries = {
        "escapes": assessment.escapes(),
        "rejects": assessment.false_rejects(),
        "suspects": [row for row, _ in assessment.suspects()[:SUSPECTS]],
    }
    if comparison := assessment.comparison:
        galleries |= {"missed": comparison.rows_with_missed(), "spurious": comparison.rows_with_false()}
    duplicates = assessment.duplicates[:DUPLICATES]
    listed = [*galleries["suspects"], *(row for pair in duplicates for row in pair), *galleries["escapes"]]
    mistakes = [galleries.get(name, []) for name in ("rejects", "missed", "spurious")]
    shown = _shown(listed, mistakes, [matrix for matrix in matrices.values() if matrix])
    data = {
        "samples": [_entry(assessment, row) for row in range(len(assessment.samples))],
        "images": embed_images(assessment, shown, run),
        "galleries": galleries,
        "duplicates": duplicates,
        "cells": {
            name: {f"{true},{found}": rows for (true, found), rows in matrix.cells.items()}
            for name, matrix in matrices.items()
            if matrix
        },
    }
    environment = templates("pyrapool.report")
    environment.filters |= {"percent": percent, "counted": counted}
    page = environment.get_template("page.html").render(
        title=title,
        version=__version__,
        today=date.today().isoformat(),
        checksum=checksum,
        changes=changes,
        wording=wording,
        assessment=assessment,
        model=model,
        figures=assessment.figures,
        decisions=decisions,
        comparison=comparison,
        located=assessment.detection_figures,
        caveat=threshold_caveat(model),
        choices=decisions.choices(model) if decisions else [],
        bands=_size_bands(assessment),
        curve=[assessment.all_outcomes.decided(level) for level in np.linspace(0.01, 0.99, 50)],
        kernels=model.predictor.kernel_weights() if model.classifies else {},
        learned=model.predictor.describe(),
        data=data,
        **matrices,
    )
    write_atomically(path, page.encode(errors="backslashreplace"))


def _shown(listed: list[int], mistakes: list[list[int]], matrices: list[Matrix]) -> list[int]:
    """Returns the rows to embed: those `listed`, then all mistakes, then some right answers.

    Among the mistakes, and again among the rest, every cell gets one image before any gets two.
    """
    wrong, right = list(mistakes), []
    for matrix in matrices:
        for cell, rows in matrix.cells.items():
            if cell in matrix.mistakes:
                wrong.append(rows)
            else:
                right.append(rows[:RIGHT_IMAGES])
    turns = (*zip_longest(*wrong), *zip_longest(*right))
    in_turn = [row for turn in turns for row in turn if row is not None]
    return list(dict.fromkeys(listed + in_turn))[:MAX_IMAGES]


def _entry(assessment: Assessment, row: int) -> dict[str, Any]:
    """Returns what the caption of one sample says."""
    model, sample, decisions = assessment.model, assessment.samples[row], assessment.decisions
    entry: dict[str, Any] = {"name": describe_sample(sample), "label": "|".join(sample.labels)}
    if assessment.novelty[row] > 0:
        entry["unknown"] = True
    if model.classifies and assessment.scored[row] and not model.detects:
        confidence = assessment.confidence(row)
        entry |= {"found": assessment.predicted(row), "confidence": confidence and f"{confidence:.0%}"}
    if assessment.comparison:
        missed, false = assessment.comparison.mistakes[row]
        found = counted(len(assessment.comparison.listed(row)), "finding")
        entry["findings"] = (
            found + f", {len(false)} false" * bool(false) + f"; {len(missed)} missed" * bool(missed)
        )
    if decisions and decisions.reasons and decisions.scores is not None:
        reason = f" ({decisions.reasons[row]})" * (decisions.reasons[row] not in ("", "defect"))
        entries = assessment.entries
        if model.inspection and entries is not None and model.inspection.set_aside[entries[row]]:
            reason = " (set aside: no other good part has this)"
        entry |= {"verdict": decisions.verdict(row), "score": f"{decisions.scores[row]:+.2f}{reason}"}
    return entry


def _size_bands(assessment: Assessment) -> list[dict[str, Any]]:
    """Returns the accuracy in bands of the longer side that hold about equally many images."""
    if not assessment.measures_labels:
        return []
    sides, right = assessment.sizes.max(axis=1)[assessment.known], ~assessment.wrong[assessment.known]
    band = np.searchsorted(np.quantile(sides, np.arange(1, SIZE_BANDS) / SIZE_BANDS, method="lower"), sides)
    members = [band == number for number in np.unique(band)]
    return [
        {"least": sides[m].min(), "most": sides[m].max(), "count": m.sum(), "accuracy": right[m].mean()}
        for m in members
    ]
