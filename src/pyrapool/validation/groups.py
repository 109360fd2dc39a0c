"""Puts samples into groups that no validation split may part. This is the one place that decides it.

What is certain comes first: the groups that the user gave, equal pixels, the image that a region was cut
from, and the original that an exported copy is named after. Then images are compared by content.
"""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pyrapool.core.run import Run
from pyrapool.core.sample import Sample
from pyrapool.data import Survey, load_sample
from pyrapool.data.messages import file_sha256
from pyrapool.validation.alignment import COPIES, SIMILAR, Detail, match, zoomed
from pyrapool.validation.folds import join_pairs, link_groups
from pyrapool.validation.hash_search import BLOCK
from pyrapool.validation.ledger import Ledger
from pyrapool.validation.near_duplicates import NearDuplicates, find_near_duplicates
from pyrapool.validation.recognition import completed, recognise
from pyrapool.validation.spectra import ZOOM_STEP, likely_zoom, spectra

ZOOMS = (1.0, ZOOM_STEP, ZOOM_STEP**2)


class Grouping(NamedTuple):
    """Samples in their groups.

    Attributes:
        ledger: a row per sample, with its final group.
        certain: each row's group before any content was compared.
        pairs: the rows whose images are copies or near-duplicates, the lower row first.
    """

    ledger: Ledger
    certain: np.ndarray
    pairs: list[tuple[int, int]]


def source_key(sample: Sample) -> Path | int:
    """Returns a key that is equal for samples of one file, or of one image in memory."""
    return Path(sample.source) if isinstance(sample.source, str | os.PathLike) else id(sample.source)


def exact_copies(surveys: Sequence[Survey]) -> list[list[int]]:
    """Lists, for each distinct image in order of appearance, the rows that have its pixels."""
    rows = defaultdict(list)
    for row, found in enumerate(surveys):
        rows[found.digest].append(row)
    return list(rows.values())


def group_samples(
    samples: Sequence[Sample], surveys: Sequence[Survey], signs: np.ndarray, run: Run, unrelated: int = 0
) -> Grouping:
    """Groups samples. The result depends on neither their labels nor the run's seed.

    Args:
        samples: readable samples.
        surveys: the survey of each.
        signs: samples x classes, which are only recorded in the ledger.
        run: supplies the threads.
        unrelated: how many more images belong to the data, which share no scene with these.
    """
    wholes = _whole_images(samples, surveys)
    names = [
        _hash(sample.group) if sample.group is not None else whole if sample.region else None
        for sample, whole in zip(samples, wholes, strict=True)
    ]
    # Whole images are compared, each once. Regions are too alike: a fixed camera's would all be one part.
    _, rows, image_of = np.unique(_numbers(wholes), return_index=True, return_inverse=True)
    thumbnails = [surveys[row].whole for row in rows]
    hashes, regions = (
        spectra(thumbnails, ZOOMS, run),
        [row for row, each in enumerate(samples) if each.region],
    )
    own_spectra = hashes[image_of, 0]
    if regions:
        own_spectra[regions] = spectra([surveys[row].thumbnail for row in regions], [1], run)[:, 0]
    certain = Ledger(
        _numbers([found.digest for found in surveys]),
        np.array([found.signatures[0] for found in surveys]),
        signs,
        link_groups([source_key(sample) if sample.group is None else None for sample in samples]),
        _numbers(names),
        _numbers([_original(sample) for sample in samples]),
        own_spectra,
        appearances=np.array([found.appearance for found in surveys]),
    ).tied()

    given = [_chosen_group(samples[row]) for row in rows]
    found = _compare_images(thumbnails, hashes, given, run, unrelated)
    pairs = [(same[0], row) for same in exact_copies(surveys) for row in same[1:]]
    linked = [rows[[link.first, link.second]].tolist() for link in found.links]
    pairs += [(min(pair), max(pair)) for pair in linked]
    groups = join_pairs(certain.groups, pairs)
    ledger = replace(certain, groups=groups, backgrounds=found.backgrounds[image_of])
    return Grouping(ledger, certain.groups, pairs)


