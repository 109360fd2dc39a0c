"""Labelled data in any layout: recognises the layout, and chooses the part to read."""

import os
import shlex
from dataclasses import dataclass, field, replace
from pathlib import Path

from pyrapool.core import limits
from pyrapool.core.annotation import AnnotatedImage
from pyrapool.core.errors import DataError
from pyrapool.core.run import Progress
from pyrapool.core.sample import Sample
from pyrapool.data.clips import with_frames
from pyrapool.data.grouping import parse_rule, regroup
from pyrapool.data.label_choice import choose_labels
from pyrapool.data.layouts import folders
from pyrapool.data.layouts.formats import recognise
from pyrapool.data.layouts.layout import Layout, Listing, Request, role_of
from pyrapool.data.messages import Notify, reading
from pyrapool.data.names import is_good, lookalikes
from pyrapool.data.objects import detection_samples, has_objects
from pyrapool.data.samples import join_images, make_samples, settle_unit
from pyrapool.data.walking import subfolders

_AS_WARNING = Progress().notice


@dataclass
class Dataset:
    """Labelled data.

    Attributes:
        samples: what there is to classify, in the order of the table or of the file names.
        multilabel: whether a sample may show any number of classes.
        layout: how the data was understood, in words, such as "class folders".
        images: each image once, with all its annotations, from which the samples were made. Images that
            give no sample are here too, such as those that were left empty in an export of boxes.
        parts: the labelled parts of the data's ready split, of which this is one; none if it has no split.
    """

    samples: list[Sample]
    multilabel: bool
    layout: str
    images: list[AnnotatedImage] = field(default_factory=list)
    parts: list[str] = field(default_factory=list)

    @property
    def held_out_part(self) -> str | None:
        """The part on which to report after training: test, else validation, or `None`."""
        return _held_out(self.parts)


def read_dataset(
    path: str | os.PathLike[str],
    *,
    format: str | None = None,
    part: str = "train",
    boxes: bool = False,
    images: str | os.PathLike[str] | None = None,
    group_by: str | None = None,
    good: str | None = None,
    label_from: str | None = None,
    adding: bool = False,
    detect: bool = False,
    no_good: bool = False,
    notice: Notify = _AS_WARNING,
) -> Dataset:
    """Reads the annotations of a folder, table or export, and makes samples of them. No sample is loaded.

    Args:
        path: class folders, images with masks, a table, a label export, a PASCAL VOC folder, or IDX files.
        format: which of those it is, such as "folders", "masks" or "coco". By default, its files decide.
        part: of data with a ready split, "train", "test" (failing that, the validation part) or any part's
            own name. Of other data, both "train" and "test" give everything.
        boxes: make a sample of each object, where the data also has labels of whole images.
        images: a folder under which to find the images of a table or an export, by name.
        group_by: "column:NAME", "subfolder" or "name:REGEX": which samples must stay together.
        good: the class of good parts, if it is not named good or ok. That class is enough for training,
            and a folder of loose images is taken as it.
        label_from: the attribute, question or column that is the label, where there are several.
        adding: the samples are for an existing model, whose class `good` is. Any one class is then enough,
            and loose images are good parts only if their folder is so named.
        detect: make a sample of each whole image, with its `objects`, as `detection_samples` does.
        no_good: take no class for that of good parts.
        notice: hears of everything that is left out or looks like a slip. By default, that is a warning.

    Raises:
        DataError: the data cannot be read, is ambiguous, or has too few classes for training.
    """
    path = Path(path)
    rule = None if group_by is None else parse_rule(group_by)
    column = rule.column if rule else None
    with reading(path):
        layout = recognise(path, format)
        chosen = _choose(path, layout, part, notice)
        if column is not None and not layout.lists_images:
            raise DataError(
                f"{path} is not a table, so it has no column '{column}'. "
                "Give `--group-by subfolder` or name:REGEX."
            )
        if images is not None and not layout.lists_images:
            notice(f"--images is not used: {path} holds its own images.")
        folder = None if images is None else Path(images)
        request = Request(chosen, notice, boxes or detect, folder, column, good, label_from, adding, no_good)
        listing = layout.read(request)

    limits.check_sample_count(len(listing.images), path)
    listing = replace(listing, images=choose_labels(listing.images, path, request))
    if rule is not None and listing.images:
        listing = replace(listing, images=regroup(listing.images, rule, path, listing.class_root, notice))
    if listing.class_root is not None:
        listing = replace(listing, images=with_frames(listing.images, notice))
    listing = listing if detect else settle_unit(listing, path, request)
    described, joined = listing.layout + (f", part '{chosen}'" if chosen else ""), join_images(listing)
    if detect and part == "train" and not has_objects(joined, good, no_good):
        raise DataError(
            f"{path}: no boxes, polygons or masks in {described}, so there is nothing for --detect to learn. "
            "Mark some defects, or leave the option out."
        )
    samples, multilabel = (
        detection_samples(joined, notice, good, no_good, testing=adding or part != "train")
        if detect
        else make_samples(listing, path, request)
    )

    classes = {label for sample in samples for label in sample.labels}
    classes |= {each.label for sample in samples for each in sample.objects or ()}
    limits.check_sample_count(len(samples), path)
    limits.check_class_count(len(classes), path)
    if not samples:
        raise DataError(f"{path}: no labelled images in {described}. Check that this is the right data.")
    if boxes and not detect and all(sample.region is None for sample in samples):
        raise DataError(f"{path}: no boxes in {described}. Leave out --boxes.")
    if part == "train" and not adding and not multilabel and len(classes) == 1:
        _check_lone_class(path, listing, samples, good)
    for alike in lookalikes(classes):
        notice(
            f"{' and '.join(map(repr, alike))} in {path} are taken as different classes. "
            "If they are one, spell them alike."
        )
    return Dataset(samples, multilabel, described, joined, layout.parts)


