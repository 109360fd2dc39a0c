"""The last step of detection: from the head's maps to a list of objects.

These two functions also take the maps of an exported graph: `confidence_map` with `box_map`, or with
`mask_map > 0`. Give a `floor` of 0.05 and a `max_iou` of 0.6; for a model of format 2, 0.3 and `soft=False`.
The findings are the objects that reach the graph's `min_confidence`.
"""

from dataclasses import replace
from heapq import heappop, heappush

import numpy as np
from scipy.ndimage import maximum_filter
from scipy.spatial import KDTree

from pyrapool.core.boxes import box_areas, box_iou
from pyrapool.core.detection import Detection, connected_parts

# A kept box moves to the weighted mean of the boxes that overlap it by more than this.
VOTING_IOU, HARD_VOTING_IOU = 0.7, 0.5
SOFTNESS = 0.2
# A part of a mask that is smaller than this share of a cell is a speck.
SPECK = 0.03


def decode_boxes(
    confidences: np.ndarray, boxes: np.ndarray, floor: float, max_iou: float, soft: bool = True
) -> list[Detection]:
    """Applies Soft-NMS (Bodla and colleagues, 2017) with box voting to each class.

    The most confident box is kept, and lowers the confidence of the others by exp(-IoU² / SOFTNESS). Objects
    that overlap are then both found, and so is a second reading of an object whose extent is in doubt.

    Args:
        confidences: K x h x w.
        boxes: 4 x h x w, in pixels.
        floor: less confident boxes are dropped.
        max_iou: a box that overlaps a kept one by more than this is dropped.
        soft: if false, other boxes keep their confidence.
    """
    found, boxes = [], np.moveaxis(boxes, 0, -1).astype(float)
    has_area = box_areas(boxes) > 0
    softness, voting_iou = (SOFTNESS, VOTING_IOU) if soft else (np.inf, HARD_VOTING_IOU)
    for label, plane in enumerate(confidences):
        chosen = (plane >= floor) & has_area
        own, scores = boxes[chosen], plane[chosen].astype(float)
        centres, left = (own[:, :2] + own[:, 2:]) / 2, scores.copy()
        halves = (own[:, 2:] - own[:, :2]).max(axis=1) / 2
        widest = halves.max(initial=0)
        tree, queue = KDTree(centres), sorted(zip((-scores).tolist(), range(len(own)), strict=True))
        while queue:
            queued, row = heappop(queue)
            if left[row] == -queued:
                near = np.array(tree.query_ball_point(centres[row], halves[row] + widest, p=np.inf))
                overlaps = box_iou(own[row], own[near])
                voters = near[overlaps > voting_iou]
                voted = np.average(own[voters], axis=0, weights=scores[voters] ** 2)
                found.append(Detection(label, float(left[row]), tuple(voted.tolist())))
                left[near] *= np.exp(-(overlaps**2) / softness) * (overlaps <= max_iou)
            elif left[row] >= floor:
                heappush(queue, (-left[row], row))
    return found


def decode_masks(confidences: np.ndarray, mask: np.ndarray, floor: float) -> list[Detection]:
    """Makes a detection of each connected part of an H x W mask.

    Its class is the one with the most confidence over its pixels, and its confidence the highest of that
    class under it. `confidences` is K x h x w, over the same rectangle. A speck in or next to a cell of a
    larger object of its class has that object's confidence, and none of its own, so it is dropped.
    """
    found: list[Detection] = []
    scale = np.divide(confidences.shape[1:], mask.shape)
    specks, owners = {}, np.full(confidences.shape, -1, np.int32)
    for box, part in connected_parts(mask):
        rows, columns = ((np.argwhere(part) + np.array([box.ymin, box.xmin]) + 0.5) * scale).astype(int).T
        under = confidences[:, rows, columns]
        label = int(under.sum(axis=1).argmax())
        if (confidence := float(under[label].max())) >= floor:
            if len(rows) * scale.prod() < SPECK:
                specks[len(found)] = label, rows, columns
            else:
                owners[label, rows, columns] = len(found)
            found.append(Detection(label, confidence, box, part))
    owners, dropped = maximum_filter(owners, (1, 3, 3)), set()
    for speck, cells in specks.items():
        if (owner := owners[cells].max()) >= 0:
            confidence = max(found[owner].confidence, found[speck].confidence)
            found[owner] = replace(found[owner], confidence=confidence)
            dropped.add(speck)
    return [each for number, each in enumerate(found) if number not in dropped]
