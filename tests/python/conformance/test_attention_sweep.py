"""Seeded attention calls over all options. A test's name lists its features, for `-k`."""

import numpy as np
import pytest

from support.arrays import BF16, DTYPES, E5M2, F16, F32, FP8, normals
from support.cases import draw_call, variants
from support.checks import SCHEDULES, check_attention, every_plan
from support.reference import assert_same_bits


def check_variant(backend, variant, draws):
    for draw in range(draws):
        plans = ({}, *SCHEDULES) if draw == 0 else ({},)
        check_attention(backend, **draw_call(variant, draw), plans=plans)


@pytest.mark.parametrize("variant", list(variants(range(77))), ids=str)
def test_sweep(backend, variant):
    # On a GPU another shape may mean another tile, and seconds of compiling.
    check_variant(backend, variant, draws=2 if backend.is_cpu else 1)


@pytest.mark.full
@pytest.mark.backends("cpu")
@pytest.mark.parametrize("variant", list(variants(range(77, 900))), ids=str)
def test_long_sweep(backend, variant):
    check_variant(backend, variant, draws=2)


@pytest.mark.parametrize("causal", [False, True], ids=["all", "causal"])
@pytest.mark.parametrize("head_dim", [64, 128], ids="d{}".format)
@pytest.mark.parametrize("q_len", [300, 2], ids=["prefill", "decode"])
def test_every_tile_and_schedule(backend, q_len, head_dim, causal):
    kv_shape = (2, 777, 2, head_dim)
    q, k, v = normals(BF16, (2, q_len, 4, head_dim), kv_shape, kv_shape)
    plans = every_plan(backend, q, k, v, causal=causal)
    check_attention(backend, q, k, v, causal=causal, plans=plans)


@pytest.mark.parametrize(
    ("head_dim", "kv_len", "options"),
    [
        (128, 13000, {}),
        (64, 700, {"causal": True, "kv_lens": np.array([700, 333], np.int32)}),
        (72, 500, {"softcap": 20.0, "sinks": np.ones(4, np.float32)}),
    ],
    ids=["long", "ragged", "softcap"],
)
def test_fp8_prefill_with_scales_for_each_head(backend, head_dim, kv_len, options):
    kv_shape = (2, kv_len, 2, head_dim)
    q, k, v = normals(FP8, (2, 200, 4, head_dim), kv_shape, kv_shape)
    for row, length in enumerate(options.get("kv_lens", ())):
        k[row, length:] = v[row, length:] = np.nan
    scales = {
        "q_scale": np.array([0.5, 1, 1.5, 0.75], np.float32),
        "k_scale": np.array([1.25, -0.5], np.float32),
        "v_scale": np.array([2, 0.25], np.float32),
    }
    plans = ({"schedule": "data_parallel", "compute_units": 3}, {"schedule": "stream_k"})
    check_attention(backend, q, k, v, **scales, **options, plans=plans)


def test_fp8_sums_of_one_sign_do_not_shrink(backend):
    """Hopper's e4m3 product truncates its running sum, which values around zero would hide."""
    q, k, v = normals(FP8, (1, 70, 1, 128), *[(1, 20_000, 1, 128)] * 2)
    v = (v.astype(np.float32) + 1).astype(FP8)
    check_attention(backend, q, k, v, schedule="data_parallel")


@pytest.mark.parametrize("q_len", [70, 1], ids=["prefill", "decode"])
@pytest.mark.parametrize("scales", [(), (2, 300, 2)], ids=["tensor", "tokens"])
@pytest.mark.parametrize("dtype", ["f16", "bf16"])
def test_e5m2_up_to_its_largest_value(backend, dtype, scales, q_len):
    """That is near float16's own, so no scale may raise it on the way to a product."""
    (q,) = normals(DTYPES[dtype], (2, q_len, 4, 64), seed=1)
    k, v = (
        (2**15 * x).clip(-57344, 57344).astype(E5M2) for x in normals(F32, *[(2, 300, 2, 64)] * 2)
    )
    k[1, 200:], v[1, 200:] = np.inf, np.nan
    scale = np.asarray(np.random.default_rng(0).uniform(1, 1.99, scales) / 2**15, F32)
    options = {"k_scale": scale, "v_scale": scale, "kv_lens": np.array([300, 200])}
    options["scale"] = 1 / 12  # The bounds are for scores of unit size, and these keys are 1.5.
    check_attention(backend, q, k, v, **options, plans=({}, *SCHEDULES))


