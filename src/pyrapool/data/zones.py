"""Reads a table of zones, each of which was drawn on a good image."""

from pathlib import Path

from pyrapool.core.errors import DataError
from pyrapool.core.sample import Planes, Region, Sample, Zone
from pyrapool.data.escaping import unescape_cell
from pyrapool.data.layouts.boxes import parse_region
from pyrapool.data.layouts.columns import PATH_HEADERS, header_key
from pyrapool.data.layouts.sheets import Sheet, check_cell, check_width, read_sheet
from pyrapool.data.loading import load_sample
from pyrapool.data.messages import Notify, list_problems
from pyrapool.data.names import normal_name

COLUMNS = dict.fromkeys(PATH_HEADERS, "path") | {name: name for name in ("name", "action", *Region._fields)}
COLUMNS |= {"zone": "name"}
ACTIONS = ("inspect", "ignore")
EXAMPLE = """Write a table such as this:
  path,name,xmin,ymin,xmax,ymax,action
  good/1.png,date,10,20,90,40,ignore"""
MAX_ZONES = 1000


def read_zones(path: Path, notice: Notify) -> list[Zone]:
    """Reads a CSV, TSV or Excel file. Its paths are relative to itself, and an empty one repeats the last.

    Raises:
        DataError: the file cannot be read, or has wrong lines, which the message lists.
    """
    sheet = read_sheet(path, lambda cells: len(set(map(header_key, cells)) & set(COLUMNS)), notice)
    names = [COLUMNS.get(header_key(cell), "") for cell in sheet.header]
    if wrong := [name for name in dict.fromkeys(COLUMNS.values()) if names.count(name) != 1]:
        raise DataError(f"{path}: needs one column each of {', '.join(wrong)}. {EXAMPLE}")
    if not 0 < len(sheet.rows) <= MAX_ZONES:
        raise DataError(f"{path}: has {len(sheet.rows):,} zones. Give from 1 to {MAX_ZONES:,}.")
    zones, problems, image = [], [], ""
    for number, row in sheet.rows:
        cells = dict.fromkeys(names, "") | dict(zip(names, row, strict=False))
        image = unescape_cell(cells["path"]) or image
        try:
            check_width(row, sheet)
            zones.append(_zone(cells, path.parent / image.replace("\\", "/"), sheet))
        except DataError as error:
            problems.append(f"line {number}: {error}")
    if problems:
        raise DataError(list_problems(f"{path} has lines to mend:", problems))
    return zones


def _zone(cells: dict[str, str], image: Path, sheet: Sheet) -> Zone:
    for name, cell in cells.items():
        check_cell(name, cell)
    if not (name := normal_name(unescape_cell(cells["name"]))):
        raise DataError("the zone has no name. Give it one.")
    if (action := cells["action"].casefold()) not in ACTIONS:
        raise DataError(f"action is '{cells['action'][:40]}'. Give inspect or ignore.")
    box = parse_region(
        [cells[key] for key in Region._fields], "," if sheet.delimiter in (",", "\t") else ".,"
    )
    # Any plane of a stack has its size, to which the box is clipped.
    _, box = load_sample(Sample(image, box, planes=Planes((1,), "middle")))
    return Zone(name, box, action == "ignore", Sample(image, name=str(image)))
