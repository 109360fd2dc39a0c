"""Inspect and classify images of any size, from few labels, on an ordinary CPU."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pyrapool.classifier import Classifier, load
    from pyrapool.core.annotation import Annotation
    from pyrapool.core.errors import PyrapoolError
    from pyrapool.core.sample import Region, Sample
    from pyrapool.data import read_image
    from pyrapool.inference.findings import Finding
    from pyrapool.inference.prediction import Prediction

__version__ = "0.2.0"
__all__ = [
    "Annotation",
    "Classifier",
    "Finding",
    "Prediction",
    "PyrapoolError",
    "Region",
    "Sample",
    "load",
    "read_image",
]

# Imported on first use, so that the command starts at once.
_HOMES = {
    "Annotation": "core.annotation",
    "Classifier": "classifier",
    "load": "classifier",
    "Finding": "inference.findings",
    "Prediction": "inference.prediction",
    "PyrapoolError": "core.errors",
    "Region": "core.sample",
    "Sample": "core.sample",
    "read_image": "data",
}


def __getattr__(name: str) -> Any:
    if name == "nn":
        return import_module("pyrapool.nn")
    if name not in _HOMES:
        raise AttributeError(f"module 'pyrapool' has no attribute '{name}'")
    return getattr(import_module(f"pyrapool.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "nn"]
