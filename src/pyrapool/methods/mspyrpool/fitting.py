"""From a task to a trained network: its images, its split, its first weights, and the training."""

import json
from dataclasses import asdict, replace
from hashlib import sha256

import numpy as np
import torch
from torch import nn

from pyrapool.core.errors import SettingsError
from pyrapool.core.predictor import Scores
from pyrapool.core.run import Run, one_thread
from pyrapool.core.threads import one_torch_thread
from pyrapool.methods.checkpoint import Checkpoint
from pyrapool.methods.method import Fit, Task
from pyrapool.methods.mspyrpool.augmentation import describe_augmentation
from pyrapool.methods.mspyrpool.framing import Framing
from pyrapool.methods.mspyrpool.initialisation import initialise, sample_windows
from pyrapool.methods.mspyrpool.learner import Learner
from pyrapool.methods.mspyrpool.passes import Passes, piece_mapper
from pyrapool.methods.mspyrpool.settings import Architecture, NetworkSettings
from pyrapool.methods.mspyrpool.stages import ConvolutionEncoder, to_network, to_pipeline
from pyrapool.methods.mspyrpool.training import Training
from pyrapool.methods.mspyrpool.views import MEMORY_BYTES, Views
from pyrapool.nn.devices import choose_device, keep_freed_memory
from pyrapool.nn.network import MSPyrPool

# The pooled vectors of this many images set the centre and scale of the last layer's input.
MEASURED_IMAGES = 128


def fit(task: Task, settings: NetworkSettings, run: Run) -> Fit:
    """Trains a network, afresh or from `task.start`. Only one fold, if any, gets held-out scores."""
    device = choose_device(run.device)
    keep_freed_memory()
    held = _held_out(task) if settings.validation else np.zeros(len(task.samples), bool)
    rows, held_rows = np.flatnonzero(~held), np.flatnonzero(held)
    # Building a module draws from PyTorch's global stream, which is the caller's; no such draw is kept.
    with one_torch_thread(), one_thread(), torch.random.fork_rng(devices=[]):
        network, views = _inherited(task, settings, run) if task.start else _fresh(task, rows, settings, run)
        if views.shrunk:
            run.progress.notice(
                f"{views.shrunk} of {len(task.samples)} images are shrunk to {views.framing.max_side} "
                "pixels on their longer side, as the setting 'max_side' asks."
            )
        checkpoint = Checkpoint(task.checkpoint, _fingerprint(task, settings, run, views), run.progress)
        with piece_mapper(run.threads, device) as mapper:
            passes = Passes(views, network.description.channels, device, mapper)
            measured = run.random("network centre").permutation(rows)[:MEASURED_IMAGES]
            pooled = passes.score(network.to(device).pooled, measured)
            learner = Learner(network, pooled.to(device), settings.even_levels, settings.whitened_axes)
            if settings.feature_rate == 0:
                passes = _freeze_features(network, passes, settings)
            training = Training(learner, passes, task.targets, settings, run, checkpoint)
            logits = training.fit(rows, held_rows)
        pipeline = to_pipeline(learner.release(), views.framing, training.describe())
    held_out = np.full(task.targets.signs.shape, np.nan, np.float32)
    if logits is not None:
        held_out[held_rows] = logits
    return Fit(pipeline, Scores.from_classes(held_out))


def _freeze_features(network: MSPyrPool, passes: Passes, settings: NetworkSettings) -> Passes:
    """Leaves only the last layer to learn. Without augmentation, each image is then pooled only once."""
    network.requires_grad_(False).head.requires_grad_(True)
    count = len(passes.views.sizes)
    if describe_augmentation(settings) != "none" or 4 * count * network.head.in_features > MEMORY_BYTES:
        return passes
    return replace(passes, frozen=passes.score(network.pooled, np.arange(count)))


def _held_out(task: Task) -> np.ndarray:
    """The fold that validates the most classes, of those that leave every class something to learn from."""
    shows = task.targets.signs > 0
    folds = [task.folds == fold for fold in np.unique(task.folds[task.folds >= 0])]
    usable = [held for held in folds if (shows[~held].any(axis=0) == shows.any(axis=0)).all()]
    return max(usable, key=lambda held: shows[held].any(axis=0).sum(), default=np.zeros(len(shows), bool))


def _framing(task: Task, settings: NetworkSettings) -> Framing:
    each_picture = settings.standardise == "picture"
    return Framing(task.intensity, settings.min_side, settings.max_side, settings.margin, each_picture)


def _fresh(task: Task, rows: np.ndarray, settings: NetworkSettings, run: Run) -> tuple[MSPyrPool, Views]:
    widest = settings.describe(3 if settings.colour else 1)
    views = Views(task.samples, _framing(task, settings), widest, run, measure=True)
    network = MSPyrPool(settings.describe(views.channels), len(task.classes))
    random = run.random("network start")
    windows = sample_windows(views, rows, network.description, random)
    initialise(network, windows, settings.initialisation == "clusters", random)
    return network, views


def _inherited(task: Task, settings: NetworkSettings, run: Run) -> tuple[MSPyrPool, Views]:
    """The earlier network. Its classes are matched by name, and new ones start with no weight."""
    assert task.start is not None
    pipeline, classes = task.start
    if not isinstance(pipeline.encoder, ConvolutionEncoder):
        raise SettingsError("The model to start from is not a network. Give one trained with 'mspyrpool'.")
    network, framing = to_network(pipeline)
    description, earlier = network.description, network.head
    framing = replace(framing, intensity=task.intensity)
    asked = replace(_framing(task, settings), mean=framing.mean, deviation=framing.deviation)
    differs = settings.describe(description.channels) != description or asdict(asked) != asdict(framing)
    if differs and settings.model_fields_set & Architecture.model_fields.keys():
        run.progress.notice("Fine-tuning keeps the earlier model's layers and framing, not those now set.")
    network.head = nn.Linear(earlier.in_features, len(task.classes))
    with torch.no_grad():
        for row, name in enumerate(task.classes):
            network.head.weight[row] = earlier.weight[classes.index(name)] if name in classes else 0
            network.head.bias[row] = earlier.bias[classes.index(name)] if name in classes else 0
    return network, Views(task.samples, framing, description, run, measure=False)


def _fingerprint(task: Task, settings: NetworkSettings, run: Run, views: Views) -> str:
    facts = [settings.model_dump_json(), run.seed, views.digest, task.classes, task.targets.multilabel]
    digest = sha256(json.dumps(facts, default=int).encode())
    digest.update(task.targets.signs.tobytes() + task.folds.tobytes())
    if task.start:
        digest.update(json.dumps(task.start[1]).encode())
        for weights in to_network(task.start[0])[0].state_dict().values():
            digest.update(weights.numpy().tobytes())
    return digest.hexdigest()
