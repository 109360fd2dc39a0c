"""The cycle time, as `train` and `info` state it."""

from collections.abc import Sequence

from pyrapool.cli.terminal import say
from pyrapool.core.run import Run
from pyrapool.core.sample import Sample
from pyrapool.data.messages import counted
from pyrapool.inference.cycle_time import cycle_times
from pyrapool.inference.model import Model


def show_cycle_time(model: Model, run: Run, samples: Sequence[Sample] = ()) -> None:
    """Measures the cycle time on `samples`, or else on a generated image, and prints it."""
    if model.image_size is None:
        say("\nThis model does not record the size of its images, so it has no cycle time. Train it again.")
        return
    (width, height), (median, slow) = model.image_size, cycle_times(model, run, samples)
    say(
        f"\nCycle time: one image of {width:,} x {height:,} pixels takes {median:.3g} seconds here, on "
        f"{counted(run.threads, 'thread')}. The slowest in a hundred takes {slow:.3g}."
    )
