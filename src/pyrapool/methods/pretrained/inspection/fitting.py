"""Learns the inspection branch: its products before the training images are read, and its scales after."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from pyrapool.core.predictor import Scores
from pyrapool.core.run import Run, one_thread
from pyrapool.core.sample import Sample
from pyrapool.core.threads import one_torch_thread
from pyrapool.data import load_sample
from pyrapool.features.tokens import TokenEncoder
from pyrapool.methods.method import Calibrated, Task
from pyrapool.methods.pretrained.coreset import OwnedTokens
from pyrapool.methods.pretrained.inspection.bank_fitting import Cutter, filled_view
from pyrapool.methods.pretrained.inspection.calibration import calibrated, gauged_without, held_out, rescored
from pyrapool.methods.pretrained.inspection.gauge import READINGS
from pyrapool.methods.pretrained.inspection.inspector import KEPT, Inspector
from pyrapool.methods.pretrained.inspection.known_defects import fit_resemblance
from pyrapool.methods.pretrained.inspection.product import Product, Remembered
from pyrapool.methods.pretrained.inspection.product_fitting import fit_product
from pyrapool.methods.pretrained.inspection.routing import describe, find_products
from pyrapool.methods.pretrained.inspection.sighting import as_tensor
from pyrapool.methods.pretrained.settings import PretrainedSettings

# Products are told apart among this many good images, and each keeps the descriptors of so many.
CLUSTERED_IMAGES, DESCRIPTORS = 512, 64
# The worst tokens of at most so many images are remembered: about so many of a view in all, and of each
# image between the last two numbers.
REMEMBERED_IMAGES, REMEMBERED_TOKENS, KEPT_RANGE = 1024, 12_288, (32, 768)


class Record(NamedTuple):
    """What training keeps of one image: its product's number, its readings, and perhaps its worst tokens."""

    product: int
    readings: np.ndarray
    worst: np.ndarray | None


