"""A second, coarse look at a large image, for the defect that is larger than a tile's context."""

from dataclasses import replace

import numpy as np
from torch import Tensor, nn

from pyrapool.core.run import Run
from pyrapool.core.sample import Region
from pyrapool.features.tiling import Tiling, arranged
from pyrapool.features.tokens import TokenEncoder
from pyrapool.methods.pretrained.anomaly import AnomalyDetector, WorstTokens
from pyrapool.nn.devices import one_torch_thread

# A typical training image has this many tokens in the overview, if that is at most a third of its own.
TOKENS, LEAST_REDUCTION = 576, 3
# The overview's held-out median is set this far under that of the tiles, so it adds few false rejects.
HANDICAP = 0.02


class Overview(nn.Module):
    """An anomaly detector with a memory bank of its own, at a fixed lower magnification.

    A bent or misplaced piece looks normal within a tile. An image's anomaly score is the larger of the
    tiles' score, and the overview's plus `offset`.
    """

    def __init__(self, tiling: Tiling, detector: AnomalyDetector, offset: float = -HANDICAP) -> None:
        super().__init__()
        self.tiling, self.detector, self.offset = tiling, detector, offset

    def forward(
        self, encoder: TokenEncoder, image: np.ndarray, region: Region, run: Run, left_out: np.ndarray | None
    ) -> tuple[Tensor, WorstTokens]:
        """Returns its anomaly map over the plan's rows x columns, with the offset, and its worst tokens.

        The arguments are those of `PretrainedNetwork.forward`, and that network's encoder.
        """
        encoder, detector = replace(encoder, tiling=self.tiling), self.detector
        plan, worst, pieces = encoder.plan(image, region), detector.empty(), []
        held_out = None if left_out is None else detector.bank.left_out(left_out)
        with one_torch_thread():
            for tile in encoder.tiles(image, plan, run):
                values = detector(tile.tokens, held_out)
                worst = detector.merge(worst, values, tile.tokens, tile.places.inside)
                pieces.append(([values], tile.places))
            return arranged(pieces, plan)[0] + self.offset, worst


def overview_tiling(tiling: Tiling, sizes: np.ndarray) -> Tiling | None:
    """Returns the overview's tiling for images of these N x 2 sizes; `None` if they are too small for one."""
    reduction = float(np.median(tiling.count_tokens(sizes.prod(axis=1)))) / TOKENS
    if reduction < LEAST_REDUCTION:
        return None
    magnification = tiling.patch * (TOKENS / float(np.median(sizes.prod(axis=1)))) ** 0.5
    return replace(tiling, magnification=min(magnification, 1.0), min_tokens=min(tiling.min_tokens, TOKENS))
