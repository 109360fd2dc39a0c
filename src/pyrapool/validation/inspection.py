"""The held-out evidence of a model with a memory bank, and the threshold that follows from it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pyrapool.core.evidence import Evidence, Sized
from pyrapool.core.reasons import REASONS
from pyrapool.validation.fusion import Fusion
from pyrapool.validation.thresholds import upper_threshold

# The images that set a threshold must not flatter it: one that lies on it is an error. So each one's evidence
# is moved this far toward the error.
NUDGE = 1e-4


@dataclass(frozen=True, eq=False)
class HeldOutObjects:
    """What a detector found in the images of an `Inspection`, and what was marked on them.

    Attributes:
        found, marked: a row for each object: its image's entry, its class's index, and the rest of `Sized`.
        near_misses, unexplained: for each image, as `Evidence` has them; the second is NaN without objects.
    """

    found: np.ndarray
    marked: np.ndarray
    near_misses: np.ndarray
    unexplained: np.ndarray

    @staticmethod
    def table(objects: Sequence[Sequence[Sized]], classes: Sequence[str]) -> np.ndarray:
        """Returns the objects of each image as `found` holds them."""
        rows = [
            (n, classes.index(each.label), *each[1:]) for n, image in enumerate(objects) for each in image
        ]
        return np.array(rows, np.float32).reshape(-1, 1 + len(Sized._fields))

    def by_image(self, table: np.ndarray, classes: Sequence[str]) -> list[tuple[Sized, ...]]:
        """Undoes `table`."""
        objects: list[list[Sized]] = [[] for _ in self.near_misses]
        for image, label, score, area, length, cluster, at_edge, pieces in table.tolist():
            rest = int(cluster), bool(at_edge), int(pieces)
            objects[int(image)].append(Sized(classes[int(label)], score, area, length, *rest))
        return list(map(tuple, objects))


@dataclass(frozen=True, eq=False)
class Inspection:
    """What turns the scores of a model with a memory bank into pass or fail.

    The arrays have an entry for each training image that could be held out. A good one that was fed back, and
    so is no sample of the line's parts, has none.

    Attributes:
        fusion: gives the evidence of a defect.
        anomalies, groups: what it gave each image without its group, in which near-duplicates are joined.
        rate_anomalies, rate_groups: the same with the certain groups alone. These set the threshold,
            unless they are NaN.
        is_good: whether the image is labelled good.
        set_aside: whether it is, but has something that no other good part confirms. It counts as a false
            reject under any threshold, and never raises one.
        named, unknown: as `Evidence` has the first; and whether the image was foreign.
        objects: for a model that detects.
    """

    fusion: Fusion
    anomalies: np.ndarray
    groups: np.ndarray
    rate_anomalies: np.ndarray
    rate_groups: np.ndarray
    is_good: np.ndarray
    set_aside: np.ndarray
    named: np.ndarray
    unknown: np.ndarray
    objects: HeldOutObjects | None = None

    def setters(self, of_defects: bool) -> np.ndarray:
        """Marks the images that set a threshold on missed defects, or else on false rejects."""
        return (self.is_good != of_defects) & ~np.isnan(self.rate_anomalies)

    def threshold(self, false_rejects: float, missed_defects: float | None = None) -> float | None:
        """Returns the evidence above which a part fails; `None` if no image was held out to set it.

        It is set for the share `missed_defects` if that is given, and otherwise for `false_rejects`.
        """
        rows, trusted = self.setters(missed_defects is not None), self.is_good & ~self.set_aside
        if not rows.any() or not trusted.any():
            return None
        scores, groups = np.where(self.set_aside, np.inf, self.rate_anomalies)[rows], self.rate_groups[rows]
        if missed_defects is None:
            threshold = upper_threshold(scores, groups, false_rejects)
        else:
            threshold = -upper_threshold(-scores, groups, missed_defects)
        # Where the known defects are plain to see, a threshold just under them would pass any fainter kind,
        # and above the worst good part it saves next to no false reject.
        return min(threshold, float(self.rate_anomalies[trusted].max()))

    def errors(self, of_defects: bool, threshold: float) -> np.ndarray:
        """Marks those of the `setters` that the anomaly alone puts on the wrong side of `threshold`."""
        fails = self._nudged(self.rate_anomalies) > threshold
        return (fails == self.is_good)[self.setters(of_defects)]

    def evidence(self, classes: Sequence[str]) -> list[Evidence]:
        """Returns each image's evidence."""
        obstacles = self.unknown * REASONS.index("unknown")
        rows = zip(self._nudged(self.anomalies), self.named.tolist(), obstacles.tolist(), strict=True)
        evidence = [Evidence(float(anomaly), named=named, obstacle=code) for anomaly, named, code in rows]
        if (objects := self.objects) is None:
            return evidence
        found, near_misses = objects.by_image(objects.found, classes), objects.near_misses.tolist()
        unexplained = [None if np.isnan(each) else each for each in objects.unexplained.tolist()]
        return [
            replace(each, objects=own, near_miss=near_miss, unexplained=rest)
            for each, own, near_miss, rest in zip(evidence, found, near_misses, unexplained, strict=True)
        ]

    def _nudged(self, anomalies: np.ndarray) -> np.ndarray:
        floor = self.rate_anomalies[self.is_good & ~self.set_aside].max(initial=-np.inf)
        values = np.where(self.set_aside, np.fmax(anomalies, floor), anomalies).astype(float)
        return values + np.where(self.is_good, NUDGE, -NUDGE)
