"""What `foveal tune` and `foveal bench` need of an Intel GPU. torch has no XPU here."""

import time

import pytest

from foveal._cli._devices import pick_device


@pytest.mark.backends("sycl")
def test_torch_must_have_the_device(backend, torch, monkeypatch):
    monkeypatch.setattr(torch.xpu, "device_count", lambda: 1)
    assert pick_device("sycl") == pick_device(None, "sycl") == "xpu:0"
    monkeypatch.setattr(torch.xpu, "device_count", lambda: 0)
    with pytest.raises(RuntimeError, match="cannot use sycl:0"):
        pick_device("sycl:0")


def test_queued_work_is_waited_for_and_timed(torch, monkeypatch):
    from foveal.bench._timing import _host_clock_times

    queued, done = [], []
    monkeypatch.setattr(time, "perf_counter", lambda: sum(done))

    def wait():
        done.extend(queued)
        queued.clear()

    entrants = [lambda _, seconds=seconds: queued.append(seconds) for seconds in (1e-3, 0.5)]
    assert _host_clock_times(entrants, [{}], 3, wait) == pytest.approx([1e3, 5e5])
    assert not queued
