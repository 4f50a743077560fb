import os

import pytest
import torch

import foveal
from foveal import _cache, _norm, _rope
from support.lending import Lender, Lent
from support.memory import sycl_queue


@pytest.fixture
def device(backend, monkeypatch):
    """The back end's device, as torch names it. Hopper runs the general CUDA kernels here."""
    torch.manual_seed(0)
    monkeypatch.delenv("FOVEAL_CHECK", raising=False)
    if backend.name == "sycl" and not sycl_queue().sycl_device.is_cpu:
        pytest.skip("these tests lend host memory, which only a CPU device can reach")
    if backend.name == "sycl" or (backend.name == "hip" and "STAND_IN_GPU" in os.environ):
        monkeypatch.setattr(Lent, "memory_type", backend.memory)
        for module in (_cache, _norm, _rope):
            monkeypatch.setattr(module, "_core", Lender())
        return "cpu"
    if not backend.is_cpu and not torch.cuda.is_available():
        pytest.skip("this torch has no CUDA")
    return backend.torch_device


@pytest.fixture
def faults(device, backend):
    """Makes a call that must report a bad index: at once if it waits, or else afterwards."""

    def call_and_check(call):
        call()
        if device != "cpu":
            torch.cuda.synchronize()
        foveal.check_faults(backend.device)

    def expect(message, call):
        with pytest.raises(ValueError, match=message):
            call_and_check(call)

    return expect


@pytest.fixture
def checking(device, monkeypatch):
    monkeypatch.setenv("FOVEAL_CHECK", "1")
