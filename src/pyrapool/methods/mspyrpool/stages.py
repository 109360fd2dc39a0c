"""A trained network as the three stages that a model file holds. They predict on the CPU."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np
import torch
from torch import nn

from pyrapool.core.cells import Grid, cell_index
from pyrapool.core.field import Field
from pyrapool.core.sample import Region, Sample
from pyrapool.core.stages import Blocks, Encoder, Gradients, Head, Pooler
from pyrapool.core.threads import one_torch_thread
from pyrapool.methods.mspyrpool.framing import Framing
from pyrapool.methods.pipeline import Pipeline
from pyrapool.nn.description import Depth, Description
from pyrapool.nn.dictionary import DictionaryPyramid, PyramidPartials
from pyrapool.nn.kernel import CellEdges
from pyrapool.nn.network import MSPyrPool, build_tap
from pyrapool.nn.pyramid import Partial
from pyrapool.nn.trunk import Trunk

Module = TypeVar("Module", bound=nn.Module)

TILE_SIDE = 512
# A centre that falls exactly on an edge belongs to the later cell; rounding must not move it back.
NUDGE = 1e-6


@dataclass(frozen=True, eq=False)
class ConvolutionEncoder(Encoder):
    """The convolutions. Yields a field per tile and tap, named as the tap is."""

    framing: Framing
    description: dict[str, Any]
    weights: dict[str, np.ndarray]

    @cached_property
    def network(self) -> Description:
        return Description.from_dict(self.description)

    @cached_property
    def trunk(self) -> Trunk:
        return _restored(partial(Trunk, self.network), self.weights)

    def shrinks(self, width: int, height: int) -> bool:
        return max(width, height) > (self.framing.max_side or np.inf)

    def encode(self, sample: Sample) -> Iterator[Field]:
        with one_torch_thread():
            pixels, window, _ = self.framing.frame(sample, self.network)
            image = self.framing.tensor(pixels, self.network.channels, in_place=True)[None]
            height, width = image.shape[2:]
            for tile in self.trunk.tiles(height, width, TILE_SIDE):
                for name, maps in self.trunk.tile_maps(image, tile).items():
                    depth, (_, channels, rows, columns) = self.trunk.depths[name], maps.shape
                    ymin, ymax, y = _centres(depth, height, window.ymin, window.ymax, tile.top, rows)
                    xmin, xmax, x = _centres(depth, width, window.xmin, window.xmax, tile.left, columns)
                    values = maps[0].permute(1, 2, 0).reshape(-1, channels).numpy()
                    positions = np.stack([np.tile(x, rows), np.repeat(y, columns)], axis=1)
                    yield Field(values, positions, Region(xmin, ymin, xmax, ymax), name, (rows, columns))


def _centres(
    depth: Depth, side: int, start: int, stop: int, offset: int, count: int
) -> tuple[int, int, np.ndarray]:
    """Along one axis of the original: the span that the whole map covers, and a tile's centres in it.

    The span is rounded to whole pixels and the centres spread evenly over it. So each is within a pixel of
    its receptive field's, and falls in the very cell that it fell in during training.
    """
    scale, length = (stop - start) / side, depth.length(side)
    first = start + round((depth.field - depth.stride) / 2 * scale)
    extent = max(1, round(length * depth.stride * scale))
    numbers = offset // depth.stride + np.arange(count)
    return first, first + extent, first + (numbers + 0.5 + NUDGE) * extent / length


@dataclass(frozen=True, eq=False)
class DictionaryPooler(Pooler[dict[str, PyramidPartials]]):
    """Each tap's dictionary and pyramids. Gives a vector per tap."""

    description: dict[str, Any]
    weights: dict[str, dict[str, np.ndarray]]

    @cached_property
    def taps(self) -> dict[str, DictionaryPyramid]:
        network = Description.from_dict(self.description)
        return {t.at: _restored(partial(build_tap, network, t), self.weights[t.at]) for t in network.taps}

    def add(self, summary: dict[str, PyramidPartials] | None, field: Field) -> dict[str, PyramidPartials]:
        tap, summary = self.taps[field.depth], summary or {}
        with one_torch_thread():
            share = self._share(field, torch.from_numpy(field.values))
        summary[field.depth] = tap.merge(summary[field.depth], share) if field.depth in summary else share
        return summary

    def finish(self, summary: dict[str, PyramidPartials]) -> Blocks:
        with one_torch_thread():
            return {name: tap.finish(summary[name]).numpy() for name, tap in self.taps.items()}

    def evidence(
        self, summary: dict[str, PyramidPartials], gradients: Gradients
    ) -> Callable[[Field], np.ndarray]:
        """Each pixel's maps times the score's gradient there. Under a maximum, only the winner has one."""

        def of(field: Field) -> np.ndarray:
            tap, values = self.taps[field.depth], torch.tensor(field.values, requires_grad=True)
            with one_torch_thread(), torch.enable_grad():
                pairs = zip(tap.pyramids, summary[field.depth], self._share(field, values), strict=True)
                whole = [
                    [
                        _through(total, own, pyramid.mode == "max")
                        for total, own in zip(totals, owns, strict=True)
                    ]
                    for pyramid, totals, owns in pairs
                ]
                score = (tap.finish(whole)[0] * torch.tensor(gradients[field.depth])).sum()
                return (torch.autograd.grad(score, values)[0] * values.detach()).sum(1).numpy()

        return of

    def _share(self, field: Field, values: torch.Tensor) -> PyramidPartials:
        assert field.shape is not None, "the network's fields are full grids"
        maps = values.view(1, *field.shape, -1).permute(0, 3, 1, 2)
        return self.taps[field.depth].summarise(maps, partial(_cells, field, field.shape[1]))


