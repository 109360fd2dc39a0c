"""Chooses the unlabelled images that a method may learn from.

None may show the same part as a labelled image. That image would otherwise still be learned from, without
its label, while it is held out, and the estimate would be for images that the model has seen.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pyrapool.core.run import Run
from pyrapool.core.sample import Sample
from pyrapool.data.messages import counted, examples
from pyrapool.features.intensity import IntensityRange
from pyrapool.inference.view import View
from pyrapool.methods.method import Task
from pyrapool.training.checks import Checked, check_samples, out_of_range
from pyrapool.validation.groups import exact_copies, group_with_earlier
from pyrapool.validation.ledger import Ledger

# The model keeps the pooled vectors of each, and the graph over them takes time in their square.
MAX_UNLABELLED = 2000


def choose_unlabelled(
    samples: Sequence[Sample], task: Task, labelled: Ledger, view: View, intensity: IntensityRange, run: Run
) -> tuple[list[Sample], Ledger | None]:
    """Leaves out the samples that cannot be used, and says which.

    Args:
        samples: the unlabelled images. Any labels that they have are ignored.
        task: of the labelled images.
        labelled: their ledger.
        view: how all images are read.
        intensity: the range of the labelled images' pixel values.
        run: hears the notices.

    Returns:
        The other samples, each once and in an order of their own; and their ledger, if there are any.
    """
    if samples and (task.detect or task.targets.multilabel or len(task.classes) < 2):
        run.progress.notice(
            "The unlabelled images are not used. They help a model that gives each image one of two or more "
            "classes, and not a multi-label one, a detector or one of good parts alone."
        )
        return [], None
    samples = [replace(sample, labels=(), ignored=(), objects=None) for sample in samples]
    whole = [sample for sample in samples if not sample.region]
    if whole and all(sample.region for sample in task.samples):
        run.progress.notice(
            f"The labelled samples are regions, so whole unlabelled images are not used: {examples(whole)}. "
            "Give a table with the columns path, xmin, ymin, xmax and ymax."
        )
        samples = [sample for sample in samples if sample.region]
    if len(samples) > MAX_UNLABELLED:
        run.progress.inform(f"Of {len(samples):,} unlabelled images, {MAX_UNLABELLED:,} are drawn at random.")
        samples.sort(key=lambda sample: (str(sample), sample.region or ()))
        drawn = run.random("unlabelled").permutation(len(samples))[:MAX_UNLABELLED]
        samples = [samples[row] for row in drawn]
    if not samples:
        return [], None
    checked = check_samples(samples, view, run, skip_unreadable=True)
    if odd := out_of_range(checked, intensity):
        run.progress.notice(
            f"Not used, since their pixel values are far outside the labelled images': {examples(odd)}."
        )
    left_out = set(odd)
    rows = [same[0] for same in exact_copies(checked.surveys) if checked.samples[same[0]] not in left_out]
    if not rows:
        return [], None
    samples, surveys = [checked.samples[row] for row in rows], [checked.surveys[row] for row in rows]

    signs = np.zeros((len(samples), labelled.signs.shape[1]), np.int8)
    grouping, kept = group_with_earlier(labelled, samples, surveys, signs, run)
    ledger = grouping.ledger.rows(np.arange(len(kept), len(kept) + len(samples)))
    groups, is_copy = grouping.ledger.groups, np.isin(ledger.fingerprints, labelled.fingerprints)
    own = groups[len(kept) :]
    apart = np.flatnonzero(~np.isin(own, np.append(groups[: len(kept)], own[is_copy])))
    if related := len(samples) - len(apart):
        run.progress.inform(
            f"Left out of the unlabelled images: {counted(related, 'image')} that the labelled ones have, "
            "as a copy or in one group."
        )
    if not len(apart):
        return [], None
    return [samples[row] for row in apart], replace(ledger.rows(apart), signs=signs[apart, :0])


def still_unlabelled(unlabelled: Ledger, labelled: Checked, run: Run) -> np.ndarray:
    """Returns the rows of a model's `unlabelled` that share no group with the newly `labelled` images."""
    signs = np.zeros((len(labelled.samples), 0), np.int8)
    grouping, kept = group_with_earlier(unlabelled, labelled.samples, labelled.surveys, signs, run)
    groups = grouping.ledger.groups
    return kept[~np.isin(groups[: len(kept)], groups[len(kept) :])]
