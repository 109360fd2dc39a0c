"""Finds an export's images, and places its marks on them."""

from pathlib import Path

from pyrapool.core.annotation import AnnotatedImage, Annotation
from pyrapool.core.errors import DataError
from pyrapool.core.sample import Sample
from pyrapool.data.decoding.sizes import SIDEWAYS, read_header, upright_size
from pyrapool.data.layouts.columns import find_group_column
from pyrapool.data.layouts.exports.drawings import Size, turned_upright
from pyrapool.data.layouts.exports.export import Export, Item
from pyrapool.data.layouts.layout import Listing, Request
from pyrapool.data.locating import locate, written_path
from pyrapool.data.messages import counted, examples, list_problems
from pyrapool.data.names import normal_name
from pyrapool.data.walking import is_file, is_folder

# Stands in for the size of an image that cannot be read. Its samples fail when they are loaded.
UNKNOWN_SIZE = (1, 1)


def as_listing(export: Export, request: Request) -> Listing:
    if export.unclear:
        raise DataError(export.unclear)
    return Listing(
        _annotated(export, [i for i in export.items if i.marks], request), export.program, "either"
    )


def as_inputs(export: Export, request: Request) -> list[Sample]:
    """Gives each object of an export, and each image that has none, as something to predict."""
    return [
        Sample(image.source, region, name=image.name, place=image.place)
        for image in _annotated(export, export.items, request)
        for region in [a.region for a in image.annotations if a.region and not a.ignored] or (None,)
    ]


def _annotated(export: Export, needed: list[Item], request: Request) -> list[AnnotatedImage]:
    """All items as images. Only those that are `needed` must be found."""
    files = _find(export, needed, request)
    for kind, count in export.unread().items():
        request.notice(
            f"{export.path}: left out {counted(count, 'shape')} of the kind '{kind}', which is not read."
        )
    column = ""
    if request.group_column is not None:
        names = list(dict.fromkeys(name for item in export.items for name in item.columns))
        column = names[find_group_column(export.path, names, request.group_column)]
    images, resized = [], []
    for item in export.items:
        file, has_objects = files[item.reference], any(mark.drawing for mark in item.marks)
        size = upright_size(file) if has_objects else None
        if size and item.size and all(item.size) and size != item.size and not _turn(item, file, size):
            resized.append(file)
        annotations = place_marks(item, file, size)
        images.append(
            AnnotatedImage(
                file,
                _without_twin_boxes(annotations) if export.by_label_studio else annotations,
                reviewed=bool(item.marks) or (item.submitted and not item.unread),
                name=item.reference,
                group=_text(item.columns.get("group")) or (item.reference if has_objects else None),
                place=item.place,
                columns={request.group_column: _text(item.columns.get(column))}
                if request.group_column
                else {},
            )
        )
    if resized:
        request.notice(
            f"The export states another size for {counted(len(resized), 'image')}, "
            f"so boxes may be misplaced: {examples(resized)}. Use the images as they were labelled."
        )
    return images


def place_marks(item: Item, file: Path, size: Size | None) -> tuple[Annotation, ...]:
    """Gives an item's marks in pixels of its upright image, which is of `size` if it can be read."""
    if size and (orientation := _turn(item, file, size)):
        stored = size[::-1]
        return tuple(turned_upright(mark.annotation(stored), stored, orientation) for mark in item.marks)
    return tuple(mark.annotation(size or UNKNOWN_SIZE) for mark in item.marks)


def _without_twin_boxes(annotations: tuple[Annotation, ...]) -> tuple[Annotation, ...]:
    """Label Studio imports each object of a COCO file twice: as a polygon, and as the box round it."""
    outlined = {(a.label, a.region) for a in annotations if a.shape is not None}
    return tuple(a for a in annotations if a.shape is not None or (a.label, a.region) not in outlined)


def _turn(item: Item, file: Path, size: Size) -> object:
    """Gives the image's EXIF orientation if the stated size shows that its labeller did not apply it."""
    is_swapped = item.size == size[::-1] != size
    return orientation if is_swapped and (orientation := read_header(file)[2]) in SIDEWAYS else None


def _text(value: object) -> str:
    return "" if value is None else normal_name(str(value))


def _find(export: Export, needed: list[Item], request: Request) -> dict[str, Path]:
    """An image that is not found gets a path that fails to load, like any other unreadable one."""
    references, folder = list(dict.fromkeys(item.reference for item in export.items)), request.images
    found: dict[str, Path | DataError] = {}
    if folder is not None:
        found = locate(references, folder, export.part)
    else:
        found = {name: path for name in references if (path := _as_written(name, export))}
        if len(found) < len(references) and export.searched and is_folder(export.searched):
            found = locate(references, export.searched, export.part) | found
    problems = export.problems + [
        f"{item.place}: {error}"
        for item in needed
        if isinstance(error := found.get(item.reference), DataError)
    ]
    if problems:
        heading = f"{export.path} has {counted(len(problems), 'entry', 'entries')} to mend:"
        raise DataError(list_problems(heading, problems))
    if missing := list(dict.fromkeys(item.reference for item in needed if item.reference not in found)):
        message = (
            f"{export.path}: {counted(len(missing), 'image')} not found"
            f"{f' under {folder}' if folder else ''}: {examples(missing)}. "
            "Give the folder that holds them with `--images FOLDER`."
        )
        if not any(item.reference in found for item in needed):
            raise DataError(message)
        request.notice(message)
    absent = {name: (folder or export.folders[0]) / written_path(name) for name in references}
    return absent | {name: path for name, path in found.items() if isinstance(path, Path)}


def _as_written(reference: str, export: Export) -> Path | None:
    spellings = (reference.replace("\\", "/"), written_path(reference))
    return next(
        filter(is_file, (folder / spelling for folder in export.folders for spelling in spellings)), None
    )
