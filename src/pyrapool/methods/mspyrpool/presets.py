"""The paper's networks, with a recipe under which all their layers learn.

Under the paper's one rate of SGD, the first filters are wrecked before the dictionaries have moved at all.
So the presets depart from it in these ways. docs/network.md gives the settings for its own recipe.

- They train with Muon under one cycle, in batches, and but for Caltech with label smoothing. Each layer moves
  in proportion to its own weights. A longer vector, or more classes, needs a lower learning rate.
- Filters and words start from clustered patches. The paper gives no initialisation.
- The pooled vector's leading principal axes are evened out while training: see `Learner`.
- The size of the MNIST dictionary, and the standardising of Caltech's images, are this project's choices.
"""

from typing import Any

_PAPER: dict[str, Any] = {
    "activation": "tanh",
    "normalise": False,
    "strongest": True,
    "root_grids": None,
    "colour": False,
    "min_side": 1,
    "margin": 0,
    "relative_steps": True,
    "whitened_axes": 32,
    "weight_decay": 0,
    "epochs": 30,
    "batch": 16,
    "balance": False,
    "validation": False,
    "shift": 0,
    "zoom": 0,
}

_TWO_LAYERS = _PAPER | {
    "maps": (20, 20),
    "filters": (11, 9),
    "strides": (1, 1),
    "taps": ("conv1", "conv2"),
    "words": 100,
    "coding": "tanh",
    "grids": (1, 2, 4),
    "later_grids": (1, 2, 3),
}

PRESETS = {
    "mnist": _PAPER
    | {
        "maps": 100,
        "filters": 5,
        "strides": 1,
        "subsampling": 2,
        "taps": ("conv1", "pool1"),
        "words": 64,
        "coding": "linear",
        "grids": (1, 2, 4, 8),
        "later_grids": (1, 2, 4),
        "batch": 32,
        "learning_rate": 0.002,
        "feature_rate": 4,
    },
    "curet": _TWO_LAYERS | {"subsampling": (5, 1), "standardise": "picture", "batch": 8},
    "caltech101": _PAPER
    | {
        "maps": 100,
        "filters": 16,
        "strides": 1,
        "subsampling": 5,
        "taps": ("pool1",),
        "words": 1024,
        "coding": "linear",
        "grids": (1, 2, 4),
        "standardise": "picture",
        "even_levels": False,
        "learning_rate": 0.0005,
        "feature_rate": 2,
        "smoothing": 0,
    },
    "steel": _TWO_LAYERS | {"subsampling": (2, 1), "min_side": 100, "max_side": 500},
}
