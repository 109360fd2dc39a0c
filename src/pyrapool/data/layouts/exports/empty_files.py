"""Whether an empty label file shows a good part. Exporters also write one where they drop a shape."""

from collections.abc import Callable, Iterable
from pathlib import Path

from pyrapool.data.layouts.exports.export import Item
from pyrapool.data.layouts.layout import Request
from pyrapool.data.messages import counted, examples
from pyrapool.data.names import is_background, is_good, is_ignored, normal_name


def empty_files(items: Iterable[Item], request: Request) -> list[Item]:
    """Gives the items that only an empty file calls good. A folder of good parts vouches for its own."""
    empty = (item for item in items if item.submitted and not item.marks)
    return [item for item in empty if not is_good(Path(item.place).parent.name, request.good)]


def leave_out(items: list[Item], why: str, request: Request) -> None:
    """Marks some of the `empty_files` as saying nothing."""
    for item in items:
        item.submitted = False
    if items:
        amount, places = counted(len(items), "empty label file"), examples(item.place for item in items)
        request.notice(f"Not taken for good parts: {amount} ({places}). {why}")


def doubt_empty_files(
    items: list[Item],
    named: Iterable[str],
    marked: Callable[[], set[str]],
    names_file: Path,
    request: Request,
) -> None:
    """Leaves out the empty files if one of the `named` classes is not `marked` in any part of the data."""
    lacking = {
        name for name in map(normal_name, named) if name and not is_background(name) and not is_ignored(name)
    }
    lacking -= {mark.label for item in items for mark in item.marks} | {request.good}
    if (empty := empty_files(items, request)) and lacking and (lacking := lacking - marked()):
        why = (
            f"{names_file} names {examples(map(repr, sorted(lacking)))}, which no label file holds, so the "
            "exporter may have dropped those shapes. Export the labels as COCO. If nothing was dropped, "
            "replace each such name with 'none'."
        )
        leave_out(empty, why, request)
