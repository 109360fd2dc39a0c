"""Whether to fine-tune a classifier's backbone, and the cross-validation that keeps its estimate honest.

One backbone is fine-tuned without each of a few folds, and scores that fold. The model takes the mean of
their weights, so every step serves the estimate and the model alike.
"""

from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import replace
from hashlib import sha256
from threading import Lock

import numpy as np
import torch

from pyrapool.core.errors import SettingsError
from pyrapool.core.run import NoCache, Run, one_thread
from pyrapool.core.threads import one_torch_thread
from pyrapool.data.messages import counted, examples
from pyrapool.features.backbone import Backbone
from pyrapool.features.tokens import TokenEncoder
from pyrapool.features.trainable import LowRankUpdate
from pyrapool.methods.checkpoint import Checkpoint, Tensors
from pyrapool.methods.method import Fit, Task
from pyrapool.methods.pretrained.blending import (
    blended,
    clearly_better,
    fit_blend,
    held_out_blend,
    is_hopeless,
)
from pyrapool.methods.pretrained.extraction import upright_sample
from pyrapool.methods.pretrained.learning import MAX_CLASS_MAPS, MAX_EXEMPLARS, TUNING_IMAGES
from pyrapool.methods.pretrained.multiple_instance import MultipleInstanceClassifier
from pyrapool.methods.pretrained.predictor import Pretrained
from pyrapool.methods.pretrained.settings import PretrainedSettings
from pyrapool.methods.pretrained.tuned_branch import TunedBranch, TunedNetwork
from pyrapool.methods.pretrained.tuned_training import BATCH, Start, augmented, canvas, train_network
from pyrapool.methods.pretrained.whitening import Whitening
from pyrapool.solvers.quality import mean_quality
from pyrapool.validation.folds import assign_folds, fold_count
from pyrapool.validation.out_of_fold import NO_FOLD, scorable_folds

RUNS = 3
# By default it is tried under this held-out accuracy, given this many mistakes, and this many images of a
# typical class. Fewer could show no gain.
ROOM_BELOW, LEAST_MISTAKES, LEAST_IMAGES = 0.95, 4, 5
# Nor is it tried where the square would have under this share of a typical image's pixels.
LEAST_SHARE = 1 / 16
# The class maps start from at least this many views.
STARTING_VIEWS = 128


def check_tunable(backbone: Backbone, task: Task, settings: PretrainedSettings) -> None:
    """Raises `SettingsError` if fine-tuning is asked for and cannot be done."""
    if settings.fine_tune and not backbone.is_dinov2:
        raise SettingsError(
            f"Backbone '{backbone.name}' cannot be fine-tuned; only a DINOv2 can. Leave out --fine-tune."
        )
    if settings.fine_tune and len(task.classes) + task.targets.multilabel < 2:
        raise SettingsError(
            "Fine-tuning takes two or more classes. Label some defects, or leave out --fine-tune."
        )


def fine_tuned(fit: Fit, task: Task, settings: PretrainedSettings, run: Run) -> Fit:
    """Returns the frozen model's `fit` with a fine-tuned branch, if it is asked for or pays."""
    predictor, targets, is_trial = fit.predictor, task.targets, settings.fine_tune is None
    assert isinstance(predictor, Pretrained)
    if not (
        _leaves_room(fit, predictor.encoder.backbone, task, settings) if is_trial else settings.fine_tune
    ):
        return fit
    if is_trial:
        run.progress.inform(
            "Trying to fine-tune the backbone, which takes minutes. --no-fine-tune skips that."
        )
    folds = assign_folds(
        targets, task.groups, run.random("folds"), min(RUNS, fold_count(targets, task.groups))
    )
    frozen, tuned, networks = fit.held_out.classes, np.full(targets.signs.shape, np.nan), []
    with closing(_runs(predictor, task, folds, settings, run)) as runs:
        for network, rows, logits in runs:
            networks.append(network)
            tuned[rows] = logits
            if is_trial and is_hopeless(frozen, tuned, task, folds):
                run.progress.inform("Fine-tuning was stopped: it does worse on held-out images.")
                return fit
    known = (True,) * len(task.classes)
    result = _with_branch(fit, _mean(networks), tuned, known, task, folds)
    before, after = (mean_quality(targets, each.held_out.classes) for each in (fit, result))
    figures = "" if after is None else f" Held-out score: {before:.1%} without it, {after:.1%} with it."
    baseline = held_out_blend(frozen, 0 * tuned, known, targets, folds)
    if is_trial and not clearly_better(result.held_out.classes, baseline, task, folds):
        run.progress.inform(f"Fine-tuning is not kept, since it showed no clear gain.{figures}")
        return fit
    run.progress.inform(f"The backbone is fine-tuned.{figures}")
    return result