def tokens_to_keep(task: Task) -> int:
    """Returns how many of each view's worst tokens are remembered of an image. Of a few images, it is all."""
    return int(np.clip(REMEMBERED_TOKENS // len(task.groups), *KEPT_RANGE))


def fit_inspector(
    encoder: TokenEncoder, task: Task, settings: PretrainedSettings, run: Run, earlier: Sequence[Product] = ()
) -> Inspector:
    """Sorts the task's good samples into products, and fills their banks.

    In an update, the `earlier` products are as `carried_over` gives them. A sample joins the nearest of
    those, unless several together make a new one.
    """
    rows = task.first + np.flatnonzero(task.targets.signs[task.first :, task.good] > 0)
    described = run.spread(
        _describe, encoder.intensity, list(map(task.sample, rows.tolist())), "Sorting good parts"
    )
    old = [each.descriptors for each in earlier]
    descriptors, count = np.vstack([*old, *described]), sum(map(len, old))
    groups = np.append(-1 - np.arange(count), task.certain_groups[rows])
    some = np.append(
        np.arange(count), count + run.random("products").permutation(len(rows))[:CLUSTERED_IMAGES]
    )
    clusters = find_products(descriptors[some], groups[some])
    # The earlier images keep their products. A cluster with none of them in it is a new one.
    is_new = ~np.isin(clusters, clusters[:count]) & (count > 0 or not earlier)
    known = [
        *old,
        *(descriptors[some[clusters == each]][:DESCRIPTORS] for each in np.unique(clusters[is_new])),
    ]

    def nearest(descriptor: np.ndarray) -> int:
        return int(np.argmin([np.square(own - descriptor).sum(axis=1).min(initial=9) for own in known]))

    numbers, products = np.array(list(map(nearest, descriptors[count:]))), []
    drawn = [nearest(_describe(encoder.intensity, zone.image, run)) for zone in task.zones]
    for number, own in enumerate(known):
        own_rows, zones = rows[numbers == number], list(compress(task.zones, np.equal(drawn, number)))
        products.append(
            _refilled(earlier[number], encoder, task, own_rows, settings, run)
            if number < len(earlier)
            else fit_product(encoder, task, own_rows, own, zones, settings, run)
        )
    return Inspector(tuple(products))


def carried_over(product: Product, new_rows: dict[int, int], replaced: np.ndarray) -> Product | None:
    """Returns a product under the training rows of an update; `None` if it has no good part left.

    An image that is given again, as the old rows `replaced` are, brings its own tokens under its new label.
    """
    remembered, views = product.remembered, []
    assert remembered is not None
    remembered = remembered.take(np.isin(remembered.rows, list(new_rows)))
    rows = np.array([new_rows[row] for row in remembered.rows.tolist()], np.int32)
    remembered = replace(remembered, rows=rows)
    for number, view in enumerate(product.views):
        parts = [view.bank.renumbered(new_rows, replaced)]
        for row, worst in zip(
            rows[remembered.set_aside], remembered.worst[remembered.set_aside, number], strict=True
        ):
            tokens = worst[worst.any(axis=1), :-1]
            parts.append(OwnedTokens(tokens, np.full(len(tokens), row)))
        if not len((pool := OwnedTokens.joined(*parts)).owners):
            return None
        views.append(view.with_bank(view.bank.holding(pool)))
    references = product.references and product.references.renumbered(new_rows)
    return replace(product, views=tuple(views), references=references, remembered=remembered)


def calibrate_inspector(
    inspector: Inspector, records: Sequence[Record], task: Task, run: Run
) -> tuple[Inspector, Scores, Calibrated]:
    """Sets the gauges and learns the known defects, given a record of each of the task's samples.

    Returns:
        The inspector; the anomaly and the resemblance of each training row, without any image that may
        be a copy of it; and the same without only its certain copies, from which the threshold is set.
    """
    is_good, count = task.targets.signs[:, task.good] > 0, len(task.groups)
    own, cautious = (np.full((count, len(READINGS)), np.nan) for _ in range(2))
    sets_rate, aside, worst, products = *np.zeros((2, count), bool), dict[int, np.ndarray](), []
    for number, product in enumerate(inspector.products):
        new = {task.first + place: each for place, each in enumerate(records) if each.product == number}
        is_fresh, product = product.remembered is None, _with_records(product, new, task)
        product, tokens = calibrated(product, is_good, task.certain_groups, is_fresh, run)
        assert product.remembered is not None
        rows, readings, _, sets_rate[rows], aside[rows] = vars(product.remembered).values()
        own[rows] = cautious[rows] = held_out(product, readings, is_good, task.certain_groups)
        if len(set(task.groups[rows])) < len(set(task.certain_groups[rows])):
            cautious[rows] = held_out(
                product, rescored(product, task.groups, run).readings, is_good, task.groups
            )
        worst |= {
            row: each[..., : len(product.views[0].flaw_direction)]
            for row, each in zip(rows.tolist(), tokens, strict=False)
        }
        products.append(product)

    highest = np.where(is_good & sets_rate & ~aside, np.nan_to_num(own.max(axis=1), nan=-np.inf), -np.inf)
    is_highest = task.certain_groups == task.certain_groups[highest.argmax()]
    final = tuple(_with_worst_tokens(gauged_without(each, is_highest, is_good)) for each in products)

    rows, resemblances = np.array(list(worst)), np.full(count, np.nan)
    strongest, sides = (
        np.nan_to_num(own[rows, :2]).argmax(axis=1),
        (is_good[rows] & ~aside[rows], ~is_good[rows]),
    )
    resemblance = None
    if sides[1].any() and not task.detect:
        with one_thread(), one_torch_thread():
            resemblance, resemblances[rows] = fit_resemblance(
                list(worst.values()), strongest, *sides, task.groups[rows]
            )

    def scores(values: np.ndarray) -> Scores:
        return Scores(None, None, values.max(axis=1), resemblance and resemblances)

    # Where all good parts may be copies of one, nothing more cautious can be measured.
    cautious = np.where(np.isnan(cautious), own, np.fmax(cautious, own))
    return (
        Inspector(final, resemblance),
        scores(cautious),
        Calibrated(scores(own), sets_rate, aside),
    )


def _with_worst_tokens(product: Product) -> Product:
    """The product, remembering only the images whose worst tokens it has. They come first."""
    remembered = product.remembered
    assert remembered is not None
    return replace(product, remembered=remembered.take(slice(len(remembered.worst))))


def _with_records(product: Product, records: dict[int, Record], task: Task) -> Product:
    """The product, remembering these training rows too. Those with worst tokens come first."""
    old, rows = product.remembered, sorted(records, key=lambda row: records[row].worst is None)
    is_good = task.targets.signs[:, task.good] > 0
    is_sample = ~np.isin(rows, task.fed_back)
    sample = [*compress(rows, is_sample), *([] if old is None else old.rows[old.sets_rate])]
    # A product that would have no threshold takes whatever comes as its sample.
    is_sample |= len({task.certain_groups[row] for row in sample if is_good[row]}) < 2
    worst = [
        *([] if old is None else old.worst),
        *(each.worst for each in map(records.__getitem__, rows) if each.worst is not None),
    ]
    kept = min(tokens_to_keep(task), max(KEPT, *(int(each.any(axis=2).sum(axis=1).max()) for each in worst)))
    worst = [np.pad(each[:, :kept], ((0, 0), (0, max(kept - each.shape[1], 0)), (0, 0))) for each in worst]
    readings = np.array([records[row].readings for row in rows], np.float32).reshape(-1, len(READINGS))
    new = [np.array(rows, np.int32), readings, is_sample]
    earlier = [each[:0] for each in new] if old is None else (old.rows, old.readings, old.sets_rate)
    all_rows, all_readings, sets_rate = map(np.concatenate, zip(earlier, new, strict=True))
    return replace(
        product,
        remembered=Remembered(all_rows, all_readings, np.stack(worst), sets_rate, np.zeros_like(sets_rate)),
    )


def _refilled(
    product: Product,
    encoder: TokenEncoder,
    task: Task,
    rows: np.ndarray,
    settings: PretrainedSettings,
    run: Run,
) -> Product:
    samples, views = {row: task.sample(row) for row in rows.tolist()}, []
    for view in product.views:
        cutter = Cutter(
            encoder, product.registration, view.cut, settings.any_angle and not product.registration.finder
        )
        views.append(
            filled_view(
                view, cutter, samples, [view.bank.entries], task.certain_groups, settings.bank_size, run
            )
        )
    return replace(product, views=tuple(views))


def _describe(intensity: tuple[float, float], sample: Sample, _: Run) -> np.ndarray:
    image, region = load_sample(sample)
    with one_torch_thread():
        return describe(as_tensor(region.cut(image)), intensity).numpy()
