"""A bounded subset of a stream of tokens, such that every token is near one that is kept."""

from typing import NamedTuple

import numpy as np
import torch

# The coreset is chosen from a pool of this many times its size.
POOL = 4
# Each round picks the first number of tokens among the second number that are farthest from those chosen.
PICKS, SHORTLIST = 64, 512
CHUNK = 4096


class OwnedTokens(NamedTuple):
    """N x C `tokens` in half precision, and their N `owners`: training rows, or -1 for a forgotten one."""

    tokens: np.ndarray
    owners: np.ndarray

    @classmethod
    def joined(cls, *parts: "OwnedTokens") -> "OwnedTokens":
        """Returns the tokens of all `parts`, in order."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, rows: np.ndarray) -> "OwnedTokens":
        """Returns the tokens that `rows` numbers or marks."""
        return OwnedTokens(self.tokens[rows], self.owners[rows])


class Coreset:
    """Keeps at most `size` tokens, merging and reducing as they come.

    Half are chosen by the greedy k-centre rule. One of those may stand for the like tokens of every image, so
    leaving out its group would leave a hole where a bank built without that group has none. So with each
    comes its nearest token of another group.

    Args:
        size: the most tokens.
        groups: the group of each training row.
        projection: C x P, in which distances are measured.
    """

    def __init__(self, size: int, groups: np.ndarray, projection: np.ndarray) -> None:
        self._size, self._groups, self._projection = size, np.append(groups, -1), projection
        self._pool: list[OwnedTokens] = []

    def add(self, tokens: np.ndarray, owners: np.ndarray | int) -> None:
        """Adds N x C tokens, with the training row of each or of all."""
        owners = np.broadcast_to(owners, len(tokens)).astype(np.int32)
        self._pool.append(OwnedTokens(tokens.astype(np.float16, copy=False), owners))
        if sum(len(part.owners) for part in self._pool) > POOL * self._size:
            self._pool = [self.reduce()[0]]

    def reduce(self) -> tuple[OwnedTokens, np.ndarray]:
        """Returns the kept tokens, and for each the nearest token of another group, or else itself."""
        pool = OwnedTokens.joined(*self._pool)
        groups, parts = self._groups[pool.owners], torch.from_numpy(pool.tokens).split(CHUNK)
        points = np.vstack([part.float().numpy() @ self._projection for part in parts])
        if len(set(groups)) < 2:
            kept = k_centres(points, self._size) if len(points) > self._size else np.arange(len(points))
            return pool.take(kept), pool.tokens[kept]
        kept = k_centres(points, self._size // 2) if len(points) > self._size else np.arange(len(points))
        nearest = nearest_of_other_groups(points, groups, kept)
        more = np.setdiff1d(nearest, kept)
        nearest = np.append(nearest, nearest_of_other_groups(points, groups, more))
        return pool.take(np.append(kept, more)), pool.tokens[nearest]


def nearest_of_other_groups(points: np.ndarray, groups: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Returns, for each of `rows`, the row of the nearest of N x D points that is in another group."""
    half_norms, nearest = np.square(points).sum(axis=1) / 2, []
    for part in np.array_split(rows, 1 + len(rows) // 256):
        closeness = points[part] @ points.T
        closeness -= half_norms
        closeness[groups[part, None] == groups] = -np.inf
        nearest.append(closeness.argmax(axis=1))
    return np.concatenate(nearest)


def k_centres(points: np.ndarray, count: int) -> np.ndarray:
    """Returns the rows of `count` of N x D points, each the farthest of a shortlist from those before it.

    This is the greedy k-centre rule of PatchCore. Picking in rounds makes it matrix products.
    """
    points = points - points.mean(axis=0)
    norms = np.square(points).sum(axis=1)
    # Squared distances to the nearest chosen point; at first, only an order in which the outermost leads.
    gaps, chosen = 4 * norms.max() + norms, list[int]()
    while len(chosen) < count:
        far = np.argpartition(-gaps, min(SHORTLIST, len(gaps) - 1))[:SHORTLIST]
        local, picks = gaps[far], []
        between = (norms[far, None] + norms[far] - 2 * points[far] @ points[far].T).clip(0)
        for _ in range(min(PICKS, count - len(chosen))):
            picks.append(int(local.argmax()))
            local = np.minimum(local, between[picks[-1]])
            local[picks[-1]] = -1
        new = far[picks]
        chosen += new.tolist()
        products = -2 * points[new] @ points.T
        products += norms[new, None]
        gaps = np.minimum(gaps, (products.min(axis=0) + norms).clip(0))
        gaps[new] = -1
    return np.array(chosen)
