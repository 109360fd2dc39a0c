"""Puts samples into groups that no validation split may part. This is the one place that decides it.

What is certain comes first: the groups that the user gave, equal pixels, the image that a region was cut
from, and the original that an exported copy is named after. Then images are compared by content.
"""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pyrapool.core.run import Run
from pyrapool.core.sample import Sample
from pyrapool.data import Survey, load_sample
from pyrapool.data.messages import file_sha256
from pyrapool.validation.folds import link_groups
from pyrapool.validation.ledger import Ledger
from pyrapool.validation.near_duplicates import describe, find_near_duplicates

# Images that look like copies are distinct parts after all, if the user has put them in this many groups.
GIVEN_GROUPS = 5


class Grouping(NamedTuple):
    """Samples in their groups.

    Attributes:
        ledger: a row per sample, with its final group.
        certain: its `certain_groups`, in which no content was compared.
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
    samples: Sequence[Sample], surveys: Sequence[Survey], signs: np.ndarray, run: Run
) -> Grouping:
    """Groups samples. The result depends on neither their labels nor the run's seed.

    Args:
        samples: readable samples.
        surveys: the survey of each.
        signs: samples x classes, which are only recorded in the ledger.
        run: supplies the threads.
    """
    return group_with_earlier(None, samples, surveys, signs, run)[0]


def group_with_earlier(
    earlier: Ledger | None, samples: Sequence[Sample], surveys: Sequence[Survey], signs: np.ndarray, run: Run
) -> tuple[Grouping, np.ndarray]:
    """Groups new samples with each other and with the images that a model has.

    Returns:
        The grouping of the earlier rows that are kept and then the new ones; and the places in `earlier` of
        those kept. A row is dropped if its image comes again. The arguments are as in `group_samples`.
    """
    cut_from = _images_with_regions(samples)
    sources = [cut_from.get(source_key(sample)) for sample in samples]
    new = Ledger(
        fingerprints=_numbers([found.digest for found in surveys]),
        signatures=np.array([found.summary.signatures[0] for found in surveys]),
        signs=signs,
        groups=np.arange(len(samples)),
        group_names=_numbers([_hash(s.group) or source for s, source in zip(samples, sources, strict=True)]),
        originals=_numbers([_original(sample) for sample in samples]),
        descriptions=describe([found.summary for found in surveys], run),
        appearances=np.array([found.appearance for found in surveys]),
    )
    earlier = earlier or new.rows(np.arange(0))
    count = len(earlier.signs)

    # Whole images are compared, each once. Regions are too alike: a fixed camera's would all be one part.
    images = np.unique(np.where(_numbers(sources), _numbers(sources), new.fingerprints), return_index=True)[1]
    wholes, known = [surveys[row].whole for row in images], new.rows(images)
    if cut_from:
        signatures = np.array([whole.signatures[0] for whole in wholes])
        known = replace(known, signatures=signatures, descriptions=describe(wholes, run))
    rows = [*range(count), *(count + images).tolist()]
    found = find_near_duplicates(wholes, earlier.joined(known), run, first=count)
    pairs = [(rows[row], rows[count + image]) for row, image in found]
    # A model knows only the regions that it was trained on, so those are compared with regions.
    regions = [row for row, sample in enumerate(samples) if sample.region and count]
    found = find_near_duplicates([surveys[row].summary for row in regions], earlier, run)
    pairs += [(row, count + regions[region]) for row, region in found]
    pairs = _unless_overruled(pairs, [*[None] * count, *map(_chosen_group, samples)])
    pairs += [(count + same[0], count + row) for same in exact_copies(surveys) for row in same[1:]]

    both = earlier.joined(new)
    kept = np.flatnonzero(~np.isin(earlier.fingerprints, new.fingerprints))
    place = {row: index for index, row in enumerate([*kept.tolist(), *range(count, len(both.signs))])}
    ledger = replace(both, groups=link_groups(both.groups.tolist(), pairs=pairs)).rows(np.array([*place]))
    pairs = sorted({(place[min(pair)], place[max(pair)]) for pair in pairs if min(pair) in place})
    return Grouping(ledger, ledger.certain_groups(), pairs), kept


def trained_on(training: Ledger, tested: Ledger, surveys: Sequence[Survey], run: Run) -> np.ndarray:
    """Tells for each tested image whether it is a training image, or a near-duplicate of one.

    Args:
        training: a model's ledger.
        tested: the ledger of the tested images, from `group_samples`, under the model's classes.
        surveys: their surveys.
        run: supplies the threads.
    """
    found = np.isin(tested.fingerprints, training.fingerprints)
    pairs = find_near_duplicates([each.summary for each in surveys], training, run)
    found[[image for _, image in pairs]] = True
    originals = set(_labelled_originals(training)) - {None}
    return found | [each in originals for each in _labelled_originals(tested)]


def _unless_overruled(pairs: list[tuple[int, int]], given: list[str | None]) -> list[tuple[int, int]]:
    """Leaves out the pairs that would together join `GIVEN_GROUPS` or more of the rows' `given` groups."""
    clusters = link_groups([None] * len(given), pairs=pairs).tolist()
    spanned = Counter(cluster for cluster, name in set(zip(clusters, given, strict=True)) if name is not None)
    return [pair for pair in pairs if spanned[clusters[pair[0]]] < GIVEN_GROUPS]


def _labelled_originals(ledger: Ledger) -> list[tuple[int, bytes] | None]:
    """Pairs each original's name with its labels, as every class may have had a file called 1.jpg."""
    rows = zip(ledger.originals.tolist(), ledger.signs, strict=True)
    return [(original, signs.tobytes()) if original else None for original, signs in rows]


def _images_with_regions(samples: Sequence[Sample]) -> dict[Path | int, bytes]:
    """Returns, by `source_key`, a hash of each file or array that a sample is a region of."""
    hashes: dict[Path | int, bytes] = {}
    for sample in samples:
        if sample.region and (key := source_key(sample)) not in hashes:
            if isinstance(key, Path):
                hashes[key] = file_sha256(key)
            else:
                hashes[key] = sha256(np.ascontiguousarray(load_sample(sample)[0]).data).digest()
    return hashes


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


def _hash(name: str | None) -> bytes | None:
    return None if name is None else sha256(ascii(name).encode()).digest()


def _numbers(digests: Sequence[bytes | None]) -> np.ndarray:
    return np.frombuffer(b"".join((digest or bytes(8))[:8] for digest in digests), "<u8")
