"""Runs each test that takes the `backend` fixture once for each back end."""

import os

# The reference's products are small, and idle BLAS threads would spin against the kernels' own.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# Importing OpenVINO would otherwise send telemetry.
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"

import pytest

from support import backends


def pytest_addoption(parser):
    parser.addoption(
        "--backend",
        help=f"test only these back ends, which must then be present: {','.join(backends.NAMES)}",
    )
    parser.addoption(
        "--plan-only",
        action="store_true",
        help="with --backend hopper and no GPU: check only which calls an H100's kernels refuse",
    )


def pytest_generate_tests(metafunc):
    if "backend" not in metafunc.fixturenames:
        return
    chosen = metafunc.config.getoption("--backend")
    names = chosen.split(",") if chosen else backends.NAMES
    only = metafunc.definition.get_closest_marker("backends")
    names = [name for name in names if only is None or name in only.args]
    slow = metafunc.definition.get_closest_marker("full_on")
    full = slow.args if slow else ()
    cases = [backends.case(name, *[pytest.mark.full] * (name in full)) for name in names]
    metafunc.parametrize("backend", cases, indirect=True)


@pytest.hookimpl(tryfirst=True)  # Before `-m` selects.
def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("download"):
            item.add_marker("full")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    try:
        return (yield)
    except Exception as error:
        if item.config.getoption("--plan-only"):
            pytest.skip(f"needs the GPU: {error}")
        raise


@pytest.fixture
def backend(request):
    if request.config.getoption("--plan-only"):
        return backends.PlannedHopper(request.node.nodeid)
    if reason := backends.missing(request.param):
        (pytest.fail if request.config.getoption("--backend") else pytest.skip)(reason)
    return backends.Backend(request.param, request.node.nodeid)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def gpu_torch(torch, backend):
    """torch, if it reaches the back end's device: a stand-in GPU is none to it."""
    if not backend.is_cpu and not torch.cuda.is_available():
        pytest.skip("this torch reaches no GPU")
    return torch
