"""Reads each part of an image through the backbone, and compares it with the good parts of its product."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from operator import call
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pyrapool.core.predictor import Scores
from pyrapool.core.run import Run
from pyrapool.core.sample import Region
from pyrapool.core.threads import Mapper, helper_thread, one_torch_thread
from pyrapool.features.tiling import Places, Plan, Tiling, arranged
from pyrapool.features.tokens import TileTokens, TokenEncoder
from pyrapool.methods.pretrained.inspection.geometry import placed
from pyrapool.methods.pretrained.inspection.known_defects import DefectResemblance
from pyrapool.methods.pretrained.inspection.product import (
    BLANK,
    Measured,
    Product,
    tile_patches,
    window_patches,
)
from pyrapool.methods.pretrained.inspection.registration import Registration
from pyrapool.methods.pretrained.inspection.routing import describe
from pyrapool.methods.pretrained.inspection.screen import Screen
from pyrapool.methods.pretrained.inspection.sighting import Sight, as_tensor, sights
from pyrapool.methods.pretrained.inspection.view import Patches, WorstTokens
from pyrapool.methods.pretrained.network import Pooled, PretrainedNetwork, TokenMaps

# A prediction keeps this many of each view's worst tokens.
KEPT = 16


class Examined(NamedTuple):
    """What is made of one part.

    Attributes:
        sight: the part.
        maps, pooled, scores: from the network, on its upright image.
        measured: against the good parts.
        worst: the worst tokens of each view.
        first, second: the values of the views, as `Product.painted` takes them.
    """

    sight: Sight
    maps: TokenMaps
    pooled: Pooled
    scores: Scores | None
    measured: Measured
    worst: list[WorstTokens]
    first: Tensor
    second: tuple[Tensor, ...]


@dataclass(frozen=True, eq=False)
class Inspector:
    """The inspection branch of a model.

    Attributes:
        products: an image is compared with the one that it is most like.
        resemblance: compares a part's worst tokens with those of known defects, if there are any.
    """

    products: tuple[Product, ...]
    resemblance: DefectResemblance | None = None

    def route(self, image: Tensor) -> Tensor:
        """Returns the number of the product of an H x W x channels image."""
        own = describe(image, self.products[0].registration.intensity)
        gaps = [(torch.tensor(each.descriptors) - own).square().sum(1).min() for each in self.products]
        return torch.stack(gaps).argmin()

    def product_of(self, image: np.ndarray, region: Region) -> int:
        """Returns the number of the product in a region of an image."""
        with one_torch_thread():
            return int(self.route(as_tensor(region.cut(image)))) if len(self.products) > 1 else 0

    def scored(self, scores: Scores, parts: Sequence[Examined]) -> Scores:
        """Returns the network's `scores` with those of this branch, each from its worst part."""
        worst = max(parts, key=lambda each: float(each.measured.anomaly))
        scores = scores._replace(
            anomaly=worst.measured.anomaly,
            cause=worst.measured.cause,
            obstacle=torch.tensor([worst.sight.obstacle]),
        )
        if self.resemblance is None:
            return scores
        alike = [self.resemblance(torch.stack([view.rows for view in each.worst])) for each in parts]
        return scores._replace(resemblance=torch.stack(alike).amax(0))


