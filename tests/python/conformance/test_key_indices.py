"""Attention to the keys that each query lists."""

import numpy as np
import pytest

import foveal
from conformance.test_faults import check_fault
from support import reference
from support.arrays import BF16, F16, F32, FP8, normals
from support.checks import SCHEDULES, check_attention, every_plan
from support.reference import assert_same_bits

# The CPU takes one way up to 12 heads for each KV head, and another above.
GROUPS = pytest.mark.parametrize("heads", [4, 32], ids="{}heads".format)


def lists(shape, ends, begins=0, seed=0):
    """With repeats, and a fifth of the places empty. `ends` and `begins` broadcast to `shape`."""
    rng = np.random.default_rng(seed)
    keys = rng.integers(begins, ends, shape)
    return np.where(rng.random(shape) < 0.2, -1, keys).astype(np.int32)


def by_sequence(*numbers):
    return np.array(numbers)[:, None, None]


@GROUPS
@pytest.mark.parametrize("q_len", [1, 40], ids=["decode", "prefill"])
def test_every_tile_and_schedule(backend, heads, q_len):
    q, k, v = normals(BF16, (2, q_len, heads, 64), *[(2, 900, 2, 64)] * 2)
    options = {"key_indices": lists((2, q_len, 300), 900), "causal": True}
    check_attention(backend, q, k, v, **options, plans=every_plan(backend, q, k, v, **options))


@pytest.mark.parametrize(("head_dim", "v_dim"), [(8, 8), (72, 40), (192, 128), (576, 512)])
def test_head_sizes(backend, head_dim, v_dim):
    q, k = normals(backend.wide, (1, 3, 16, head_dim), (1, 200, 1, head_dim))
    check_attention(backend, q, k, k[..., :v_dim], key_indices=lists((1, 3, 70), 200))


@GROUPS
@pytest.mark.parametrize(
    "options",
    [
        {"causal": "top_left", "q_offset": 90},
        {"window": (60, 7)},
        {"chunk": 64, "causal": True},
        {"softcap": 3.0, "sinks": np.ones(1, np.float32), "scale": 0.4},
        {"draft_mask": np.random.default_rng(0).random((2, 9, 9)) < 0.5},
    ],
    ids="-".join,
)
def test_with_other_rules(backend, heads, options):
    q, k, v = normals(F16, (2, 9, heads, 32), *[(2, 150, 2, 32)] * 2)
    listed = lists((2, 9, 140), 150).astype(np.int64)
    check_attention(backend, q, k, v, key_indices=listed, **options, plans=SCHEDULES)


@pytest.mark.backends("cpu")
@GROUPS
@pytest.mark.parametrize("kind", ["bool", "prepared", "additive", "alibi"])
def test_with_a_bias(backend, heads, kind):
    q, k, v, bias = normals(F32, (2, 9, heads, 32), *[(2, 400, 2, 32)] * 2, (2, heads, 9, 400))
    bias[..., :200] = -np.inf
    options = {
        "bool": {"mask": bias > 0},
        "prepared": {"mask": foveal.prepare_mask(bias > 0)},
        "additive": {"mask": bias},
        "alibi": {"alibi": np.linspace(0.01, 0.1, heads, dtype=np.float32)},
    }[kind]
    listed = lists((2, 9, 170), 400)
    check_attention(backend, q, k, v, key_indices=listed, **options, plans=SCHEDULES)


@GROUPS
@pytest.mark.parametrize("layout", ["bshd", "bhsd"])
def test_padded_keys_are_numbered_as_they_are_stored(backend, heads, layout):
    arrays = normals(BF16, (2, 5, heads, 32), *[(2, 300, 2, 32)] * 2)
    arrays = [x.transpose(0, 2, 1, 3).copy() if layout == "bhsd" else x for x in arrays]
    padding = {"kv_starts": np.array([130, 7]), "kv_lens": np.array([170, 20])}
    listed = lists((2, 5, 140), by_sequence(300, 27), by_sequence(130, 7))
    options = {"key_indices": listed, "causal": True, "layout": layout, **padding}
    check_attention(backend, *arrays, **options, plans=SCHEDULES)


@GROUPS
@pytest.mark.parametrize("storage", ["pages", "e4m3 pages", "beams", "packed"])
def test_packed_queries_on_each_cache(backend, heads, storage):
    q_lens, kv_lens = [1, 0, 37, 2], np.array([96, 5, 60, 33])
    q, k, v = normals(BF16, (sum(q_lens), heads, 64), *[(4, 96, 2, 64)] * 2)
    rng, options = np.random.default_rng(0), {"kv_lens": kv_lens}
    if storage == "beams":
        options["beam_table"] = rng.integers(0, 4, (4, 96))
    elif storage == "packed":
        k, v = (x.reshape(-1, 2, 64) for x in (k, v))
        options = {"cu_seqlens_k": np.cumsum([0, *kv_lens])}
    else:
        k, v = (x.reshape(-1, 16, 2, 64) for x in (k, v))
        options["page_table"] = rng.permutation(24).reshape(4, 6)
    if storage == "e4m3 pages":
        k, v = k.astype(FP8), v.astype(FP8)
        options |= {name: rng.random((24, 16, 2), np.float32) for name in ("k_scale", "v_scale")}
    listed = lists((sum(q_lens), 50), np.repeat(kv_lens, q_lens)[:, None])
    options |= {"cu_seqlens_q": np.cumsum([0, *q_lens]), "key_indices": listed, "causal": True}
    check_attention(backend, q, k, v, **options, plans=({}, *SCHEDULES))


