"""YOLO: a text file of boxes for each image, and one file that names the classes."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from pyrapool.core import limits
from pyrapool.core.errors import DataError
from pyrapool.data.layouts.exports.coco import CocoCategory
from pyrapool.data.layouts.exports.documents import read_json, read_yaml, shaped, starts_with
from pyrapool.data.layouts.exports.drawings import Box, Outline
from pyrapool.data.layouts.exports.empty_files import doubt_empty_files, empty_files, leave_out
from pyrapool.data.layouts.exports.export import Export, Item, Mark, Parts, class_name, number
from pyrapool.data.layouts.exports.yolo_folders import (
    label_files,
    labels_of,
    listed_images,
    stated_parts,
    usual_parts,
)
from pyrapool.data.layouts.layout import Request, is_held_out, is_training, role_of
from pyrapool.data.messages import counted, examples, naming, read_text
from pyrapool.data.walking import entries, find_images, is_file, is_folder

YAML_SUFFIXES = (".yaml", ".yml")
NAMES_FILES = ("classes.txt", "obj.names", "labels/classes.txt")
# Boxes may overhang their image, but a value past this is in pixels or percent.
LARGEST_FRACTION = 2


@dataclass
class YoloDescription:
    """Classes with a count, `nc`, but no names are named by their numbers."""

    names: list[str] | dict[str, str] | None = None
    nc: int | None = None
    path: str = ""
    kpt_shape: list[str] | None = None

    def class_name(self, index: int) -> str | None:
        if self.names is None:
            return str(index) if 0 <= index < (self.nc or 0) else None
        if isinstance(self.names, dict):
            return self.names.get(str(index))
        return self.names[index] if 0 <= index < len(self.names) else None

    def class_names(self) -> list[str]:
        if self.names is None:
            return list(map(str, range(min(self.nc or 0, limits.MAX_CLASSES))))
        return list(self.names.values() if isinstance(self.names, dict) else self.names)


@dataclass
class StatedParts:
    parts: dict[str, str | list[str]]


@dataclass
class LabelStudioNotes:
    categories: list[CocoCategory] = field(default_factory=list)


def in_folder(root: Path) -> Parts:
    if is_file(root / "data.yaml") and (usual_parts(root) or is_folder(root / "images")):
        return in_file(root / "data.yaml")
    if not (parts := usual_parts(root)):
        return {}
    for name in NAMES_FILES:
        if is_file(root / name):
            names = _numbered_names(root) or read_text(root / name, limits.MAX_YAML_BYTES).split("\n")
            return _parts(root / name, root, YoloDescription(names), parts)
    if len(files := [path for path in entries(root) if path.suffix.lower() in YAML_SUFFIXES]) == 1:
        return in_file(files[0])
    raise DataError(
        f"{root} has YOLO labels, but no one file that names their classes. "
        "Add classes.txt with a name on each line, or give the YAML file itself."
    )


def _numbered_names(root: Path) -> dict[str, str]:
    """Label Studio lets a project number its classes, and then only notes.json has the numbers."""
    try:
        notes = shaped(LabelStudioNotes, read_json(root / "notes.json"))
    except DataError:
        return {}
    numbered = {str(category.id): str(category.name) for category in notes.categories}
    return {} if list(numbered) == list(map(str, range(len(numbered)))) else numbered


def in_file(path: Path) -> Parts:
    content = read_yaml(path)
    with naming(f"{path}: not a description of YOLO data"):
        description = shaped(YoloDescription, content)
        if description.names is None and description.nc is None:
            raise DataError("it has no names of classes. Add them, as in names: [scratch, dent]")
        stated = shaped(StatedParts, {"parts": {k: v for k, v in content.items() if role_of(k) and v}}).parts
    parts, usual = stated_parts(path.parent, description.path, stated), usual_parts(path.parent)
    # The folders stand in for the parts that the file leaves out or misplaces.
    for name, sources in usual.items() if parts else ():
        if role_of(name) not in (None, *map(role_of, parts)) and not _overlap(sources, parts):
            parts[name] = sources
    training = [written for name, written in stated.items() if is_training(name)]
    absent = [
        n for n in stated if parts and role_of(n) not in map(role_of, parts) and stated[n] not in training
    ]
    if not (parts := parts or usual):
        raise DataError(f"{path}: no YOLO labels where it says. Put it beside the folders images and labels.")
    return _parts(path, path.parent, description, parts, absent)


def _overlap(sources: list[Path], parts: Mapping[str, list[Path]]) -> bool:
    """Whether a part may already have some of these folders' images, as a list of images could."""
    used = [source.resolve() for others in parts.values() for source in others]
    return any(other.suffix == ".txt" or s.resolve().is_relative_to(other) for s in sources for other in used)