def examine_parts(
    product: Product,
    network: PretrainedNetwork,
    image: np.ndarray,
    region: Region,
    run: Run,
    left_out: Sequence[int] | None = None,
    kept: int = KEPT,
) -> Iterator[Examined]:
    """Yields what is made of each part in a region of an image.

    Args:
        product: which the image shows.
        network: reads the upright part, whose tokens the first view shares.
        image, region, run: as the network takes them.
        left_out: training rows that the banks are to be searched without. A view that then has no entry left
            is searched whole, and its reading is NaN.
        kept: how many of each view's worst tokens to keep.
    """
    usable = [None if left_out is None else view.bank.usable(left_out) for view in product.views]
    is_empty = [each is not None and not len(each) for each in usable]
    usable = [None if empty else each for each, empty in zip(usable, is_empty, strict=True)]

    def examine(sight: Sight, mapper: Mapper) -> Examined:
        encoder, state, pieces = network.encoder, product.empty(kept), list[tuple[list[Tensor], Places]]()
        plan = encoder.plan(sight.pixels, sight.region)
        # Two networks on a thread each are quicker than one after the other on two threads.
        is_halved = product.screen is not None and int(plan.tiles.prod()) == 1
        own = replace(run, each=max(1, run.each // 2)) if is_halved else run
        tiles = encoder.tiles(sight.pixels, plan, own)
        jobs = partial(next, tiles), partial(_second_view, product, encoder, sight, own, kept, usable[-1])
        first, (worst, second, screened, seeds) = (mapper if is_halved else map)(call, jobs)

        def compared() -> Iterator[TileTokens]:
            nonlocal state
            for tile in chain([first], tiles):
                values, state = product.step(state, tile, sight.placement, usable[0], mapper)
                pieces.append(([values], tile.places))
                yield tile

        maps, pooled, scores = network(sight.pixels, sight.region, run, tiles=compared(), close_ups=seeds)
        measured = product.finish(state, worst, screened, sight.readings, left_out or ())
        measured.readings[: len(is_empty)][is_empty] = torch.nan
        views = [WorstTokens(state.values, state.rows), *([] if worst is None else [worst])]
        return Examined(sight, maps, pooled, scores, measured, views, _within(pieces, plan), second)

    with one_torch_thread(), helper_thread(one_torch_thread(), run.each > 1) as mapper:
        for sight in sights(product.registration, image, region):
            yield examine(sight, mapper)


def close_ups(
    registration: Registration, screen: Screen, encoder: TokenEncoder, sight: Sight, run: Run
) -> tuple[Patches, Tensor]:
    """Returns the windows that the screen picks of a part, and the screen's readings."""
    pixels, centres, readings = registration.screened(screen, sight.crop, sight.crop_pose)
    pixels = encoder.scaled(pixels)
    tokens = encoder.tokens(pixels, run, run.each)
    return window_patches(registration, screen, pixels, tokens, centres, sight.placement.size), readings


def anomaly_map(product: Product, parts: Sequence[Examined], region: Region) -> np.ndarray:
    """Returns the anomaly map of a region, with all its `parts` in it."""
    cell, size = product.map_cell(), torch.tensor([region.width, region.height])
    layer = torch.full(parts[0].first.shape if cell is None else (1 + size.flip(0) // cell).tolist(), BLANK)
    for each in parts:
        layer = product.painted(layer, size, each.sight.placement, each.measured, each.first, each.second)
    return layer.numpy()


def _second_view(
    product: Product,
    encoder: TokenEncoder,
    sight: Sight,
    run: Run,
    kept: int,
    usable: Tensor | None,
) -> tuple[WorstTokens | None, tuple[Tensor, ...], Tensor, tuple[Tensor, Tensor] | None]:
    """Its worst tokens and its values, the screen's readings, and any close-ups as the network takes them."""
    view, placement, unread = product.views[-1], sight.placement, torch.full((2,), torch.nan)
    if isinstance(view.cut, Screen):
        patches, readings = close_ups(product.registration, view.cut, encoder, sight, run)
        (values, worst), points = (
            view(view.empty(kept), patches, usable),
            patches.places * placement.size,
        )
        second = torch.where(patches.inside, values, 0), placed(placement.pose, points)
        return worst, second, readings, (patches.tokens, points / placement.extent + 0.5)
    if isinstance(view.cut, Tiling):
        encoder, worst, pieces = replace(encoder, tiling=view.cut), view.empty(kept), []
        for tile in encoder.tiles(sight.pixels, plan := encoder.plan(sight.pixels, sight.region), run):
            values, worst = view(worst, tile_patches(product.registration, tile, placement), usable)
            pieces.append(([values], tile.places))
        return worst, (_within(pieces, plan),), unread, None
    return None, (), unread, None


def _within(pieces: Iterable[tuple[list[Tensor], Places]], plan: Plan) -> Tensor:
    """The map of the tiles' values, without the region's context."""
    (top, left), (bottom, right) = plan.first, plan.last
    return arranged(pieces, plan)[0][top:bottom, left:right]
