"""What there is to predict: images, videos, folders, tables and exports."""

import os
from collections.abc import Iterable
from dataclasses import replace
from itertools import filterfalse
from pathlib import Path

from pyrapool.core.errors import DataError
from pyrapool.core.sample import Sample
from pyrapool.data.clips import frame_samples
from pyrapool.data.layouts import exports
from pyrapool.data.layouts.masks import pair_masks
from pyrapool.data.layouts.sheets import is_table
from pyrapool.data.layouts.tables import read_unlabelled
from pyrapool.data.messages import Notify, counted, examples, reading
from pyrapool.data.video import is_video
from pyrapool.data.walking import find_images, is_folder, report_other_files


def read_inputs(
    paths: Iterable[str | os.PathLike[str]],
    *,
    images: str | os.PathLike[str] | None = None,
    stride: int = 1,
    notice: Notify,
) -> list[Sample]:
    """The samples that `paths` name, in order and without labels, each named as the user wrote it.

    No image is decoded, so one that is missing or damaged fails only when its own sample is loaded.
    The images of tables and exports are looked for by name under `images`, if that is given. A video
    gives a sample for every `stride`-th frame.

    Raises:
        DataError: a table or folder cannot be read, or there is no image at all.
    """
    samples: list[Sample] = []
    empty: list[str] = []
    folder = None if images is None else Path(images)
    for typed in (os.fspath(path) for path in paths):
        path = Path(typed)
        with reading(path):
            if is_folder(path) and typed:
                found = _folder_samples(typed, stride, notice)
            elif is_table(path):
                found = read_unlabelled(path, folder, notice)
            elif exports.is_export(path):
                found = exports.read_unlabelled(path, folder, notice)
            else:
                found = _file_samples(path, typed, stride)
        samples += found
        if not found:
            empty.append(typed)
    if empty and not samples:
        raise DataError(f"No images in {', '.join(empty)}. Give images, or folders or tables of them.")
    if empty:
        notice(f"No images in {', '.join(empty)}.")
    return samples


def whole_images(samples: Iterable[Sample]) -> list[Sample]:
    """Returns each image file once and without a region, however many rows of a table list its objects."""
    images: dict[object, Sample] = {}
    for number, sample in enumerate(samples):
        key = sample.source if isinstance(sample.source, Path) else number
        images.setdefault(key, replace(sample, region=None))
    return list(images.values())


def _folder_samples(typed: str, stride: int, notice: Notify) -> list[Sample]:
    found = find_images(Path(typed), videos=True)
    report_other_files(found.other_files, notice)
    images = _without_masks(found.images, Path(typed), notice)
    prefix = typed if typed.endswith(("/", os.sep)) else typed + os.sep
    names = {path: prefix + str(path.relative_to(typed)) for path in images}
    return [sample for path, name in names.items() for sample in _file_samples(path, name, stride)]


def _file_samples(path: Path, name: str, stride: int) -> list[Sample]:
    return frame_samples(path, name, stride) if is_video(path) else [Sample(path, name=name)]


def _without_masks(files: list[Path], root: Path, notice: Notify) -> list[Path]:
    try:
        pairs = pair_masks(list(filterfalse(is_video, files)), root, named_only=True)
        masks = [mask.path for masks in pairs.values() for mask in masks]
    except DataError:  # Where there is any doubt, every file gets its row.
        return files
    if masks:
        notice(f"Took {counted(len(masks), 'file')} as masks, not as images: {examples(masks)}.")
    return list(filterfalse(set(masks).__contains__, files))
