"""Follows a stream of predictions, and says when its images have drifted from the training images."""

from collections import deque
from pathlib import Path

from pyrapool.core.errors import DataError
from pyrapool.core.run import Progress
from pyrapool.core.sample import Sample
from pyrapool.data.video import Frame
from pyrapool.inference.model import Model
from pyrapool.inference.prediction import Prediction
from pyrapool.validation.drift import DriftTest

# An image that is one of this many earlier ones again is no new evidence.
REMEMBERED = 100


class DriftMonitor:
    """Runs the test of `validation.drift` on the images that it is given, from one thread.

    The test takes images to be independent, so only the first of a clip's frames, of an image's regions and
    of exact repeats counts. It starts anew when the model changes.
    """

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._model: Model | None = None
        self._test: DriftTest | None = None
        self._recent: deque[object] = deque(maxlen=REMEMBERED)

    def add(self, model: Model, sample: Sample, result: Prediction | DataError) -> list[str] | None:
        """Takes the next result, and gives a notice if drift begins or ends with it.

        Returns:
            How recent images differ, which is empty if they do not; `None` if the model cannot tell.
        """
        if model is not self._model:
            self._model, self._test = model, DriftTest(model.drift) if model.drift else None
            self._recent.clear()
            if self._test is None:
                self._progress.inform("This model is too old to tell drift. Train it again.")
        if self._test is None:
            return None
        if isinstance(result, Prediction) and (key := _identity(sample, result)) not in self._recent:
            self._recent.append(key)
            before = self._test.changes
            self._test.add(result.observation)
            if self._test.changes and not before:
                self._progress.notice(
                    f"Drift: up to {sample}, recent images differ from the training images: "
                    f"{', '.join(self._test.changes)}. The model's error rates may not hold. Check the "
                    "light, the focus and how the parts lie; if the change is meant, train on such images."
                )
            elif before and not self._test.changes:
                self._progress.inform(f"The drift is over: up to {sample}, images are as in training again.")
        return list(self._test.changes)


def _identity(sample: Sample, prediction: Prediction) -> object:
    if isinstance(sample.source, Frame):
        return sample.source.clip
    if sample.region and isinstance(sample.source, Path):
        return sample.source
    return prediction.observation.values.tobytes()
