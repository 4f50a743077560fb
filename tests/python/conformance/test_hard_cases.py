"""Small inputs that have broken other libraries, each with its known result."""

import ml_dtypes
import numpy as np
import pytest

import foveal
from support import reference
from support.arrays import BF16, E5M2, F16, F32, FP8, INT8, normals
from support.checks import SCHEDULES, check_attention, every_plan
from support.memory import Mirror, RawArray
from support.reference import assert_close, assert_same_bits

PHASES = pytest.mark.parametrize("q_len", [70, 1], ids=["prefill", "decode"])


def mean_of(v, q_len):
    return np.repeat(v.astype(np.float64).mean(1, keepdims=True), q_len, 1)


def mean_key_index(backend, q_len, kv_len, **options):
    """With equal scores and v[j] = j, a row is the mean of the keys that it admits."""
    q, k = np.zeros((1, q_len, 1, 8), backend.wide), np.ones((1, kv_len, 1, 8), backend.wide)
    v = k * np.arange(kv_len, dtype=k.dtype)[:, None, None]
    return backend.attention(q, k, v, **options)[0][0, :, 0, 0].tolist()


# Softmax and masks


def test_fully_masked_rows_are_zero(backend):
    mask = np.zeros((8, 8), bool)
    mask[:4, :4] = True
    out, lse = check_attention(backend, *normals(backend.wide, *[(1, 8, 1, 8)] * 3), mask=mask)
    assert not out[0, 4:].any()
    assert np.isneginf(lse[0, 0, 4:]).all()


@pytest.mark.parametrize(
    ("mask_dtype", "q_len", "kv_len"),
    [(F32, 3, 3), (BF16, 3, 1000), (BF16, 70, 1000)],
    ids=["f32", "bf16-decode", "bf16-prefill"],
)
def test_the_least_finite_mask_stays_additive(backend, mask_dtype, q_len, kv_len):
    dtype, dim = (backend.wide, 4) if mask_dtype == F32 else (BF16, 64)
    q, k, v = normals(dtype, (1, q_len, 1, dim), *[(1, kv_len, 1, dim)] * 2)
    mask = np.zeros((q_len, kv_len), mask_dtype)
    mask[0] = ml_dtypes.finfo(mask_dtype).min
    for schedule in SCHEDULES:
        out, _ = check_attention(backend, q, k, v, mask=mask, **schedule)
        assert_close(out[:, :1], mean_of(v, 1), dtype)


@PHASES
def test_hugely_negative_scores_give_the_mean(backend, q_len):
    q, k = np.zeros((1, q_len, 1, 128), BF16), np.zeros((1, 16, 1, 128), BF16)
    q[..., 0], k[..., 0] = 448, -2048
    (v,) = normals(BF16, k.shape)
    assert_close(backend.attention(q, k, v)[0], mean_of(v, q_len), BF16)


@pytest.mark.parametrize(
    ("causal", "kv_len", "expected"),
    [
        ("bottom_right", 5, [1.5, 2]),
        ("bottom_right", 2, [0, 0, 0, 0, 0.5]),
        ("top_left", 5, [0, 0.5]),
        ("top_left", 2, [0, 0.5, 0.5, 0.5, 0.5]),
    ],
)
def test_causal_alignment(backend, causal, kv_len, expected):
    assert mean_key_index(backend, len(expected), kv_len, causal=causal) == pytest.approx(expected)


def test_a_window_of_four_keys(backend):
    assert mean_key_index(backend, 8, 8, causal=True, window=(3, 0))[7] == pytest.approx(5.5)


def test_softcap_comes_before_the_mask(backend):
    q, k = np.zeros((1, 1, 1, 8), backend.wide), np.ones((1, 2, 1, 8), backend.wide)
    v = k * np.array([0, 1000], k.dtype)[:, None, None]
    out, _ = backend.attention(q, k, v, softcap=1.0, mask=np.array([0, -np.inf], F32))
    assert not out.any()


@PHASES
@pytest.mark.parametrize("softcap", [1e38, 3e38, 1e9, 1e-30])
@pytest.mark.parametrize("dtype", [F16, F32], ids=["f16", "f32"])
def test_extreme_caps(backend, dtype, softcap, q_len):
    dtype = backend.wide if dtype == F32 else dtype
    q, k, v = normals(dtype, (1, q_len, 2, 64), *[(1, 300, 2, 64)] * 2)
    check_attention(backend, q, k, v, softcap=softcap, plans=({}, *SCHEDULES))


