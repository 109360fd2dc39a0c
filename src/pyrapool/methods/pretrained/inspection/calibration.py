"""Sets each product's gauge from its held-out good parts, and sets aside those that no other confirms."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import stdtrit

from pyrapool.core.predictor import Scores
from pyrapool.core.run import Run
from pyrapool.core.threads import one_torch_thread
from pyrapool.methods.pretrained.inspection.gauge import IS_LIMIT, Gauge
from pyrapool.methods.pretrained.inspection.inspector import KEPT, Inspector
from pyrapool.methods.pretrained.inspection.product import Product
from pyrapool.validation.folds import rows_by_group

# An image is gauged without its own fold, of this many.
FOLDS = 32
# A sample of good parts has one that is set aside by chance this often, if their scores are normal.
BY_CHANCE = 0.01
LEAST_PARTS = 3


class Rescored(NamedTuple):
    """N images' `readings`, and the views x `KEPT` x columns `worst` tokens of those that have them."""

    readings: np.ndarray
    worst: list[np.ndarray]


def rescored(product: Product, groups: np.ndarray, run: Run) -> Rescored:
    """Scores the remembered images under today's banks, each without its own group of training rows."""
    remembered, members = product.remembered, rows_by_group(groups)
    assert remembered is not None
    readings = remembered.readings.copy()

    def rescore(place: int) -> np.ndarray:
        rows = torch.tensor(remembered.worst[place]).float()
        with one_torch_thread():
            for number, view in enumerate(product.views):
                usable, readings[place, number] = (
                    view.bank.usable(members[groups[remembered.rows[place]]]),
                    np.nan,
                )
                if len(usable) and rows[number].any():
                    worst = view.rescored(rows[number], usable)
                    readings[place, number], rows[number] = float(view.score(worst)), worst.rows
        return rows[:, :KEPT].numpy().copy()

    return Rescored(readings, list(run.map(rescore, range(len(remembered.worst)))))


def remembered_scores(inspector: Inspector, wanted: np.ndarray, run: Run) -> tuple[np.ndarray, Scores]:
    """Returns those `wanted` training rows that an inspector remembers, and their scores under it."""
    rows, anomalies, resemblances = list[int](), list[float](), list[float]()
    for product in inspector.products:
        assert product.remembered is not None
        some = product.remembered.take(wanted[product.remembered.rows])
        readings, worst = rescored(replace(product, remembered=some), np.arange(len(wanted)), run)
        rows += some.rows.tolist()
        with one_torch_thread():
            anomalies += product.gauge(torch.from_numpy(readings)).amax(1).tolist()
            resemblance = inspector.resemblance
            resemblances += [
                float(resemblance(torch.from_numpy(each))) if resemblance else np.nan for each in worst
            ]
    return np.array(rows, int), Scores(None, None, np.array(anomalies), np.array(resemblances))


def gauged(
    readings: np.ndarray, known: np.ndarray, trusted: np.ndarray, sets_rate: np.ndarray, groups: np.ndarray
) -> np.ndarray:
    """Puts N x readings on the scale of the `known` readings of the `trusted` images of other groups.

    Where no other group is left, all serve. An image whose first view was not read gets NaN.
    """
    folds, result = np.unique(groups, return_inverse=True)[1] % FOLDS, np.full(readings.shape, np.nan)
    for fold in np.unique(folds):
        others = trusted & (folds != fold) if (trusted & sets_rate & (folds != fold)).any() else trusted
        gauge = Gauge.fit(known[others], sets_rate[others])
        result[folds == fold] = gauge(torch.from_numpy(readings[folds == fold])).numpy()
    return np.where(np.isnan(readings[:, :1]), np.nan, result)


