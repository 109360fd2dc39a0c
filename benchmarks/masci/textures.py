"""Table 2: textures. KTH-TIPS stands in for CUReT.

python -m benchmarks.masci.textures [KTH_TIPS]
python -m benchmarks.masci.textures CURET --per-class 46    # the 92 cropped views of each material
"""

from collections.abc import Callable
from functools import cache, partial

import numpy as np

from benchmarks.harness import Row
from benchmarks.masci import textons
from benchmarks.masci.experiment import (
    PAPER_EPOCHS,
    Experiment,
    grey_region,
    labels,
    options,
    report,
    split_by_class,
)
from benchmarks.probes import of_source


def main() -> None:
    parser = options(__doc__, "a folder per material")
    parser.add_argument("--per-class", type=int, default=40, help="training images drawn from the folder")
    parser.add_argument("--epochs", type=int, default=15, help="for the paper's network and its CNN")
    arguments = parser.parse_args()
    experiment = Experiment.of(arguments, "kth-tips-40", partial(split_by_class, train=arguments.per_class))
    names = labels(experiment.train)

    @cache
    def distances() -> np.ndarray:
        train, test = ([grey_region(s) for s in part.samples] for part in (experiment.train, experiment.test))
        return textons.distances(train, names, test)

    def texton_row(classify: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> Row:
        key = {"baseline": f"textons, {classify.__name__}"}
        return experiment.stored(
            key, lambda: experiment.scored(classify(distances(), names)), partial(of_source, textons)
        )

    rows = {
        "textons": (96.4, partial(texton_row, textons.nearest_neighbour)),
        "textons-svm": (None, partial(texton_row, textons.kernel_machine)),
        "cnn": (
            96.5,
            partial(experiment.plain_cnn, "curet", side=200, subsampling=(5, 5), epochs=arguments.epochs),
        ),
        "curet": (98.7, partial(experiment.network, "curet", epochs=arguments.epochs)),
        "curet-frozen": (None, partial(experiment.network, "curet", epochs=PAPER_EPOCHS, feature_rate=0)),
        "default": (None, experiment.network),
    }
    report(rows, arguments.only)


if __name__ == "__main__":
    main()
