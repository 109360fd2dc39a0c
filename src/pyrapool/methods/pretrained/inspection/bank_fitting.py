"""Learns a view from good images: how much place and colour count, and its memory bank."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from scipy.linalg import eigh

from pyrapool.core.run import Run, one_thread
from pyrapool.core.sample import Sample
from pyrapool.core.threads import one_torch_thread
from pyrapool.data import load_sample
from pyrapool.features.tiling import Tiling
from pyrapool.features.tokens import TokenEncoder
from pyrapool.methods.pretrained.coreset import Coreset, OwnedTokens
from pyrapool.methods.pretrained.inspection.inspector import close_ups
from pyrapool.methods.pretrained.inspection.product import tile_patches
from pyrapool.methods.pretrained.inspection.registration import Registration
from pyrapool.methods.pretrained.inspection.screen import Screen
from pyrapool.methods.pretrained.inspection.sighting import Sight, sights
from pyrapool.methods.pretrained.inspection.view import Patches, References, Terms, View
from pyrapool.methods.pretrained.memory_bank import MemoryBank
from pyrapool.methods.pretrained.views import ANGLES, ExtraView

# A bank is searched in this many principal components.
COMPONENTS = 128
# The components, the weights and the references come from so many images, and at most so many tokens of each.
SAMPLE_IMAGES, SAMPLE_TOKENS = 8, 1152
# The onset of the flaw term is this quantile of the lean of a typical good image's tokens.
ONSET_QUANTILE = 0.99
# The discount and the smoothing of a `View`, where things keep their places.
DISCOUNT, SMOOTHING = 0.5, 0.375
# The weights that are tried for the place, the chromaticities and the lightness. Each gets the first under
# which the scores of held-out good parts rise by at most the share that follows it, or else 0.
PLACE, CHROMA, LIGHTNESS = ((27, 9, 3), 0.1), ((3, 1, 0.3, 0.1), 0.05), ((1, 0.3, 0.1), 0.03)
# On a part, that share is at least of this score, since a missing piece costs no less on a clean one.
USUAL_SCORE = 0.3
PICTURE_SIDE = 192


class Cutter(NamedTuple):
    """Cuts one view of a product's images. With `turned`, a surface is also read at seven more angles."""

    encoder: TokenEncoder
    registration: Registration
    cut: Screen | Tiling | None
    turned: bool = False

    def patches(self, sight: Sight, run: Run, most: int | None = None) -> Iterator[Patches]:
        """Yields the view of one part, in at most `most` tiles."""
        if isinstance(self.cut, Screen):
            yield close_ups(self.registration, self.cut, self.encoder, sight, run)[0]
            return
        encoder = replace(self.encoder, tiling=self.cut or self.encoder.tiling)
        for tile in encoder.tiles(sight.pixels, encoder.plan(sight.pixels, sight.region), run, most):
            yield tile_patches(self.registration, tile, sight.placement)


class Sampled(NamedTuple):
    """A few tokens of a good image with their extras, and its upright picture in bytes."""

    rows: np.ndarray
    picture: np.ndarray


def sample_view(cutter: Cutter, samples: Sequence[Sample], run: Run) -> list[Sampled]:
    """Reads the view of the good images from which its few parameters are learned."""
    return list(run.spread(_sampled, cutter, samples, "Sampling good parts"))


def empty_view(cutter: Cutter, sampled: Sequence[Sampled], direction: np.ndarray) -> View:
    """Returns a view whose bank holds only the `sampled` images, each of which is of another group."""
    owners = np.repeat(range(len(sampled)), [len(each.rows) for each in sampled]).astype(np.int32)
    pool, width = OwnedTokens(np.vstack([each.rows for each in sampled]), owners), len(direction)
    tokens = pool.tokens[:, :width].astype(np.float32)
    with one_thread(), one_torch_thread():
        count = min(COMPONENTS, width)
        axes = eigh(tokens.T @ tokens, subset_by_index=(width - count, width - 1))[1].astype(np.float32)
        # Close-ups are too few for each place and colour to have its match.
        is_weighed = len(sampled) > 1 and not isinstance(cutter.cut, Screen)
        unweighted = MemoryBank(pool, [width], [1.0] * 5, axes)
        usual = USUAL_SCORE * (cutter.registration.finder is not None)
        weights = _weights(unweighted, len(sampled), not cutter.turned, usual) if is_weighed else [0.0] * 5
        leans = [
            np.quantile(tokens[owners == own] @ direction, ONSET_QUANTILE) for own in range(len(sampled))
        ]
        # Where nothing keeps its place, a defect is a few odd tokens, and no place is known to vary.
        is_steady = weights[0] > 0 or (cutter.registration.finder is not None and cutter.cut is None)
        bank = MemoryBank(pool, [width], weights, axes)
        return View(
            cutter.cut,
            bank,
            direction,
            Terms(float(np.median(leans)), DISCOUNT * is_steady, SMOOTHING * is_steady),
        )


