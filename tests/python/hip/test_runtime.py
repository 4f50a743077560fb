"""The HIP runtime's side: devices, streams, graphs, bundles and the self-check."""

import functools
import os
import subprocess
import sys
import types
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_int, c_uint64, c_void_p
from pathlib import Path

import numpy as np
import pytest

import foveal
from foveal import _core, _frameworks
from support import reference
from support.arrays import BF16, normals
from support.memory import HipMemory, Mirror, RawArray, hip

TARGET = os.environ["STAND_IN_GPU"]
TESTS = Path(__file__).parents[1]
CALL = """
import numpy as np, foveal
from support.arrays import BF16, normals
from support.backends import Backend
from support.checks import check_attention
check_attention(Backend("hip"), *normals(BF16, *[(1, 300, 2, 128)] * 3), causal=True)
print("compiled", foveal.compilations())
"""


def run(*arguments, **environment):
    variables = os.environ | {"PYTHONPATH": os.pathsep.join([str(TESTS), *sys.path])} | environment
    done = subprocess.run(
        [sys.executable, *arguments], env=variables, capture_output=True, text=True
    )
    return done.returncode, done.stdout + done.stderr


class Attention:
    """A split call with growing lengths. It takes its scratch from the engine's own pool."""

    def __init__(self, memory=HipMemory):
        self.arrays = normals(BF16, (2, 1, 4, 128), *[(2, 700, 2, 128)] * 2)
        self.lengths, self.out = np.array([700, 300], np.int32), np.zeros_like(self.arrays[0])
        self.mirror = Mirror(memory)
        self.lent = [self.mirror.put(x) for x in (*self.arrays, self.lengths, self.out)]

    def __call__(self):
        *arrays, lengths, out = self.lent
        foveal.attention(*arrays, kv_lens=lengths, out=out, schedule="split_k", splits=3)

    def set_lengths(self, *lengths):
        self.lengths[:] = lengths
        self.lent[3].memory.write(Mirror.BAND, self.lengths)

    def is_right(self):
        self.mirror.fetch(self.out, self.lengths)
        if not self.out.any():
            return False
        expected, _ = reference.attention(*self.arrays, kv_lens=self.lengths)
        reference.assert_close(self.out, expected, BF16)
        return True


@pytest.fixture(autouse=True)
def framework(monkeypatch):
    """The arrays' framework lends no scratch, and has no stream unless a test gives it one."""
    monkeypatch.setattr(_frameworks.Framework, "lends_scratch", False)
    # The extension remembers what a framework said of each type.
    monkeypatch.setattr("support.memory.RawArray", type("Unseen", (RawArray,), {}))


@pytest.fixture
def stream(monkeypatch):
    handle = c_void_p()
    hip("hipStreamCreateWithFlags", byref(handle), 1)
    monkeypatch.setattr(_frameworks.Framework, "stream", lambda self, array: handle.value)
    return handle


def test_devices_are_described_and_an_old_one_is_refused():
    whole, model = foveal.device_model(TARGET), foveal.device_model("hip:0")
    assert (model.backend, model.architecture) == ("hip", whole.architecture)
    assert model.matrix_tflops == pytest.approx(whole.matrix_tflops / 8)
    assert _core.backend_status()[4] == {
        "backend": "hip",
        "devices": ["hip:0", "hip:1"],
        "missing": "",
    }
    with pytest.raises(RuntimeError, match=r"gfx90a.*needs gfx942 or gfx950"):
        Attention(type("Old", (HipMemory,), {"dlpack_device": (10, 2)}))()


def test_work_is_queued_on_the_frameworks_stream(stream):
    call = Attention()
    call()
    assert not call.is_right()
    hip("hipStreamSynchronize", stream)
    assert call.is_right()


def test_a_devices_first_call_can_be_captured(stream):
    """So the self-check, the compiler and the pool must all leave the capture alone."""
    call = Attention(type("Second", (HipMemory,), {"dlpack_device": (10, 1)}))
    graph, runnable, current = c_void_p(), c_void_p(), c_int()
    hip("hipStreamBeginCapture", stream, 0)
    try:
        call()
    finally:
        hip("hipStreamEndCapture", stream, byref(graph))
    hip("hipGetDevice", byref(current))
    assert current.value == 0 and not call.is_right()
    hip("hipGraphInstantiateWithFlags", byref(runnable), graph, c_uint64(0))
    for lengths in ((1, 129), (700, 0), (701, 5)):
        call.set_lengths(*lengths)
        hip("hipGraphLaunch", runnable, stream)
        hip("hipStreamSynchronize", stream)
        assert call.is_right()
    with pytest.raises(ValueError, match="kv_lens for sequence 0"):
        foveal.check_faults("hip:1")


