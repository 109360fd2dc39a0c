"""The records of the default method's inspection branch, and those that it shares with the rest."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from pyrapool.storage.schema.base import (
    ByKind,
    Count,
    Cube,
    FileRecord,
    FlagMatrix,
    Flags,
    Integers,
    Matrix,
    Pictures,
    Range,
    Share,
    Small,
    Stack,
    Vector,
)

Factor = Annotated[int, Field(ge=1, le=1024)]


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


class OwnedTokens(FileRecord):
    builds = "methods.pretrained.coreset.OwnedTokens"
    kind: Literal["owned-tokens"]
    tokens: Matrix
    owners: Integers


class MemoryBank(FileRecord):
    builds = "methods.pretrained.memory_bank.MemoryBank"
    kind: Literal["memory-bank"]
    entries: OwnedTokens
    widths: tuple[PositiveInt, ...]
    weights: tuple[float, ...]
    projection: Matrix | None
    supports: Vector | None
    spares: OwnedTokens | None


class Mixture(FileRecord):
    builds = "methods.pretrained.inspection.mixture.Mixture"
    kind: Literal["mixture"]
    means: Matrix
    whitenings: Cube
    penalties: Vector


class Template(FileRecord):
    builds = "methods.pretrained.inspection.pose.Template"
    kind: Literal["template"]
    mean: Cube
    angles: Vector
    reach: float


class PartFinder(FileRecord):
    builds = "methods.pretrained.inspection.pose.PartFinder"
    kind: Literal["part-finder"]
    factor: Factor
    belt: Mixture
    level: float
    template: Template
    outline: FlagMatrix
    contact: float


class Zones(FileRecord):
    builds = "methods.pretrained.inspection.zones.Zones"
    kind: Literal["zones"]
    names: tuple[str, ...]
    corners: Cube
    ignored: tuple[bool, ...]
    fill: float


class Registration(FileRecord):
    builds = "methods.pretrained.inspection.registration.Registration"
    kind: Literal["registration"]
    finder: PartFinder | None
    tiling: Tiling | None
    intensity: Range
    zones: Zones | None


class Screen(FileRecord):
    builds = "methods.pretrained.inspection.screen.Screen"
    kind: Literal["screen"]
    mixture: Mixture
    usual: Matrix | None
    factor: Factor
    windows: Annotated[int, Field(ge=1, le=256)]
    side: Annotated[int, Field(ge=1, le=512)]


class Terms(FileRecord):
    builds = "methods.pretrained.inspection.view.Terms"
    kind: Literal["view-terms"]
    flaw_onset: float
    discount: Share
    smoothing: Share
    flaw_gain: float
    top_k: Small
    power: Annotated[float, Field(ge=1, le=8)]
    fed_back: tuple[int, ...]


class View(FileRecord):
    builds = "methods.pretrained.inspection.view.View"
    kind: Literal["compared-view"]
    cut: Annotated[Screen | Tiling, ByKind] | None
    bank: MemoryBank
    flaw_direction: Vector
    terms: Terms


class References(FileRecord):
    builds = "methods.pretrained.inspection.view.References"
    kind: Literal["references"]
    tokens: Cube
    places: Cube
    owners: Integers
    pictures: Pictures
    are_whole: bool
    top_k: Small


class Gauge(FileRecord):
    builds = "methods.pretrained.inspection.gauge.Gauge"
    kind: Literal["gauge"]
    centres: Vector
    gains: Vector
    offsets: Vector


class Remembered(FileRecord):
    builds = "methods.pretrained.inspection.product.Remembered"
    kind: Literal["remembered"]
    rows: Integers
    readings: Matrix
    worst: Stack
    sets_rate: Flags
    set_aside: Flags


class Product(FileRecord):
    builds = "methods.pretrained.inspection.product.Product"
    kind: Literal["product"]
    descriptors: Matrix
    registration: Registration
    views: Annotated[tuple[View, ...], Field(min_length=1, max_length=2)]
    references: References | None
    gauge: Gauge
    remembered: Remembered


class DefectResemblance(FileRecord):
    builds = "methods.pretrained.inspection.known_defects.DefectResemblance"
    kind: Literal["defect-resemblance"]
    defects: Matrix
    good: Matrix
    top_k: Small
    views: Small
    offsets: Vector | None


class Inspector(FileRecord):
    builds = "methods.pretrained.inspection.inspector.Inspector"
    kind: Literal["inspector"]
    products: Annotated[tuple[Product, ...], Field(min_length=1)]
    resemblance: DefectResemblance | None
