"""What only a fresh process shows: the choice of instruction set, peak memory, and a fork."""

import os
import subprocess
import sys

import pytest


def run(code, **environment):
    return subprocess.run(
        [sys.executable, "-c", code],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )


def test_the_instruction_set_can_be_capped():
    code = "import foveal; print(foveal.device_model('cpu').name)"
    assert run(code, FOVEAL_CPU_ISA="portable").stdout.strip().endswith("(portable)")
    refusal = run(code, FOVEAL_CPU_ISA="sse9").stderr
    assert "ValueError: FOVEAL_CPU_ISA is 'sse9'; expected portable, avx2" in refusal


def test_memory_grows_with_the_length_and_not_its_square():
    code = """
import numpy, foveal
def peak_kib(length):
    x = numpy.ones((1, length, 1, 8), numpy.float32)
    assert numpy.allclose(foveal.attention(x, x, x, causal=True), 1)
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
print(-peak_kib(4096) + peak_kib(40960))
"""
    # The input and the result are 1.3 MB each. The scores would be 6.7 GB.
    assert int(run(code, OMP_NUM_THREADS="2").stdout) < 16 << 10


@pytest.mark.usefixtures("torch")
def test_a_child_may_import_foveal_after_its_parent_used_openmp():
    code = """
import os, signal, sys, numpy, torch
torch.ones(1 << 20).exp()
if os.fork() == 0:
    signal.alarm(60)
    import foveal
    x = numpy.ones((1, 300, 4, 16), numpy.float32)
    os._exit(0 if numpy.allclose(foveal.attention(x, x, x), 1) else 1)
sys.exit(os.wait()[1] != 0)
"""
    result = run(code, OMP_NUM_THREADS="2")
    assert result.returncode == 0, result.stderr
