"""A process that used foveal ends quietly, whatever it was doing."""

import subprocess
import sys

import pytest

START = "import threading, time, numpy as np, foveal; x = np.ones((1, 8, 1, 16), np.float32)\n"


def check_quiet_exit(script):
    command = [sys.executable, "-c", START + script]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    "call",
    [
        "foveal.attention(x, x, x)",
        "foveal.plan_matmul(x, x.mT)",
        "foveal.KVCache(x, pages=1, kv_heads=1, head_dim=16).append(x, x)",
        "foveal.attention(Slow(), x, x)",
    ],
)
def test_a_daemon_thread_is_in_a_call(call):
    check_quiet_exit(f"""
class Slow:
    __dlpack__ = None
    def __dlpack_device__(self):
        while True:
            time.sleep(0.0001)
def serve():
    while True:
        {call}
for _ in range(4):
    threading.Thread(target=serve, daemon=True).start()
time.sleep(0.05)
""")


def test_a_plan_is_among_the_globals_that_an_array_type_holds():
    check_quiet_exit("""
class Array(np.ndarray):
    def method(self): ...
plan = foveal.plan_attention(x.view(Array), x, x)
""")
