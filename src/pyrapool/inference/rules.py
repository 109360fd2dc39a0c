"""Acceptance rules: which findings a part may have, and what else must hold for it to pass."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import hypot

import numpy as np
from scipy.ndimage import binary_dilation, label

from pyrapool.core.sample import Region
from pyrapool.inference.findings import Finding
from pyrapool.inference.measuring import reduced

UNITS = ("mm", "mm2", "px", "px2")
# Findings of one class are sized together if they lie in neighbouring cells of this many pixels a side.
# Otherwise a crack that was found in pieces would pass as several short ones.
GAP = 8
# A defect raises the anomaly map in the tokens round it. An excused finding accounts for this many.
HALO = 1


@dataclass(frozen=True)
class Rule:
    """What is acceptable of one class. A class with no rule has these defaults, so any finding fails.

    Attributes:
        label: the class.
        ignore_below: a finding that is smaller is not counted.
        unit: of that size: "mm" or "px" for a length, "mm2" or "px2" for an area.
        max_count: the most counted findings that a part may have; `None` for any number.
    """

    label: str
    ignore_below: float = 0.0
    unit: str = "px"
    max_count: int | None = 0

    def size(self, finding: Finding) -> float:
        """Returns a finding's size in this rule's unit. What lies in a box may be as long as its diagonal."""
        scale = 1.0 if self.unit.startswith("px") else finding.mm_per_pixel
        assert scale is not None
        if self.unit.endswith("2"):
            return finding.area * scale**2
        return scale * (hypot(finding.length, finding.width) if finding.mask is None else finding.length)


def apply_rules(findings: Sequence[Finding], rules: Sequence[Rule], region: Region) -> list[Finding]:
    """Returns the findings of one `region` of an image, with those that the rules accept marked `excused`."""
    result = list(findings)
    for rule in rules:
        rows = [row for row, each in enumerate(findings) if each.label == rule.label]
        ignored = _ignored([findings[row] for row in rows], rule, region)
        few = rule.max_count is None or (~ignored).sum() <= rule.max_count
        for row in np.compress(ignored | few, rows):
            result[row] = replace(findings[row], excused=True)
    return result


def _ignored(findings: Sequence[Finding], rule: Rule, region: Region) -> np.ndarray:
    """Marks those under the rule's size. One that touches the region's edge may go on beyond it."""
    if not findings or not rule.ignore_below:
        return np.zeros(len(findings), bool)
    cells, places = np.zeros((region.ymax // GAP + 1, region.xmax // GAP + 1), bool), []
    for finding in findings:
        (top, above), (left, before) = divmod(finding.box.ymin, GAP), divmod(finding.box.xmin, GAP)
        rows, columns = np.nonzero(reduced(np.pad(finding.pixels, ((above, 0), (before, 0))), GAP))
        cells[top + rows, left + columns] = True
        places.append((top + rows[0], left + columns[0]))
    clusters = label(cells, np.ones((3, 3)))[0][tuple(np.transpose(places))]
    margins = (np.array([finding.box for finding in findings]) - region) * (1, 1, -1, -1)
    sizes = np.where(margins.min(axis=1) > 0, list(map(rule.size, findings)), np.inf)
    return np.bincount(clusters, sizes)[clusters] < rule.ignore_below


def without_excused(anomaly_map: np.ndarray, findings: Sequence[Finding], region: Region) -> np.ndarray:
    """Returns a region's anomaly map with 0 in and next to each token that an excused finding touches."""
    covered = np.zeros(anomaly_map.shape, bool)
    scale, last = np.divide(covered.shape, (region.height, region.width)), np.subtract(covered.shape, 1)
    for finding in findings:
        if finding.excused:
            box = finding.box
            rows = ((np.arange(box.ymin, box.ymax) + 0.5 - region.ymin) * scale[0]).astype(int)
            columns = ((np.arange(box.xmin, box.xmax) + 0.5 - region.xmin) * scale[1]).astype(int)
            rows, row_starts = np.unique(rows.clip(0, last[0]), return_index=True)
            columns, column_starts = np.unique(columns.clip(0, last[1]), return_index=True)
            touched = np.logical_or.reduceat(finding.pixels, row_starts, 0)
            covered[np.ix_(rows, columns)] |= np.logical_or.reduceat(touched, column_starts, 1)
    return np.where(binary_dilation(covered, np.ones((3, 3)), HALO), 0, anomaly_map)
