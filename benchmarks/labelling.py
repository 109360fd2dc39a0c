"""The labelling loop: `update` against training afresh, and `--pick` against chance. It resumes.

python -m benchmarks.labelling update pick
"""

import copy
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.metrics import balanced_accuracy_score

from benchmarks.harness import (
    FEW_LABELS,
    Row,
    Store,
    accuracy_of,
    print_table,
    run_parts,
    score_task,
    settings_key,
    splits,
)
from benchmarks.unlabelled import spare_images
from pyrapool import Classifier, Sample, load
from pyrapool.cli.terminal import terminal_run
from pyrapool.data import Dataset
from pyrapool.training.active_learning import pick_for_labelling

STEPS = 12
# The images of each class in the pool.
POOL = (4, 4, 4, 8, 30, 60, 90)
FIRST_LABELS, ROUNDS, PICKED, SEEDS = 12, 2, 8, 5


def updated(train: Dataset, test: Dataset, seed: int, steps: int) -> Row:
    """Two classes are held back; for several steps, so is a third of the other images."""
    random = np.random.default_rng(seed)
    new = random.permutation(sorted({sample.labels[0] for sample in train.samples}))[:2].tolist()
    late = [sample.labels[0] in new or (steps > 1 and random.random() < 1 / 3) for sample in train.samples]
    classifier = Classifier().fit([train.samples[row] for row in np.flatnonzero(np.logical_not(late))])
    with tempfile.TemporaryDirectory() as folder:
        for rows in np.array_split(random.permutation(np.flatnonzero(late)), steps):
            classifier.save(f"{folder}/model")
            classifier = load(f"{folder}/model").update([train.samples[row] for row in rows])
    return {"score": accuracy_of(classifier, test), "new": new}


def update(suite: Path, store: Store) -> None:
    rows = []
    for task in FEW_LABELS[:4]:
        accuracy = Store("accuracy", store.path.parent)
        results = [score_task(accuracy, suite / task, settings_key("pretrained"))]
        for steps in (1, STEPS):
            results.append(
                [
                    store.get({"task": task, "split": k, "steps": steps}, partial(updated, *pair, k, steps))
                    for k, pair in enumerate(splits(suite / task))
                ]
            )
        rows.append([f"`{task}`", *(f"{np.mean([r['score'] for r in each]):.1f}" for each in results)])
    print_table(["task", "all at once", "one update", f"{STEPS} updates"], rows)


def labelled_further(pool: list[Sample], test: Dataset, seed: int) -> Row:
    """Labels a few images at random, and then more in rounds: at random again, or as `--pick` asks."""
    shuffled = [pool[row] for row in np.random.default_rng(seed).permutation(len(pool))]
    start, run = Classifier(fine_tune=False, views=False).fit(shuffled[:FIRST_LABELS]), terminal_run()
    asking, rest = copy.copy(start), shuffled[FIRST_LABELS:]
    at_random = copy.copy(start).update(rest[: ROUNDS * PICKED])
    for _ in range(ROUNDS):
        picked = [sample for _, sample in pick_for_labelling(asking.model_, rest, PICKED, run)]
        asking, rest = asking.update(picked), [sample for sample in rest if sample not in picked]
    truth = [sample.labels[0] for sample in test.samples]
    # Unlike `evaluate`, this counts the images of a class that was never found, as wrong.
    return {
        name: {
            "score": round(100 * balanced_accuracy_score(truth, each.predict(test.samples)), 2),
            "classes": len(each.classes_),
        }
        for name, each in (("at random", at_random), ("by `--pick`", asking))
    }


def pick(suite: Path, store: Store) -> None:
    spare, test = sorted(spare_images(suite, "x-sdd"), key=len), splits(suite / "x-sdd")[0][1]
    pool = [sample for each, size in zip(spare, POOL, strict=True) for sample in each[:size]]
    results = [
        store.get({"pool": POOL, "seed": k}, partial(labelled_further, pool, test, k)) for k in range(SEEDS)
    ]
    rows = []
    for name in results[0]:
        scores, classes = ([result[name][key] for result in results] for key in ("score", "classes"))
        each_seed = ", ".join(f"{score:.1f}" for score in scores)
        rows.append([name, f"{np.mean(scores):.1f}", each_seed, f"{np.mean(classes):.1f}"])
    print_table(
        [f"{ROUNDS * PICKED} more labels", "mean", "each seed", f"classes found, of {len(POOL)}"], rows
    )


if __name__ == "__main__":
    run_parts(__doc__, "labelling", {"update": update, "pick": pick})
