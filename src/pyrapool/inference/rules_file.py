"""Reads acceptance rules from a table with the columns label, ignore_below, max_count and max_size."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from pyrapool.core.errors import DataError, SettingsError
from pyrapool.core.settings import unknown_name
from pyrapool.data.escaping import unescape_cell
from pyrapool.data.layouts.boxes import NUMBER, THOUSANDS_OR_DECIMALS
from pyrapool.data.layouts.columns import HEADERS, header_key
from pyrapool.data.layouts.sheets import Sheet, check_cell, check_width, read_sheet
from pyrapool.data.messages import Notify, list_problems, reading
from pyrapool.data.names import normal_name
from pyrapool.inference.model import Model
from pyrapool.inference.rules import UNITS, Rule, Size

COLUMNS = dict.fromkeys(HEADERS["label"], "label") | {"ignorebelow": "ignore_below", "maxcount": "max_count"}
COLUMNS |= {"maxsize": "max_size"}
# Any other column is refused, since it may hold a limit that the user takes to be in force.
COLUMNS |= dict.fromkeys(("note", "notes", "comment", "comments"), "")
EXAMPLE = "Write a table such as this, as CSV or .xlsx:\n  label,ignore_below,max_count\n  scratch,0.5 mm,0"
ANY = "any"


def with_rules(model: Model, path: Path, notice: Notify) -> Model:
    """Returns the model with the rules in a file, in place of any that it had."""
    if not model.detects:
        raise SettingsError(
            "Rules judge findings by their class and size, and this model has learned to measure none. "
            "Train it with --detect, on boxes, polygons or masks."
        )
    classes = [name for name in model.classes if name != model.policy.good]
    return model.with_policy(rules=read_rules(path, classes, model.policy.mm_per_pixel is not None, notice))


def read_rules(path: Path, classes: Sequence[str], has_scale: bool, notice: Notify) -> tuple[Rule, ...]:
    """Reads a rules file. One with a header and no rows holds no rules.

    Args:
        path: a CSV, TSV or Excel file.
        classes: those that the model can find.
        has_scale: whether sizes may be in millimetres.
        notice: hears of a sheet that is not read.

    Raises:
        DataError: the file cannot be read, or has wrong lines, which the message lists.
    """
    with reading(path):
        sheet = read_sheet(path, lambda cells: len(set(map(header_key, cells)) & set(COLUMNS)), notice)
    names = _column_names(path, sheet)
    rules: dict[str, Rule] = {}
    problems = []
    for number, cells in sheet.rows:
        try:
            check_width(cells, sheet)
            if any(cell for cell, header in zip(cells, sheet.header, strict=False) if not header):
                raise DataError("a cell is in a column with no header. Name the column, or empty the cell.")
            rule = _rule(dict(zip(names, cells, strict=False)), classes, has_scale, sheet)
            if rules.setdefault(rule.label, rule) is not rule:
                raise DataError(f"'{rule.label}' has a rule already. Keep one line for each class.")
        except (DataError, SettingsError) as error:
            problems.append(f"line {number}: {error}")
    if problems:
        raise DataError(list_problems(f"{path} has lines to mend:", problems))
    return tuple(rules.values())


def _column_names(path: Path, sheet: Sheet) -> list[str]:
    names = [COLUMNS.get(header_key(cell)) if cell else "" for cell in sheet.header]
    if "label" not in names or len(names) < 2:
        raise DataError(f"{path}: no line is the header of a rules file. {EXAMPLE}")
    for cell, name in zip(sheet.header, names, strict=True):
        if name is None or (name and names.count(name) > 1):
            cause = "is given twice" if name else "is not known"
            raise DataError(f"{path}, header line: the column '{cell}' {cause}. {EXAMPLE}")
    return [name or "" for name in names]


def _rule(cells: dict[str, str], classes: Sequence[str], has_scale: bool, sheet: Sheet) -> Rule:
    for name in ("label", "ignore_below", "max_count", "max_size"):
        check_cell(name, cells.setdefault(name, ""))
    if (label := normal_name(unescape_cell(cells["label"]))) not in classes:
        raise unknown_name("class", label, list(classes))
    count, sizes = cells["max_count"], {}
    for name in ("ignore_below", "max_size"):
        if cells[name] and (name, cells[name]) != ("ignore_below", "0"):
            sizes[name] = _size(name, cells[name], sheet)
            if sizes[name].unit.startswith("mm") and not has_scale:
                raise DataError(f"'{cells[name]}' takes a scale. Give --mm-per-pixel too, or the size in px.")
    least, most = sizes.get("ignore_below", Size(0.0, "px")), sizes.get("max_size")
    if most and most.unit == least.unit and most.value < least.value:
        raise DataError(
            f"max_size is under ignore_below, so a finding of {most} is never counted. Swap them."
        )
    whole = re.fullmatch(r"([0-9]{1,9})([.,]0{1,2})?", count or "0")
    if not whole and count.casefold() != ANY:
        raise DataError(f"max_count is '{count[:40]}'. Give a whole number from 0, or '{ANY}'.")
    return Rule(label, *least, int(whole[1]) if whole else None, most)


def _size(name: str, cell: str, sheet: Sheet) -> Size:
    # NFKC turns a superscript 2 into a plain one.
    text = unicodedata.normalize("NFKC", cell).casefold().replace("^", "")
    number = NUMBER.match(text)
    if not number or text.startswith("-") or (unit := text[number.end() :].strip()) not in UNITS:
        raise DataError(
            f"{name} is '{cell[:40]}'. Give a length such as 0.5 mm or 12 px, "
            "or an area such as 0.2 mm2 or 40 px2."
        )
    grouped = THOUSANDS_OR_DECIMALS.fullmatch(number[0])
    # Semicolons come from the countries that write 1.234 for 1234, and a workbook may.
    if grouped and (grouped["mark"] == "," or sheet.delimiter not in (",", "\t")):
        raise DataError(
            f"{name} is '{cell}', which may be thousands or decimals. "
            "Leave out the mark, or add a fourth decimal."
        )
    return Size(float(number[0].replace(",", ".")), unit)
