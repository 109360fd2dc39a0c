"""The inspection branch in ONNX: what `sights` and `examine_parts` do, with ONNX's own loops and slices."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from pyrapool.core.predictor import Scores
from pyrapool.deploy.graph import TracedGraph, Value
from pyrapool.deploy.tile_graph import add_tokens, add_tuned, over_tiles
from pyrapool.features.tiling import Plan, Tiling
from pyrapool.features.tokens import TileTokens
from pyrapool.methods.pretrained.inspection.geometry import box_mean, placed
from pyrapool.methods.pretrained.inspection.inspector import KEPT
from pyrapool.methods.pretrained.inspection.pose import FOUND_READINGS
from pyrapool.methods.pretrained.inspection.product import (
    BLANK,
    Compared,
    Product,
    tile_patches,
    window_patches,
)
from pyrapool.methods.pretrained.inspection.registration import Placement, surface_placement
from pyrapool.methods.pretrained.inspection.screen import Screen
from pyrapool.methods.pretrained.inspection.sighting import MAX_PARTS
from pyrapool.methods.pretrained.inspection.view import WorstTokens
from pyrapool.methods.pretrained.network import State
from pyrapool.methods.pretrained.predictor import Pretrained


def add_inspection(graph: TracedGraph, predictor: Pretrained, image: Value, region: Value) -> list[Value]:
    """Adds the reading of a region of an image as its own product.

    Returns:
        The anomaly map; the tokens that a detector shares, as `over_tiles` gives them; and the members of
        `Scores` that the model has.
    """
    assert predictor.inspector is not None
    products = predictor.inspector.products
    frame = graph.crop(image, region)
    number = graph.call(predictor.inspector.route, frame)[0] if len(products) > 1 else ""
    readers = [_Reader(graph, predictor, each, frame) for each in products]
    branches = [
        each.parts if each.registration.finder else partial(each.surface, image, region) for each in readers
    ]
    return graph.choose(number, branches)


class _Reader:
    """Adds the reading of one product, in the `frame` that is searched."""

    def __init__(self, graph: TracedGraph, predictor: Pretrained, product: Product, frame: Value) -> None:
        self.graph, self.predictor, self.product, self.frame = graph, predictor, product, frame
        self.registration = product.registration

    def surface(self, image: Value, region: Value) -> list[Value]:
        graph, registration, crop = self.graph, self.registration, self.frame
        if (zones := registration.zones) is not None and any(zones.ignored):
            (image,) = graph.call(lambda image: zones(image, torch.zeros(3)), image)
            crop = graph.crop(image, region)

        def placement(size: Tensor, region: Tensor) -> tuple[Tensor, ...]:
            if registration.tiling is not None:
                region = functional.pad(registration.upright_shape(size.flip(0)).flip(0), (2, 0))
            return region, region[2:].flip(0), *surface_placement(region, size.flip(0))

        region, shape, *where = graph.call(placement, graph.size(crop), region)
        if registration.tiling is not None:
            (reduced,) = graph.call(lambda crop: box_mean(crop, registration.factor, registration.span), crop)
            image = image.like(
                graph.op("Transpose", graph.op("Squeeze", graph.resize(reduced, shape), [0]), perm=[1, 2, 0])
            )
        unread = graph.fixed(torch.full((FOUND_READINGS,), torch.nan))
        return self._part(None, image, region, where, crop, where[0], unread, graph.fixed(torch.tensor(0)))

    def parts(self) -> list[Value]:
        graph = self.graph
        registration = self.registration
        finder = self.registration.finder
        size = self.graph.size(self.frame)
        assert finder is not None
        scene, obstacle = graph.call(
            lambda frame: finder.scene(registration.thumbnail(frame, finder.factor)), self.frame
        )

        def find(scene: Tensor, size: Tensor, number: Tensor, obstacle: Tensor) -> tuple[Tensor, ...]:
            found = finder(scene, registration.zones)
            start, stop = registration.bounds(found.pose, size)
            goes_on = found.has_more & (obstacle == 0) & (number < MAX_PARTS - 1)
            pose = found.pose - functional.pad(start.flip(0), (0, 1))
            readings = found.readings_among(number > 0, goes_on)
            return goes_on, found.rest, start, stop, pose, readings, *registration.part_placement(found.pose)

        def upright(crop: Tensor, pose: Tensor) -> tuple[Tensor, Tensor]:
            crop = registration.zones(crop, pose) if registration.zones else crop + 0
            return crop, registration.upright_part(crop, pose)

        def worse(number: Tensor, *both: Tensor) -> list[Tensor]:
            old, new = (
                dict(zip(names, each, strict=True)) for each in (both[: len(names)], both[len(names) :])
            )
            # Every score is that of the most anomalous part, but the resemblance is the highest of any.
            deciders = {name: name if name == "resemblance" else "anomaly" for name in names}
            return [
                torch.where((new[decider] > old[decider]) | (number == 0), new[name], old[name])
                for name, decider in deciders.items()
            ]

        def body(number: Value, carried: list[Value]) -> tuple[str, list[Value]]:
            scene, layer, *worst = carried
            goes_on, rest, start, stop, pose, readings, *where = graph.call(
                find, scene, size, number, obstacle
            )
            crop, pixels = graph.call(upright, graph.cut(self.frame, start, stop), pose)
            region = graph.fixed(torch.tensor([0, 0, *registration.shape[::-1]]))
            layer, _, *scores = self._part(layer, pixels, region, where, crop, pose, readings, obstacle)
            return goes_on, [rest, layer, *graph.call(worse, number, *worst, *scores)]

        names = score_names(self.predictor)
        shapes = {name: (1, len(self.predictor.head.bias))[: 1 + (name == "classes")] for name in names}
        blank = [
            torch.zeros(shape, dtype=torch.int64 if name in ("cause", "obstacle") else None)
            for name, shape in shapes.items()
        ]
        _, layer, *scores = graph.repeat(
            graph.constant(MAX_PARTS), [scene, self._blank(None), *map(graph.fixed, blank)], body
        )
        return [layer, graph.fixed(torch.zeros(1, 1, 1)), *scores]

    def _blank(self, first: Value | None) -> Value:
        graph, cell = self.graph, self.product.map_cell()
        shape = (
            graph.op("Shape", first)
            if cell is None
            else graph.op("Add", graph.op("Div", graph.size(self.frame), cell), 1)
        )
        return Value(graph.op("Expand", graph.fixed(torch.tensor(BLANK)), shape), torch.zeros(11, 13), 0, 1)

    def _part(
        self,
        layer: Value | None,
        pixels: Value,
        region: Value,
        where: Sequence[Value],
        crop: Value,
        pose: Value,
        found: Value,
        obstacle: Value,
    ) -> list[Value]:
        """Adds one part, given the members of its `Sight`; `where` are those of its placement."""
        graph = self.graph
        product = self.product
        network = self.predictor.network
        inspector = self.predictor.inspector
        assert inspector is not None
        empty = [*map(graph.fixed, network.empty().flat())]
        second, screened, painted, seeds = self._second_view(pixels, region, where, crop, pose)
        if seeds:

            def seeded(tokens: Tensor, shares: Tensor, size: Tensor, region: Tensor) -> Sequence[Tensor]:
                return network.pooling.seeded(tokens, shares, network.encoder.tiling.plan(size, region))

            empty[:-1] = graph.call(seeded, *seeds, graph.size(pixels), region)

        def step(state: Sequence[Tensor], tile: TileTokens, plan: Plan) -> tuple[Tensor, Sequence[Tensor]]:
            values, compared = product.step(Compared(*state[:4]), tile, placement := Placement(*state[4:8]))
            maps, after = network.step(State.of(state[8:]), tile, plan)
            carried = *compared, *(each + 0 for each in placement), *after.flat()
            return torch.cat([values[:, None], maps.embedded.float()], 1), carried

        def finished(
            layer: Tensor,
            first: Tensor,
            size: Tensor,
            region: Tensor,
            screened: Tensor,
            found: Tensor,
            obstacle: Tensor,
            *rest: Tensor,
        ) -> list[Tensor]:
            state = rest[: len(tiled.state)]
            worst = rest[len(tiled.state) :][: len(second)]
            values = rest[len(tiled.state) + len(second) :]
            measured = product.finish(
                Compared(*state[:4]), WorstTokens(*worst) if worst else None, screened, found
            )
            scores = network.finish(State.of(state[8:]), region)[1]
            assert scores is not None
            alike = inspector.resemblance and inspector.resemblance(torch.stack([state[1], *worst[1:]]))
            scores = scores._replace(
                anomaly=measured.anomaly, resemblance=alike, cause=measured.cause, obstacle=obstacle[None]
            )
            layer = product.painted(layer, size.flip(0), Placement(*state[4:8]), measured, first, values)
            return [layer, *(each for each in scores if each is not None)]

        state = [*map(graph.fixed, product.empty(KEPT)), *where, *empty]
        tiled = over_tiles(
            graph, network.encoder, pixels, region, step, state, 1 + shared_width(self.predictor)
        )
        first = tiled.first_channel()
        inputs = layer or self._blank(first), first, graph.size(self.frame), region, screened, found, obstacle
        layer, *scores = graph.call(finished, *inputs, *tiled.state, *second, *painted)
        scores[0] = add_tuned(graph, self.predictor, pixels, region, scores[0])
        return [layer, tiled.values, *scores]

    def _second_view(
        self, pixels: Value, region: Value, where: Sequence[Value], crop: Value, pose: Value
    ) -> tuple[list[Value], Value, list[Value], list[Value]]:
        """Its worst tokens, the screen's readings, its values to paint, and any close-ups for the network."""
        graph = self.graph
        registration = self.registration
        view = self.product.views[-1]
        encoder = self.predictor.encoder
        unread = graph.fixed(torch.full((2,), torch.nan))
        if isinstance(screen := view.cut, Screen):

            def compared(
                scaled: Tensor, tokens: Tensor, centres: Tensor, *where: Tensor
            ) -> tuple[Tensor, ...]:
                placement = Placement(*where)
                patches = window_patches(registration, screen, scaled, tokens, centres, placement.size)
                (values, worst), points = view(view.empty(KEPT), patches), patches.places * placement.size
                painted = torch.where(patches.inside, values, 0), placed(placement.pose, points)
                return *worst, *painted, patches.tokens, points / placement.extent + 0.5

            def screened(crop: Tensor, pose: Tensor) -> tuple[Tensor, ...]:
                return registration.screened(screen, crop, pose, lambda function, values, _: function(values))

            windows, centres, readings = graph.call(screened, crop, pose)
            results = graph.call(compared, *add_tokens(graph, encoder, windows), centres, *where)
            return results[:2], readings, results[2:4], results[4:]
        if isinstance(view.cut, Tiling):

            def step(state: Sequence[Tensor], tile: TileTokens, _: Plan) -> tuple[Tensor, Sequence[Tensor]]:
                values, worst = view(
                    WorstTokens(*state[:2]), tile_patches(registration, tile, Placement(*state[2:]))
                )
                return values[:, None], [*worst, *(each + 0 for each in state[2:])]

            state = [*map(graph.fixed, view.empty(KEPT)), *where]
            tiled = over_tiles(graph, replace(encoder, tiling=view.cut), pixels, region, step, state, 1)
            return tiled.state[:2], unread, [tiled.first_channel()], []
        return [], unread, [], []


def score_names(predictor: Pretrained) -> list[str]:
    """Names the members of `Scores` that a predictor gives."""
    inspector = predictor.inspector
    optional = dict.fromkeys(("anomaly", "cause", "obstacle"), inspector)
    parts = optional | {"resemblance": inspector and inspector.resemblance, "foreign": predictor.foreign}
    return [name for name in Scores._fields if parts.get(name, True) is not None]


def shared_width(predictor: Pretrained) -> int:
    """Returns the width of what a detector takes from the network's own tiles, or 0 if it takes nothing."""
    locator = predictor.locator
    return 0 if locator is None or locator.tiling else len(locator.offset)
