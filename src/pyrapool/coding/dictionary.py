"""Dictionaries learned from descriptors, without labels."""

from collections.abc import Sequence
from math import ceil

import numpy as np
from scipy.sparse import csr_array, vstack

from pyrapool.coding.sparse import SparseCoder
from pyrapool.coding.vq import VectorQuantiser
from pyrapool.core.run import Run
from pyrapool.core.sample import Sample
from pyrapool.core.stages import Encoder
from pyrapool.core.threads import one_thread

# More images than this add time to a dictionary, but no accuracy.
MAX_IMAGES = 600

CHUNK = 8192


def sample_descriptors(encoder: Encoder, samples: Sequence[Sample], count: int, run: Run) -> np.ndarray:
    """Draws random descriptors, equally many from each image that has enough.

    Args:
        encoder: gives the descriptors, of length D.
        samples: the images; at most `MAX_IMAGES` of them are read.
        count: about how many descriptors to draw.

    Returns:
        N x D descriptors.
    """
    chosen = run.random("dictionary images").permutation(len(samples))[:MAX_IMAGES]
    share = ceil(count / len(chosen))

    def draw(index: int) -> np.ndarray:
        # Keeping the rows with the lowest random keys samples all tiles evenly, in bounded memory.
        random = run.random("dictionary descriptors", index)
        rows: list[np.ndarray] = []
        keys = np.empty(0)
        for field in encoder.encode(samples[index]):
            keys = np.concatenate([keys, random.random(len(field.positions))])
            lowest = np.argsort(keys)[:share]
            rows, keys = [np.concatenate([*rows, field.values])[lowest]], keys[lowest]
        return rows[0]

    return np.concatenate(list(run.map(draw, chosen.tolist(), "Sampling descriptors")))


def kmeans_dictionary(descriptors: np.ndarray, words: int, run: Run, rounds: int = 10) -> np.ndarray:
    """Learns a dictionary by Lloyd's k-means: min over B of the squared distances to the nearest words.

    scikit-learn's k-means is not used because its result changes with the thread count.

    Args:
        descriptors: N x D.
        words: the size K of the dictionary; fewer are learned if there are fewer distinct descriptors.
        rounds: the number of iterations.

    Returns:
        K x D words, float32.
    """
    centres = _distinct_rows(descriptors, words, run)
    with run.progress.task(f"Learning {len(centres)} words", rounds) as advance:
        for _ in range(rounds):
            found = run.map(VectorQuantiser(centres).nearest, _chunks(descriptors))
            nearest = np.concatenate(list(found))[:, 0]
            members = csr_array(
                (np.ones(len(nearest), np.float32), (nearest, np.arange(len(nearest)))),
                shape=(len(centres), len(nearest)),
            )
            counts = members.sum(axis=1)[:, None]
            np.divide(members @ descriptors, counts, out=centres, where=counts > 0)
            advance()
    return centres


def sparse_dictionary(
    descriptors: np.ndarray, words: int, sparsity: float, run: Run, rounds: int = 6, positive: bool = False
) -> np.ndarray:
    """Learns a dictionary for sparse coding: min over B and C of |X - CB|^2 + sparsity |C|_1.

    From k-means, it alternates exact coding with Mairal's word-by-word update.

    Args:
        descriptors, words, rounds: as for `kmeans_dictionary`.
        sparsity, positive: as in `SparseCoder`.

    Returns:
        K x D words, none longer than 1.
    """
    atoms = kmeans_dictionary(descriptors, words, run, rounds=3)
    atoms /= np.maximum(np.linalg.norm(atoms, axis=1, keepdims=True), 1e-12)
    with run.progress.task("Fitting words to sparse codes", rounds) as advance, one_thread():
        for _ in range(rounds):
            codes = vstack(list(run.map(SparseCoder(atoms, sparsity, positive).code, _chunks(descriptors))))
            usage, targets = (codes.T @ codes).toarray(), codes.T @ descriptors
            for word in np.tile(np.flatnonzero(usage.diagonal()), 2):
                atom = atoms[word] + (targets[word] - usage[word] @ atoms) / usage[word, word]
                atoms[word] = atom / max(np.linalg.norm(atom), 1)
            advance()
    return atoms


def _chunks(descriptors: np.ndarray) -> list[np.ndarray]:
    return [descriptors[start : start + CHUNK] for start in range(0, len(descriptors), CHUNK)]


def _distinct_rows(descriptors: np.ndarray, count: int, run: Run) -> np.ndarray:
    """Up to `count` random rows, no two equal: flat areas repeat one descriptor many times."""
    found: dict[bytes, np.ndarray] = {}
    for index in run.random("first words", count).permutation(len(descriptors)):
        found[descriptors[index].tobytes()] = descriptors[index]
        if len(found) == count:
            break
    return np.array(list(found.values()), np.float32)
