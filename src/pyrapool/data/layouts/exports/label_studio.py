"""Label Studio's JSON: an entry for each image, with the results of each of its annotations."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pyrapool.core.errors import DataError
from pyrapool.core.sample import Region
from pyrapool.data.layouts.columns import PATH_HEADERS, header_key
from pyrapool.data.layouts.exports.documents import shaped
from pyrapool.data.layouts.exports.drawings import Box, Drawing, Outline
from pyrapool.data.layouts.exports.export import Export, Item, Mark, class_name
from pyrapool.data.layouts.exports.run_lengths import place_runs, unpack_brush
from pyrapool.data.layouts.layout import Request
from pyrapool.data.layouts.sheets import check_cell
from pyrapool.data.locating import written_path
from pyrapool.data.messages import counted, examples
from pyrapool.data.walking import has_image_suffix

# The types of result that name classes. Each holds its names under the same key.
LABEL_TYPES = ("rectanglelabels", "polygonlabels", "ellipselabels", "brushlabels", "labels")
ANSWER_TYPES = (*LABEL_TYPES, "choices", "taxonomy")
# The tools that draw a shape and leave its label to another result.
SHAPE_TYPES = ("rectangle", "polygon", "ellipse", "brush")
GEOMETRY = ("x", "y", "width", "height", "rotation", "radiusX", "radiusY", "points", "rle")


@dataclass
class Result:
    """The answer to one question, `from_name`. The results of one region share an id and a geometry."""

    type: str
    value: dict[str, Any] = field(default_factory=dict)
    from_name: str = ""
    id: Any = field(default=None, compare=False)
    original_width: int | None = None
    original_height: int | None = None

    def geometry(self) -> dict[str, Any]:
        return geometry_of(self.value)


@dataclass
class Submission:
    """One person's work on an image, which Label Studio calls an annotation."""

    result: list[Result] = field(default_factory=list)
    id: Any = None
    was_cancelled: bool | None = False
    ground_truth: bool | None = False


@dataclass
class ProjectEntry:
    """One image of a project, which Label Studio calls a task."""

    data: dict[str, Any]
    annotations: list[Submission] = field(default_factory=list)


@dataclass
class Geometry:
    """In percent of the image. A rectangle turns about its top left corner, and an ellipse its centre."""

    x: float = 0
    y: float = 0
    width: float | None = None
    height: float = 0
    rotation: float | None = 0
    radiusX: float | None = None
    radiusY: float = 0
    points: list[tuple[float, float]] | None = None
    rle: list[int] | None = None


@dataclass
class Answer:
    """`names` holds classes or, for a taxonomy, the path to each."""

    names: list[str | list[str]]


def from_json(path: Path, document: list[Any], request: Request) -> Export:
    export, entries = empty_export(path), {}
    for position, entry in enumerate(document, 1):
        with export.entry(place := f"{path}, entry {position}"):
            entries[place] = shaped(ProjectEntry, entry)
    return fill(export, entries, request)


def geometry_of(value: object) -> dict[str, Any]:
    """Gives the keys of a result's value that place a region; none if it is no region."""
    return {key: value[key] for key in GEOMETRY if key in value} if isinstance(value, dict) else {}


def empty_export(path: Path) -> Export:
    return Export(path, "Label Studio", [path.parent], path.parent / "images", by_label_studio=True)


def image_column(data: Mapping[str, object]) -> str | None:
    texts = {name: value for name, value in data.items() if isinstance(value, str) and value}
    named = [name for key in ("image", *PATH_HEADERS) for name in texts if header_key(name) == key]
    suffixed = (name for name in [*named, *texts] if has_image_suffix(Path(written_path(texts[name]).name)))
    return next(suffixed, named[0] if named else None)


def fill(export: Export, entries: dict[str, ProjectEntry], request: Request) -> Export:
    """Adds an item for each entry that was not skipped. `entries` are keyed by their places."""
    skipped, disputed = [], []
    for place, entry in entries.items():
        with export.entry(place):
            if (column := image_column(entry.data)) is None:
                raise DataError("names no image. Fill in its image, or delete it.")
            submitted = [submission for submission in entry.annotations if not submission.was_cancelled]
            item = Item(entry.data[column], place, submitted=bool(submitted), columns=entry.data)
            check_cell(column, item.reference)
            if entry.annotations and not submitted:
                skipped.append(item.reference)
                continue
            if any(other.result != submitted[0].result for other in submitted):
                disputed.append(item.reference)
            _add_marks(item, max(reversed(submitted), key=_precedence, default=Submission()).result)
            export.items.append(item)
    if skipped:
        amount = counted(len(skipped), "task")
        request.notice(f"Left out {amount} skipped in Label Studio: {examples(skipped)}.")
    if disputed:
        request.notice(
            f"The annotations of {counted(len(disputed), 'task')} differ, so the ground truth or else the "
            f"newest is used: {examples(disputed)}."
        )
    return export


def _precedence(submission: Submission) -> tuple[bool, int, str]:
    """Ids grow with time, and unlike dates they survive a spreadsheet."""
    digits = str(submission.id or "")
    return bool(submission.ground_truth), len(digits), digits


def _add_marks(item: Item, results: list[Result]) -> None:
    drawn = {str(result.id): repr(result.geometry()) for result in results if result.id and result.geometry()}
    regions: dict[str, list[Result]] = {}
    for result in results:
        if result.type not in (*ANSWER_TYPES, *SHAPE_TYPES):
            item.unread.append(result.type)
        elif key := repr(result.geometry()) if result.geometry() else drawn.get(str(result.id)):
            regions.setdefault(key, []).append(result)
        else:
            item.marks += [Mark(name, question=result.from_name or "choices") for name in _names(result)]
    for same in regions.values():
        if (drawing := _drawing(next(result for result in same if result.geometry()))) is None:
            item.unread.append("keypoint")
            continue
        # A region's first answer is its label, and the others are its attributes.
        answers = sorted(filter(_names, same), key=lambda result: result.type not in LABEL_TYPES)
        if len(labels := _names(answers[0]) if answers else ()) != 1:
            raise DataError(f"a region has {counted(len(labels), 'label')}. Give it one, or delete it.")
        attributes = {result.from_name or result.type: _names(result) for result in answers[1:]}
        item.marks.append(Mark(labels[0], drawing, attributes, answers[0].from_name))


def _names(result: Result) -> tuple[str, ...]:
    if result.type not in ANSWER_TYPES:
        return ()
    names = shaped(Answer, {"names": result.value.get(result.type, [])}).names
    return tuple(class_name(name if isinstance(name, str) else "".join(name[-1:])) for name in names)


def _drawing(result: Result) -> Drawing | None:
    shape = shaped(Geometry, result.value)
    x, y, degrees = shape.x / 100, shape.y / 100, shape.rotation or 0
    if shape.rle is not None:
        frame = Region(0, 0, result.original_width or 0, result.original_height or 0)
        return place_runs(unpack_brush(shape.rle), frame)
    if shape.points is not None:
        return Outline([[value / 100 for point in shape.points for value in point]], in_fractions=True)
    if shape.radiusX is not None:
        rx, ry = shape.radiusX / 100, shape.radiusY / 100
        return Box(x - rx, y - ry, 2 * rx, 2 * ry, True, degrees, pivot=0.5, is_ellipse=True)
    if shape.width is not None and "height" in result.value:
        return Box(x, y, shape.width / 100, shape.height / 100, True, degrees)
    return None
