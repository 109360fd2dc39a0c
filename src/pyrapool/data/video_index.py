"""Which frames a video has, and which of them are lost, from its packets alone. None is decoded."""

import re
from bisect import bisect_right
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from pyrapool.core.limits import check_sample_count

# A video is cut short if it ends this many seconds before its header says.
MISSING_SECONDS = 0.5
# A frame rate is steady if this share of the frames follow the one before by one period.
STEADY_SHARE = 0.75
# Decoders paint over a zeroed stretch, often with no flag. These codecs do not write such a run themselves,
# unless they pad their packets.
ZEROS = bytes(128)
DENSE_CODECS = ("h264", "hevc", "mpeg4", "msmpeg4", "vp8", "vp9", "mjpeg")
# Between keyframes, these write zeros for a still area.
DENSE_IN_KEYFRAMES = ("wmv", "vc1")
# Where a JPEG's shortest code ends a block, zeros are a plain area.
JPEG_WITH_ZEROS = re.compile(rb"(?s)\xff\xc4.{,600}\x10.{16}\x00")
# FFmpeg drops the duration of a WMV file that is cut short, but its File Properties still give its size.
ASF_SIZE = re.compile(re.escape(bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")) + rb"(?s:.{24}(.{8}))")


class Entry(NamedTuple):
    """One frame, or the first of some that are lost.

    Attributes:
        number: from 0, in the order of display. Lost frames count.
        position: its timestamp or, in a video that is not `timed`, its number.
        starts: the positions of three keyframes from which it may be decoded: its own, the one before, and
            the first since any loss. There are none if it is lost, or depends on a frame that is.
    """

    number: int
    position: int
    starts: tuple[int, ...]


class Index(NamedTuple):
    """A video's frames, whether they are found by timestamps or else counted, and whether its end is lost."""

    entries: list[Entry]
    timed: bool
    is_cut_short: bool


class _Packet(NamedTuple):
    pts: Any
    dts: Any
    is_keyframe: bool
    is_hidden: bool
    is_corrupt: bool
    has_zeros: bool
    ends_in_zeros: bool


def index_frames(container: Any, stream: Any, file: BinaryIO) -> Index:
    """Reads every packet of a PyAV `container`, which was opened on `file`, and lists a stream's frames."""
    packets: list[_Packet] = []
    end, count, has_begun, codec = 0.0, 0, False, stream.codec_context.codec.canonical_name
    for packet in container.demux():
        if packet.size and (time := packet.dts if packet.pts is None else packet.pts) is not None:
            end = max(end, float((time + (packet.duration or 0)) * packet.time_base))
        if packet.size and packet.stream.index == stream.index:
            check_sample_count(count := count + 1, "it")
            # Nothing before the first keyframe can be decoded, and an edit list hides what is cut.
            has_begun |= packet.is_keyframe
            if has_begun and (packet.is_keyframe or not packet.is_discard):
                flags = packet.is_keyframe, packet.is_discard, packet.is_corrupt
                packets.append(_Packet(packet.pts, packet.dts, *flags, *_zeros(packet, codec)))
    if not packets:
        return Index([], False, True)
    times, reorders = [packet.pts for packet in packets], stream.codec_context.has_b_frames
    # Containers such as AVI have the order of decoding only, which B-frames leave.
    timed = None not in times and len(set(times)) == len(times) and not (reorders and times == sorted(times))
    is_cut_short = _is_cut_short(container, stream, file, end, end / count)
    packets = _with_damage(packets, is_cut_short)
    entries = _by_time(packets, reorders) if timed else _by_count(packets)
    return Index(entries, timed, is_cut_short)


def _zeros(packet: Any, codec: str) -> tuple[bool, bool]:
    """Tells whether a packet has a zeroed stretch that cannot be padding, and whether it ends in zeros."""
    content = bytes(packet)
    is_dense = codec.startswith(DENSE_CODECS + DENSE_IN_KEYFRAMES * packet.is_keyframe)
    has_zeros = is_dense and (content.startswith(bytes(8)) or ZEROS in content.rstrip(b"\0"))
    if has_zeros and codec == "mjpeg":
        has_zeros = not JPEG_WITH_ZEROS.search(content)
    return has_zeros, content.endswith(bytes(8))


def _with_damage(packets: list[_Packet], is_cut_short: bool) -> list[_Packet]:
    """Marks zeroed packets as corrupt, and those that follow a corrupt one: MPEG-TS sets its flag early."""
    is_padded = 2 * sum(packet.has_zeros for packet in packets) > len(packets)
    zeroed = [packet.has_zeros and not is_padded for packet in packets]
    neighbours = zip(packets, [packets[0], *packets], zeroed, [*zeroed[1:], is_cut_short], strict=False)
    return [
        packet._replace(
            is_corrupt=packet.is_corrupt or before.is_corrupt or here or (packet.ends_in_zeros and after)
        )
        for packet, before, here, after in neighbours
    ]


def _by_time(packets: list[_Packet], reorders: bool) -> list[Entry]:
    """A loss spoils the frames up to the next keyframe and, as B-frames look ahead, back to the last."""
    keys = sorted(packet.pts for packet in packets if packet.is_keyframe)
    shown = sorted(packet for packet in packets if packet.pts >= keys[0] and not packet.is_hidden)
    groups = [bisect_right(keys, packet.pts) - 1 for packet in shown]
    gaps = _gaps([packet.pts for packet in shown])
    spoilt_from: dict[int, int] = {}
    for packet, group, gap in zip(shown, groups, gaps, strict=True):
        if packet.is_corrupt or (gap and packet.ends_in_zeros):
            spoilt_from.setdefault(group, keys[group] if reorders else packet.pts)
            # The B-frames just before a keyframe may be drawn from it.
            if reorders and packet.is_keyframe:
                spoilt_from[group - 1] = keys[max(group - 1, 0)]
        elif gap:
            spoilt_from.setdefault(group, keys[group] if reorders else packet.pts + 1)
    entries, number, first = [], 0, 0
    for packet, group, gap in zip(shown, groups, gaps, strict=True):
        first = group if group - 1 in spoilt_from else first
        starts = keys[group], keys[max(group - 1, first)], keys[first]
        is_spoilt = packet.pts >= spoilt_from.get(group, packet.pts + 1)
        entries.append(Entry(number, packet.pts, () if is_spoilt else starts))
        entries += [Entry(number + 1, packet.pts, ())] * bool(gap)
        number += 1 + gap
    return entries


def _by_count(packets: list[_Packet]) -> list[Entry]:
    """Frames that are counted cannot be told after a loss, so one entry stands for the rest."""
    gaps = _gaps([packet.dts for packet in packets if packet.dts is not None])
    losses = [at for at, packet in enumerate(packets) if packet.is_corrupt]
    losses += np.flatnonzero(gaps).tolist()
    count = sum(not packet.is_hidden for packet in packets)
    if losses:
        count = max(at for at in range(min(losses) + 1) if packets[at].is_keyframe)
    return [Entry(number, number, (0, 0, 0)) for number in range(count)] + [Entry(count, count, ())] * bool(
        losses
    )


def _gaps(times: list[int]) -> list[int]:
    """Counts the frames that are lost after each timestamp. Only a steady frame rate shows any."""
    steps = np.diff(np.array(times, float))
    usual = np.abs(steps - (median := np.median(steps) if len(steps) else 0)) <= (median > 3)
    if median <= 0 or usual.mean() < STEADY_SHARE:
        return [0] * len(times)
    periods = np.rint(steps / steps[usual].mean())
    return [*(int(max(count - 1, 0)) for count in periods), 0]


def _is_cut_short(container: Any, stream: Any, file: BinaryIO, end: float, period: float) -> bool:
    """Compares the packets, which come every `period` seconds until `end`, with what the header says."""
    if container.format.name == "asf":
        file.seek(0)
        stated = ASF_SIZE.search(file.read(2**16))
        return stated is not None and int.from_bytes(stated[1], "little") > file.seek(0, 2)
    # FFmpeg shortens the duration of an AVI file to fit its size, but leaves its count of frames.
    if container.format.name == "avi":
        return stream.frames * stream.time_base > end + 1.5 * period
    return (container.duration or 0) / 1e6 > end + MISSING_SECONDS
