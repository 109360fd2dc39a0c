"""The working scale: a small flaw in a large image needs every pixel, and an object does not.

The choice uses labels, so it is cross-validated like all else that does. Each fold chooses a scale from the
labels of the other folds, and is scored at that scale. The model takes the finest that any of them chose.
"""

from dataclasses import replace

import numpy as np
from scipy.special import expit, softmax

from pyrapool.core.run import Run
from pyrapool.core.targets import Targets
from pyrapool.features.backbone import Backbone
from pyrapool.features.tiling import Tiling
from pyrapool.features.tokens import TokenEncoder
from pyrapool.methods.method import Task
from pyrapool.methods.pretrained.extraction import Features, fit_pooling
from pyrapool.methods.pretrained.learning import learn
from pyrapool.methods.pretrained.network import PretrainedNetwork
from pyrapool.methods.pretrained.settings import PretrainedSettings
from pyrapool.nn.devices import choose_device
from pyrapool.validation.out_of_fold import NO_FOLD, scorable_folds

# The coarsest scale that is tried, in tokens an image. Each next one has at least twice as many.
COARSEST = 1024
# Every class is tried at the coarsest scale, and only the hardest at the others.
TRIAL_CLASSES, TRIAL_IMAGES_PER_CLASS = 12, 5
# Bounds on a class's out-of-fold error probability. No finer scale is tried once every class is under the
# first, nor if every class is under the second and the last step gained nothing.
SETTLED, VISIBLE = 0.05, 0.4
# The setting `preferred_tokens` is taken without a trial if images have under this many times as many.
UNTRIED_REDUCTION = 8
# The side, in tokens, of a tile under the setting `light_tiles`. In a larger one, attention costs more.
LIGHT_TILE_SIDE = 16
# That setting applies to images of this many tokens or more.
LIGHT_FROM = 1728


def coarsest_encoder(
    backbone: Backbone,
    settings: PretrainedSettings,
    run: Run,
    intensity: tuple[float, float],
    context: tuple[int, int] = (0, 0),
) -> TokenEncoder:
    """Returns the encoder that reads every image at the setting `tokens`. `context` is as in `Tiling`."""
    tiling = Tiling(backbone.patch, settings.tokens, settings.tokens, context)
    depths, int8 = backbone.choose_depths(settings.depths), settings.int8
    if int8 is None:
        int8 = choose_device(run.device).type == "cpu" and not settings.bfloat16
    return TokenEncoder(
        backbone, depths, tiling, intensity, settings.bfloat16, int8=int8 and backbone.is_dinov2
    )


def limited(encoder: TokenEncoder, tokens: float) -> TokenEncoder:
    """Returns the encoder that shrinks images to at most this many tokens."""
    least = min(encoder.tiling.min_tokens, int(tokens))
    return replace(encoder, tiling=replace(encoder.tiling, min_tokens=least, max_tokens=int(tokens)))


def lightened(encoder: TokenEncoder, task: Task, settings: PretrainedSettings) -> TokenEncoder:
    """Applies the setting `light_tiles`, if the task's images are large at the encoder's scale."""
    typical = np.median(encoder.tiling.count_tokens(task.sizes.prod(axis=1)))
    if not settings.light_tiles or task.detect or typical < LIGHT_FROM:
        return encoder
    tiling = replace(encoder.tiling, tile_side=LIGHT_TILE_SIDE, overlap=0)
    return replace(encoder, tiling=tiling, depths=encoder.backbone.choose_depths(settings.depths, light=True))


def _full_resolution(encoder: TokenEncoder, task: Task) -> TokenEncoder:
    """Returns the encoder that shrinks no training image. Far larger ones are likelier sharper than wider."""
    largest = task.sizes.prod(axis=1).max() / encoder.tiling.patch**2
    longest = task.sizes.max() / encoder.tiling.patch
    return limited(encoder, max(2 * COARSEST, 4 * largest, 2 * longest + 2, encoder.tiling.min_tokens))


