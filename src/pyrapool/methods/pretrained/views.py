"""Extra views of an image: which are made, and which of them cross-validation keeps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import affine_transform
from torch import Tensor

from pyrapool.core.run import Run
from pyrapool.core.sample import Region
from pyrapool.features.tiling import Tiling
from pyrapool.methods.method import Task
from pyrapool.methods.pretrained.mkl import Problem, clearly_worse, prior_logits
from pyrapool.methods.pretrained.network import PretrainedNetwork
from pyrapool.methods.pretrained.settings import PretrainedSettings

# Views help where images are few. A mirror is made up to the first number of training tokens, and all views
# up to the second.
MIRROR_TOKENS, FEW_TOKENS = 128_000, 40_000
# The setting `any_angle` takes as many of `ANGLES` as fit into this many more tokens, and at least one.
ANGLES, TURNED_TOKENS = (90, 225, 315, 180, 45, 135, 270), 256_000
# A smaller image counts as this many tokens, since each view is also a row of every kernel.
LEAST_TOKENS = 196
# As `Tiling.context` takes it.
WIDE_CONTEXT = (48, 128)


@dataclass(frozen=True)
class ExtraView:
    """Another way to read an image, which should not change its class.

    Attributes:
        mirrored: whether left and right are swapped.
        angle: by which it is then turned anticlockwise, in degrees. A mirror and 180 are a vertical flip.
        zoom: multiplies the number of tokens.
        context: replaces the tiling's, if it is given.
    """

    mirrored: bool
    angle: float = 0.0
    zoom: float = 1.0
    context: tuple[int, int] | None = None

    def __str__(self) -> str:
        flipped = self.mirrored and self.angle == 180
        words = ["mirrored"] * self.mirrored + [f"turned {self.angle:g} degrees"] * bool(self.angle)
        return (
            ("flipped" if flipped else " and ".join(words))
            + f" at {self.zoom:g} times the tokens" * (self.zoom != 1)
            + " with a wider context" * bool(self.context)
        )

    def vector(self, network: PretrainedNetwork, image: np.ndarray, region: Region, run: Run) -> Tensor:
        """Returns the D pooled values of this view of a region."""
        tiling = replace(network.encoder.tiling, context=self.context or network.encoder.tiling.context)
        plain = PretrainedNetwork(replace(network.encoder, tiling=tiling), network.pooling)
        return plain(*self.apply(image, region, tiling.context[1]), run, self.zoom)[1].joined

    def apply(self, image: np.ndarray, region: Region, margin: int = 0) -> tuple[np.ndarray, Region]:
        """Mirrors and turns a region of an H x W or H x W x 3 image, with `margin` pixels round it."""
        if self.mirrored:
            width = image.shape[1]
            image, region = (
                image[:, ::-1],
                region._replace(xmin=width - region.xmax, xmax=width - region.xmin),
            )
        for _ in range(int(self.angle // 90)):
            width = image.shape[1]
            region = Region(region.ymin, width - region.xmax, region.ymax, width - region.xmin)
            image = np.rot90(image)
        return _turned(image, region, self.angle % 90, margin) if self.angle % 90 else (image, region)


def views_to_make(tiling: Tiling, task: Task, settings: PretrainedSettings) -> tuple[ExtraView, ...]:
    """Returns the views that are worth their cost for a task."""
    if len(task.classes) + task.targets.multilabel < 2 or task.detect:
        return ()
    tokens = np.maximum(tiling.count_tokens(task.sizes.prod(axis=1)), LEAST_TOKENS).sum()
    count = int(np.clip(TURNED_TOKENS // tokens, 1, len(ANGLES)))
    declared = tuple(ExtraView(False, angle) for angle in ANGLES[:count] if settings.any_angle)
    if not settings.views or min(task.targets.group_counts(task.groups)) < 2:
        return declared  # Cross-validation could not check any others.
    mirror = ExtraView(True, context=WIDE_CONTEXT if any(tiling.context) else None)
    if tokens > FEW_TOKENS:
        return (mirror, *declared) if tokens <= MIRROR_TOKENS or settings.prediction_views else declared
    turns = declared or (ExtraView(False, 90),)
    if task.has_regions:
        return mirror, *turns  # A region's size is evidence, so its scale is left alone.
    return ExtraView(True, zoom=0.5), ExtraView(True, zoom=2), ExtraView(True, 180, zoom=0.5), *turns


def choose_views(
    views: Sequence[ExtraView],
    problem: Problem,
    rows: np.ndarray,
    prior: np.ndarray,
    any_angle: bool,
    checkable: bool,
) -> tuple[int, ...]:
    """Returns the numbers, from 1, of the views to train on.

    Mirrors nearly always help, so they stay unless they clearly harm, as where direction is the class. A flip
    or a turn costs a little wherever parts lie one way, so it must clearly help.

    Args:
        views: those that follow the original in `problem`.
        problem: the kernels and labels.
        rows: marks the images to learn from.
        prior: a weight for each kernel.
        any_angle: keep turns without a trial.
        checkable: whether every class is held out in some fold. If not, nothing is tried.
    """
    numbered = dict(enumerate(views, 1))
    chosen = tuple(number for number, view in numbered.items() if any_angle and not view.mirrored)
    mirrors = tuple(number for number, view in numbered.items() if not view.angle)
    others = [(number,) for number in numbered if number not in chosen + mirrors]
    if not checkable or not (trials := [mirrors] * bool(mirrors) + others):
        return chosen
    current = prior_logits(problem, rows, prior, chosen)
    for trial in trials:
        tried = prior_logits(problem, rows, prior, chosen + trial)
        harms, helps = (clearly_worse(*pair, problem, rows) for pair in ((tried, current), (current, tried)))
        if helps or (trial == mirrors and not harms):
            chosen, current = chosen + trial, tried
    return tuple(sorted(chosen))


def _turned(image: np.ndarray, region: Region, degrees: float, margin: int) -> tuple[np.ndarray, Region]:
    """Turns the image about the region's centre, by under 90 degrees. It is reflected at its edges.

    The new region bounds the ellipse inside the old one, unless that would more than double its area.
    """
    cosine, sine = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    turn, sides = np.array([[cosine, sine], [-sine, cosine]]), np.array([region.height, region.width])
    bounds = np.linalg.norm(turn * sides, axis=1)
    height, width = (
        np.round(bounds * min(1, (2 * sides.prod() / bounds.prod()) ** 0.5)).clip(1).astype(int).tolist()
    )
    shape = np.array([height, width]) + 2 * margin
    centre = np.array([region.ymin + region.ymax - 1, region.xmin + region.xmax - 1]) / 2
    offset = centre - turn @ ((shape - 1) / 2)
    planes = [
        affine_transform(plane, turn, offset, tuple(shape), order=1, mode="reflect")
        for plane in np.atleast_3d(image).transpose(2, 0, 1)
    ]
    return np.dstack(planes), Region(margin, margin, margin + width, margin + height)
