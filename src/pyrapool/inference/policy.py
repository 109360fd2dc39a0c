"""How a model's scores become decisions. The user sets this, and no training depends on it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

from pyrapool.core.errors import SettingsError
from pyrapool.core.evidence import Sized
from pyrapool.core.settings import unknown_name
from pyrapool.inference.rules import Rule, excused_objects


@dataclass(frozen=True)
class Limits:
    """What follows from training, and from the rates that the user chose. A `Model` works these out.

    Attributes:
        threshold: the evidence of a defect above which a part fails; `None` if no image could set it.
        finds_defects: whether a detector has found any held-out object.
        largest: the greatest length and area of each class of objects in training, in pixels.
        frames: the widths and heights of the training images, if a fixed camera took them.
    """

    threshold: float | None = None
    finds_defects: bool = False
    largest: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    frames: tuple[tuple[int, int], ...] = ()


@dataclass(frozen=True)
class Policy:
    """The thresholds, and the class that they guard.

    Attributes:
        review_below: a prediction that is less confident, or unknown, is marked for review.
        false_alarms: the share of known images that may be called unknown.
        good: the class of good parts, if there is one.
        false_rejects: the share of good parts that may fail.
        missed_defects: if given, the threshold is set for this share of passed defects instead.
        mm_per_pixel: the scale of the images, if it is known.
        rules: which findings a part may have.
        limits: the thresholds that go with these.
    """

    review_below: float = 0.8
    false_alarms: float = 0.05
    good: str | None = None
    false_rejects: float = 0.05
    missed_defects: float | None = None
    mm_per_pixel: float | None = None
    rules: tuple[Rule, ...] = ()
    limits: Limits = field(default_factory=Limits, compare=False)

    @property
    def measures_sizes(self) -> bool:
        """Whether a size decides or is reported in millimetres, which holds only at the frame's own size."""
        return self.mm_per_pixel is not None or any(rule.allows_any for rule in self.rules)

    def excused(self, objects: Sequence[Sized], hidden: Sequence[str] = ()) -> tuple[bool, ...]:
        """Marks the findings of one image that the rules accept. `hidden` is as in `Evidence`."""
        return excused_objects(objects, hidden, self.rules, self.mm_per_pixel, self.limits.largest)

    def accepts(self, marked: Sequence[Sized]) -> bool:
        """Tells whether some defects were `marked` on a part, and the rules excuse them all."""
        return bool(marked) and all(self.excused(marked))

    def choices(self) -> dict[str, Any]:
        """Returns the rates and the class of good parts, which `train` takes too."""
        return {
            name: value
            for name, value in vars(self).items()
            if name not in ("mm_per_pixel", "rules", "limits")
        }

    def check(self, classes: Sequence[str], multilabel: bool) -> None:
        """Raises `SettingsError` unless the values suit a model of these classes."""
        for name in ("review_below", "false_alarms", "false_rejects", "missed_defects"):
            if (value := getattr(self, name)) is None and name == "missed_defects":
                continue
            if not isinstance(value, Real) or not 0 <= float(value) <= 1:
                raise SettingsError(
                    f"Bad value {value!r} for '{name}'. Give a share from 0 to 1, such as 0.05 for 5%."
                )
        scale = self.mm_per_pixel
        if scale is not None and not (isinstance(scale, Real) and 1e-12 < float(scale) < 1e12):
            raise SettingsError(
                f"Bad value {scale!r} for 'mm_per_pixel'. Give the side of one pixel in mm, such as 0.05."
            )
        if self.good is not None and multilabel:
            raise SettingsError(
                "A multi-label task has no good class: a good part has no label. Leave it out."
            )
        if self.good is not None and self.good not in classes:
            raise unknown_name("class", self.good, list(classes))

    def check_rates(self, inspects: bool, has_defects: bool) -> None:
        """Raises `SettingsError` if a rate is chosen for which the model cannot set a threshold."""
        if not inspects and (self.missed_defects is not None or self.false_rejects != Policy.false_rejects):
            raise SettingsError(
                "--false-rejects and --missed-defects set the threshold of a verdict, which takes a memory "
                "bank. Train with the default method, and a class of good parts (--good)."
            )
        if self.missed_defects is not None and not has_defects:
            raise SettingsError(
                "--missed-defects takes images of defects, and the model has none. "
                "Add some, or give --false-rejects."
            )
