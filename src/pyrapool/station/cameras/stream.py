"""RTSP and USB cameras, which send frames all the time, through PyAV."""

import re
import sys
import time
from math import inf
from threading import Event, Thread
from typing import Any

from pyrapool.core.errors import DataError
from pyrapool.station.cameras.camera import Camera, Trigger
from pyrapool.station.judging import Frame
from pyrapool.station.settings import Settings

# The camera is lost if it sends nothing for this many seconds, or if its frames are so much behind.
LOST_SECONDS = 2.0
# For this long after connecting, frames are only timed: the first ones come from buffers.
TIMING_SECONDS = 1.0
# The camera's clock may be slower than this machine's by this share.
CLOCK_ERROR = 2e-4


class Timeline:
    """Turns a stream's timestamps into this machine's time, so that a frame from a buffer is seen to be old.

    The offset between the two clocks is taken from the frame that has travelled fastest.
    """

    def __init__(self) -> None:
        self._offset, self._last = inf, 0.0

    def due(self, stamp: float, now: float) -> float:
        """Returns when the frame with this timestamp, which has come `now`, would have come at the best."""
        self._offset = min(self._offset + CLOCK_ERROR * (now - self._last), now - stamp)
        self._last = now
        return stamp + self._offset


class Stream(Camera):
    """Decodes every frame on a thread of its own, and keeps the latest.

    No stream says how long its fastest frame took from the sensor. The setting `latency` is a bound on that.
    """

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.name = re.sub(r"//.*@|\?.*", lambda found: "//" * (found[0][0] == "/"), settings.camera)
        self._closing, self._reader = Event(), Thread()

    def open(self) -> None:
        self._latest: tuple[float, Any] = (-inf, None)
        self._error: str | None = None
        self._closing.clear()
        self._reader = Thread(target=self._read, daemon=True)
        self._reader.start()
        while self._latest[1] is None:
            self.check()
            self._pause()

    def check(self) -> None:
        if self._error:
            raise DataError(self._error)

    def take(self, trigger: Trigger) -> Frame:
        while self._latest[0] < trigger.at + self.settings.latency:
            self.check()
            self._pause()
        frame = self._latest[1]
        return self._frame(frame.to_ndarray(format="gray" if frame.format.name == "gray" else "rgb24"))

    def close(self) -> None:
        self._closing.set()
        if self._reader.is_alive():
            self._reader.join()

    def _read(self) -> None:
        try:
            with self._connect() as container:
                timeline, started, due = Timeline(), time.monotonic(), -inf
                for frame in container.decode(video=0):
                    if self._closing.is_set():
                        return
                    now = time.monotonic()
                    # FFmpeg holds each frame until the next begins, so it is as old as the last one was due.
                    taken, due = due, -inf if frame.time is None else timeline.due(frame.time, now)
                    if now - started < TIMING_SECONDS:
                        continue
                    # A decoder paints over what is lost with earlier frames, which show another part.
                    if frame.is_corrupt or now - due > LOST_SECONDS:
                        raise DataError("its frames are damaged, or come too slowly")
                    self._latest = taken, frame
            self._error = "the stream has ended"
        except Exception as error:  # PyAV's own message would show the password.
            self._error = getattr(error, "strerror", None) or str(error)

    def _connect(self) -> Any:
        import av

        if not self.settings.camera.startswith("usb:"):
            options = {"rtsp_transport": "tcp", "allowed_media_types": "video", "analyzeduration": "500000"}
            return av.open(self.settings.camera, options=options, timeout=(5 * LOST_SECONDS, LOST_SECONDS))
        driver, device = {
            "win32": ("dshow", f"video={self.place}"),
            "darwin": ("avfoundation", self.place),
        }.get(sys.platform, ("v4l2", f"/dev/video{self.place}"))
        options = {name: str(value) for name, value in self.settings.features.items()}
        return av.open(device, format=driver, options=options)
