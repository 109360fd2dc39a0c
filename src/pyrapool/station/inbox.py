"""The queue of image files that arrive in a folder.

The folder is polled, since a network share sends no events. Waits are timed by this machine's clock alone,
never by a file's times, which a server with another clock may have set.
"""

import os
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from hashlib import sha256
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from pyrapool.core.errors import DataError, first_line
from pyrapool.core.sample import Planes
from pyrapool.data.decoding import IMAGE_SUFFIXES
from pyrapool.data.messages import open_regular
from pyrapool.data.names import natural_key
from pyrapool.data.planes import ALL_PLANES
from pyrapool.data.walking import LITTER
from pyrapool.station.judging import Fault, Frame
from pyrapool.station.unfinished import Fingerprint, decode_whole

# Up to this many files that have left the folder are remembered, in case they come back.
SPARE_IDS = 50_000
# The first files of the queue are held in memory while they settle: at most so many, and so many bytes.
HELD_FILES, HELD_BYTES = 256, 2**28
# Judged files are read again in turn, so many at a time, for at most this share of the time.
REREAD_FILES, REREAD_SHARE = 16, 0.05
# The steps in which file systems keep times, in nanoseconds.
TIME_STEPS = (100, 10**3, 10**6, 10**7, 10**9, 2 * 10**9)
ID_LENGTH = 16


class Version(NamedTuple):
    """What a listing says of a file. A change of it is a hint that the content has changed, and no proof.

    `name` is the file's path under the watched folder, with `/`.
    """

    name: str
    size: int = -1
    modified: int = 0
    touched: int = 0

    @classmethod
    def of(cls, name: str, status: os.stat_result | None) -> "Version":
        """`status` is `None` for a file that cannot be examined, such as a broken link."""
        return cls(name, status.st_size, status.st_mtime_ns, status.st_ctime_ns) if status else cls(name)

    def has_time_of(self, other: "Version") -> bool:
        """Tells whether both were modified at one time, which a remount may have rounded."""
        a, b = self.modified, other.modified
        if a % 10**9 == b % 10**9:  # Such as two writes to a file system that keeps whole seconds.
            return a == b
        return any(0 in (a % step, b % step) and abs(a - b) < step for step in TIME_STEPS)


class Known(NamedTuple):
    """The last image that a name has held. `version` is `None` if only an earlier run has seen it."""

    content_id: str = ""
    version: Version | None = None
    fingerprint: Fingerprint = Fingerprint()


@dataclass(eq=False)
class Arrival:
    """A file whose line is still to be written.

    Attributes:
        version: as it was last listed.
        inode: by which it is known after a rename; 0 if the file system has none.
        place: its sort key in the queue.
        seen, changed: when it was first seen, and when it was last seen to change.
        resting: since when it has been left to settle; `None` until it has been read.
        content: its bytes when it was last read.
        error: why it could not be read then, or why it will not be judged.
        content_id: a hash of `content`.
        outcome: what is to be written of it, once it has been judged.
    """

    version: Version
    inode: int
    place: tuple[Any, ...]
    seen: float
    changed: float
    resting: float | None = None
    content: bytes = field(default=b"", repr=False)
    error: DataError | None = None
    content_id: str = ""
    outcome: Any = None

    @property
    def file_id(self) -> str:
        """Its name and its content, hashed. That is the same in every run, wherever the folder is mounted."""
        return _name_id(self.version.name) + self.content_id


