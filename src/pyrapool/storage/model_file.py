"""One safetensors file: the arrays, and a JSON tree of records that refers to them. No pickle.

The tree sits under a single metadata key, because safetensors writes several in a varying order.
"""

import json
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from pyrapool.core.errors import ModelFileError
from pyrapool.core.limits import MAX_MODEL_HEADER_BYTES
from pyrapool.core.run import Run
from pyrapool.core.sample import Sample
from pyrapool.inference.model import Model
from pyrapool.methods import METHODS, get_method
from pyrapool.storage import schema
from pyrapool.storage.atomic import check_destination, write_atomically
from pyrapool.storage.migration import migrated
from pyrapool.storage.records import from_record, to_record
from pyrapool.storage.schema import FORMAT_VERSION

KEY = "pyrapool"

# What follows the 8 bytes that give the header's length.
SIGNATURE = b'{"__metadata__":{"%s":' % KEY.encode()


def check_model_destination(path: Path) -> None:
    """Refuses a path that cannot be written, or whose file is something other than a model."""
    check_destination(path, "a pyrapool model", lambda start: start[8:].startswith(SIGNATURE))


def save_model(model: Model, path: Path) -> None:
    """Writes the model in today's format, atomically. A file that is not a model is never replaced."""
    check_model_destination(path)
    arrays: dict[str, np.ndarray] = {}
    tree = to_record(model, "model", arrays)
    header = {
        "format": FORMAT_VERSION,
        "method": model.method,
        "sha256": _checksum(tree, arrays),
        "model": tree,
    }
    write_atomically(path, save(arrays, {KEY: json.dumps(header, allow_nan=False)}))


def load_model(path: Path) -> Model:
    """Reads a model file of any released format.

    Raises:
        ModelFileError: it is missing, foreign, damaged, of a later format, or not as the schema requires.
    """
    header, tensors = _read(path)
    try:
        record = migrated(header["model"], tensors, header["format"])
        model: Model = from_record(schema.Model.model_validate(record, context=tensors))
        _try_out(model)
    except MemoryError:
        raise
    except Exception as error:  # Parts that do not fit together fail in NumPy and PyTorch in many ways.
        raise ModelFileError(
            f"{path}: the file is whole, but does not describe a usable model ({_cause(error)}). "
            "Use a file as `train` wrote it, or train again."
        ) from error
    return model


def _read(path: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    try:
        _check_start(path)
        with safe_open(path, framework="np") as file:
            header = json.loads(file.metadata()[KEY])
            if header["format"] > FORMAT_VERSION or header["method"] not in METHODS:
                raise ModelFileError(f"{path}: written by a newer version of pyrapool. Upgrade to read it.")
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
        if header["sha256"] != _checksum(header["model"], tensors):
            raise ValueError("its checksum does not match")
    except ModelFileError:
        raise
    except OSError as error:
        raise ModelFileError(f"{path}: {error.strerror or error}. Give a file that `train` wrote.") from None
    except (SafetensorError, ValueError, LookupError, TypeError, RecursionError) as error:
        raise ModelFileError(
            f"{path}: the model file is cut short or altered ({error}). Copy it again, or train again."
        ) from None
    return header, tensors


def _try_out(model: Model) -> None:
    """Raises unless the model can describe itself and classify a small image: types do not cover shapes."""
    get_method(model.method).configure(None, model.settings)
    model.describe()
    sample = Sample(np.linspace(*model.intensity.shades, 64, dtype=np.float32).reshape(8, 8))
    scores = model.predictor.dry_run(sample, Run(threads=1, device="cpu")).scores
    if scores.classes.shape != (1, len(model.classes)):
        raise ValueError("its head does not give one score per class")
    model.calibrate(scores, False)
    if model.inspects:
        model.inspect(scores, False)


def _cause(error: Exception) -> str:
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"{'.'.join(map(str, ('model', *first['loc'])))}: {first['msg'].removeprefix('Value error, ')}"
    text = str(error).strip().partition("\n")[0][:200]
    return f"it lacks {text}" if isinstance(error, KeyError) else text


def _check_start(path: Path) -> None:
    with path.open("rb") as file:
        length, signature = int.from_bytes(file.read(8), "little"), file.read(len(SIGNATURE))
    if signature != SIGNATURE:
        raise ModelFileError(f"{path}: not a pyrapool model. Give a file that `train` wrote.")
    if length > MAX_MODEL_HEADER_BYTES:
        raise ValueError(f"its header is over the limit of {MAX_MODEL_HEADER_BYTES // 2**20} MiB")


def _checksum(tree: Any, arrays: dict[str, np.ndarray]) -> str:
    digest = sha256(json.dumps(tree).encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.name} {array.shape}".encode())
        digest.update(array.reshape(-1).data)
    return digest.hexdigest()
