"""The labels that a folder or file already has, in any layout that `train` reads, as a label table."""

import os
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from pyrapool.core.annotation import AnnotatedImage, Annotation, MaskFile
from pyrapool.core.errors import DataError, NoLabelsError
from pyrapool.data.dataset import Dataset, read_dataset
from pyrapool.data.layouts.folders import QUESTION
from pyrapool.data.layouts.layout import is_held_out
from pyrapool.data.messages import Notify, counted
from pyrapool.data.names import GOOD_NAMES, is_good
from pyrapool.workbench.folder import Folder
from pyrapool.workbench.outlines import objects_of
from pyrapool.workbench.table import Mark, Table


class Existing:
    """The annotated images of some data, by the parts of its split.

    Attributes:
        parts: the images of "train" and of each held-out part. It is empty if there are no labels.
        layout: how the data was understood, in words.
    """

    def __init__(
        self, data: Path, images: Path | None, label_from: str | None, format: str | None, notice: Notify
    ) -> None:
        """Reads `data`. A folder whose labels cannot be read has none, with a notice; a file is refused."""
        self.parts: dict[str, list[AnnotatedImage]] = {}
        self.layout, self._multilabel, self._data = "", False, Path(os.path.realpath(data))
        images = images and Path(os.path.realpath(images))
        options: dict[str, Any] = {"images": images, "label_from": label_from, "format": format}
        # Its notices are of what training would leave out.
        read = partial(read_dataset, self._data, adding=True, notice=lambda _: None, **options)
        try:
            self._add("train", training := read(part="train"))
            for part in filter(is_held_out, training.parts):
                self._add(part, read(part=part))
        except DataError as error:
            self.parts = {}
            if not data.is_dir():
                raise
            if not isinstance(error, NoLabelsError):
                notice(f"No earlier labels were taken from this folder. {error}")
        found = [a for images in self.parts.values() for image in images for a in image.annotations]
        # A lone subfolder is more likely a batch than a class, and `train` would refuse it too.
        is_batch = all(a.question == QUESTION and not a.shape and not is_good(a.label) for a in found)
        if is_batch and len({a.label for a in found}) == 1:
            self.parts = {}

    def _add(self, part: str, dataset: Dataset) -> None:
        # VOC's validation part is also in its training part.
        seen = {image.source for earlier in self.parts.values() for image in earlier}
        if new := [image for image in dataset.images if image.source not in seen]:
            self.parts[part] = new
        self._multilabel |= dataset.multilabel
        self.layout = dataset.layout.partition(", part ")[0]

    def root(self) -> Path:
        """Gives the folder to open: the data's own or, if a file lists images elsewhere, theirs."""
        if self._data.is_dir():
            return self._data
        sources = (image.source for images in self.parts.values() for image in images)
        folders = {Path(os.path.realpath(path.parent)) for path in sources if isinstance(path, Path)}
        if all(folder.is_relative_to(self._data.parent) for folder in folders):
            return self._data.parent
        if (common := Path(os.path.commonpath(list(folders)))) == common.parent:
            raise DataError(f"{self._data}: its images share no folder. Put them under one.")
        return common

    def as_table(self, folder: Folder, notice: Notify) -> Table:
        """Gives the labels, boxes, masks, groups and parts, and tells `notice` of what is left out."""
        listed = [(part, image) for part, images in self.parts.items() for image in images]
        annotations = [a for _, image in listed for a in image.annotations]
        good = next((a.label for a in annotations if is_good(a.label)), GOOD_NAMES[0])
        # Among boxes, an image that was left empty is a good part.
        empty = Mark("" if self._multilabel and not any(a.region for a in annotations) else good)
        table, untraced = Table(), 0
        for part, image in listed:
            kept = [a for a in image.annotations if not a.ignored]
            each = [_marks(a, Path(str(image.source)), folder) for a in kept]
            marks = tuple(chain.from_iterable(each))
            untraced += sum(
                a.shape is not None and not own[-1].mask for a, own in zip(kept, each, strict=True)
            )
            if isinstance(image.source, Path) and (marks or (image.reviewed and not image.annotations)):
                name = folder.name_of(image.source)
                table.marks[name] = tuple(dict.fromkeys(marks)) or (empty,)
                cells = {"group": image.group} if image.group else {}
                if len(self.parts) > 1:
                    cells["split"] = part
                table.others[name] = {None: cells}
        if untraced:
            notice(f"Of {counted(untraced, 'outline')}, the table can hold only the label and the box.")
        if ignored := sum(a.ignored and a.region is not None for a in annotations):
            notice(f"Left out {counted(ignored, 'object')} marked as difficult or as a crowd.")
        return table


def _marks(annotation: Annotation, image: Path, folder: Folder) -> list[Mark]:
    """A mask file is referred to. Any other shape becomes runs, if its image can be read."""
    bare, shape = Mark(annotation.label, annotation.region), annotation.shape
    if isinstance(shape, MaskFile):
        return [bare._replace(mask=folder.name_of(shape.path))]
    objects = []
    if shape is not None:
        with suppress(DataError):
            objects = [Mark(label, box, runs or "") for label, box, runs in objects_of(image, [annotation])]
    return objects if annotation.region and objects else [bare, *objects]