class Inbox:
    """Lists a folder and its subfolders, and hands out each image that a file holds once, in order.

    Args:
        folder: the folder to watch.
        settle: the seconds for which a file's content must stay as it is before it is judged.
        patience: the seconds for which an unfinished file may hold up those behind it.
        clock: gives the time in seconds.

    Attributes:
        queue: the arrivals, in order.
        planes: those that the model takes of a TIFF.
        problem: why the last listing was incomplete, if it was.
        other_file: the name of a file in that listing that is not named as an image, for each suffix.
        last_arrival: when a file last came or changed.
    """

    def __init__(self, folder: Path, settle: float, patience: float, clock: Callable[[], float]) -> None:
        self.folder, self.settle, self.patience, self._clock = folder, settle, patience, clock
        self.queue: deque[Arrival] = deque()
        self.planes: Planes = ALL_PLANES
        self.problem: str | None = None
        self.other_file: dict[str, str] = {}
        self.last_arrival: float | None = None
        self._unjudged: dict[str, Arrival] = {}
        self._known: dict[str, Known] = {}  # By the hash of the name, with the latest last.
        self._listed: dict[str, Version] = {}
        self._to_reread: list[str] = []
        self._latest, self._next_reread, self._started = "", 0.0, False

    def recall(self, file_id: str) -> None:
        """Takes a file as judged by an earlier run, if it still has that content. Call `poll` first."""
        self._remember(file_id[:ID_LENGTH], Known(file_id[ID_LENGTH:]))

    def pass_over(self) -> None:
        """Takes the files that are there now as judged, without reading them."""
        self._known = {_name_id(version.name): Known("", version) for version in self.listing()}

    def poll(self) -> None:
        """Lists the folder, and queues what is new or has changed."""
        self._listed = {_name_id(version.name): version for version in self.listing()}
        unlisted = (each for name, each in self._unjudged.items() if _name_id(name) not in self._listed)
        gone, length = {each.inode: each for each in unlisted if each.inode}, len(self.queue)
        hidden = self._changed_without_trace()
        for key, version in self._listed.items():
            last = self._unjudged.get(version.name) or self._known.get(key)
            if last is None or last.version != version or key in hidden:
                self._note(version, gone)
        if len(self.queue) != length or gone:
            self.queue = deque(sorted(self.queue, key=lambda arrival: arrival.place))
        self._started = True

    def read_ahead(self) -> None:
        """Reads the first files of the queue, whose time to settle starts with that."""
        held = 0
        for arrival in list(islice((each for each in self.queue if each.outcome is None), HELD_FILES)):
            if arrival.resting is None:
                self._read(arrival)
            if (held := held + len(arrival.content)) > HELD_BYTES:
                return

    def settled(self) -> Iterator[Arrival]:
        """Yields the arrivals that have rested for long enough to be read again."""
        now = self._clock()
        waiting = (each for each in self.queue if each.outcome is None)
        for each in islice(waiting, HELD_FILES):
            if each.resting is not None and now - each.resting >= self.settle:
                yield each

    def due(self, most: int) -> list[Arrival]:
        """Returns up to `most` arrivals whose content has stayed the same while they settled."""
        self.read_ahead()
        first = list(islice(self.settled(), most))
        return [each for each in first if isinstance(each.error, Fault) or self._read(each)]

    def frame(self, arrival: Arrival) -> Frame | None:
        """Decodes an arrival that is due. It gives `None`, and waits again, if its writer may go on.

        Several threads may call it at once, on different arrivals.
        """
        path, now = self.folder / arrival.version.name, self._clock()
        if isinstance(arrival.error, Fault):
            return Frame(str(path), arrival.error, arrival.content)
        known = self._known.get(key := _name_id(arrival.version.name), Known())
        image, fingerprint = (
            (arrival.error, known.fingerprint)
            if arrival.error
            else decode_whole(arrival.content, path, self.planes, known.fingerprint)
        )
        if isinstance(image, DataError) and now - arrival.changed < self.patience:
            arrival.resting = now
            return None
        self._known[key] = known._replace(fingerprint=fingerprint)
        return Frame(str(path), image, None if arrival.error else arrival.content)

    def conclude(self, arrival: Arrival, outcome: Any) -> None:
        """Records an arrival's outcome. A later change of its file is a new arrival."""
        arrival.outcome, arrival.content = outcome, b""
        if self._unjudged.get(arrival.version.name) is arrival:
            del self._unjudged[arrival.version.name]
            self._latest = _name_id(arrival.version.name)
            fingerprint = self._known.get(self._latest, Known()).fingerprint
            self._remember(self._latest, Known(arrival.content_id, arrival.version, fingerprint))

    def release(self) -> Iterator[Arrival]:
        """Takes the concluded arrivals from the front of the queue.

        One that is still being written after `patience` keeps its place, but lets the others by.
        """
        index = 0
        while index < len(self.queue):
            arrival = self.queue[index]
            if arrival.outcome is not None:
                del self.queue[index]
                yield arrival
            elif arrival.changed > arrival.seen and self._clock() - arrival.seen > self.patience:
                index += 1
            else:
                return

    def _remember(self, key: str, known: Known) -> None:
        self._known.pop(key, None)
        self._known[key] = known
        if len(self._known) > len(self._listed) + 2 * SPARE_IDS:
            for absent in [each for each in list(self._known) if each not in self._listed][:-SPARE_IDS]:
                del self._known[absent]

    def _changed_without_trace(self) -> set[str]:
        """Finds new content behind an old size and time, as on FAT or from a camera with no clock."""
        if (started := self._clock()) < self._next_reread:
            return set()
        self._to_reread = self._to_reread or list(self._listed)
        keys, found = {self._latest, *self._to_reread[-REREAD_FILES:]}, set()
        del self._to_reread[-REREAD_FILES:]
        for key in keys & self._listed.keys():
            name, known = self._listed[key].name, self._known.get(key, Known())
            if known.content_id and name not in self._unjudged:
                content, error = read_content(self.folder / name)
                if not error and _hash(content) != known.content_id:
                    found.add(key)
        self._next_reread = started + (self._clock() - started) / REREAD_SHARE
        return found

    def _note(self, version: Version, gone: dict[int, Arrival]) -> None:
        """Queues a file, or updates its arrival. `gone` has, by inode, the arrivals no longer listed."""
        self.last_arrival = now = self._clock()
        inode, arrival = _inode(self.folder / version.name), self._unjudged.get(version.name)
        if arrival is None and (moved := gone.pop(inode, None)) and self._continues(moved, version):
            arrival = self._unjudged.pop(moved.version.name)
        if arrival is None:
            # A rename or a copy may keep an old time of modification, but it sets the other time.
            came = max(version.modified, version.touched * self._started)
            arrival = Arrival(version, inode, (came, natural_key(version.name)), now, now)
            self.queue.append(arrival)
        self._unjudged[version.name] = arrival
        if arrival.version != version:
            arrival.version, arrival.changed = version, now
            if arrival.resting is not None:
                self._read(arrival)
                arrival.resting = now

    def _continues(self, moved: Arrival, version: Version) -> bool:
        """Tells a renamed file from a new one that was given the inode of a deleted one."""
        if (moved.version.size, moved.version.modified) == (version.size, version.modified):
            return True
        is_read = moved.resting is not None and not moved.error
        return is_read and read_content(self.folder / version.name)[0].startswith(moved.content)

    def _read(self, arrival: Arrival) -> bool:
        """Reads an arrival's file, and tells whether it is as it was. One that has been judged is dropped."""
        name, key = arrival.version.name, _name_id(arrival.version.name)
        (content, error), now = read_content(self.folder / name), self._clock()
        if arrival.resting is not None:
            if (content, str(error)) == (arrival.content, str(arrival.error)):
                return True
            self._report_if_overwritten(arrival, content, error)
            arrival.changed = now
        arrival.content, arrival.error, arrival.resting = content, error, now
        arrival.content_id = _hash(content)
        known = self._known.get(key, Known())
        # The same content with a new time was written again, which is how a stuck camera shows.
        if known.content_id == arrival.content_id and (
            known.version is None or known.version.has_time_of(arrival.version)
        ):
            self._known[key] = known._replace(version=arrival.version)
            self.queue.remove(self._unjudged.pop(name))
        return False

    def _report_if_overwritten(self, arrival: Arrival, content: bytes, error: DataError | None) -> None:
        """Queues a line for an arrival's image if that was whole, and `content` is the start of another."""
        path, key = self.folder / arrival.version.name, _name_id(arrival.version.name)
        known = self._known.get(key, Known())
        written = arrival.content.rstrip(b"\0")  # A file whose size was reserved ends in zeros.
        if error or content.startswith(written) or arrival.content_id == known.content_id:
            return
        image, old = decode_whole(arrival.content, path, self.planes, known.fingerprint)
        if isinstance(image, DataError):
            return
        new, inode = decode_whole(content, path, self.planes, Fingerprint())[1], _inode(path)
        # A writer that mends its header, or adds a page, leaves the rows that it has written.
        if inode != arrival.inode or not any(new.same_rows(old)):
            lost = Fault("overrun", f"{path}: another image took its name before it was judged.")
            self.queue.insert(self.queue.index(arrival), replace(arrival, error=lost))
            self._known[key], arrival.inode = Known("", None, old), inode

    def listing(self) -> Iterator[Version]:
        self.problem, self.other_file = None, {}
        pending, visited = [""], set()
        while pending:
            prefix = pending.pop()
            real = Path(os.path.realpath(self.folder / prefix))
            if real in visited or (prefix and Path(os.path.realpath(self.folder)).is_relative_to(real)):
                continue
            visited.add(real)
            try:
                with os.scandir(self.folder / prefix) as entries:
                    for entry in entries:
                        yield from self._examine(entry, prefix + entry.name, pending)
            except OSError as error:
                if not (prefix and isinstance(error, FileNotFoundError)):  # An old subfolder was cleared.
                    self.problem = f"{self.folder / prefix} cannot be listed: {error.strerror}."

    def _examine(self, entry: os.DirEntry[str], name: str, folders: list[str]) -> Iterator[Version]:
        lowered = entry.name.lower()
        if lowered[0] == "." or lowered in LITTER:
            return
        suffix = lowered[lowered.rfind(".") :] if "." in lowered else ""
        try:
            if entry.is_dir():
                folders.append(f"{name}/")
                return
            status = entry.stat() if suffix in IMAGE_SUFFIXES else None
        except OSError:
            status = None
        if suffix in IMAGE_SUFFIXES:
            yield Version.of(name, status)
        else:
            self.other_file[suffix] = name


def read_content(path: Path) -> tuple[bytes, DataError | None]:
    """Returns a file's bytes, or none and why."""
    try:
        with open_regular(path) as file:
            return file.read(), None
    except FileNotFoundError:
        return b"", DataError(f"{path}: vanished or became unreachable before it was judged.")
    except (OSError, MemoryError) as error:
        cause = getattr(error, "strerror", None) or first_line(error)
        return b"", DataError(f"{path}: cannot be opened ({cause}). Check the path and its permissions.")


def _inode(path: Path) -> int:
    try:
        return path.stat().st_ino
    except OSError:
        return 0


def _hash(content: bytes) -> str:
    return sha256(content).hexdigest()[:ID_LENGTH]


def _name_id(name: str) -> str:
    return _hash(os.fsencode(name))
