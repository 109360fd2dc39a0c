"""All that a model knows of one product, and the comparison of a part with its good parts.

The methods are tensor arithmetic without branches on values, so that the ONNX graph runs this very code.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pyrapool.core.sample import Region
from pyrapool.core.threads import Mapper
from pyrapool.features.tokens import TileTokens
from pyrapool.methods.pretrained.inspection.gauge import CODES, IS_SIZE, PRECEDENCE, Gauge
from pyrapool.methods.pretrained.inspection.geometry import lattice, sampled, sides, splatted, upright
from pyrapool.methods.pretrained.inspection.registration import Placement, Registration
from pyrapool.methods.pretrained.inspection.screen import CELL, Screen
from pyrapool.methods.pretrained.inspection.view import Patches, References, View, WorstTokens

# The anomaly map where nothing is inspected, such as on the belt.
BLANK = -5.0


@dataclass(frozen=True, eq=False)
class Remembered:
    """A product's N training images, from which its bank and its gauge can be checked and set again.

    Attributes:
        rows: their places among the training samples.
        readings: N x readings, while each was held out; NaN where one was not taken.
        worst: (the first of them) x views x W x columns, the rows of their `WorstTokens`.
        sets_rate: whether each came as a sample of the line's parts, and was not picked out for being wrong.
        set_aside: whether it is labelled good, but has something that no other good part confirms.
    """

    rows: np.ndarray
    readings: np.ndarray
    worst: np.ndarray
    sets_rate: np.ndarray
    set_aside: np.ndarray

    def trusted(self, is_good: np.ndarray) -> np.ndarray:
        """Marks the images that the gauge learns from, given which of all training rows are good."""
        return is_good[self.rows] & ~self.set_aside & ~np.isnan(self.readings[:, 0])

    def take(self, chosen: np.ndarray | slice) -> "Remembered":
        """Returns some of the images, all of which must have their worst tokens."""
        return Remembered(*(each[chosen] for each in vars(self).values()))


class Compared(NamedTuple):
    """What is carried from tile to tile of the first view.

    Attributes:
        values, rows: its `WorstTokens`.
        missing: the distances of `References`; a single number if there are none.
        colour: the sum of the middle half of the tokens' `log_colours`, and their number.
    """

    values: Tensor
    rows: Tensor
    missing: Tensor
    colour: Tensor


class Measured(NamedTuple):
    """What the comparison makes of one part.

    Attributes:
        readings: one for each of `READINGS`.
        anomaly: 1, the highest of them under the gauge.
        cause: 1, the code of the reason that goes with it.
        nearest: 1, the number of the nearest reference.
        absent: the places at which that has what the part lacks.
        overall: how wrong its size, position or colour is, which has no place but the whole part.
    """

    readings: Tensor
    anomaly: Tensor
    cause: Tensor
    nearest: Tensor
    absent: Tensor
    overall: Tensor


@dataclass(frozen=True, eq=False)
class Product:
    """One product.

    Attributes:
        descriptors: of some of its good images, from `routing.describe`.
        registration: brings its images upright.
        views: the whole part, and then close-ups or an overview, if it needs either.
        references: for the comparison the other way round.
        gauge: puts the readings on one scale.
        remembered: its training images; `None` until they have been read.
    """

    descriptors: np.ndarray
    registration: Registration
    views: tuple[View, ...]
    references: References | None
    gauge: Gauge
    remembered: Remembered | None = None

    @property
    def screen(self) -> Screen | None:
        """The screen, if the second view is of close-ups."""
        cut = self.views[-1].cut
        return cut if isinstance(cut, Screen) else None

    @property
    def reads_every_pixel(self) -> bool:
        """Whether the first view or the screen takes the images at their full resolution."""
        tiling = self.registration.tiling
        return self.screen.factor == 1 if self.screen else tiling is None or tiling.magnification == 1

    def empty(self, kept: int) -> Compared:
        """Returns the state before the first tile."""
        missing = torch.zeros(1) if self.references is None else self.references.empty()
        worst = self.views[0].empty(kept)
        return Compared(worst.values, worst.rows, missing, torch.zeros(4))

    def step(
        self,
        state: Compared,
        tile: TileTokens,
        placement: Placement,
        usable: Tensor | None = None,
        mapper: Mapper = map,
    ) -> tuple[Tensor, Compared]:
        """Returns the anomaly values of a tile of the first view, and `state` with that tile."""
        view, patches, missing = (
            self.views[0],
            tile_patches(self.registration, tile, placement),
            state.missing,
        )
        values, worst = view(WorstTokens(state.values, state.rows), patches, usable, mapper)
        if self.references is not None:
            missing = self.references(missing, view.bank.project(tile.tokens) / tile.tokens.shape[1])
        # The interquartile mean, so that one missing or stained piece does not pass for the part's colour.
        ordered = torch.where(patches.inside[:, None], patches.log_colours(), 99.0).sort(0).values
        ranks = (torch.arange(ordered.shape[0]) + 0.5) / patches.inside.sum()
        colour = ((ranks - 0.5).abs() <= 0.25).float() @ functional.pad(ordered, (0, 1), value=1.0)
        return values, Compared(worst.values, worst.rows, missing, state.colour + colour)

    def finish(
        self,
        state: Compared,
        second: WorstTokens | None,
        screened: Tensor,
        found: Tensor,
        left_out: Sequence[int] = (),
    ) -> Measured:
        """Joins the views, the screen's two readings and those of `Found`. NaN stands for one not taken."""
        first, unread = WorstTokens(state.values, state.rows), torch.full((1,), torch.nan)
        missing, nearest, absent = unread, torch.zeros(1).long(), torch.zeros(1, 2)
        if self.references is not None:
            missing, nearest, absent = self.references.score(state.missing, left_out)
            missing = missing if self.references.are_whole else unread
        scores = [
            self.views[0].score(first),
            unread if second is None else self.views[1].score(second),
            missing,
        ]
        readings = torch.cat([*scores, screened, found[:-1], state.colour[:3] / state.colour[3]])
        gauged = self.gauge(readings)
        # A size that is off for a lost piece fails the part, but does not say what is wrong with it.
        telling = torch.where(IS_SIZE & (found[-1] < 0), BLANK, gauged)
        strongest = (telling + 1e4 * PRECEDENCE * (telling > 0)).argmax()[None]
        cause = torch.where(strongest == 0, self.views[0].cause(first), CODES[strongest])
        return Measured(readings, gauged.max()[None], cause, nearest, absent, telling[-8:].max())

    def map_cell(self) -> int | None:
        """Returns the side of the anomaly map's cells in pixels; `None` for the first view's grid."""
        if self.screen is not None:
            return 2 * CELL * self.screen.factor
        if (tiling := self.registration.tiling) is None or self.registration.finder is None:
            return None
        return max(1, int(tiling.patch * self.registration.pitch.min()))

    def zones_of(self, placement: Placement, region: Region) -> list[tuple[str, np.ndarray]]:
        """Returns the name and the corners in the image of each inspected zone of a part in `region`."""
        finder, zones = self.registration.finder, self.registration.zones
        pose = placement.pose + torch.tensor([*region[:2], 0]) if finder else torch.zeros(3)
        return zones.in_frame(pose) if zones else []

    def in_words(self) -> str:
        """Says what kind of product it is, and how it is read."""
        finder, tiling, screen = self.registration.finder, self.registration.tiling, self.screen
        kind = "a surface, or a whole scene"
        if finder is not None:
            width, height = self.registration.extent.tolist()
            kind = f"a part of {width} x {height} pixels" + ", at any angle" * (
                len(finder.template.angles) > 1
            )
        scale = f"{tiling.magnification if tiling else 1:.0%}"
        return f"{kind}; read at {scale}" + (f", with {screen.windows} close-ups" if screen else "")

    def painted(
        self,
        layer: Tensor,
        size: Tensor,
        placement: Placement,
        measured: Measured,
        first: Tensor,
        second: Sequence[Tensor],
    ) -> Tensor:
        """Returns an anomaly map with one more part in it, on the gauge's scale.

        Args:
            layer: rows x columns cells, which evenly cover the region that was searched.
            size: that region's width and height.
            placement, measured: of the part.
            first: the first view's values, over the placement's extent.
            second: nothing; an overview's values, likewise; or the close-ups' N values, and their N x 2
                points in the region.
        """
        gauged, cells = self.gauge(measured.readings), lattice(*layer.shape) / sides(layer) + 0.5
        points = upright(placement.pose, cells * size)

        def spread(values: Tensor) -> Tensor:
            at = (points / placement.extent + 0.5) * sides(values)
            return sampled(values[None], at.clamp(min=0.5).minimum(sides(values) - 0.5)[None]).flatten()

        absent = measured.absent * placement.size / placement.extent + 0.5
        values = spread(splatted(self.gauge.of(0, first), absent, gauged[2].expand(len(absent))))
        if len(second) == 1:
            values = values.maximum(spread(self.gauge.of(1, second[0])))
        values = values.maximum(measured.overall)
        layer = layer.maximum(torch.where(self.registration.covers(points), values, BLANK).view_as(layer))
        return splatted(layer, second[1] / size, self.gauge.of(1, second[0])) if len(second) == 2 else layer


def tile_patches(registration: Registration, tile: TileTokens, placement: Placement) -> Patches:
    """Returns a tile of an upright image as a view takes it."""
    points, colours = placement.points(tile.places.positions), tile.colours.T.reshape(1, 3, *tile.shape)
    on_part = registration.covers(points)
    return Patches(tile.tokens, colours, points / placement.size, on_part, tile.places.inside & on_part)


def window_patches(
    registration: Registration, screen: Screen, pixels: Tensor, tokens: Tensor, centres: Tensor, size: Tensor
) -> Patches:
    """Returns close-ups as a view takes them, given their scaled `pixels` and their `tokens`.

    `centres` are as `Registration.screened` gives them, and `size` is the placement's.
    """
    side = round((tokens.shape[1] - 1) ** 0.5)
    colours = functional.avg_pool2d(pixels, screen.side // side).expand(-1, 3, -1, -1)
    points = (centres[:, None] + lattice(side, side) * (screen.factor * screen.side / side)).flatten(0, 1)
    inside = registration.covers(points)
    return Patches(tokens[:, 1:].flatten(0, 1), colours, points / size, inside, inside)
