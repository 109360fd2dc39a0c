"""The schema of the model file: every record, its keys and their types. Changing one takes a new format.

A record is a JSON object whose `kind` names one of the classes below. `builds` is the class that holds it
in memory, whose constructor takes the record's keys, and which has them as attributes; `attributes` gives
those that it calls otherwise. So renaming a class or an attribute changes this file, but not the format.
"""

from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    JsonValue,
    NonNegativeInt,
    PlainValidator,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    model_validator,
)

from pyrapool.core.limits import MAX_CLASSES, MAX_PIXELS, MAX_SIDE

FORMAT_VERSION = 2


def _tensor(kinds: str, dimensions: int | None) -> PlainValidator:
    """A reference, {"tensor": NAME}, to an array of one of these NumPy kinds with so many dimensions."""

    def resolve(node: Any, info: ValidationInfo) -> np.ndarray:
        name = node.get("tensor") if isinstance(node, dict) else None
        array = (info.context or {}).get(name) if isinstance(name, str) else None
        if array is None:
            raise ValueError("should name one of the file's tensors")
        if array.dtype.kind not in kinds or dimensions not in (None, array.ndim):
            raise ValueError(f"should not be a tensor of {array.dtype} with shape {array.shape}")
        return array

    return PlainValidator(resolve)


Vector = Annotated[np.ndarray, _tensor("f", 1)]
Matrix = Annotated[np.ndarray, _tensor("f", 2)]
Cube = Annotated[np.ndarray, _tensor("f", 3)]
Integers = Annotated[np.ndarray, _tensor("iu", 1)]
IntegerMatrix = Annotated[np.ndarray, _tensor("iu", 2)]
Flags = Annotated[np.ndarray, _tensor("b", 1)]
Weights = dict[str, Annotated[np.ndarray, _tensor("fiub", None)]]
Share = Annotated[float, Field(ge=0, le=1)]
Scale = tuple[float, PositiveFloat]
Range = tuple[float, float]
Small = Annotated[int, Field(ge=1, le=64)]
Count = Annotated[int, Field(ge=1, le=10**8)]
Side = Annotated[int, Field(ge=1, le=MAX_SIDE)]
ByKind = Field(discriminator="kind")


