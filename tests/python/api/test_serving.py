"""What a long-running, threaded server relies on."""

import ctypes
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import foveal
from support.arrays import F16, F32, normals


class _HeapStatistics(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_size_t)
        for name in ("arena", "a", "b", "c", "mapped", "d", "e", "in_use", "f", "g")
    )


def heap_bytes():
    statistics = ctypes.CDLL(None).mallinfo2
    statistics.restype = _HeapStatistics
    return statistics().in_use + statistics().mapped


def call_with_changing_shapes(calls, q, k, **options):
    """From 8 threads, with far more shapes than there are remembered plans."""

    def work(seed):
        lengths = np.random.default_rng([seed, calls]).integers(1, k.shape[1], (calls // 8, 2))
        for index, (first, second) in enumerate(lengths.tolist()):
            if index % 4:
                foveal.attention(q[:, : first % 8], k[:, :second], k[:, :second], **options)
            else:
                foveal.matmul(k[0, : first % 64, 0], k[0, : second // 8 * 8, 0].T, **options)

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(work, range(8)))


@pytest.mark.parametrize("calls", [4000, pytest.param(100_000, marks=pytest.mark.full)])
def test_host_memory_stays_flat(calls):
    q, k = normals(F32, (1, 8, 2, 4), (1, 700, 1, 4))
    call_with_changing_shapes(8000, q, k)
    before = heap_bytes(), sys.getallocatedblocks()
    call_with_changing_shapes(calls, q, k)
    assert heap_bytes() - before[0] < 1 << 19
    assert sys.getallocatedblocks() - before[1] < 500


@pytest.mark.full
@pytest.mark.backends("hopper", "cuda")
def test_device_memory_stays_flat(torch, backend):
    q, k = (torch.from_numpy(x).cuda() for x in normals(F16, (1, 8, 2, 64), (1, 700, 1, 64)))

    def usage():
        torch.cuda.synchronize()
        return np.array([torch.cuda.memory_allocated(), torch.cuda.memory_reserved(), heap_bytes()])

    call_with_changing_shapes(16_000, q, k, backend=backend.name)
    before = usage()
    call_with_changing_shapes(100_000, q, k, backend=backend.name)
    # The slack is for a few more of the allocator's blocks, and a kernel first needed late.
    assert (usage() - before <= [0, 24 << 20, 16 << 20]).all(), usage() - before


def test_a_call_releases_the_gil():
    q, k, v = normals(F32, *[(1, 2048, 4, 64)] * 3)
    out = np.full_like(q, np.nan)
    worker = threading.Thread(target=foveal.attention, args=(q, k, v), kwargs={"out": out})
    saw_it_half_written = False
    worker.start()
    while worker.is_alive():
        saw_it_half_written |= len(set(np.isnan(out[0, ::64, :, 0]).flat)) == 2
        time.sleep(0)
    assert saw_it_half_written


@pytest.mark.parametrize("device", ["cpu", "h100"])
def test_scratch_grows_no_faster_than_the_length(device):
    def scratch(length):
        q = foveal.ArraySpec((1, length, 8, 128))
        return foveal.explain_attention(q, q, q, device=device, schedule="stream_k").workspace_bytes

    assert 0 < scratch(81920) <= 10 * scratch(8192)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_cpu_works_after_a_fork():
    q, k, v = normals(F32, *[(1, 512, 4, 64)] * 3)
    expected = foveal.attention(q, k, v)
    if (child := os.fork()) == 0:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(30)
        os._exit(0 if np.array_equal(foveal.attention(q, k, v), expected) else 1)
    assert os.waitpid(child, 0)[1] == 0
