"""The station file. docs/station.md describes its keys."""

import re
import tomllib
from datetime import time
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from pyrapool.core.errors import SettingsError
from pyrapool.data.messages import list_problems, reading

LOOPBACK = "127.0.0.1"
CAMERA = re.compile(r"(genicam|usb|folder|replay):.+|rtsps?://.+")


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    return Path(info.context or ".") / path


def _existing(path: Path) -> Path:
    if not path.is_file():
        raise ValueError(f"there is no file {path}")
    return path


def _camera(text: str, info: ValidationInfo) -> str:
    if not CAMERA.fullmatch(text):
        raise ValueError("give genicam:SERIAL, rtsp://ADDRESS, usb:NUMBER, folder:PATH or replay:PATH")
    kind, _, place = text.partition(":")
    return f"{kind}:{_beside_the_file(Path(place), info)}" if kind in ("folder", "replay") else text


Place = Annotated[Path, AfterValidator(_beside_the_file)]
File = Annotated[Place, AfterValidator(_existing)]
Port = Annotated[int, Field(ge=1, le=65535)]
Text = Annotated[str, Field(min_length=1)]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, validate_default=True)


class Modbus(_Table):
    host: Text = LOOPBACK
    port: Port = 5020


class Page(_Table):
    host: Text = LOOPBACK
    port: Port = 8080
    token: Annotated[str, Field(pattern=r"^[!-~]+$")] | None = None
    shifts: Annotated[list[time], Field(min_length=1)] = [time(6), time(14), time(22)]


class _Secured(_Table):
    host: Text = LOOPBACK
    username: Text | None = None
    password: Text | None = Field(None, repr=False)
    certificate: File | None = None
    private_key: File | None = None

    @model_validator(mode="after")
    def _in_pairs(self) -> Self:
        for first, second in (("username", "password"), ("certificate", "private_key")):
            if bool(getattr(self, first)) != bool(getattr(self, second)):
                raise ValueError(f"give both {first} and {second}, or neither")
        return self


class OpcUa(_Secured):
    port: Port = 4840

    @model_validator(mode="after")
    def _no_open_password(self) -> Self:
        if self.password and not self.certificate:
            raise ValueError("a password would be sent unencrypted, so give a certificate and private_key")
        return self


class Mqtt(_Secured):
    port: Port = 1883
    topic: Annotated[str, Field(pattern=r"^[^#+]+$")] = "pyrapool"
    tls: bool = False
    ca: File | None = None


class Settings(_Table):
    """All that a station file says. Its paths are as this process finds them."""

    camera: Annotated[str, AfterValidator(_camera)] = Field(repr=False)
    producer: File | None = None
    trigger: Text = "software"
    features: dict[str, bool | int | float | str] = {}
    latency: float = Field(0.2, ge=0)
    deadline: float = Field(1.0, gt=0)
    records: Place = Path("records")
    keep_gb: float = Field(10, ge=0)
    keep_passes: float = Field(0.01, ge=0, le=1)
    collect: int = Field(50, ge=0)
    recipes: dict[Annotated[int, Field(ge=0, le=65535)], Place] = {}
    modbus: Modbus | None = None
    opcua: OpcUa | None = None
    mqtt: Mqtt | None = None
    page: Page | None = None

    @property
    def links(self) -> list[str]:
        """The names of the links to a controller that are in use."""
        return [name for name in ("modbus", "opcua", "mqtt") if getattr(self, name)]


def read_settings(path: Path, need_models: bool = False) -> Settings:
    """Reads a station file. With `need_models`, each recipe's model file must exist.

    Raises:
        SettingsError: it lists every mistake, each with its line.
    """
    with reading(path):
        text = path.read_bytes()
    try:
        tree = tomllib.loads(source := text.decode("utf-8-sig"))
    except ValueError as error:
        raise SettingsError(
            f"{path}: {error}. Save it as TOML in UTF-8, and put a path with backslashes in 'single quotes'."
        ) from None
    try:
        settings = Settings.model_validate(tree, context=path.parent)
    except ValidationError as error:
        problems = [(each["loc"], _cause(each)) for each in error.errors()]
    else:
        problems = [
            (("recipes", number), f"there is no file {file}. Until there is, the station collects images")
            for number, file in settings.recipes.items()
            if need_models and not file.is_file()
        ]
        if settings.camera.startswith("genicam:") and not settings.producer:
            problems.append((("camera",), "add producer = 'FILE.cti', from the camera maker's software"))
        if not settings.links and not settings.page:
            problems.append(((), "nothing can trigger it. Add [modbus], [opcua], [mqtt] or [page]"))
        if not problems:
            return settings
    lines = (f"{_place(source, keys)}{cause}." for keys, cause in problems)
    raise SettingsError(list_problems(f"{path} cannot be used:", lines))


def _cause(error: Any) -> str:
    if set(error["loc"][1:2]) & set(Settings.model_fields):
        return "move this above the first [table]"
    if error["type"] == "extra_forbidden":
        return "there is no such key. docs/station.md lists them"
    return str(error["msg"][0].lower() + error["msg"][1:]).removeprefix("value error, ")


def _place(source: str, keys: tuple[Any, ...]) -> str:
    """Names a key, and its line if it has one. Each key is looked for after the table that holds it."""
    keys, position = keys[:2], None
    for key in keys:
        start = re.compile(rf"""^[ \t\["']*{re.escape(str(key))}[ \t"']*[=\].]""", re.MULTILINE)
        position = found.start() if (found := start.search(source, position or 0)) else position
    line = "" if position is None else f"line {source.count(chr(10), 0, position) + 1}, "
    return f"{line}{'.'.join(map(str, keys))}: " if keys else ""
