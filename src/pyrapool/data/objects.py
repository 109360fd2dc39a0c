"""From annotated images to the samples of a detection task, and from their annotations to ground truth."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from pyrapool.core.annotation import IGNORE, AnnotatedImage, Annotation
from pyrapool.core.detection import Detection, GroundTruth, connected_parts
from pyrapool.core.errors import DataError
from pyrapool.core.sample import Region, Sample
from pyrapool.data.messages import Notify, counted, examples, list_problems
from pyrapool.data.names import GOOD_NAMES, is_good
from pyrapool.data.rasterising import rasterise, rasterise_in


def is_located(annotation: Annotation) -> bool:
    """Tells whether an annotation has a box, polygons or a mask."""
    return annotation.region is not None or annotation.shape is not None


def has_objects(images: Sequence[AnnotatedImage], good: str | None = None, no_good: bool = False) -> bool:
    """Tells whether there is anything for a detector to learn from."""
    located = (a for image in images for a in image.annotations if is_located(a) and not a.ignored)
    return any(no_good or not is_good(a.label, good) for a in located)


def detection_samples(
    images: Sequence[AnnotatedImage],
    notice: Notify,
    good: str | None = None,
    no_good: bool = False,
    testing: bool = False,
) -> tuple[list[Sample], bool]:
    """Makes a sample, with its `objects`, of each whole image that has some or is known to have none.

    Where there are images with nothing in them, they are the class of good parts, and every other image is
    labelled with the rarest of its classes. Otherwise an image has all its classes as labels.

    Args:
        images: each once, with all its annotations.
        notice: hears of the images that are left out.
        good: the class of good parts, if it is not named good or ok.
        no_good: take no class for that of good parts. Images with nothing in them then have no label.
        testing: also make a sample, whose `objects` are `None`, of a defect that is labelled but not located.
            It counts toward the verdicts.

    Returns:
        The samples, and whether the task is multi-label.

    Raises:
        DataError: an image is labelled as good, and has objects.
    """

    def says_good(annotation: Annotation) -> bool:
        return not no_good and is_good(annotation.label, good)

    kept: list[tuple[AnnotatedImage, tuple[Annotation, ...]]] = []
    unreviewed, unlocated, clashes = [], [], []
    for image in images:
        defects = [a for a in image.annotations if not says_good(a)]
        objects = tuple(filter(is_located, defects))
        if any(not a.ignored for a in objects):
            clashes += [image] * any(says_good(a) and a.region is None for a in image.annotations)
            kept.append((image, objects))
        elif defects:
            unlocated.append(image)
        elif image.reviewed:
            kept.append((image, ()))
        else:
            unreviewed.append(image)
    if clashes:
        heading = "These images are labelled as good, but have defects marked. Keep the right annotation:"
        raise DataError(list_problems(heading, clashes))
    if unlocated and not testing:
        amount = counted(len(unlocated), "image")
        notice(f"Left out {amount} with no box, polygon or mask to learn from: {examples(unlocated)}.")
    if unreviewed:
        notice(
            f"Left out {counted(len(unreviewed), 'image')} with no annotation: {examples(unreviewed)}. "
            "Give a good part the label good."
        )

    shown = [sorted({a.label for a in objects if not a.ignored}) for _, objects in kept]
    if not (multilabel := no_good or all(shown)):
        counts = Counter(label for labels in shown for label in labels)
        named = [[a.label for a in image.annotations if says_good(a)] for image, _ in kept]
        usual = next((names[0] for names in named if names), good or GOOD_NAMES[0])
        shown = [
            [min(labels, key=counts.__getitem__)] if labels else names[:1] or [usual]
            for labels, names in zip(shown, named, strict=True)
        ]
    pairs = zip(kept, shown, strict=True)
    samples = [_sample(image, tuple(labels), objects) for (image, objects), labels in pairs]
    for image in unlocated if testing else ():
        if named_defects := [a.label for a in image.annotations if not says_good(a) and not a.ignored]:
            samples.append(_sample(image, tuple(dict.fromkeys(named_defects)), None))
    return samples, multilabel


def _sample(image: AnnotatedImage, labels: tuple[str, ...], objects: tuple[Annotation, ...] | None) -> Sample:
    return Sample(
        image.source, labels=labels, group=image.group, name=image.name, objects=objects, place=image.place
    )


def ground_truth(sample: Sample, classes: Sequence[str], size: tuple[int, int]) -> GroundTruth:
    """Returns the objects of a sample of this width and height, cut to the image.

    An annotation with a box is one object. A mask or polygons with no box are an object for each connected
    part. One that covers no pixel of the image gives none.

    Raises:
        DataError: a mask file cannot be read, or is of another size.
    """
    columns = {name: column for column, name in enumerate(classes)}
    found: tuple[list[Detection], list[Detection]] = [], []
    for annotation in sample.objects or ():
        # A box round a mask's void rim holds the object too, so only a drawn place excuses a finding.
        is_for_all = annotation.label == IGNORE and annotation.region is not None
        labels = list(columns.values()) if is_for_all else [columns.get(annotation.label)]
        parts = _parts(annotation, size)
        found[annotation.ignored].extend(Detection(label, 1.0, *part) for part in parts for label in labels)
    return GroundTruth(*map(tuple, found))


def _parts(annotation: Annotation, size: tuple[int, int]) -> Iterator[tuple[Region, np.ndarray | None]]:
    if annotation.region is None:
        yield from connected_parts(rasterise(annotation, size))
        return
    box = Region(*np.clip(annotation.region, 0, size * 2).tolist())
    if box.width > 0 and box.height > 0:
        mask = None if annotation.shape is None else rasterise_in(annotation, box, size)
        yield box, mask if mask is not None and mask.any() else None
