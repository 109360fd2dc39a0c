"""The part of the step from format 2 that makes views of its tiles and its overview."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pyrapool.methods.pretrained.inspection.gauge import READINGS, STEEPNESS
from pyrapool.methods.pretrained.inspection.routing import DESCRIPTOR_WIDTH

Record = dict[str, Any]


def with_views(model: Record, tensors: dict[str, np.ndarray]) -> None:
    """Changes the record `model` in place. Tensors that it has to compute are added to `tensors`."""

    def stored(array: np.ndarray) -> Record:
        tensors[name := f"migrated/{len(tensors)}"] = array
        return {"tensor": name}

    def read(reference: Record) -> np.ndarray:
        return tensors[reference["tensor"]]

    model |= {"frames": [], "made": None, "parent": None}
    for rule in model["policy"]["rules"]:
        rule["max_size"] = None
    if model["detection"]:
        model["detection"]["largest"] = []
    if (predictor := model["predictor"])["kind"] != "pretrained":
        return
    # That format's tokens are in single precision unless it says otherwise, and so are those of an update.
    model["settings"] = {"int8": False, **model["settings"]}
    if predictor["foreign"]:
        predictor["foreign"]["reference"] = _bank(predictor["foreign"]["reference"])
    detector, overview, resemblance = (predictor.pop(key) for key in ("detector", "overview", "resemblance"))
    worst, outliers = (predictor["exemplars"].pop(key) for key in ("worst", "outliers"))
    predictor["inspector"] = None
    if model["inspection"]:
        predictor["inspector"] = _inspector(
            model, detector, overview, resemblance, worst, outliers, stored, read
        )
        model["inspection"] = _inspection(model, stored, read)


def _bank(bank: Record) -> Record:
    spares = bank.pop("substitutes")
    return bank | {"weights": [], "projection": None, "supports": None, "spares": spares}


def _view(detector: Record, cut: Record | None) -> Record:
    terms = {key: detector[key] for key in ("flaw_onset", "flaw_gain", "top_k")}
    terms |= {"kind": "view-terms", "discount": 0, "smoothing": 0, "power": 1, "fed_back": []}
    bank, direction = _bank(detector["bank"]), detector["flaw_direction"]
    return {"kind": "compared-view", "cut": cut, "bank": bank, "flaw_direction": direction, "terms": terms}


def _inspector(
    model: Record,
    detector: Record,
    overview: Record | None,
    resemblance: Record | None,
    worst: Record,
    outliers: list[int],
    stored: Callable[[np.ndarray], Record],
    read: Callable[[Record], np.ndarray],
) -> Record:
    """One product, a surface. The anomaly's scale goes into its gauge, and that takes no other reading."""
    views = [_view(detector, None), *([_view(overview["detector"], overview["tiling"])] if overview else [])]
    centre, deviation = model["inspection"]["fusion"].pop("anomaly")
    centres, gains, offsets = np.zeros((3, len(READINGS)), np.float32)
    centres[:2] = centre, centre - (overview["offset"] if overview else 0)
    gains[:2], offsets[2:] = 1 / deviation, 100 * STEEPNESS
    if model["drift"]:
        cutoffs = read(model["drift"]["cutoffs"]).copy()
        cutoffs[:, -1] = (cutoffs[:, -1] - centre) / deviation
        model["drift"]["cutoffs"] = stored(cutoffs)
    tokens = read(worst)
    rows = read(model["predictor"]["exemplars"]["rows"])[: len(tokens)]
    remembered = {
        "rows": rows,
        "readings": np.full((len(rows), len(READINGS)), np.nan, np.float32),
        "worst": np.pad(tokens.reshape(len(rows), len(views), -1, tokens.shape[2]), [(0, 0)] * 3 + [(0, 1)]),
        "sets_rate": np.ones(len(rows), bool),
        "set_aside": np.isin(rows, outliers),
    }
    intensity = model["predictor"]["encoder"]["intensity"]
    product = {
        "kind": "product",
        "descriptors": stored(np.zeros((0, DESCRIPTOR_WIDTH), np.float32)),
        "registration": {
            "kind": "registration",
            "finder": None,
            "tiling": None,
            "intensity": intensity,
            "zones": None,
        },
        "views": views,
        "references": None,
        "gauge": {
            "kind": "gauge",
            "centres": stored(centres),
            "gains": stored(gains),
            "offsets": stored(offsets),
        },
        "remembered": {"kind": "remembered", **{key: stored(array) for key, array in remembered.items()}},
    }
    return {
        "kind": "inspector",
        "products": [product],
        "resemblance": resemblance and resemblance | {"views": 1, "offsets": None},
    }


def _inspection(
    model: Record, stored: Callable[[np.ndarray], Record], read: Callable[[Record], np.ndarray]
) -> Record:
    """Format 2 left its outliers out of the rate, so they weigh nothing in the threshold that it gave."""
    old = model["inspection"]
    evidence, objects, none = read(old["evidence"]), None, stored(np.zeros((0, 8), np.float32))
    if old["finding_scores"]:
        objects = {
            "kind": "held-out-objects",
            "found": none,
            "marked": none,
            "near_misses": old["finding_scores"],
        }
        objects["unexplained"] = stored(np.full_like(evidence, np.nan))
    # The entry -1, of an image without class scores, picks the appended value.
    unknown = np.append(read(model["validation"]["ood_scores"]) > 0, False)[read(old["outcome_rows"])]
    return {
        **{key: old[key] for key in ("kind", "fusion", "groups", "is_good")},
        "anomalies": old["evidence"],
        "rate_anomalies": stored(np.where(read(old["is_outlier"]), np.nan, evidence)),
        "rate_groups": old["groups"],
        "set_aside": old["is_outlier"],
        "named": stored(np.zeros_like(evidence)),
        "unknown": stored(unknown),
        "objects": objects,
    }
