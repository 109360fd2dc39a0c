"""The label table that the workbench keeps, given by its own path or by its folder's."""

from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path

from pyrapool.core.annotation import AnnotatedImage
from pyrapool.data.layouts import tables
from pyrapool.data.layouts.layout import Layout, Listing, Request, is_held_out
from pyrapool.data.messages import examples
from pyrapool.data.names import is_good
from pyrapool.data.walking import is_file


def recognise(path: Path) -> Layout | None:
    table = path / tables.WORKBENCH_TABLE if path.is_dir() else path
    if table.name != tables.WORKBENCH_TABLE or not is_file(table):
        return None
    layout = tables.recognise(table)
    assert layout is not None
    return replace(layout, read=partial(_read, layout, path, table))


def _read(layout: Layout, path: Path, table: Path, request: Request) -> Listing:
    """A sample is a whole image, whose boxes only say where its labels are; with `--boxes`, it is a box."""
    if path != table and not is_held_out(request.part or ""):
        request.notice(f"The labels of {path} are those of the workbench, in {table.name}.")
    listing = replace(layout.read(request), layout="the workbench's table")
    if request.boxes:
        return replace(listing, unit="object")
    rows = [(row, any(a.region for a in row.annotations)) for row in listing.images]
    labelled = {row.source for row, is_box in rows if not is_box}
    listing = replace(
        listing,
        unit="image",
        images=[row for row, is_box in rows if not is_box or row.source not in labelled],
        outlines=[row for row, is_box in rows if is_box and row.source in labelled],
    )
    return listing if listing.multilabel or request.no_good else _one_defect_each(listing, request)


def _one_defect_each(listing: Listing, request: Request) -> Listing:
    """A multi-label task gives no verdict. So beside good parts, an image takes the rarest of its defects."""
    shown: dict[object, set[str]] = {}
    for row in listing.images:
        shown.setdefault(row.source, set()).update(each.label for each in row.annotations)
    counts = Counter(label for labels in shown.values() for label in labels)
    good = {label for label in counts if is_good(label, request.good)}
    rarest = {
        source: min(sorted(labels), key=counts.__getitem__)
        for source, labels in shown.items()
        if len(labels) > 1 and not labels & good
    }
    if not good or not rarest:
        return listing
    kept, others = list[AnnotatedImage](), list[AnnotatedImage]()
    for row in listing.images:
        is_kept = all(each.label == rarest.get(row.source, each.label) for each in row.annotations)
        (kept if is_kept else others).append(row)
    request.notice(
        "An image with several kinds of defect is learned as the rarest of them, so that the model gives "
        f"verdicts: {examples(dict.fromkeys(map(str, others)))}."
    )
    return replace(listing, images=kept, outlines=[*listing.outlines, *others])
