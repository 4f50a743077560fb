"""A wrong layout that is planted in the stand-in for DPAS must not pass unseen."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.backends("sycl")

CONFORMANCE = Path(__file__).parents[1] / "conformance"
TESTS = [
    f"{CONFORMANCE}/test_attention_sweep.py::test_nan_in_an_admitted_input_stays_nan[sycl-q-decode]",
    f"{CONFORMANCE}/test_matmul_sweep.py::test_c_is_not_read_when_beta_is_zero[sycl]",
]


def python_with(library, *arguments):
    path = Path(os.environ.get("FOVEAL_SYCL_LIBRARY", "/")).parent / library
    if not path.exists():
        pytest.skip(f"`make test-sycl` builds {library}")
    environment = os.environ | {"FOVEAL_SYCL_LIBRARY": str(path)}
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True).stdout


def test_it_fails_the_conformance_suite(backend):
    told = python_with("wrong_kernels.so", "-m", "pytest", "-q", "--backend=sycl", *TESTS)
    assert re.search(r"^2 failed in", told, re.MULTILINE), told
    assert re.search(r"^E .*xe_attention \(", told, re.MULTILINE)
    assert re.search(r"^E .*xe_matmul \(", told, re.MULTILINE)


def test_it_fails_the_self_check_and_the_plain_kernels_run(backend):
    script = """import foveal
a = foveal.ArraySpec((512, 512), "bfloat16")
report = foveal.explain_matmul(a, a, device="sycl:0")
print(report.device.name, {candidate.kernel for candidate in report.candidates})"""
    told = python_with("wrong_sample.so", "-c", script)
    assert re.search(r"\(DPAS failed its self-check: bfloat16 product 0 gave .*\)", told)
    assert told.endswith("{'sycl_matmul'}\n")
