"""Which column of a table holds what."""

import re
from dataclasses import replace
from pathlib import Path

from pyrapool.core.errors import DataError
from pyrapool.data.layouts.layout import is_training, role_of
from pyrapool.data.layouts.sheets import Sheet
from pyrapool.data.messages import examples
from pyrapool.data.walking import has_image_suffix

COORDINATES = ("xmin", "ymin", "xmax", "ymax")
PATH_HEADERS = (
    *("path", "filepath", "imagepath", "imgpath", "filename", "imagefile", "file"),
    *("imagename", "image", "img", "picture", "photo"),
)
# Kaggle's columns of an image and a class, as in `7.jpg_2`.
JOINED_HEADERS = ("imageidclassid", "imagelabel")
# The headers that each column may have, the preferred one first.
HEADERS = {
    "path": (*PATH_HEADERS, "imageid", "imgid", "id"),
    "label": ("label", "class", "classname", "category"),
    "labels": ("labels", "classes"),
    "group": ("group",),
    "mask": ("mask", "maskpath", "maskfile"),
    "runs": ("encodedpixels", "rle", "rlemask", "maskrle"),
    "split": ("split", "subset", "set", "partition"),
    **{name: (name,) for name in COORDINATES},
}
# These are often something else, so they count only in a table with no other column of labels.
WEAK_HEADERS = {
    "classid": "label",
    "labelid": "label",
    "categoryid": "label",
    "tag": "label",
    "tags": "labels",
}
# What `predict` and `explain` add to a table.
RESULT_HEADERS = ("confidence", "unknown", "novelty", "review", "error", "defect_score", "verdict", "reason")
FLAG_WORDS = {"true": 1, "yes": 1, "false": 0, "no": 0}


def parse_flag(cell: str) -> bool | None:
    """Gives the value of a cell that holds 0 or 1, as a number or a word; `None` for any other cell."""
    try:
        value = FLAG_WORDS[cell.lower()] if cell.lower() in FLAG_WORDS else float(cell.replace(",", "."))
    except ValueError:
        return None
    return bool(value) if value in (0, 1) else None


def header_key(header: str) -> str:
    return re.sub(r'[ \xa0_.:"-]', "", header.strip().casefold())


def header_score(cells: list[str]) -> int:
    """Counts the known columns that a row names; 0 if the images' column is not among them."""
    keys = {"path" if key in JOINED_HEADERS else key for key in map(header_key, cells)}
    named = [column for column, headers in HEADERS.items() if keys.intersection(headers)]
    return len(named) + (not keys.isdisjoint(WEAK_HEADERS)) if "path" in named else 0


def split_joined(sheet: Sheet) -> Sheet:
    """Gives a table of runs with two columns in place of one that joins an image and a class."""
    keys = list(map(header_key, sheet.header))
    at = next((at for at, key in enumerate(keys) if key in JOINED_HEADERS), None)
    if at is None or set(keys).isdisjoint(HEADERS["runs"]):
        return sheet

    def split(cell: str) -> list[str]:
        parts = re.fullmatch(r"(.+?\.[A-Za-z]{3,4})_(.+)", cell) or re.fullmatch(r"(.+)_(.+)", cell)
        return list(parts.groups()) if parts else [cell, ""]

    rows = [
        (n, [*cells[:at], *split("".join(cells[at : at + 1])), *cells[at + 1 :]]) for n, cells in sheet.rows
    ]
    return replace(sheet, header=[*sheet.header[:at], "path", "label", *sheet.header[at + 1 :]], rows=rows)


