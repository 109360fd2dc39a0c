"""Fingerprints of the code behind a result, from which the store tells whether the result still holds.

A method of pyrapool is fingerprinted by its behaviour, so that moving or renaming its code changes nothing.
A peer or baseline, whose code lies in this folder, is fingerprinted by its source.
"""

import inspect
import json
import os
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from hashlib import sha256
from typing import Any, TypeAlias
from unittest.mock import patch

import numpy as np
from skimage import data

from pyrapool import Classifier
from pyrapool.methods import DEFAULT_METHOD, get_method

# By name: digests, which must be equal, and lists of numbers, which must be close.
Fingerprint: TypeAlias = dict[str, str | list[float]]
Probe: TypeAlias = Callable[[], Fingerprint]

# Numbers agree if they differ by less than this share of the largest in their list.
TOLERANCE = 0.005
# The probe caps the settings that only decide how much work is done.
CAPS = {"words": 16, "epochs": 3, "tokens": 36, "fine_tune_steps": 2}


def agree(first: Fingerprint, second: Fingerprint) -> bool:
    """Whether two fingerprints are the same, but for rounding."""

    def same(a: str | list[float], b: str | list[float]) -> bool:
        if isinstance(a, str) or isinstance(b, str) or len(a) != len(b):
            return a == b
        return np.allclose(a, b, rtol=0, atol=TOLERANCE * np.abs(a).max())

    return first.keys() == second.keys() and all(same(first[name], second[name]) for name in first)


def probe_images(per_class: int, seed: int) -> tuple[list[np.ndarray], list[str]]:
    """Small noisy gratings of mixed sizes, and their labels, which are their three directions."""
    random, images, labels = np.random.default_rng(seed), [], []
    for degrees in (0, 30, 60) * per_class:
        y, x = np.indices(random.integers(40, 72, 2))
        angle = np.radians(random.normal(degrees, 10))
        wave = np.sin(random.uniform(0.5, 0.9) * (x * np.cos(angle) + y * np.sin(angle)))
        images.append((128 + 50 * wave + random.normal(0, 25, x.shape)).clip(0, 255).astype(np.uint8))
        labels.append(f"{degrees} degrees")
    return images, labels


def of_method(method: str = DEFAULT_METHOD, **settings: Any) -> Fingerprint:
    """Trains `method` on 18 generated images, and fingerprints its settings and its logits for 3 others.

    Args:
        method: the name of one of pyrapool's methods.
        **settings: overrides of its defaults. Names that are not among its settings are left out, so a
            result's whole key can be given.
    """
    known = {
        name: value for name, value in settings.items() if name in get_method(method).settings.model_fields
    }
    return _trained(method, get_method(method).configure(None, known).model_dump_json())


def of_methods(*methods: str) -> Fingerprint:
    """`of_method` for each of several methods, at their defaults."""
    return {f"{method} {name}": part for method in methods for name, part in of_method(method).items()}


def of_preset(preset: str) -> Fingerprint:
    """`of_method` for the default method, both at its defaults and under one of its presets."""
    own = of_method(**get_method(DEFAULT_METHOD).presets[preset])
    return of_method() | {f"{preset} {name}": part for name, part in own.items()}


@cache
def of_inspector() -> Fingerprint:
    """Fingerprints the default method's defect scores and novelty, on a surface and under a fixed camera."""
    random = np.random.default_rng(0)
    scene = data.coins()[30:130, 20:130].clip(30, 220)
    frames = list((scene + random.normal(0, 2, (7, *scene.shape))).astype(np.uint8))
    frames[-1][30:36, 30:36] = 255
    with _isolated():
        classifier = Classifier(
            device="cpu", good="0 degrees", tokens=CAPS["tokens"], fine_tune=False, int8=False
        )
        predictions = [*classifier.fit(*probe_images(6, seed=0)).classify(probe_images(1, seed=1)[0])]
        predictions += classifier.fit(frames[:-1], ["0 degrees"] * 6).classify(frames[-1:])
    values = {name: [getattr(each, name) for each in predictions] for name in ("defect_score", "novelty")}
    return {name: [float(f"{value:.5g}") for value in each] for name, each in values.items()}


def of_source(*objects: Any) -> Fingerprint:
    """A digest of the source text of some modules, classes or functions."""
    return {"source": digest("".join(map(inspect.getsource, objects)))}


def digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()[:16]


@contextmanager
def _isolated() -> Iterator[None]:
    """An empty feature cache, since a warm one would hide a change in the features; and no notices."""
    with (
        tempfile.TemporaryDirectory() as folder,
        patch.dict(os.environ, PYRAPOOL_CACHE=folder),
        warnings.catch_warnings(action="ignore"),
    ):
        yield


@cache
def _trained(method: str, resolved: str) -> Fingerprint:
    settings = json.loads(resolved)
    for name in CAPS.keys() & settings.keys():
        settings[name] = CAPS[name] if settings[name] is None else min(settings[name], CAPS[name])
    # In 8-bit integers, one last digit that a processor rounds otherwise moves a logit past the tolerance.
    settings |= dict.fromkeys(settings.keys() & {"int8", "bfloat16"}, False)
    with _isolated():
        classifier = Classifier(method, device="cpu", **settings).fit(*probe_images(6, seed=0))
        logits = classifier.decision_function(probe_images(1, seed=1)[0])
    return {"settings": digest(resolved), "logits": [float(f"{value:.5g}") for value in logits.flat]}
