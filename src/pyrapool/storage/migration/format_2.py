"""Brings the records of a format 2 file to format 3."""

from typing import Any

import numpy as np

from pyrapool.storage.migration.views import with_views


def from_format_2(model: dict[str, Any], tensors: dict[str, np.ndarray]) -> dict[str, Any]:
    """Returns the record `model`, given format 2's. Tensors that it has to compute are added to `tensors`."""
    _ledgers(model, tensors)
    _class_maps(model["predictor"], tensors)
    if locator := model["predictor"].get("locator"):
        locator["learned_stem"] = False
    with_views(model, tensors)
    if model["predictor"]["kind"] == "pretrained":
        model["predictor"]["tuned"] = None
    return model


def _class_maps(predictor: dict[str, Any], tensors: dict[str, np.ndarray]) -> None:
    """Those that were learned under format 1 give no weight to a token's length."""
    if (maps := predictor["head"].get("instances")) and maps["length_weights"] is None:
        tensors["length_weights"] = np.zeros_like(tensors[maps["bias"]["tensor"]])
        maps["length_weights"] = {"tensor": "length_weights"}


def _ledgers(model: dict[str, Any], tensors: dict[str, np.ndarray]) -> None:
    """Descriptions need the pixels, so the old images get none, and are known by their signatures alone."""
    for key in ("ledger", "unlabelled"):
        if ledger := model[key]:
            del ledger["spectra"], ledger["backgrounds"]
            count = len(tensors[ledger["fingerprints"]["tensor"]])
            blanks: dict[str, np.ndarray] = {
                "descriptions": np.zeros((count, 0), np.uint8),
                "originals": np.zeros(count, np.uint64),
                "appearances": np.full((count, 3), np.nan, np.float32),
            }
            for field, blank in blanks.items():
                if ledger.get(field) is None:
                    tensors[f"{key}.{field}"], ledger[field] = blank, {"tensor": f"{key}.{field}"}
