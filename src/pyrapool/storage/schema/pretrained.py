"""The records of the default method."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from pyrapool.core.limits import MAX_CLASSES
from pyrapool.storage.schema.base import (
    Cube,
    FileRecord,
    Integers,
    Matrix,
    Range,
    Share,
    Small,
    Vector,
    Weights,
)
from pyrapool.storage.schema.inspection import Inspector, MemoryBank, Tiling


class Backbone(FileRecord):
    builds = "features.backbone.Backbone"
    kind: Literal["backbone"]
    name: str
    config: str
    weights: Weights
    mean: tuple[float, ...]
    deviation: tuple[PositiveFloat, ...]


class LowRankUpdate(FileRecord):
    builds = "features.trainable.LowRankUpdate"
    kind: Literal["low-rank-update"]
    down: dict[str, Matrix]
    up: dict[str, Matrix]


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
    length_weights: Vector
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
    learned_stem: bool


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
    views: tuple[ExtraView, ...]
    quantiles: Vector | None
    unlabelled: Matrix | None


class TunedNetwork(FileRecord):
    builds = "methods.pretrained.tuned_branch.TunedNetwork"
    kind: Literal["tuned-network"]
    update: LowRankUpdate
    depths: tuple[PositiveInt, ...]
    side: Small
    whitening: Whitening
    instances: MultipleInstanceClassifier


class Blend(FileRecord):
    builds = "methods.pretrained.blending.Blend"
    kind: Literal["blend"]
    frozen_gain: PositiveFloat
    tuned_gain: PositiveFloat
    known: tuple[bool, ...]
    multilabel: bool


class TunedBranch(FileRecord):
    builds = "methods.pretrained.tuned_branch.TunedBranch"
    kind: Literal["tuned-branch"]
    network: TunedNetwork
    blend: Blend
    held_out: Matrix


class Pretrained(FileRecord):
    builds = "methods.pretrained.predictor.Pretrained"
    kind: Literal["pretrained"]
    encoder: TokenEncoder
    pooling: TokenPooling
    head: ClassHead
    exemplars: Exemplars
    inspector: Inspector | None
    foreign: ForeignScore | None
    locator: Locator | None
    tuned: TunedBranch | None
