import pytest
import torch

from foveal import _cache, _rope
from support.lending import Lender
from support.memory import sycl_queue


@pytest.fixture
def device(backend, monkeypatch):
    """The back end's device, as torch names it. Hopper runs the general CUDA kernels here."""
    torch.manual_seed(0)
    monkeypatch.delenv("FOVEAL_CHECK", raising=False)
    if backend.name == "sycl":
        if not sycl_queue().sycl_device.is_cpu:
            pytest.skip("these tests lend host memory, which only a CPU device can reach")
        for module in (_cache, _rope):
            monkeypatch.setattr(module, "_core", Lender())
        return "cpu"
    if not backend.is_cpu and not torch.cuda.is_available():
        pytest.skip("this torch has no CUDA")
    return backend.device


@pytest.fixture
def checking(device, monkeypatch):
    monkeypatch.setenv("FOVEAL_CHECK", "1")
