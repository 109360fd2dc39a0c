"""Where a trained model sees something in one image: its heat maps and its findings."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from pyrapool.core.run import Run
from pyrapool.core.sample import Region, Sample
from pyrapool.data import upright_size
from pyrapool.inference.attribution import Explainer, check_class
from pyrapool.inference.detecting import detect
from pyrapool.inference.drawing import png
from pyrapool.inference.findings import Finding
from pyrapool.inference.model import Model
from pyrapool.inference.prediction import Prediction
from pyrapool.workbench.outlines import encode
from pyrapool.workbench.pictures import THUMBNAIL_SIDE
from pyrapool.workbench.table import Mark

MAP_SIDE = 768
# Only the most confident findings are offered, since each is to be checked by eye.
MAX_FINDINGS = 200


def heat_map(
    model: Model, sample: Sample, run: Run, label: str | None, left_out: Sequence[int] = ()
) -> bytes:
    """Gives a transparent PNG of the evidence for the class `label`, or else of any anomaly map."""
    check_class(model, label)
    explainer = Explainer(model, sample, run, () if label else left_out)
    found = explainer.anomaly_map() if label is None else explainer.class_map(model.classes.index(label))
    if found is None:
        return png(Image.new("RGBA", (1, 1)))
    scale = MAP_SIDE / max(found.region.width, found.region.height)
    size = max(1, round(found.region.width * scale)), max(1, round(found.region.height * scale))
    return png(found.overlay(found.region, size))


def findings(model: Model, sample: Sample, run: Run) -> list[dict[str, Any]]:
    """Gives the label, confidence, box and any runs of what `detect` finds, in plain JSON values."""
    searched = detect(model, sample, run)
    return [
        _mark(each, len(searched.pixels))._asdict() | {"confidence": each.confidence}
        for each in searched.findings[:MAX_FINDINGS]
    ]


def proposed_marks(prediction: Prediction, sample: Sample) -> list[Mark] | None:
    """Gives a detector's findings as marks; `None` if some are rough, or too many to have been checked."""
    found, size = prediction.findings or (), upright_size(Path(str(sample.source)))
    if size is None or len(found) > MAX_FINDINGS or any(each.sized_by == "map" for each in found):
        return None
    return [_mark(each, size[1]) for each in found]


def box_layer(prediction: Prediction, sample: Sample) -> bytes:
    """Gives a transparent PNG with the boxes of the findings, to lay over the image's thumbnail."""
    size = upright_size(Path(str(sample.source))) or (1, 1)
    scale = THUMBNAIL_SIDE / max(size)
    image = Image.new("RGBA", (max(1, round(size[0] * scale)), max(1, round(size[1] * scale))))
    for each in (prediction.findings or ())[:MAX_FINDINGS]:
        for colour, width in (("black", 5), ("yellow", 3)):
            # The line lies outside the box, so that it hides no small defect.
            box = np.array(each.box) * scale + np.multiply([-1, -1, 1, 1], width + 1)
            ImageDraw.Draw(image).rectangle(box.tolist(), outline=colour, width=width)
    return png(image)


def _mark(finding: Finding, height: int) -> Mark:
    """A patch of a map only shows where to look, so its outline is no label."""
    box = Region(*map(int, finding.box))
    runs = encode(finding.mask if finding.sized_by == "mask" else None, box, height)
    return Mark(finding.label, box, runs or "")
