"""A station's records as the workbench's folder: the parts whose images were kept, and their verdicts."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

from pyrapool.core.errors import DataError
from pyrapool.data.messages import Notify
from pyrapool.data.planes import ALL_PLANES
from pyrapool.station.records import ID, read_records
from pyrapool.workbench.folder import Folder
from pyrapool.workbench.table import read_table

# The log of so many days before the last one is read. A disputed part is listed whatever its age.
DAYS = 7


class KeptPart(NamedTuple):
    """One part whose image a station has kept.

    Attributes:
        time: when it was judged, in seconds since 1970.
        recipe: the number under which it was.
        verdict, reason, label: the station's; empty if its line of the log was not read.
        disputed: the label that the operator gave it instead, if any.
    """

    time: float
    recipe: int
    verdict: str = ""
    reason: str = ""
    label: str = ""
    disputed: str = ""


def is_station(path: Path) -> bool:
    """Tells whether this is a station's file, or its records folder."""
    return path.suffix == ".toml" or (any(path.glob("log/*.jsonl")) and any(path.glob("models/*.pyra")))


class KeptImages(Folder):
    """The images of a records folder, each once and the newest first.

    Attributes:
        parts: what is known of each, by its name.
        models: for each recipe, the kept copy of the last model that judged a part.
    """

    def __init__(self, root: Path) -> None:
        super().__init__(root, ALL_PLANES)
        self.parts: dict[str, KeptPart] = {}
        self.models: dict[int, Path] = {}

    def scan(self, notice: Notify) -> None:
        """Reads the log and the tables of disputed parts again."""
        parts, models, since = self._disputed(notice), {}, None
        disputed = {Path(name).stem: name for name in parts}
        with suppress(ValueError):
            last = max(log.stem for log in self.root.glob("log/*.jsonl"))
            since = datetime.fromisoformat(last).replace(tzinfo=UTC) - timedelta(DAYS)
        for line in read_records(self.root, since):
            if line.get("model"):
                models[line["recipe"]] = line["model"]
            # The copy of a disputed part is never deleted, so its label is the one to keep.
            if name := disputed.get(line["id"]):
                parts[name] = parts[name]._replace(**_answer(line))
            elif (line["image"] or "").startswith("images/"):
                parts[line["image"]] = KeptPart(_time_of(line["id"]), line["recipe"], **_answer(line))
        self.models = {recipe: self.root / "models" / f"{each}.pyra" for recipe, each in models.items()}
        self.parts = dict(sorted(parts.items(), key=lambda pair: -pair[1].time))
        self.files = {name: self.root / name for name in self.parts}

    def _disputed(self, notice: Notify) -> dict[str, KeptPart]:
        parts = {}
        for table in (each for each in self.root.glob("disputed/*/labels.csv") if each.parent.name.isdigit()):
            try:
                labelled = read_table(table, self).marks
            except DataError as error:
                notice(f"Some disputed parts are not shown as such. {error}")
                continue
            for name, (mark, *_) in labelled.items():
                if ID.match(Path(name).name) and (self.root / name).is_file():
                    parts[name] = KeptPart(
                        _time_of(Path(name).name), int(table.parent.name), disputed=mark.label
                    )
        return parts


def _answer(line: dict[str, Any]) -> dict[str, Any]:
    return {key: line.get(key) or "" for key in ("verdict", "reason", "label")}


def _time_of(identifier: str) -> float:
    return datetime.strptime(f"{identifier[:23]}Z", "%Y-%m-%dT%H%M%S%f%z").timestamp()
