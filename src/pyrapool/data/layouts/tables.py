"""A table with a row per sample: a path, and perhaps labels, a group, a region, a mask and a part."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from pyrapool.core.errors import DataError
from pyrapool.core.sample import Sample
from pyrapool.data.escaping import unescape_cell
from pyrapool.data.layouts.columns import (
    HEADERS,
    find_class_columns,
    find_columns,
    find_group_column,
    find_result_columns,
    header_key,
    names_parts,
    parse_flag,
    split_joined,
    unused_headers,
)
from pyrapool.data.layouts.exports import label_studio_flat, labelme
from pyrapool.data.layouts.exports.documents import starts_with
from pyrapool.data.layouts.exports.export import class_name
from pyrapool.data.layouts.exports.images import as_inputs, as_listing
from pyrapool.data.layouts.label_cells import parse_label_cells, split_at_bars
from pyrapool.data.layouts.layout import NO_PART, Layout, Listing, Request, is_held_out, role_of
from pyrapool.data.layouts.sheets import Sheet, is_table, read_sheet
from pyrapool.data.layouts.table_images import report_unlisted
from pyrapool.data.layouts.table_masks import TableMasks
from pyrapool.data.layouts.table_rows import GROUP_CELL, TableRow, check_rows, read_rows
from pyrapool.data.messages import Notify, counted, examples, naming
from pyrapool.data.names import is_good, normal_name
from pyrapool.data.walking import entries, is_folder, subfolders

ROBOFLOW_NAMES = ("_classes.csv", "_annotations.csv")
# Roboflow's column for the images that nobody has labelled.
ROBOFLOW_UNLABELLED = "Unlabeled"
VISA_FOLDER = "split_csv"
VISA_HEADER = ["object", "split", "label", "image", "mask"]
WORKBENCH_TABLE = "pyrapool-labels.csv"


def recognise(path: Path) -> Layout | None:
    if path.is_dir():
        return _in_folder(path)
    if not is_table(path):
        return None
    notices: list[str] = []
    sheet = split_joined(read_sheet(path, label_studio_flat.sheet_score, notices.append))
    if label_studio_flat.is_sheet(sheet.header):
        return Layout(partial(_read_label_studio, path, sheet), lists_images=True)
    parts = list(dict.fromkeys(_parts_of_rows(sheet)))
    # A lone part, whatever its name, is no split.
    return Layout(partial(_read, path, sheet, notices), parts if len(parts) > 1 else [], lists_images=True)


def lone_table(folder: Path) -> Layout | None:
    """Gives the layout of the one table in a folder."""
    tables = entries(folder, lambda path: is_table(path) and path.suffix.lower() != ".txt")
    if len(tables) > 1:
        raise DataError(f"{folder} has several tables. Give one of: {examples(tables)}.")
    return recognise(tables[0]) if tables else None


def read_unlabelled(table: Path, images: Path | None, notice: Notify) -> list[Sample]:
    """Gives the samples of a table whose labels, if it has any, do not matter."""
    sheet = split_joined(read_sheet(table, label_studio_flat.sheet_score, notice))
    if label_studio_flat.is_sheet(sheet.header):
        request = Request(None, notice, images=images)
        return as_inputs(label_studio_flat.from_sheet(table, sheet, request), request)
    rows = read_rows(table, sheet, find_columns(table, sheet, labelled=False), images, notice)
    check_rows(table, rows)
    return [row.sample() for row in rows]


def _in_folder(root: Path) -> Layout | None:
    """The folders whose tables have fixed names: Roboflow's, and VisA's."""
    if is_folder(root / VISA_FOLDER) and (layout := lone_table(root / VISA_FOLDER)):
        return layout
    for name in ROBOFLOW_NAMES:
        if _lists_images(root / name):
            return recognise(root / name)
        parts = {
            sub.name: sub / name
            for sub in subfolders(root)
            if role_of(sub.name) and _lists_images(sub / name)
        }
        if parts:
            return Layout(partial(_read_part, parts), list(parts), lists_images=True)
    return None


def _lists_images(table: Path) -> bool:
    """Beside masks, Roboflow's `_classes.csv` names their values instead."""
    return starts_with(table, rb"(?i)file.?name|\.(jpe?g|png|bmp|tiff?|webp)\b")


def _read_part(tables: dict[str, Path], request: Request) -> Listing:
    layout = recognise(tables[str(request.part)])
    assert layout is not None
    return layout.read(replace(request, part=None))


def _read_label_studio(table: Path, sheet: Sheet, request: Request) -> Listing:
    return as_listing(label_studio_flat.from_sheet(table, sheet, request), request)


def _parts_of_rows(sheet: Sheet) -> list[str]:
    """Each row's part, in lower case; empty if the table has no column of parts."""
    keys = list(map(header_key, sheet.header))
    cells = next((sheet.column(keys.index(key)) for key in HEADERS["split"] if key in keys), [])
    return [cell.lower() or NO_PART for cell in cells] if names_parts(cells) else []


