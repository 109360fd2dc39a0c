"""Sizes an inspector's views for a cycle time on this machine, and says what that costs on made flaws."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from pyrapool.core.errors import SettingsError, TrainingError
from pyrapool.core.run import Run
from pyrapool.core.sample import Sample
from pyrapool.core.settings import Settings
from pyrapool.data import load_sample
from pyrapool.inference.cycle_time import cycle_times
from pyrapool.inference.model import Model
from pyrapool.training.held_out import HeldOut

# The tokens of the first view and the number of close-ups that are tried after the settings' own.
LADDER = ((400, 4), (256, 3), (196, 2), (144, 2), (100, 1), (64, 1))
TIMED_IMAGES = 8
# Flaws of these widths in pixels are made, so many of each.
FLAW_WIDTHS, FLAWS = (8, 16, 32, 64), 8


def within_cycle_time(
    trained: Callable[[Settings], tuple[Model, HeldOut]],
    settings: Settings,
    seconds: float,
    samples: Sequence[Sample],
    run: Run,
) -> tuple[Model, HeldOut]:
    """Returns the largest inspector whose 99th percentile, from file to verdict, is within `seconds`.

    Args:
        trained: trains on `samples` under some settings.
        settings: the user's, which are tried first.
        seconds: the cycle time.
        samples: a few of the good ones are timed.
        run: whose threads the line is going to have.

    Raises:
        SettingsError: the model is not an inspector, or `seconds` is no time.
        TrainingError: even the smallest views take longer.
    """
    if not 0 < seconds < np.inf:
        raise SettingsError(f"Bad value {seconds!r} for 'cycle_time'. Give seconds, such as 0.2.")
    first = result = trained(settings)
    if not first[0].inspects or first[0].detects:
        raise SettingsError(
            "A cycle time sizes an inspector: the default method, on good parts, without a detector."
        )
    used = [samples[row] for row in first[1].rows]
    good = [each for each in used if each.labels == (first[0].policy.good,)][:TIMED_IMAGES]
    least, ladder = settings.model_dump()["tokens"], list(LADDER)
    while (taken := cycle_times(result[0], run, good).slow) > seconds:
        if not ladder:
            raise TrainingError(
                f"A cycle time of {seconds:g} seconds cannot be met here: the smallest views take "
                f"{taken:.3g}. Allow more time, or give it more cores or smaller images."
            )
        tokens, close_ups = ladder.pop(0)
        changes = {
            "view_tokens": tokens,
            "close_ups": close_ups,
            "tokens": min(least, tokens),
            "bank_size": 16 * tokens,
            "fine_tune": bool(settings.model_dump()["fine_tune"]),
        }
        result = trained(settings.model_copy(update=changes))
    if result is not first:
        before, after = (", ".join(_stopped(model, good, run)) for model in (first[0], result[0]))
        widths = ", ".join(map(str, FLAW_WIDTHS))
        run.progress.notice(
            f"For that cycle time, less is read of each part. Of made flaws {widths} pixels wide, the model "
            f"stops {after}; with all the time it needs, {before}."
        )
    return result


def with_made_flaw(
    pixels: np.ndarray, inspected: np.ndarray, width: int, random: np.random.Generator
) -> np.ndarray:
    """Returns an image with a dark or light oval of this width, in a cell that the map `inspected` marks."""
    cell = random.choice(np.argwhere(inspected)) + random.random(2)
    (y, x), centre = np.ogrid[: pixels.shape[0], : pixels.shape[1]], cell / inspected.shape * pixels.shape[:2]
    cover = (width / 2 - np.hypot(y - centre[0], 1.4 * (x - centre[1]))).clip(0, 1).astype(np.float32)
    shade = 0.4 * pixels if random.random() < 0.5 else 0.6 * pixels + 0.4 * pixels.max()
    return pixels + (shade - pixels) * cover.reshape(*cover.shape, *[1] * (pixels.ndim - 2))


def _stopped(model: Model, good: Sequence[Sample], run: Run) -> list[str]:
    """For each of `FLAW_WIDTHS`, how many of the flaws that are made on the good parts fail."""

    def stops(width: int, number: int) -> bool:
        sample, random = model.view(good[number % len(good)]), run.random("flaw", number)
        pixels, region = load_sample(sample)
        heat = model.predictor.infer(sample, run).anomaly_map
        assert heat is not None
        flawed = pixels.copy()
        inspected = (heat > heat.min()) | (heat.min() == heat.max())  # The belt has the least value.
        region.cut(flawed)[:] = with_made_flaw(region.cut(pixels), inspected, width, random)
        return model.predict(replace(sample, source=flawed), run).verdict != "pass"

    return [f"{sum(run.map(partial(stops, width), range(FLAWS)))} of {FLAWS}" for width in FLAW_WIDTHS]
