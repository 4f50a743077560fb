import collections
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


@pytest.fixture
def without_backward(monkeypatch):
    """The CPU stands in for a device that has no backward kernel."""
    for module in ("_gradients", "_hand_back"):
        monkeypatch.setattr(f"foveal.integrations.torch.{module}.has_backward", lambda _: False)


@pytest.fixture(scope="module")
def offline():
    """Some default configs fetch their backbone's."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
        yield


@pytest.fixture
def outcome(request):
    """Takes a few words on how a sweep's test passed. They are counted at the end of the run."""
    return lambda words: request.node.user_properties.append(("outcome", words))


def pytest_terminal_summary(terminalreporter):
    counts = collections.Counter(
        (report.nodeid.partition("::")[2].partition("[")[0], words)
        for report in terminalreporter.stats.get("passed", ())
        for name, words in report.user_properties
        if name == "outcome"
    )
    for (test, words), count in sorted(counts.items()):
        terminalreporter.write_line(f"{test}: {count} {words}")
