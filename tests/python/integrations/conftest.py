import warnings

import pytest
import torch

import foveal
from foveal.integrations import HandBackWarning
from support import backends


@pytest.fixture(autouse=True)
def inference_without_handing_back():
    torch.manual_seed(0)
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("error", HandBackWarning)
        yield


@pytest.fixture(params=[backends.case("cpu"), backends.case("cuda")])
def device(request):
    """Also the default device of new tensors."""
    if reason := backends.missing(request.param):
        pytest.skip(reason)
    with torch.device(request.param) as chosen:
        yield chosen


@pytest.fixture
def calls(monkeypatch):
    """The arguments of each call that reaches foveal's kernels."""
    seen, real = [], foveal.attention

    def attention(q, k, v, **options):
        seen.append({"q": q, "k": k, "v": v} | {n: x for n, x in options.items() if x is not None})
        return real(q, k, v, **options)

    monkeypatch.setattr(foveal, "attention", attention)
    return seen