def _parts(
    path: Path,
    root: Path,
    description: YoloDescription,
    parts: dict[str, list[Path]],
    absent: Sequence[str] = (),
) -> Parts:
    def marked() -> set[str]:
        exports = (_read(path, root, description, sources) for sources in parts.values())
        return {mark.label for export in exports for item in export.items for mark in item.marks}

    def read(name: str, request: Request) -> Export:
        if absent and is_training(name):
            request.notice(
                f"{path}: no labelled images are where it says for {examples(absent)}, so that is not used."
            )
        export = _read(path, root, description, parts[name])
        export.by_label_studio = starts_with(root / "notes.json", rb'"categories"|"Label Studio"')
        if export.by_label_studio:
            _check_label_studio(export, request)
        doubt_empty_files(export.items, description.class_names(), marked, path, request)
        if request.boxes and not is_held_out(name) and (empty := empty_files(export.items, request)):
            request.notice(
                f"Took {counted(len(empty), 'image')} with an empty label file for good parts: "
                f"{examples(item.reference for item in empty)}."
            )
        return export

    # A lone part is no split, unless another was meant to be there: then it must not be evaluated on.
    return {name if len(parts) > 1 or absent else "": partial(read, name) for name in parts}


def _check_label_studio(export: Export, request: Request) -> None:
    """Label Studio's plain YOLO drops a box's rotation, which shows only if the box then leaves the image."""
    why = "Label Studio writes one for brushed regions and unopened tasks too. Export the project as JSON."
    leave_out(empty_files(export.items, request), why, request)
    boxes = [(i.place, m.drawing) for i in export.items for m in i.marks if isinstance(m.drawing, Box)]
    export.problems += [
        f"{place}: a box leaves the image, as a turned one does in this export. Export the project as JSON."
        for place, box in boxes
        if max(box.x + box.width, box.y + box.height) > 1.01
    ]
    if boxes:
        request.notice(f"{export.path} cannot hold turned boxes. If any are, export the project as JSON.")


def _read(path: Path, root: Path, description: YoloDescription, sources: list[Path]) -> Export:
    export = Export(root, "YOLO", [root])
    for source in sources:
        for images, labels in _pairs(source, root):
            image = images[0]
            name = (image.relative_to(root) if image.is_relative_to(root) else image.absolute()).as_posix()
            item = Item(name, str(labels), submitted=is_file(labels))
            export.items.append(item)
            if not item.submitted:
                continue
            if len(images) > 1:
                export.problems.append(f"{labels}: {examples(images)} share it. Keep one of them.")
            try:
                lines = read_text(labels, limits.MAX_ANNOTATION_BYTES).split("\n")
            except DataError as error:
                export.problems.append(str(error))
                continue
            for row, line in enumerate(lines, 1):
                if words := line.split():
                    with export.entry(f"{labels}, line {row}"):
                        item.marks.append(_mark(words, description, path))
    return export


def _pairs(source: Path, root: Path) -> Iterator[tuple[list[Path], Path]]:
    """Each labels file that there is or could be, after the images of its name."""
    if source.suffix == ".txt":
        for image in listed_images(source, root):
            yield [image], labels_of(image.parent) / f"{image.stem}.txt"
        return
    folder = labels_of(source)
    images = defaultdict(list)
    for image in find_images(source).images:
        images[image.relative_to(source).with_suffix(".txt")].append(image)
    for name in dict.fromkeys([*images, *(path.relative_to(folder) for path in label_files(folder))]):
        yield images.get(name) or [source / name.with_suffix("")], folder / name


def _are_key_points(words: list[str]) -> bool:
    """Each is x, y and a visibility of 0, 1 or 2. No outline has a coordinate of 2, or ends in only zeros."""
    values = [number("a coordinate", word) for word in words]
    flags = set(values[2::3])
    return len(values) % 3 == 0 and flags <= {0, 1, 2} and (2 in flags or not any(values))


def _mark(words: list[str], description: YoloDescription, names_file: Path) -> Mark:
    """A class, then a centre and a size, or the corners of an outline, all in fractions of the image."""
    index = number("the class", words[0])
    name = description.class_name(int(index)) if index.is_integer() else None
    if not name:
        raise DataError(
            f"class {words[0][:40]} has no name in {names_file}. Add it there; classes count from 0."
        )
    # A box may be followed by a confidence, a track's number or key points.
    is_box = len(words) in (5, 6) or (
        len(words) > 6 and (description.kpt_shape or _are_key_points(words[5:]))
    )
    if not is_box and (len(words) < 7 or len(words) % 2 == 0):
        raise DataError(f"has {len(words)} values. Give a class, the centre's x and y, a width and a height.")
    values = [number("a coordinate", word) for word in (words[1:5] if is_box else words[1:])]
    if not all(abs(value) <= LARGEST_FRACTION for value in values):
        raise DataError("the box is not in fractions of the image. Divide by its width and height.")
    if is_box:
        x, y, width, height = values
        return Mark(class_name(name), Box(x - width / 2, y - height / 2, width, height, in_fractions=True))
    return Mark(class_name(name), Outline([values], in_fractions=True))
