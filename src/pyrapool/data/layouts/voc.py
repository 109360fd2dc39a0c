"""PASCAL VOC: a folder with JPEGImages, Annotations and perhaps ImageSets."""

from collections import defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path

from pyrapool.core.annotation import AnnotatedImage, Annotation
from pyrapool.core.errors import DataError
from pyrapool.data.decoding.sizes import upright_size
from pyrapool.data.layouts.class_names import class_names_in
from pyrapool.data.layouts.exports.empty_files import doubt_empty_files
from pyrapool.data.layouts.exports.export import Item
from pyrapool.data.layouts.exports.images import place_marks
from pyrapool.data.layouts.exports.voc_xml import read_item
from pyrapool.data.layouts.layout import Layout, Listing, Request, role_of
from pyrapool.data.layouts.legend import Legend
from pyrapool.data.layouts.masks import pair_masks
from pyrapool.data.layouts.segmentation import Segmentation
from pyrapool.data.layouts.voc_sets import ABSENT, DIFFICULT, ImageSet, find_sets
from pyrapool.data.mask_files import decode_mask
from pyrapool.data.messages import counted, examples, list_problems
from pyrapool.data.walking import find_images, is_file, is_folder, subfolders

MASK_FOLDERS = ("SegmentationClassPNG", "SegmentationClass")


def recognise(path: Path) -> Layout | None:
    """Takes the XML files and the lists of classes or, where there are none, the masks."""
    if (root := _root(path)) is None:
        return None
    sets = find_sets(root / "ImageSets" / "Main")
    layout = Layout(partial(_read, root, sets), _split(sets))
    if _annotated(root) or any(image_set.class_files for image_set in sets.values()):
        return layout
    return recognise_masks(path) or (layout if sets else None)


def recognise_masks(path: Path) -> Layout | None:
    if (root := _root(path)) is None or not (files := _mask_files(root)):
        return None
    images, sets = _images(root / "JPEGImages"), find_sets(root / "ImageSets" / "Segmentation")
    every = [image for same in images.values() for image in same]
    masks = pair_masks(every + files, root, are_masks=True)
    parts = {part: [_image(root, name, images) for name in sets[part].flags()] for part in _split(sets)}
    if parts and not any(image in masks for listed in parts.values() for image in listed):
        raise DataError(
            f"{root / 'ImageSets' / 'Segmentation'}: its lists name no image that has a mask. "
            "Give each line the name of an image in JPEGImages, without its suffix."
        )
    legend = Legend((mask for own in masks.values() for mask in own), root)
    return Segmentation(root, masks, legend, parts or {"": every}).layout()


def _split(sets: dict[str, ImageSet]) -> list[str]:
    """A lone set of another name, such as CVAT's "default", is no split."""
    return list(sets) if len(sets) > 1 or any(map(role_of, sets)) else []


def _mask_files(root: Path) -> list[Path]:
    return next(filter(None, (find_images(root / name).images for name in MASK_FOLDERS)), [])


def _root(path: Path) -> Path | None:
    roots = _roots(path) if path.is_dir() else []
    if len(roots) > 1:
        raise DataError(f"{path} holds several PASCAL VOC data sets. Give one of: {examples(roots)}.")
    return roots[0] if roots else None


def _roots(path: Path) -> list[Path]:
    """`path` if it is a VOC folder; else those inside it, as VOCdevkit/VOC2007 is inside a download."""
    beside = (is_folder(path / name) for name in ("Annotations", "ImageSets", *MASK_FOLDERS))
    if is_folder(path / "JPEGImages") and any(beside):
        return [path]
    inside = [folder for folder in subfolders(path) if folder.name.upper().startswith("VOC")]
    return [root for folder in inside for root in _roots(folder)]


