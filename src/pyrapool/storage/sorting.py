"""Copies of classified images in a folder per class, for a person to correct."""

from collections.abc import Sequence
from io import BytesIO
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

from pyrapool.core.errors import OutputError
from pyrapool.core.run import Run
from pyrapool.core.sample import Sample
from pyrapool.data import load_sample
from pyrapool.data.decoding import IMAGE_SUFFIXES
from pyrapool.data.layouts.sorted_folders import (
    MARK,
    MULTILABEL_MARK,
    NO_LABEL,
    UNKNOWN,
    encoded_name,
    folder_name,
    is_unknown,
    reserved_folder,
    shows_no_class,
)
from pyrapool.data.messages import reading
from pyrapool.inference.model import Model
from pyrapool.inference.prediction import Prediction
from pyrapool.storage.atomic import make_folder, write_beside_others


class Sorter:
    """Copies images into the folders of their predicted classes.

    Nothing is replaced, an image that is already in its place is not copied twice, and a folder that was
    there before keeps its meaning.
    """

    def __init__(self, folder: Path, model: Model, samples: Sequence[Sample], run: Run) -> None:
        make_folder(folder)
        self.folder, self.model = folder, model
        real = folder.resolve()
        if any(isinstance(s.source, Path) and s.source.resolve().is_relative_to(real) for s in samples):
            raise OutputError(
                f"{folder}: holds some of the images to be sorted. Sort into a folder of its own."
            )
        self.unknown = reserved_folder(folder, UNKNOWN, model.classes)
        self.no_label = reserved_folder(folder, NO_LABEL, model.classes)
        if model.multilabel:
            write_beside_others(folder / MULTILABEL_MARK, b"")
        if any(sample.region for sample in samples):
            run.progress.notice(
                "Regions are cut out, and lose their surroundings. For `update`, correct the table instead."
            )

    def copy(self, sample: Sample, prediction: Prediction) -> None:
        """Copies one image. Raises `DataError` if it can no longer be read."""
        name, content = self._file(sample)
        if prediction.unknown or not set(prediction.labels) <= set(self.model.classes):
            places = {self.unknown: True}
        else:
            places = dict(map(self._class_folder, prediction.labels)) or {self.no_label: True}
        for place, marked in places.items():
            make_folder(place)
            if marked:
                write_beside_others(place / MARK, b"")
            write_beside_others(place / name, content)

    def _class_folder(self, label: str) -> tuple[Path, bool]:
        """The folder of a class, and whether it needs the mark that says its name is encoded."""
        place = self.folder / folder_name(label)
        if is_unknown(place) or shows_no_class(place):  # An earlier model's, which lacked this class.
            place = self.folder / encoded_name(label)
        return place, place.name != label

    def _file(self, sample: Sample) -> tuple[str, bytes]:
        """A whole file as it is; a region or a record, without loss, as PNG or else TIFF."""
        if isinstance(sample.source, Path) and sample.region is None:
            name = sample.source.name.lstrip(".")
            with reading(sample.source):
                content = sample.source.read_bytes()
            return name if Path(name).suffix.lower() in IMAGE_SUFFIXES else f"{name}.png", content
        pixels, region = load_sample(self.model.view(sample))
        stem = Path(str(sample)).name.lstrip(".")[:100] + "-{}-{}-{}-{}".format(*region)
        suffix, content = encode_image(region.cut(pixels))
        return stem + suffix, content


def encode_image(pixels: np.ndarray) -> tuple[str, bytes]:
    """A suffix and a file from which `read_image` gives these very pixels."""
    content, levels = BytesIO(), (pixels * 255).round().clip(0, 255).astype(np.uint8)
    if np.array_equal(levels / np.float32(255), pixels):
        Image.fromarray(levels).save(content, "PNG")
        return ".png", content.getvalue()
    tifffile.imwrite(content, pixels, photometric="rgb" if pixels.ndim == 3 else "minisblack", metadata=None)
    return ".tif", content.getvalue()
