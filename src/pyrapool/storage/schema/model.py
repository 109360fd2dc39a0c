"""The records that every model has, whatever its method."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field, JsonValue, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from pyrapool.core.limits import MAX_PIXELS, MAX_SIDE
from pyrapool.storage.schema.base import (
    ByKind,
    FileRecord,
    Flags,
    IntegerMatrix,
    Integers,
    Matrix,
    Range,
    Scale,
    Share,
    Side,
    Vector,
)
from pyrapool.storage.schema.papers import Pipeline
from pyrapool.storage.schema.pretrained import Pretrained


class View(FileRecord):
    builds = "inference.view.View"
    kind: Literal["view"]
    channels: tuple[PositiveInt, ...]
    projection: Literal["max", "mean", "middle"] | None
    hidden_bits: IntegerMatrix | None
    hidden_width: Annotated[int, Field(ge=0, le=MAX_SIDE)]


class Calibration(FileRecord):
    builds = "validation.calibration.Calibration"
    attributes: ClassVar = {"inverse_temperature": "scale"}
    kind: Literal["calibration"]
    inverse_temperature: PositiveFloat
    offsets: Vector
    distrusted: Range


class IntensityRange(FileRecord):
    builds = "features.intensity.IntensityRange"
    kind: Literal["intensity-range"]
    low: float
    high: float
    dimmest: float
    flattest: float


class Outcomes(FileRecord):
    builds = "validation.outcomes.Outcomes"
    kind: Literal["outcomes"]
    true: Integers
    predicted: Integers
    right: Flags
    confidence: Vector
    unknown: Flags


class Validation(FileRecord):
    builds = "validation.estimate.Validation"
    kind: Literal["validation"]
    estimate: Share | None
    interval: Range | None
    per_class: tuple[Share | None, ...]
    outcomes: Outcomes
    ood_scores: Vector
    own_threshold: PositiveInt


class Fusion(FileRecord):
    builds = "validation.fusion.Fusion"
    kind: Literal["fusion"]
    good: NonNegativeInt
    resemblance: Scale | None
    margin: Scale | None
    known: Scale | None
    weight: float
    unusual: float
    steepness: float
    good_gain: float


class HeldOutObjects(FileRecord):
    builds = "validation.inspection.HeldOutObjects"
    kind: Literal["held-out-objects"]
    found: Matrix
    marked: Matrix
    near_misses: Vector
    unexplained: Vector


class Inspection(FileRecord):
    builds = "validation.inspection.Inspection"
    kind: Literal["inspection"]
    fusion: Fusion
    anomalies: Vector
    groups: Integers
    rate_anomalies: Vector
    rate_groups: Integers
    is_good: Flags
    set_aside: Flags
    named: Vector
    unknown: Flags
    objects: HeldOutObjects | None


class DetectionFigures(FileRecord):
    builds = "validation.detection_metrics.DetectionFigures"
    kind: Literal["detection-figures"]
    images: PositiveInt
    objects: NonNegativeInt
    map50: Share | None
    map50_95: Share | None
    per_class: tuple[Share | None, ...]
    recall: Share | None
    false_per_image: float
    mask_iou: Share | None
    good_with_findings: Share | None


class DetectionValidation(FileRecord):
    builds = "validation.detection.DetectionValidation"
    kind: Literal["detection-validation"]
    min_confidence: Share
    has_masks: bool
    figures: DetectionFigures | None
    largest: tuple[Range, ...]


class Size(FileRecord):
    builds = "inference.rules.Size"
    kind: Literal["size"]
    value: Annotated[float, Field(ge=0)]
    unit: Literal["mm", "mm2", "px", "px2"]


class Rule(FileRecord):
    builds = "inference.rules.Rule"
    kind: Literal["rule"]
    label: str
    ignore_below: Annotated[float, Field(ge=0)]
    unit: Literal["mm", "mm2", "px", "px2"]
    max_count: NonNegativeInt | None
    max_size: Size | None


class Policy(FileRecord):
    builds = "inference.policy.Policy"
    kind: Literal["policy"]
    review_below: Share
    false_alarms: Share
    good: str | None
    false_rejects: Share
    missed_defects: Share | None
    mm_per_pixel: PositiveFloat | None
    rules: tuple[Rule, ...]


class Ledger(FileRecord):
    builds = "validation.ledger.Ledger"
    kind: Literal["ledger"]
    fingerprints: Integers
    signatures: IntegerMatrix
    signs: IntegerMatrix
    groups: Integers
    group_names: Integers
    originals: Integers
    descriptions: IntegerMatrix
    appearances: Matrix


class DriftReference(FileRecord):
    builds = "validation.drift.DriftReference"
    kind: Literal["drift-reference"]
    cutoffs: Matrix
    rates: Matrix


class Model(FileRecord):
    builds = "inference.model.Model"
    kind: Literal["model"]
    method: str
    settings: dict[str, JsonValue]
    seed: NonNegativeInt
    classes: tuple[str, ...]
    values: tuple[bool | int | float | str, ...]
    multilabel: bool
    view: View
    predictor: Annotated[Pipeline | Pretrained, ByKind]
    calibration: Calibration
    intensity: IntensityRange
    validation: Validation
    policy: Policy
    ledger: Ledger
    unlabelled: Ledger | None
    needs_region: bool
    image_size: tuple[Side, Side] | None
    drift: DriftReference | None
    inspection: Inspection | None
    detection: DetectionValidation | None
    frames: tuple[tuple[Side, Side], ...]
    made: Annotated[str, Field(pattern=r"^\d{4}-\d\d-\d\d$")] | None
    parent: Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")] | None

    @model_validator(mode="after")
    def _one_entry_per_class(self) -> "Model":
        lengths = {len(self.values), len(self.calibration.offsets), len(self.validation.per_class)}
        if lengths | {self.ledger.signs.shape[1]} != {len(self.classes)}:
            raise ValueError("values, offsets, per_class and signs should each have one entry per class")
        if self.drift and len(self.drift.rates) != (1 if self.multilabel else len(self.classes)):
            raise ValueError("drift should have a row per class, or one in a multi-label model")
        if self.image_size and self.image_size[0] * self.image_size[1] > MAX_PIXELS:
            raise ValueError("image_size should be within the limit on an image")
        return self