@PHASES
@pytest.mark.parametrize("scores", [(-2.5e38, -2.6e38), (2.5e38, 1.0)], ids=str)
@pytest.mark.parametrize("scale", [1.0, 2.0**60])
@pytest.mark.parametrize("wide", [True, False])
def test_scores_near_the_largest_float(backend, wide, scale, scores, q_len):
    dtype = F32 if wide and backend.wide == F32 else BF16
    q, k = np.zeros((1, q_len, 1, 64), dtype), np.zeros((1, 2, 1, 64), dtype)
    q[..., 0], k[0, :, 0, 0] = 2.0**60 / scale, np.array(scores) / 2.0**60
    (v,) = normals(dtype, k.shape)
    out, lse = backend.attention(q, k, v, scale=scale)
    assert_close(out, mean_of(v[:, :1], q_len), dtype)
    np.testing.assert_allclose(lse, scores[0], rtol=1e-2)


@PHASES
@pytest.mark.parametrize("size", [1e3, 1e-7])
@pytest.mark.parametrize("per_token", [True, False], ids=["tokens", "tensor"])
@pytest.mark.parametrize("stored", [INT8, FP8, E5M2], ids=["int8", "fp8", "e5m2"])
def test_f16_queries_over_scales_that_f16_cannot_hold(backend, stored, per_token, size, q_len):
    rng = np.random.default_rng(0)
    (q,) = normals(F16, (2, q_len, 4, 64))
    k, v = ((40 * x).clip(-127, 127).astype(stored) for x in normals(F32, *[(2, 700, 2, 64)] * 2))
    # They rise and fall along the keys, so that a kernel meets larger ones whichever way it goes.
    swell = 1 + 7 * np.sin(np.linspace(0, np.pi, 700))[:, None] if per_token else 1
    k_scale, v_scale = (
        np.asarray(size * swell * rng.uniform(0.5, 1, (2, 700, 2) if per_token else ()), F32)
        for _ in "kv"
    )
    options = {"k_scale": k_scale, "v_scale": v_scale, "scale": 1 / (size * 40 * 8 * 8)}
    check_attention(backend, q, k, v, **options, out_dtype=F32, plans=({}, *SCHEDULES))


@pytest.mark.parametrize("shape", [(2, 1, 4, 5), (4, 5), (1, 1, 1, 5), (4, 1), ()], ids=str)
def test_a_bias_broadcasts(backend, shape):
    q, k, v, bias = normals(backend.wide, (2, 4, 3, 8), (2, 5, 3, 8), (2, 5, 3, 8), shape)
    bias = np.asarray(bias)
    expanded = reference.attention(q, k, v, mask=np.broadcast_to(bias, (2, 3, 4, 5)).copy())
    reference.assert_attention_close(backend.attention(q, k, v, mask=bias), expanded, q.dtype)


# Empty inputs, the LSE and sizes


@PHASES
def test_no_keys(backend, q_len):
    q, k, v = normals(BF16, (2, q_len, 2, 64), *[(2, 0, 2, 64)] * 2)
    for schedule in ({}, *SCHEDULES):
        out, lse = backend.attention(q, k, v, **schedule)
        assert not out.any()
        assert np.isneginf(lse).all()


@PHASES
@pytest.mark.parametrize("packed", [False, True], ids=["lens", "varlen"])
def test_one_empty_sequence(backend, packed, q_len):
    q, k, v = normals(BF16, (3, q_len, 2, 64), *[(3, 7, 2, 64)] * 2)
    lengths = {"kv_lens": np.array([5, 0, 7], np.int32)}
    if packed:
        q, k, v = (array.reshape(-1, 2, 64) for array in (q, k, v))
        lengths = {"cu_seqlens_q": np.arange(4) * q_len, "cu_seqlens_k": np.array([0, 5, 5, 12])}
    out, lse = check_attention(backend, q, k, v, **lengths, plans=({}, *SCHEDULES))
    assert out.reshape(3, -1).any(1).tolist() == [True, False, True]
    assert np.isneginf(lse).sum() == 2 * q_len


@PHASES
def test_one_key_in_eight_splits(backend, q_len):
    q, k, v = normals(BF16, (1, q_len, 2, 64), *[(1, 1, 2, 64)] * 2)
    out, _ = backend.attention(q, k, v, schedule="split_k", splits=8)
    assert_same_bits(out, np.repeat(v, q_len, 1))


@PHASES
def test_the_lse_is_a_natural_logarithm(backend, q_len):
    q, (k, v) = np.zeros((1, q_len, 2, 64), BF16), normals(BF16, *[(1, 1600, 2, 64)] * 2)
    for plan in every_plan(backend, q, k, v):
        _, lse = backend.attention(q, k, v, **plan)
        np.testing.assert_allclose(lse, np.log(1600), 1e-5, err_msg=backend.describe_last_plan())


def zeros_then(backend, tail, elements):
    """Device memory for so many elements, the last of which are `tail`."""
    memory = backend.memory(elements * tail.itemsize)
    memory.write((elements - tail.size) * tail.itemsize, tail)
    return memory


