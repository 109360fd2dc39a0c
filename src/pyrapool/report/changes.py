"""What a new model mends and breaks, against an old one on the same images."""

from typing import Any, NamedTuple

import numpy as np

from pyrapool.inference.rows import describe_sample
from pyrapool.report.assessment import Assessment
from pyrapool.report.wording import fraction
from pyrapool.validation.metrics import percent


class Changes(NamedTuple):
    """The assessments of the `new` and the `old` model, and the name and SHA-256 of the `old_file`."""

    new: Assessment
    old: Assessment
    old_file: tuple[str, str]

    def gains(self) -> np.ndarray:
        """Returns a number for each image, which is above 0 if it is mended, and below if it is broken.

        If both models give verdicts, only those count. Otherwise the labels do, and a class that a model
        lacks is wrong; but if both have a class of good parts, passing or stopping the right part comes
        first.
        """
        new, old, gains = self.new, self.old, np.zeros(len(self.new.samples), int)
        for sign, each in ((1, new), (-1, old)):
            if new.decisions and old.decisions and (decisions := each.decisions):
                gains += 2 * sign * ~(decisions.escaped | decisions.rejected)
            if not (new.evidence and old.evidence):
                known = [set(sample.labels) <= set(each.model.classes) for sample in each.samples]
                gains += sign * (~each.wrong & known)
        return gains

    def why_worse(self) -> str | None:
        """Says how the new model is worse, if it passes a defect that the old one stops or errs more."""
        new, old = self.new.decisions, self.old.decisions
        if old and not new:
            return "it has no class of good parts"
        if new and old and (escapes := int((new.escaped & ~old.escaped).sum())):
            return f"it passes {escapes:,} of the defective parts that the old one stops"
        gains = self.gains()
        broken, mended = (gains < 0).sum(), (gains > 0).sum()
        return f"it breaks {broken:,} images and mends {mended:,}" if broken > mended else None

    def listed(self) -> dict[str, list[dict[str, Any]]]:
        """Returns the images that are mended and those that are broken, with what each was and is."""
        gains = self.gains()
        return {
            name: [self._entry(row) for row in np.flatnonzero(rows).tolist()]
            for name, rows in (("mended", gains > 0), ("broken", gains < 0))
        }

    def old_figures(self) -> str:
        """Returns a clause that gives the old model's figures."""
        if decisions := self.old.decisions:
            missed, rejected = fraction(decisions.missed_defects), fraction(decisions.false_rejects)
            found = self.old.comparison and self.old.comparison.figures
            precision = f"mAP {percent(found.map50)}, " if found else ""
            return f"with {precision}missed defects {missed} and false rejects {rejected}"
        before = percent(self.old.figures.mean_per_class_accuracy or self.old.figures.map_area or 0)
        return f"which scores {before} on the classes that it knows"

    def _entry(self, row: int) -> dict[str, Any]:
        def answer(each: Assessment) -> str:
            if not each.evidence or each.decisions is None:
                return each.predicted(row)
            verdict = each.decisions.verdict(row)
            return (
                verdict if self.new.evidence and self.old.evidence else f"{each.predicted(row)} ({verdict})"
            )

        sample = self.new.samples[row]
        return {
            "path": describe_sample(sample),
            "true": "|".join(sample.labels),
            "was": answer(self.old),
            "is": answer(self.new),
        }
