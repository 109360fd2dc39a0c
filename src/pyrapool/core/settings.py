"""The base of each method's typed settings, and the forms in which users type their values."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationError,
)

from pyrapool.core.cells import Grid
from pyrapool.core.errors import SettingsError

MAX_GRID_SIDE = 64


def _items(value: Any) -> Any:
    if isinstance(value, str):
        return value.strip("[]() ").replace(",", " ").replace("+", " ").split()
    return [value] if isinstance(value, int | float) else value


def _grid(value: Any) -> Grid:
    sides = value if isinstance(value, tuple | list) else str(value).lower().split("x")
    sides = [str(side).strip() for side in sides]
    if len(sides) not in (1, 2) or not all(s.isdecimal() and 1 <= int(s) <= MAX_GRID_SIDE for s in sides):
        raise ValueError(f"a grid is ROWSxCOLUMNS, such as 3x1, with sides from 1 to {MAX_GRID_SIDE}")
    return Grid(int(sides[0]), int(sides[-1]))


def _none(value: Any) -> Any:
    return None if isinstance(value, str) and value.lower() in ("none", "auto") else value


# "16,24,32" for a tuple; "3x1", or "2" for 2x2, for a grid; "none" or "auto" for None.
Listed = BeforeValidator(_items)
OrNone = BeforeValidator(_none)
GridSetting = Annotated[Grid, PlainValidator(_grid), PlainSerializer(str)]
Grids = Annotated[tuple[GridSetting, ...], Field(min_length=1), Listed]


def as_typed(value: Any) -> str:
    """Returns a value as it would be typed after `--set KEY=`."""
    if isinstance(value, list | tuple):
        return ",".join(map(as_typed, value))
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def unknown_name(what: str, name: str, known: list[str]) -> SettingsError:
    """The error for a misspelt method, preset or setting, with the nearest valid name."""
    nearest = get_close_matches(name, known, n=1, cutoff=0.5)
    hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
    return SettingsError(f"Unknown {what} '{name}'.{hint} Choose from: {', '.join(known)}.")


class Settings(BaseModel):
    """Flat, typed and immutable. Each field carries the description that `pyrapool methods` shows."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, validate_default=True)

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Settings from Python values, or from text as typed after `--set KEY=`."""
        for key in values:
            if key not in cls.model_fields:
                raise unknown_name("setting", key, list(cls.model_fields))
        try:
            return cls(**values)
        except ValidationError as error:
            first = error.errors()[0]
            cause = first["msg"].removeprefix("Value error, ")
            if not first["loc"]:
                raise SettingsError(f"Bad settings: {cause}.") from None
            key = str(first["loc"][0])
            raise SettingsError(f"Bad value '{values.get(key)}' for setting '{key}': {cause}.") from None
