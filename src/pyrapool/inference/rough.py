"""Detections from a coarse map of evidence, for a model that has learned from no boxes or masks."""

from collections.abc import Iterator

import numpy as np
from PIL import Image
from scipy.special import expit, logit

from pyrapool.core.detection import Detection, connected_parts
from pyrapool.core.sample import Region

# A patch's outline runs this far up from the map's usual value to the patch's own peak.
OUTLINE = 0.5
# The default minimum confidence.
EVEN = 0.5

Patch = tuple[float, Region, np.ndarray]


def anomaly_detections(
    anomaly_map: np.ndarray,
    region: Region,
    level: float,
    defect_score: float,
    min_confidence: float = EVEN,
) -> list[Detection]:
    """Returns the anomalous patches, with no label. An image has one of `EVEN` confidence if it fails.

    Args:
        anomaly_map: over `region`, in standard deviations of good parts.
        region: of the image.
        level: the anomaly at which a part fails.
        defect_score: the image's, which may also rest on evidence that the map does not show.
        min_confidence: the least that a patch must have.
    """
    peak = float(anomaly_map.max())
    even = min(level, peak) if defect_score > 0 else peak - min(defect_score, -1e-3)
    usual = min(float(np.median(anomaly_map)), min(even, peak) - 1)
    least = max(even + float(logit(min_confidence)), (usual + min(even, peak)) / 2)
    return [
        Detection(None, float(expit(height - even)), box, mask)
        for height, box, mask in patches(anomaly_map, usual, least, region)
    ]


def class_detections(heat: np.ndarray, frame: Region, index: int, probability: float) -> list[Detection]:
    """Returns the patches of a class map that reach half its peak. The highest has `probability`."""
    if (peak := float(heat.max())) <= 0:
        return []
    return [
        Detection(index, probability * height / peak, box, mask)
        for height, box, mask in patches(heat, 0.0, peak / 2, frame)
    ]


def patches(values: np.ndarray, usual: float, least: float, frame: Region) -> Iterator[Patch]:
    """Yields the peak, the box and the mask of each hill of a map that rises to `least` or more.

    Args:
        values: rows x columns, whose cells evenly cover the rectangle `frame` of an image.
        usual: the value where there is no evidence.
        least: above `usual`.
        frame: in pixels, as the boxes and the masks are.
    """
    lowest = usual + OUTLINE * (least - usual)
    for place, hill in connected_parts(values >= lowest, margin=1):
        peak = place.cut(values)[hill].max()
        if peak < least:
            continue
        # A strong hill's foot is wide, and may hold a lower one: each part that reaches `least` is a patch.
        level = max(usual + OUTLINE * (peak - usual), lowest)
        own = np.where(hill, place.cut(values), place.cut(values).clip(max=lowest))
        for inner, top in connected_parts(hill & (own >= level), margin=1):
            if (height := inner.cut(own)[top].max()) >= least:
                start = np.array([place.ymin + inner.ymin, place.xmin + inner.xmin])
                alone = np.where(top | (inner.cut(own) < level), inner.cut(own), usual)
                box, mask = _enlarged((alone - level) / (height - usual), start, values.shape, frame)
                yield float(height), box, mask


def _enlarged(
    excess: np.ndarray, start: np.ndarray, shape: tuple[int, ...], frame: Region
) -> tuple[Region, np.ndarray]:
    """The box and mask in pixels of where a part of a map, from the cell `start`, is 0 or more."""
    grain = np.divide((frame.height, frame.width), shape)
    low, high = np.floor(start * grain).astype(int), np.ceil((start + excess.shape) * grain).astype(int)
    high = np.minimum(high, (frame.height, frame.width))
    # In bytes, since a patch may be as large as the image.
    levels = Image.fromarray((128 + 127 * excess.clip(-1, 1)).astype(np.uint8))
    enlarged = np.asarray(levels.resize(tuple((high - low)[::-1]), Image.Resampling.BILINEAR))
    mask = enlarged >= min(128, enlarged.max())
    rows, columns = (np.flatnonzero(mask.any(axis=axis)) for axis in (1, 0))
    tight = Region(columns[0], rows[0], columns[-1] + 1, rows[-1] + 1)
    box = np.add(tight, np.tile(low[::-1] + frame[:2], 2))
    return Region(*box.tolist()), tight.cut(mask).copy()
