"""A label for a frame of a video from that frame and those before it, as Fanello's robot names objects."""

from collections import defaultdict, deque

from pyrapool.core.errors import DataError
from pyrapool.core.sample import Sample
from pyrapool.data.video import Frame
from pyrapool.inference.model import Model
from pyrapool.inference.prediction import Prediction


class Vote:
    """Averages the probabilities of the last `frames` rows of one clip. An image votes alone."""

    def __init__(self, model: Model, frames: int) -> None:
        self._model, self._window = model, deque[dict[str, float] | None](maxlen=frames)

    def __call__(self, sample: Sample, result: Prediction | DataError) -> str | None:
        """Takes the next row, and returns the winning labels, joined by `|`; `None` after an error."""
        if not isinstance(sample.source, Frame) or sample.source.index == 0:
            self._window.clear()
        self._window.append(self._ballot(result) if isinstance(result, Prediction) else None)
        if isinstance(result, DataError):
            return None
        ballots, means = [each for each in self._window if each], defaultdict[str, float](float)
        for ballot in ballots:
            for label, chance in ballot.items():
                means[label] += chance / len(ballots)
        if self._model.multilabel:
            return "|".join(label for label, mean in means.items() if mean > 0.5)
        return max(means, key=means.__getitem__)

    def _ballot(self, prediction: Prediction) -> dict[str, float]:
        """Gives each class's probability. If the part does not pass, its label takes that of good."""
        ballot = dict(zip(self._model.classes, prediction.probabilities.tolist(), strict=True))
        if (good := self._model.policy.good) is not None and prediction.verdict not in (None, "pass"):
            (label,), ballot[good] = prediction.labels, 0.0
            ballot[label] = ballot.get(label, 0.0) + 1 - sum(ballot.values())
        return ballot