@pytest.mark.parametrize("q_len", [70, 1], ids=["prefill", "decode"])
@pytest.mark.parametrize("head_dim", [512, 576], ids=["d512", "latent"])
def test_large_heads(backend, head_dim, q_len):
    q, k, v = normals(BF16, (2, q_len, 16, head_dim), (2, 300, 1, head_dim), (2, 300, 1, 512))
    v = k[..., :512] if head_dim == 576 else v
    lengths = np.array([300, 129], np.int32)
    check_attention(backend, q, k, v, causal=True, kv_lens=lengths, plans=({}, *SCHEDULES))


@pytest.mark.parametrize("page_size", [1, 16, 24, 256], ids="page{}".format)
@pytest.mark.parametrize("kv_dtype", ["bf16", "fp8", "e5m2", "int8"])
def test_one_call_mixes_prefill_and_decode(backend, kv_dtype, page_size):
    q_lens, kv_lens = [1, 150, 0, 1, 4], np.array([700, 300, 9, 1, 256], np.int32)
    columns = -(-700 // page_size)
    pool_shape = (5 * columns, page_size, 2, 2, 128)
    q, pool = normals(BF16, (sum(q_lens), 8, 128), pool_shape)
    scales = {}
    if kv_dtype != "bf16":
        pool = np.clip(pool.astype(np.float32) * 32, -127, 127).astype(DTYPES[kv_dtype])
        scales = dict.fromkeys(["k_scale", "v_scale"], np.full(2, 1 / 32, np.float32))
    check_attention(
        backend,
        q,
        pool[:, :, :, 0],
        pool[:, :, :, 1],
        causal=True,
        cu_seqlens_q=np.cumsum([0, *q_lens]),
        kv_lens=kv_lens,
        page_table=np.random.default_rng(0).permutation(5 * columns).reshape(5, columns),
        **scales,
    )


@pytest.mark.parametrize("names", ["q", "k", "v", "qkv"])
def test_head_size_axis_transposed_costs_no_copy(backend, names):
    arrays = dict(zip("qkv", normals(F16, *[(2, 3, 264, 64)] * 3), strict=True))
    for name in names:
        arrays[name] = arrays[name].swapaxes(2, 3).copy().swapaxes(2, 3)
    check_attention(backend, **arrays, layout="bhsd", causal=True)
    if backend.name not in ("cuda", "hip"):
        assert backend.last_plan.report.copies == []


def test_packed_qkv_costs_no_copy(backend):
    (qkv,) = normals(F16, (2, 200, 3, 4, 64))
    check_attention(backend, qkv[:, :, 0], qkv[:, :, 1], qkv[:, :, 2], causal=True)
    assert backend.last_plan.report.copies == []


@pytest.mark.parametrize("q_len", [200, 1], ids=["prefill", "decode"])
def test_bits_repeat(backend, q_len):
    q, k, v = normals(BF16, (2, q_len, 4, 64), *[(2, 2000, 2, 64)] * 2)
    for schedule in SCHEDULES:
        first, *others = (backend.attention(q, k, v, causal=True, **schedule) for _ in range(3))
        for out, lse in others:
            assert_same_bits(out, first[0])
            assert_same_bits(lse, first[1])


@pytest.mark.parametrize("q_len", [100, 1], ids=["prefill", "decode"])
@pytest.mark.parametrize("name", "qkv")
def test_nan_in_an_admitted_input_stays_nan(backend, name, q_len):
    values = normals(BF16, (2, q_len, 2, 64), *[(2, 600, 2, 64)] * 2)
    arrays = dict(zip("qkv", values, strict=True))
    arrays[name][1, -1, 0, 5] = np.nan
    out, _ = check_attention(backend, **arrays, plans=SCHEDULES)
    assert np.isnan(out[1, -1, 0, 5].astype(np.float32))


@pytest.mark.parametrize("q_len", [90, 1], ids=["prefill", "decode"])
def test_another_packed_sequence_never_leaks(backend, q_len):
    q, k, v = normals(BF16, (3 * q_len + 2, 2, 64), *[(300, 2, 64)] * 2)
    k[70:130], v[70:130], k[290:], v[290:] = np.nan, np.nan, np.nan, np.inf
    starts = {"cu_seqlens_q": np.arange(4) * q_len, "cu_seqlens_k": np.array([0, 70, 130, 290])}
    out, _ = check_attention(backend, q, k, v, **starts, plans=SCHEDULES)
    assert np.isfinite(out[:q_len].astype(np.float32)).all()
