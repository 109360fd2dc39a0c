"""Tells the masks in a folder from its images, and pairs them.

A mask has a few flat values, and one partner of its name and size. Black-and-white images may be data too, so
a name must say the same: the file's (`7_mask.png`, or `7.png` beside `7.jpg`) or a folder's (`ground_truth/`,
or a copy of the class folders).
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from pyrapool.core.errors import DataError
from pyrapool.data.decoding.sizes import upright_size
from pyrapool.data.layouts.layout import ROLES
from pyrapool.data.mask_files import WHITE, Mask, decode_mask, looks_like_mask, summarise
from pyrapool.data.messages import counted, examples, list_problems
from pyrapool.data.names import normal_name

MASK_WORDS = re.compile(r"masks?|gts?|(ground)?truths?|labels?|segs?|segmentations?|ann(o|ot|otation)?s?")
IMAGE_WORDS = re.compile(r"(jpe?g)?images?|imgs?|photos?|pictures?|pics?|frames?|inputs?|originals?|rgb")
# These add nothing to a name, as in `mask_dir` and `SegmentationClass`.
FILLERS = re.compile(rf"dir|folder|data|set|class|ground|jpe?g|png|{'|'.join(ROLES)}")
# Folders of these names may be classes, unlike `masks` and `mask_dir`.
REAL_CLASSES = ("mask", "label")
# As in `7_L.png`, `7_dent.png` and `7.jpg.png`.
LAST_WORD = re.compile(r"[ _.-][^\W\d_][^ _.-]*\Z")


@lru_cache(maxsize=2**12)
def words_of(name: str) -> tuple[str, ...]:
    """Cuts a name into words and numbers, in lower case: `JPEGImages2` into jpeg, images and 2."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", normal_name(name))
    return tuple(re.findall(r"\d+|[^\W\d_]+", spaced.lower()))


def own_words(name: str) -> tuple[str, ...]:
    """Gives the words of a name that say more than "image" or "mask"."""
    kinds = (MASK_WORDS, IMAGE_WORDS, FILLERS)
    return tuple(word for word in words_of(name) if not any(kind.fullmatch(word) for kind in kinds))


def _has(kind: re.Pattern[str], *names: str) -> bool:
    return any(kind.fullmatch(word) for name in names for word in words_of(name))


def _says_images(folders: Iterable[str]) -> bool:
    return any(
        _has(IMAGE_WORDS, name) and not _has(MASK_WORDS, name) and not own_words(name) for name in folders
    )


def _says_masks(folders: Iterable[str]) -> bool:
    names = (name for name in folders if name.lower() not in REAL_CLASSES)
    return any(_has(MASK_WORDS, name) and not own_words(name) for name in names)


class _Kind(NamedTuple):
    """What the files that were saved together share. Either all of a kind are masks, or none is."""

    folders: tuple[str, ...]
    suffix: str
    has_affix: bool
    has_twin: bool
    is_longer: bool


class _Namesakes:
    """Finds the images that a mask is named after."""

    def __init__(self, images: Iterable[Path]) -> None:
        self._index: dict[object, list[Path]] = defaultdict(list)
        for image in images:
            stem = normal_name(image.stem)
            for key in (stem, own_words(stem), (None, *own_words(LAST_WORD.sub("", stem)))):
                self._index[None, key].append(image)
                self._index[image.parent, key].append(image)

    def of(self, mask: Path, root: Path) -> list[Path]:
        """Gives those in the mask's own folder, or else those that share the most folder names with it."""
        stem = normal_name(mask.stem)
        keys = (stem, own_words(stem), LAST_WORD.sub("", stem), (None, *own_words(stem)))
        found = (self._index.get((folder, key)) for folder in (mask.parent, None) for key in keys)
        images, own = next(filter(None, found), []), _folder_words(mask, root)
        scores = [
            (len(own & _folder_words(image, root)), _says_images(image.parent.relative_to(root).parts))
            for image in images
        ]
        best = max(scores, default=None)
        return sorted(image for image, score in zip(images, scores, strict=True) if score == best)


def _folder_words(file: Path, root: Path) -> set[str]:
    return {word for name in file.parent.relative_to(root).parts for word in (name, *words_of(name))}


