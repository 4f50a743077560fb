"""What a user is told when the SYCL library cannot be used."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import foveal

_ASK = "from foveal import _core; print(_core.backend_status()[3]['missing'])"


@pytest.mark.parametrize(
    ("path", "reason"),
    [
        (Path(__file__).with_name("absent.so"), "build foveal with FOVEAL_SYCL_COMPILER"),
        (Path(__file__), "could not be loaded"),
        (Path(foveal.__file__).with_name("libfoveal.so"), "is not the SYCL library of this build"),
    ],
    ids=["absent", "no library", "another library"],
)
def test_the_reason_names_the_file(path, reason):
    environment = {**os.environ, "FOVEAL_SYCL_LIBRARY": str(path)}
    told = subprocess.check_output([sys.executable, "-c", _ASK], env=environment, text=True)
    assert reason in told
    assert str(path) in told