def carried_through_update(earlier: Pretrained, kept: np.ndarray, fit: Fit, task: Task, run: Run) -> Fit:
    """Returns an update's `fit` with the earlier model's branch, whose blend alone is learned anew.

    The branch cannot learn without the old pixels. Its scores of new images are held out as they are, unless
    an image shares a group with one that the model had. `kept` are the places of the old rows' exemplars.
    """
    if earlier.tuned is None:
        return fit
    assert task.start is not None
    assert task.seen is not None
    old, network = task.start[1], earlier.tuned.network
    columns = [old.index(name) if name in old else 0 for name in task.classes]
    known = tuple(name in old and earlier.tuned.blend.known[old.index(name)] for name in task.classes)
    if sum(known) + task.targets.multilabel < 2:
        run.progress.notice("The fine-tuned backbone is dropped, since its classes are gone.")
        return fit
    weights, length_weights, bias = (each[columns] for each in network.instances.arrays())
    network = replace(network, instances=MultipleInstanceClassifier(weights, length_weights, bias))
    assert isinstance(fit.predictor, Pretrained)
    score = _scorer(network, earlier.tuned_encoder, fit.predictor, task, run)
    new = np.array(
        list(run.map(score, range(task.first, len(task.groups)), "Reading with the tuned backbone"))
    )
    if wrong := np.flatnonzero(_mistakes(new, task.targets.signs[task.first :], known, task)).tolist():
        run.progress.notice(
            "The fine-tuned backbone learns nothing in an update, and may still overrule the label of "
            f"{examples([task.samples[row] for row in wrong])}. To teach it, run `train` on all the images."
        )
    new[np.isin(task.groups, task.groups[task.seen])[task.first :]] = np.nan
    tuned = np.vstack([earlier.tuned.held_out[kept][:, columns], new])
    return _with_branch(fit, network, tuned, known, task, task.folds)


def _leaves_room(fit: Fit, backbone: Backbone, task: Task, settings: PretrainedSettings) -> bool:
    """Whether held-out images could show a gain, on a task for which the time of a trial is bounded."""
    logits, classes = fit.held_out.classes, len(task.classes)
    pixels = settings.fine_tune_tokens * backbone.patch**2
    return bool(
        backbone.is_dinov2
        and classes <= MAX_CLASS_MAPS
        and len(task.samples) <= MAX_EXEMPLARS
        and np.median((task.targets.signs > 0).sum(axis=0)) >= LEAST_IMAGES
        and pixels >= LEAST_SHARE * np.median(task.sizes.prod(axis=1))
        and _mistakes(logits, task.targets.signs, (True,) * classes, task).sum() >= LEAST_MISTAKES
        and (mean_quality(task.targets, logits) or 0) < ROOM_BELOW
    )


def _mistakes(logits: np.ndarray, signs: np.ndarray, known: tuple[bool, ...], task: Task) -> np.ndarray:
    """Whether each row's logits contradict its labels, among the `known` classes. NaN contradicts nothing."""
    logits, signs = logits[:, known], signs[:, known]
    if task.targets.multilabel:
        return (logits * signs < 0).any(axis=1)
    return ((logits < logits.max(axis=1, keepdims=True)) & (signs > 0)).any(axis=1)


def _with_branch(
    fit: Fit, network: TunedNetwork, tuned: np.ndarray, known: tuple[bool, ...], task: Task, folds: np.ndarray
) -> Fit:
    """Adds the branch, given its N x K held-out logits."""
    assert isinstance(fit.predictor, Pretrained)
    assert fit.final_scale is not None
    blend = fit_blend(fit.final_scale, tuned, known, task.targets, folds)
    branch = TunedBranch(network, blend, tuned[fit.predictor.exemplars.rows].astype(np.float32))
    classes = held_out_blend(fit.held_out.classes, tuned, known, task.targets, folds)
    return fit._replace(
        predictor=replace(fit.predictor, tuned=branch),
        held_out=fit.held_out._replace(classes=classes),
        final_scale=blended(blend, fit.final_scale, tuned),
    )


