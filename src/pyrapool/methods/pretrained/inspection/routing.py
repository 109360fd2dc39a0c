"""Tells the products of one model apart by their colours and their texture, before the backbone runs."""

from typing import Any

import numpy as np
import torch
from scipy.cluster.hierarchy import linkage, to_tree
from scipy.spatial.distance import cdist
from torch import Tensor

from pyrapool.methods.pretrained.inspection.geometry import lattice
from pyrapool.methods.pretrained.inspection.pose import DARK

# An image is described at a lattice of this many pixels a side.
SIDE = 64
# A product takes this many separate good parts. Two products are this many times as far apart as any image
# is from the next of its own, and at least the last number.
LEAST_PARTS, GAP, LEAST_DISTANCE = 3, 2.0, 0.12
HUES = 0.25 * lattice(11, 11)
CONTRASTS = torch.arange(-5.5, 0.1, 0.5)[:, None]
DESCRIPTOR_WIDTH = len(HUES) + len(CONTRASTS)


def describe(image: Tensor, intensity: tuple[float, float]) -> Tensor:
    """Returns the roots of two soft histograms of an H x W x channels image: of hue, and of local contrast.

    Their Euclidean distance is Hellinger's. Neither depends on the exposure, or on where things are.
    """
    rows, columns = ((2 * torch.arange(SIDE) + 1) * length // (2 * SIDE) for length in image.shape[:2])
    pixels = (image[rows[:, None], columns] - intensity[0]) / (intensity[1] - intensity[0])
    logs = (pixels.clamp(min=0) + 3 * DARK).log().expand(-1, -1, 3)
    grey = logs.mean(2)
    hues = (logs[..., ::2] - logs[..., 1:2]).flatten(0, 1).clamp(-1.25, 1.25)
    contrasts = ((grey[1:, 1:] - grey[1:, :-1]).abs() + (grey[1:, 1:] - grey[:-1, 1:]).abs() + 0.004).log()

    def histogram(values: Tensor, bins: Tensor, width: float) -> Tensor:
        shares = ((2 * values @ bins.T - bins.square().sum(1)) / width**2).softmax(1)
        return shares.mean(0).sqrt()

    return torch.cat([histogram(hues, HUES, 0.15), histogram(contrasts.reshape(-1, 1), CONTRASTS, 0.5) / 2])


def find_products(descriptors: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Returns a product's number for each of N descriptors, by single linkage: only a wide gap parts two."""
    if len(descriptors) < 2 * LEAST_PARTS:
        return np.zeros(len(descriptors), int)
    clusters: list[Any] = []
    nodes = to_tree(linkage(descriptors, "single"), rd=True)[1]
    for parent in nodes[len(descriptors) :]:  # From the tightest on.
        for node in (parent.left, parent.right):
            rows = node.pre_order()
            apart = (
                parent.dist > max(GAP * node.dist, LEAST_DISTANCE) and len(set(groups[rows])) >= LEAST_PARTS
            )
            if apart and not any(set(rows) & set(other) for other in clusters):
                clusters.append(rows)
    # What is left is one more product if it can be, however varied, and otherwise joins the nearest.
    rest = np.setdiff1d(range(len(descriptors)), [row for rows in clusters for row in rows])
    clusters += [rest] * (len(set(groups[rest])) >= LEAST_PARTS or not clusters)
    return np.argmin([cdist(descriptors, descriptors[rows]).min(axis=1) for rows in clusters], axis=0)
