"""Label Studio's CSV and JSON-MIN: a record for each annotation, with a column for each question.

They leave out the type of each result, and write a single choice as plain text, just like the columns that
were imported with the image. This module restores what the full JSON would have held.
"""

import re
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any, TypeAlias

from pyrapool.core.errors import DataError
from pyrapool.data.escaping import unescape_cell
from pyrapool.data.layouts.columns import HEADERS, find_named_column, header_key, header_score
from pyrapool.data.layouts.exports.documents import parse_json, shaped
from pyrapool.data.layouts.exports.export import Export
from pyrapool.data.layouts.exports.label_studio import (
    ProjectEntry,
    Result,
    Submission,
    empty_export,
    fill,
    geometry_of,
    image_column,
)
from pyrapool.data.layouts.layout import Request
from pyrapool.data.layouts.sheets import Sheet, check_cell, check_width

MARKS = {"annotationid", "annotator", "leadtime"}
BOOKKEEPING = MARKS | {
    "id",
    "createdat",
    "updatedat",
    "agreement",
    "wascancelled",
    "groundtruth",
    "group",
    "",
}
CHOICE_HEADERS = ("choice", "choices", *HEADERS["label"], *HEADERS["labels"])
JSON_CELL = re.compile(r"""\[\s*[\]{"']|\{\s*["']""")

# Each record, by its place.
Records: TypeAlias = dict[str, dict[str, Any]]


def sheet_score(header: list[str]) -> int:
    """`header_score`, for a sheet that may be Label Studio's, whose images' column can have any name."""
    return header_score(header) + (len(MARKS) if is_sheet(header) else 0)


def is_sheet(header: list[str]) -> bool:
    keys = set(map(header_key, header))
    has_only_choice = "choice" in keys and "image" in keys and not keys & set(CHOICE_HEADERS[2:])
    return (len(keys & MARKS) > 1 or has_only_choice) and "xmin" not in keys


def from_sheet(path: Path, sheet: Sheet, request: Request) -> Export:
    export, records = empty_export(path), {}
    if repeated := [name for name, count in Counter(sheet.header).items() if name and count > 1]:
        raise DataError(f"{path}: two columns are headed '{repeated[0]}'. Rename one.")
    for number, cells in sheet.rows:
        with export.entry(place := f"{path}, row {number}"):
            check_width(cells, sheet)
            values = (parse_json(cell) if JSON_CELL.match(cell) else unescape_cell(cell) for cell in cells)
            records[place] = dict(zip(sheet.header, values, strict=False))
    return _from_records(export, records, request)


def from_json(path: Path, document: list[Any], request: Request) -> Export:
    export, records = empty_export(path), {}
    for position, entry in enumerate(document, 1):
        with export.entry(place := f"{path}, entry {position}"):
            if not isinstance(entry, dict):
                raise DataError("not a task of Label Studio. Export it as JSON or JSON-MIN.")
            records[place] = entry
    return _from_records(export, records, request)


def _from_records(export: Export, records: Records, request: Request) -> Export:
    shapes, choices = _questions(export, records, request)
    per_region = [name for name in choices if _is_per_region(export, name, shapes, records)]
    entries: dict[tuple[str, str], tuple[str, ProjectEntry]] = {}
    for place, record in records.items():
        with export.entry(place):
            named = {header_key(name): value for name, value in record.items()}
            key = (str(named.get("id") or place), str(record.get(image_column(record) or "")))
            entry = entries.setdefault(key, (place, ProjectEntry(record)))[1]
            regions = _regions(record, shapes)
            results = [_result(name, value) for name in shapes for value in _listed(record.get(name))]
            for name in choices:
                for at, value in enumerate(_listed(record.get(name))):
                    results.append(_result(name, value, regions[at] if name in per_region else None))
            # An image that nobody has labelled has a record too, with no annotation's id.
            if results or named.get("annotationid") not in (None, ""):
                flags = (str(named.get(name)).lower() == "true" for name in ("wascancelled", "groundtruth"))
                entry.annotations.append(Submission(results, named.get("annotationid"), *flags))
    return fill(export, dict(entries.values()), request)


def _questions(export: Export, records: Records, request: Request) -> tuple[list[str], list[str]]:
    """The columns that hold shapes, and those that hold choices or may do so."""
    images = {image_column(record) for record in records.values()}
    values: dict[str, list[Any]] = defaultdict(list)
    for record in records.values():
        for name, value in record.items():
            if header_key(name) not in BOOKKEEPING and name not in images and _listed(value):
                values[name] += _listed(value)
    shapes = [name for name in values if any(map(geometry_of, values[name]))]
    rest = [name for name in values if name not in shapes]
    if request.label_from is not None:
        return shapes, [name for name in rest if name in (request.label_from, *request.label_from.split(","))]

    sure = [
        name for name in rest if header_key(name) in CHOICE_HEADERS or "choices" in map(_type, values[name])
    ]
    if not shapes and not sure:
        if len(rest) > 1:
            export.unclear = (
                f"{export.path}: cannot tell which of {', '.join(rest)[:200]} holds the classes. "
                "Say which with `--label-from NAME`."
            )
            return [], []
        if rest:
            request.notice(f"{export.path}: the classes are taken from the column '{rest[0]}'.")
        return [], rest
    if request.group_column is not None:
        header = list(dict.fromkeys(name for record in records.values() for name in record))
        grouped_by = header[
            find_named_column(export.path, header, request.group_column, "Give --group-by one.")
        ]
        rest = [name for name in rest if name != grouped_by or name in sure]
    # A few values that come again and again may be the answers to a second question.
    choices = [name for name in rest if name in sure or _is_categorical(values[name])]
    if unused := [name for name in rest if name not in choices]:
        request.notice(f"{export.path}: columns not used as labels: {', '.join(unused)}.")
    return shapes, choices


def _is_categorical(values: list[Any]) -> bool:
    return all(isinstance(value, str) for value in values) and 1 < len(set(values)) <= len(values) / 2


def _is_per_region(export: Export, name: str, shapes: list[str], records: Records) -> bool:
    """A choice for each region is written as a list in the regions' order, or as text if there is one."""
    counts = [(len(_listed(record.get(name))), len(_regions(record, shapes))) for record in records.values()]
    if not shapes or all(answers in (0, regions) for answers, regions in counts):
        return bool(shapes)
    if any(answers > 1 for answers, _ in counts):
        export.unclear = (
            f"{export.path}: cannot tell which region each answer under '{name}' belongs to. "
            "Export the project as JSON."
        )
    return False


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else [] if value in ("", None) else [value]


def _regions(record: dict[str, Any], shapes: list[str]) -> list[dict[str, Any]]:
    geometries = (geometry_of(value) for name in shapes for value in _listed(record.get(name)))
    return list({repr(geometry): geometry for geometry in geometries if geometry}.values())


def _type(value: object) -> str:
    if not isinstance(value, dict):
        return "text"
    unnamed = "rectangle" if geometry_of(value) and "text" not in value else "other"
    return next((key for key in value if key in ("choices", "taxonomy") or key.endswith("labels")), unnamed)


def _result(column: str, value: object, region: dict[str, Any] | None = None) -> Result:
    if isinstance(value, list):
        raise DataError(f"{column} holds a list inside a list. Export the project as JSON.")
    if not isinstance(value, dict):
        check_cell(column, str(value))
        value = {"choices": [str(value)]}
    sizes = {key: value.get(key) for key in ("original_width", "original_height")}
    return shaped(
        Result, {"type": _type(value), "value": value | (region or {}), "from_name": column, **sizes}
    )
