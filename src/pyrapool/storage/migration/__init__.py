"""Brings the records of an earlier format to today's, one format at a time."""

from typing import Any

import numpy as np

from pyrapool.storage.migration.format_1 import from_format_1
from pyrapool.storage.migration.format_2 import from_format_2
from pyrapool.storage.migration.views import Tensors


def migrated(tree: Any, tensors: dict[str, np.ndarray], version: int) -> dict[str, Any]:
    """Returns today's record `model`, given the tree of a file of that `version`. `tensors` may grow."""
    if version <= 1:
        tree = from_format_1(tree)
    if version <= 2:
        tree = from_format_2(tree, Tensors(tensors))
    return tree
