"""What a model knows of its training images, short of their pixels and names."""

from dataclasses import dataclass, fields, replace

import numpy as np

from pyrapool.validation.folds import link_groups


@dataclass(frozen=True, eq=False)
class Ledger:
    """A row per image. `validation.groups` makes it.

    Attributes:
        fingerprints: a hash of its pixels.
        signatures: a hash by which a re-save of it is known, from `data.signatures`.
        signs: its labels, as in `Targets`.
        groups: a number that it shares with the images from which it must not be split.
        group_names: a hash of the group that the user gave it, or of the file that it is a region of; or 0.
        originals: a hash of the name of the image that it is an exported copy of; or 0.
        descriptions: by which a turned or cropped copy is known, from `validation.matching`; or zeros, which
            take no columns if every row has them.
        appearances: its brightness, sharpness and direction, from `data.appearance`; or NaN.
    """

    fingerprints: np.ndarray
    signatures: np.ndarray
    signs: np.ndarray
    groups: np.ndarray
    group_names: np.ndarray
    originals: np.ndarray
    descriptions: np.ndarray
    appearances: np.ndarray

    def certain_groups(self) -> np.ndarray:
        """Returns groups with no guess in them: of equal pixels, an equal group name or an equal original."""
        hashes = (self.fingerprints, self.group_names, self.originals)
        return link_groups(*([value or None for value in each.tolist()] for each in hashes))

    def rows(self, chosen: np.ndarray) -> "Ledger":
        """Returns the ledger of the `chosen` rows, with their groups numbered from 0."""
        part = Ledger(*(getattr(self, field.name)[chosen] for field in fields(self)))
        return replace(part, groups=link_groups(part.groups.tolist()))

    def joined(self, later: "Ledger") -> "Ledger":
        """Returns these rows and then `later`, whose classes start with these. A repeat keeps its group."""
        earlier = dict(zip(self.fingerprints.tolist(), self.group_names.tolist(), strict=True))
        inherited = np.array([earlier.get(each, 0) for each in later.fingerprints.tolist()], np.uint64)
        names = np.where(later.group_names, later.group_names, inherited)
        width = max(self.descriptions.shape[1], later.descriptions.shape[1])
        parts = [
            replace(
                part,
                signs=_widened(part.signs, later.signs.shape[1], -1),
                descriptions=_widened(part.descriptions, width, 0),
            )
            for part in (self, replace(later, groups=-1 - later.groups, group_names=names))
        ]
        both = Ledger(
            *(np.concatenate([getattr(part, each.name) for part in parts]) for each in fields(self))
        )
        return replace(both, groups=link_groups(both.groups.tolist(), both.certain_groups().tolist()))


def _widened(matrix: np.ndarray, width: int, fill: int) -> np.ndarray:
    return np.pad(matrix, ((0, 0), (0, width - matrix.shape[1])), constant_values=fill)
