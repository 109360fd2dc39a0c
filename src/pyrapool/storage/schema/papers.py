"""The records of the papers' methods: those on dense SIFT, and Masci's network."""

from typing import Annotated, ClassVar, Literal

from pydantic import JsonValue, NonNegativeInt, PositiveFloat, PositiveInt

from pyrapool.storage.schema.base import ByKind, FileRecord, Matrix, Range, Small, Vector, Weights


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