def _read(table: Path, sheet: Sheet, notices: list[str], request: Request) -> Listing:
    # The held-out part is read after the training part, which has said all this.
    notice = request.notice if not is_held_out(request.part or "") else lambda _: None
    for message in notices:
        notice(message)
    _check_one_product(table, sheet)
    columns = find_columns(table, sheet, labelled=True, label_from=request.label_from)
    if request.group_column is not None:
        columns[GROUP_CELL] = find_group_column(table, sheet.header, request.group_column)
    has_labels = "label" in columns or "labels" in columns
    has_masks = "mask" in columns or "runs" in columns
    classes = {} if has_labels else _class_columns(table, sheet, columns, has_masks)
    results = find_result_columns(sheet.header) if has_labels else {}
    is_result = bool(results)
    columns |= {name: at for name, at in results.items() if name in ("unknown", "verdict", "error")}
    columns |= {f"the cell of '{name}'": at for name, at in classes.items()}

    every_row = rows = read_rows(table, sheet, columns, request.images, notice)
    label = _labeller(table, rows, columns, is_result) if has_labels else _one_hot_labeller(sheet, classes)
    masks = TableMasks(table, request, has_labels or bool(classes), table.name == WORKBENCH_TABLE)
    if request.part is not None:
        rows = [row for row, part in zip(rows, _parts_of_rows(sheet), strict=True) if part == request.part]
    check_rows(table, rows, label, masks.read)
    if is_result:
        rows = _without_guesses(table, rows, request)

    if unused := unused_headers(sheet.header, set(columns.values())):
        notice(f"{table}: columns not used: {', '.join(unused)}.")
    alone = [row.cells["path"] for row in rows if row.group is None]
    if alone and "group" in columns and GROUP_CELL not in columns:
        notice(f"{table}: no group in {counted(len(alone), 'row')}, so each stands alone: {examples(alone)}.")
    if "label" in columns and (joined := [name for row in rows for name in row.labels if "|" in name]):
        notice(f"{table}: '{joined[0]}' is taken as one class. For several a row, head the column 'labels'.")
    if not is_result:
        report_unlisted(table, (row.image for row in every_row), (row.mask for row in every_row), notice)

    images = [row.annotated(request.label_from or "", request.group_column) for row in rows]
    return Listing(
        labelme.with_outlines(masks.attach(rows, images) if has_masks else images, request),
        "a table of regions" if "xmin" in columns else "a table",
        multilabel="labels" in columns
        or bool(classes)
        or any(row.region and len(row.labels) > 1 for row in rows),
    )


def _class_columns(table: Path, sheet: Sheet, columns: dict[str, int], has_masks: bool) -> dict[str, int]:
    """A table with masks needs no labels."""
    try:
        return find_class_columns(table, sheet, columns)
    except DataError:
        if not has_masks:
            raise
    return {}


def _check_one_product(table: Path, sheet: Sheet) -> None:
    if sheet.header == VISA_HEADER and len(products := list(dict.fromkeys(sheet.column(0)))) > 1:
        raise DataError(
            f"{table} lists several products: {', '.join(products)[:2000]}. Save a copy beside it with the "
            "rows of one, or give that product's folder."
        )


def _one_hot_labeller(sheet: Sheet, classes: dict[str, int]) -> Callable[[TableRow], None]:
    """Gives the step that sets a row's labels from its flags. Blanks are 0 only if no cell says 0."""
    has_zeros = any(parse_flag(cell) is False for at in classes.values() for cell in set(sheet.column(at)))

    def label(row: TableRow) -> None:
        shown = []
        for name in classes:
            cell = row.cells[f"the cell of '{name}'"]
            if (flag := parse_flag(cell)) is None and (cell or has_zeros):
                raise DataError(f"the cell of '{name}' is '{cell[:40]}'. Give 0 or 1.")
            shown += [name] if flag else []
        row.labels = tuple(class_name(unescape_cell(name)) for name in shown if name != ROBOFLOW_UNLABELLED)
        row.reviewed = shown != [ROBOFLOW_UNLABELLED]

    return label


def _labeller(
    table: Path, rows: list[TableRow], columns: dict[str, int], is_result: bool
) -> Callable[[TableRow], None]:
    """Gives the step that sets a row's labels from its cell."""
    column = "labels" if "labels" in columns else "label"
    cells = [row.cells.get(column, "") for row in rows]
    if is_result or table.name == WORKBENCH_TABLE:  # These hold each name as it is, joined with bars.
        labels = {c: split_at_bars(c) if column == "labels" else (normal_name(c),) for c in cells}
    else:
        with naming(table):
            labels = parse_label_cells(cells, several=column == "labels")

    def label(row: TableRow) -> None:
        if is_result:
            if (unknown := parse_flag(row.cells["unknown"] or "false")) is None:
                raise DataError(f"unknown is '{row.cells['unknown'][:40]}'. Give true or false.")
            if unknown or (row.cells.get("error") and not row.cells[column]):
                row.reviewed = False
                return
        if column == "label" and not row.cells[column] and row.cells.get("runs", "?"):
            raise DataError(
                f"the label of {row.cells['path'][:200]} is empty. Fill it in, or delete the row."
            )
        row.labels = labels[row.cells[column]]

    return label


def _without_guesses(table: Path, rows: list[TableRow], request: Request) -> list[TableRow]:
    """Leaves out the rows of `predict`'s table whose label is only the nearest of the known classes."""
    passed = {name for row in rows if row.cells.get("verdict", "").lower() == "pass" for name in row.labels}
    for row in rows:
        is_called_good = any(name in passed or is_good(name, request.good) for name in row.labels)
        if is_called_good and row.cells.get("verdict", "").lower() in ("fail", "review"):
            row.reviewed = False
    if guesses := [row.cells["path"] for row in rows if not row.reviewed]:
        request.notice(
            f"Left out {counted(len(guesses), 'row')} of {table} that the model found unknown or unreadable, "
            f"or called good but did not pass: {examples(guesses)}. To use one, check its label, and empty "
            "its cells under unknown and verdict."
        )
    return [row for row in rows if row.reviewed]
