"""A prediction and its findings as the columns that the commands and the service share."""

from collections.abc import Collection
from datetime import datetime
from math import isfinite
from typing import Any

from pyrapool.core.errors import DataError, first_line
from pyrapool.core.sample import Region, Sample
from pyrapool.data.video import Frame
from pyrapool.inference.findings import Finding
from pyrapool.inference.model import Model
from pyrapool.inference.prediction import Prediction

COMMON_COLUMNS = ("confidence", "unknown", "novelty", "error")
PIXEL_COLUMNS = ("area", "length", "width")
FINDING_COLUMNS = ("label", "confidence", *Region._fields, *PIXEL_COLUMNS)
MILLIMETRE_COLUMNS = ("area_mm2", "length_mm", "width_mm")


def columns(model: Model, samples: Collection[Sample], scores: bool) -> list[str]:
    """Names the columns of a table of `samples`. With `scores`, each class has one."""
    names = ["path", "labels" if model.multilabel else "label", *COMMON_COLUMNS, "review"]
    return [
        *names,
        *(("defect_score", "verdict", "reason") if model.gives_verdicts else ()),
        *(Region._fields if any(sample.region for sample in samples) else ()),
        *(["frame"] if any(isinstance(sample.source, Frame) for sample in samples) else ()),
        *(f"score:{name}" for name in model.classes if scores),
    ]


def cells(model: Model, sample: Sample, result: Prediction | DataError) -> dict[str, Any]:
    """A value for each column that has one."""
    row = {"path": str(sample), **(sample.region._asdict() if sample.region else {})}
    if isinstance(frame := sample.source, Frame):
        row |= {"path": frame.clip.name, "frame": frame.index}
    if isinstance(result, DataError):
        return row | {"error": str(result)} | unjudged_cells(model)
    return row | {
        "labels" if model.multilabel else "label": "|".join(result.labels),
        "confidence": result.confidence,
        "unknown": result.unknown,
        "novelty": result.novelty,
        "review": result.review,
        **{name: getattr(result, name) for name in ("defect_score", "verdict", "reason") if result.verdict},
        **{
            f"score:{name}": chance
            for name, chance in zip(model.classes, result.probabilities.tolist(), strict=True)
        },
    }


def unjudged_cells(model: Model) -> dict[str, Any]:
    """Returns the cells of an image of which there is no evidence at all: it goes to a person."""
    return {"review": True} | ({"verdict": "review", "reason": "unreadable"} if model.gives_verdicts else {})


def json_row(model: Model, sample: Sample, result: Prediction | DataError, scores: bool) -> dict[str, Any]:
    """Returns every column, as JSON values. One with no value, or with no finite one, is `None`.

    If findings were looked for, the key `findings` lists them.
    """
    found = cells(model, sample, result)
    row = {name: found.get(name) for name in columns(model, [sample], scores)}
    findings = None if isinstance(result, DataError) else result.findings
    if findings is not None or model.gives_verdicts:
        row["findings"] = None if findings is None else list(map(finding_cells, findings))
    return {name: None if isinstance(v, float) and not isfinite(v) else v for name, v in row.items()}


def finding_columns(model: Model) -> list[str]:
    """Names the columns that this model's findings have beside `FINDING_COLUMNS`."""
    scaled, ruled = model.policy.mm_per_pixel is not None, bool(model.policy.rules)
    return [
        *MILLIMETRE_COLUMNS * scaled,
        "sized_by",
        *["excused"] * ruled,
        *["zone"] * model.predictor.has_zones,
    ]


def finding_cells(finding: Finding) -> dict[str, Any]:
    """Returns a finding as JSON values, with six significant digits."""
    names = (*PIXEL_COLUMNS, *MILLIMETRE_COLUMNS * bool(finding.mm_per_pixel), "sized_by", "excused", "zone")
    row = {"label": finding.label, "confidence": finding.confidence, **finding.box._asdict()}
    row |= {name: getattr(finding, name) for name in names}
    return {name: float(f"{value:.6g}") if isinstance(value, float) else value for name, value in row.items()}


def failure(sample: object, error: Exception) -> DataError:
    """Words any error in the work on one image, for the commands that must go on to the next."""
    if isinstance(error, DataError):
        return DataError(str(error))  # The traceback of the first would keep the image in memory.
    return DataError(f"{sample}: could not be judged ({first_line(error)}).")


def timestamp() -> str:
    """Returns the local time in ISO 8601, with its offset from UTC."""
    return datetime.now().astimezone().isoformat(timespec="milliseconds")


def describe_sample(sample: Sample) -> str:
    return str(sample) + (" [{},{},{},{}]".format(*sample.region) if sample.region else "")
