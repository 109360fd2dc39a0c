"""The last step of detection: from the head's maps to a list of objects."""

from dataclasses import replace

import numpy as np
from scipy.ndimage import maximum_filter
from scipy.spatial import KDTree

from pyrapool.core.boxes import box_areas, box_iou
from pyrapool.core.detection import Detection, connected_parts

# A kept box moves to the weighted mean of the boxes that overlap it by more than this.
VOTING_IOU = 0.5
# A part of a mask that is smaller than this share of a cell is a speck.
SPECK = 0.03


def decode_boxes(confidences: np.ndarray, boxes: np.ndarray, floor: float, max_iou: float) -> list[Detection]:
    """Applies non-maximum suppression with box voting to each class.

    Args:
        confidences: K x h x w.
        boxes: 4 x h x w, in pixels.
        floor: less confident boxes are dropped.
        max_iou: a box that overlaps a more confident one by more than this is dropped.
    """
    found, boxes = [], np.moveaxis(boxes, 0, -1).astype(float)
    has_area = box_areas(boxes) > 0
    for label, plane in enumerate(confidences):
        chosen = (plane >= floor) & has_area
        order = np.argsort(-plane[chosen], kind="stable")
        own, scores = boxes[chosen][order], plane[chosen][order]
        centres, free = (own[:, :2] + own[:, 2:]) / 2, np.ones(len(own), bool)
        tree = KDTree(centres)
        for row, box in enumerate(own):
            if free[row]:
                near = np.array(tree.query_ball_point(centres[row], (box[2:] - box[:2]).max(), p=np.inf))
                overlaps = box_iou(box, own[near])
                free[near[overlaps > max_iou]], voters = False, near[overlaps > VOTING_IOU]
                voted = np.average(own[voters], axis=0, weights=scores[voters] ** 2)
                found.append(Detection(label, float(scores[row]), tuple(voted.tolist())))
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
