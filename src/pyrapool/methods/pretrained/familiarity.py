"""Whether an image as a whole is far from every training token, as a foreign photograph or a broken frame is.

Unlike the head's out-of-distribution score, this needs no class scores, and works with one image a class.
"""

import numpy as np
import torch
from torch import Tensor, nn

from pyrapool.core.rows import RowFile
from pyrapool.core.run import Run
from pyrapool.core.threads import one_torch_thread
from pyrapool.features.tiling import Plan
from pyrapool.features.tokens import TileTokens
from pyrapool.methods.method import Task
from pyrapool.methods.pretrained.coreset import OwnedTokens
from pyrapool.methods.pretrained.memory_bank import MemoryBank
from pyrapool.validation.folds import rows_by_group

# An image is probed at the tokens of a lattice with this many a side.
LATTICE = 8
# The reference's tokens come from this many images of each training or update.
REFERENCE_IMAGES = 256
# In cosine distance, for DINOv2: the threshold lies a margin above the median of held-out images. It is at
# least the floor, and at most the ceiling unless some held-out image is above that.
MARGIN, FLOOR, CEILING = 0.12, 0.35, 0.5


class ForeignScore(nn.Module):
    """Gives a high quantile of the distances from an image's probes to the reference, less a threshold.

    A defect moves a few probes, and leaves the quantile alone. A frame that is half black moves half.

    Args:
        reference: tokens of training images of every class.
        threshold: above which an image is foreign.
        lattice: the probes a side.
        rank: the quantile is the distance of this rank, from the highest.

    Shape:
        - probes: lattice² x C.
        - output: 1.
    """

    def __init__(
        self,
        reference: MemoryBank,
        threshold: float,
        lattice: int = LATTICE,
        rank: int = 17,
    ) -> None:
        super().__init__()
        self.reference, self.threshold = reference, threshold
        self.lattice, self.rank = lattice, rank

    def forward(self, probes: Tensor, usable: Tensor | None = None) -> Tensor:
        return self.reference(probes, usable)[0].topk(self.rank).values[-1:] - self.threshold


def probe(tile: TileTokens, plan: Plan, lattice: int) -> Tensor:
    """Returns lattice² x C: the tile's tokens on the region's lattice, and 0 at the other points."""
    points = plan.first + (2 * torch.arange(lattice)[:, None] + 1) * (plan.last - plan.first) // (2 * lattice)
    grid = tile.places.grid
    hits = (points[:, None, :1] == grid[:, 0]) & (points[None, :, 1:] == grid[:, 1]) & tile.places.owned
    found, places = hits.flatten(0, 1).float().max(1)
    return tile.tokens[places] * found[:, None]


def fit_foreign_score(
    probes: RowFile,
    rows: np.ndarray,
    widths: tuple[int, ...],
    size: int,
    task: Task,
    earlier: tuple[OwnedTokens, np.ndarray] | None,
    run: Run,
) -> tuple[ForeignScore, np.ndarray]:
    """Fills the reference, and sets the threshold.

    Args:
        probes, rows: the probes of some training images, and their rows among the task's N.
        widths: the channels of each depth.
        size: the most tokens in the reference.
        task: gives the labels and groups.
        earlier: in an update, the model's reference, and the held-out quantiles of the task's first rows.
        run: supplies the seed and the threads.

    Returns:
        The score, and the N quantiles without each image's own group, which are NaN where they are not known.
    """
    targets, groups, members = task.targets, task.groups, rows_by_group(task.groups)
    chosen = targets.rows(rows).rarest_first(run.random("probes"))[:REFERENCE_IMAGES]
    tokens = probes.take(chosen)
    pool = OwnedTokens(np.vstack(list(tokens)), rows[chosen].repeat(tokens.shape[1]).astype(np.int32))
    if earlier:
        pool = OwnedTokens.joined(pool, earlier[0].take(earlier[0].owners >= 0))
    # Random tokens, with as even a share as can be for each class.
    kept = pool.take(targets.rows(pool.owners).rarest_first(run.random("reference"))[:size])
    unset = ForeignScore(MemoryBank(kept, widths), 0.0)

    def quantile(place: int) -> float:
        usable = unset.reference.usable(members[groups[rows[place]]])
        with one_torch_thread():
            own = torch.from_numpy(probes.take([place])[0]).float()
            return float(unset(own, usable)) if len(usable) else np.nan

    quantiles = np.append(earlier[1] if earlier else [], np.full(len(task.samples), np.nan))
    quantiles[rows] = list(run.map(quantile, range(len(rows))))
    known, threshold = ~np.isnan(quantiles), CEILING
    if known.any():
        threshold = np.clip(np.median(quantiles[known]) + MARGIN, FLOOR, max(CEILING, quantiles[known].max()))
        # Where a class is seen again in another group, that shows how far apart its images may be.
        repeated = known & (targets.signs[:, np.array(targets.group_counts(groups)) > 1] > 0).any(axis=1)
        if repeated.any():
            threshold = max(threshold, np.quantile(quantiles[repeated], 0.98, method="lower"))
    return ForeignScore(unset.reference, float(threshold)), quantiles
