"""Brings the records of a format 1 file to format 2."""

from typing import Any

import numpy as np

# The constants of format 1's code, which its files do not hold.
_TILING = {"whole_tokens": 1152, "whole_side": 52, "tile_side": 24, "overlap": 1, "thin_side": 1024}
_POOLING = {"focus": 1.5, "rarest": 12, "root_steps": 7}


def from_format_1(tree: Any) -> dict[str, Any]:
    """Returns the record `model`, given format 1's tree of parts. Tensors keep their names."""
    model = _plain(tree)
    pipeline, remembered = model.pop("pipeline"), model.pop("remembered")
    if pipeline["head"]["kind"] == "mixed-head":
        pipeline = _pretrained(pipeline, remembered)
    elif framing := pipeline["encoder"].get("framing"):
        framing["each_image"] = framing.pop("each_picture")
    model["predictor"] = pipeline
    model["view"] = dict(zip(("channels", "projection"), model.pop("planes"), strict=True))
    model["view"] |= {"kind": "view", "hidden_bits": None, "hidden_width": 0}
    model["policy"] |= {"false_rejects": 0.05, "missed_defects": None, "mm_per_pixel": None, "rules": []}
    model["intensity"] = model.pop("brightness") | {"kind": "intensity-range", "flattest": 0.0}
    model["calibration"]["inverse_temperature"] = model["calibration"].pop("scale")
    model["validation"]["ood_scores"] = model["validation"].pop("strangeness")
    model["calibration"]["distrusted"], model["validation"]["own_threshold"] = [0.01, 1.0], 100
    model["ledger"] |= dict.fromkeys(("originals", "spectra", "backgrounds", "appearances"))
    return model | {
        "needs_region": False,
        "image_size": None,
        "unlabelled": None,
        "drift": None,
        "inspection": None,
        "detection": None,
    }


def _plain(node: Any) -> Any:
    """Format 1 has {"array": NAME}, {"items": {...}} for a mapping, and {"part": KIND, "items": {...}}."""
    if isinstance(node, list):
        return [_plain(item) for item in node]
    if not isinstance(node, dict):
        return node
    if "array" in node:
        return {"tensor": node["array"]}
    items = {key: _plain(item) for key, item in node["items"].items()}
    return {"kind": node["part"], **items} if "part" in node else items


def _pretrained(pipeline: dict[str, Any], remembered: Any) -> dict[str, Any]:
    encoder, (pooler,), head = pipeline["encoder"], pipeline["poolers"], pipeline["head"]
    tiling, memory, words = encoder["tiling"], head["memory"], pooler["words"]
    return {
        "kind": "pretrained",
        **dict.fromkeys(("detector", "overview", "resemblance", "foreign", "locator")),
        "encoder": _some(encoder, "kind", "backbone", "depths", "intensity", "bfloat16")
        | {
            "pixel_limit": 8.0,
            "int8": False,
            "tiling": _some(tiling, "kind", "patch", min_tokens="least", max_tokens="most")
            | {"context": [16, 64] if tiling["context"] else [0, 0], "magnification": 1.0, **_TILING},
        },
        "pooling": _some(pooler, "names", "candidates", "grid")
        | {
            "kind": "token-pooling",
            "whitening": {"kind": "whitening", **_some(pooler, "middle", "last", mean="centre")},
            **_POOLING,
        },
        "head": _some(head, "weights", "bias")
        | {
            "kind": "class-head",
            "normaliser": _some(head["scaling"], "mean", "deviation")
            | {
                "kind": "block-normaliser",
                "widths": np.diff([0, *head["scaling"]["ends"]]).tolist(),
                "min_length": 1e-3,
            },
            "mix": _some(head, regression_gain="gain", instance_gain="supervised")
            | {
                "kind": "mix",
                "kernels": list(head["mix"].values()),
                "ridge": head["chosen"]["ridge"],
                "views": list(range(1, len(memory["zooms"]) + 1)),
                "prediction_views": [],
            },
            "instances": words and words | {"kind": "multiple-instance", "top_k": 12, "length_weights": None},
            "refit": None,
            "usual_distance": 2.0,
        },
        "exemplars": {
            "kind": "exemplars",
            "rows": remembered,
            "worst": None,
            "quantiles": None,
            "unlabelled": None,
            "outliers": [],
            "views": [
                {"kind": "extra-view", "mirrored": True, "angle": 0.0, "zoom": zoom, "context": None}
                for zoom in memory["zooms"]
            ],
            **_some(memory, "vectors", "candidates"),
        },
    }


def _some(record: dict[str, Any], *kept: str, **renamed: str) -> dict[str, Any]:
    return {key: record[key] for key in kept} | {new: record[old] for new, old in renamed.items()}
