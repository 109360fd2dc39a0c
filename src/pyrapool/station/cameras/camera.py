"""What the cycle asks of a camera."""

import time
from typing import NamedTuple

import numpy as np

from pyrapool.core.cancellation import check_cancelled
from pyrapool.core.source import Decoded, Planes
from pyrapool.data.decoding.pixels import from_array
from pyrapool.station.judging import Frame
from pyrapool.station.settings import Settings

# The seconds between two looks for a frame.
POLL_SECONDS = 0.002


class Trigger(NamedTuple):
    """A request for a frame.

    Attributes:
        earlier: how many triggers came before it in this run.
        at: when it came, by `time.monotonic`.
        planes: those that the recipe's model takes of a TIFF.
    """

    earlier: int
    at: float
    planes: Planes = Planes()


class Camera:
    """A source of frames, which one thread uses. After any error it is closed, and then opened again.

    Attributes:
        name: for messages and records. It holds no password.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings, self.name = settings, settings.camera
        self.place = settings.camera.partition(":")[2]

    def open(self) -> None:
        """Connects, and returns once a frame can be taken."""

    def check(self) -> None:
        """Raises if the camera is lost. It is called between parts, and must be quick."""

    def take(self, trigger: Trigger) -> Frame:
        """Returns a frame that was taken after the trigger. It waits until the work is cancelled."""
        raise NotImplementedError

    def close(self) -> None:
        """Lets go of all that `open` took, even if that failed."""

    def _frame(self, samples: np.ndarray) -> Frame:
        return Frame(self.name, Decoded(from_array(samples)), samples)

    def _pause(self) -> None:
        check_cancelled()
        time.sleep(POLL_SECONDS)
