"""The direction in which flaws move a backbone's tokens, learned from drawn flaws on generated surfaces."""

from dataclasses import replace

import numpy as np
import torch
from scipy.ndimage import gaussian_filter

from pyrapool.core.run import Run
from pyrapool.core.sample import Region
from pyrapool.features.tiling import Tiling
from pyrapool.features.tokens import TokenEncoder

PAIRS = 32
# A surface is this many pixels a side, and is read as this many tokens a side.
SIDE, TOKENS = 196, 14


def flaw_direction(encoder: TokenEncoder, run: Run) -> np.ndarray:
    """Returns C weights whose product with a token is its cosine with the mean shift that flaws cause.

    It depends on the backbone alone, so the feature cache holds it after the first training.
    """
    tiling = Tiling(encoder.tiling.patch, TOKENS**2, TOKENS**2)
    plain = replace(encoder, tiling=tiling, intensity=(0.0, 1.0))

    def compute() -> bytes:
        shift = np.mean(list(run.spread(_shift, plain, range(PAIRS), "Drawing flaws")), axis=0)
        return (shift / np.linalg.norm(shift) / len(shift) ** 0.5).astype(np.float32).tobytes()

    # One drawn flaw stands for them all, so that the key changes with the way in which they are drawn.
    key = plain.cache_key(np.append(_pair(0)[1], PAIRS), run)
    return np.frombuffer(run.cache.fetch(key, compute), np.float32).copy()


def _shift(encoder: TokenEncoder, number: int, run: Run) -> np.ndarray:
    """How the three tokens that one flaw changes most differ from those of the clean surface."""

    def tokens(image: np.ndarray) -> torch.Tensor:
        image = image.astype(np.float32)
        return next(encoder.tiles(image, encoder.plan(image, Region(0, 0, SIDE, SIDE)), run)).tokens

    clean, flawed = _pair(number)
    shifts = (tokens(flawed) - tokens(clean)).numpy()
    return shifts[np.argsort(np.square(shifts).sum(axis=1))[-3:]].mean(axis=0)


def _pair(number: int) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(number)
    return (clean := _surface(random)), _flawed(random, clean)


def _surface(random: np.random.Generator) -> np.ndarray:
    """SIDE x SIDE x 3 from 0 to 1: grain and shading, and often stripes or regions with sharp edges."""
    (y, x), angle = np.mgrid[:SIDE, :SIDE], random.uniform(0, np.pi)
    layers = [
        _noise(random, np.exp(random.uniform(-0.7, 1.8, 2))),
        _noise(random, 20),
        np.sin((x * np.cos(angle) + y * np.sin(angle)) / random.uniform(1, 6)) * random.integers(2),
        np.tanh(8 * _noise(random, random.uniform(8, 25))) * random.integers(2),
    ]
    grey = random.uniform(0.15, 0.75) * np.exp(np.tensordot(random.uniform(0.02, 0.2, 4), layers, 1))
    return (grey[..., None] * _tint(random) + random.normal(0, 0.006, (SIDE, SIDE, 1))).clip(0, 1)


def _flawed(random: np.random.Generator, image: np.ndarray) -> np.ndarray:
    """The image with a spot, a line or a soft stain that is darker, lighter or of another material."""
    y, x = np.mgrid[:SIDE, :SIDE] - random.uniform(25, SIDE - 25, (2, 1, 1))
    angle, radius = random.uniform(0, np.pi), random.uniform(5, 18)
    along, across = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    wobble, distance = _noise(random, radius / 2.5), np.hypot(along / 1.25, across * 1.25)
    spot = (radius * (1 + 0.2 * wobble) - distance) / 2
    line = (random.uniform(1.2, 2.5) - abs(across + wobble * radius / 12)) * (abs(along) < 2.5 * radius)
    stain = 1 - (distance / (1.5 * radius)) ** 2
    mask, other = (spot, line, stain)[random.integers(3)].clip(0, 1)[..., None], _surface(random)
    fills = (image * random.uniform(0.3, 0.7), image * 1.2 + 0.12, other * image.mean() / other.mean())
    return (image + mask * (fills[random.integers(3)] * _tint(random) - image)).clip(0, 1)


def _noise(random: np.random.Generator, sigma: float | np.ndarray) -> np.ndarray:
    field = gaussian_filter(random.normal(size=(SIDE, SIDE)), sigma, mode="wrap")
    return (field - field.mean()) / field.std()


def _tint(random: np.random.Generator) -> np.ndarray:
    return 1 + random.uniform(-0.25, 0.25, 3) * random.integers(2)