def test_a_copy_to_the_host_is_refused_under_capture(stream, monkeypatch):
    call = Attention()
    monkeypatch.setenv("FOVEAL_CHECK", "1")
    hip("hipStreamBeginCapture", stream, 0)
    try:
        with pytest.raises(RuntimeError, match="cannot be captured in a HIP graph"):
            call()
    finally:
        hip("hipStreamEndCapture", stream, byref(c_void_p()))


def test_calls_from_several_threads():
    calls = [Attention() for _ in range(3)]
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(Attention.__call__, calls))
    assert all(call.is_right() for call in calls)


def test_cuda_means_the_amd_gpu_under_a_torch_for_rocm(monkeypatch):
    torch = types.SimpleNamespace(version=types.SimpleNamespace(hip="7.1"))
    monkeypatch.setitem(sys.modules, "torch", torch)
    assert foveal.device_model("cuda:1").backend == "hip"


@pytest.mark.parametrize(("dlpack_device", "named"), [((10, 0), 0), ((2, 0), 1)])
def test_dlpack_is_given_each_devices_own_name_for_the_default_stream(dlpack_device, named):
    array = types.SimpleNamespace(__dlpack_device__=lambda: dlpack_device, __dlpack__=dict)
    assert _frameworks.Framework().export(array, 0, False)[0]["stream"] == named


def test_a_bundle_needs_no_compiler(tmp_path):
    q = foveal.ArraySpec((1, 300, 2, 128))
    example = functools.partial(foveal.attention, q, q, q, causal=True)
    foveal.warm(example, device=TARGET, bundle=tmp_path / "bundle", threads=1)
    missing = {"FOVEAL_HIPRTC": str(tmp_path / "none.so"), "FOVEAL_CACHE_DIR": str(tmp_path)}
    assert run("-c", CALL, **missing, FOVEAL_BUNDLE=str(tmp_path / "bundle")) == (0, "compiled 0\n")
    assert "hipRTC is needed" in run("-c", CALL, **missing)[1]


def test_the_real_runtime_has_every_function_and_says_that_there_is_no_gpu():
    if Path("/dev/kfd").exists():
        pytest.skip("this machine has an AMD GPU")
    library = Path(os.environ["HIP_TOOLS"], "rocm/lib/libamdhip64.so.6")
    # It needs conda's libstdc++, and foveal has to find it on the loader's path.
    found = {"FOVEAL_HIP": "", "LD_LIBRARY_PATH": str(library.parent)}
    _, said = run("-c", "import foveal; foveal.device_model('hip')", **found)
    assert "the HIP runtime sees no GPU" in said


# Each is the text to replace, and what to put there under a condition.
FAULTS = {
    "layout": (
        "lane_first_(wave_first_ + Layout::column(rows.thread.lane, 0))",
        "lane_first_(wave_first_ + Layout::column(rows.thread.lane ^ ({} ? 32 : 0), 0))",
    ),
    "barrier": ("block_barrier();  // The free", "if (!({})) block_barrier();  //"),
}


def planted(fault, condition, folder):
    old, new = FAULTS[fault]
    return {"STAND_IN_PLANT": f"{old}=>{new.format(condition)}", "FOVEAL_CACHE_DIR": str(folder)}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_self_check_refuses_a_device_with_a_planted_fault(tmp_path, fault):
    _, said = run("-c", CALL, **planted(fault, "true", tmp_path))
    assert "failed foveal's self-check" in said and "bfloat16 prefill gave" in said


@pytest.mark.full
@pytest.mark.parametrize("fault", FAULTS)
def test_the_conformance_suite_finds_a_fault_that_the_self_check_cannot(tmp_path, fault):
    suite = ["-m", "pytest", TESTS / "conformance", "--backend", "hip", "-p", "no:cacheprovider"]
    chosen = "test_every_tile_and_schedule and prefill and d64 and causal"
    status, said = run(*suite, "-k", chosen, **planted(fault, "kConfig.head_dim == 64", tmp_path))
    assert status == 1 and "AssertionError" in said and "self-check" not in said


def test_a_report_on_the_gpu(tmp_path):
    line = f"report --device hip -o {tmp_path}/r.zip --steps conformance --tests window_of_four"
    status, said = run("-m", "foveal", *line.split())
    assert status == 0 and "conformance: passed" in said
