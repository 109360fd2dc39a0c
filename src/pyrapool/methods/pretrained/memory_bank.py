"""A memory bank of tokens, and the search for their nearest entries."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from pyrapool.core.threads import Mapper
from pyrapool.methods.pretrained.coreset import OwnedTokens


class LeftOut(NamedTuple):
    """A bank's difference from one built without some images.

    Attributes:
        excluded: R, marks their entries.
        substitutes: C x S, the tokens of other images that would have been kept instead.
    """

    excluded: Tensor
    substitutes: Tensor

    @property
    def is_all(self) -> bool:
        """Whether nothing is left to search."""
        return bool(self.excluded.all()) and not self.substitutes.numel()


class MemoryBank(nn.Module):
    """Gives each token's cosine distance to its nearest entry, averaged over the depths.

    Each depth finds a nearest entry of its own.

    Args:
        entries: R tokens, in which each depth is layer-normed.
        substitutes: one for each entry, as `Coreset` gives them. Only training uses them.
            With `None`, no entry has one.
        widths: the channels of each depth. They add up to C.

    Shape:
        - tokens: N x C.
        - output: N.
    """

    keys: Tensor

    def __init__(self, entries: OwnedTokens, substitutes: OwnedTokens | None, widths: Sequence[int]) -> None:
        super().__init__()
        self.entries, self.substitutes, self.widths = entries, substitutes, tuple(widths)
        self.register_buffer("keys", torch.tensor(entries.tokens).float().T.contiguous())

    def left_out(self, rows: np.ndarray) -> LeftOut:
        """Returns what `forward` needs to search as if the training `rows` had not been there."""
        excluded, substitutes = np.isin(self.entries.owners, rows), self.substitutes or self.entries
        usable = excluded & ~np.isin(substitutes.owners, rows)
        return LeftOut(torch.from_numpy(excluded), torch.from_numpy(substitutes.tokens[usable]).float().T)

    def without(self, rows: np.ndarray) -> "MemoryBank":
        """Returns the bank with no token of the training `rows`. Substitutes take their places."""
        both = OwnedTokens.joined(self.entries, self.substitutes or self.entries)
        numbers, gone = np.arange(len(both.owners)).reshape(2, -1), np.isin(both.owners, rows).reshape(2, -1)
        entries, substitutes = np.where(gone, numbers[::-1], numbers)[:, ~gone.all(axis=0)]
        return MemoryBank(both.take(entries), self.substitutes and both.take(substitutes), self.widths)

    def renumbered(self, new_rows: dict[int, int]) -> "MemoryBank":
        """Returns the bank with its owners' new training rows. An owner that has none is forgotten."""
        entries, substitutes = (
            OwnedTokens(tokens, np.array([new_rows.get(owner, -1) for owner in owners.tolist()], np.int32))
            for tokens, owners in (self.entries, self.substitutes or self.entries)
        )
        return MemoryBank(entries, self.substitutes and substitutes, self.widths)

    def forward(self, tokens: Tensor, left_out: LeftOut | None = None, mapper: Mapper = map) -> Tensor:
        """With `left_out`, and no entry left, the distance is 2. `mapper` searches each half of the bank."""
        queries = tokens.split(self.widths, 1)

        def best_products(keys: Tensor, excluded: Tensor | None) -> Tensor:
            """Depths x N."""
            best = []
            for query, entries in zip(queries, keys.split(self.widths), strict=True):
                products = query @ entries
                if excluded is not None:
                    products.masked_fill_(excluded, -len(entries))
                best.append(products.amax(1))
            return torch.stack(best)

        halves = self.keys.chunk(2, 1)
        parts = list(zip(halves, left_out.excluded.chunk(2) if left_out else (None, None), strict=False))
        if left_out and left_out.substitutes.numel():
            parts.append((left_out.substitutes, None))
        products = torch.stack(list(mapper(lambda part: best_products(*part), parts))).amax(0)
        # A layer-normed vector's squared length is its number of channels.
        return 1 - (products / torch.tensor(self.widths)[:, None]).mean(0)
