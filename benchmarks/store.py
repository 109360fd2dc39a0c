"""Results on disk, each with a record of what produced it, so that a run resumes and nothing goes stale."""

import json
import os
import subprocess
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeAlias

from benchmarks.probes import Probe, agree, of_method

RESULTS = Path(__file__).parent / "results"
# With this variable set, nothing is measured: an outdated result is marked, and a missing one ends the run.
STORED_ONLY = "PYRAPOOL_BENCHMARKS_STORED_ONLY"
NOT_MEASURED_STATUS = 3

MARK = "†"

Row: TypeAlias = dict[str, Any]

# The keys of the outdated results that were handed out since the last table.
_outdated: set[str] = set()


class Outdated(Row):
    """A stored result that today's code is not known to give."""


class Store:
    """Results as JSON lines: a key that says what was measured, the commit, a fingerprint, the result."""

    def __init__(self, name: str, folder: Path = RESULTS) -> None:
        self.path = folder / f"{name}.jsonl"

    def rows(self) -> list[Row]:
        return [json.loads(line) for line in self.path.read_text().splitlines()] if self.path.exists() else []

    def get(self, key: Row, measure: Callable[[], Row], probe: Probe | None = None) -> Row:
        """The stored result for `key`, which is measured now if there is none, or if it is outdated.

        Args:
            key: what is measured, as JSON values.
            measure: gives the result, as JSON values.
            probe: fingerprints the code on which the result depends; see `benchmarks.probes`. By default
                it is the behaviour of the method and settings in `key`, or else of the default method.
        """
        key = json.loads(json.dumps(key))
        probe = probe or (partial(of_method, **key) if "method" in key else of_method)
        stored = next((row for row in self.rows() if row["key"] == key), None)
        if stored and agree(stored["fingerprint"], probe()):
            return stored["result"]
        if os.environ.get(STORED_ONLY):
            if stored is None:
                raise SystemExit(NOT_MEASURED_STATUS)
            _outdated.add(json.dumps(key))
            return Outdated(stored["result"])
        row = {"key": key, "commit": commit(), "fingerprint": probe(), "result": measure()}
        rows = [*(other for other in self.rows() if other["key"] != key), row]
        self.path.parent.mkdir(parents=True, exist_ok=True)
        written = self.path.with_suffix(".tmp")
        written.write_text("".join(json.dumps(each) + "\n" for each in rows))
        written.replace(self.path)
        return row["result"]


def mark(*results: Row) -> str:
    """What follows a figure that is computed from `results`."""
    return f" {MARK}" if any(isinstance(result, Outdated) for result in results) else ""


def take_warning() -> str | None:
    """The line for under a table, if any result handed out since the last call is outdated."""
    count = len(_outdated)
    _outdated.clear()
    return f"{MARK} Results in this table from code that has since changed: {count}." if count else None


@cache
def commit() -> str | None:
    """The checkout's commit, with `-dirty` if the source differs from it; `None` outside a checkout."""
    git = partial(
        subprocess.check_output, cwd=Path(__file__).parents[1], text=True, stderr=subprocess.DEVNULL
    )
    try:
        changed = git(["git", "status", "--porcelain", "--", "*.py"])
        return git(["git", "rev-parse", "--short", "HEAD"]).strip() + "-dirty" * bool(changed)
    except (OSError, subprocess.CalledProcessError):
        return None
