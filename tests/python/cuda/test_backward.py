"""The CUDA backward kernel: on a GPU, and built for the host under tests/cuda_shim."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import foveal
from foveal.integrations.torch import attention
from support.backward_cases import QUICK, SLOW

HERE = Path(__file__).parent
ROOT = HERE.parents[2]
SHIM = ROOT / "tests/cuda_shim"
CXX = os.environ.get("CXX", "c++")


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpu")
    replaced = [
        f"-D{x}=mock_{x}" for x in ("cuModuleLoadData", "cuModuleGetFunction", "cuLaunchKernelEx")
    ]
    for command in (
        [os.environ.get("CC", "cc"), "-fPIC", "-c", *replaced, HERE / "mock_driver.c", "-omock.o"],
        [
            CXX,
            "-std=c++20",
            "-O1",
            "-fPIC",
            "-shared",
            SHIM / "machine.cpp",
            "mock.o",
            "-ldl",
            "-olibcuda.so.1",
        ],
    ):
        subprocess.run(command, cwd=folder, check=True)
    environment = {n: value for n, value in os.environ.items() if not n.startswith("FOVEAL_")} | {
        "LD_LIBRARY_PATH": f"{folder}:{os.environ.get('LD_LIBRARY_PATH', '')}",
        "PYTHONPATH": f"{HERE.parent}:{Path(foveal.__file__).parents[1]}",
        "FOVEAL_NVRTC": str(folder / "libcuda.so.1"),
        "FOVEAL_CACHE_DIR": str(folder / "cache"),
        "SHIM": str(SHIM),
        "SHIM_BUILD": f'{CXX} -std=c++20 -O1 -fno-strict-aliasing -fPIC -shared -I"$SHIM" '
        '-I"$SHIM/../../src" -include builtins.h $SOURCE libcuda.so.1 -o $SOURCE.so',
    }

    def run(*cases):
        command = [
            sys.executable,
            "-m",
            "support.backward_cases",
            *(case.__name__ for case in cases),
        ]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    return run


def test_on_the_stand_in(stand_in):
    stand_in(*QUICK)


@pytest.mark.full
@pytest.mark.parametrize("case", SLOW)
def test_more_on_the_stand_in(stand_in, case):
    stand_in(case)


@pytest.mark.backends("cuda")
@pytest.mark.parametrize("case", QUICK + SLOW)
def test_on_the_gpu(backend, case):
    case(backend)


@pytest.mark.backends("cuda")
def test_autograd_repeats_its_bits_on_a_busy_gpu(backend, torch):
    q, k, v = (
        torch.randn(2, 1500, heads, 128, device="cuda").bfloat16().requires_grad_()
        for heads in (8, 2, 2)
    )
    out = attention(q, k, v, causal=True)
    grad_out, noise, other = (
        torch.randn_like(out),
        torch.randn(2048, 2048, device="cuda"),
        torch.cuda.Stream(),
    )
    first = torch.autograd.grad(out, (q, k, v), grad_out, retain_graph=True)
    for _ in range(100):
        with torch.cuda.stream(other):
            noise @ noise
        again = torch.autograd.grad(out, (q, k, v), grad_out, retain_graph=True)
        assert all(map(torch.equal, again, first))
    torch.cuda.synchronize()
    wide = [x.detach().double().transpose(1, 2).requires_grad_() for x in (q, k, v)]
    exact = torch.nn.functional.scaled_dot_product_attention(*wide, is_causal=True, enable_gqa=True)
    for actual, expected in zip(
        first, torch.autograd.grad(exact, wide, grad_out.double().transpose(1, 2)), strict=True
    ):
        assert (actual.transpose(1, 2) - expected).norm() < 1e-2 * expected.norm()
