"""Annotations as boolean masks."""

from itertools import pairwise
from pathlib import Path

import numpy as np

from pyrapool.core.annotation import Annotation, MaskFile, Polygons, RunLengths
from pyrapool.core.errors import DataError
from pyrapool.core.sample import Region
from pyrapool.data.decoding import decode_file

# A mask that is darker than this everywhere holds the numbers of objects, as VisA's do, not shades.
BRIGHTEST_INDEX = 0.25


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
        return _from_file(shape.path, size)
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
        inside.cut(mask)[:] = _decoded(shape)[top : top + inside.height, left : left + inside.width]
    else:
        _clipped(annotation.region or Region(0, 0, *size), size).cut(mask)[:] = True
    return mask


def brightest_channel(pixels: np.ndarray) -> np.ndarray:
    """Gives one level for each pixel of a mask, which is 0 only where the mask is black."""
    return pixels if pixels.ndim == 2 else np.maximum.reduce(list(np.moveaxis(pixels, 2, 0)))


def _from_file(path: Path, size: tuple[int, int]) -> np.ndarray:
    try:
        levels = brightest_channel(decode_file(path).pixels)
    except DataError as error:
        raise DataError(f"{path}: {error}") from None
    if levels.shape != size[::-1]:
        raise DataError(
            f"{path}: this mask is {levels.shape[1]} x {levels.shape[0]} pixels, but its image is "
            f"{size[0]} x {size[1]}. Save it at the image's size."
        )
    top = float(levels.max())
    return levels > (0 if top < BRIGHTEST_INDEX else min(top, 1) / 2)


def _clipped(region: Region, size: tuple[int, int]) -> Region:
    return Region(*(min(max(value, 0), side) for value, side in zip(region, size * 2, strict=True)))


def _decoded(runs: RunLengths) -> np.ndarray:
    flat = np.repeat(np.arange(len(runs.counts)) % 2 == 1, runs.counts)
    return flat.reshape(runs.frame.height, runs.frame.width, order="F" if runs.by_column else "C")


def _draw(mask: np.ndarray, vertices: np.ndarray, closed: bool) -> None:
    from skimage.draw import polygon

    if closed:
        rows, columns = polygon(vertices[:, 1] - 0.5, vertices[:, 0] - 0.5, mask.shape)
        mask[rows, columns] = True
        if len(rows):
            return
    # A polygon too thin to hold the centre of any pixel is drawn as a line too, so that it does not vanish.
    for start, end in pairwise([*vertices, vertices[-1]]):
        steps = min(int(np.abs(end - start).max()), 4 * max(mask.shape)) + 2
        x, y = np.floor(np.linspace(start, end, steps)).astype(int).T
        inside = (x >= 0) & (x < mask.shape[1]) & (y >= 0) & (y < mask.shape[0])
        mask[y[inside], x[inside]] = True
