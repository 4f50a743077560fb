"""oneAPI arrays from dpctl, through DLPack."""

import numpy as np
import pytest

import foveal
from support import reference
from support.arrays import F16, F32, normals
from support.memory import sycl_queue

pytestmark = pytest.mark.backends("sycl")


@pytest.fixture
def dpt(backend):
    return pytest.importorskip("dpctl.tensor")


@pytest.fixture
def put(dpt):
    return lambda array: dpt.asarray(array, sycl_queue=sycl_queue())


def test_results_are_arrays_on_the_same_queue(dpt, put):
    q, k, v = normals(F16, (2, 70, 4, 64), *[(2, 300, 2, 64)] * 2)
    lengths = np.array([300, 77], np.int32)
    options = {"causal": True, "return_lse": True, "schedule": "split_k", "splits": 2}
    results = foveal.attention(put(q), put(k), put(v), kv_lens=put(lengths), **options)
    for result in results:
        assert isinstance(result, dpt.usm_ndarray)
        assert result.sycl_queue == sycl_queue()
    expected = reference.attention(q, k, v, causal=True, kv_lens=lengths)
    reference.assert_attention_close(list(map(dpt.asnumpy, results)), expected, F16)


def test_views_are_read_where_they_lie_after_queued_work(dpt, put):
    a, w = normals(F32, (40, 200), (30, 100))
    late = dpt.zeros(a.shape, dtype=F32, sycl_queue=sycl_queue())
    late[...] = put(a)
    out = foveal.matmul(late[::-1, 1::2], put(w).mT)
    reference.assert_close(dpt.asnumpy(out), reference.matmul(a[::-1, 1::2], w.T), F32)


def test_a_cache_takes_its_arrays_from_dpctl(dpt, put):
    q, k, v = normals(F16, (1, 1, 2, 64), *[(1, 40, 2, 64)] * 2)
    rope = foveal.Rope.standard(64)
    cache = foveal.KVCache(put(q), pages=4, kv_heads=2, head_dim=64)
    cache.append(put(k), put(v), rope=rope)
    out = foveal.attention(put(q), **cache.attention_args())
    expected, _ = reference.attention(q, foveal.apply_rope(k, None, rope), v)
    reference.assert_close(dpt.asnumpy(out), expected, F16)


def test_arrays_on_two_devices_are_refused(put):
    (a,) = normals(F32, (8, 8))
    with pytest.raises(ValueError, match="sycl:0"):
        foveal.matmul(put(a), a)
