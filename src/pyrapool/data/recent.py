"""Keeps the last few large images decoded, so that many regions of one do not each cost a decode."""

from collections import OrderedDict
from pathlib import Path
from threading import Lock

from pyrapool.core.source import Decoded, Planes
from pyrapool.data.decoding import decode_file

SMALLEST_KEPT_BYTES = 4 * 2**20
BUDGET_BYTES = 512 * 2**20

_images: OrderedDict[tuple[object, ...], Decoded] = OrderedDict()
_bookkeeping = Lock()
# Threads that want the same file wait for one decode. Other files seldom share its lock.
_decoding = [Lock() for _ in range(251)]


def decode_shared(path: Path, planes: Planes) -> Decoded:
    """`decode_file`, with pixels that other callers may hold too."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return decode_file(path, planes)
    key = (path, planes, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    with _decoding[hash(path) % len(_decoding)]:
        with _bookkeeping:
            if key in _images:
                _images.move_to_end(key)
                return _images[key]
        image = decode_file(path, planes)
        if image.pixels.nbytes >= SMALLEST_KEPT_BYTES:
            _keep(key, image)
        return image


def _keep(key: tuple[object, ...], image: Decoded) -> None:
    """The newest image stays even if it alone is over the budget: it gains the most."""
    with _bookkeeping:
        _images[key] = image
        while len(_images) > 1 and sum(kept.pixels.nbytes for kept in _images.values()) > BUDGET_BYTES:
            _images.popitem(last=False)
