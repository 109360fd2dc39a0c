"""What each term of the inspector adds, on development tasks alone. An interrupted run resumes.

python -m benchmarks.inspection_ablation terms labelled
"""

from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.harness import Row, Store, print_table, run_parts, splits
from benchmarks.inspection import GOOD, caching_run, fit
from benchmarks.probes import of_inspector
from benchmarks.store import mark
from pyrapool import Sample
from pyrapool.data import load_sample
from pyrapool.methods.pretrained.inspection import bank_fitting, product_fitting
from pyrapool.methods.pretrained.inspection.gauge import IS_LIMIT, READINGS
from pyrapool.methods.pretrained.inspection.inspector import examine_parts

Split = tuple[Sequence[Sample], Sequence[Sample]]

# Terms without which the inspector is trained again.
RETRAINED = {
    "default": nullcontext,
    "finding the part": partial(patch.object, product_fitting, "fit_pose", lambda *_: None),
    "the flaw direction": partial(
        patch.object,
        product_fitting,
        "flaw_direction",
        lambda encoder, _: np.zeros(sum(encoder.widths()), "f"),
    ),
    "place and colour": partial(patch.object, bank_fitting, "_weights", lambda *_: [0.0] * 5),
    "the discount": partial(patch.object, bank_fitting, "DISCOUNT", 0.0),
    "smoothing": partial(patch.object, bank_fitting, "SMOOTHING", 0.0),
}
# Readings that are left out of the default's maximum.
DROPPED = {
    "the close-ups": np.isin(list(READINGS), ["second view"]),
    "the screen's score": np.isin(list(READINGS), ["screen"]),
    "the comparison the other way round": np.isin(list(READINGS), ["missing"]),
    "the limits on size, position and colour": IS_LIMIT,
}
TRAINED_TILES, TESTED_TILES, LABELLED_PER_KIND = 16, 80, 2


def development(suite: Path) -> dict[str, Split]:
    """The tasks that share no image with a test table. Each tile is taken in one exposure."""
    tasks = {name: splits(suite / f"sound-{name}-development")[0] for name in ("juice", "screw", "board")}
    tiles = list({each.group: each for each in splits(suite / "magnetic-tile")[0][0].samples}.values())
    tiles = [tiles[row] for row in np.random.default_rng(0).permutation(len(tiles))]
    good = [replace(each, labels=(GOOD,)) for each in tiles if each.labels == ("Free",)]
    defects = [each for each in tiles if each.labels != ("Free",)]
    tested = good[TRAINED_TILES:][: TESTED_TILES // 2] + defects[: TESTED_TILES // 2]
    found = {name: (train.samples, test.samples) for name, (train, test) in tasks.items()}
    return found | {"tiles": (good[:TRAINED_TILES], tested)}


def auroc(test: Sequence[Sample], scores: Sequence[float]) -> float:
    return round(100 * roc_auc_score([each.labels != (GOOD,) for each in test], scores), 2)


def without_term(term: str, split: Split) -> Row:
    """The AUROC without a term of `RETRAINED`, and with each of `DROPPED` left out as well."""
    with RETRAINED[term]():
        predictor, run = fit(split[0]).predictor, caching_run()

    def gauged(sample: Sample) -> np.ndarray:
        image, region = load_sample(sample)
        product = predictor.inspector.products[predictor.inspector.product_of(image, region)]
        parts = examine_parts(product, predictor.network, image, region, run)
        return np.max([product.gauge(each.measured.readings).numpy() for each in parts], axis=0)

    values = np.array(list(run.map(gauged, split[1])))
    dropped = {name: auroc(split[1], values[:, ~columns].max(axis=1)) for name, columns in DROPPED.items()}
    return {term: auroc(split[1], values.max(axis=1))} | dropped


def print_ablation(heading: str, tasks: Sequence[str], rows: dict[str, list[Row]]) -> None:
    cells = [
        [name + mark(*results), *(f"{each:.1f}" for each in [*areas, np.mean(areas)])]
        for name, results in rows.items()
        for areas in [[result[name] for result in results]]
    ]
    print_table([heading, *tasks, "mean"], cells)


def terms(suite: Path, store: Store) -> None:
    tasks = development(suite)
    rows = {
        term: [
            store.get({"without": term, "task": name}, partial(without_term, term, split), of_inspector)
            for name, split in tasks.items()
        ]
        for term in RETRAINED
    }
    print_ablation("AUROC without", list(tasks), rows | dict.fromkeys(DROPPED, rows["default"]))


def with_defects(split: Split) -> Row:
    """Moves a few defects of each kind into training, and leaves out each thing that is learned from them."""
    train, test, seen = list(split[0]), [], Counter[tuple[str, ...]]()
    for sample in split[1]:
        seen[sample.labels] += 1
        (train if sample.labels != (GOOD,) and seen[sample.labels] <= LABELLED_PER_KIND else test).append(
            sample
        )
    model, run = fit(train), caching_run()
    scores, fusion = (
        list(run.map(lambda each: model.examine(each, run)[1].scores, test)),
        model.inspection.fusion,
    )
    variants = {
        "default": fusion,
        "the resemblance to known defects": replace(fusion, resemblance=None),
        "the class scores": replace(fusion, margin=None),
        "either": replace(fusion, known=None),
    }
    return {name: auroc(test, [own(each)[0] for each in scores]) for name, own in variants.items()}


def labelled(suite: Path, store: Store) -> None:
    tasks = development(suite)
    results = [
        store.get({"labelled": name}, partial(with_defects, split), of_inspector)
        for name, split in tasks.items()
    ]
    print_ablation("AUROC without", list(tasks), dict.fromkeys(results[0], results))


if __name__ == "__main__":
    run_parts(__doc__, "inspection_ablation", {"terms": terms, "labelled": labelled})