def as_task(images: list[AnnotatedImage], request: Request) -> Listing:
    """Gives VOC's own task, which classes each image shows, or with `--boxes` the class of each object."""
    if not request.boxes:
        images = [replace(i, annotations=tuple(sorted(i.annotations, key=lambda a: a.label))) for i in images]
        return Listing(images, "PASCAL VOC", "image", multilabel=True)
    if difficult := sum(annotation.ignored for image in images for annotation in image.annotations):
        request.notice(f"Left out {counted(difficult, 'box', 'boxes')} marked as difficult.")
    return Listing(images, "PASCAL VOC boxes", "object")


def _read(root: Path, sets: dict[str, ImageSet], request: Request) -> Listing:
    files = _images(root / "JPEGImages")
    image_set = sets[request.part] if request.part else next(iter(sets.values()), None)
    flags = image_set.flags() if image_set else {name: {} for name in _annotated(root)}
    entries, problems = [], []
    for name, flagged in flags.items():
        xml = root / "Annotations" / f"{name}.xml"
        flagged = flagged if not request.boxes and request.label_from is None else {}
        try:
            item = read_item(xml, request.boxes) if is_file(xml) or not flagged else Item(name, str(xml))
            entries.append((name, _image(root, name, files), item, flagged))
        except DataError as error:
            problems.append(error)
    if problems:
        raise DataError(list_problems(f"{root} has {counted(len(problems), 'file')} to mend:", problems))
    _doubt_empty_files(root, [item for _, _, item, flagged in entries if not flagged], request)
    images, outlines = [], []
    for name, file, item, flagged in entries:
        reviewed = bool(item.marks or flagged) or item.submitted
        image = AnnotatedImage(
            file, place_marks(item, file, upright_size(file) if item.marks else None), reviewed, str(file)
        )
        if flagged:
            outlines.append(image)
            shown = {label: flag for label, flag in flagged.items() if flag != ABSENT}
            labels = tuple(Annotation(label, ignored=flag == DIFFICULT) for label, flag in shown.items())
            image = replace(image, annotations=labels)
        images.append(replace(image, group=name, place=item.place) if request.boxes else image)
    if image_set is None:
        bare = [paths[0] for name, paths in files.items() if name not in flags]
        images += [AnnotatedImage(file, reviewed=False, name=str(file)) for file in bare]
    return replace(as_task(images, request), outlines=outlines)


def _doubt_empty_files(root: Path, items: list[Item], request: Request) -> None:
    """CVAT writes only boxes to the XML files. Its other shapes are in the masks, if it writes any."""
    if masks := {file.stem: file for file in _mask_files(root)}:
        request.notice(f"The labels of {root} are its XML files. To use its masks, give `--format masks`.")
        for item in items:
            if not item.marks and (mask := masks.get(Path(item.place).stem)):
                item.submitted &= not decode_mask(mask)[0].any()
    elif table := class_names_in(root):

        def marked() -> set[str]:
            files = (root / "Annotations" / f"{name}.xml" for name in _annotated(root))
            return {mark.label for file in files for mark in read_item(file).marks}

        doubt_empty_files(items, table.names.values(), marked, table.path, request)


def _images(folder: Path) -> dict[str, list[Path]]:
    """By name without suffix. An annotation's own <filename> is often stale, so it is not used."""
    images = defaultdict(list)
    for path in find_images(folder).images:
        images[path.relative_to(folder).with_suffix("").as_posix()].append(path)
    return images


def _image(root: Path, name: str, images: dict[str, list[Path]]) -> Path:
    # A missing image becomes a sample that fails to load, like any other unreadable one.
    paths = images.get(name) or [root / "JPEGImages" / f"{name}.jpg"]
    if len(paths) > 1:
        raise DataError(f"{examples(paths)} share one annotation. Keep one of them.")
    return paths[0]


def _annotated(root: Path) -> list[str]:
    folder = root / "Annotations"
    files = [path for path in find_images(folder).other_files if path.suffix == ".xml"]
    return [path.relative_to(folder).with_suffix("").as_posix() for path in files]