def _check_lone_class(path: Path, listing: Listing, samples: list[Sample], good: str | None) -> None:
    """One class is enough for training only if it is that of good parts."""
    if is_good(name := samples[0].labels[0], good):
        return
    if samples[0].region or has_objects(listing.images):
        kind = "boxes" if samples[0].region else "masks"
        raise DataError(
            f"{path} has only one class of {kind}, '{name}', and a classifier needs two to tell apart. "
            "To find such objects in new images, give --detect."
        )
    lines = [
        f"{path} has only one class, '{name}'. If those are good parts, give `--good {shlex.quote(name)}`."
    ]
    if (root := listing.class_root) is None:
        lines.append("If not, add the images of another class.")
    else:
        lines += folders.expected_layout(root)
        if len(inner := subfolders(root)) == 1 and len(subfolders(inner[0])) > 1:
            lines.append(f"If the classes are one level down, give that folder instead: {inner[0]}")
    raise DataError("\n".join(lines))


def _first(parts: list[str], *roles: str) -> str | None:
    return next((part for role in roles for part in parts if role_of(part) == role), None)


def _held_out(parts: list[str]) -> str | None:
    # Training on "trainval" uses up the validation part.
    return _first(parts, "test") if _first(parts, "trainval") else _first(parts, "test", "val")


def _choose(path: Path, layout: Layout, wanted: str, notice: Notify) -> str | None:
    parts = layout.parts
    if not parts:
        if wanted in ("train", "test"):
            return None
        raise DataError(f"{path} is not split into parts, so it has no '{wanted}'. Leave out --part.")
    if wanted == "train":
        chosen = _first(parts, "trainval", "train")
    elif wanted == "test":
        chosen = _first(parts, "test", "val")
    else:
        chosen = wanted if wanted in parts else _first(parts, role_of(wanted) or wanted)
    if chosen is None:
        raise DataError(
            f"{path} has no part '{wanted}'. Its labelled parts are: {', '.join(parts)}. "
            "Add that part, or choose one of them with --part."
        )
    if wanted == "train":
        inside = ("train", "val") if role_of(chosen) == "trainval" else ()
        unused = [p for p in parts if p not in (chosen, _held_out(parts)) and role_of(p) not in inside]
        if unused:
            notice(f"Training on '{chosen}' of {path}. Not used: {', '.join(map(repr, unused))}.")
    elif wanted == "test" and role_of(chosen) != "test":
        overlap = ", which is part of 'trainval'" if _first(parts, "trainval") else ""
        notice(f"{path} has no labelled test part; using '{chosen}'{overlap}.")
    return chosen
