"""From a frame to its line of JSON: the part of the cycle that the station and `watch` share."""

from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pyrapool.core.cancellation import Cancelled
from pyrapool.core.errors import DataError
from pyrapool.core.run import Progress, Run
from pyrapool.core.sample import Sample
from pyrapool.core.source import Decoded
from pyrapool.deploy.live_model import Loaded
from pyrapool.inference.drift_monitor import DriftMonitor
from pyrapool.inference.prediction import Prediction
from pyrapool.inference.rows import failure, json_row, timestamp

# A frame is a repeat if it equals one of this many before it. A stuck driver may go round several buffers.
REMEMBERED = 10_000


class Fault(DataError):
    """Why a part was not judged. `reason` is a word of `core.reasons.REASONS`."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


@dataclass(eq=False)
class Frame:
    """What a camera gave for one part.

    Attributes:
        name: the file's path, or the camera's name.
        image: the pixels, or why there are none.
        original: the bytes of the file, or the camera's samples: H x W or H x W x 3, of 8 or 16 bits.
        image_id: a hash of the pixels, by which a repeat is told. A file's metadata may hold the time.
    """

    name: str
    image: Decoded | DataError
    original: bytes | np.ndarray | None = None
    image_id: str | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        if isinstance(self.image, Decoded):
            # Exact sums of the rows and the columns are five times quicker to hash than the pixels.
            bits = self.image.pixels.view(np.uint32).reshape(len(self.image.pixels), -1)
            sums = np.concatenate([bits.sum(axis, np.uint32) for axis in (0, 1)])
            self.image_id = sha256(sums.data).hexdigest()[:24]


class Judged(NamedTuple):
    """What a model, if there is one, made of a frame. It holds no pixels."""

    name: str
    loaded: Loaded | None
    result: Prediction | DataError
    image_id: str | None = None


def judge(frame: Frame, loaded: Loaded | None, run: Run) -> Judged:
    """Runs the model on a frame, from any thread. Every failure but cancellation becomes the result."""
    if isinstance(frame.image, DataError):
        return Judged(frame.name, loaded, frame.image)
    result: Prediction | DataError = Fault("no-model", "The recipe has no model yet.")
    try:
        if loaded:
            result = loaded.model.predict(Sample(frame.image, name=frame.name), run)
    except Cancelled:
        raise
    except Exception as error:
        result = failure(frame.name, error)
    return Judged(frame.name, loaded, result, frame.image_id)


class History:
    """Follows one camera's frames in their order, to tell repeats and drift. Use it from one thread."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._images: OrderedDict[str, None] = OrderedDict()
        self._drift: dict[int, DriftMonitor] = {}

    def recall(self, lines: Iterable[dict[str, Any]]) -> None:
        """Remembers the images of these lines, so that a restart does not hide a stuck camera."""
        for line in lines:
            if image_id := line.get("image_id"):
                self._images[image_id] = None
                if len(self._images) > REMEMBERED:
                    self._images.popitem(last=False)

    def line(self, judged: Judged, scores: bool = False, recipe: int = 0) -> dict[str, Any]:
        """Returns the columns of `predict`, and the keys that docs/line.md adds. A repeat never passes."""
        name, loaded, result, image_id = judged
        if image_id in self._images:
            result = Fault("stuck", f"{name}: an exact repeat of an earlier image. Check the camera.")
        line: dict[str, Any] = {"path": name, "verdict": "review", "model": None, "drift": None}
        if loaded:
            sample, monitor = Sample(Path(name), name=name), DriftMonitor(self._progress)
            drift = self._drift.setdefault(recipe, monitor).add(loaded.model, sample, result)
            line = json_row(loaded.model, sample, result, scores) | {"model": loaded.checksum, "drift": drift}
        if isinstance(result, DataError):
            line |= {"reason": getattr(result, "reason", "unreadable"), "error": str(result)}
        line |= {"image_id": image_id, "time": timestamp()}
        self.recall([line])
        return line


class Conditions:
    """The troubles that last. Each is said once when it begins, and once when it is over.

    Attributes:
        current: the message of each trouble, by the name of what has it.
    """

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self.current: dict[str, str] = {}

    def set(self, name: str, message: str | None, over: str | None = None) -> None:
        """Records that `name` has the trouble `message`, or none. `over` is said if that ends one."""
        if message:
            if name not in self.current:
                self._progress.notice(message)
            self.current[name] = message
        elif self.current.pop(name, None):
            self._progress.inform(over or f"{name}: working again.")
