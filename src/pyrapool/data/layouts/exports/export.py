"""The one form to which every export is brought, before its images are found."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

from pyrapool.core.annotation import Annotation
from pyrapool.core.errors import DataError
from pyrapool.data.layouts.exports.drawings import Drawing, Size
from pyrapool.data.layouts.layout import Request
from pyrapool.data.names import CONTROL_CHARACTER, normal_name

# What CVAT writes among an object's attributes, though no labeller defined it.
BUILT_IN_ATTRIBUTES = frozenset({"occluded", "rotation", "track_id", "keyframe", "outside", "z_order"})


@dataclass(frozen=True)
class Mark:
    """An `Annotation` as its export has it. With no drawing, it is a label of the whole image."""

    label: str
    drawing: Drawing | None = None
    attributes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    question: str = ""
    ignored: bool = False

    def annotation(self, size: Size) -> Annotation:
        region, shape = self.drawing.placed(size) if self.drawing else (None, None)
        return Annotation(self.label, region, shape, self.attributes, self.question, self.ignored)


@dataclass
class Item:
    """One image of an export.

    Attributes:
        reference: its path or URL, as written.
        place: where it is listed, for messages.
        marks: what was marked on it.
        submitted: whether the export shows that someone finished it, even if they marked nothing.
        unread: the kinds of its shapes that are not read.
        size: its width and height, if the export states them.
        columns: what else the export says of it.
    """

    reference: str
    place: str
    marks: list[Mark] = field(default_factory=list)
    submitted: bool = False
    unread: list[str] = field(default_factory=list)
    size: tuple[float, float] | None = None
    columns: Mapping[str, object] = field(default_factory=dict)


@dataclass
class Export:
    """One part of an export.

    Attributes:
        program: whose format it is.
        folders: what its references may be relative to.
        searched: where an image is looked for by name if it is in none of those.
        problems: what is wrong with its entries, which are refused together.
        unclear: why its labels cannot be told, which matters only where they are needed.
        by_label_studio: whether that program wrote it, in any format.
    """

    path: Path
    program: str
    folders: Sequence[Path]
    searched: Path | None = None
    part: str = ""
    items: list[Item] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    unclear: str = ""
    by_label_studio: bool = False

    @contextmanager
    def entry(self, place: str) -> Iterator[None]:
        """Notes what is wrong with one entry, and goes on to the next."""
        try:
            yield
        except DataError as error:
            self.problems.append(f"{place}: {error}")

    def unread(self) -> Counter[str]:
        return Counter(kind for item in self.items for kind in item.unread)


# How to read each part, by its name.
Parts: TypeAlias = dict[str, Callable[[Request], Export]]


def class_name(text: str) -> str:
    name = normal_name(text)
    if not name:
        raise DataError("a class has no name. Name it, or delete what is marked with it.")
    if CONTROL_CHARACTER.search(name) or "\n" in name:
        raise DataError(f"the class {name[:200]!r} holds a control character. Rename it.")
    return name


def attributes_of(values: Mapping[str, object]) -> dict[str, tuple[str, ...]]:
    """Gives the attributes that a labeller defined and filled in, as text on one line."""
    texts = {
        name: str(value).lower()
        if isinstance(value, bool)
        else " ".join(CONTROL_CHARACTER.sub(" ", str(value)).split())
        for name, value in values.items()
        if name not in BUILT_IN_ATTRIBUTES and value not in (None, "__undefined__")
    }
    return {name: (normal_name(text),) for name, text in texts.items() if text}


def number(name: str, text: object) -> float:
    try:
        return float(str(text))
    except ValueError:
        raise DataError(f"{name} is {str(text)[:40]!r}. Give a plain number, such as 0.25.") from None
