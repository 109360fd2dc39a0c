"""The forward pass of the default method. Training, prediction, attribution and ONNX export all run it.

image -> tiles -> tokens with positions -+-> class maps, pooled statistics -> class scores
                                         +-> box or mask head -> detections

An `Inspector` gives it the upright image of each part, and compares the same tiles with good parts.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from operator import call
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from pyrapool.core.predictor import Scores
from pyrapool.core.run import Run
from pyrapool.core.sample import Region
from pyrapool.core.threads import Mapper, helper_thread, one_torch_thread
from pyrapool.features.tiling import Places, Plan, arranged
from pyrapool.features.tokens import TileTokens, TokenEncoder
from pyrapool.methods.pretrained.detection.locator import Located, Locator
from pyrapool.methods.pretrained.familiarity import LATTICE, ForeignScore, probe
from pyrapool.methods.pretrained.head import ClassHead
from pyrapool.methods.pretrained.pooling import PoolingState, TokenPooling


class TokenMaps(NamedTuple):
    """A value per token: of a whole image, over its rows x columns; or of one tile, over its N tokens.

    Attributes:
        positions: ... x 2, the (x, y) of each token's centre in the upright image.
        inside: whether it lies in the region, and not in the region's context.
        classes: ... x K, the class maps. Without a multiple-instance classifier, K is 0.
        embedded: ... x E in half precision, for the detection branch. Unless it shares these tokens, E is 0.
    """

    positions: Tensor
    inside: Tensor
    classes: Tensor
    embedded: Tensor


class State(NamedTuple):
    """What is carried from tile to tile.

    Attributes:
        pooling: the sums and the candidates.
        probes: the tokens at the points of a lattice, from which `ForeignScore` follows.
    """

    pooling: PoolingState
    probes: Tensor

    @classmethod
    def of(cls, flat: Sequence[Tensor]) -> "State":
        """Undoes `flat`."""
        return cls(PoolingState(*flat[:-1]), flat[-1])

    def flat(self) -> list[Tensor]:
        """Returns its tensors in a list, as a loop of ONNX carries them."""
        return [*self.pooling, self.probes]


class Pooled(NamedTuple):
    """What is kept of an image's tokens.

    Attributes:
        vectors: the named vectors.
        candidates: tokens x M, for the multiple-instance classifier.
        state: after the last tile.
    """

    vectors: dict[str, Tensor]
    candidates: Tensor
    state: State

    @property
    def joined(self) -> Tensor:
        """The vectors, concatenated."""
        return torch.cat(list(self.vectors.values()))


class PretrainedNetwork(nn.Module):
    """A frozen backbone, the pooling of its tokens, and a head.

    Training runs it without a head, once per image, and then tries the head of each fold on the result.

    Args:
        encoder: the backbone and its tiling.
        pooling: from tokens to vectors and candidates.
        head: from those to scores.
        neighbours: the training images as the head's `embed` gives them.
        foreign: tells an image that is unlike all training images.
        locator: the detection branch, which `locate` runs on the maps.
    """

    neighbours: Tensor | None

    def __init__(
        self,
        encoder: TokenEncoder,
        pooling: TokenPooling,
        head: ClassHead | None = None,
        neighbours: Tensor | None = None,
        foreign: ForeignScore | None = None,
        locator: Locator | None = None,
    ) -> None:
        super().__init__()
        self.encoder, self.pooling, self.head = encoder, pooling, head
        self.foreign, self.locator = foreign, locator
        self.lattice = LATTICE if foreign is None else foreign.lattice
        self.register_buffer("neighbours", neighbours)

    def forward(
        self,
        image: np.ndarray,
        region: Region,
        run: Run,
        zoom: float = 1.0,
        tiles: Iterable[TileTokens] | None = None,
        close_ups: tuple[Tensor, Tensor] | None = None,
    ) -> tuple[TokenMaps, Pooled, Scores | None]:
        """Reads a region of an H x W or H x W x 3 image, holding a few tiles in memory at a time.

        Args:
            image: upright float32 pixels, as `read_image` gives them.
            region: inside the image.
            run: supplies the device, the threads and the cache of tokens.
            zoom: multiplies the number of tokens.
            tiles: the encoder's tiles of this region, if the caller has them already.
            close_ups: more tokens for the class maps, as `TokenPooling.seeded` takes them.

        Returns:
            The maps, what is pooled from the tokens, and the scores if there is a head.
        """
        plan = self.encoder.plan(image, region, zoom)
        tiles, state = self.encoder.tiles(image, plan, run) if tiles is None else tiles, self.empty()
        if close_ups is not None:
            state = state._replace(pooling=self.pooling.seeded(*close_ups, plan))

        def pieces(mapper: Mapper) -> Iterator[tuple[TokenMaps, Places]]:
            nonlocal state
            for tile in tiles:
                piece, state = self.step(state, tile, plan)
                yield piece, tile.places

        with one_torch_thread(), helper_thread(one_torch_thread(), run.each > 1) as mapper:
            maps = TokenMaps(*arranged(pieces(mapper), plan))
            return maps, *self.finish(state, torch.tensor(region), mapper)

    def locate(self, maps: TokenMaps, image: np.ndarray, region: Region, run: Run) -> Located | None:
        """Finds the objects, given the arguments and the maps of `forward`; `None` without that branch."""
        if self.locator is None:
            return None
        return self.locator(self.encoder, image, region, run, None if self.locator.tiling else maps.embedded)

    def empty(self) -> State:
        """Returns the state before the first tile."""
        probes = torch.zeros(self.lattice**2, len(self.pooling.whitening.mean))
        return State(self.pooling.empty(), probes)

    def step(self, state: State, tile: TileTokens, plan: Plan) -> tuple[TokenMaps, State]:
        """Returns the maps of one tile, and `state` with that tile. It is the body of ONNX's loop."""
        middle, last = self.pooling.whitening(tile.tokens)
        instances = None if self.head is None else self.head.instances
        classes = middle[:, :0] if instances is None else instances.maps(middle)
        locator = self.locator
        embedded = middle[:, :0] if locator is None or locator.tiling else locator.embed(tile.tokens)
        maps = TokenMaps(tile.places.positions, tile.places.inside, classes, embedded.half())
        probes = state.probes + probe(tile, plan, self.lattice)
        return maps, State(self.pooling(state.pooling, tile, (middle, last), plan), probes)

    def finish(self, state: State, region: Tensor, mapper: Mapper = map) -> tuple[Pooled, Scores | None]:
        """Pools and scores an image once all its tiles are in `state`. `region` is xmin, ymin, xmax, ymax."""
        if self.foreign is None:
            return self._scored(state, region)
        # The two take about equally long, so `mapper` may run them side by side.
        jobs = partial(self._scored, state, region), partial(self.foreign, state.probes)
        (pooled, scores), foreign = mapper(call, jobs)
        return pooled, scores and scores._replace(foreign=foreign)

    def _scored(self, state: State, region: Tensor) -> tuple[Pooled, Scores | None]:
        vectors = self.pooling.vectors(state.pooling, (region[2:] - region[:2]).float())
        pooled = Pooled(vectors, state.pooling.candidates[self.pooling.filled(state.pooling)], state)
        if self.head is None:
            return pooled, None
        return pooled, self.head(pooled.joined[None], pooled.candidates[None], self.neighbours)
