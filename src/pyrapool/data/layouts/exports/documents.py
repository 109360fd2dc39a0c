"""JSON, YAML and XML, read within limits and checked against the shape that a format gives them."""

import re
from functools import cache
from pathlib import Path
from typing import Any, TypeVar
from xml.etree.ElementTree import Element, ParseError

from defusedxml.ElementTree import fromstring

from pyrapool.core import limits
from pyrapool.core.errors import DataError
from pyrapool.data.messages import naming, open_regular, read_bytes, read_text

T = TypeVar("T")
HEAD_BYTES = 2**14


def starts_with(path: Path, pattern: bytes) -> bool:
    """Tells whether `pattern` is found near the start of a file, which may be missing or unreadable."""
    try:
        with open_regular(path) as file:
            return re.search(pattern, file.read(HEAD_BYTES)) is not None
    except (OSError, ValueError):
        return False


def read_xml(path: Path, limit: int) -> Element:
    content = read_bytes(path, limit)
    try:
        return fromstring(content)
    except (ParseError, ValueError, LookupError) as error:  # The last two: entities, and unknown encodings.
        raise DataError(f"{path}: not plain, well-formed XML ({error}). Export it again.") from None


def read_json(path: Path) -> Any:
    text = read_text(path, limits.MAX_EXPORT_BYTES)
    with naming(path):
        return parse_json(text)


def parse_json(text: str) -> Any:
    # Unlike the json module, this parser bounds nesting, and refuses escapes that are not Unicode.
    from pydantic_core import from_json

    try:
        return from_json(text)
    except ValueError as error:
        cause = str(error).replace("recursion limit exceeded", f"over {limits.MAX_JSON_DEPTH} levels deep")
        raise DataError(f"not readable JSON ({cause}). Export it again.") from None


def read_yaml(path: Path) -> Any:
    """With every value as text, so that classes named `007` or `no` stay as typed."""
    import yaml

    text = read_text(path, limits.MAX_YAML_BYTES)
    try:
        return yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, ValueError, OverflowError, RecursionError) as error:
        cause = "nested too deeply" if isinstance(error, RecursionError) else " ".join(str(error).split())
        raise DataError(f"{path}: not readable YAML ({cause[:300]}). Mend it, or export it again.") from None


def shaped(kind: type[T], value: object) -> T:
    """`value` as the dataclass `kind`. Keys that `kind` lacks are ignored."""
    from pydantic import ValidationError

    try:
        return _adapter(kind).validate_python(value)  # type: ignore[arg-type]
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        where = ".".join(map(str, first["loc"])) or "the entry"
        cause = (
            "should be a set of named values" if first["type"] == "dataclass_type" else first["msg"].lower()
        )
        raise DataError(f"{where}: {cause}. Mend it, or export it again.") from None


@cache
def _adapter(kind: type) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(kind)
