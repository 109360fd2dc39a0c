"""Finds the images that show one part: copies, repeated exposures and the frames of a video.

An index chooses a few candidates for each image, which keeps the time linear. A small distance to one is not
enough, since under a fixed camera distinct parts have one too. It must also be far smaller than the distance
to other parts, as in Lowe's ratio test. No label is used.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from statistics import median

import cv2
import numpy as np

from pyrapool.core.run import Run
from pyrapool.data.signatures import THUMBNAIL_SIDE, Summary
from pyrapool.validation.ledger import Ledger
from pyrapool.validation.matching import DESCRIPTION, KEYPOINTS, Query

# How many of the likeliest images each is compared with, and how many of the least likely.
CANDIDATES, STRANGERS = 8, 3
# Other parts must be `RATIO` times as far as a copy, to which is added what resampling alone can cost.
RATIO, RESAMPLING = 3, 0.004
# The greatest distance to a copy: of a grating, since two in phase are nearly equal; of an image that has
# more copies than candidates; and of any other.
GRATING, REPEAT, COPY = 0.01, 0.03, 0.06
# An image no larger than a thumbnail keeps all its noise and compression, and may be up to this much farther.
NOISE = 0.2
# OpenCV's Python module has no names for these.
FLANN_HIERARCHICAL, FLANN_HAMMING = 5, 9


def describe(summaries: Sequence[Summary], run: Run) -> np.ndarray:
    """Returns images x bytes: each one's `DESCRIPTION`. There are no columns if none can be aligned."""
    described = run.map(lambda summary: Query(summary).description(), summaries, "Describing images")
    rows = np.fromiter(described, DESCRIPTION)[:, None].view(np.uint8)
    return rows if rows.any() else rows[:, :0].copy()


def find_near_duplicates(
    summaries: Sequence[Summary], ledger: Ledger, run: Run, first: int | None = None
) -> list[tuple[int, int]]:
    """Finds the known images that each of some images is a near-duplicate of.

    Args:
        summaries: the images to look for.
        ledger: the known images.
        run: supplies the threads.
        first: where `summaries` start among the known images, if they are among them.

    Returns:
        The pairs (row of the known image, place in `summaries`).
    """
    if not summaries:
        return []
    known = _Index(ledger.signatures, ledger.descriptions)

    def search(place: int) -> list[tuple[int, int]]:
        query, own = Query(summaries[place]), None if first is None else first + place
        return [(row, place) for row in _copies(query, known, own)]

    return [pair for pairs in run.map(search, range(len(summaries)), "Comparing images") for pair in pairs]


class _Index:
    """Known images, with search trees over their signatures and over their keypoints."""

    def __init__(self, signatures: np.ndarray, descriptions: np.ndarray) -> None:
        blank = np.broadcast_to(np.zeros((), DESCRIPTION), len(signatures))
        self.signatures = signatures
        self.descriptions = descriptions.view(DESCRIPTION)[:, 0] if descriptions.size else blank
        descriptors = self.descriptions["keypoints"]["descriptor"]
        self._owners, places = np.nonzero(descriptors.any(axis=2))
        self._by_signature, self._by_keypoint = _Tree(signatures), _Tree(descriptors[self._owners, places])

    def candidates(self, query: Query, own: int | None) -> list[int]:
        """Lists rows other than `own`, the likeliest first: by signature, and by the votes of keypoints."""
        votes: defaultdict[int, float] = defaultdict(float)
        for keypoints in query.keypoints:
            for bits, match in self._by_keypoint.nearest(keypoints["descriptor"][:KEYPOINTS], 4):
                votes[int(self._owners[match])] += 2 ** (-bits / 6)  # The closer, the more it counts.
        alike = sorted(self._by_signature.nearest(query.summary.signatures, CANDIDATES + 1))
        in_place = [row for _, row in alike if row != own]
        voted = sorted(votes.keys() - {own}, key=lambda row: (-votes[row], row))
        return list(dict.fromkeys(in_place[:1] + voted + in_place))[:CANDIDATES]

    def strangers(self, query: Query, own: int | None) -> list[int]:
        """Lists the `STRANGERS` rows that are least like the query, of a sample of the rows."""
        rows = np.arange(0, len(self.signatures), 1 + len(self.signatures) // 256)
        rows = rows[rows != own]
        unequal = np.bitwise_count(self.signatures[rows, None] ^ query.summary.signatures).sum(axis=2)
        return rows[np.argsort(unequal.min(axis=1), kind="stable")[-STRANGERS:]].tolist()


class _Tree:
    """FLANN's hierarchical clustering index, for approximate search among strings of bits."""

    def __init__(self, strings: np.ndarray) -> None:
        cv2.setRNGSeed(0)  # Groups are a fact about the data, so the run's seed has no say.
        settings: dict = {"algorithm": FLANN_HIERARCHICAL, "trees": 2, "branching": 16, "leaf_size": 64}
        self._count = len(strings)
        self._index = cv2.flann.Index(strings, settings, FLANN_HAMMING) if self._count else None

    def nearest(self, strings: np.ndarray, count: int) -> list[tuple[int, int]]:
        """Lists the number of unequal bits and the row, for the `count` nearest to each of `strings`."""
        if self._index is None or not len(strings):
            return []
        rows, bits = self._index.knnSearch(strings.copy(), min(count, self._count), params={"checks": 128})
        return list(zip(map(int, bits.flat), map(int, rows.flat), strict=True))


def _copies(query: Query, known: _Index, own: int | None) -> list[int]:
    """Lists the rows that show the query's part, other than its `own`."""
    distance = cache(lambda row: query.compare(known.signatures[row], known.descriptions[row]))
    rows = known.candidates(query, own)
    smallness = min(1, THUMBNAIL_SIDE**2 / query.summary.pixels) if query.can_align else 0
    limit = GRATING if query.is_grating else COPY + smallness * NOISE
    is_blank = not query.summary.thumbnail.any()
    if is_blank or all(distance(row).overall > limit for row in rows[: CANDIDATES // 2]):
        return []

    # A few copies stand out from the candidate that follows them.
    rows.sort(key=distance)
    near = [row for row in rows if distance(row).overall < limit]
    gaps = [_far(distance(a).trimmed) < distance(b).trimmed for a, b in zip(near, rows[1:], strict=False)]
    few = gaps.index(True) + 1 if any(gaps) else 0
    # Many copies fill the candidates, as the parts of one product do. But they differ by noise alone.
    repeat = 0 if query.is_grating else REPEAT + smallness * min(2 * query.noise(), NOISE)
    found = near[:few] + [row for row in near[few:] if distance(row).overall < repeat]
    # Either kind must also stand out from the data as a whole, unless that is all one scene.
    scene = median(distance(row).trimmed for row in known.strangers(query, own)) if found else 0
    return [row for row in found if _far(distance(row).overall) < scene]


def _far(distance: float) -> float:
    """Returns how far other parts must be, for an image at this distance to be a copy."""
    return RATIO * (distance + RESAMPLING)
