"""Brings the records of a format 2 file to format 3."""

from typing import Any

import numpy as np


def from_format_2(model: dict[str, Any], tensors: dict[str, np.ndarray]) -> dict[str, Any]:
    """Returns the record `model`, given format 2's. Tensors that it has to compute are added to `tensors`."""
    return model