def choose_scales(
    encoder: TokenEncoder, task: Task, settings: PretrainedSettings, run: Run
) -> dict[int, TokenEncoder]:
    """Returns the encoder of the final model, under `NO_FOLD`, and of each fold that chose a coarser one.

    That is full resolution, unless images are large and cross-validation finds that fewer tokens do. The
    setting `preferred_tokens` adds a first scale to try.
    """
    tokens, full = task.sizes.prod(axis=1) / encoder.tiling.patch**2, _full_resolution(encoder, task)
    large, coarsest = float(np.quantile(tokens, 0.9)), max(COARSEST, encoder.tiling.min_tokens)
    folds = [NO_FOLD, *scorable_folds(task.folds)]
    steps = int(np.log2(large / coarsest) / 2 + 0.5) if large >= 2 * coarsest else 0
    counts = [coarsest * (large / coarsest) ** (step / steps) for step in range(steps)]
    if preferred := settings.preferred_tokens:
        if large < UNTRIED_REDUCTION * preferred:
            return {NO_FOLD: lightened(limited(encoder, preferred), task, settings)}
        counts = [preferred, *(count for count in counts if count >= 2 * preferred)]
    full = lightened(full, task, settings)
    if not counts or len(folds) < 3:
        return {NO_FOLD: full}
    scales = [*(lightened(limited(encoder, count), task, settings) for count in counts), full]

    def errors_at(scale: TokenEncoder, classes: np.ndarray) -> dict[int, np.ndarray]:
        trial = _trial(task, classes, tokens > counts[0], run)
        with Features(PretrainedNetwork(scale, fit_pooling(scale, trial, settings, run))) as features:
            features.extract(trial, run)
            inner = learn(features, trial.targets, trial.folds, settings, run).inner_logits
        # A fold with no image in the trial has no say in it as it is.
        errors = {
            fold: _error_probabilities(trial.targets, inner.get(fold, inner[NO_FOLD])) for fold in folds
        }
        name = "full resolution" if scale is full else f"{scale.tiling.max_tokens:,} tokens"
        mean = _mean_and_worst(errors[NO_FOLD])[0]
        run.progress.detail(f"Trying {name} on {len(trial.samples)} images: error probability {mean:.0%}.")
        return errors

    classes = np.arange(len(task.classes))
    if len(classes) > TRIAL_CLASSES:
        hardness = np.nan_to_num(errors_at(scales[0], classes)[NO_FOLD], nan=1)
        classes = np.sort(np.argsort(-hardness, kind="stable")[:TRIAL_CLASSES])
    tried: list[dict[int, np.ndarray]] = []
    choices: dict[int, int | None] = {NO_FOLD: None}
    while None in choices.values():
        tried.append(errors_at(scales[len(tried)], classes))
        choices = {fold: _choice([errors[fold] for errors in tried], len(scales)) for fold in folds}
    chosen = {fold: choice or 0 for fold, choice in choices.items()}
    finest = max(chosen.values())
    return {fold: scales[index] for fold, index in chosen.items() if index < finest} | {
        NO_FOLD: scales[finest]
    }


def _choice(errors: list[np.ndarray], scales: int) -> int | None:
    """The index of the scale to take, from each class's error at the first few; `None` if it takes more."""
    best, least, worst, full = 0, np.inf, 1.0, scales - 1
    for index, by_class in enumerate(errors):
        mean, highest = _mean_and_worst(by_class)
        gained = mean < 0.9 * least - 0.01
        if gained:
            best, least, worst = index, mean, highest
        if highest < SETTLED or (not gained and worst < VISIBLE):
            return best
        if index == full - 1 and least > 0.5 + SETTLED:
            # Hardly anything was learned from shrunken images, so there is nothing to compare with.
            return full
    if len(errors) < scales:
        return None
    # If some class is not found at any scale, more images may find it, but only in pixels that are kept.
    return best if worst < VISIBLE or mean > 1.1 * least + SETTLED else full


def _mean_and_worst(errors: np.ndarray) -> tuple[float, float]:
    """A class that could not be scored is not known to be visible, so it counts as the worst."""
    scored = errors[~np.isnan(errors)]
    return float(scored.mean()) if len(scored) else 1.0, float(np.nan_to_num(errors, nan=1).max())


def _trial(task: Task, classes: np.ndarray, large: np.ndarray, run: Run) -> Task:
    """A few images of each of these classes, the large ones first."""
    wanted = np.logical_or((task.targets.signs[:, classes] > 0).any(axis=1), task.targets.multilabel)
    rows = task.targets.rarest_first(run.random("trial"), large)
    # A class without large images takes part too, or the others would have nothing to be told from.
    rows = rows[wanted[rows]]
    rows = rows[Targets(task.targets.signs[np.ix_(rows, classes)]).rarest_first(None)]
    return task.part(np.sort(rows[: TRIAL_IMAGES_PER_CLASS * max(len(classes), TRIAL_CLASSES)]), classes)


def _error_probabilities(targets: Targets, logits: np.ndarray) -> np.ndarray:
    """Each class's mean probability of a wrong answer; NaN for a class with no scored image."""
    shown = (targets.signs > 0) & ~np.isnan(logits)
    logits = np.nan_to_num(logits)
    wrong = expit(-logits) if targets.multilabel else 1 - softmax(logits, axis=1)
    return (wrong * shown).sum(axis=0) / np.where(shown.any(axis=0), shown.sum(axis=0), np.nan)
