"""The multi-scale pyramidal pooling network of Masci, Meier, Fricout and Schmidhuber (2012)."""

from functools import partial, reduce

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from pyrapool.core.cells import Grid
from pyrapool.nn.description import Description, Tap
from pyrapool.nn.dictionary import DictionaryPyramid, MLPDict, PyramidPartials
from pyrapool.nn.kernel import CellEdges, is_traced, map_sizes
from pyrapool.nn.pyramid import PyramidPooling
from pyrapool.nn.trunk import TileWindow, Trunk


def build_tap(description: Description, tap: Tap) -> DictionaryPyramid:
    """Builds the dictionary and pyramids of one of the description's taps."""
    channels = description.depths()[tap.at].channels
    dictionary = MLPDict(channels, tap.words, tap.activation, tap.strongest) if tap.words else None
    return DictionaryPyramid(dictionary, *(PyramidPooling(p.grids, p.mode) for p in tap.poolings))


class MSPyrPool(nn.Module):
    """Convolutions, a dictionary and pyramids at each tap, and one linear layer over all their vectors.

    Args:
        description: the layers and taps.
        classes: the number of scores.
        tile: images of more than `tile` x `tile` pixels are worked through in tiles, each computed again
            in the backward pass, so that memory stays bounded. The result is the same.

    Shape:
        - images: B x channels x H x W, each at least `description.deepest.field` a side.
        - sizes: optional, B x 2, as `pad_batch` gives them.
        - output: B x classes, logits. An image's output and gradient do not depend on its batch mates.

    Compiled or exported, it runs as plain operations, without fusing or tiling, and so takes more memory.

    Example:
        >>> description = Description((Layer(20, 11, subsampling=2),), (Tap("pool1", words=100),))
        >>> network = MSPyrPool(description, classes=6).eval()
        >>> inputs = pad_batch([torch.randn(1, 100, 140), torch.randn(1, 230, 64)])
        >>> any_size = torch.export.Dim.DYNAMIC
        >>> shapes = ({0: any_size, 2: any_size, 3: any_size}, {0: any_size})
        >>> torch.onnx.export(network, inputs, "network.onnx", dynamic_shapes=shapes, dynamo=True)
    """

    def __init__(self, description: Description, classes: int, tile: int = 768) -> None:
        super().__init__()
        self.description = description
        self.tile = tile
        self.trunk = Trunk(description)
        self.taps = tuple(build_tap(description, tap) for tap in description.taps)
        for name, tap in zip(self.trunk.depths, self.taps, strict=True):
            self.add_module(name, tap)
        self.head = nn.Linear(sum(map(description.features, description.taps)), classes)

    def forward(self, images: Tensor, sizes: Tensor | None = None) -> Tensor:
        return self.head(self.pooled(images, sizes))

    def pooled(self, images: Tensor, sizes: Tensor | None = None) -> Tensor:
        """Computes the B x features vectors that the head reads, one tap after another."""
        sizes = map_sizes(images, sizes)
        if not is_traced():
            if sizes.min() < (field := self.trunk.deepest.field):
                raise ValueError(f"This network needs images of at least {field} x {field}: pad them.")
            if images.shape[2] * images.shape[3] > self.tile**2:
                return self._pooled_by_tiles(images, sizes)
        maps = self.trunk(images)
        taps = zip(self.trunk.depths.items(), self.taps, strict=True)
        return torch.cat([tap(maps[name], depth.length(sizes)) for (name, depth), tap in taps], dim=1)

    def _pooled_by_tiles(self, images: Tensor, sizes: Tensor) -> Tensor:
        height, width = images.shape[2:]
        summaries = [
            checkpoint(self._summarise, images, sizes, tile, use_reentrant=False, preserve_rng_state=False)
            for tile in self.trunk.tiles(height, width, self.tile)
        ]
        by_tap = zip(self.taps, zip(*summaries, strict=True), strict=True)
        return torch.cat([tap.finish(reduce(tap.merge, parts)) for tap, parts in by_tap], dim=1)

    def _summarise(self, images: Tensor, sizes: Tensor, tile: TileWindow) -> list[PyramidPartials]:
        def cut(name: str, maps: Tensor, grid: Grid) -> CellEdges:
            depth = self.trunk.depths[name]
            whole = CellEdges.cut(depth.length(sizes), grid)
            return whole.within(tile.top // depth.stride, tile.left // depth.stride, *maps.shape[2:])

        shares = zip(self.trunk.tile_maps(images, tile).items(), self.taps, strict=True)
        return [tap.summarise(maps, partial(cut, name, maps)) for (name, maps), tap in shares]
