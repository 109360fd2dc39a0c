"""Table 3: Caltech-101, with 30 training images a class.

python -m benchmarks.masci.caltech [101_ObjectCategories]
python -m benchmarks.masci.caltech --side 300 --cnn-side 300 --epochs 30    # takes many hours
"""

from functools import partial

from benchmarks.masci.experiment import PAPER_EPOCHS, Experiment, options, report, split_by_class


def main() -> None:
    parser = options(__doc__, "a folder per class")
    parser.add_argument("--side", type=int, default=150, help="the longer side of the images")
    parser.add_argument("--cnn-side", type=int, default=100, help="the CNN's square input: 100, 125, 150...")
    parser.add_argument("--epochs", type=int, default=3)
    arguments = parser.parse_args()
    experiment = Experiment.of(arguments, "caltech101-30", partial(split_by_class, train=30, test=50))
    network = partial(experiment.network, "caltech101", max_side=arguments.side, epochs=arguments.epochs)
    layers = {"maps": (100, 100), "filters": (16, 13), "strides": (1, 1), "subsampling": (5, 5)}
    # A shorter vector takes a higher rate: the CNN's has 100 values, net1's 2,100 and net2's 21,504.
    recipe = {"epochs": arguments.epochs, "learning_rate": 0.004}
    cnn = partial(experiment.plain_cnn, "caltech101", arguments.cnn_side, **recipe, **layers)
    rows = {
        "cnn": (25.2, cnn),
        "net1": (52.8, partial(network, words=0, learning_rate=0.001, feature_rate=1)),
        "net2": (57.9, network),
        "net2-converged": (None, partial(network, epochs=PAPER_EPOCHS)),
        "net2-frozen": (None, partial(network, epochs=PAPER_EPOCHS, feature_rate=0)),
        "net3": (55.2, partial(network, coding="tanh")),
    }
    report(rows, arguments.only)


if __name__ == "__main__":
    main()
