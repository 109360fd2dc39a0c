"""What a station keeps of its parts.

    log/DAY.jsonl               a line of JSON for each part; DAY is in UTC
    images/DAY/ID.png           the image as the camera gave it; a file keeps its own suffix
    images/DAY/ID.marked.jpg    a small copy with the findings drawn
    models/CHECKSUM.pyra        each model that has been in use
    disputed/RECIPE/labels.csv  `path` and `label` of the parts whose verdict was marked wrong, beside them
    collected/RECIPE/good/      the first images of a recipe that has no model

Only what is under images/ is ever deleted.
"""

import json
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from itertools import groupby
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np

from pyrapool.core.errors import DataError, OutputError
from pyrapool.data.escaping import as_csv, unescape_cell
from pyrapool.data.layouts.columns import header_score
from pyrapool.data.layouts.sheets import Sheet, read_sheet
from pyrapool.station.journal import parse_line
from pyrapool.station.judging import Frame
from pyrapool.storage.atomic import make_folder, refusing_failure, write_atomically

# The disk counts as full with fewer bytes free, so that the lines which say so can still be written.
RESERVE_BYTES = 50 * 10**6
ID = re.compile(r"\d{4}-\d\d-\d\dT\d{12}-\d+")
MARKED = ".marked.jpg"


def read_records(folder: Path, since: datetime | None = None) -> Iterator[dict[str, Any]]:
    """Yields the line of each part in a records folder, oldest first, from the time `since` on.

    `image` is the path of the part's image under `folder`, or `None` if that was not kept or has been
    deleted. A line that a crash has cut short is left out: its verdict was never published. If a
    part has two lines, the second corrects the first, and only that is yielded.
    """
    first = part_id(0, since) if since else ""
    for log in sorted(each for each in folder.glob("log/*.jsonl") if each.stem >= first[:10]):
        with log.open("rb") as file:
            lines = (line for text in file if (line := parse_line(text, "id")) and line["id"] >= first)
            for _, versions in groupby(lines, lambda line: line["id"]):
                line = list(versions)[-1]
                is_kept = line.get("image") and (folder / line["image"]).is_file()
                yield line if is_kept else line | {"image": None}


def part_id(number: int, time: datetime) -> str:
    """Returns a name for one part, which sorts by time. Its first ten characters are the day."""
    return f"{time.astimezone(UTC):%Y-%m-%dT%H%M%S%f}-{number}"


class Records:
    """Writes a records folder, with at most `budget` bytes of images. Its methods raise `OutputError`."""

    def __init__(self, folder: Path, budget: float) -> None:
        self.folder, self._budget = folder, budget
        make_folder(folder / "log")
        self._used = sum(path.stat().st_size for path in self._oldest_first())
        self._to_delete = self._oldest_first()

    def check(self) -> None:
        """Raises unless more can be written."""
        make_folder(self.folder / "log")
        make_folder(self.folder / "images")
        if shutil.disk_usage(self.folder).free < RESERVE_BYTES:
            raise OutputError(f"{self.folder}: the disk is full. Make room, or lower keep_gb.")

    def append(self, line: dict[str, Any]) -> None:
        """Hands a part's line to the operating system, so that it outlives this process."""
        path = self.folder / "log" / f"{line['id'][:10]}.jsonl"
        with refusing_failure(path), path.open("ab+") as file:
            file.seek(max(file.tell() - 1, 0))
            file.write(b"\n" * (file.read(1) not in (b"", b"\n")) + f"{json.dumps(line)}\n".encode())

    def add_model(self, checksum: str, content: bytes) -> None:
        """Keeps a copy of a model file."""
        if not (path := self.folder / "models" / f"{checksum}.pyra").exists():
            _write(path, content)

    def add_image(self, name: str, frame: Frame, marked: bytes | None) -> None:
        """Keeps a frame as `name`. With it may come a JPEG file that shows its findings."""
        original, path = frame.original, self.folder / name
        content = imagecodecs.png_encode(original, level=1) if isinstance(original, np.ndarray) else original
        if not name.startswith("images/"):
            return _write(path, bytes(content or b""))
        for each, data in ((path, content), (path.with_suffix(MARKED), marked)):
            if data and self._make_room(len(data)):
                _write(each, bytes(data))
                self._used += len(data)

    def count_collected(self, recipe: int) -> int:
        """Returns how many images have been collected for a recipe."""
        return len(list(self.folder.glob(f"collected/{recipe}/good/*")))

    def dispute(self, line: dict[str, Any], frame: Frame | None, label: str) -> None:
        """Lists a part's image under its true label. `frame` is used if the image is not among the kept."""
        folder = self.folder / "disputed" / str(line["recipe"])
        kept, table = self.folder / (line["image"] or "images"), folder / "labels.csv"
        with refusing_failure(table):
            if kept.is_file():
                _write(folder / (name := kept.name), kept.read_bytes())
            elif frame:
                self.add_image(
                    f"disputed/{folder.name}/{(name := image_name(line['id'], frame))}", frame, None
                )
            else:
                raise DataError("This part's image was not kept.")
            earlier = read_sheet(table, header_score, lambda _: None) if table.exists() else Sheet([], [])
            rows = [map(unescape_cell, cells) for _, cells in earlier.rows if cells[0] != name]
            _write(table, as_csv(earlier.header or ["path", "label"], [*rows, [name, label]]))

    def _make_room(self, size: int) -> bool:
        """Deletes the oldest images until `size` more bytes fit the budget, and tells whether they do."""
        while size <= self._budget < self._used + size:
            if (path := next(self._to_delete, None)) is None:
                # The count is renewed, since somebody may have deleted images.
                self._used = sum(path.stat().st_size for path in self._oldest_first())
                self._to_delete = self._oldest_first()
                continue
            with refusing_failure(path), suppress(FileNotFoundError):
                self._used -= path.stat().st_size
                path.unlink()
        return size <= self._budget

    def _oldest_first(self) -> Iterator[Path]:
        for day in sorted(self.folder.glob("images/*/")):
            yield from sorted(path for path in day.iterdir() if ID.match(path.name))


def image_name(identifier: str, frame: Frame) -> str:
    """Returns the name under which a part's frame is kept."""
    return identifier + (Path(frame.name).suffix if isinstance(frame.original, bytes) else ".png")


def _write(path: Path, content: bytes) -> None:
    with refusing_failure(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, content)
