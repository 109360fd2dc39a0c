"""The run-length masks of COCO, CVAT, Label Studio and Kaggle."""

from collections.abc import Sequence

import numpy as np

from pyrapool.core import limits
from pyrapool.core.annotation import RunLengths
from pyrapool.core.errors import DataError
from pyrapool.core.sample import Region
from pyrapool.data.layouts.exports.drawings import Placed

DAMAGED = "a mask's run lengths do not fit its size. Export it again."


def place_runs(counts: Sequence[int], frame: Region, by_column: bool = False) -> Placed:
    """Gives a mask with its box, which is found without decoding it."""
    area = frame.width * frame.height
    if not 0 < area <= limits.MAX_PIXELS or frame.width < 0 or sum(counts) != area or min(counts) < 0:
        raise DataError(DAMAGED)
    runs = np.array(counts, np.int64)
    ends = runs.cumsum()[1::2][runs[1::2] > 0]
    if not len(ends):
        raise DataError("a mask is empty. Draw it again, or delete it.")
    length = frame.height if by_column else frame.width
    first_line, first = np.divmod(ends - runs[1::2][runs[1::2] > 0], length)
    last_line, last = np.divmod(ends - 1, length)
    # A run that goes on into the next line touches both edges.
    along = (0, length) if (last_line > first_line).any() else (int(first.min()), int(last.max()) + 1)
    across = int(first_line[0]), int(last_line[-1]) + 1
    (left, right), (top, bottom) = (across, along) if by_column else (along, across)
    region = Region(frame.xmin + left, frame.ymin + top, frame.xmin + right, frame.ymin + bottom)
    return Placed(region, RunLengths(runs, frame, by_column))


def parse_numbers(cell: str) -> list[int]:
    """Gives the numbers of a cell of `EncodedPixels`, which come in pairs."""
    words = cell.strip("[]").replace(",", " ").split()
    if len(words) % 2 or not all(word.isascii() and word.isdigit() and len(word) < 12 for word in words):
        raise DataError(
            f"the runs are '{cell[:40]}'. Give the start and the length of each, as in '7 3 20 4'."
        )
    return list(map(int, words))


def parse_starts(cell: str, size: tuple[int, int]) -> RunLengths:
    """Reads Kaggle's `EncodedPixels`: the start and length of each run, down the columns, from pixel 1."""
    starts, lengths = np.array(parse_numbers(cell), np.int64).reshape(-1, 2).T
    counts = np.diff(
        np.column_stack([starts, starts + lengths]).ravel() - 1, prepend=0, append=size[0] * size[1]
    )
    if counts.min() < 0:
        raise DataError(
            "the runs overlap or leave the image. Count down its columns, from pixel 1, at its size."
        )
    return RunLengths(counts, Region(0, 0, *size), by_column=True)


def unpack_coco(text: str) -> list[int]:
    """Gives the run lengths in COCO's compressed string.

    Each character, less 48, holds five bits of a signed number, and a sixth that says more follow. From
    the fourth on, a number is the difference from the run before the last.
    """
    counts: list[int] = []
    value = shift = 0
    for character in text:
        bits = ord(character) - 48
        if not 0 <= bits < 64 or shift > 60:
            raise DataError(DAMAGED)
        value |= (bits & 31) << shift
        shift += 5
        if not bits & 32:
            value -= (1 << shift) if bits & 16 else 0
            counts.append(value + (counts[-2] if len(counts) > 2 else 0))
            value = shift = 0
    return counts


def unpack_brush(packed: Sequence[int]) -> list[int]:
    """Gives the run lengths of the opaque pixels of a Label Studio brush stroke.

    Its bits hold an RGBA image: the number of values (32 bits), their width (5), four widths of run length
    (4 each), then packets. A packet says whether it repeats one value (1), which width its length has (2),
    the length, and the value or values. Widths and lengths are stored less one.
    """
    if not all(0 <= byte < 256 for byte in packed):
        raise DataError(DAMAGED)
    bits, position = "".join(f"{byte:08b}" for byte in packed), 0

    def read(width: int) -> int:
        nonlocal position
        position += width
        if position > len(bits):
            raise DataError(DAMAGED)
        return int(bits[position - width : position], 2)

    total, value_width = read(32), read(5) + 1
    length_widths = [read(4) + 1 for _ in range(4)]
    counts, done = [0], 0
    while done < total:
        repeats = read(1)
        length = read(length_widths[read(2)]) + 1
        for step in [length] if repeats else [1] * length:
            is_painted = read(value_width) > 0
            # Only every fourth value, the alpha, counts.
            if pixels := (done + step) // 4 - done // 4:
                if is_painted != (len(counts) % 2 == 0):
                    counts.append(0)
                counts[-1] += pixels
            done += step
    return counts
