"""Active learning: which unlabelled images are most worth a label."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from pyrapool.core.errors import DataError
from pyrapool.core.run import Run
from pyrapool.core.sample import Sample
from pyrapool.inference.batches import examine_each
from pyrapool.inference.model import Model
from pyrapool.inference.prediction import Prediction
from pyrapool.solvers.sketch import count_sketch

SKETCH_WIDTH = 256
# The choice is among this many times as many of the least sure images.
SHORTLIST = 5


def pick_for_labelling(
    model: Model, samples: Sequence[Sample], count: int, run: Run
) -> list[tuple[Prediction | DataError, Sample]]:
    """`count` samples that are uncertain and varied, and any that cannot be read; in input order."""
    results = list(examine_each(model, samples, run, predict_and_sketch, "Classifying"))
    usable = {row: result for row, result in enumerate(results) if not isinstance(result, DataError)}
    rows = list(usable)
    chosen = {rows[place] for place in most_informative(list(usable.values()), count)}
    return [
        (result if isinstance(result, DataError) else result[0], sample)
        for row, (result, sample) in enumerate(zip(results, samples, strict=True))
        if row in chosen or row not in usable
    ]


def most_informative(results: Sequence[tuple[Prediction, np.ndarray]], count: int) -> list[int]:
    """Returns the places of the `count` results of `predict_and_sketch` most worth a label, best first."""
    if not results:
        return []
    uncertainty = np.array([1 - each.confidence + each.unknown / 4 for each, _ in results])
    return diversity_sampling(uncertainty, np.array([sketch for _, sketch in results]), count)


def diversity_sampling(uncertainty: np.ndarray, vectors: np.ndarray, count: int) -> list[int]:
    """Picks rows greedily, each with the most uncertainty x cosine distance from those already picked."""
    shortlist = np.argsort(-uncertainty, kind="stable")[: SHORTLIST * count]
    units = ((vectors - vectors.mean(axis=0)) / vectors.std(axis=0).clip(1e-12))[shortlist]
    units /= np.linalg.norm(units, axis=1, keepdims=True).clip(1e-12)
    distance, chosen = np.ones(len(shortlist)), []
    for _ in range(min(count, len(shortlist))):
        best = int(((uncertainty[shortlist] + 1e-9) * distance).argmax())
        distance = np.minimum(distance, (1 - units @ units[best]).clip(0))
        distance[best] = -1
        chosen.append(int(shortlist[best]))
    return chosen


def predict_and_sketch(model: Model, sample: Sample, run: Run) -> tuple[Prediction, np.ndarray] | DataError:
    """Returns the prediction, and each pooled vector at unit length, in a count sketch."""
    try:
        prediction, output = model.examine(sample, run)
    except DataError as error:
        return DataError(str(error))
    vectors = [csr_array(block).toarray()[0] for block in output.vectors.values()]
    joined = np.concatenate([vector / max(np.linalg.norm(vector), 1e-12) for vector in vectors])
    return prediction, count_sketch(joined, SKETCH_WIDTH).astype(np.float32)
