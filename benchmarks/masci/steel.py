"""Table 4: steel defects of many sizes. NEU-DET stands in for the paper's private set.

python -m benchmarks.masci.steel [NEU-DET]
"""

import warnings
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import StratifiedGroupKFold
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.class_weight import compute_sample_weight

from benchmarks.harness import Row
from benchmarks.masci import descriptors
from benchmarks.masci.descriptors import FEATURES, Patch
from benchmarks.masci.experiment import PAPER_EPOCHS, Experiment, Split, labels, options, report
from benchmarks.probes import of_source
from pyrapool.data import Dataset, read_dataset
from pyrapool.methods.mspyrpool.framing import Framing
from pyrapool.nn import Description, Layer, Tap

FOLDER = "the NEU-DET download, in VOC's layout"
PUBLISHED = {"LBP": 29.1, "LBP-HF": 48.9, "MONO-LBP": 64.0, "VAR": 34.3, "HOG": 60.5, "PHOG": 58.9}
PRESET_EPOCHS = 6
MLP_EPOCHS = 40
# How the engineered features see a region: grown only until the smallest has enough pixels for a histogram.
TIGHT = {"min_side": 32, "margin": 4}


def fifth(dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Four fifths of the rows and the rest, with each image's regions together."""
    images = [sample.group or str(sample.source) for sample in dataset.samples]
    folds = StratifiedGroupKFold(5, shuffle=True, random_state=0)
    return next(folds.split(images, labels(dataset), images))


def split(folder: Path) -> Split:
    regions = read_dataset(folder, boxes=True, notice=print)
    train, test = (replace(regions, samples=[regions.samples[i] for i in rows]) for rows in fifth(regions))
    return train, test


def patches(dataset: Dataset) -> list[Patch]:
    """Each region, with the little of its surroundings that `TIGHT` allows."""
    framing = Framing((0, 1), max_side=None, each_picture=False, **TIGHT)
    any_size = Description((Layer(1, 1),), (Tap("conv1"),))
    return [Patch(framing.frame(sample, any_size).pixels[:, :, 0]) for sample in dataset.samples]


def perceptron(vectors: np.ndarray, names: np.ndarray) -> Pipeline:
    mlp = MLPClassifier((500, 250), alpha=0.01, max_iter=MLP_EPOCHS, random_state=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        weights = compute_sample_weight("balanced", names)
        return make_pipeline(StandardScaler(), mlp).fit(vectors, names, mlpclassifier__sample_weight=weights)


def engineered(experiment: Experiment, feature: str, train: list[Patch], test: list[Patch]) -> Row:
    """The variant of `feature` that does best on a fifth of the training rows, refitted on them all."""
    described = [FEATURES[feature](patch) for patch in train + test]
    # The square root evens out a histogram's variances.
    variants = {name: np.sqrt([one[name] for one in described], dtype=np.float32) for name in described[0]}
    names, (learning, held) = labels(experiment.train), fifth(experiment.train)

    def validated(variant: str) -> float:
        fitted = perceptron(variants[variant][learning], names[learning])
        return balanced_accuracy_score(names[held], fitted.predict(variants[variant][held]))

    best = max(variants, key=validated)
    predicted = perceptron(variants[best][: len(train)], names).predict(variants[best][len(train) :])
    return experiment.scored(predicted) | {"variant": best}


def main() -> None:
    parser = options(__doc__, FOLDER)
    parser.add_argument("--epochs", type=int, default=PRESET_EPOCHS, help="for the paper's network")
    arguments = parser.parse_args()
    experiment = Experiment.of(arguments, "neu-boxes-all", split)
    both = cache(lambda: (patches(experiment.train), patches(experiment.test)))

    def baseline(feature: str) -> Row:
        probe = partial(of_source, descriptors, fifth, patches, perceptron, engineered)
        return experiment.stored(
            {"baseline": feature}, lambda: engineered(experiment, feature, *both()), probe
        )

    rows = {feature: (PUBLISHED[feature], partial(baseline, feature)) for feature in FEATURES}
    networks = {
        "steel": (67.9, partial(experiment.network, "steel", epochs=arguments.epochs)),
        "steel-tight": (None, partial(experiment.network, "steel", epochs=arguments.epochs, **TIGHT)),
        "steel-frozen": (None, partial(experiment.network, "steel", epochs=PAPER_EPOCHS, feature_rate=0)),
        "default": (None, experiment.network),
    }
    report(rows | networks, arguments.only)


if __name__ == "__main__":
    main()
