"""The frames of a video, each of which can be read on its own, by PyAV.

Listing them reads the file's packets but decodes none. Each thread keeps its decoder open, so frames that
are read in order are decoded once a thread, and any other frame costs a seek to the keyframe before it.
"""

import threading
import weakref
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from importlib.util import find_spec
from itertools import chain
from math import inf
from pathlib import Path
from typing import Any

import numpy as np

from pyrapool.core.errors import DataError, first_line
from pyrapool.core.extras import how_to_install
from pyrapool.data.decoding.pixels import arrange, check_size
from pyrapool.data.messages import open_regular
from pyrapool.data.video_index import index_frames

VIDEO_SUFFIXES = frozenset({".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".wmv", ".mpg", ".mpeg", ".mts"})
# FFmpeg goes by a file's content, and would open the files and addresses that a playlist names.
CONTAINERS = "mov,matroska,avi,asf,mpeg,mpegts,mpegvideo"
INSTALL = how_to_install("video")
# FFmpeg's numbers for the types of picture.
INTRA, BIDIRECTIONAL = 1, 3
# In a row, as H.264 and HEVC encoders allow.
MOST_B_FRAMES = 16
LOST = "this frame, or one that it depends on, is lost or damaged. Copy or export the video again."

_thread = threading.local()


@dataclass(frozen=True)
class Clip:
    """A video file.

    Attributes:
        path: absolute.
        name: the path as the user gave it.
        version: changes when the file does.
        timed: whether its frames are found by their timestamps. If not, they are counted from its start.
    """

    path: Path
    name: str
    version: tuple[int, int] = (0, 0)
    timed: bool = False


@dataclass(frozen=True, slots=True)
class Frame:
    """One frame of a clip, as the source of a sample.

    Attributes:
        index, position, starts: its number, and where to find it, as `video_index.Entry` has them.
        fault: why it cannot be read, if that is known without decoding it. It may stand for several frames.
    """

    clip: Clip
    index: int
    position: int = 0
    starts: tuple[int, ...] = ()
    fault: str | None = None

    def __str__(self) -> str:
        return f"{self.clip.name}#{self.index}" if self.index or not self.fault else self.clip.name

    def read(self) -> np.ndarray:
        """Returns the upright frame: H x W or H x W x 3, of 8 or 16 bits."""
        if self.fault:
            raise DataError(self.fault)
        try:
            if getattr(_thread, "clip", None) != self.clip:
                _thread.reader, _thread.clip = _Reader(self.clip), self.clip
            return _thread.reader.read(self)
        except Exception as error:
            raise DataError(_cause(error)) from None


def is_video(path: Path) -> bool:
    """Tells whether the file is named as a video."""
    return path.suffix.lower() in VIDEO_SUFFIXES


def can_read_video() -> bool:
    """Tells whether PyAV is installed."""
    return find_spec("av") is not None


def list_frames(path: Path, name: str) -> list[Frame]:
    """Returns the frames of a video, in order. Where some are lost, one with a `fault` stands for them."""
    clip = Clip(path.absolute(), name)
    if not can_read_video():
        return [Frame(clip, 0, fault=f"a video, which needs PyAV. {INSTALL}")]
    try:
        status = path.stat()
        with open_regular(path) as file, _open(clip.path) as container:
            entries, timed, is_cut_short = index_frames(container, _video_stream(container), file)
    except Exception as error:  # On damaged files PyAV raises many types.
        return [Frame(clip, 0, fault=_cause(error))]
    clip = Clip(clip.path, name, (status.st_size, status.st_mtime_ns), timed)
    frames = [Frame(clip, *entry, fault=None if entry.starts else LOST) for entry in entries]
    if is_cut_short or not frames:
        fault = _cause(EOFError("frames are missing at its end"))
        frames.append(Frame(clip, frames[-1].index + 1 if frames else 0, fault=fault))
    return frames


class _Reader:
    """A decoder that stands at some frame of a clip. The file is closed when the reader is dropped."""

    def __init__(self, clip: Clip) -> None:
        self._timed, self._path = clip.timed, clip.path
        self._open()
        self._aspect = _video_stream(self._container).sample_aspect_ratio or Fraction(1)
        self._frames: Iterator[tuple[int, Any]] = iter(())
        self._position: float = inf
        self._frame: Any = None
        self._orientation: int | None = None
        # For each keyframe, the first frame that damage keeps decoding from reaching.
        self._unreachable: dict[int, float] = {}
        # With intra refresh, a keyframe only begins to rebuild the picture, so decoding starts earlier.
        self._refreshes = False

    def _open(self) -> None:
        self._container = _open(self._path)
        self._close = weakref.finalize(self, self._container.close)

    def read(self, frame: Frame) -> np.ndarray:
        if not self._find(frame):
            self._position = inf
            raise DataError(LOST)
        if self._orientation is None:
            self._orientation = _orientation(self._frame)
        return arrange(_pixels(self._frame, self._aspect), self._orientation)

    def _find(self, frame: Frame) -> bool:
        """Decodes on to the frame if it is near, and else from a keyframe. Tells whether it came out."""
        own, before, first = frame.starts
        is_near = (first if self._refreshes else before) <= self._position <= frame.position
        if is_near and self._advance(frame.position):
            return True
        for start in dict.fromkeys([own, first]):
            if frame.position >= self._unreachable.get(start, inf):
                continue
            self._frames, self._position = _decode(self._packets_from(start), start, self._timed), -inf
            is_whole = self._advance(start) and self._frame.pict_type == INTRA
            self._refreshes |= not is_whole
            if is_whole or start != own:
                if self._advance(frame.position):
                    return True
                self._unreachable[start] = frame.position if self._position == inf else inf
        return False

    def _advance(self, position: int) -> bool:
        """Decodes up to `position`, and tells whether that very frame came out. A decoder may skip it."""
        while self._position < position:
            self._position, self._frame = next(self._frames, (inf, None))
        return self._position == position

    def _packets_from(self, start: int) -> Iterator[Any]:
        """Returns the packets from the keyframe `start` on. If a seek misses it, the file is reopened."""
        if self._timed:
            with suppress(Exception):
                self._container.seek(start, stream=_video_stream(self._container))
                if packets := self._skip_to(start):
                    return packets
        self._close()
        self._open()
        return self._skip_to(start) or iter(())

    def _skip_to(self, start: int) -> Iterator[Any] | None:
        packets = self._container.demux(_video_stream(self._container))
        for packet in packets:
            if packet.is_keyframe and (not self._timed or packet.pts >= start):
                return chain([packet], packets) if not self._timed or packet.pts == start else None
        return None


def _decode(packets: Iterator[Any], start: int, timed: bool) -> Iterator[tuple[int, Any]]:
    """Yields each frame from the position `start` on, with its position, up to the first damaged one."""
    from av import FFmpegError

    waiting = []
    with suppress(FFmpegError):
        for index, frame in enumerate(frame for packet in packets for frame in packet.decode()):
            if (position := frame.pts if timed else index) is not None and position >= start:
                # FFmpeg paints over what is lost, which could hide a defect here and in later frames.
                if frame.is_corrupt:
                    return
                waiting.append((position, frame))
                # A B-frame is drawn from a frame that comes out after it, and is sound only if that one is.
                if frame.pict_type != BIDIRECTIONAL or len(waiting) > MOST_B_FRAMES:
                    yield from waiting
                    waiting = []
        yield from waiting


def _pixels(frame: Any, aspect: Fraction) -> np.ndarray:
    """Pixels that are `aspect` times as wide as high are made square by stretching, which loses none."""
    width, height = round(frame.width * max(aspect, 1)), round(frame.height / min(aspect, 1))
    check_size(width, height)
    deep = max(component.bits for component in frame.format.components) > 8
    formats = ("gray", "gray16le") if frame.format.name.startswith("gray") else ("rgb24", "rgb48le")
    return frame.to_ndarray(width=width, height=height, format=formats[deep])


def _orientation(frame: Any) -> int:
    """Returns the EXIF orientation nearest to the display matrix: (x, y) goes to (ax + cy, bx + dy)."""
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return 1
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    if abs(a) >= abs(b):
        return ((1, 4), (2, 3))[a < 0][d < 0]
    return ((5, 8), (6, 7))[c < 0][b < 0]


def _open(path: Path) -> Any:
    """`path` is absolute, so that FFmpeg cannot take it for an address."""
    import av

    # With `sortdts`, an AVI file is read by its index, so that the frames after a loss keep their times.
    options = {"format_whitelist": CONTAINERS, "fflags": "+sortdts"}
    return av.open(str(path), "r", container_options=options, metadata_errors="replace")


def _video_stream(container: Any) -> Any:
    if (stream := container.streams.best("video")) is None:
        raise DataError("holds no video. Leave it out.")
    check_size(stream.codec_context.width or 1, stream.codec_context.height or 1)
    return stream


def _cause(error: Exception) -> str:
    if isinstance(error, DataError):
        return str(error)
    cause = getattr(error, "strerror", None) or first_line(error)
    if type(error).__module__ == "builtins" and isinstance(error, OSError):
        return f"cannot be opened ({cause}). Check the path and its permissions."
    return f"damaged, cut short or not a video ({cause}). Copy or export it again."
