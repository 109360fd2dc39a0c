"""Annotations as boolean masks."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from pyrapool.core.annotation import Annotation, MaskFile, Polygons, RunLengths
from pyrapool.core.errors import DataError
from pyrapool.core.sample import Region
from pyrapool.data.mask_files import decode_mask, light_pixels


def rasterise(annotation: Annotation, size: tuple[int, int]) -> np.ndarray:
    """Draws an annotation at its image's size.

    A polygon covers the pixels whose centres it holds, and a polyline is one pixel wide. An annotation
    with no shape covers its box or, if it has none, the whole image.

    Args:
        annotation: what to draw.
        size: the width and height of the upright image.

    Returns:
        A height x width boolean array.

    Raises:
        DataError: a mask file cannot be read, or is of another size.
    """
    shape = annotation.shape
    if isinstance(shape, MaskFile):
        return _from_file(shape, size)
    if isinstance(shape, np.ndarray):
        if shape.shape != size[::-1]:
            raise DataError(
                f"A mask of '{annotation.label}' has the shape {shape.shape}. Give its image's, {size[::-1]}."
            )
        return shape != 0
    mask = np.zeros(size[::-1], bool)
    if isinstance(shape, Polygons):
        for vertices in shape.vertices:
            _draw(mask, vertices, shape.closed)
    elif isinstance(shape, RunLengths):
        inside = _clipped(shape.frame, size)
        left, top = inside.xmin - shape.frame.xmin, inside.ymin - shape.frame.ymin
        inside.cut(mask)[:] = decode_runs(shape)[top : top + inside.height, left : left + inside.width]
    else:
        _clipped(annotation.region or Region(0, 0, *size), size).cut(mask)[:] = True
    return mask


def rasterise_in(annotation: Annotation, box: Region, size: tuple[int, int]) -> np.ndarray:
    """Draws only `box` where it can, so that many objects in a large image take no quadratic time."""
    shape, corner = annotation.shape, np.tile(box[:2], 2)
    if isinstance(shape, Polygons):
        shape = replace(shape, vertices=tuple(vertices - corner[:2] for vertices in shape.vertices))
    elif isinstance(shape, RunLengths):
        shape = replace(shape, frame=Region(*(shape.frame - corner).tolist()))
    elif shape is not None:
        return box.cut(rasterise(annotation, size)).copy()
    region = annotation.region and Region(*(annotation.region - corner).tolist())
    return rasterise(replace(annotation, region=region, shape=shape), (box.width, box.height))


def brightest_channel(pixels: np.ndarray) -> np.ndarray:
    """Gives one level for each pixel of a mask, which is 0 only where the mask is black."""
    return pixels if pixels.ndim == 2 else np.maximum.reduce(list(np.moveaxis(pixels, 2, 0)))


def _from_file(file: MaskFile, size: tuple[int, int]) -> np.ndarray:
    values = decode_mask(file.path)[0]
    if values.shape != size[::-1]:
        raise DataError(
            f"{file.path}: this mask is {values.shape[1]} x {values.shape[0]} pixels, but its image is "
            f"{size[0]} x {size[1]}. Save it at the image's size."
        )
    return light_pixels(values) if file.values is None else np.isin(values, file.values, kind="sort")


def _clipped(region: Region, size: tuple[int, int]) -> Region:
    return Region(*(min(max(value, 0), side) for value, side in zip(region, size * 2, strict=True)))


def encode_runs(mask: np.ndarray) -> list[int]:
    """Gives the run lengths of a boolean mask along its rows, background first."""
    changes = np.flatnonzero(np.diff(mask.ravel(), prepend=False))
    return np.diff(changes, prepend=0, append=mask.size).tolist()


def decode_runs(runs: RunLengths) -> np.ndarray:
    """Gives the boolean mask of the runs' own frame."""
    flat = np.repeat(np.arange(len(runs.counts)) % 2 == 1, runs.counts)
    return flat.reshape(runs.frame.height, runs.frame.width, order="F" if runs.by_column else "C")


def _fill(mask: np.ndarray, vertices: np.ndarray) -> bool:
    """Marks the pixels whose centres lie in a polygon, by the even-odd rule, and tells whether any do."""
    start, end = vertices - 0.5, np.roll(vertices, -1, axis=0) - 0.5
    # Each edge is taken downwards, so that one which is drawn there and back cancels exactly.
    is_down = start[:, 1:] < end[:, 1:]
    start, end = np.where(is_down, start, end), np.where(is_down, end, start)
    first, last = (np.ceil(points[:, 1]).clip(0, len(mask)).astype(int) for points in (start, end))
    edges = np.repeat(np.arange(len(start)), last - first)
    rows = first[edges] + np.arange(len(edges)) - np.searchsorted(edges, edges)
    (x, y), (dx, dy) = start[edges].T, (end - start)[edges].T
    columns = np.ceil(x + (rows - y) * dx / dy).clip(0, mask.shape[1]).astype(int)
    order = np.lexsort((columns, rows))
    spans = np.column_stack([rows[order][::2], columns[order].reshape(-1, 2)])
    for row, left, right in spans.tolist():
        mask[row, left:right] = True
    return bool((spans[:, 1] < spans[:, 2]).any())


def _draw(mask: np.ndarray, vertices: np.ndarray, closed: bool) -> None:
    if closed and _fill(mask, vertices):
        return
    # A polygon too thin to hold the centre of any pixel is drawn as a line too, so that it does not vanish.
    for start, end in pairwise([*vertices, vertices[-1]]):
        steps = min(int(np.abs(end - start).max()), 4 * max(mask.shape)) + 2
        x, y = np.floor(np.linspace(start, end, steps)).astype(int).T
        inside = (x >= 0) & (x < mask.shape[1]) & (y >= 0) & (y < mask.shape[0])
        mask[y[inside], x[inside]] = True
