"""COCO JSON: a list of images, a list of classes, and objects that refer to both by number."""

import re
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from pyrapool.core.errors import DataError
from pyrapool.core.sample import Region
from pyrapool.data.layouts.exports.documents import read_json, shaped, starts_with
from pyrapool.data.layouts.exports.drawings import Box, Drawing, Outline
from pyrapool.data.layouts.exports.export import Export, Item, Mark, Parts, attributes_of, class_name, number
from pyrapool.data.layouts.exports.run_lengths import place_runs, unpack_coco
from pyrapool.data.layouts.layout import PART_WORD, Request, role_of, without_years
from pyrapool.data.messages import counted, naming
from pyrapool.data.walking import entries, is_file, is_folder, subfolders

ROBOFLOW_NAME = "_annotations.coco.json"
INSTANCES_NAME = re.compile(r"instances_(.+)\.json")


@dataclass
class CocoImage:
    id: int | str
    file_name: str
    width: float | None = None
    height: float | None = None


@dataclass
class CocoCategory:
    id: int | str
    name: str | int


@dataclass
class CocoMask:
    counts: list[int] | str
    size: tuple[int, int]


@dataclass
class CocoObject:
    image_id: int | str
    category_id: int | str
    bbox: list[float] | None = None
    segmentation: list[list[float]] | CocoMask | list[float] | None = None
    iscrowd: bool | None = False
    attributes: dict[str, Any] | list[Any] | None = None


@dataclass
class CocoDocument:
    images: list[CocoImage]
    categories: list[CocoCategory] = field(default_factory=list)
    annotations: list[Any] = field(default_factory=list)
    info: Any = None


def in_folder(folder: Path) -> Parts:
    """Finds the files as Roboflow, COCO itself and CVAT, or Label Studio lay them out."""
    files = {sub.name: sub / ROBOFLOW_NAME for sub in subfolders(folder) if is_file(sub / ROBOFLOW_NAME)}
    if not files and is_folder(folder / "annotations"):
        names = [INSTANCES_NAME.fullmatch(path.name) for path in entries(folder / "annotations")]
        files = {name[1]: folder / "annotations" / name[0] for name in names if name}
    if is_file(folder / ROBOFLOW_NAME):
        files = {"": folder / ROBOFLOW_NAME}
    elif not files and is_file(folder / "result.json") and is_folder(folder / "images"):
        files = {"": folder / "result.json"}
    return _parts(without_years(files))


def by_content(folder: Path) -> Parts:
    """Finds files of any name in `folder` and its subfolders: a lone one, or one for each part."""
    places = (path for inner in (folder, *subfolders(folder)) for path in entries(inner, _is_coco))
    files = [(PART_WORD.search(path.relative_to(folder).as_posix().lower()), path) for path in places]
    parts = {word[0] if word else "": path for word, path in files}
    return _parts(parts, folder) if len(parts) == len(files) and (len(parts) == 1 or all(parts)) else {}


def is_findings(path: Path) -> bool:
    """Tells whether `detect` wrote the file, whose objects nobody has checked."""
    return starts_with(path, rb'\A\{"info": \{"description": "Findings of pyrapool')


def _is_coco(path: Path) -> bool:
    is_json = path.suffix.lower() == ".json"
    return is_json and starts_with(path, rb'"(file_name|category_id)"\s*:') and not is_findings(path)


def _parts(files: dict[str, Path], searched: Path | None = None) -> Parts:
    def read(part: str, request: Request) -> Export:
        export = from_json(files[part], read_json(files[part]), part, request)
        if searched:
            request.notice(f"The labels of {searched} are those of {files[part].name}.")
        return replace(export, searched=searched or export.searched)

    if len(files) == 1:  # A lone part, whatever its name, is no split.
        return {"": partial(read, min(files))}
    labelled = [name for name, file in files.items() if role_of(name) != "test" or _has_objects(file)]
    return {name: partial(read, name) for name in labelled or files}


