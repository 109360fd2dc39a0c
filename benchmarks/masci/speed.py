"""A training step of the Caltech network, beside the same network in plain PyTorch.

python -m benchmarks.masci.speed [--batch 4] [--strongest] [--profile]

Images are 215 x 295, close to Caltech's usual size, so that the grids divide the 40 x 56 maps and adaptive
pooling has the same cells. Outputs and gradients are compared before anything is timed. A step is the
forward pass, the backward pass and the update. Activation memory is what the backward pass is left with;
peak memory is the most that the step's tensors take up at once.

Steps are timed in CPU time on one thread. That is how training runs them, with each core on images of its
own. A ratio on two threads says more about how the machine shares its cores than about the code.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from itertools import accumulate

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.profiler import profile

from benchmarks.harness import Row, Store, parser, print_table, settings_key
from benchmarks.probes import of_method
from benchmarks.timing import timed
from pyrapool.core.threads import one_torch_thread
from pyrapool.methods.mspyrpool import METHOD
from pyrapool.nn import MSPyrPool
from pyrapool.nn.devices import keep_freed_memory

CLASSES = 102
SIZE = (215, 295)


class Plain(nn.Module):
    """As the paper describes it, with the weights of `network`. With `tuned`, tanh follows subsampling."""

    def __init__(self, network: MSPyrPool, tuned: bool) -> None:
        super().__init__()
        after = [nn.MaxPool2d(5), nn.Tanh()] if tuned else [nn.Tanh(), nn.MaxPool2d(5)]
        self.layers = nn.Sequential(nn.Conv2d(1, 100, 16), *after, nn.Conv2d(100, 1024, 1))
        self.strongest = network.description.taps[0].strongest
        self.head = nn.Linear(21 * 1024, CLASSES)
        for own, theirs in zip(self.parameters(), network.parameters(), strict=True):
            own.data = theirs.detach().clone().view(own.shape)

    def forward(self, images: Tensor) -> Tensor:
        codes = self.layers(images)
        if self.strongest:
            codes = codes * (codes == codes.detach().amax(dim=1, keepdim=True))
        levels = [functional.adaptive_max_pool2d(codes, side).flatten(2) for side in (1, 2, 4)]
        return self.head(torch.cat(levels, dim=2).transpose(1, 2).flatten(1))


def largest_difference(first: nn.Module, second: nn.Module, images: Tensor, labels: Tensor) -> float:
    """Over the outputs and every gradient, relative to its size; in doubles, so that no near-tie flips."""
    results = []
    for network in (deepcopy(first).double(), deepcopy(second).double()):
        logits = network(images.double())
        loss = functional.cross_entropy(logits, labels)
        results.append([logits.detach(), *torch.autograd.grad(loss, list(network.parameters()))])
    return max(float((a.flatten() - b.flatten()).norm() / b.norm()) for a, b in zip(*results, strict=True))


def activation_bytes(network: nn.Module, images: Tensor) -> int:
    storages = {}

    def note(tensor: Tensor) -> Tensor:
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        network(images)
    weights = {parameter.untyped_storage().data_ptr() for parameter in network.parameters()}
    return sum(size for address, size in storages.items() if address not in weights)


def peak_bytes(step: Callable[[], None]) -> int:
    with profile(profile_memory=True) as trace:
        step()
    changes = [event for event in trace.profiler.kineto_results.events() if event.name() == "[memory]"]
    return max(accumulate(event.nbytes() for event in sorted(changes, key=lambda event: event.start_ns())))


def stepper(network: nn.Module, images: Tensor, labels: Tensor) -> Callable[[], None]:
    optimiser = torch.optim.SGD(network.parameters(), lr=1e-6, momentum=0.9)

    def step() -> None:
        functional.cross_entropy(network(images), labels).backward()
        optimiser.step()
        optimiser.zero_grad()

    return step


@one_torch_thread()
def race(arguments: argparse.Namespace) -> Row:
    torch.manual_seed(0)
    keep_freed_memory()
    images, labels = torch.randn(arguments.batch, 1, *SIZE), torch.randint(CLASSES, (arguments.batch,))
    settings = METHOD.configure("caltech101", {"strongest": arguments.strongest})
    fused = MSPyrPool(settings.describe(channels=1), CLASSES)
    networks = {
        "plain": Plain(fused, tuned=False),
        "plain, channels last, tanh after subsampling": Plain(fused, tuned=True).to(
            memory_format=torch.channels_last
        ),
        "pyrapool": fused,
    }
    difference = largest_difference(fused, networks["plain"], images[:1], labels[:1])
    if not difference < 1e-9:
        raise SystemExit(f"The networks disagree, by {difference:.1e}.")

    steps = {name: stepper(network, images, labels) for name, network in networks.items()}
    seconds: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(arguments.rounds + 1):
        for name, step in steps.items():
            started = time.process_time()
            step()
            seconds[name].append(time.process_time() - started)
    typical = {name: statistics.median(times[1:]) for name, times in seconds.items()}
    rows = [
        [
            name,
            f"{1000 * typical[name] / len(images):.0f}",
            f"{typical['plain'] / typical[name]:.1f}",
            f"{activation_bytes(network, images) / len(images) / 1e6:.1f}",
            f"{peak_bytes(steps[name]) / 1e6:.0f}",
        ]
        for name, network in networks.items()
    ]
    for name, step in steps.items() if arguments.profile else ():
        with profile() as trace:
            step()
        print(name, trace.key_averages().table("self_cpu_time_total", row_limit=8), sep="\n")
    return {"rows": rows, "difference": difference}


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--batch", type=int, default=4)
    options.add_argument("--rounds", type=int, default=9)
    options.add_argument("--strongest", action="store_true", help="keep only each pixel's strongest word")
    options.add_argument("--profile", action="store_true", help="measure again, and list where the time goes")
    arguments = options.parse_args()
    key = {"of": "network step on one thread", "batch": arguments.batch, "strongest": arguments.strongest}
    store = Store("speed", arguments.results)
    probe = partial(of_method, **settings_key("mspyrpool", "caltech101"))
    result = race(arguments) if arguments.profile else timed(store, key, lambda: race(arguments), probe)
    headings = ["network", "ms an image", "times as fast", "activations, MB an image", "peak, MB"]
    print_table(headings, result["rows"])


if __name__ == "__main__":
    main()
