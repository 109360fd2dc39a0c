"""Average precision as pycocotools computes it."""

import io
from contextlib import redirect_stdout

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval


def coco_precisions(found, truths, classes):
    """Returns each class's AP at the ten IoU thresholds, 10 x classes; NaN for a class without objects."""

    def collection(entries):
        coco, annotations = COCO(), []
        for image, each, crowd in entries:
            left, top, right, bottom = map(float, each.box)
            entry = {"id": len(annotations) + 1, "image_id": image, "category_id": each.label}
            entry |= {
                "bbox": [left, top, right - left, bottom - top],
                "area": (right - left) * (bottom - top),
            }
            annotations.append(entry | {"iscrowd": crowd, "score": each.confidence})
        coco.dataset = {"images": [{"id": image} for image in range(len(truths))], "annotations": annotations}
        coco.dataset["categories"] = [{"id": label} for label in range(classes)]
        coco.createIndex()
        return coco

    with redirect_stdout(io.StringIO()):
        marked = collection(
            (image, each, crowd)
            for image, truth in enumerate(truths)
            for crowd in (0, 1)
            for each in truth[crowd]
        )
        detected = collection((image, each, 0) for image, some in enumerate(found) for each in some)
        evaluation = COCOeval(marked, detected, "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
    precisions = evaluation.eval["precision"][..., 0, -1].mean(axis=1)
    return np.where(precisions < 0, np.nan, precisions)