def test_a_key_counts_as_often_as_it_is_listed(backend):
    q = np.zeros((1, 1, 1, 16), F16)
    v = np.broadcast_to(np.arange(8, dtype=F16)[:, None, None], (1, 8, 1, 16)).copy()
    out, lse = backend.attention(q, v, v, key_indices=np.array([[[6, -1, 0, 6, 4]]]))
    np.testing.assert_allclose(out, 4)
    np.testing.assert_allclose(lse, np.log(4), rtol=1e-3)


@GROUPS
@pytest.mark.parametrize("top_k", [0, 200])
def test_a_query_with_no_key(backend, heads, top_k):
    q, k, v = normals(BF16, (1, 3, heads, 64), *[(1, 50, 2, 64)] * 2)
    listed = lists((1, 3, top_k), 50)
    listed[0, 1] = -1
    out, lse = check_attention(backend, q, k, v, key_indices=listed, plans=SCHEDULES)
    assert not out[0, 1].any() and np.isneginf(lse[0, :, 1]).all()


@GROUPS
def test_keys_that_a_query_does_not_list_may_hold_anything(backend, heads):
    q, k, v = normals(BF16, (1, 4, heads, 64), *[(20, 16, 2, 64)] * 2)
    table, listed = np.arange(20)[None], lists((1, 4, 90), 150) * 2 + 17
    listed[listed == 15] = -1
    expected = reference.attention(q, k, v, page_table=table, key_indices=listed)
    k[:, ::2], v[:, ::2], table[0, 0] = np.nan, np.inf, 2**31 - 1
    for plan in SCHEDULES:
        actual = backend.attention(q, k, v, page_table=table, key_indices=listed, **plan)
        reference.assert_attention_close(actual, expected, BF16)


@pytest.mark.parametrize("index", [-2, 4, 25, 2**32 + 9])
def test_an_index_outside_the_sequence(backend, monkeypatch, index):
    monkeypatch.delenv("FOVEAL_CHECK", raising=False)
    arrays = normals(BF16, (2, 3, 4, 64), *[(2, 40, 2, 64)] * 2)
    options = {"kv_starts": np.array([5, 5]), "kv_lens": np.array([20, 20])}
    options["key_indices"] = lists((2, 3, 30), 25, 5).astype(np.int64)
    options["key_indices"][1, 2, 17] = index
    out = check_fault(backend, monkeypatch, "key_indices", *arrays, **options)
    if not backend.is_cpu:
        reference.assert_close(out, reference.attention(*arrays, **options)[0], BF16)


def test_a_bad_table_entry_of_a_listed_key(backend, monkeypatch):
    monkeypatch.delenv("FOVEAL_CHECK", raising=False)
    arrays = normals(BF16, (1, 1, 4, 64), *[(2, 16, 2, 64)] * 2)
    options = {"page_table": np.array([[1, 2]]), "key_indices": np.array([[[3, 20]]])}
    check_fault(backend, monkeypatch, "page_table", *arrays, **options)


@pytest.mark.backends("cpu", "cuda", "hip", "sycl")
def test_batch_invariance(backend):
    q, k, v = normals(BF16, (3, 20, 16, 64), *[(3, 500, 2, 64)] * 2)
    listed, starts = lists((3, 20, 300), 500, 9), np.array([9, 9, 9])
    options = {"batch_invariant": True}
    whole, _ = check_attention(backend, q, k, v, key_indices=listed, kv_starts=starts, **options)
    alone, _ = backend.attention(
        q[1:2, 7:8], k[1:2], v[1:2], key_indices=listed[1:2, 7:8], **options
    )
    assert_same_bits(alone[0, 0], whole[1, 7])


@pytest.mark.parametrize(
    ("listed", "message"),
    [
        (np.zeros((2, 3, 4), np.float32), "key_indices has dtype float32"),
        (np.zeros((2, 4), np.int32), r"key_indices has shape .*\[batch, q_len, top_k\]"),
        (np.zeros((2, 1, 4), np.int32), r"key_indices has shape .*\[batch, q_len, top_k\]"),
        (np.full((2, 3, 4), 8), r"key_indices\[0, 0, 0\] is 8; expected -1, or 0 to 7"),
    ],
)
def test_bad_arguments(listed, message):
    with pytest.raises((TypeError, ValueError), match=message):
        foveal.attention(*normals(F32, (2, 3, 2, 8), *[(2, 8, 2, 8)] * 2), key_indices=listed)


@pytest.mark.parametrize("device", ["cpu", "h100", "a100"])
def test_the_predicted_time_follows_the_list_and_not_the_context(device):
    def predicted_us(kv_len, top_k):
        q, k = foveal.ArraySpec((8, 1, 16, 128)), foveal.ArraySpec((8, kv_len, 1, 128))
        listed = foveal.ArraySpec((8, 1, top_k), "int32")
        report = foveal.explain_attention(q, k, k, key_indices=listed, device=device)
        return report.candidates[report.chosen].predicted_us

    assert predicted_us(1 << 20, 2048) == predicted_us(1 << 16, 2048) < predicted_us(1 << 16, 32768)
