"""Learns one product from its good images: whether it is a part, its views, and their memory banks."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy.ndimage import maximum_filter

from pyrapool.core.run import Run, one_thread
from pyrapool.core.sample import Sample, Zone
from pyrapool.core.threads import one_torch_thread
from pyrapool.data import load_sample
from pyrapool.features.tiling import Tiling
from pyrapool.features.tokens import TokenEncoder
from pyrapool.methods.method import Task
from pyrapool.methods.pretrained.inspection.bank_fitting import (
    SAMPLE_IMAGES,
    Cutter,
    empty_view,
    filled_view,
    fit_references,
    sample_view,
)
from pyrapool.methods.pretrained.inspection.gauge import Gauge
from pyrapool.methods.pretrained.inspection.geometry import box_mean, lattice, upright
from pyrapool.methods.pretrained.inspection.mixture import Mixture
from pyrapool.methods.pretrained.inspection.pose import PartFinder
from pyrapool.methods.pretrained.inspection.pose_fitting import THUMBNAIL_SIDE, fit_pose
from pyrapool.methods.pretrained.inspection.product import Product
from pyrapool.methods.pretrained.inspection.registration import Registration
from pyrapool.methods.pretrained.inspection.screen import CELL, Screen, cell_features
from pyrapool.methods.pretrained.inspection.sighting import as_tensor, sights
from pyrapool.methods.pretrained.inspection.synthetic_flaws import flaw_direction
from pyrapool.methods.pretrained.inspection.zones import Zones
from pyrapool.methods.pretrained.settings import PretrainedSettings

# The tokens of the first view by default. A part needs fewer, since none is spent on the belt.
PART_TOKENS, SURFACE_TOKENS = 576, 1024
# Where that is over this share of the finest magnification, the first view takes the finest, and is alone.
NEARLY = 0.8
# The side, in tokens, of a close-up, and that to which the setting `smallest_defect` lets a defect shrink.
WINDOW_TOKENS, DEFECT_TOKENS = 8, 0.75
# The pose and the screen are learned from this many images. The screen is a mixture of so many Gaussians.
POSE_IMAGES, SCREEN_COMPONENTS = 16, 12
# A detector's tiles get an overview of `PART_TOKENS` if they have this many times as many.
OVERVIEW_REDUCTION = 3


def finest_magnification(patch: int, settings: PretrainedSettings) -> float:
    """Returns 1, or as little as the setting `smallest_defect` allows."""
    return min(1.0, DEFECT_TOKENS * patch / (settings.smallest_defect or 1e-9))


def fit_product(
    encoder: TokenEncoder,
    task: Task,
    rows: np.ndarray,
    descriptors: np.ndarray,
    zones: Sequence[Zone],
    settings: PretrainedSettings,
    run: Run,
) -> Product:
    """Returns the product of these good training `rows`, whose gauge is not yet set."""
    samples = {row: task.sample(row) for row in rows.tolist()}
    order = run.random("product").permutation(rows)
    distinct = order[np.sort(np.unique(task.certain_groups[order], return_index=True)[1])]
    some = [samples[row] for row in distinct[:POSE_IMAGES].tolist()]
    area = float(np.median(task.sizes[rows - task.first].prod(axis=1)))
    if task.detect:
        registration = Registration(None, None, encoder.intensity, None)
        cuts: list[Screen | Tiling | None] = [None, *_overview(encoder.tiling, area)]
    else:
        finder = None if task.has_regions else _fit_finder(encoder, some, area, settings.any_angle, run)
        registration, factor = _registration(encoder, finder, area, settings)
        cuts = [None]
    registration = _with_zones(registration, zones) if zones else registration
    if not task.detect and factor:
        cuts.append(_fit_screen(registration, some, factor, settings.close_ups, encoder.tiling.patch, run))

    direction, views, references = flaw_direction(encoder, run), [], None
    is_part, sizes = registration.finder is not None, task.sizes[rows - task.first]
    are_whole = is_part or not (settings.any_angle or np.ptp(sizes, axis=0).any())
    for cut in cuts:
        cutter = Cutter(encoder, registration, cut, settings.any_angle and not is_part)
        sampled = sample_view(cutter, some[:SAMPLE_IMAGES], run)
        view = empty_view(cutter, sampled, direction)
        if cut is None and not task.detect:
            references = fit_references(view, sampled, distinct[:SAMPLE_IMAGES], are_whole)
        views.append(filled_view(view, cutter, samples, (), task.certain_groups, settings.bank_size, run))
    return Product(descriptors, registration, tuple(views), references, Gauge.unset())


def _overview(tiling: Tiling, area: float) -> list[Tiling]:
    """A bent or misplaced piece looks normal within a tile, so large images are also read whole."""
    if tiling.count_tokens(np.float64(area)) < OVERVIEW_REDUCTION * PART_TOKENS:
        return []
    magnification = min(tiling.patch * (PART_TOKENS / area) ** 0.5, 1.0)
    return [replace(tiling, magnification=magnification, min_tokens=min(tiling.min_tokens, PART_TOKENS))]


def _fit_finder(
    encoder: TokenEncoder, samples: Sequence[Sample], area: float, any_angle: bool, run: Run
) -> PartFinder | None:
    factor, plain = (
        max(1, round(area**0.5 / THUMBNAIL_SIDE)),
        Registration(None, None, encoder.intensity, None),
    )

    def thumbnail(sample: Sample) -> torch.Tensor:
        with one_torch_thread():
            return plain.thumbnail(as_tensor(load_sample(sample)[0]), factor)

    thumbnails = list(run.map(thumbnail, samples, "Finding the part"))
    with one_thread(), one_torch_thread():
        return fit_pose(thumbnails, factor, any_angle, run)


def _registration(
    encoder: TokenEncoder, finder: PartFinder | None, area: float, settings: PretrainedSettings
) -> tuple[Registration, int]:
    """The registration, and the factor by which close-ups are reduced; 0 if none are needed."""
    patch, area = encoder.tiling.patch, finder.outline.size * finder.factor**2 if finder else area
    tokens = settings.max_tokens or settings.view_tokens or (PART_TOKENS if finder else SURFACE_TOKENS)
    finest, affordable = finest_magnification(patch, settings), patch * (tokens / area) ** 0.5
    is_alone = affordable > NEARLY * finest and not settings.max_tokens
    magnification = finest if is_alone else min(affordable, finest)
    tiling = replace(encoder.tiling, magnification=magnification, context=(0, 0))
    registration = Registration(
        finder, tiling if finder or magnification < 1 else None, encoder.intensity, None
    )
    return registration, 0 if is_alone or settings.max_tokens or not settings.close_ups else int(1 / finest)


def _with_zones(registration: Registration, zones: Sequence[Zone]) -> Registration:
    """Ties each zone to the part on which it was drawn. An ignored one is painted in a mean grey."""
    corners = []
    with one_torch_thread():
        for zone in zones:
            sight = next(sights(registration, *load_sample(zone.image)))
            box = torch.tensor(zone.box).float()[torch.tensor([[0, 1], [2, 1], [2, 3], [0, 3]])]
            corners.append(upright(sight.placement.pose, box) if registration.finder else box)
    grey = float(np.round(sight.pixels.mean() * 255 / registration.span) * registration.span / 255)
    names, _, ignored, _ = zip(*zones, strict=True)
    drawn = Zones(names, torch.stack(corners).numpy(), ignored, grey)
    return Registration(registration.finder, registration.tiling, registration.intensity, drawn)


def _fit_screen(
    registration: Registration, samples: Sequence[Sample], factor: int, windows: int, patch: int, run: Run
) -> Screen:
    finder = registration.finder

    def features(sample: Sample) -> tuple[torch.Tensor, torch.Tensor]:
        with one_torch_thread():
            sight = next(sights(registration, *load_sample(sample)))
            cells = cell_features(box_mean(sight.crop, factor, registration.span), registration.intensity)
            return cells, sight.crop_pose / torch.tensor([factor, factor, 1])

    cells, poses = zip(*run.map(features, samples, "Learning the screen"), strict=True)
    with one_thread(), one_torch_thread():
        points = [each.flatten(1).T.numpy() for each in cells]
        pool = np.vstack([run.random("cells").permutation(each)[:4000] for each in points])
        mixture, usual = Mixture.fit(pool, SCREEN_COMPONENTS, floor=0.004, penalised=True), None
        if finder is not None:
            shape = [max(2, side * finder.factor // (CELL * factor)) for side in finder.outline.shape]
            bare = Screen(mixture, np.zeros(shape, np.float32), factor, windows, WINDOW_TOKENS * patch)
            scores = [
                maximum_filter(bare.scores(*pair).numpy(), 3) for pair in zip(cells, poses, strict=True)
            ]
            inside = finder.covers(CELL * factor * lattice(*shape)).view(shape).numpy()
            usual = np.where(inside, np.median(scores, axis=0), 1e3).astype(np.float32)
        return Screen(mixture, usual, factor, windows, WINDOW_TOKENS * patch)
