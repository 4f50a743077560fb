"""Ctrl-C stops a long call on the CPU. Run to its end, each of these would take many minutes."""

import os
import subprocess
import sys

import pytest

SCRIPT = """
import signal, threading, os
import numpy as np
import foveal

def long(*shape):
    return np.broadcast_to(np.ones(shape[-1], np.float32), shape)

x = np.ones((1, 8, 1, 8), np.float32)
threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    {call}
except KeyboardInterrupt:
    assert np.allclose(foveal.attention(x, x, x), 1)
    print("stopped")
"""
CALLS = {
    "attention": "foveal.attention(long(1, 1 << 26, 1, 256), long(1, 1 << 14, 1, 256), "
    "long(1, 1 << 14, 1, 1))",
    "matmul": "foveal.matmul(long(1 << 14, 1 << 17), long(1 << 15, 1 << 17).T)",
}


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("name", CALLS)
def test_ctrl_c(name, threads):
    command = [sys.executable, "-c", SCRIPT.format(call=CALLS[name])]
    environment = os.environ | {"OMP_NUM_THREADS": str(threads)}
    assert subprocess.check_output(command, env=environment, timeout=120) == b"stopped\n"
