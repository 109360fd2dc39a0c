"""Labelled data as a command line names it."""

from pathlib import Path
from typing import NamedTuple

from pyrapool.core.run import Run
from pyrapool.data import Dataset, read_dataset


class Reading(NamedTuple):
    """DATA and the options that say how to read it, which `read_dataset` describes."""

    path: Path
    boxes: bool = False
    images: Path | None = None
    group_by: str | None = None
    good: str | None = None
    label_from: str | None = None
    detect: bool = False
    no_good: bool = False
    format: str | None = None

    def read(self, part: str, run: Run, adding: bool = False) -> Dataset:
        return read_dataset(**self._asdict(), part=part, adding=adding, notice=run.progress.notice)
