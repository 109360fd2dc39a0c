"""The file beside some masks that names their values, such as `classes.txt` or `labelmap.txt`."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pyrapool.core import limits
from pyrapool.core.annotation import IGNORE
from pyrapool.data.layouts.exports.documents import read_json
from pyrapool.data.layouts.exports.export import class_name
from pyrapool.data.mask_files import as_values
from pyrapool.data.messages import naming, read_text
from pyrapool.data.walking import entries, has_image_suffix, is_file

FILE_NAME = re.compile(
    r"(?i)(_?classes|(class|label)_?(names|dict|map|colou?rs)|id2label)\.(txt|csv|json)|labels\.txt"
)
CELL = re.compile(r'"([^"]*)"|([^,;:=\t"\s][^,;:=\t"]*)')
NUMBER = re.compile(r"[0-9]{1,7}(?:\.[0-9]*)?(?:[eE]\+?0?[0-9])?\b")
NUMBERS = re.compile(rf"[\s()\[\]]*({NUMBER.pattern}[\s()\[\]]*)+")
HEX_COLOUR = re.compile(r"#[0-9A-Fa-f]{6}\b")


class ClassNames(NamedTuple):
    """The `names` of values, from `path`. `is_list` says that they were only listed, and counted from 0."""

    path: Path
    names: dict[int, str]
    is_list: bool


def class_names_in(folder: Path) -> ClassNames | None:
    """Reads the first file in `folder` that is named as a table of classes, and that lists no images."""
    for path in entries(folder, lambda path: bool(FILE_NAME.fullmatch(path.name)) and is_file(path)):
        rows = _rows(path)
        if rows and not any(has_image_suffix(Path(cell)) for cells in rows for cell in cells):
            with naming(path):
                names = dict(pair for cells in rows for pair in _named_values(cells))
                listed = [class_name(" ".join(cells)) for cells in rows if not names and cells != [IGNORE]]
            return ClassNames(path, names or dict(enumerate(listed)), not names)
    return None


def _rows(path: Path) -> list[list[str]]:
    if path.suffix.lower() == ".json":
        content = read_json(path)
        pairs = content.items() if isinstance(content, dict) else ()
        names = content if isinstance(content, list) else ()
        return [[key, *str(value).split(",")] for key, value in pairs] + [[str(name)] for name in names]
    # As in "2 scratch" and "128 0 0 dent", spaces part the numbers that start a line from its name.
    text = re.sub(r"(?m)^([0-9][0-9 ]*) (?=[^\W\d])", r"\1,", read_text(path, limits.MAX_YAML_BYTES))
    lines = (line for line in text.split("\n") if not line.startswith("# "))
    rows = ([(quoted or plain).strip() for quoted, plain in CELL.findall(line)] for line in lines)
    return [cells for row in rows if (cells := list(filter(None, row)))]


def _named_values(cells: list[str]) -> list[tuple[int, str]]:
    """A row has a name, and a number, a colour or both. A header or a title has no number."""
    texts = [cell for cell in cells if not NUMBERS.fullmatch(cell) and not HEX_COLOUR.fullmatch(cell)]
    written = " ".join(filter(NUMBERS.fullmatch, cells))
    numbers = [round(float(number)) for number in NUMBER.findall(written)]
    numbers += [level for cell in filter(HEX_COLOUR.fullmatch, cells) for level in bytes.fromhex(cell[1:])]
    values = numbers[: len(numbers) % 3]
    if len(numbers) >= 3:
        values.append(int(as_values(np.array([[numbers[-3:]]]))[0, 0]))
    return [(value, class_name(texts[0])) for value in values] if texts else []
