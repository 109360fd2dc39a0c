"""The loop over many samples that `predict` and `detect` share: in order, and past any unreadable one."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from typing import TYPE_CHECKING, TypeAlias, TypeVar

from pyrapool.core.errors import DataError
from pyrapool.core.run import Run
from pyrapool.core.sample import Sample
from pyrapool.inference.prediction import Caveats, Prediction
from pyrapool.inference.verdicts import why_no_verdict

if TYPE_CHECKING:
    from pyrapool.inference.model import Model

Extra = TypeVar("Extra")
Examiner: TypeAlias = Callable[["Model", Sample, Run], tuple[Prediction, Extra]]


def examine_each(
    model: Model, samples: Collection[Sample], run: Run, examine: Examiner[Extra], description: str
) -> Iterator[tuple[Prediction, Extra] | DataError]:
    """Yields what `examine` makes of each sample, or its error if it cannot be read; then gives the notices.

    Args:
        model: is sent to each worker once.
        samples: their results come in this order, as they are ready.
        run: supplies the threads or the cluster.
        examine: gives a sample's prediction, and anything else that the caller needs from the worker.
        description: of the work, for the progress bar.
    """
    if why := why_no_verdict(model):
        run.progress.inform(why)
    caveats, results = Caveats(), run.spread(_attempt, (model, examine), samples, description)
    for result, sample in zip(results, samples, strict=True):
        if not isinstance(result, DataError):
            caveats.add(sample, result[0])
        yield result
    caveats.announce(run)


def _attempt(
    shared: tuple[Model, Examiner[Extra]], sample: Sample, run: Run
) -> tuple[Prediction, Extra] | DataError:
    model, examine = shared
    try:
        return examine(model, sample, run)
    except DataError as error:
        return DataError(str(error))  # Without its traceback, which holds the pixels.
