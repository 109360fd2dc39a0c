"""Where a network runs, and in which precision."""

from functools import cache
from warnings import warn

import torch

from pyrapool.core.errors import Notice, SettingsError, first_line


def choose_device(name: str) -> torch.device:
    """Gives the device of that name. "auto" is the first CUDA device if it works, and the CPU otherwise.

    Raises:
        SettingsError: the name is unknown, or names a GPU that is not there or does not work.
    """
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() and _first_gpu_works() else "cpu"
    kind, _, number = name.partition(":")
    if name == "cpu":
        return torch.device(name)
    if name != "cuda" and not (kind == "cuda" and number.isdecimal()):
        raise SettingsError(f"Unknown device '{name}'. Choose from: auto, cpu, cuda, cuda:N.")
    if int(number or 0) >= torch.cuda.device_count():
        raise SettingsError(
            f"Device '{name}' is not there: PyTorch sees {torch.cuda.device_count()} CUDA devices. "
            "Use 'cpu', or install a CUDA build of PyTorch."
        )
    device = torch.device("cuda", int(number or 0))
    if fault := _fault_of(device):
        raise SettingsError(
            f"PyTorch cannot run on device '{name}' ({fault}). Use 'cpu', or install a build for this GPU."
        )
    return device


@cache
def _first_gpu_works() -> bool:
    if fault := _fault_of(torch.device("cuda", 0)):
        warn(f"PyTorch cannot run on the GPU ({fault}), so the CPU is used.", Notice, stacklevel=1)
    return not fault


@cache
def _fault_of(device: torch.device) -> str | None:
    """Tries the device, since PyTorch also lists a GPU that is full, or that its build has no kernels for."""
    try:
        ones = torch.ones(2, 2, device=device)
        (ones @ ones).sum().item()
    except Exception as error:  # Drivers and builds each fail in their own way.
        return first_line(error)
    return None


def has_fast_bfloat16() -> bool:
    """Tells whether the CPU has bfloat16. Elsewhere it is emulated, and slower than single precision."""
    return any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16"))


def round_weights(network: torch.nn.Module, precision: torch.dtype) -> None:
    """Keeps the linear layers of a frozen network in a 16-bit type, for use under autocast.

    Autocast would round them in the same way at every call, which takes as long as a small image's products.
    """
    for module in network.modules():
        weight = getattr(module, "weight", None)
        if isinstance(weight, torch.Tensor) and weight.ndim == 2 and hasattr(module, "bias"):
            module.to(precision)


def keep_freed_memory() -> None:
    """Stops glibc from handing every step's maps back to the system, to be faulted in again by the next.

    That took a third of the time of some trainings. glibc raises its thresholds to the largest block that
    it has seen freed, up to 32 MiB, so one untouched block is enough. Elsewhere this does nothing.
    """
    torch.empty(31 * 2**20, dtype=torch.uint8)