def _runs(
    predictor: Pretrained, task: Task, folds: np.ndarray, settings: PretrainedSettings, run: Run
) -> Generator[tuple[TunedNetwork, np.ndarray, np.ndarray], None, None]:
    """Yields for each fold the network that was trained without it, the fold's rows, and their logits.

    Each finished run is kept in the task's checkpoint, so an interruption loses only those under way.
    """
    used = np.sort(task.targets.rarest_first(run.random("studied"))[:TUNING_IMAGES])
    start, steps = _start(predictor, task, used, settings, run), settings.fine_tune_steps
    digest = sha256(start.backbone.digest + repr((run.seed, steps, start.depths)).encode())
    for array in (start.canvases.numpy(), task.targets.signs[used], folds[used]):
        digest.update(array.tobytes())
    checkpoint, saving = Checkpoint(task.checkpoint, digest.hexdigest(), run.progress), Lock()
    done, left_out = (checkpoint.read() or ({}, {}))[1], scorable_folds(folds) or [NO_FOLD]
    if done:
        run.progress.inform(f"Resuming: the checkpoint holds {counted(len(done), 'run')} of fine-tuning.")

    def without(fold: int) -> tuple[TunedNetwork, np.ndarray, np.ndarray]:
        if str(fold) not in done:
            network = train_network(start, task.targets.rows(used), folds[used] != fold, steps, run, advance)
            with saving:
                done[str(fold)] = _as_tensors(network)
                checkpoint.write({}, done)
        network, rows = _from_tensors(done[str(fold)], start), np.flatnonzero(folds == fold)
        score = _scorer(network, network.encoder(predictor.encoder), predictor, task, run)
        return network, rows, np.reshape(list(map(score, rows.tolist())), (len(rows), len(task.classes)))

    with run.progress.task("Fine-tuning", steps * (len(left_out) - len(done))) as advance:
        yield from run.map(without, left_out)


def _start(
    predictor: Pretrained, task: Task, used: np.ndarray, settings: PretrainedSettings, run: Run
) -> Start:
    """Cuts out the images of the rows `used`, and reads views of them with the frozen backbone."""
    backbone, side = predictor.encoder.backbone, round(settings.fine_tune_tokens**0.5)
    encoder = replace(predictor.encoder, depths=backbone.choose_depths(None, light=True))

    def cut(row: int) -> torch.Tensor:
        return canvas(encoder, *upright_sample(predictor.inspector, task.samples[row]), side)

    def read(first: int) -> torch.Tensor:
        with one_torch_thread():
            views = augmented(
                canvases[shown[first:][:BATCH]], side * backbone.patch, run.random("views", first)
            )
            return encoder.tokens(views, replace(run, cache=NoCache()))[:, 1:]

    canvases = torch.stack(list(run.map(cut, used.tolist())))
    shown = np.arange(max(STARTING_VIEWS, len(used))) % len(used)
    tokens = torch.cat(list(run.map(read, range(0, len(shown), BATCH), "Preparing to fine-tune")))
    with one_thread(), one_torch_thread():
        whitening = Whitening.fit(tokens.flatten(0, 1).numpy(), tokens.shape[2])
        return Start(backbone, encoder.depths, side, whitening, canvases, whitening(tokens)[0].numpy(), shown)


def _scorer(
    network: TunedNetwork, encoder: TokenEncoder, predictor: Pretrained, task: Task, run: Run
) -> Callable[[int], np.ndarray]:
    """A function from a row to its K logits, computed as in prediction."""

    def score(row: int) -> np.ndarray:
        run.check_cancelled()
        tokens = network.tokens(encoder, *upright_sample(predictor.inspector, task.sample(row)), run)
        with one_torch_thread():
            return network.logits(tokens)[0].numpy()

    return score


def _as_tensors(network: TunedNetwork) -> Tensors:
    update = {
        f"{part}/{name}": array for part, each in vars(network.update).items() for name, array in each.items()
    }
    return {name: torch.tensor(array) for name, array in update.items()} | network.instances.state_dict()


def _from_tensors(tensors: Tensors, start: Start) -> TunedNetwork:
    arrays = {name: tensor.numpy() for name, tensor in sorted(tensors.items())}
    down, up = (
        {name.removeprefix(part): array for name, array in arrays.items() if name.startswith(part)}
        for part in ("down/", "up/")
    )
    instances = MultipleInstanceClassifier(arrays["weights"], arrays["length_weights"], arrays["bias"])
    return TunedNetwork(LowRankUpdate(down, up), start.depths, start.side, start.whitening, instances)


def _mean(networks: list[TunedNetwork]) -> TunedNetwork:
    maps = zip(*(each.instances.arrays() for each in networks), strict=True)
    weights, length_weights, bias = (np.mean(each, axis=0) for each in maps)
    return replace(
        networks[0],
        update=LowRankUpdate.mean([each.update for each in networks]),
        instances=MultipleInstanceClassifier(weights, length_weights, bias),
    )
