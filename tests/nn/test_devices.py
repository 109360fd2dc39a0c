import re
from functools import cache
from unittest.mock import Mock

import pytest
import torch

from pyrapool.core.errors import Notice, SettingsError
from pyrapool.core.threads import one_thread
from pyrapool.nn import devices


@pytest.fixture
def unusable_gpu(monkeypatch):
    """A GPU that PyTorch lists, but has no kernels for."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", Mock(side_effect=RuntimeError("CUDA error: no kernel image\nMore")))
    for name in ("_first_gpu_works", "_fault_of"):
        monkeypatch.setattr(devices, name, cache(getattr(devices, name).__wrapped__))


def test_auto_falls_back_on_the_cpu_and_says_so_once(unusable_gpu):
    with pytest.warns(Notice, match="no kernel image") as notices:
        assert [devices.choose_device("auto").type for _ in range(2)] == ["cpu", "cpu"]
    assert len(notices) == 1


def test_a_gpu_that_was_asked_for_is_refused(unusable_gpu):
    with pytest.raises(SettingsError, match="no kernel image"):
        devices.choose_device("cuda")


def test_one_thread_reaches_the_mkl_within_pytorch_and_gives_it_back():
    def limits():
        return set(re.findall(r"_get_max_threads\(\) : (\d+)", torch.__config__.parallel_info()))

    before = torch.get_num_threads()
    torch.set_num_threads(2)
    with one_thread():
        within = limits()
    after = limits()
    torch.set_num_threads(before)
    assert (within, after) == ({"1"}, {"2"})
