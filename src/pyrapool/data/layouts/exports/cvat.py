"""CVAT for images: one XML file, with the tags and shapes of each image."""

import re
from collections import defaultdict
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element

from pyrapool.core import limits
from pyrapool.core.errors import DataError
from pyrapool.core.sample import Region
from pyrapool.data.layouts.exports.documents import read_xml
from pyrapool.data.layouts.exports.drawings import Box, Drawing, Outline
from pyrapool.data.layouts.exports.export import Export, Item, Mark, Parts, attributes_of, class_name, number
from pyrapool.data.layouts.exports.run_lengths import DAMAGED, place_runs
from pyrapool.data.layouts.layout import Request, is_training
from pyrapool.data.walking import is_file

SHAPES = ("box", "ellipse", "polygon", "polyline", "mask")


def in_folder(folder: Path) -> Parts:
    return in_file(folder / "annotations.xml") if is_file(folder / "annotations.xml") else {}


def in_file(path: Path) -> Parts:
    root = read_xml(path, limits.MAX_EXPORT_BYTES)
    if root.tag == "annotation":
        raise DataError(f"{path}: one file of PASCAL VOC. Give the folder that holds them and their images.")
    if root.tag != "annotations" or root.find("track") is not None:
        raise DataError(f"{path}: not CVAT's XML for images. Export it as 'CVAT for images 1.1'.")
    subsets = defaultdict(list)
    for image in root.findall("image"):
        subsets[image.get("subset") or "default"].append(image)
    labelled = {name: images for name, images in subsets.items() if any(map(len, images))}
    if len(subsets) > 1 and any(map(is_training, labelled)):
        return {name: partial(_read, path, images, name) for name, images in labelled.items()}
    return {"": partial(_read, path, root.findall("image"), "")}


def _read(path: Path, images: list[Element], part: str, request: Request) -> Export:
    """CVAT lists every frame of a task, so one with nothing on it may never have been looked at."""
    folder = path.parent / "images"
    export = Export(path, "CVAT", [folder, path.parent], folder, part)
    for position, image in enumerate(images):
        place = f"{path}, image {image.get('id', position)}"
        with export.entry(place):
            item = Item(_reference(image, folder), place)
            if image.get("width") and image.get("height"):
                item.size = _number(image, "width"), _number(image, "height")
            item.marks = [_mark(element) for element in image if element.tag in ("tag", *SHAPES)]
            item.unread = [element.tag for element in image if element.tag not in ("tag", *SHAPES)]
            export.items.append(item)
    return export


def _reference(image: Element, folder: Path) -> str:
    """A project's export has a folder for each subset, and may use one name in several."""
    name, subset = image.get("name"), image.get("subset")
    if not name:
        raise DataError("has no name. Export it again.")
    return name if subset in (None, "", "default") or is_file(folder / name) else f"{subset}/{name}"


def _mark(element: Element) -> Mark:
    label = class_name(element.get("label", ""))
    attributes = attributes_of({a.get("name", ""): a.text for a in element.findall("attribute")})
    if element.tag == "tag":
        return Mark(label, None, attributes, "tags")
    return Mark(label, _drawing(element), attributes)


def _drawing(shape: Element) -> Drawing:
    degrees = _number(shape, "rotation") if "rotation" in shape.attrib else 0
    if shape.tag == "box":
        left, top, right, bottom = (_number(shape, name) for name in ("xtl", "ytl", "xbr", "ybr"))
        return Box(left, top, right - left, bottom - top, degrees=degrees, pivot=0.5)
    if shape.tag == "ellipse":
        x, y, rx, ry = (_number(shape, name) for name in ("cx", "cy", "rx", "ry"))
        return Box(x - rx, y - ry, 2 * rx, 2 * ry, degrees=degrees, pivot=0.5, is_ellipse=True)
    if shape.tag == "mask":
        try:
            x, y, width, height = (int(_number(shape, name)) for name in ("left", "top", "width", "height"))
            counts = list(map(int, shape.get("rle", "").split(",")))
        except (ValueError, OverflowError):
            raise DataError(DAMAGED) from None
        return place_runs(counts, Region(x, y, x + width, y + height))
    coordinates = [number("a point", text) for text in re.split("[,;]", shape.get("points", ""))]
    return Outline([coordinates], closed=shape.tag == "polygon")


def _number(element: Element, name: str) -> float:
    return number(name, element.get(name, ""))