def _through(total: Partial, own: Partial, maximum: bool) -> Partial:
    """The whole image's values, with the gradient of one tile's part in them."""
    if maximum:
        return total._replace(values=torch.where(own.values >= total.values - 1e-5, own.values, total.values))
    return total._replace(values=total.values + own.values - own.values.detach())


def _cells(field: Field, width: int, grid: Grid) -> CellEdges:
    rows = cell_index(field.positions[::width], field.frame, Grid(grid.rows, 1))
    columns = cell_index(field.positions[:width], field.frame, Grid(1, grid.columns))
    return CellEdges(
        torch.from_numpy(rows.searchsorted(np.arange(grid.rows + 1)))[None],
        torch.from_numpy(columns.searchsorted(np.arange(grid.columns + 1)))[None],
    )


@dataclass(frozen=True, eq=False)
class LogitHead(Head):
    """The last layer, before its softmax (or sigmoids). `weights` are classes x features, by tap."""

    weights: dict[str, np.ndarray]
    bias: np.ndarray
    training: dict[str, Any]

    def describe(self) -> dict[str, Any]:
        return self.training

    def scores(self, blocks: Blocks) -> np.ndarray:
        return sum((blocks[name] @ self.weights[name].T for name in sorted(self.weights)), self.bias)

    def gradients(self, blocks: Blocks, contrast: np.ndarray) -> Gradients:
        return {name: contrast @ weights for name, weights in self.weights.items()}


def to_pipeline(network: MSPyrPool, framing: Framing, training: dict[str, Any]) -> Pipeline:
    """Converts a network to the stages of a model. `training` is what `pyrapool info` says of it."""
    description = network.description
    names = [tap.at for tap in description.taps]
    head = _arrays(network.head)
    ends = np.cumsum([description.features(tap) for tap in description.taps])
    by_tap = map(np.ascontiguousarray, np.split(head["weight"], ends[:-1], axis=1))
    return Pipeline(
        ConvolutionEncoder(framing, asdict(description), _arrays(network.trunk)),
        (DictionaryPooler(asdict(description), dict(zip(names, map(_arrays, network.taps), strict=True))),),
        LogitHead(dict(zip(names, by_tap, strict=True)), head["bias"], training),
    )


def to_network(pipeline: Pipeline) -> tuple[MSPyrPool, Framing]:
    """The inverse of `to_pipeline`: a trainable module, and how its input is to be prepared."""
    encoder, pooler, head = pipeline.encoder, pipeline.poolers[0], pipeline.head
    assert isinstance(encoder, ConvolutionEncoder)
    assert isinstance(pooler, DictionaryPooler)
    assert isinstance(head, LogitHead)
    last = {"weight": np.hstack([head.weights[tap.at] for tap in encoder.network.taps]), "bias": head.bias}
    parts = {"trunk": encoder.weights, **pooler.weights, "head": last}
    weights = {f"{part}.{name}": array for part, arrays in parts.items() for name, array in arrays.items()}
    network = _restored(partial(MSPyrPool, encoder.network, len(head.bias)), weights)
    return network.requires_grad_(True), encoder.framing


def _arrays(module: nn.Module) -> dict[str, np.ndarray]:
    return {name: tensor.cpu().numpy().copy() for name, tensor in module.state_dict().items()}


def _restored(build: Callable[[], Module], weights: Mapping[str, np.ndarray]) -> Module:
    # Built without storage, so that it draws nothing from the caller's random stream.
    with torch.device("meta"):
        module = build()
    module.load_state_dict({name: torch.tensor(array) for name, array in weights.items()}, assign=True)
    return module.requires_grad_(False)