def group_with_earlier(
    earlier: Ledger, samples: Sequence[Sample], surveys: Sequence[Survey], signs: np.ndarray, run: Run
) -> tuple[Grouping, np.ndarray]:
    """Groups new samples with each other and with the images that a model has.

    Returns:
        The grouping of the earlier rows that are kept and then the new ones; and the places in `earlier` of
        those kept. A row is dropped if its image comes again. The arguments are as in `group_samples`.
    """
    old, count = completed(earlier, run), len(earlier.signs)
    assert old.backgrounds is not None
    # A few new images cannot show whether what they share is the scene. The earlier ones can.
    new = group_samples(samples, surveys, signs, run, int(np.sum(old.backgrounds < SIMILAR)))
    assert new.ledger.backgrounds is not None
    copies, others = recognise(old, surveys, run)
    both = old.joined(replace(new.ledger, backgrounds=np.maximum(new.ledger.backgrounds, others)))
    both = replace(both, groups=join_pairs(both.groups, [(row, count + image) for row, image in copies]))

    kept = np.flatnonzero(~np.isin(old.fingerprints, new.ledger.fingerprints))
    rows = np.append(kept, count + np.arange(len(samples)))
    place = {row: index for index, row in enumerate(rows.tolist())}
    pairs = [(place[row], len(kept) + image) for row, image in copies if row in place]
    pairs += [(len(kept) + first, len(kept) + second) for first, second in new.pairs]
    certain = old.joined(replace(new.ledger, groups=new.certain)).rows(rows).groups
    return Grouping(both.rows(rows), certain, pairs), kept


def trained_on(training: Ledger, tested: Ledger, surveys: Sequence[Survey], run: Run) -> np.ndarray:
    """Tells for each tested image whether it is a training image, or a near-duplicate of one.

    Args:
        training: a model's ledger.
        tested: the ledger of the tested images, from `group_samples`, under the model's classes.
        surveys: their surveys.
        run: supplies the threads.
    """
    training = completed(training, run)
    found = np.isin(tested.fingerprints, training.fingerprints)
    found[[image for _, image in recognise(training, surveys, run)[0]]] = True
    originals = set(_labelled_originals(training)) - {None}
    return found | [each in originals for each in _labelled_originals(tested)]


def _compare_images(
    thumbnails: list[np.ndarray], hashes: np.ndarray, given: list[str | None], run: Run, unrelated: int
) -> NearDuplicates:
    detail = lru_cache(BLOCK)(lambda image, zoom: Detail.of(zoomed(thumbnails[image], zoom)))

    def compare(first: int, second: int) -> tuple[float, bool, bool]:
        best = match(detail(first, 1.0), detail(second, 1.0))
        for whole, crop in ((first, second), (second, first)):
            if (
                best.correlation < COPIES
                and (zoom := likely_zoom(hashes[whole], hashes[crop, 0], ZOOMS)) != 1
            ):
                closer = match(detail(whole, zoom), detail(crop, 1.0), moved=True)
                best = max(best, closer, key=lambda each: each.correlation)
        return best.correlation, best.identifies, best.repeats

    return find_near_duplicates(hashes, compare, given, run, unrelated)


def _labelled_originals(ledger: Ledger) -> list[tuple[int, bytes] | None]:
    """Pairs each original's name with its labels, as every class may have had a file called 1.jpg."""
    assert ledger.originals is not None
    rows = zip(ledger.originals.tolist(), ledger.signs, strict=True)
    return [(original, signs.tobytes()) if original else None for original, signs in rows]


def _whole_images(samples: Sequence[Sample], surveys: Sequence[Survey]) -> list[bytes]:
    """Returns a hash of each sample's whole image: of its pixels, or of the file that it is a region of."""
    hashes: dict[Path | int, bytes] = {}
    for sample in samples:
        if sample.region and (key := source_key(sample)) not in hashes:
            if isinstance(key, Path):
                hashes[key] = file_sha256(key)
            else:
                hashes[key] = sha256(np.ascontiguousarray(load_sample(sample)[0]).data).digest()
    return [
        hashes[source_key(s)] if s.region else found.digest for s, found in zip(samples, surveys, strict=True)
    ]


def _chosen_group(sample: Sample) -> str | None:
    """Returns the sample's group, unless it only names its image, as it does in exports and VOC."""
    key = source_key(sample)
    by_default = (sample.name, key.stem if sample.region and isinstance(key, Path) else None)
    return None if sample.group in by_default else sample.group


def _original(sample: Sample) -> bytes | None:
    """Hashes the name of the original, which Roboflow keeps before ".rf." in each augmented copy's name."""
    key = source_key(sample)
    stem, marker, _ = key.name.rpartition(".rf.") if isinstance(key, Path) else ("", "", "")
    return _hash(stem) if marker and _chosen_group(sample) is None else None


def _hash(name: str) -> bytes:
    return sha256(ascii(name).encode()).digest()


def _numbers(digests: Sequence[bytes | None]) -> np.ndarray:
    return np.frombuffer(b"".join((digest or bytes(8))[:8] for digest in digests), "<u8")
