"""Aligns an image to the description of another, and measures how much their detail differs.

A description holds no pixels, so a model can keep it. It has ORB keypoints, from which RANSAC finds the pose,
and a hash of each cell of a grid: the signs of random projections of the detail in that cell.
"""

from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from pyrapool.data.signatures import SIGNATURE_BITS, Summary, oriented
from pyrapool.data.signatures import THUMBNAIL_SIDE as SIDE
from pyrapool.solvers.sketch import fixed_signs

# Model files hold descriptions, so nothing that defines them may change. Each of `GRID` x `GRID` cells is
# sampled at `CELL` x `CELL` points, and hashed to `BITS` bits.
GRID, CELL, BITS, KEYPOINTS = 8, 8, 32, 64
PROJECTIONS = fixed_signs((GRID**2, BITS, CELL**2))
KEYPOINT = np.dtype([("place", np.uint8, 2), ("descriptor", np.uint8, 16)])
DESCRIPTION = np.dtype([("cells", np.uint8, (GRID**2, BITS // 8)), ("keypoints", KEYPOINT, KEYPOINTS)])
# Any two gratings or plain shapes can be aligned, so that says nothing of which part they show. An image
# needs this many pixels and frequencies, and this share of its pixels outside its two commonest grey levels.
MIN_PIXELS, MIN_FREQUENCIES, MIN_VARIED = 32 * 32, 12, 0.2
# A pose needs this many keypoints that agree, and this share of the cells in both images.
MIN_INLIERS, MIN_OVERLAP = 6, 1 / 3
# Images whose signatures are nearer than this are also tried as they lie.
IN_PLACE = 0.7


class Distance(NamedTuple):
    """About 1 - the correlation of two aligned images' detail: 0 if they are equal, and 1 if unrelated.

    Attributes:
        overall: over all the cells that they share.
        trimmed: without the worst quarter of those, so that a flaw does not count.
    """

    overall: float
    trimmed: float


class Query:
    """An image that is ready to be described, or compared with descriptions.

    Attributes:
        is_grating: whether its detail is only a few frequencies, or none.
        can_align: whether it is large and rich enough to have a description.
    """

    def __init__(self, summary: Summary) -> None:
        self.summary, self._levels = summary, _enlarged(summary.thumbnail)
        self._detail = _detail(self._levels)
        power = np.abs(np.fft.fft2(self._detail)) ** 2
        varied = np.sort(np.bincount(summary.thumbnail.ravel()))[:-2].sum() / summary.thumbnail.size
        self.is_grating = power.sum() ** 2 <= MIN_FREQUENCIES * np.vdot(power, power)
        self.can_align = not self.is_grating and summary.pixels >= MIN_PIXELS and varied > MIN_VARIED

    @cached_property
    def keypoints(self) -> list[np.ndarray]:
        """Those of the image and of its mirror image, if it can be aligned."""
        return [_keypoints(oriented(self._levels, mirror)) for mirror in (0, 1) if self.can_align]

    def description(self) -> np.ndarray:
        """Returns one `DESCRIPTION`, which is all zeros for an image that cannot be aligned."""
        described = np.zeros((), DESCRIPTION)
        if self.can_align:
            best = _keypoints(self._levels)[:KEYPOINTS]
            described["cells"] = np.packbits(_projected(self._detail) > 0, axis=1)
            described["keypoints"][: len(best)] = best
        return described

    def noise(self) -> float:
        """Estimates the distance that sensor noise alone puts between two exposures, by adding as much."""
        levels = self.summary.thumbnail.astype(np.float32)
        # Immerkaer's filter has a gain of 6 on white noise, whose median size is 0.6745 sigma.
        sigma = np.median(np.abs(cv2.Sobel(levels, -1, 2, 2))) / 6 / 0.6745
        noisy = _detail(_enlarged(np.random.default_rng(0).normal(levels, sigma)))
        return 2 * (1 - float(np.corrcoef(noisy.ravel(), self._detail.ravel())[0, 1]))

    def compare(self, signature: np.ndarray, description: np.ndarray) -> Distance:
        """Returns the distance to another image in the best pose, or by signatures if that is less."""
        # The share of unequal bits is the angle between two images' detail, over pi. Signatures are coarser
        # than cells, and show about half of a difference.
        angles = np.pi * np.bitwise_count(self.summary.signatures ^ signature).sum(axis=1) / SIGNATURE_BITS
        unaligned = 1 - float(np.cos(angles.min()))
        distances = [Distance(*[min(2 * unaligned, 1)] * 2)]
        if self.can_align and description["cells"].any():
            signs = np.unpackbits(description["cells"], axis=1) * np.float32(2) - 1
            in_place = [(int(angles.argmin()), np.eye(2, 3))] if unaligned < IN_PLACE else []
            for orientation, warp in self._pose(description["keypoints"]) + in_place:
                levels = np.ascontiguousarray(oriented(self._levels, orientation))
                distances.append(_distance(levels, signs, _refined(levels, signs, warp)))
        return Distance(*np.min(distances, axis=0))

    def _pose(self, known: np.ndarray) -> list[tuple[int, np.ndarray]]:
        """Lists the orientation, and the warp from `known`'s places to its own, that most keypoints fit."""
        known, most, best = known[known["descriptor"].any(axis=1)], MIN_INLIERS - 1, []
        for mirror, own in enumerate(self.keypoints):
            matcher = cv2.BFMatcher(cv2.NORM_HAMMING, crossCheck=True)
            matches = matcher.match(known["descriptor"], own["descriptor"]) if len(own) else []
            # A match differs in under a quarter of its bits.
            rows = np.array([(each.queryIdx, each.trainIdx) for each in matches if each.distance < 32])
            if len(rows) > most:
                source, target = known["place"][rows[:, 0]] * 1.0, own["place"][rows[:, 1]] * 1.0
                warp, inliers = cv2.estimateAffine2D(source, target, ransacReprojThreshold=2.5, maxIters=200)
                if warp is not None and inliers.sum() > most:
                    most, best = inliers.sum(), [(mirror, warp)]
        return best


def _refined(levels: np.ndarray, signs: np.ndarray, warp: np.ndarray) -> np.ndarray:
    """Improves a warp by ECC. Projected back, the hashes are mostly noise, but enough to align to."""
    trace, detail = _by_cell(signs[:, None] @ PROJECTIONS), _detail(_warped(levels, warp))
    start, steps = np.eye(2, 3, dtype=np.float32), (cv2.TERM_CRITERIA_COUNT, 4, 0)
    everywhere = np.ones(detail.shape, np.uint8)
    try:
        _, change = cv2.findTransformECC(trace, detail, start, cv2.MOTION_AFFINE, steps, everywhere, 1)
    except cv2.error:  # It does not converge on unrelated images.
        return warp
    return warp @ np.vstack([change * [1, 1, SIDE / len(trace)], [0, 0, 1]])


def _distance(levels: np.ndarray, signs: np.ndarray, warp: np.ndarray) -> Distance:
    """Compares warped levels with hashes. For Gaussian p and q, the correlation is E[p sign(q)] / E[|p|]."""
    overlap = _warped(np.ones_like(levels), warp, cv2.BORDER_CONSTANT)
    inside = cv2.resize(overlap, (GRID, GRID), interpolation=cv2.INTER_AREA).ravel() > 0.97
    if inside.mean() < MIN_OVERLAP:
        return Distance(1, 1)
    projected = _projected(_detail(_warped(levels, warp)))[inside]
    agreeing, total = (projected * signs[inside]).sum(axis=1), np.abs(projected).sum(axis=1) + 1e-6
    best = np.argsort(agreeing / total)[len(total) // 4 :]
    return Distance(1 - agreeing.sum() / total.sum(), 1 - agreeing[best].sum() / total[best].sum())


def _enlarged(thumbnail: np.ndarray) -> np.ndarray:
    return cv2.resize(thumbnail.astype(np.float32), (SIDE, SIDE), interpolation=cv2.INTER_CUBIC)


def _warped(levels: np.ndarray, warp: np.ndarray, border: int = cv2.BORDER_REPLICATE) -> np.ndarray:
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(levels, warp, (SIDE, SIDE), flags=flags, borderMode=border)


def _band(levels: np.ndarray, coarse: float, floor: float) -> np.ndarray:
    """Band-passes, and divides by the local contrast. Areas under `floor` of the mean energy stay faint."""
    band = cv2.GaussianBlur(levels, (0, 0), 1) - cv2.GaussianBlur(levels, (0, 0), coarse)
    energy = cv2.GaussianBlur(band**2, (0, 0), len(band) / 20)
    return band / np.sqrt(energy + floor * energy.mean() + 1e-3)


def _detail(levels: np.ndarray) -> np.ndarray:
    """Returns what is hashed: a band that is coarse enough to survive resampling and compression."""
    return _band(cv2.resize(levels, (GRID * CELL,) * 2, interpolation=cv2.INTER_AREA), 2, 0.01)


def _by_cell(detail: np.ndarray) -> np.ndarray:
    """Gives each cell a row. As `GRID` equals `CELL`, this is its own inverse."""
    return detail.reshape(GRID, CELL, GRID, CELL).swapaxes(1, 2).reshape(GRID**2, CELL**2)


def _projected(detail: np.ndarray) -> np.ndarray:
    return (PROJECTIONS @ _by_cell(detail)[..., None])[..., 0]


def _keypoints(levels: np.ndarray) -> np.ndarray:
    """Returns `KEYPOINT`s: first the strongest of each cell, so that a few of them span the image."""
    even = np.clip(128 + 40 * _band(np.ascontiguousarray(levels), 6, 0.1), 0, 255).astype(np.uint8)
    orb = cv2.ORB.create(3 * KEYPOINTS, nlevels=3, edgeThreshold=8, fastThreshold=5)
    points, descriptors = orb.detectAndCompute(even, None)
    found = np.zeros(len(points), KEYPOINT)
    if points:
        found["place"], found["descriptor"] = np.rint(cv2.KeyPoint.convert(points)), descriptors[:, :16]
    found = found[np.argsort([-point.response for point in points], kind="stable")]
    _, firsts = np.unique(found["place"] // (SIDE // GRID) @ [1, GRID], return_index=True)
    return np.concatenate([found[np.sort(firsts)], np.delete(found, firsts)])
