"""Fanello and colleagues, 2014: a pyramid beside pooling by mid-level classification weights."""

from collections.abc import Sequence
from contextlib import ExitStack
from itertools import combinations
from typing import Any, Literal

import numpy as np
from pydantic import Field

from pyrapool.coding.coder import CodedEncoder
from pyrapool.core.cells import Grid
from pyrapool.core.predictor import Scores
from pyrapool.core.run import Run
from pyrapool.core.settings import GridSetting
from pyrapool.methods.method import Fit, Method, Task
from pyrapool.methods.pipeline import Pipeline
from pyrapool.methods.sift_settings import PLAIN_LLC, LLCSettings
from pyrapool.methods.sift_stages import describe, learn_llc, pool_all, pyramid, stack
from pyrapool.pooling.cell_classifiers import Cells, LeftOut, fit_rls, fit_svm
from pyrapool.pooling.pyramid import Pyramid
from pyrapool.solvers.heads import fit_linear_head
from pyrapool.solvers.kernels import Vectors

# Each fold that is validated on has all images pooled and compared again, so folds are taken only until
# they hold this many images.
VALIDATED_IMAGES = 600


class MlcwSettings(LLCSettings):
    cells: GridSetting = Field(Grid(16, 16), description="The grid whose cells the cell classifiers score.")
    cell_classifier: Literal["rls", "svm"] = Field("rls", description="rls (least squares) or svm.")
    combine: Literal["held-out", "mkl", "concatenate", "supervised"] = Field(
        "held-out",
        description="The two blocks' weights: by held-out loss, by the paper's mkl, equal (concatenate), "
        "or supervised for that block alone.",
    )
    shrinkage: float = Field(0.0, ge=0, le=1, description="How far the weights are moved back toward equal.")


def fit(task: Task, settings: MlcwSettings, run: Run) -> Fit:
    """Learns a dictionary and cross-fitted cell classifiers, and fits a head on both pooled vectors."""
    sift, descriptors = describe(task, settings, run)
    encoder, spatial = CodedEncoder(sift, learn_llc(descriptors, settings, run)), pyramid(settings)
    alone = settings.combine == "supervised"
    combine = "concatenate" if settings.combine == "supervised" else settings.combine
    validated, pairs = _nested_folds(task.folds)
    with ExitStack() as files:
        blocks, cell_codes = pool_all(task, encoder, spatial, run, files, also=[Pyramid((settings.cells,))])
        cells = Cells(lambda i: cell_codes[i][0][0], task.targets, settings.cells, settings.power)
        fit_cells = fit_rls if settings.cell_classifier == "rls" else fit_svm
        poolers = fit_cells(cells, task.folds, run, pairs=pairs)

        def supervised(left_out: Sequence[LeftOut]) -> dict[str, Vectors]:
            images = range(len(left_out))
            rows = run.map(
                lambda i: poolers[left_out[i]].finish(cell_codes[i][0]), images, "Pooling by class"
            )
            return stack(rows, files)

        def without(held: int) -> list[LeftOut]:
            both = [frozenset((held, fold)) for fold in task.folds.tolist()]
            return [pair if pair in pairs else held for pair in both]

        head, held_out = fit_linear_head(
            ({} if alone else blocks) | supervised(task.folds.tolist()),
            task.targets,
            np.where(np.isin(task.folds, validated), task.folds, -1),
            run,
            settings.c,
            combine,
            settings.shrinkage,
            relearned={fold: supervised(without(fold)) for fold in validated},
        )
    return Fit(
        Pipeline(encoder, (poolers[-1],) if alone else (spatial, poolers[-1]), head),
        Scores.from_classes(held_out),
    )


def _nested_folds(folds: np.ndarray) -> tuple[list[int], list[frozenset[int]]]:
    """Returns the folds that are validated on, and the pairs of folds that their poolers must leave out.

    With only two folds, leaving out both would leave nothing to learn from. There are then no pairs, and
    the training images are pooled by the classifiers that learned from them.
    """
    numbers, sizes = np.unique(folds[folds >= 0], return_counts=True)
    validated = numbers[sizes.cumsum() - sizes < VALIDATED_IMAGES].tolist()
    pairs = [frozenset(pair) for pair in combinations(numbers.tolist(), 2) if pair[0] in validated]
    return validated, pairs if len(numbers) > 2 else []


_PAPER: dict[str, Any] = PLAIN_LLC | {
    "step": 8,
    "words": 1024,
    "cells": "16x16",
    "cell_classifier": "svm",
    "combine": "mkl",
}

METHOD = Method(
    "Dense SIFT, LLC, max pyramid and supervised pooling, MKL (Fanello).",
    MlcwSettings,
    {
        "paper": _PAPER,
        "voc2007": _PAPER | {"words": 4096, "grids": "1x1,2x2,3x1", "max_side": None},
        "caltech256": _PAPER | {"words": 4096},
        "icubworld": _PAPER | {"max_side": None},
    },
    fit,
)