def attend_in_place(backend, q, k, v, **options):
    """For arrays too large to mirror. The window keeps the work small, and the offsets large."""
    mirror, out = Mirror(backend.memory), np.zeros_like(q)
    arrays = [mirror.put(array) for array in (q, k, v)]
    named = {"out": mirror.put(out), **options}
    plan = foveal.plan_attention(*arrays, window=(63, 0), backend=backend.name, **named)
    workspace = np.zeros(plan.workspace_bytes, np.uint8)
    plan(*arrays, **named, workspace=mirror.put(workspace))
    mirror.fetch(out, workspace)
    return out


@pytest.mark.full_on("sycl")
def test_a_mask_of_more_than_four_billion_entries(backend):
    size = 73728
    q, k, v = normals(F16, *[(1, size, 1, 16)] * 3)
    last_rows = np.random.default_rng(0).random((16, size)) < 0.5
    memory = zeros_then(backend, last_rows, size * size)
    out = attend_in_place(backend, q, k, v, mask=RawArray(memory, 0, bool, (size, size), (size, 1)))
    expected, _ = reference.attention(q[:, -16:], k, v, mask=last_rows, window=(63, 0))
    assert_close(out[:, -16:], expected, F16)
    assert not out[:, :-16].any()


@pytest.mark.full_on("sycl")
@pytest.mark.parametrize("q_len", [33, 1], ids=["prefill", "decode"])
def test_keys_past_two_billion_elements(backend, q_len):
    length, batch, dim = 24000, 704, 128
    q, tail = normals(F16, (batch, q_len, 1, dim), (96, batch, 1, dim))
    memory = zeros_then(backend, tail, length * batch * dim)
    kv = RawArray(memory, 0, F16, (batch, length, 1, dim), (dim, batch * dim, dim, 1))
    out = attend_in_place(backend, q, kv, kv)
    last = tail.swapaxes(0, 1)[-8:]
    assert_close(out[-8:], reference.attention(q[-8:], last, last, window=(63, 0))[0], F16)


@pytest.mark.full_on("sycl")
@pytest.mark.parametrize(
    ("batch", "heads"),
    [pytest.param(65536, 8, marks=pytest.mark.full), (65536, 1), (1, 65536)],
)
def test_more_sequences_or_heads_than_a_grid_axis_holds(backend, batch, heads):
    # Repeats of a few values, so that the reference stays small.
    repeats = (batch // 256, 1, 1, 1) if batch > 1 else (1, 1, heads // 256, 1)
    few = normals(F16, *[(batch // repeats[0], 4, heads // repeats[2], 64)] * 3)
    out, _ = backend.attention(*(np.tile(array, repeats) for array in few))
    first = out[: few[0].shape[0], :, : few[0].shape[2]]
    assert_close(first, reference.attention(*few)[0], F16)
    assert_same_bits(out, np.tile(first, repeats))


# KV caches


@PHASES
@pytest.mark.parametrize("paged", [False, True], ids=["lens", "paged"])
def test_slots_past_the_length_are_never_read(backend, paged, q_len):
    lengths = np.array([13, 13, 13, 13] if paged else [32, 64, 96, 48], np.int32)
    q, k, v = normals(BF16, (4, q_len, 4, 64), *[(4, 128, 2, 64)] * 2)
    table = {"page_table": np.arange(128, dtype=np.int32).reshape(4, 32)} if paged else {}
    results = []
    for filler in (0, np.nan):
        k[np.arange(128) >= lengths[:, None]] = v[np.arange(128) >= lengths[:, None]] = filler
        pools = [array.reshape(128, 4, 2, 64) if paged else array for array in (k, v)]
        results.append(check_attention(backend, q, *pools, kv_lens=lengths, **table)[0])
    assert_same_bits(*results)


# Schedules


def test_split_batches_keep_their_own_sums(backend):
    a = np.ones((3, 250, 4096), F16)
    counts = np.arange(1, 4, dtype=F16)[:, None, None]
    b = np.ones((3, 4096, 250), F16) * counts / 64
    for schedule in ({}, *SCHEDULES):
        assert (backend.matmul(a, b, **schedule) == 64 * counts).all(), schedule


@pytest.mark.parametrize("schedule", SCHEDULES[1:], ids=lambda options: options["schedule"])
def test_more_workers_than_fit(backend, schedule):
    units = 8 * foveal.device_model(backend.device).compute_units
    a, w = normals(BF16, (384, 16384), (384, 16384))
    out = backend.matmul(a, w.T, compute_units=units, **schedule)
    assert_close(out, reference.matmul(a, w.T), BF16)
    for q_len in (200, 1):
        arrays = normals(BF16, (2, q_len, 4, 64), *[(2, 4096, 2, 64)] * 2)
        check_attention(backend, *arrays, causal=True, compute_units=units, **schedule)
