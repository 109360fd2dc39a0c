"""Brings the records of a format 2 file to format 3."""

import numpy as np

from pyrapool.storage.migration.views import Record, Tensors, with_views


def from_format_2(model: Record, tensors: Tensors) -> Record:
    """Returns the record `model`, given format 2's. Tensors that it has to compute are added to `tensors`."""
    _ledgers(model, tensors)
    model |= {"frames": [], "made": None, "parent": None}
    for rule in model["policy"]["rules"]:
        rule["max_size"] = None
    if model["detection"]:
        model["detection"]["largest"] = []
    if model["predictor"]["kind"] == "pretrained":
        # Format 2's tokens are in single precision unless it says otherwise, and so are those of an update.
        model["settings"] = {"int8": False, **model["settings"]}
        _pretrained(model["predictor"], tensors)
        with_views(model, tensors)
    return model


def _pretrained(predictor: Record, tensors: Tensors) -> None:
    predictor["tuned"] = None
    if predictor["locator"]:
        predictor["locator"]["learned_stem"] = False
    # Class maps that were learned under format 1 give no weight to a token's length.
    if (maps := predictor["head"]["instances"]) and maps["length_weights"] is None:
        maps["length_weights"] = tensors.add(np.zeros_like(tensors[maps["bias"]]))


def _ledgers(model: Record, tensors: Tensors) -> None:
    """Descriptions need the pixels, so the old images get none, and are known by their signatures alone."""
    for key in ("ledger", "unlabelled"):
        if ledger := model[key]:
            del ledger["spectra"], ledger["backgrounds"]
            count = len(tensors[ledger["fingerprints"]])
            blanks: dict[str, np.ndarray] = {
                "descriptions": np.zeros((count, 0), np.uint8),
                "originals": np.zeros(count, np.uint64),
                "appearances": np.full((count, 3), np.nan, np.float32),
            }
            ledger |= {name: tensors.add(blank) for name, blank in blanks.items() if not ledger.get(name)}