def pair_masks(
    files: list[Path], root: Path, named_only: bool = False, are_masks: bool | None = None
) -> dict[Path, list[Mask]]:
    """Finds the masks among the image `files` under `root`, and gives those of each image.

    Args:
        files: images and masks.
        root: the folder that holds them.
        named_only: a copy of the class folders is not enough to make masks of its files.
        are_masks: whether files that could be masks or data are masks, if the user has said so.

    Raises:
        DataError: files that seem to be masks cannot all be paired.
    """
    kinds = _kinds(files, root)
    has_image_folder = any(_says_images(kind.folders) for kind in kinds)
    named = {kind for kind in kinds if kind.has_affix or _has(MASK_WORDS, *kind.folders)}
    likely = named | {k for k in kinds if are_masks or (has_image_folder and not _says_images(k.folders))}
    may_mirror = not named_only and len({file.stem for file in files}) < len(files)
    suspects = [kind for kind in kinds if kind in likely or kind.has_twin or may_mirror]
    flat = [kind for kind in suspects if _seem_masks(kinds[kind], kind in named or bool(are_masks))]
    if not flat:
        return {}
    photos = _Namesakes(file for kind in kinds.keys() - flat for file in kinds[kind])
    # Of black-and-white images, only a name shows which is the mask.
    plain = _Namesakes(file for kind in kinds.keys() - (named & set(flat)) for file in kinds[kind])
    photo_folders = {kind.folders[-1:] for kind in kinds.keys() - flat}

    masks: dict[Path, list[Mask]] = defaultdict(list)
    problems: list[str] = []
    for kind in flat:
        namesakes = plain if kind.has_affix or _says_masks(kind.folders) else photos
        partners = {file: namesakes.of(file, root) for file in kinds[kind]}
        mirrors = all(found and found[0].parent.name == file.parent.name for file, found in partners.items())
        pairs = {file: _pair(file, found) for file, found in partners.items()}
        paired = [pair for pair in pairs.values() if not isinstance(pair, str)]
        is_sure = mirrors or (kind.has_affix and any(partners.values())) or _says_masks(kind.folders)
        # Among photographs, flat images that are called masks are no class, even if they cannot be paired.
        is_sure |= (
            kind in named and bool(photo_folders) and are_masks is not False and not _may_be_class(kind)
        )
        if is_sure or (kind in likely and any(map(_has_namesake_of_its_size, partners.items()))):
            problems += [f"{file}: {pair}" for file, pair in pairs.items() if isinstance(pair, str)]
            for image, mask in paired:
                masks[image].append(mask)
        elif are_masks is None and len(paired) == len(pairs) and _are_doubtful(paired, len(photo_folders)):
            raise DataError(
                f"{kinds[kind][0].parent} holds black-and-white images that each have the name and size of "
                f"one other image, such as {paired[0][0]}. If they are masks, name the folder 'masks'. If "
                "they are a class, give `--format folders`."
            )
    if problems:
        heading = (
            f"{root} has {counted(len(problems), 'mask')} that cannot be paired. Mend or remove them, "
            "or list the images in a table with the columns path, label and mask:"
        )
        raise DataError(list_problems(heading, problems))
    return dict(masks)


def _may_be_class(kind: _Kind) -> bool:
    return any(name.lower() in (*REAL_CLASSES, "no_label") for name in kind.folders)


def _are_doubtful(paired: list[tuple[Path, Mask]], photo_folders: int) -> bool:
    """Two classes may well number their files alike, but few have images that are all but black."""
    tops = [max(mask.areas) for _, mask in paired]
    return any(tops) and (photo_folders > 1 or min(tops) < WHITE / 4)


def _kinds(files: list[Path], root: Path) -> dict[_Kind, list[Path]]:
    folders = defaultdict(list)
    for file in files:
        folders[file.parent].append(file)
    kinds = defaultdict(list)
    for folder, inside in folders.items():
        stems, names = Counter(file.stem for file in inside), folder.relative_to(root).parts
        for file in inside:
            is_longer = (shorter := LAST_WORD.sub("", file.stem)) != file.stem and shorter in stems
            has_twin = is_longer or stems[file.stem] > 1
            kinds[_Kind(names, file.suffix.lower(), _has(MASK_WORDS, file.stem), has_twin, is_longer)].append(
                file
            )
    return kinds


def _has_namesake_of_its_size(entry: tuple[Path, list[Path]]) -> bool:
    file, namesakes = entry
    return any(upright_size(file) == upright_size(image) for image in namesakes)


def _pair(file: Path, partners: list[Path]) -> tuple[Path, Mask] | str:
    """The image of a mask, or why it has none."""
    if not partners:
        return "no image has its name."
    try:
        values, indices = decode_mask(file)
    except DataError:
        return "cannot be read."
    if not looks_like_mask(values, needs_black=False):
        return "lies among masks, but has the shades of a photograph."
    # An image that cannot be read is reported with all the others, once it is loaded.
    fitting = [image for image in partners if upright_size(image) in (values.shape[::-1], None)]
    if len(fitting) > 1:
        return f"could belong to any of {examples(fitting)}."
    if not fitting:
        return f"is not of the size of {examples(partners)}."
    return fitting[0], summarise(file, values, indices)


def _seem_masks(files: list[Path], is_named: bool) -> bool:
    """Decodes only the first file that can be read or, if their name says so, the middle and the last too."""
    for file in dict.fromkeys([files[0], files[len(files) // 2], files[-1]]):
        with suppress(DataError):
            if (verdict := looks_like_mask(decode_mask(file)[0], needs_black=not is_named)) or not is_named:
                return verdict
    return False
