"""Acceptance rules: which findings a part may have."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from math import inf
from typing import NamedTuple

from pyrapool.core.evidence import Sized

UNITS = ("mm", "mm2", "px", "px2")
# Without `max_size`, a finding may be this much longer than any in training, for the error of measuring it.
LEEWAY = 1.2


class Size(NamedTuple):
    """A length, if the `unit` is "mm" or "px"; or an area, if it is "mm2" or "px2"."""

    value: float
    unit: str

    def __str__(self) -> str:
        return f"{self.value:g} {self.unit}"

    def of(self, found: Sized, mm_per_pixel: float | None) -> float:
        """Returns a finding's size in this unit."""
        scale = 1.0 if self.unit.startswith("px") else mm_per_pixel
        assert scale is not None
        return found.area * scale**2 if self.unit.endswith("2") else found.length * scale


@dataclass(frozen=True)
class Rule:
    """What is acceptable of one class. A class with no rule has these defaults, so any finding fails.

    Attributes:
        label: the class.
        ignore_below, unit: a finding that is smaller is not counted.
        max_count: the most counted findings that a part may have; `None` for any number.
        max_size: the largest that a counted finding may be. By default, the largest in training.
    """

    label: str
    ignore_below: float = 0.0
    unit: str = "px"
    max_count: int | None = 0
    max_size: Size | None = None

    @property
    def allows_any(self) -> bool:
        """Whether some finding could pass it."""
        return self.ignore_below > 0 or self.max_count != 0


def excused_objects(
    objects: Sequence[Sized],
    hidden: Collection[str],
    rules: Sequence[Rule],
    mm_per_pixel: float | None,
    largest: Mapping[str, tuple[float, float]],
) -> tuple[bool, ...]:
    """Marks the findings of one image that the rules accept.

    Args:
        objects: its findings.
        hidden: the classes that may lie within another's finding. If a rule limits one, nothing is excused.
        rules: at most one for each class.
        mm_per_pixel: for the sizes in millimetres.
        largest: the greatest length and area of each class in training, in pixels.
    """
    excused = [False] * len(objects)
    if set(hidden) - {rule.label for rule in rules if rule.max_count is None}:
        return tuple(excused)
    for rule in rules:
        own = {row: each for row, each in enumerate(objects) if each.label == rule.label}
        # Pieces that lie close together may be one crack, and one at the edge may go on beyond it.
        least, totals = Size(rule.ignore_below, rule.unit), Counter[int]()
        for each in own.values():
            totals[each.cluster] += inf if each.at_edge else least.of(each, mm_per_pixel)  # type: ignore[assignment]
        counted = {row for row, each in own.items() if totals[each.cluster] >= least.value}
        are_few = rule.max_count is None or sum(own[row].pieces for row in counted) <= rule.max_count
        length, area = largest.get(rule.label, (inf, inf))
        limits = (
            [rule.max_size] if rule.max_size else [Size(LEEWAY * length, "px"), Size(LEEWAY**2 * area, "px2")]
        )
        for row, each in own.items():
            excused[row] = row not in counted or (
                are_few and all(s.of(each, mm_per_pixel) <= s.value for s in limits)
            )
    return tuple(excused)
