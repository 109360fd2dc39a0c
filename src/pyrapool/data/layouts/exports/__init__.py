"""What labelling programs export as one file or one folder: Label Studio, CVAT, COCO and YOLO."""

from functools import partial
from pathlib import Path

from pyrapool.core.errors import DataError
from pyrapool.core.sample import Sample
from pyrapool.data.layouts.exports import coco, cvat, label_studio, label_studio_flat, yolo
from pyrapool.data.layouts.exports.documents import read_json
from pyrapool.data.layouts.exports.export import Parts
from pyrapool.data.layouts.exports.images import as_inputs, as_listing
from pyrapool.data.layouts.layout import Layout, Listing, Request
from pyrapool.data.layouts.sheets import is_table
from pyrapool.data.messages import Notify
from pyrapool.data.names import is_good
from pyrapool.data.walking import subfolders


def is_export(path: Path) -> bool:
    return path.suffix.lower() in (".json", ".xml", *yolo.YAML_SUFFIXES)


def recognise(path: Path) -> Layout | None:
    if path.is_dir():
        return _layout(cvat.in_folder(path) or coco.in_folder(path) or yolo.in_folder(path))
    return _layout(_in_file(path)) if is_export(path) else None


def recognise_coco(path: Path) -> Layout | None:
    """Finds COCO files by their content. A folder of good parts shows that there are class folders."""
    is_open = path.is_dir() and not any(is_good(folder.name) for folder in subfolders(path))
    return _layout(coco.by_content(path)) if is_open else None


def as_coco(path: Path) -> Layout | None:
    if path.is_dir():
        return _layout(coco.in_folder(path) or coco.by_content(path))
    return _layout({"": partial(coco.from_json, path, read_json(path), "")})


def as_cvat(path: Path) -> Layout | None:
    return _layout(cvat.in_folder(path) if path.is_dir() else cvat.in_file(path))


def as_yolo(path: Path) -> Layout | None:
    return _layout(yolo.in_folder(path) if path.is_dir() else yolo.in_file(path))


def as_label_studio(path: Path) -> Layout | None:
    is_json = not path.is_dir() and not is_table(path)
    return (
        _layout(_tasks(path, document)) if is_json and isinstance(document := read_json(path), list) else None
    )


def _layout(parts: Parts) -> Layout | None:
    """Data with no split has one part, whose name is empty."""
    return Layout(partial(_read, parts), list(filter(None, parts)), lists_images=True) if parts else None


def read_unlabelled(path: Path, images: Path | None, notice: Notify) -> list[Sample]:
    """Gives each object of an export, and each image that has none."""
    request = Request(None, notice, images=images)
    return [sample for read in _in_file(path).values() for sample in as_inputs(read(request), request)]


def _read(parts: Parts, request: Request) -> Listing:
    return as_listing(parts[request.part or ""](request), request)


def _tasks(path: Path, tasks: list[object]) -> Parts:
    is_full = any(isinstance(task, dict) and isinstance(task.get("data"), dict) for task in tasks)
    return {"": partial((label_studio if is_full else label_studio_flat).from_json, path, tasks)}


def _in_file(path: Path) -> Parts:
    if path.suffix.lower() == ".xml":
        return cvat.in_file(path)
    if path.suffix.lower() in yolo.YAML_SUFFIXES:
        return yolo.in_file(path)
    document = read_json(path)
    if isinstance(document, list):
        return _tasks(path, document)
    if isinstance(document, dict) and "images" in document:
        return {"": partial(coco.from_json, path, document, "")}
    if isinstance(document, dict) and "shapes" in document:
        raise DataError(f"{path}: LabelMe's file for one image. Give the folder that holds them all.")
    raise DataError(f"{path}: neither Label Studio's JSON nor COCO's. Export the labels as one of those.")
