"""The CUDA back end's host side, against a mock driver. Each script gets a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import foveal
from foveal import _core

HERE = Path(__file__).parent

pytestmark = pytest.mark.skipif(not _core.kernel_cache_status()["compiler"], reason="needs NVRTC")


def build_library(source, target):
    command = [os.environ.get("CC", "cc"), "-shared", "-fPIC", "-x", "c", "-", "-o", target]
    subprocess.run(command, input=source, text=True, check=True)
    return str(target)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    build_library((HERE / "mock_driver.c").read_text(), folder / "libcuda.so.1")
    paths = [HERE, HERE.parent, Path(foveal.__file__).parents[1]]
    base = {name: value for name, value in os.environ.items() if not name.startswith("FOVEAL_")}
    base["LD_LIBRARY_PATH"] = f"{folder}:{os.environ.get('LD_LIBRARY_PATH', '')}"
    base["PYTHONPATH"] = os.pathsep.join(map(str, paths))
    base["FOVEAL_CACHE_DIR"] = str(folder / "cache")

    def run_script(script, **environment):
        lines = [line.removeprefix(" " * 8) for line in script.splitlines()]
        command = [sys.executable, "-c", "\n".join(["from mock_calls import *", *lines])]
        done = subprocess.run(command, env=base | environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run_script


def test_a_call_uses_its_arrays_device_and_leaves_the_context_as_it_was(run):
    run("""
        from concurrent.futures import ThreadPoolExecutor
        def call(device):
            before = driver.current_device()
            multiply(device=device)
            assert variable("launch_device").value == device
            assert driver.current_device() == before
        driver.cuCtxPushCurrent_v2(ctypes.c_long(1))
        call(0), call(1)
        ThreadPoolExecutor().submit(call, 1).result()
        assert variable("modules").value == 2
        assert "not present" in failure(multiply, device=2)
        """)


def test_the_status_and_the_model_come_from_the_driver(run):
    run("""
        status = {entry["backend"]: entry for entry in foveal._core.backend_status()}
        assert status["cuda"]["devices"] == ["cuda:0", "cuda:1"]
        assert "capability 9.0" in status["hopper"]["missing"]
        model = foveal.device_model("cuda:1")
        assert (model.name, model.architecture, model.compute_units) == ("Mock A100", 80, 108)
        """)


def test_threads_load_a_kernel_once(run):
    run("""
        from concurrent.futures import ThreadPoolExecutor
        list(ThreadPoolExecutor(8).map(multiply, range(2, 202)))
        assert (variable("modules").value, variable("launches").value) == (1, 200)
        """)


def test_a_forked_child_is_told_what_to_do(run):
    assert '"spawn"' in run("""
        import os
        multiply()
        if os.fork() == 0:
            print(failure(multiply), flush=True)
            os._exit(0)
        os.wait()
        multiply()
        """)


def test_a_driver_with_no_gpu(run):
    assert "CUDA_VISIBLE_DEVICES" in run("""
        variable("init_result").value = 100
        print(failure(multiply))
        """)


def test_a_gpu_that_is_too_old(run):
    assert "has compute capability 7.0; foveal needs 8.0" in run("""
        variable("capability_major").value = 7
        assert not any(entry["devices"] for entry in foveal._core.backend_status()[1:3])
        print(failure(multiply))
        """)


def test_no_driver_or_an_old_one(run, tmp_path):
    build_library("int cuInit(void) { return 0; }", tmp_path / "libcuda.so.1")
    assert "too old" in run("print(failure(multiply))", LD_LIBRARY_PATH=str(tmp_path))
    cuda = next(entry for entry in _core.backend_status() if entry["backend"] == "cuda")
    assert cuda["devices"] or "driver" in cuda["missing"] or "no GPU" in cuda["missing"]


def test_checked_indices_are_refused_under_capture(run):
    script = """
        variable("capturing").value = 1
        q, k, v, out = (array(1, 16, 1, 64) for _ in range(4))
        print(failure(foveal.attention, q, k, v, out=out, kv_lens=array(1, dtype="int32")))
        assert variable("launches").value == 0
        """
    assert "cannot be captured" in run(script, FOVEAL_CHECK="1")


def test_no_nvrtc_or_an_old_one(run, tmp_path):
    message = run("print(failure(multiply))", FOVEAL_NVRTC=str(tmp_path / "absent.so"))
    assert message.startswith("RuntimeError") and "pip install 'foveal[cuda]'" in message
    source = "int nvrtcVersion(int* a, int* b) { *a = 11; *b = 8; return 0; }"
    old = build_library(source, tmp_path / "old.so")
    assert "too old: it is version 11.8" in run("print(failure(multiply))", FOVEAL_NVRTC=old)


def test_blackwell_names_the_nvrtc_that_it_needs(run, tmp_path):
    names = "GetErrorString CreateProgram DestroyProgram CompileProgram GetProgramLogSize"
    names += " GetProgramLog GetCUBINSize GetCUBIN"
    source = "int nvrtcVersion(int* a, int* b) { *a = 12; *b = 6; return 0; }"
    source += "".join(f"int nvrtc{name}(void) {{ return 1; }}" for name in names.split())
    script = """
        variable("capability_major").value = 10
        print(failure(multiply))
        """
    message = run(script, FOVEAL_NVRTC=build_library(source, tmp_path / "old.so"))
    assert "NVRTC 12.8 or later is needed to compile for sm_100" in message
    assert "old.so is version 12.6" in message


def test_a_server_with_a_bundle_needs_no_nvrtc(run, tmp_path):
    bundle = str(tmp_path / "kernels.bundle")
    run(f"""
        kernels = foveal._core.KernelSet()
        options = dict(out=array(16, 64), tile=(16, 64))
        a100 = foveal.device_model("a100")
        kernels.add_matmul(a100, (array(16, 512), array(512, 64)), options, True)
        kernels.write_bundle({bundle!r}, 0, lambda done, total: None)
        """)
    script = """
        multiply(m=1000)
        assert foveal._core.kernel_cache_status()["from_bundle"] == 1
        a, out = array(64, 64), array(64, 64)
        print(failure(foveal.matmul, a, a, out=out, tile=(64, 64)))
        """
    message = run(script, FOVEAL_BUNDLE=bundle, FOVEAL_NVRTC=str(tmp_path / "absent.so"))
    assert "lacks this call's build of foveal_ampere_matmul for sm_80" in message


def test_nothing_is_compiled_or_loaded_after_warm(run, tmp_path):
    script = """
        from functools import partial
        weight, workspace = array(512, 64), array(1 << 28)
        model = [partial(foveal.matmul, array(2, 512), weight), foveal.Layer(8, 8, 64, dtype="f16")]
        count = foveal.warm(model, calls=["append"])
        assert variable("modules").value == count
        compiled = foveal.compilations()
        pool = partial(array, 8192, 16, 8, 64)
        for rows in (1, 7, 100, 3000, 100_000):
            foveal.matmul(array(rows, 512), weight, out=array(rows, 64), workspace=workspace)
            new = array(rows, 8, 64)
            foveal.append(new, new, pool(), pool(), array(rows, dtype="int64"))
        assert (variable("modules").value, foveal.compilations()) == (count, compiled)
        print(compiled / count)
        """
    assert float(run(script, FOVEAL_CACHE_DIR=str(tmp_path / "cache"))) == 1
    assert float(run(script, FOVEAL_CACHE_DIR=str(tmp_path / "cache"))) == 0


def test_a_cache_change_under_capture_is_refused_and_changes_nothing(run):
    run("""
        from mock_cache import *
        before, new = books(), array(2, 2, 1, 64)
        variable("capturing").value = 1
        for change, *arguments in [
            (cache.append, new, new, *[None] * 4), (cache.extend, 2, None, None),
            (cache.accept, [[], []]), (cache.trim, 1), (cache.fork, 0, 1),
            (cache.reorder, [1, 0]), (cache.crop, 0, 1), (cache.move, 0, 5, ROPE, 0, None),
        ]:
            assert "only write can be captured" in failure(change, *arguments)
            assert books() == before
        """)


def test_an_append_or_a_move_whose_kernel_is_missing_changes_nothing(run):
    script = """
        from mock_cache import *
        before, new = books(), array(2, 2, 1, 64)
        assert "NVRTC" in failure(cache.append, new, new, *[None] * 4)
        assert books() == before
        assert "NVRTC" in failure(cache.move, 0, 5, ROPE, 0, None)
        assert books() == before
        cache.extend(1, None, None)
        """
    run(script, FOVEAL_NVRTC="absent.so")


def test_a_cache_whose_shared_page_could_not_be_copied_refuses_further_use(run):
    script = """
        from mock_cache import *
        cache.fork(0, 1)
        for message in (failure(cache.extend, 1, None, None), failure(cache.crop, 0, 0)):
            assert message.startswith("RuntimeError") and "make a new cache: NVRTC" in message
        """
    run(script, FOVEAL_NVRTC="absent.so")


def test_cupy_lends_no_scratch_to_a_graph_and_other_streams_are_waited_for(run):
    run("""
        from mock_cupy import STREAM, empty, made
        from foveal._frameworks import XlaBuffer
        a, b, out = empty((16, 512)), empty((512, 64)), empty((16, 64))
        def lent_and_waits(b):
            made.clear()
            variable("waits").value = 0
            foveal.matmul(a, b, out=out, tile=(16, 64), schedule="split_k", splits=2)
            return len(made), variable("waits").value
        assert lent_and_waits(b) == lent_and_waits(XlaBuffer(b, STREAM)) == (1, 0)
        assert lent_and_waits(XlaBuffer(b, STREAM + 1)) == lent_and_waits(array(512, 64)) == (1, 1)
        variable("capturing").value = 1
        assert lent_and_waits(b) == lent_and_waits(XlaBuffer(b, STREAM + 1)) == (0, 0)
        assert variable("allocations").value == 0
        """)


def test_waiting_for_a_stream_is_refused_under_capture(run):
    assert "cannot wait for a stream" in run("""
        variable("capturing").value = 1
        print(failure(multiply))
        """)


@pytest.mark.full
def test_memory_stays_flat_over_changing_shapes(run):
    run("""
        import resource
        from concurrent.futures import ThreadPoolExecutor
        def calls(first):
            for m in range(first, first + 2500):
                multiply(m)
        peaks = []
        with ThreadPoolExecutor(8) as threads:
            for start in range(2, 100_000, 20_000):
                list(threads.map(calls, range(start, start + 20_000, 2500)))
                peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
        assert peaks[-1] - peaks[0] < 4096, peaks
        assert (variable("modules").value, variable("allocations").value) == (1, 0)
        """)
