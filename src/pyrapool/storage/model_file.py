"""One safetensors file: the arrays, and a JSON tree of records that refers to them. No pickle.

The tree sits under a single metadata key, because safetensors writes several in a varying order.
"""

import json
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError
from safetensors import SafetensorError
from safetensors.numpy import load, save

from pyrapool.core.errors import ModelFileError, first_line
from pyrapool.core.limits import MAX_MODEL_HEADER_BYTES
from pyrapool.core.run import Run
from pyrapool.data.messages import open_regular
from pyrapool.inference.decision import decide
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
    return parse_model(read_model_bytes(path), path)


def read_model_bytes(path: Path) -> bytes:
    """Returns the content of a file that starts as a model does.

    The file is read and closed at once. If it were mapped into memory, a copy over it would kill this
    process, and on Windows nobody could replace it meanwhile.
    """
    try:
        with open_regular(path) as file:
            if not file.read(8 + len(SIGNATURE)).endswith(SIGNATURE):
                raise ModelFileError(f"{path}: not a pyrapool model. Give the file that training wrote.")
            file.seek(0)
            return file.read()
    except OSError as error:
        raise ModelFileError(f"{path}: {error.strerror or error}. Give a model file (.pyra).") from None


def parse_model(content: bytes, path: Path) -> Model:
    """Does the rest of `load_model`, on what `read_model_bytes` gave. `path` is for the messages."""
    header, tensors = _unpack(content, path)
    try:
        record = migrated(header["model"], tensors, header["format"])
        model: Model = from_record(schema.Model.model_validate(record, context=tensors))
        _try_out(model)
    except MemoryError:
        raise
    except Exception as error:  # Parts that do not fit together fail in NumPy and PyTorch in many ways.
        raise ModelFileError(
            f"{path}: the file is whole, but does not describe a usable model ({_cause(error)}). "
            "Use a file as training wrote it, or train again."
        ) from error
    return model


def _unpack(content: bytes, path: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    try:
        if (length := int.from_bytes(content[:8], "little")) > MAX_MODEL_HEADER_BYTES:
            raise ValueError(f"its header is over the limit of {MAX_MODEL_HEADER_BYTES // 2**20} MiB")
        header = json.loads(json.loads(content[8 : 8 + length])["__metadata__"][KEY])
        if header["format"] > FORMAT_VERSION or header["method"] not in METHODS:
            raise ModelFileError(f"{path}: written by a newer version of pyrapool. Upgrade to read it.")
        tensors = load(content)
        if header["sha256"] != _checksum(header["model"], tensors):
            raise ValueError("its checksum does not match")
    except ModelFileError:
        raise
    except (SafetensorError, ValueError, LookupError, TypeError, RecursionError) as error:
        raise ModelFileError(
            f"{path}: the model file is cut short or altered ({error}). Copy it again, or train again."
        ) from None
    return header, tensors


def _try_out(model: Model) -> None:
    """Raises unless the model can describe itself and classify a small image: types do not cover shapes."""
    get_method(model.method).configure(None, model.settings)
    model.describe()
    model.held_out_outcomes().table(model.policy.review_below, model.good)
    scores = model.dry_run(Run(threads=1, device="cpu")).scores
    if scores.classes.shape != (1, len(model.classes)):
        raise ValueError("its head does not give one score per class")
    _, chances, novelty = model.calibrate(scores, False)
    if model.inspection is not None:
        model.inspection.evidence(model.classes)
    if model.inspects:
        decide(model.evidence(scores, chances, novelty, False, None), model.policy)


def _cause(error: Exception) -> str:
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"{'.'.join(map(str, ('model', *first['loc'])))}: {first['msg'].removeprefix('Value error, ')}"
    return "it lacks " * isinstance(error, KeyError) + first_line(error)


def _checksum(tree: Any, arrays: dict[str, np.ndarray]) -> str:
    digest = sha256(json.dumps(tree).encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.name} {array.shape}".encode())
        digest.update(array.reshape(-1).data)
    return digest.hexdigest()
