"""How long one image takes on this machine. It is measured when asked for, and never stored in a model."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import NamedTuple

import numpy as np
import tifffile
from PIL import Image

from pyrapool.core.run import NoCache, Run
from pyrapool.core.sample import Sample
from pyrapool.core.threads import one_thread
from pyrapool.inference.model import Model

# Images are judged up to this many times, but no more once this many seconds have gone by.
REPEATS, ENOUGH_SECONDS = 20, 2.0


class CycleTimes(NamedTuple):
    """The `median` seconds from file to verdict, and the 99th percentile, which few runs make the slowest."""

    median: float
    slow: float


def cycle_times(model: Model, run: Run, samples: Sequence[Sample] = ()) -> CycleTimes:
    """Times one image after another, on `run.threads` and with no cache, decoding included.

    Without `samples`, the image is a generated file of the training size, which the model must know.
    """
    run, times = replace(run, cache=NoCache(), each=run.threads), list[float]()
    with TemporaryDirectory() as folder, one_thread():
        samples = samples or [Sample(_stand_in(model, Path(folder), run))]
        model.dry_run(run)  # Builds the network.
        for sample in cycle(samples):
            started = perf_counter()
            model.predict(sample, run)
            times.append(perf_counter() - started)
            if len(times) > REPEATS or sum(times) > ENOUGH_SECONDS:
                break
    warm = times[1:] or times
    return CycleTimes(float(np.median(warm)), float(np.quantile(warm, 0.99)))


def _stand_in(model: Model, folder: Path, run: Run) -> Path:
    """Grainy blotches, as a JPEG in colour; or as a TIFF, for a model of deep pixels."""
    assert model.image_size is not None
    (width, height), (low, high), random = model.image_size, model.intensity.shades, run.random("cycle time")
    blotches = Image.fromarray(random.integers(0, 240, (9, 9, 3), np.uint8)).resize((width, height))
    pixels = np.asarray(blotches) + random.integers(0, 8, (height, width, 1), np.uint8)
    if (low, high) == (0, 1):
        Image.fromarray(pixels).save(path := folder / "image.jpg", quality=90)
    else:
        tifffile.imwrite(path := folder / "image.tif", low + np.float32((high - low) / 255) * pixels[..., 0])
    return path