def fit_references(view: View, sampled: Sequence[Sampled], rows: np.ndarray, are_whole: bool) -> References:
    """Returns the `sampled` images of the first view, which are these training `rows`, as references."""
    width, count = len(view.flaw_direction), max(8, *(len(each.rows) for each in sampled))
    filled = np.stack([np.resize(each.rows, (count, each.rows.shape[1])) for each in sampled]).astype(
        np.float32
    )
    assert view.bank.projection is not None
    with one_thread():
        tokens = (filled[..., :width] @ view.bank.projection).astype(np.float16)
    sides = np.max([each.picture.shape for each in sampled], axis=0)
    pictures = [np.pad(each.picture, [(0, more) for more in sides - each.picture.shape]) for each in sampled]
    return References(
        tokens, filled[..., width : width + 2].copy(), rows.astype(np.int32), np.stack(pictures), are_whole
    )


def filled_view(
    view: View,
    cutter: Cutter,
    samples: dict[int, Sample],
    earlier: Sequence[OwnedTokens],
    groups: np.ndarray,
    size: int,
    run: Run,
) -> View:
    """Returns the view with a bank of at most `size` entries.

    Args:
        view: gives the weights and the projection.
        cutter: reads the samples.
        samples: good images, by their training rows.
        earlier: more tokens of good images.
        groups: of the training rows.
        size: the most entries.
        run: supplies the threads.
    """
    bank, width = view.bank, len(view.flaw_direction)
    # Squared distances under this matrix are twice the bank's.
    axes = _principal_axes(bank) if bank.projection is None else bank.projection
    metric = np.zeros((width + len(bank.weights), axes.shape[1] + len(bank.weights)), np.float32)
    metric[:width, : axes.shape[1]], metric[width:, axes.shape[1] :] = (
        axes / width**0.5,
        np.diag(np.sqrt(2 * np.array(bank.weights))),
    )
    coreset = Coreset(size, groups, metric)
    found = run.spread(_coreset_of, (cutter, size, metric), list(samples.values()), "Filling the memory bank")
    with one_thread(), one_torch_thread():
        for part in earlier:
            coreset.add(*part)
        for tokens, row in zip(found, samples, strict=True):
            coreset.add(tokens, row)
        entries, nearest = coreset.reduce()
        weights = np.append(np.full(width, 0.5 / width), bank.weights).astype(np.float32)
        supports = (
            torch.from_numpy(entries.tokens).float() - torch.from_numpy(nearest)
        ).square_().numpy() @ weights
        return view.with_bank(MemoryBank(entries, bank.widths, bank.weights, bank.projection, supports))


def _principal_axes(bank: MemoryBank) -> np.ndarray:
    tokens = bank.entries.tokens[:, : sum(bank.widths)].astype(np.float32)
    width = tokens.shape[1]
    with one_thread():
        return eigh(tokens.T @ tokens, subset_by_index=(max(width - COMPONENTS, 0), width - 1))[1]


def _weights(bank: MemoryBank, images: int, has_places: bool, usual: float) -> list[float]:
    """Place and colour count as much as they can without making good parts unlike each other."""
    queries = [
        (bank.rows[bank.entries.owners == own].float(), bank.usable([own])) for own in range(min(images, 4))
    ]

    def typical_score(weights: torch.Tensor) -> float:
        distances = (bank(rows, usable, scales=weights)[0] for rows, usable in queries)
        return float(np.median([each.topk(1 + len(each) // 50).values.mean() for each in distances]))

    def weigh(columns: list[int], tried: Sequence[float], rise: float) -> None:
        allowed = (score := typical_score(weights)) + rise * max(score, usual)
        for weight in (*tried, 0):
            weights[columns] = weight
            if typical_score(weights) <= allowed:
                return

    weights = torch.zeros(5)
    if has_places:
        weigh([0, 1], *PLACE)
    weigh([3, 4], *CHROMA)
    if weights[0]:  # A shade is wrong only for its place.
        weigh([2], *LIGHTNESS)
    return weights.tolist()


def _sampled(cutter: Cutter, sample: Sample, run: Run) -> Sampled:
    from PIL import Image

    with one_torch_thread():
        sight = next(sights(cutter.registration, *load_sample(sample)))
        rows = np.vstack([each.with_extras()[each.inside].half() for each in cutter.patches(sight, run, 4)])
        scaled = cutter.encoder.scaled(torch.tensor(np.atleast_3d(sight.region.cut(sight.pixels)))).clamp(
            0, 1
        )
    picture = Image.fromarray((255 * scaled).expand(-1, -1, 3).byte().numpy())
    picture.thumbnail((PICTURE_SIDE, PICTURE_SIDE))
    return Sampled(
        rows[np.sort(run.random("sampled").permutation(len(rows))[:SAMPLE_TOKENS])], np.asarray(picture)
    )


def _coreset_of(shared: tuple[Cutter, int, np.ndarray], sample: Sample, run: Run) -> np.ndarray:
    """The view's tokens with their extras, or a coreset of them if they are more than the bank holds."""
    (cutter, size, metric), original = shared, load_sample(sample)
    coreset, context = Coreset(size, np.zeros(1, int), metric), cutter.encoder.tiling.context[1]
    with one_torch_thread():
        for angle in (0, *ANGLES) if cutter.turned else (0,):
            sight = next(sights(cutter.registration, *ExtraView(False, angle).apply(*original, context)))
            for patches in cutter.patches(sight, run):
                coreset.add(patches.with_extras()[patches.inside, : len(metric)].half().numpy(), 0)
        return coreset.reduce()[0].tokens
