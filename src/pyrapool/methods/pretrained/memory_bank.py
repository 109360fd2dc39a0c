"""A memory bank of tokens, and the search for their nearest entries."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from pyrapool.core.threads import Mapper
from pyrapool.methods.pretrained.coreset import OwnedTokens

# The entries are searched in parts of the first size, which stay in the cache. The best of a part is found
# among the maxima of runs of the second, since `amax` is several times as quick as `argmax`.
PART, RUN = 2048, 64


class MemoryBank(nn.Module):
    """Gives each token's distance to its nearest entry, and that entry's number.

        distance = 1 - cosine + the sum of weights x (extras - the entry's extras)^2

    Args:
        entries: R rows: a token of C layer-normed channels, and then E extras, such as its place.
        widths: they add up to C. Each run of channels finds an entry of its own, and the results are
            averaged.
        weights: E.
        projection: C x P orthonormal columns, in which a single run of channels is searched. The distance
            to the entry that is found is still exact.
        supports: R, the distance from each entry to the nearest token of another part. By default 0.
        spares: more tokens, which are not searched until an update.
    """

    rows: Tensor
    scale: Tensor
    basis: Tensor | None

    def __init__(
        self,
        entries: OwnedTokens,
        widths: Sequence[int],
        weights: Sequence[float] = (),
        projection: np.ndarray | None = None,
        supports: np.ndarray | None = None,
        spares: OwnedTokens | None = None,
    ) -> None:
        super().__init__()
        self.entries, self.spares, self.widths = entries, spares, tuple(widths)
        self.weights, self.projection = tuple(weights), projection
        self.supports = np.zeros(len(entries.owners), np.float32) if supports is None else supports
        self.high_support = float(np.quantile(self.supports, 0.9))
        self.register_buffer("rows", torch.tensor(entries.tokens))
        self.register_buffer("scale", torch.tensor(self.weights))
        self.register_buffer("basis", None if projection is None else torch.tensor(projection))
        *runs, extras = self.rows.float().split([*self.widths, len(self.weights)], 1)
        self._keys = [
            torch.cat([self.project(run) / run.shape[1], extras, extras.square()], 1) for run in runs
        ]
        self._parts = self._in_parts(torch.arange(len(entries.owners)))

    def project(self, tokens: Tensor) -> Tensor:
        """Returns N x C tokens as they are searched."""
        return tokens if self.basis is None else tokens @ self.basis

    def usable(self, left_out: Sequence[int] | np.ndarray) -> Tensor:
        """Returns what `forward` needs to search as if the training rows `left_out` had not been there."""
        return torch.from_numpy(np.flatnonzero(~np.isin(self.entries.owners, left_out)))

    def without(self, left_out: Sequence[int] | np.ndarray) -> "MemoryBank":
        """Returns the bank with no token of the training rows `left_out`."""
        kept = self.usable(left_out).numpy()
        return MemoryBank(
            self.entries.take(kept), self.widths, self.weights, self.projection, self.supports[kept]
        )

    def holding(self, tokens: OwnedTokens) -> "MemoryBank":
        """Returns a bank that measures in the same way, with these entries."""
        return MemoryBank(tokens, self.widths, self.weights, self.projection)

    def renumbered(self, new_rows: dict[int, int], dropped: Sequence[int] | np.ndarray) -> OwnedTokens:
        """Returns all tokens but those of the rows `dropped`, under their owners' new rows, or -1 if none."""
        every = OwnedTokens.joined(self.entries, self.spares) if self.spares else self.entries
        tokens, owners = every.take(~np.isin(every.owners, dropped))
        return OwnedTokens(tokens, np.array([new_rows.get(owner, -1) for owner in owners.tolist()], np.int32))

    def forward(
        self, rows: Tensor, usable: Tensor | None = None, mapper: Mapper = map, scales: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Searches for N x (C + E) `rows`, and returns N distances and N numbers, of the last run.

        Args:
            rows: tokens with their extras.
            usable: leaves some training images out of the search. At least one entry must be left.
            mapper: may share the parts of the bank among threads.
            scales: E or N x E, which multiply the weights.
        """
        weights, sizes = (
            self.scale if scales is None else self.scale * scales,
            [*self.widths, len(self.weights)],
        )
        *runs, extras = rows.split(sizes, 1)
        parts, distances = self._parts if usable is None else self._in_parts(usable), []
        for number, run in enumerate(runs):
            queries = torch.cat([self.project(run), 2 * weights * extras, -weights.expand_as(extras)], 1)
            closeness, found = zip(*mapper(partial(_nearest, queries), parts[number]), strict=True)
            nearest = torch.stack(found, 1).gather(1, torch.stack(closeness, 1).argmax(1, keepdim=True))[:, 0]
            entry = self.rows[nearest].float().split(sizes, 1)
            # A layer-normed vector's squared length is its number of channels.
            distances.append(
                1 - (run * entry[number]).mean(1) + ((extras - entry[-1]).square() * weights).sum(1)
            )
        return torch.stack(distances).mean(0), nearest

    def _in_parts(self, numbers: Tensor) -> list[list[tuple[Tensor, Tensor]]]:
        """For each run of channels, the keys and the numbers of these entries, in whole runs of `RUN`."""
        padded = torch.cat([numbers, numbers[:1].expand(-len(numbers) % RUN)])
        parts = padded.split(min(PART, RUN * -(-len(padded) // (2 * RUN))))
        return [[(keys[part], part) for part in parts] for keys in self._keys]


def _nearest(queries: Tensor, part: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    """Each query's highest product with a part's keys, and the number of that entry."""
    keys, numbers = part
    products = (queries @ keys.T).unflatten(1, (-1, RUN))
    best_run = products.amax(2).argmax(1)
    closeness, place = products.gather(1, best_run[:, None, None].expand(-1, 1, RUN))[:, 0].max(1)
    return closeness, numbers[best_run * RUN + place]
