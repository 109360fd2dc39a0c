"""Images whose masks alone say what they show, as in `images/` beside `masks/`."""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

from pyrapool.core.annotation import AnnotatedImage, Annotation
from pyrapool.core.errors import DataError
from pyrapool.data.layouts.folder_tree import FolderTree
from pyrapool.data.layouts.layout import Layout, Listing, Request, is_held_out, is_training, part_of
from pyrapool.data.layouts.legend import BACKGROUND, Legend
from pyrapool.data.layouts.masks import own_words
from pyrapool.data.mask_files import Mask
from pyrapool.data.messages import examples
from pyrapool.data.names import GOOD_NAMES, is_good


def recognise(root: Path) -> Layout | None:
    """Reads a folder by its masks, whatever its subfolders are called."""
    tree = FolderTree(root, are_masks=True) if root.is_dir() else None
    return from_tree(root, tree) if tree and tree.masks else None


def from_tree(root: Path, tree: FolderTree) -> Layout:
    parts = defaultdict(list)
    for image in tree.images:
        parts[part_of(image.relative_to(root))].append(image)
    is_split = any(map(is_training, parts)) and any(map(is_held_out, parts))
    return Segmentation(root, tree.masks, tree.legend, parts if is_split else {"": tree.images}).layout()


def masks_are_labels(root: Path, tree: FolderTree) -> bool:
    """Tells whether the masks say what the images show, where their folders could as well.

    Raises:
        DataError: the folders seem to be batches, but could be classes.
    """
    shown: dict[str, set[str]] = defaultdict(set)
    sizes = Counter[str]()
    for image in tree.images:
        folder = next(filter(own_words, image.parent.relative_to(root).parts), "")
        sizes[folder] += 1
        for mask in tree.masks.get(image, ()):
            shown[folder] |= {a.label for a in tree.legend.annotations(mask) if not a.ignored} or {BACKGROUND}
    kinds = list(shown.values())
    if list(shown) == [""]:  # Beside class folders, a stray image with a mask is left out.
        return len(sizes) == 1 or any(image.parent != root for image in tree.masks)
    if not kinds or (tree.legend.is_named and len(set.union(*kinds) - {BACKGROUND}) > 1):
        return bool(kinds)
    if len(sizes) == 1:
        return len(kinds[0]) > 1
    if len(kinds) == len(sizes) and len(set.intersection(*kinds)) > 1 and not any(map(is_good, sizes)):
        raise DataError(
            f"{root}: the folders {examples(sizes)} each hold the same kinds of masks. If the masks give "
            "the classes, add `--format masks`. If the folders do, add `--format folders`."
        )
    # A folder for each image is no class.
    return len(sizes) == len(tree.images) > 2 and not any(map(is_good, sizes))


@dataclass(frozen=True)
class Segmentation:
    """The `masks` of each image, and the images of each part. Data with no split has one part, named ""."""

    root: Path
    masks: dict[Path, list[Mask]]
    legend: Legend
    parts: dict[str, list[Path]]

    def layout(self) -> Layout:
        labelled = [name for name, images in self.parts.items() if any(map(self.masks.__contains__, images))]
        return Layout(self._read, list(filter(None, labelled)))

    def _read(self, request: Request) -> Listing:
        explanation, names = self.legend.explain(), self._names()
        if not is_held_out(request.part or ""):
            request.notice(explanation)
        found = {
            image: [a for mask in masks for a in self.legend.annotations(mask, names.get(mask.path))]
            for image, masks in self.masks.items()
        }
        every = [image for images in self.parts.values() for image in images]
        good = {i for i in every if not found.get(i) and (i in found or is_good(i.parent.name, request.good))}
        found |= {image: [Annotation(request.good or GOOD_NAMES[0])] for image in good}
        images = [
            AnnotatedImage(image, tuple(found.get(image, ())), reviewed=image in found, name=str(image))
            for image in self.parts[request.part or ""]
        ]
        if not good or request.boxes:
            return Listing(images, "masks")
        # Verdicts need one label an image, so it has the rarest of its classes, as for a detector.
        counts = Counter(a.label for annotations in found.values() for a in annotations)
        ranked = [sorted(i.annotations, key=lambda a: (a.ignored, counts[a.label], a.label)) for i in images]
        return Listing(
            [replace(image, annotations=tuple(own[:1])) for image, own in zip(images, ranked, strict=True)],
            "masks",
            outlines=[replace(i, annotations=tuple(own[1:])) for i, own in zip(images, ranked, strict=True)],
        )

    def _names(self) -> dict[Path, str]:
        """Binary masks may be filed by class, as `masks/dent/7.png` or `7_dent.png` of `images/7.png`."""
        names = {}
        for image, masks in self.masks.items():
            shared = set(own_words(str(image.relative_to(self.root).with_suffix(""))))
            for mask in masks:
                words = own_words(str(mask.path.relative_to(self.root).with_suffix("")))
                names[mask.path] = " ".join(w for w in words if w not in shared and not w.isdigit())
            if not self.legend.is_binary and len({names[mask.path] for mask in masks}) > 1:
                raise DataError(
                    f"{image} has several kinds of mask: {examples(mask.path for mask in masks)}. "
                    "Keep only those that hold its classes."
                )
        is_filed = self.legend.is_binary and len(set(names.values())) > 1 and all(names.values())
        return names if is_filed else {}
