"""Refuses to take folders for classes where files that nothing has read say otherwise."""

from pathlib import Path

from pyrapool.core.errors import DataError
from pyrapool.data.layouts.columns import find_columns, find_result_columns, header_score, split_joined
from pyrapool.data.layouts.exports.coco import is_findings
from pyrapool.data.layouts.exports.documents import starts_with
from pyrapool.data.layouts.folder_tree import FolderTree
from pyrapool.data.layouts.sheets import is_table, read_sheet
from pyrapool.data.messages import examples
from pyrapool.data.names import normal_name

# What an annotation file starts with, by its suffix: the keys of shapes, an array or a line with a box.
SIGNS = {
    (".json", ".jsonl", ".ndjson", ".geojson", ".manifest"): (
        rb'"(annotations?|objects|shapes|regions|features|bbox|bounding_?[bB]ox\w*|category_id|file_name)"\s*:'
    ),
    (".xml",): rb"(?i)<(annotations?|object|bndbox|box|polygon)[\s>]",
    (".npy",): rb"NUMPY",
    (".txt",): rb"\A([^\s,]+[ ,]+)?(-?[0-9.]{1,30}[ ,]+){3}-?[0-9]",
}
PROGRAMS = {"Supervisely": rb'"classTitle"', "VGG Image Annotator": rb'"shape_attributes"', "V7": rb"darwin"}


def refuse_unread_annotations(root: Path, tree: FolderTree) -> None:
    """Raises `DataError` if `tree` holds annotation files, or a table whose labels are not its folders."""
    stems = {image.stem for image in tree.images}
    files = [file for file in tree.other_files if _is_annotation(file, stems)]
    if files:
        program = next(
            (p for p, sign in PROGRAMS.items() if any(starts_with(f, sign) for f in files[:9])), ""
        )
        raise DataError(
            f"{root} holds annotation files{program and ' of ' + program} that are not read: "
            f"{examples(files)}. If they are COCO's or Label Studio's, give the file itself. If not, export "
            "the labels as COCO. To leave them out, give `--format folders`, or `--format masks`."
        )
    folders = {
        normal_name(name).casefold() for image in tree.images for name in image.relative_to(root).parent.parts
    }
    tables = [file for file in tree.other_files if file.parent == root and is_table(file)]
    if folders and (tables := [table for table in tables if _has_other_labels(table, folders)]):
        raise DataError(
            f"{root} has a table of labels that are not the names of its folders. Give that instead: "
            f"{examples(tables)}. To leave it out, give `--format folders`, or `--format masks`."
        )


def _is_annotation(file: Path, stems: set[str]) -> bool:
    suffix = file.suffix.lower()
    if suffix in (".txt", ".npy") and file.stem not in stems:
        return False
    signs = (sign for suffixes, sign in SIGNS.items() if suffix in suffixes)
    return any(starts_with(file, sign) for sign in signs) and not is_findings(file)


def _has_other_labels(table: Path, folders: set[str]) -> bool:
    try:
        sheet = split_joined(read_sheet(table, header_score, lambda _: None))
        columns = find_columns(table, sheet, labelled=True)
    except DataError:
        return False
    cells = [
        cell
        for name in ("label", "labels", "runs")
        if name in columns
        for cell in sheet.column(columns[name])
    ]
    is_output = bool(find_result_columns(sheet.header)) or "confidence" in sheet.header
    return any(cells) and not is_output and folders.isdisjoint(normal_name(cell).casefold() for cell in cells)
