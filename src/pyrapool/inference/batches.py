"""The loop over many samples that `predict` and `detect` share: in order, and past any unreadable one."""

from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import TypeVar

from pyrapool.core.errors import DataError
from pyrapool.core.run import Run
from pyrapool.core.sample import Sample
from pyrapool.inference.prediction import Caveats, Prediction

Extra = TypeVar("Extra")
Shared = TypeVar("Shared")


def examine_each(
    model: Shared,
    samples: Collection[Sample],
    run: Run,
    examine: Callable[[Shared, Sample, Run], tuple[Prediction, Extra] | DataError],
    description: str,
) -> Iterator[tuple[Prediction, Extra] | DataError]:
    """Yields what `examine` makes of each sample, or its error if it cannot be read; then gives the notices.

    Args:
        model: is sent to each worker once.
        samples: their results come in this order, as they are ready.
        run: supplies the threads or the cluster.
        examine: gives a sample's prediction, and anything else that the caller needs from the worker.
        description: of the work, for the progress bar.
    """
    caveats, results = Caveats(), run.spread(partial(attempt, examine), model, samples, description)
    for result, sample in zip(results, samples, strict=True):
        if not isinstance(result, DataError):
            caveats.add(sample, result[0])
        yield result
    caveats.announce(run)


def attempt(
    examine: Callable[[Shared, Sample, Run], Extra], model: Shared, sample: Sample, run: Run
) -> Extra | DataError:
    """Returns what `examine` makes of the model and one sample, or the error of reading that."""
    try:
        return examine(model, sample, run)
    except DataError as error:
        return DataError(str(error))  # Without its traceback, which holds the pixels.
