"""The one step from annotated images, whatever their layout, to the samples of a classification task."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from pyrapool.core.annotation import AnnotatedImage, Annotation
from pyrapool.core.errors import DataError
from pyrapool.core.sample import Region, Sample
from pyrapool.data.layouts.layout import Listing, Request
from pyrapool.data.messages import counted, examples, list_problems
from pyrapool.data.names import is_good


def settle_unit(listing: Listing, path: Path, request: Request) -> Listing:
    """Decides whether an export's samples are its objects or its labelled images.

    Boxes come before the labels of whole images, and those before polygons and masks.
    """
    if listing.unit != "either":
        return listing
    annotations = [a for image in listing.images for a in image.annotations if not a.ignored]
    objects, tags = [a for a in annotations if a.region], [a for a in annotations if not a.region]
    if objects and (not tags or request.boxes or any(a.shape is None for a in objects)):
        if tags:
            request.notice(
                f"{path} has boxes, so its labels of whole images are not used: "
                f"{examples(a.label for a in tags)}. To use those, give `--label-from {tags[0].question}`."
            )
        return replace(listing, unit="object", layout=f"{listing.layout} boxes")
    if objects:
        request.notice(f"{path}: the labels of whole images are used. For its shapes instead, give --boxes.")
    return replace(
        listing,
        unit="annotation",
        images=[_only(image, objects=False) for image in listing.images],
        outlines=[_only(image, objects=True) for image in listing.images],
    )


def _only(image: AnnotatedImage, objects: bool) -> AnnotatedImage:
    kept = tuple(a for a in image.annotations if bool(a.region) == objects)
    return replace(image, annotations=kept, reviewed=image.reviewed and bool(kept or not image.annotations))


def make_samples(listing: Listing, path: Path, request: Request) -> tuple[list[Sample], bool]:
    """Gives the samples in the order of the listing, and whether the task is multi-label.

    All labels of one whole image make one sample. So do those of one region, in a multi-label layout.
    """
    joined: dict[object, tuple[AnnotatedImage, Region | None, list[Annotation]]] = {}
    for image in listing.images:
        for region, annotations in _parts(image, listing):
            key = (image.source, region) if region is None or listing.multilabel else len(joined)
            joined.setdefault(key, (image, region, []))[2].extend(annotations)
    samples = [_sample(*parts) for parts in joined.values()]

    several = [sample for sample in samples if len(sample.labels) > 1]
    if several and not listing.multilabel:
        _check_several(several, path, request)
    multilabel = listing.multilabel or bool(several)
    samples = [sample for sample in samples if sample.labels or multilabel]

    used = {sample.source for sample in samples}
    if bare := list({image.source: image for image in listing.images if image.source not in used}.values()):
        lacking = "box" if listing.unit == "object" else "label"
        request.notice(f"Left out {counted(len(bare), 'image')} with no {lacking}: {examples(bare)}.")
    return samples, multilabel


def _parts(image: AnnotatedImage, listing: Listing) -> Iterator[tuple[Region | None, Iterable[Annotation]]]:
    if listing.unit == "object":
        yield from ((a.region, [a]) for a in image.annotations if a.region and not a.ignored)
    elif listing.unit == "annotation" and image.annotations:
        yield from ((a.region, [a]) for a in image.annotations)
    elif image.reviewed:
        yield None, image.annotations


def _sample(image: AnnotatedImage, region: Region | None, annotations: list[Annotation]) -> Sample:
    labels = tuple(dict.fromkeys(a.label for a in annotations if a.label and not a.ignored))
    ignored = tuple(dict.fromkeys(a.label for a in annotations if a.ignored and a.label not in labels))
    return Sample(image.source, region, labels, image.group, ignored, image.name, place=image.place)


def _check_several(several: list[Sample], path: Path, request: Request) -> None:
    """Several labels on an image make the task multi-label, unless they contradict each other."""
    clashes = [s for s in several if any(is_good(label, request.good) for label in s.labels)]
    if clashes and not request.no_good:
        raise DataError(
            list_problems(
                f"{path} labels {counted(len(clashes), 'image')} as good and as something else. "
                "Keep the right label:",
                (f"{sample}: {', '.join(sample.labels)}" for sample in clashes),
            )
        )
    if request.adding and request.good:  # The model gives verdicts, whatever this data is.
        return
    request.notice(
        f"The task is multi-label, as {path} has {counted(len(several), 'image')} with several labels: "
        f"{examples(several)}."
    )


def join_images(listing: Listing) -> list[AnnotatedImage]:
    """Gives each image of a listing once, with the annotations of all its entries."""
    entries: dict[object, list[AnnotatedImage]] = {}
    for image in (*listing.images, *listing.outlines):
        entries.setdefault(image.source, []).append(image)
    return [
        replace(
            same[0],
            annotations=tuple(a for image in same for a in image.annotations if a.label),
            reviewed=any(image.reviewed for image in same),
        )
        for same in entries.values()
    ]
