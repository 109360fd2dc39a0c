"""What the user sets for a part beside its labels: the threshold, scale, rules, zones and cycle time.

Each choice is on disk at once, and is read from there. Zones and rules are the tables that `train --zones`
and `review --rules` take, and the commands' own readers check them.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, ValidationError

from pyrapool.core.errors import DataError
from pyrapool.core.sample import Region
from pyrapool.data.escaping import as_csv
from pyrapool.data.zones import read_zones
from pyrapool.inference.model import Model
from pyrapool.inference.rules_file import with_rules
from pyrapool.storage.atomic import refusing_failure, write_atomically
from pyrapool.storage.locking import sole_writer
from pyrapool.workbench.folder import Folder

Positive = Annotated[float, Field(gt=1e-12, lt=1e12)]


class SavedModel(BaseModel):
    """A file that the workbench wrote, its SHA-256, what it holds in words, and the commands that run it."""

    path: str
    checksum: str
    contents: list[tuple[str, str]]
    commands: list[tuple[str, str]]


class Numbers(BaseModel):
    """The side of a pixel in millimetres, and the seconds that a part may take. Either may be unset."""

    mm_per_pixel: Positive | None = None
    cycle_time: Positive | None = None


class Stored(Numbers):
    """Those, the chosen `threshold` as `Model.with_policy` takes it, and the models that were `saved`."""

    threshold: dict[str, float] = {}
    saved: list[SavedModel] = []


class DrawnZone(BaseModel):
    """A row of the zones table. `image` is the name of the good image on which it was drawn."""

    image: str
    name: Annotated[str, Field(pattern=r"\S", max_length=100)]
    box: Region
    action: Literal["inspect", "ignore"]


class TypedRule(BaseModel):
    """A row of the rules table, as its cells."""

    label: str
    ignore_below: str = ""
    max_count: str = ""
    max_size: str = ""


class PartSetup:
    """The choices for the images of `folder`, in files under `home`.

    Attributes:
        zones_path, rules_path: each table exists only while it has a row.
    """

    def __init__(self, home: Path, folder: Folder) -> None:
        self._path, self._folder = home / ".pyrapool-part.json", folder
        self.zones_path, self.rules_path = home / "pyrapool-zones.csv", home / "pyrapool-rules.csv"

    def read(self) -> Stored:
        """Gives all but the two tables."""
        with suppress(OSError, ValidationError):
            return Stored.model_validate_json(self._path.read_bytes())
        return Stored()

    def store(self, **changes: Any) -> None:
        """Changes some fields of `Stored`."""
        with sole_writer(self._path):
            write_atomically(self._path, self.read().model_copy(update=changes).model_dump_json().encode())

    def zones(self) -> list[DrawnZone]:
        """Reads the zones, or raises `DataError`."""
        return [
            DrawnZone(
                image=self._folder.name_of(image.source),
                name=name,
                box=box,
                action="ignore" if is_ignored else "inspect",
            )
            for name, box, is_ignored, image in (
                read_zones(self.zones_path, _unheard) if self.zones_path.exists() else ()
            )
        ]

    def store_zones(self, zones: Sequence[DrawnZone]) -> None:
        """Replaces all zones, unless one is not valid."""

        def table(is_relative: bool) -> bytes:
            paths = [z.image if is_relative else str(self._folder.sample(z.image).source) for z in zones]
            rows = ([path, z.name, *z.box, z.action] for path, z in zip(paths, zones, strict=True))
            return as_csv(["path", "name", *Region._fields, "action"], rows)

        if zones:
            _try_out(table(False), lambda path: read_zones(path, _unheard), [z.name for z in zones])
        _replace(self.zones_path, table(self.zones_path.parent == self._folder.root) if zones else None)

    def store_rules(self, rules: Sequence[TypedRule], model: Model) -> None:
        """Replaces all rules, unless one does not suit the `model` as it was trained."""
        content = as_csv(TypedRule.model_fields, (rule.model_dump().values() for rule in rules))
        scaled = model.with_policy(mm_per_pixel=self.read().mm_per_pixel)
        _try_out(content, lambda path: with_rules(scaled, path, _unheard), [rule.label for rule in rules])
        _replace(self.rules_path, content if rules else None)

    def applied(self, model: Model) -> tuple[Model, str]:
        """Gives a trained model with the scale and the rules, and why the rules do not hold, if so."""
        model = model.with_policy(mm_per_pixel=self.read().mm_per_pixel)
        if not self.rules_path.exists():
            return model, ""
        if not model.detects:
            return model, "The rules are not applied, since this model is no detector."
        try:
            return with_rules(model, self.rules_path, _unheard), ""
        except DataError as error:
            return model, f"No rule is applied, so any finding fails a part. Set the rules again. {error}"

    def for_training(self) -> tuple[bytes, float | None]:
        """Gives what changes whenever the model would have to be trained again."""
        with suppress(OSError):
            return self.zones_path.read_bytes(), self.read().cycle_time
        return b"", self.read().cycle_time


def _try_out(content: bytes, read: Callable[[Path], object], names: list[str]) -> None:
    """Has a table read. The user sees a form and no file, so a refusal names the row by its name."""
    with TemporaryDirectory() as folder:
        (path := Path(folder, "form.csv")).write_bytes(content)
        try:
            read(path)
        except DataError as error:
            message = str(error).removeprefix(f"{path} has lines to mend:").strip()
            for number, name in enumerate(names, 2):
                message = message.replace(f"line {number}:", f"{name}:")
            raise DataError(message) from None


def _replace(path: Path, content: bytes | None) -> None:
    with refusing_failure(path):
        write_atomically(path, content) if content else path.unlink(missing_ok=True)


def _unheard(_: str) -> None:
    """The readers' notices are about workbooks."""
