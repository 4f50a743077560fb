import pytest
import torch


@pytest.fixture
def device(backend, monkeypatch):
    """The back end's device, as torch names it. Hopper runs the general CUDA kernels here."""
    if not backend.is_cpu and not torch.cuda.is_available():
        pytest.skip("this torch has no CUDA")
    torch.manual_seed(0)
    monkeypatch.delenv("FOVEAL_CHECK", raising=False)
    return backend.device


@pytest.fixture
def checking(device, monkeypatch):
    monkeypatch.setenv("FOVEAL_CHECK", "1")
