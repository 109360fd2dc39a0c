"""Where a trained model sees something in one image: its heat maps and its findings."""

from typing import Any

from PIL import Image

from pyrapool.core.run import Run
from pyrapool.core.sample import Sample
from pyrapool.inference.attribution import Explainer, check_class
from pyrapool.inference.detecting import detect
from pyrapool.inference.drawing import png
from pyrapool.inference.model import Model

MAP_SIDE = 768
# Only the most confident findings are offered, since each is to be checked by eye.
MAX_FINDINGS = 200


def heat_map(model: Model, sample: Sample, run: Run, label: str | None) -> bytes:
    """Gives a transparent PNG of the evidence for the class `label`, or else of any anomaly map."""
    check_class(model, label)
    explainer = Explainer(model, sample, run)
    found = explainer.anomaly_map() if label is None else explainer.class_map(model.classes.index(label))
    if found is None:
        return png(Image.new("RGBA", (1, 1)))
    scale = MAP_SIDE / max(found.region.width, found.region.height)
    size = max(1, round(found.region.width * scale)), max(1, round(found.region.height * scale))
    return png(found.overlay(found.region, size))


def findings(model: Model, sample: Sample, run: Run) -> list[dict[str, Any]]:
    """Gives the label, confidence and box of what `detect` finds, in plain JSON values."""
    return [
        {"label": each.label, "confidence": each.confidence, "box": list(map(int, each.box))}
        for each in detect(model, sample, run).findings[:MAX_FINDINGS]
    ]
