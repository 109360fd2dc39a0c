"""The length of a shape that is given as a boolean mask, in Euclidean pixels at any angle."""

import numpy as np
from scipy.ndimage import label
from scipy.sparse import coo_array
from scipy.sparse.csgraph import dijkstra

from pyrapool.core.detection import mean_width

# Steps between pixels overstate a slanted line by up to 8%, so a path is measured in chords of this many.
CHORD = 6
# Thinning takes a pass over the whole mask for each pixel of thickness. So a mask is first reduced until it
# is about this thick, and has at most this many pixels.
THICKNESS, MAX_PIXELS = 4, 4_000_000
# A shape that fills this share of its rectangle has no bend to follow, and its skeleton strays into corners.
SOLID = 0.7
# Unit vectors at every second degree of a half turn. Those 45 places apart are perpendicular.
_DIRECTIONS = np.stack([np.cos(np.radians(np.arange(0, 180, 2))), np.sin(np.radians(np.arange(0, 180, 2)))])


def shape_length(mask: np.ndarray) -> float:
    """Returns the length of the longest route along a shape's skeleton, from edge to edge.

    A shape in several pieces has the sum of theirs. No shape is shorter than the smallest rectangle round
    it. One that nearly fills it, such as a disc or a bar, has that rectangle's length.

    Args:
        mask: H x W booleans, of which at least one is true.
    """
    from skimage.morphology import skeletonize

    area, (short, long) = np.count_nonzero(mask), _rectangle_sides(mask)
    if area >= SOLID * short * long:
        return long
    factor = max(int(mean_width(mask) / THICKNESS), int(np.ceil((mask.size / MAX_PIXELS) ** 0.5)))
    path = factor * _longest_paths(skeletonize(reduced(mask, factor)))
    # A skeleton stops half a width short of each end: length = path + width, and area = length x width.
    return max(float(path + np.sqrt(path**2 + 4 * area)) / 2, long)


def reduced(mask: np.ndarray, factor: int) -> np.ndarray:
    """Returns which blocks of `factor` x `factor` pixels of a boolean mask hold a true one."""
    for axis in (0, 1) if factor > 1 else ():
        mask = np.logical_or.reduceat(mask, np.arange(0, mask.shape[axis], factor), axis)
    return mask


def _longest_paths(skeleton: np.ndarray) -> float:
    """Sums, over the connected pieces, the longest of the shortest paths between two of their pixels."""
    points = np.argwhere(skeleton)
    if len(points) < 2:
        return 0.0
    numbers = np.full(np.add(skeleton.shape, 2), -1, np.int32)
    numbers[1:-1, 1:-1][skeleton] = np.arange(len(points))
    steps = np.array([(0, 1), (1, -1), (1, 0), (1, 1)])
    neighbours = numbers[tuple((points[:, None] + 1 + steps).T)]
    step, first = np.nonzero(neighbours >= 0)
    graph = coo_array(
        (np.hypot(*steps.T)[step], (first.astype(np.int32), neighbours[step, first])), (len(points),) * 2
    ).tocsr()
    pieces = label(skeleton, np.ones((3, 3)))[0][skeleton]
    lasts = np.cumsum(np.bincount(pieces)[1:]) - 1

    # The pixel furthest from any other is one end of a tree's longest path; that furthest from it, the other.
    ends = np.argsort(pieces)[lasts]
    for _ in range(2):
        distances, previous, _ = dijkstra(graph, False, ends, return_predecessors=True, min_only=True)
        ends = np.lexsort((distances, pieces))[lasts]
    total = 0.0
    for end in ends:
        path = [end]
        while previous[path[-1]] >= 0:
            path.append(previous[path[-1]])
        corners = np.linspace(0, len(path) - 1, 2 + len(path) // CHORD).round().astype(int)
        total += np.hypot(*np.diff(points[path][corners], axis=0).T).sum()
    return float(total)


def _rectangle_sides(mask: np.ndarray) -> list[float]:
    """The shorter and the longer side of the rectangle of least area, at any angle, that holds the shape."""
    rows = np.flatnonzero(mask.any(axis=1))
    columns = mask.argmax(axis=1)[rows], mask.shape[1] - 1 - mask[:, ::-1].argmax(axis=1)[rows]
    outline = np.column_stack([np.concatenate(columns), np.tile(rows, 2)])
    sides = (np.ptp(outline @ _DIRECTIONS, axis=0) + 1).reshape(2, -1)
    return sorted(sides[:, sides.prod(axis=0).argmin()].tolist())
