"""One PASCAL VOC annotation file."""

from contextlib import suppress
from pathlib import Path
from xml.etree.ElementTree import Element

from pyrapool.core import limits
from pyrapool.core.errors import DataError
from pyrapool.data.layouts.boxes import parse_region
from pyrapool.data.layouts.columns import COORDINATES
from pyrapool.data.layouts.exports.documents import read_xml, starts_with
from pyrapool.data.layouts.exports.drawings import Box, Drawing, Outline, Placed
from pyrapool.data.layouts.exports.export import Item, Mark, attributes_of, number
from pyrapool.data.names import normal_name

SUFFIX = ".xml"


def is_annotation_file(path: Path) -> bool:
    return starts_with(path, rb"(?s)<annotation[\s>].*<(filename|size|object)\b")


def read_item(path: Path, needs_boxes: bool = False) -> Item:
    """Reads one file. Unless the task `needs_boxes`, an object with a bad box is a label of the image."""
    root = read_xml(path, limits.MAX_ANNOTATION_BYTES)
    if root.tag != "annotation":
        raise DataError(f"{path}: starts with <{root.tag}>, not <annotation>. Export it as PASCAL VOC.")
    # Label Studio writes a file only for an image with some result: without objects, it has dropped them.
    item = Item(root.findtext("filename", "").strip(), str(path), submitted=not _is_label_studios(root))
    with suppress(ValueError):
        item.size = float(root.findtext("size/width", "")), float(root.findtext("size/height", ""))
    # Direct children only: a person's <part> elements have names and boxes of their own.
    for position, element in enumerate(root.findall("object"), 1):
        if not (label := normal_name(element.findtext("name", ""))):
            raise DataError(f"{path}, object {position}: has no <name>. Name its class, or delete it.")
        values = {
            a.findtext("name", ""): a.findtext("value") for a in element.findall("attributes/attribute")
        }
        try:
            drawing: Drawing | None = _drawing(element, root, number("rotation", values.get("rotation") or 0))
        except DataError as error:
            if needs_boxes:
                raise DataError(f"{path}, object {position}: {error}") from None
            drawing = None
        difficult = element.findtext("difficult", "").strip().lower() in ("1", "true")
        item.marks.append(Mark(label, drawing, attributes_of(values), ignored=difficult))
    return item


def _is_label_studios(root: Element) -> bool:
    return root.findtext("owner/name") == "Label Studio"


def _drawing(element: Element, root: Element, degrees: float) -> Drawing:
    """VOC counts pixels from 1 and includes the maxima, but not every program that writes it does."""
    corners = [element.findtext(f"bndbox/{name}", "").strip() for name in COORDINATES]
    region = parse_region(corners, first_pixel=0 if _is_label_studios(root) else 1)
    if root.findtext("source/database", "").startswith("roboflow"):  # It adds 1 to the maxima as well.
        region = region._replace(
            xmax=max(region.xmax - 1, region.xmin + 1), ymax=max(region.ymax - 1, region.ymin + 1)
        )
    if degrees:
        return Box(region.xmin, region.ymin, region.width, region.height, degrees=degrees, pivot=0.5)
    if points := [
        number(point.tag, point.text) for point in element.findall("polygon/*") if point.tag[0] in "xy"
    ]:
        return Outline([points], box=Box(region.xmin, region.ymin, region.width, region.height))
    return Placed(region)
