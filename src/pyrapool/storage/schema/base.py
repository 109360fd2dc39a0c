"""The base of every record, and the types that records share."""

from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PlainValidator, PositiveFloat, ValidationInfo

from pyrapool.core.limits import MAX_SIDE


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
FlagMatrix = Annotated[np.ndarray, _tensor("b", 2)]
Stack = Annotated[np.ndarray, _tensor("f", 4)]
Pictures = Annotated[np.ndarray, _tensor("u", 4)]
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
