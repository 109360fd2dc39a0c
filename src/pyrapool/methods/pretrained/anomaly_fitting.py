"""Fills the memory bank from good images, and scores each training image without its own group."""

from dataclasses import replace

import numpy as np
import torch

from pyrapool.core.predictor import Scores
from pyrapool.core.run import Run, one_thread
from pyrapool.core.sample import Sample
from pyrapool.data import load_sample
from pyrapool.features.tokens import TokenEncoder
from pyrapool.methods.method import Task
from pyrapool.methods.pretrained.anomaly import AnomalyDetector
from pyrapool.methods.pretrained.coreset import Coreset
from pyrapool.methods.pretrained.extraction import Features
from pyrapool.methods.pretrained.known_defects import fit_resemblance
from pyrapool.methods.pretrained.memory_bank import MemoryBank
from pyrapool.methods.pretrained.overview import HANDICAP, Overview, overview_tiling
from pyrapool.methods.pretrained.predictor import Pretrained
from pyrapool.methods.pretrained.settings import PretrainedSettings
from pyrapool.methods.pretrained.synthetic_flaws import flaw_direction
from pyrapool.methods.pretrained.views import ANGLES, ExtraView
from pyrapool.nn.devices import one_torch_thread
from pyrapool.validation.folds import rows_by_group
from pyrapool.validation.thresholds import find_outliers

# The onset of the flaw term is this quantile of the lean of a typical good image's tokens.
ONSET_QUANTILE = 0.99


def fit_detectors(
    encoder: TokenEncoder, task: Task, settings: PretrainedSettings, run: Run
) -> tuple[AnomalyDetector | None, Overview | None]:
    """Returns the detector of the tiles and the overview, for a new model with a class of good parts.

    Each bank has at most `bank_size` entries. Small images get no overview.
    """
    if task.good is None:
        return None, None
    direction, tiling = flaw_direction(encoder, run), overview_tiling(encoder.tiling, task.sizes)
    detector = fit_detector(encoder, task, settings, run, direction)
    coarse = tiling and fit_detector(replace(encoder, tiling=tiling), task, settings, run, direction)
    return detector, Overview(tiling, coarse) if tiling and coarse else None


def fit_detector(
    encoder: TokenEncoder,
    task: Task,
    settings: PretrainedSettings,
    run: Run,
    start: AnomalyDetector | np.ndarray,
) -> AnomalyDetector | None:
    """Returns a detector whose bank covers the task's good samples, if there are any.

    `start` is the flaw direction of a new detector or, in an update, the earlier detector. The owners of its
    bank are then rows of `task`, and the samples are the task's last rows.
    """
    if task.good is None:
        return None
    first = len(task.groups) - len(task.samples)
    rows = np.flatnonzero(task.targets.signs[first:, task.good] > 0).tolist()
    earlier, direction = (
        (None, start) if isinstance(start, np.ndarray) else (start, start.flaw_direction.numpy())
    )
    coreset, onsets = Coreset(settings.bank_size, task.groups), []
    if earlier:
        for part in filter(None, (earlier.bank.entries, earlier.bank.substitutes)):
            coreset.add(*part)
    samples = [task.samples[row] for row in rows]
    found = run.spread(_good_tokens, (encoder, direction, settings), samples, "Filling the memory bank")
    with one_thread(), one_torch_thread():
        for (tokens, onset), row in zip(found, rows, strict=True):
            coreset.add(tokens, first + row)
            onsets.append(onset)
        bank = MemoryBank(*coreset.reduce(), encoder.widths())
    if not len(bank.entries.owners):
        return None
    return earlier.with_bank(bank) if earlier else AnomalyDetector(bank, direction, float(np.median(onsets)))


def add_anomaly_branch(
    predictor: Pretrained, held_out: Scores, features: Features, task: Task, run: Run
) -> tuple[Pretrained, Scores]:
    """Adds the detector of `features` to a predictor, and its scores, each without its group, to `held_out`.

    Good images that stand out are taken out of the bank. One defective image among the good ones would
    otherwise teach the model to pass its defect.
    """
    assert features.network.detector is not None
    detector: AnomalyDetector = features.network.detector
    overview, exemplars = features.network.overview, predictor.exemplars
    is_good = task.targets.signs[:, task.good] > 0

    def held_out_without(outliers: np.ndarray) -> tuple[AnomalyDetector, Overview | None, np.ndarray]:
        tiles = detector.with_bank(detector.bank.without(outliers))
        fine = _scores(tiles, features, slice(tiles.kept), task.groups, run)
        if overview is None:
            return tiles, None, fine
        whole = overview.detector.with_bank(overview.detector.bank.without(outliers))
        coarse = _scores(whole, features, slice(tiles.kept, None), task.groups, run)
        typical = is_good & ~np.isnan(fine + coarse)
        gap = float(np.median(fine[typical]) - np.median(coarse[typical])) if typical.any() else 0.0
        return tiles, Overview(overview.tiling, whole, gap - HANDICAP), np.fmax(fine, coarse + gap - HANDICAP)

    # An outlier may hide another with the same defect, which stands out only once the first is gone.
    outliers, result = np.zeros(0, int), held_out_without(np.zeros(0, int))
    while len(found := np.setdiff1d(find_outliers(np.where(is_good, result[2], np.nan)), outliers)):
        outliers = np.union1d(outliers, found)
        result = held_out_without(outliers)
    detector, overview, anomaly = result

    rows = exemplars.rows[: len(exemplars.candidates)]
    sides = rows[~is_good[rows]], rows[is_good[rows] & ~np.isin(rows, outliers)]
    with one_torch_thread():
        resemblance, resemblances = fit_resemblance(features.worst, detector.kept, *sides, task.groups)
    exemplars = replace(exemplars, outliers=tuple(outliers.tolist()))
    return (
        replace(
            predictor, detector=detector, overview=overview, resemblance=resemblance, exemplars=exemplars
        ),
        held_out._replace(anomaly=anomaly, resemblance=None if resemblance is None else resemblances),
    )


def _scores(
    detector: AnomalyDetector, features: Features, part: slice, groups: np.ndarray, run: Run
) -> np.ndarray:
    """Each image's score without its own group, from that `part` of its worst tokens."""
    members = rows_by_group(groups)

    def score(row: int) -> float:
        own = detector.bank.left_out(members[groups[row]])
        if own.is_all or not features.complete[row]:
            return np.nan
        with one_torch_thread():
            return detector.rescore(torch.from_numpy(features.worst.take([row], part)[0]).float(), own)

    return np.array(list(run.map(score, range(len(groups)))))


def _good_tokens(
    shared: tuple[TokenEncoder, np.ndarray, PretrainedSettings], sample: Sample, run: Run
) -> tuple[np.ndarray, float]:
    """The region's tokens, or a coreset of them if they are more than the bank holds; and their onset."""
    (encoder, direction, settings), original = shared, load_sample(sample)
    coreset, leans = Coreset(settings.bank_size, np.zeros(1, int)), []
    angles = (0, *ANGLES) if settings.any_angle else (0,)
    turned = (ExtraView(False, angle).apply(*original, encoder.tiling.context[1]) for angle in angles)
    tiles = (
        tile for image, region in turned for tile in encoder.tiles(image, encoder.plan(image, region), run)
    )
    with one_torch_thread():
        for tile in tiles:
            tokens = tile.tokens[tile.places.inside]
            coreset.add(tokens.half().numpy(), 0)
            leans.append(tokens.numpy() @ direction)
        return coreset.reduce()[0].tokens, float(np.quantile(np.concatenate(leans), ONSET_QUANTILE))
