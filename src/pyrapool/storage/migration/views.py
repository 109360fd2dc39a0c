"""The part of the step from format 2 that makes views of its tiles and its overview."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pyrapool.methods.pretrained.inspection.gauge import READINGS, STEEPNESS
from pyrapool.methods.pretrained.inspection.routing import DESCRIPTOR_WIDTH

Record = dict[str, Any]


@dataclass(frozen=True)
class Tensors:
    """A file's `arrays`, looked up by the references to them that its records hold."""

    arrays: dict[str, np.ndarray]

    def __getitem__(self, reference: Record) -> np.ndarray:
        return self.arrays[reference["tensor"]]

    def add(self, array: np.ndarray) -> Record:
        """Keeps a new array, and returns the reference to it."""
        self.arrays[name := f"migrated/{len(self.arrays)}"] = array
        return {"tensor": name}


def with_views(model: Record, tensors: Tensors) -> None:
    """Changes the record of a `model` of the default method in place."""
    predictor = model["predictor"]
    if predictor["foreign"]:
        predictor["foreign"]["reference"] = _bank(predictor["foreign"]["reference"])
    detector, overview, resemblance = (predictor.pop(key) for key in ("detector", "overview", "resemblance"))
    worst, outliers = (predictor["exemplars"].pop(key) for key in ("worst", "outliers"))
    predictor["inspector"] = None
    if model["inspection"]:
        predictor["inspector"] = {
            "kind": "inspector",
            "products": [_product(model, detector, overview, tensors[worst], outliers, tensors)],
            "resemblance": resemblance and resemblance | {"views": 1, "offsets": None},
        }
        model["inspection"] = _inspection(model, tensors)


def _bank(bank: Record) -> Record:
    spares = bank.pop("substitutes")
    return bank | {"weights": [], "projection": None, "supports": None, "spares": spares}


def _view(detector: Record, cut: Record | None) -> Record:
    terms = {key: detector[key] for key in ("flaw_onset", "flaw_gain", "top_k")}
    terms |= {"kind": "view-terms", "discount": 0, "smoothing": 0, "power": 1, "fed_back": []}
    bank, direction = _bank(detector["bank"]), detector["flaw_direction"]
    return {"kind": "compared-view", "cut": cut, "bank": bank, "flaw_direction": direction, "terms": terms}


def _product(
    model: Record, detector: Record, overview: Record | None, worst: np.ndarray, aside: list, tensors: Tensors
) -> Record:
    """One product, a surface. The anomaly's scale goes into its gauge, and that takes no other reading."""
    views = [_view(detector, None), *([_view(overview["detector"], overview["tiling"])] if overview else [])]
    centre, deviation = model["inspection"]["fusion"].pop("anomaly")
    centres, gains, offsets = np.zeros((3, len(READINGS)), np.float32)
    centres[:2] = centre, centre - (overview["offset"] if overview else 0)
    gains[:2], offsets[2:] = 1 / deviation, 100 * STEEPNESS
    if model["drift"]:
        cutoffs = tensors[model["drift"]["cutoffs"]].copy()
        cutoffs[:, -1] = (cutoffs[:, -1] - centre) / deviation
        model["drift"]["cutoffs"] = tensors.add(cutoffs)
    rows = tensors[model["predictor"]["exemplars"]["rows"]][: len(worst)]
    remembered = {
        "rows": rows,
        "readings": np.full((len(rows), len(READINGS)), np.nan, np.float32),
        "worst": np.pad(worst.reshape(len(rows), len(views), -1, worst.shape[2]), [(0, 0)] * 3 + [(0, 1)]),
        "sets_rate": np.ones(len(rows), bool),
        "set_aside": np.isin(rows, aside),
    }
    intensity = model["predictor"]["encoder"]["intensity"]
    return {
        "kind": "product",
        "descriptors": tensors.add(np.zeros((0, DESCRIPTOR_WIDTH), np.float32)),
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
            "centres": tensors.add(centres),
            "gains": tensors.add(gains),
            "offsets": tensors.add(offsets),
        },
        "remembered": {"kind": "remembered", **{key: tensors.add(each) for key, each in remembered.items()}},
    }


def _inspection(model: Record, tensors: Tensors) -> Record:
    """Format 2 left its outliers out of the rate, so they weigh nothing in the threshold that it gave."""
    old = model["inspection"]
    evidence, objects, none = tensors[old["evidence"]], None, tensors.add(np.zeros((0, 8), np.float32))
    if old["finding_scores"]:
        objects = {
            "kind": "held-out-objects",
            "found": none,
            "marked": none,
            "near_misses": old["finding_scores"],
            "unexplained": tensors.add(np.full_like(evidence, np.nan)),
        }
    # The entry -1, of an image without class scores, picks the appended value.
    unknown = np.append(tensors[model["validation"]["ood_scores"]] > 0, False)[tensors[old["outcome_rows"]]]
    return {
        **{key: old[key] for key in ("kind", "fusion", "groups", "is_good")},
        "anomalies": old["evidence"],
        "rate_anomalies": tensors.add(np.where(tensors[old["is_outlier"]], np.nan, evidence)),
        "rate_groups": old["groups"],
        "set_aside": old["is_outlier"],
        "named": tensors.add(np.zeros_like(evidence)),
        "unknown": tensors.add(unknown),
        "objects": objects,
    }
