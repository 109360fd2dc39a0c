"""A pretrained backbone's tokens as local descriptors, tile by tile."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pyrapool.core.run import Run
from pyrapool.core.sample import Region
from pyrapool.core.threads import one_torch_thread
from pyrapool.features.backbone import Backbone
from pyrapool.features.runtimes import Runtime, run_backbone, shared
from pyrapool.features.tiling import Places, Plan, Tile, Tiling, locate_tokens
from pyrapool.nn.devices import choose_device, has_fast_bfloat16

# An image is resized in bands of about this many values, so that its copy in double precision stays small.
BAND = 2**21


class TileTokens(NamedTuple):
    """What the backbone makes of one tile. Each token holds all tapped depths side by side, in C channels.

    Attributes:
        tokens: N x C, row by row.
        class_token: C, which describes the whole tile.
        colours: N x 3, the mean of each token's scaled pixels.
        places: where the tokens lie.
        shape: their rows and columns.
    """

    tokens: Tensor
    class_token: Tensor
    colours: Tensor
    places: Places
    shape: tuple[int, int]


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
        int8: run a DINOv2's linear layers in 8-bit integers. That is always on the CPU, so that no device
            moves the scores against their thresholds. It overrides `bfloat16`.
    """

    backbone: Backbone
    depths: tuple[int, ...]
    tiling: Tiling
    intensity: tuple[float, float]
    bfloat16: bool = False
    pixel_limit: float = 8.0
    int8: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "backbone", shared(self.backbone))

    def widths(self) -> tuple[int, ...]:
        """Returns the number of channels of each depth."""
        return self.backbone.widths(self.depths)

    def plan(self, image: np.ndarray, region: Region, zoom: float = 1.0) -> Plan:
        """Plans the reading of a region of an H x W or H x W x 3 image. `zoom` multiplies the tokens."""
        return self.tiling.plan(torch.tensor(image.shape[:2]), torch.tensor(region), zoom)

    def tiles(self, image: np.ndarray, plan: Plan, run: Run, most: int | None = None) -> Iterator[TileTokens]:
        """Yields the tokens of all the plan's tiles in order, or of at most `most` that are evenly spread."""
        count = int(plan.tiles.prod())
        taken = min(count, most or count)
        # The threads share out the tiles or, if there is only one, the work within the backbone.
        threads = run.each if taken == 1 else 1

        def encode(number: int) -> TileTokens:
            run.check_cancelled()
            with one_torch_thread():
                tile = self.tiling.tile(plan, torch.tensor((2 * number + 1) * count // (2 * taken)))
                pixels = self.scaled(self._resized(image, tile))
                return self.located(self.tokens(pixels, run, threads)[0], pixels, plan, tile)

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
        return TileTokens(
            tokens[1:], tokens[0], colours, locate_tokens(plan, tile, rows, columns), (rows, columns)
        )

    def _resized(self, image: np.ndarray, tile: Tile) -> Tensor:
        (top, left), (bottom, right) = tile.start.tolist(), tile.stop.tolist()
        return resampled(image[top:bottom, left:right], ((tile.high - tile.low) * self.tiling.patch).tolist())

    def tokens(self, pixels: Tensor, run: Run, threads: int = 1) -> Tensor:
        """Returns the B x (1 + N) x C tokens of scaled B x channels x H x W `pixels`, the class token first.

        They are rounded to half precision whether or not they are cached, so the cache changes no result.
        """

        def compute() -> bytes:
            tokens = run_backbone(self.backbone, self._runtime(run), pixels.expand(-1, 3, -1, -1), threads)
            return tokens.half().numpy().tobytes()

        stored = np.frombuffer(
            run.cache.fetch(self.cache_key(pixels.contiguous().numpy(), run), compute), np.float16
        )
        count = pixels.shape[2] * pixels.shape[3] // self.tiling.patch**2
        return torch.from_dlpack(stored).float().view(len(pixels), 1 + count, -1)

    def cache_key(self, values: np.ndarray, run: Run) -> str:
        """Returns the name under which what this backbone makes of contiguous `values` is cached."""
        key = sha256(self.backbone.digest + repr((self._runtime(run), torch.Size(values.shape))).encode())
        key.update(values.data)
        return key.hexdigest()

    def _runtime(self, run: Run) -> Runtime:
        if self.int8:
            return Runtime(self.depths, torch.device("cpu"), torch.int8)
        if (device := choose_device(run.device)).type == "cuda":
            return Runtime(self.depths, device, torch.float16)
        return Runtime(
            self.depths, device, torch.bfloat16 if self.bfloat16 and has_fast_bfloat16() else torch.float32
        )


def resampled(pixels: np.ndarray, size: Sequence[int], mode: str = "bicubic") -> Tensor:
    """Resizes H x W or H x W x channels pixels to 1 x channels x `size`, with antialiasing.

    The sums are in double precision, so the result does not depend on their order. An ONNX graph then gives
    its backbone the very same pixels, where in int8 a last digit would tip roundings in every layer.
    """

    def resized(planes: Tensor, height: int) -> Tensor:
        return functional.interpolate(planes, [height, size[1]], mode=mode, antialias=True)

    pixels, step = np.atleast_3d(pixels), 1 + BAND // pixels[0].size
    if list(size) == list(pixels.shape[:2]):
        return torch.from_numpy(pixels.transpose(2, 0, 1).astype(np.float32, order="C"))[None]
    bands = (pixels[top : top + step].transpose(2, 0, 1) for top in range(0, len(pixels), step))
    narrow = [resized(torch.from_numpy(band.astype(float, order="C"))[None], band.shape[1]) for band in bands]
    return resized(torch.cat(narrow, 2), size[0]).float()