def held_out(product: Product, readings: np.ndarray, is_good: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Puts the N x readings of a product's remembered images on the scale that the threshold is set on.

    The scores are `gauged`. The limits are the product's own, which every trusted part has widened for
    itself. If such a part also raised the threshold, one that lies a little askew would let any defect pass.
    """
    remembered = product.remembered
    assert remembered is not None
    scale = remembered.readings, remembered.trusted(is_good), remembered.sets_rate
    scores = gauged(readings, *scale, groups[remembered.rows])
    return np.where(IS_LIMIT & ~np.isnan(scores), product.gauge(torch.from_numpy(readings)).numpy(), scores)


def gauged_without(product: Product, left_out: np.ndarray, is_good: np.ndarray) -> Product:
    """Returns the product with the scale of scores under which the training rows `left_out` were held out.

    The worst good part sets the threshold, by its score on the scale of the others. If it then widened the
    scale too, it would count twice, and parts that are far worse than it would pass.
    """
    remembered = product.remembered
    assert remembered is not None
    trusted = remembered.trusted(is_good)
    others = (remembered.sets_rate & ~left_out[remembered.rows])[trusted]
    return (
        replace(product, gauge=Gauge.fit(remembered.readings[trusted], others)) if others.any() else product
    )


def calibrated(
    product: Product, is_good: np.ndarray, groups: np.ndarray, is_fresh: bool, run: Run
) -> tuple[Product, list[np.ndarray]]:
    """Returns the product with its gauge, and with no token of a good image that stands out.

    One defective image among the good ones would otherwise teach the model to pass its defect. Its tokens are
    remembered, so a second image with the same in it confirms both.

    Args:
        product: whose banks hold all its good images.
        is_good, groups: of the training rows.
        is_fresh: whether its remembered readings were taken under these banks.
        run: supplies the threads.

    Returns:
        That product, and the worst tokens of `Rescored`.
    """
    remembered = product.remembered
    assert remembered is not None
    good, own_groups, sets_rate = is_good[remembered.rows], groups[remembered.rows], remembered.sets_rate
    readings, worst = remembered.readings, list(remembered.worst[:, :, :KEPT])
    fed_back = tuple(remembered.rows[good & ~sets_rate].tolist())
    product = replace(
        product, views=tuple(each.with_bank(each.bank, fed_back=fed_back) for each in product.views)
    )
    aside, reduced, alone = np.zeros(len(good), bool), product, np.zeros(len(good))
    if fed_back:
        one_batch = np.where(np.isin(range(len(groups)), remembered.rows[~sets_rate]), len(groups), groups)
        without = rescored(product, one_batch, run).readings
        alone = gauged(without, without, good & sets_rate, sets_rate, own_groups).max(axis=1)
    # One such image may hide another with the same defect, which stands out only once the first is gone.
    while True:
        if aside.any() or not is_fresh:
            readings, worst = rescored(reduced, groups, run)
        trusted = good & ~aside & ~np.isnan(readings[:, 0])
        scores = gauged(readings, readings, trusted, sets_rate, own_groups).max(axis=1)
        if not (found := _standing_out(scores, alone, trusted, sets_rate, own_groups)).any():
            break
        aside |= found
        views = tuple(view.with_bank(view.bank.without(remembered.rows[aside])) for view in product.views)
        reduced = replace(product, views=views)
    rest = np.setdiff1d(range(len(is_good)), remembered.rows[aside]).tolist()
    return replace(
        reduced,
        references=product.references and product.references.renumbered(dict(zip(rest, rest, strict=True))),
        gauge=Gauge.fit(readings[trusted], sets_rate[trusted]),
        remembered=replace(remembered, readings=readings, set_aside=aside),
    ), worst


def _standing_out(
    scores: np.ndarray, alone: np.ndarray, trusted: np.ndarray, sets_rate: np.ndarray, groups: np.ndarray
) -> np.ndarray:
    """Grubbs's test on the sample of the line.

    An image that was fed back stands out if it is above all of that sample, unless others that were fed back
    confirm it: with them, its score is under half of what it is `alone`.
    """
    sample = trusted & sets_rate
    count = len(np.unique(groups[sample]))
    if not count:
        return np.zeros_like(trusted)
    bound = -stdtrit(count + 1, BY_CHANCE / count) if count >= LEAST_PARTS else np.inf
    found = sample & (scores > bound) & (scores == scores[sample].max())
    return found if found.any() else trusted & (scores > np.fmax(scores[sample].max(), alone / 2))