def find_columns(table: Path, sheet: Sheet, labelled: bool, label_from: str | None = None) -> dict[str, int]:
    """Gives the position of each column of `HEADERS` that the table has. Labels count only if `labelled`."""
    header, keys = sheet.header, [header_key(cell) for cell in sheet.header]
    wanted = dict(HEADERS) if labelled else {name: HEADERS[name] for name in ("path", "group", *COORDINATES)}
    if label_from is not None:
        key = keys[find_named_column(table, header, label_from, "Give --label-from one of them.")]
        several = key in HEADERS["labels"] or WEAK_HEADERS.get(key) == "labels"
        wanted |= {"label": () if several else (key,), "labels": (key,) if several else ()}
    elif labelled and set(keys).isdisjoint(HEADERS["label"] + HEADERS["labels"]):
        wanted |= {WEAK_HEADERS[key]: (key,) for key in [key for key in WEAK_HEADERS if key in keys][:1]}
    columns = {}
    for column, headers in wanted.items():
        if (key := next((key for key in headers if key in keys), "")) and _holds(
            column, sheet, keys.index(key)
        ):
            if keys.count(key) > 1:
                raise DataError(f"{table}: two columns are headed '{header[keys.index(key)]}'. Rename one.")
            columns[column] = keys.index(key)

    if "path" not in columns:
        needed = "the columns path and label" if labelled else "a column path"
        raise DataError(
            f"{table}: no column 'path'. {_found(header)}. Start it with a header row that has {needed}."
        )
    if "label" in columns and "labels" in columns:
        both = f"'{header[columns['label']]}' and '{header[columns['labels']]}'"
        raise DataError(f"{table}: has both {both}. Keep the first for one class a row, or else the second.")
    missing = [name for name in COORDINATES if name not in columns]
    if 0 < len(missing) < len(COORDINATES):
        raise DataError(f"{table}: no column {', '.join(missing)}. A region needs {', '.join(COORDINATES)}.")
    return columns


def _holds(column: str, sheet: Sheet, at: int) -> bool:
    """`mask` and `set` could also be a class or a note, so their cells must bear the header out."""
    if column == "mask":
        return any(has_image_suffix(Path(cell)) for cell in sheet.column(at)) or not any(sheet.column(at))
    return column != "split" or names_parts(sheet.column(at))


def names_parts(cells: list[str]) -> bool:
    """Tells whether a column's cells are the parts of a split."""
    names = set(cells) - {""}
    return bool(names) and (any(map(is_training, names)) or all(map(role_of, names)))


def find_class_columns(table: Path, sheet: Sheet, columns: dict[str, int]) -> dict[str, int]:
    """Gives the one-hot columns, by their classes, of a table that has no column of labels.

    Those are the columns that hold mostly 0 and 1. Another column may hold notes, but one that could be
    the labels under an unknown header makes the table ambiguous.
    """
    classes: dict[str, int] = {}
    others = []
    for at, name in enumerate(sheet.header):
        if not name or at in columns.values() or header_key(name) in HEADERS["path"]:
            continue
        cells = list(filter(None, sheet.column(at)))
        if cells and 2 * sum(parse_flag(cell) is not None for cell in cells) >= len(cells):
            if classes.setdefault(name, at) != at:
                raise DataError(f"{table}: two columns are headed '{name}'. Rename one.")
        elif cells:
            others.append((name, len(set(cells)) < len(cells) == len(sheet.rows)))
    if classes and not any(is_categorical or len(classes) == 1 for _, is_categorical in others):
        return classes
    message = (
        f"{table}: no column 'label'. {_found(sheet.header)}. "
        "Head the column of classes 'label', or name it with --label-from."
    )
    if classes:
        message += f" If the columns of 0 and 1 are the classes, delete {examples(n for n, _ in others)}."
    raise DataError(message)


def find_result_columns(header: list[str]) -> dict[str, int]:
    """Gives the position of each of `RESULT_HEADERS` in a table that `predict` wrote; none in any other."""
    keys = list(map(header_key, header))
    found = {name: keys.index(header_key(name)) for name in RESULT_HEADERS if header_key(name) in keys}
    return found if "unknown" in found else {}


def find_named_column(table: Path, header: list[str], name: str, remedy: str) -> int:
    """Gives the position of the column that an option names."""
    matches = [at for at, cell in enumerate(header) if cell == name]
    matches = matches or [at for at, cell in enumerate(header) if header_key(cell) == header_key(name)]
    if len(matches) > 1:
        raise DataError(f"{table}: two columns are headed '{name}'. Rename one.")
    if not matches:
        raise DataError(f"{table}: no column '{name}'. {_found(header)}. {remedy}")
    return matches[0]


def find_group_column(table: Path, header: list[str], name: str) -> int:
    return find_named_column(table, header, name, "Give `--group-by column:NAME`, subfolder or name:REGEX.")


def unused_headers(header: list[str], used: set[int]) -> list[str]:
    return [
        cell
        for index, cell in enumerate(header)
        if cell and index not in used and cell.lower() not in RESULT_HEADERS and cell[:6].lower() != "score:"
    ]


def _found(header: list[str]) -> str:
    return f"Found: {', '.join(header)[:200]}" if header else "It is empty"
