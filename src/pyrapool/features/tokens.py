"""A pretrained backbone's tokens as local descriptors, tile by tile."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from threading import Lock
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pyrapool.core.run import Run
from pyrapool.core.sample import Region
from pyrapool.core.threads import helper_thread
from pyrapool.features.backbone import Backbone, Taps
from pyrapool.features.tiling import Places, Plan, Tile, Tiling, locate_tokens
from pyrapool.nn.devices import (
    choose_device,
    has_fast_bfloat16,
    keep_freed_memory,
    one_torch_thread,
    round_weights,
)

REDUCED = (torch.float16, torch.bfloat16)

_networks: WeakKeyDictionary[Backbone, dict[tuple[object, ...], Taps]] = WeakKeyDictionary()
_building = Lock()


class TileTokens(NamedTuple):
    """What the backbone makes of one tile. Each token holds all tapped depths side by side, in C channels.

    Attributes:
        tokens: N x C, row by row.
        class_token: C, which describes the whole tile.
        colours: N x 3, the mean of each token's scaled pixels.
        places: where the tokens lie.
    """

    tokens: Tensor
    class_token: Tensor
    colours: Tensor
    places: Places


@dataclass(frozen=True, eq=False)
class TokenEncoder:
    """Turns an image into tiles of tokens, with a frozen backbone.

    Attributes:
        backbone: the weights. The network is built from them on first use.
        depths: the blocks or stages that are tapped, from 1.
        tiling: the scale and the tiles.
        intensity: the pixel values that become 0 and 1.
        bfloat16: trade a little precision for speed, on a CPU that computes in it natively.
        pixel_limit: scaled pixels are clipped to plus or minus this, which keeps the arithmetic finite.
            An image that far outside the learned range is flagged in any case.
        int8: run the backbone's linear layers in 8-bit integers, on every device. It overrides `bfloat16`.
    """

    backbone: Backbone
    depths: tuple[int, ...]
    tiling: Tiling
    intensity: tuple[float, float]
    bfloat16: bool = False
    pixel_limit: float = 8.0
    int8: bool = False

    def taps(self, device: torch.device, shards: int = 1, precision: torch.dtype = torch.float32) -> Taps:
        """Returns the backbone's network on `device`. Encoders of one backbone share it.

        With a `precision` of 16 bits, it runs only under `torch.autocast` to that type.
        """
        key = self.depths, self.int8, shards, device, precision if precision in REDUCED else None
        with _building:
            built = _networks.setdefault(self.backbone, {})
            if key not in built:
                keep_freed_memory()
                built[key] = self.backbone.build(self.depths, self.int8, shards).to(device)
                if precision in REDUCED:
                    round_weights(built[key], precision)
            return built[key]

    def widths(self) -> tuple[int, ...]:
        """Returns the number of channels of each depth."""
        blank = torch.zeros(1, 3, 2 * self.tiling.patch, 2 * self.tiling.patch)
        cpu = torch.device("cpu")
        precision = self._precision(cpu)
        with _computing(cpu, precision):
            return tuple(
                tokens.shape[1] for tokens in self.taps(cpu, self._shards(cpu, False), precision)(blank)
            )

    def plan(self, image: np.ndarray, region: Region, zoom: float = 1.0) -> Plan:
        """Plans the reading of a region of an H x W or H x W x 3 image. `zoom` multiplies the tokens."""
        return self.tiling.plan(torch.tensor(image.shape[:2]), torch.tensor(region), zoom)

    def tiles(self, image: np.ndarray, plan: Plan, run: Run, most: int | None = None) -> Iterator[TileTokens]:
        """Yields the tokens of all the plan's tiles in order, or of at most `most` that are evenly spread."""
        count = int(plan.tiles.prod())
        taken = min(count, most or count)
        # The threads share out the tiles or, if there is only one, the shards of the backbone's layers.
        helped = run.each > 1 and taken == 1

        def encode(number: int) -> TileTokens:
            run.check_cancelled()
            with one_torch_thread():
                tile = self.tiling.tile(plan, torch.tensor((2 * number + 1) * count // (2 * taken)))
                pixels = self.scaled(self._resized(image, tile))
                return self.located(self._cached_tokens(pixels, run, helped), pixels, plan, tile)

        mapped = Run(threads=run.each).map if min(run.each, taken) > 1 else map
        yield from mapped(encode, range(taken))

    def scaled(self, pixels: Tensor) -> Tensor:
        """Brings pixels to the backbone's scale of 0 to 1."""
        low, high = self.intensity
        return ((pixels - low) / (high - low)).clamp(-self.pixel_limit, self.pixel_limit)

    def located(self, tokens: Tensor, pixels: Tensor, plan: Plan, tile: Tile) -> TileTokens:
        """Gives places to the (1 + N) x C `tokens` of a tile's scaled 1 x channels x H x W `pixels`."""
        rows, columns = pixels.shape[2] // self.tiling.patch, pixels.shape[3] // self.tiling.patch
        colours = functional.avg_pool2d(pixels, self.tiling.patch).expand(-1, 3, -1, -1)[0].flatten(1).T
        return TileTokens(tokens[1:], tokens[0], colours, locate_tokens(plan, tile, rows, columns))

    def _resized(self, image: np.ndarray, tile: Tile) -> Tensor:
        (top, left), (bottom, right) = tile.start.tolist(), tile.stop.tolist()
        return resampled(image[top:bottom, left:right], ((tile.high - tile.low) * self.tiling.patch).tolist())

    def _cached_tokens(self, pixels: Tensor, run: Run, helped: bool) -> Tensor:
        """Rounded to half precision whether or not they are cached, so that the cache changes no result."""
        device = choose_device(run.device)
        precision = self._precision(device)
        key = sha256(self.backbone.digest + repr((self.depths, precision, pixels.shape)).encode())
        key.update(pixels.contiguous().numpy().data)
        stored = run.cache.fetch(key.hexdigest(), partial(self._compute, pixels, device, precision, helped))
        count = pixels.shape[2] * pixels.shape[3] // self.tiling.patch**2
        return torch.from_dlpack(np.frombuffer(stored, np.float16)).float().view(1 + count, -1)

    def _precision(self, device: torch.device) -> torch.dtype:
        if self.int8:
            return torch.int8
        if device.type == "cuda":
            return torch.float16
        return torch.bfloat16 if self.bfloat16 and has_fast_bfloat16() else torch.float32

    def _shards(self, device: torch.device, helped: bool) -> int:
        """How many parts the backbone's layers are cut into.

        The rounding of floating-point products may depend on it, so it does not follow the threads. Integer
        products are exact, and quicker in one piece.
        """
        return 2 if device.type == "cpu" and self.backbone.is_dinov2 and (helped or not self.int8) else 1

    def _compute(self, pixels: Tensor, device: torch.device, precision: torch.dtype, helped: bool) -> bytes:
        shards = self._shards(device, helped)
        taps, computing = self.taps(device, shards, precision), partial(_computing, device, precision)
        with computing(), helper_thread(computing(), helped and shards > 1) as mapper:
            tokens = taps(pixels.to(device).expand(-1, 3, -1, -1), mapper)
        return torch.cat(tokens, dim=1).half().cpu().numpy().tobytes()


def resampled(pixels: np.ndarray, size: Sequence[int], mode: str = "bicubic") -> Tensor:
    """Resizes H x W or H x W x channels pixels to 1 x channels x `size`, with antialiasing."""
    # Unlike `from_numpy`, this takes a read-only array, of which a copy could be huge.
    planes = torch.from_dlpack(np.ascontiguousarray(np.atleast_3d(pixels), np.float32))
    return functional.interpolate(planes[None].permute(0, 3, 1, 2), list(size), mode=mode, antialias=True)


@contextmanager
def _computing(device: torch.device, precision: torch.dtype) -> Iterator[None]:
    """The settings under which a thread runs the backbone."""
    reduced = precision in REDUCED
    autocast = torch.autocast(device.type, precision if reduced else None, reduced)
    with one_torch_thread(), torch.inference_mode(), autocast:
        yield
