"""Cameras whose frames are files."""

import time
from pathlib import Path

from pyrapool.core.errors import DataError
from pyrapool.data.names import natural_key
from pyrapool.station.cameras.camera import Camera, Trigger
from pyrapool.station.inbox import Inbox, read_content
from pyrapool.station.judging import Frame
from pyrapool.station.unfinished import Fingerprint, decode_whole

# A file is taken once it decodes and has stayed the same for this many seconds.
SETTLE_SECONDS = 0.02


class Replay(Camera):
    """Gives the next file at each trigger, by name, and no frame after the last."""

    _files: list[Path] | None = None
    _used = 0

    def open(self) -> None:
        if self._files is None:
            inbox = Inbox(Path(self.place), 0, 0, time.monotonic)
            if not (names := sorted((each.name for each in inbox.listing()), key=natural_key)):
                raise DataError(inbox.problem or "the folder holds no images")
            self._files = [inbox.folder / name for name in names]
        self.check()

    def check(self) -> None:
        if self._used >= len(self._files or ()):
            raise DataError("every image has been used. Start the station again to replay them")

    def take(self, trigger: Trigger) -> Frame:
        self._used = trigger.earlier
        self.check()
        path, self._used = (self._files or [])[trigger.earlier], trigger.earlier + 1
        content, error = read_content(path)
        return Frame(
            str(path), error or decode_whole(content, path, trigger.planes, Fingerprint())[0], content
        )


class Folder(Camera):
    """Gives the first image that begins to arrive after the trigger."""

    def open(self) -> None:
        self._inbox = Inbox(Path(self.place), SETTLE_SECONDS, self.settings.deadline, time.perf_counter)
        self._inbox.pass_over()
        self.check()

    def check(self) -> None:
        next(self._inbox.folder.iterdir(), None)

    def take(self, trigger: Trigger) -> Frame:
        inbox = self._inbox
        inbox.planes = trigger.planes
        inbox.poll()
        inbox.read_ahead()
        # All that has been seen by now is of earlier parts, even if it is still growing.
        listed, taken = time.perf_counter(), None
        while taken is None:
            self._pause()
            inbox.poll()
            for arrival in inbox.due(len(inbox.queue)):
                if taken is None and (frame := inbox.frame(arrival)):
                    inbox.conclude(arrival, "taken")
                    taken = frame if arrival.seen > listed else None
            list(inbox.release())
        return taken
