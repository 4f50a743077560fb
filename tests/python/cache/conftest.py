import pytest
import torch

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def device(request):
    """These kernels depend on the device alone: Hopper runs the general CUDA ones."""
    torch.manual_seed(0)
    return request.param


@pytest.fixture(params=[pytest.param("cuda", marks=needs_gpu)])
def gpu(request, monkeypatch):
    """A GPU, with the checking mode off."""
    torch.manual_seed(0)
    monkeypatch.delenv("FOVEAL_CHECK", raising=False)
    return request.param


@pytest.fixture
def checking(monkeypatch):
    monkeypatch.setenv("FOVEAL_CHECK", "1")