class FileRecord(BaseModel):
    """The base of every record. All its keys are required, so no prediction depends on a default."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)

    builds: ClassVar[str]
    attributes: ClassVar[dict[str, str]] = {}


# The SIFT methods.


class DenseSift(FileRecord):
    builds = "features.sift_encoder.DenseSift"
    kind: Literal["dense-sift"]
    sizes: tuple[PositiveInt, ...]
    step: PositiveInt
    root: bool
    smoothing: float
    contrast: float
    colour: float
    min_side: PositiveInt | None
    max_side: PositiveInt | None
    intensity: Range


class VectorQuantiser(FileRecord):
    builds = "coding.vq.VectorQuantiser"
    kind: Literal["vq"]
    words: Matrix


class LLC(FileRecord):
    builds = "coding.llc.LLC"
    kind: Literal["llc"]
    words: Matrix
    neighbours: PositiveInt
    ridge: float


class ExactLLC(FileRecord):
    builds = "coding.llc.ExactLLC"
    kind: Literal["exact-llc"]
    words: Matrix
    penalty: float
    sigma: PositiveFloat
    cutoff: float


class SparseCoder(FileRecord):
    builds = "coding.sparse.SparseCoder"
    kind: Literal["sparse"]
    words: Matrix
    sparsity: float
    positive: bool


class CodedEncoder(FileRecord):
    builds = "coding.coder.CodedEncoder"
    kind: Literal["coded"]
    descriptors: DenseSift
    coder: Annotated[VectorQuantiser | LLC | ExactLLC | SparseCoder, ByKind]
    clusters: VectorQuantiser | None


class Pyramid(FileRecord):
    builds = "pooling.pyramid.Pyramid"
    kind: Literal["pyramid"]
    grids: tuple[tuple[Small, Small], ...]
    operator: Literal["max", "average", "sum", "l2"]
    clusters: PositiveInt
    magnitudes: bool
    power: float
    weights: tuple[float, ...] | None
    norm: Literal["l1", "l2"] | None


class SupervisedPooler(FileRecord):
    builds = "pooling.supervised.SupervisedPooler"
    kind: Literal["supervised"]
    grid: tuple[Small, Small]
    weights: Matrix
    bias: Vector
    power: float


class LinearHead(FileRecord):
    builds = "solvers.heads.LinearHead"
    kind: Literal["linear-head"]
    weights: dict[str, Matrix]
    bias: Vector
    mix: dict[str, Vector]
    c: float


class IntersectionHead(FileRecord):
    builds = "solvers.heads.IntersectionHead"
    kind: Literal["intersection-head"]
    support: Matrix
    coefficients: Matrix
    bias: Vector
    c: float


# Masci's network. A `description` is that of `pyrapool.nn.Description`, and weights have PyTorch's names.


class Framing(FileRecord):
    builds = "methods.mspyrpool.framing.Framing"
    attributes: ClassVar = {"each_image": "each_picture"}
    kind: Literal["network-framing"]
    intensity: Range
    min_side: NonNegativeInt
    max_side: PositiveInt | None
    margin: NonNegativeInt
    each_image: bool
    mean: float
    deviation: PositiveFloat


class ConvolutionEncoder(FileRecord):
    builds = "methods.mspyrpool.stages.ConvolutionEncoder"
    kind: Literal["network-encoder"]
    framing: Framing
    description: dict[str, JsonValue]
    weights: Weights


class DictionaryPooler(FileRecord):
    builds = "methods.mspyrpool.stages.DictionaryPooler"
    kind: Literal["network-pooler"]
    description: dict[str, JsonValue]
    weights: dict[str, Weights]


class LogitHead(FileRecord):
    builds = "methods.mspyrpool.stages.LogitHead"
    kind: Literal["network-head"]
    weights: dict[str, Matrix]
    bias: Vector
    training: dict[str, JsonValue]


class Pipeline(FileRecord):
    builds = "methods.pipeline.Pipeline"
    kind: Literal["pipeline"]
    encoder: Annotated[CodedEncoder | ConvolutionEncoder, ByKind]
    poolers: tuple[Annotated[Pyramid | SupervisedPooler | DictionaryPooler, ByKind], ...]
    head: Annotated[LinearHead | IntersectionHead | LogitHead, ByKind]


# The default method.


class Backbone(FileRecord):
    builds = "features.backbone.Backbone"
    kind: Literal["backbone"]
    name: str
    config: str
    weights: Weights
    mean: tuple[float, ...]
    deviation: tuple[PositiveFloat, ...]


class Tiling(FileRecord):
    builds = "features.tiling.Tiling"
    kind: Literal["tiling"]
    patch: Small
    min_tokens: Count
    max_tokens: Count
    context: tuple[NonNegativeInt, NonNegativeInt]
    magnification: Annotated[float, Field(gt=0, le=1)]
    whole_tokens: Count
    whole_side: Count
    tile_side: Count
    overlap: NonNegativeInt
    thin_side: Count


class TokenEncoder(FileRecord):
    builds = "features.tokens.TokenEncoder"
    kind: Literal["token-encoder"]
    backbone: Backbone
    depths: tuple[PositiveInt, ...]
    tiling: Tiling
    intensity: Range
    bfloat16: bool
    pixel_limit: PositiveFloat
    int8: bool


class Whitening(FileRecord):
    builds = "methods.pretrained.whitening.Whitening"
    kind: Literal["whitening"]
    mean: Vector
    middle: Matrix
    last: Matrix


class TokenPooling(FileRecord):
    builds = "methods.pretrained.pooling.TokenPooling"
    kind: Literal["token-pooling"]
    whitening: Whitening
    names: tuple[str, ...]
    candidates: Annotated[int, Field(ge=1, le=2**16)]
    grid: Small
    focus: float
    rarest: PositiveInt
    root_steps: Small


class BlockNormaliser(FileRecord):
    builds = "methods.pretrained.head.BlockNormaliser"
    kind: Literal["block-normaliser"]
    widths: tuple[PositiveInt, ...]
    mean: Vector
    deviation: Vector
    min_length: PositiveFloat


class Mix(FileRecord):
    builds = "methods.pretrained.mkl.Mix"
    kind: Literal["mix"]
    kernels: tuple[float, ...]
    ridge: float
    regression_gain: float
    instance_gain: float
    views: tuple[Small, ...]
    prediction_views: tuple[Small, ...]


class MultipleInstanceClassifier(FileRecord):
    builds = "methods.pretrained.multiple_instance.MultipleInstanceClassifier"
    kind: Literal["multiple-instance"]
    weights: Matrix
    length_weights: Vector | None
    bias: Vector
    top_k: PositiveInt


class ClassHead(FileRecord):
    builds = "methods.pretrained.head.ClassHead"
    kind: Literal["class-head"]
    normaliser: BlockNormaliser
    mix: Mix
    weights: Matrix
    bias: Vector
    instances: MultipleInstanceClassifier | None
    refit: tuple[Matrix, Vector] | None
    usual_distance: PositiveFloat


class OwnedTokens(FileRecord):
    builds = "methods.pretrained.coreset.OwnedTokens"
    kind: Literal["owned-tokens"]
    tokens: Matrix
    owners: Integers


class MemoryBank(FileRecord):
    builds = "methods.pretrained.memory_bank.MemoryBank"
    kind: Literal["memory-bank"]
    entries: OwnedTokens
    substitutes: OwnedTokens | None
    widths: tuple[PositiveInt, ...]


class AnomalyDetector(FileRecord):
    builds = "methods.pretrained.anomaly.AnomalyDetector"
    kind: Literal["anomaly-detector"]
    bank: MemoryBank
    flaw_direction: Vector
    flaw_onset: float
    flaw_gain: float
    top_k: Small
    kept: Small


class Overview(FileRecord):
    builds = "methods.pretrained.overview.Overview"
    kind: Literal["overview"]
    tiling: Tiling
    detector: AnomalyDetector
    offset: float


class DefectResemblance(FileRecord):
    builds = "methods.pretrained.known_defects.DefectResemblance"
    kind: Literal["defect-resemblance"]
    defects: Matrix
    good: Matrix
    top_k: Small


class ForeignScore(FileRecord):
    builds = "methods.pretrained.familiarity.ForeignScore"
    kind: Literal["foreign-score"]
    reference: MemoryBank
    threshold: float
    lattice: Small
    rank: PositiveInt


class Locator(FileRecord):
    builds = "methods.pretrained.detection.locator.Locator"
    kind: Literal["locator"]
    tiling: Tiling | None
    projection: Matrix
    context: Matrix
    offset: Vector
    weights: Annotated[tuple[Weights, ...], Field(min_length=1, max_length=64)]
    columns: Annotated[tuple[NonNegativeInt, ...], Field(min_length=1, max_length=MAX_CLASSES)]
    classes: Annotated[int, Field(ge=1, le=MAX_CLASSES)]
    has_masks: bool
    threshold: float
    floor: Share
    max_iou: Annotated[float, Field(gt=0, lt=1)]


class ExtraView(FileRecord):
    builds = "methods.pretrained.views.ExtraView"
    kind: Literal["extra-view"]
    mirrored: bool
    angle: Annotated[float, Field(ge=0, lt=360)]
    zoom: Annotated[float, Field(gt=0, le=16)]
    context: tuple[Annotated[int, Field(ge=0, le=1024)], Annotated[int, Field(ge=0, le=1024)]] | None


class Exemplars(FileRecord):
    builds = "methods.pretrained.predictor.Exemplars"
    kind: Literal["exemplars"]
    rows: Integers
    vectors: Cube
    candidates: Cube
    worst: Cube | None
    outliers: tuple[NonNegativeInt, ...]
    views: tuple[ExtraView, ...]
    quantiles: Vector | None
    unlabelled: Matrix | None


class Pretrained(FileRecord):
    builds = "methods.pretrained.predictor.Pretrained"
    kind: Literal["pretrained"]
    encoder: TokenEncoder
    pooling: TokenPooling
    head: ClassHead
    exemplars: Exemplars
    detector: AnomalyDetector | None
    overview: Overview | None
    resemblance: DefectResemblance | None
    foreign: ForeignScore | None
    locator: Locator | None


# What every model has.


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
    anomaly: Scale
    resemblance: Scale | None
    margin: Scale | None
    known: Scale | None
    weight: float
    unusual: float
    steepness: float
    good_gain: float


class Inspection(FileRecord):
    builds = "validation.inspection.Inspection"
    kind: Literal["inspection"]
    fusion: Fusion
    evidence: Vector
    is_good: Flags
    is_outlier: Flags
    groups: Integers
    outcome_rows: Integers
    finding_scores: Vector | None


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


class Rule(FileRecord):
    builds = "inference.rules.Rule"
    kind: Literal["rule"]
    label: str
    ignore_below: Annotated[float, Field(ge=0)]
    unit: Literal["mm", "mm2", "px", "px2"]
    max_count: NonNegativeInt | None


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
    originals: Integers | None
    spectra: IntegerMatrix | None
    backgrounds: Vector | None
    appearances: Matrix | None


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
