"""What the values of a data set's masks stand for: its background, its classes, or pixels to ignore."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from textwrap import shorten

from pyrapool.core.annotation import IGNORE, Annotation, MaskFile
from pyrapool.core.errors import DataError
from pyrapool.core.limits import check_class_count
from pyrapool.data.layouts.class_names import ClassNames, class_names_in
from pyrapool.data.mask_files import BLACK, COLOUR, VOC_VOID, WHITE, Mask
from pyrapool.data.names import is_background, is_ignored

# The class of binary masks, where nothing names one.
DEFECT = "defect"
BACKGROUND = ""
# Beside white marks, a level below this cannot be seen, and is a leftover of the labelling.
FAINTEST = 8
REMEDY = "Put a classes.txt beside them with a line for each value, such as '0,background' or '2,pit'."


class Legend:
    """Names the values of some masks, from all of them together and from the tables of names beside them.

    Attributes:
        is_named: whether a table names any of the classes.
        is_binary: whether the values only tell marks from background.
    """

    def __init__(self, masks: Iterable[Mask], root: Path) -> None:
        """Tables are looked for in each mask's folder, and in those above it as far as `root`."""
        self._masks, self._root = list({mask.path: mask for mask in masks}.values()), root
        self._areas = Counter[int]()
        indices = defaultdict(set)
        for mask in self._masks:
            self._areas.update(mask.areas)
            for value, index in mask.indices.items():
                indices[value].add(index)
        self._numbers = {value: value for value in self._areas if value < COLOUR}
        self._numbers |= {value: min(found) for value, found in indices.items() if len(found) == 1}

        read, folders = cache(class_names_in), {mask.path.parent for mask in self._masks}
        tables = {folder: next(filter(None, map(read, _up_to(folder, root))), None) for folder in folders}
        self._named = {folder: self._from_table(table) for folder, table in tables.items()}
        named = {value: name for names in self._named.values() for value, name in names.items()}
        listed = {name for table in filter(None, tables.values()) for name in table.names.values()}
        self._listed = [name for name in listed if not is_background(name) and not is_ignored(name)]

        blurred = [mask.is_blurred for mask in self._masks if len(mask.areas) > 2]
        self._is_blurred = 2 * sum(blurred) > len(blurred) and len(named) < len(self._areas)
        self._names = {} if self._is_blurred else self._by_convention(named) | named
        classes = {value for value, name in self._names.items() if name not in (BACKGROUND, IGNORE)}
        self.is_named = not classes.isdisjoint(named)
        # Some programs save a binary mask as 0 and 1, and others as 0 and 255.
        self.is_binary = not self.is_named and (len(classes) < 2 or classes == {1, WHITE})
        self._lone_class = self._listed[0] if len(self._listed) == 1 else DEFECT
        if self.is_binary:
            self._names |= dict.fromkeys(classes, self._lone_class)

    def annotations(self, mask: Mask, label: str | None = None, question: str = "") -> list[Annotation]:
        """Gives an annotation for each class in a mask, or one for all of them if their `label` is known."""
        if self._is_blurred or (label and mask.is_blurred and not self.is_named):
            marked = Annotation(label or self._lone_class, shape=MaskFile(mask.path), question=question)
            return [marked] if set(mask.areas) != {BLACK} else []
        values = defaultdict(list)
        for value in mask.areas:
            if (name := self._named[mask.path.parent].get(value, self._names[value])) != BACKGROUND:
                values[name if name == IGNORE else label or name].append(value)
        return [
            Annotation(name, None, MaskFile(mask.path, tuple(own)), {}, question, ignored=name == IGNORE)
            for name, own in values.items()
        ]

    def explain(self) -> str:
        """Says how the values were understood, where they alone give the labels.

        Raises:
            DataError: the classes or the background cannot be told.
        """
        masks = f"The masks of {self._root}"
        if self._is_blurred and len(self._listed) > 1:
            raise DataError(
                f"{masks} have blurred edges, so their classes cannot be told apart. "
                "Save them as PNG, and resize them only by nearest neighbour."
            )
        is_inverted = 0.75 * self._areas.total() < self._areas[WHITE] < self._areas.total()
        is_unnamed = not self.is_named and self._names.get(WHITE) != BACKGROUND
        if is_inverted and is_unnamed and all(set(mask.areas) != {BLACK} for mask in self._masks):
            raise DataError(f"{masks} are mostly white, which may be their background. {REMEDY}")
        if self._is_blurred:
            return f"{masks} have blurred edges, so all that they mark is one class."
        check_class_count(len(self._names), self._root)
        words = {BACKGROUND: "background", IGNORE: "ignored"}
        meanings = ", ".join(
            name if name == self._written(value) else f"{self._written(value)} ({words.get(name, name)})"
            for value, name in sorted(self._names.items())
        )
        advice = "" if self.is_named or self.is_binary else f" The classes have no names. {REMEDY}"
        return f"{masks} hold {shorten(meanings, 400)}.{advice}"

    def _written(self, value: int) -> str:
        return str(self._numbers[value]) if value in self._numbers else f"#{value - COLOUR:06x}"

    def _from_table(self, table: ClassNames | None) -> dict[int, str]:
        """A list without a background counts from 1, if the masks bear that out."""
        names = table.names if table else {}
        if table and table.is_list and not is_background(names.get(0, "")):
            fits = max(set(self._numbers.values()) - {WHITE}, default=0) == len(names)
            names = {number + 1: name for number, name in names.items() if fits}
        found = {value: names.get(self._numbers.get(value, value), names.get(value)) for value in self._areas}
        # Black is the background whatever it is called, unless another value is.
        if found.get(BLACK) and not any(map(is_background, names.values())):
            found[BLACK] = "background"
        return {
            value: BACKGROUND if is_background(name) else IGNORE if is_ignored(name) else name
            for value, name in found.items()
            if name
        }

    def _by_convention(self, named: dict[int, str]) -> dict[int, str]:
        """Gives a name for each value, which counts where no table has one."""
        backgrounds = [value for value, name in named.items() if name == BACKGROUND]
        if not backgrounds and list(self._areas) != [WHITE]:
            zeros = [value for value in self._areas if value == BLACK or self._numbers.get(value) == 0]
            backgrounds = sorted(zeros or self._areas, key=self._areas.__getitem__)[-1:]
        whites = {v for v in self._areas if v in (WHITE, VOC_VOID) or self._numbers.get(v) == WHITE}
        others = self._areas.keys() - whites - set(backgrounds)
        names = {value: self._written(value) for value in self._areas}
        if VOC_VOID in whites or (others and others <= named.keys()) or self._is_void(whites, others):
            names |= dict.fromkeys(whites, IGNORE)
        elif whites:
            names |= {value: BACKGROUND for value in others if 1 < value < FAINTEST}
        return names | dict.fromkeys(backgrounds, BACKGROUND)

    def _is_void(self, whites: set[int], others: set[int]) -> bool:
        """White marks what to ignore beside classes that count from 1, or where it is always their rim."""
        marked = [mask for mask in self._masks if not whites.isdisjoint(mask.areas)]
        shared = [mask for mask in marked if not others.isdisjoint(mask.areas)]
        is_rim = len(shared) == len(marked) and 2 * sum(mask.has_rim for mask in shared) > len(shared)
        return bool(shared) and (is_rim or 1 in map(self._numbers.get, others))


def _up_to(folder: Path, root: Path) -> list[Path]:
    return [folder, *(above for above in folder.parents if above.is_relative_to(root))]
