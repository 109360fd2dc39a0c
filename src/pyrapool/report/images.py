"""The images that a report embeds: each sample, its heat maps or findings, and perhaps a full-size detail."""

from base64 import b64encode
from io import BytesIO
from typing import Any

import numpy as np
from PIL import Image

from pyrapool.core.run import Run
from pyrapool.core.sample import Region, Sample
from pyrapool.data import load_sample
from pyrapool.inference.attribution import Explainer, Explanation, likeliest_defect
from pyrapool.inference.drawing import Mark, overlay, photograph, scaled_size
from pyrapool.inference.model import Model
from pyrapool.report.assessment import Assessment

# The photographs share this many pixels, which keeps a report to tens of megabytes.
PIXEL_BUDGET, MAX_SIDE = 64_000_000, 1280
MAP_SIDE, DETAIL_SIDE, OUTLINE_SIDE = 192, 256, 1000
# The height of a caption as a share of the longer side, such that it can be read on a thumbnail.
CAPTION_SHARE = 1 / 20
# A sample shows the evidence for at most this many classes.
CLASS_MAPS = 3


def embed_images(assessment: Assessment, rows: list[int], run: Run) -> dict[int, dict[str, Any]]:
    """Returns, for each of `rows`, the data URLs of its `photo`, its named `maps`, and any `detail`."""
    side = min(int((PIXEL_BUDGET / max(len(rows), 1)) ** 0.5), MAX_SIDE)
    drawn = run.map(lambda row: _draw(assessment, row, side, run), rows, "Drawing heat maps")
    return dict(zip(rows, drawn, strict=True))


def _draw(assessment: Assessment, row: int, side: int, run: Run) -> dict[str, Any]:
    if assessment.comparison:
        return _draw_findings(
            assessment.model, assessment.samples[row], assessment.comparison.layers(row), side
        )
    explainer = Explainer(assessment.model, assessment.samples[row], run, assessment.left_out(row))
    maps = [explainer.class_map(index) for index in _classes_to_show(assessment, row)]
    if anomaly := explainer.anomaly_map():
        # A missed defect leads with the evidence for its class, if the model has that class.
        escaped = assessment.decisions is not None and assessment.decisions.escaped[row]
        maps.insert(len(maps) if escaped else 0, anomaly)
    pixels, region, shades = maps[0].pixels, maps[0].region, assessment.model.intensity.shades
    is_shrunk = max(region.width, region.height) > side
    photo = photograph(pixels, region, shades, side if is_shrunk else None)
    shown = scaled_size(photo.size, MAP_SIDE / max(photo.size))
    return {
        "photo": _url(photo, "jpeg"),
        "maps": [[_name(each), _url(each.overlay(region, shown), "png")] for each in maps],
        "detail": _url(photograph(pixels, _round_peak(maps[0]), shades, None), "jpeg") if is_shrunk else None,
    }


def _draw_findings(model: Model, sample: Sample, layers: dict[str, list[Mark]], side: int) -> dict[str, Any]:
    pixels, region = load_sample(model.view(sample))
    size = region.width, region.height
    photo = photograph(pixels, region, model.intensity.shades, side if max(size) > side else None)
    shown = scaled_size(size, OUTLINE_SIDE / max(size))
    maps = [[name, _url(overlay(marks, size, shown, CAPTION_SHARE), "png")] for name, marks in layers.items()]
    return {"photo": _url(photo, "jpeg"), "maps": maps, "detail": None}


def _classes_to_show(assessment: Assessment, row: int) -> list[int]:
    """Returns the classes that were found, and then those that were missed; never that of good parts."""
    model, signs = assessment.model, assessment.targets.signs[row]
    involved = [*np.flatnonzero(assessment.found[row]).tolist(), *np.flatnonzero(signs > 0).tolist()]
    classes = [index for index in dict.fromkeys(involved) if index != model.good][:CLASS_MAPS]
    return classes if classes or model.inspects else [likeliest_defect(model, assessment.logits[row])]


def _name(evidence: Explanation) -> str:
    if evidence.is_blank:
        return "No anomaly shows" if evidence.label is None else f"No evidence for {evidence.label}"
    return "Anomaly map" if evidence.label is None else f"Evidence for {evidence.label}"


def _round_peak(evidence: Explanation) -> Region:
    """Returns the square of `DETAIL_SIDE` about the peak, moved or cut to lie inside the region."""
    first, last = np.array(evidence.region[:2]), np.array(evidence.region[2:])
    start = np.maximum(np.minimum(np.subtract(evidence.peak, DETAIL_SIDE // 2), last - DETAIL_SIDE), first)
    return Region(*start.tolist(), *np.minimum(start + DETAIL_SIDE, last).tolist())


def _url(image: Image.Image, kind: str) -> str:
    image.save(content := BytesIO(), kind, quality=85)
    return f"data:image/{kind};base64,{b64encode(content.getvalue()).decode()}"
