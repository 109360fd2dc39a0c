"""The evidence that each training image gave while it was held out, for a model with a memory bank."""

import numpy as np

from pyrapool.core.evidence import Sized
from pyrapool.core.predictor import Scores
from pyrapool.core.run import Run
from pyrapool.core.sample import Sample
from pyrapool.data import load_sample
from pyrapool.data.objects import ground_truth
from pyrapool.inference.objects import as_marked, confident, painted_out, sized
from pyrapool.methods.method import Fit, Task
from pyrapool.validation.calibration import probabilities
from pyrapool.validation.folds import rows_by_group
from pyrapool.validation.fusion import fit_fusion, named_defect
from pyrapool.validation.inspection import HeldOutObjects, Inspection


def fit_inspection(
    fit: Fit, task: Task, final: Scores, logits: np.ndarray, run: Run
) -> tuple[Inspection, np.ndarray, np.ndarray]:
    """Learns the fusion, and gathers the held-out evidence.

    Args:
        fit, task: of a model with a memory bank.
        final: the N held-out scores, on the final model's scale.
        logits: N x K, calibrated, in which no choice has seen an image's label.
        run: supplies the threads.

    Returns:
        The inspection; the training rows that have an entry in it; and the logits under its fusion.
    """
    assert fit.calibrated is not None
    assert task.good is not None
    own, sets_rate, aside = fit.calibrated
    is_good = task.targets.signs[:, task.good] > 0
    own = final._replace(anomaly=own.anomaly)
    fusion = fit_fusion(
        own, fit.held_out.classes, task.good, is_good & sets_rate & ~aside, ~is_good, task.groups
    )
    anomalies, rate_anomalies = (fusion(each).astype(np.float32) for each in (final, own))
    logits = fusion.favour_good(logits, np.nan_to_num(anomalies, nan=np.inf))
    named = np.nan_to_num(named_defect(probabilities(logits, False), task.good)) * (not task.detect)
    rows = np.flatnonzero(~np.isnan(anomalies) & (sets_rate | ~is_good))
    unknown = np.nan_to_num(final.foreign, nan=-1) > 0
    inspection = Inspection(
        fusion,
        anomalies=anomalies[rows],
        groups=task.groups[rows],
        rate_anomalies=rate_anomalies[rows],
        rate_groups=task.certain_groups[rows],
        is_good=is_good[rows],
        set_aside=aside[rows],
        named=named[rows].astype(np.float32),
        unknown=unknown[rows],
        objects=_objects(fit, task, rows, run) if task.detect else None,
    )
    return inspection, rows, logits


def marked_objects(task: Task, row: int) -> tuple[Sized, ...]:
    """Returns what was marked on a training image, as the rules would see it."""
    width, height = task.sizes[row].tolist()
    truth = ground_truth(task.samples[row], task.classes, (width, height))
    return as_marked(truth, task.classes, width, height)


def _objects(fit: Fit, task: Task, rows: np.ndarray, run: Run) -> HeldOutObjects:
    assert fit.detection is not None
    detections = fit.detections or {}
    least = fit.detection.min_confidence
    members = rows_by_group(task.groups)

    def found(row: int) -> tuple[tuple[Sized, ...], float, float]:
        findings, near_miss = confident(detections.get(row, ()), least, task.classes)
        if not findings:
            return (), near_miss, np.nan
        (pixels, region), left_out = load_sample(task.samples[row]), members[task.groups[row]].tolist()
        rest = fit.predictor.anomaly(Sample(painted_out(pixels, findings), region), run, left_out)
        return sized(findings, region, least), near_miss, rest

    results = list(run.map(found, rows.tolist(), "Judging held-out parts"))
    tables = [each[0] for each in results], [marked_objects(task, row) for row in rows.tolist()]
    numbers = np.array([each[1:] for each in results], np.float32).reshape(-1, 2).T.copy()
    return HeldOutObjects(*(HeldOutObjects.table(each, task.classes) for each in tables), *numbers)