def _has_objects(path: Path) -> bool:
    document = read_json(path)
    return not isinstance(document, dict) or bool(document.get("annotations"))


def from_json(path: Path, content: object, part: str, request: Request) -> Export:
    with naming(f"{path}: not COCO JSON"):
        document = shaped(CocoDocument, content)
    export = _empty_export(path, part)
    export.by_label_studio = "Label Studio" in str(document.info)
    items = _items(document, export)
    names: dict[str, str] = {}
    for category in document.categories:
        if names.setdefault(str(category.id), str(category.name)) != str(category.name):
            export.problems.append(
                f"{path}, category {category.id}: two classes have this id. Export it again."
            )
    has_single_objects = any(isinstance(e, dict) and not e.get("iscrowd") for e in document.annotations)
    for position, entry in enumerate(document.annotations, 1):
        with export.entry(f"{path}, annotation {position}"):
            found = shaped(CocoObject, entry)
            if (item := items.get(str(found.image_id))) is None:
                raise DataError(f"no image has the id {found.image_id}. Delete the annotation.")
            if (name := names.get(str(found.category_id))) is None:
                raise DataError(f"no class has the id {found.category_id}. Add it to the categories.")
            # CVAT, known by its attributes, sets `iscrowd` on every mask, to say that it is run-length coded.
            is_plain_mask = isinstance(found.segmentation, CocoMask) and (
                found.attributes is not None or not has_single_objects
            )
            attributes = found.attributes if isinstance(found.attributes, dict) else {}
            drawing = _drawing(found, number("rotation", attributes.get("rotation") or 0))
            is_crowd = bool(found.iscrowd) and not is_plain_mask
            item.marks.append(Mark(class_name(name), drawing, attributes_of(attributes), ignored=is_crowd))
    export.items = list(items.values())
    if crowds := sum(mark.ignored for item in export.items for mark in item.marks):
        request.notice(f"Left out {counted(crowds, 'box', 'boxes')} marked as a crowd.")
    return export


def _items(document: CocoDocument, export: Export) -> dict[str, Item]:
    # Roboflow exports only finished images. CVAT and Label Studio also list those that nobody has opened.
    submitted = export.path.name == ROBOFLOW_NAME
    items: dict[str, Item] = {}
    for image in document.images:
        place = f"{export.path}, image {image.id}"
        if str(image.id) in items:
            export.problems.append(f"{place}: two images have this id. Export it again.")
        size = (image.width, image.height) if image.width and image.height else None
        items[str(image.id)] = Item(image.file_name, place, submitted=submitted, size=size)
    return items


def _drawing(found: CocoObject, degrees: float) -> Drawing:
    """CVAT writes a turned box as it was before the turn about its centre."""
    outline = found.segmentation
    if isinstance(outline, CocoMask):
        counts = unpack_coco(outline.counts) if isinstance(outline.counts, str) else outline.counts
        return place_runs(counts, Region(0, 0, outline.size[1], outline.size[0]), by_column=True)
    rings: list[Any] = outline or []
    polygons = [
        ring for ring in (rings if rings and isinstance(rings[0], list) else [rings]) if len(ring) > 4
    ]
    if len(found.bbox or []) != 4:
        if polygons and not found.bbox:
            return Outline(polygons)
        raise DataError("bbox: should be x, y, width and height. Mend it, or export it again.")
    x, y, width, height = found.bbox or []
    box = Box(x, y, width, height, degrees=degrees, pivot=0.5)
    return Outline(polygons, box=box) if polygons and not degrees else box


def _empty_export(path: Path, part: str) -> Export:
    root = path.parent.parent if path.parent.name == "annotations" else path.parent
    if name := INSTANCES_NAME.fullmatch(path.name):
        part = name[1]
    folders = (
        [root / part, root / "images" / part, root, root / "images"] if name else [root, root / "images"]
    )
    return Export(path, "COCO", folders, root / "images", part)
