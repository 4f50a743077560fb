"""Each build of the DPAS kernels, and the paths in them that the conformance suite may not meet."""

import numpy as np
import pytest

import foveal
from support.arrays import BF16, DTYPES, F16, F32, FP8, INT8, normals
from support.checks import SCHEDULES, check_attention, check_matmul
from support.reference import assert_same_bits

pytestmark = pytest.mark.backends("sycl")

# The float16 builds differ from bfloat16's in two instructions, and each takes seconds to compile.
OPERANDS = ["bf16", pytest.param("f16", marks=pytest.mark.full)]
UNORDERED = {"deterministic": False}


@pytest.fixture
def dpas(backend):
    model = foveal.device_model(backend.device)
    assert "self-check" not in model.name
    if model.matrix_tflops <= model.vector_tflops:
        pytest.skip(f"{model.name} has no DPAS")
    return backend


def check_build(dpas, variant, *arrays, **options):
    result = check_attention(dpas, *arrays, **options, plans=(*SCHEDULES, {}))
    assert dpas.describe_last_plan().startswith(f"xe_attention ({variant}, "), variant
    return result


def paged(page_size, *arrays):
    """Pools that hold the sequences' pages in reverse, and their table."""
    batch, keys = arrays[0].shape[:2]
    pools = [x.reshape(-1, page_size, *x.shape[2:])[::-1].copy() for x in arrays]
    return pools, np.arange(batch * keys // page_size)[::-1].reshape(batch, -1).copy()


def moved(array, elements):
    """A copy that starts so many elements past a multiple of 256 bytes."""
    flat = np.zeros(array.size + elements, array.dtype)
    flat[elements:] = array.ravel()
    return flat[elements:].reshape(array.shape)


@pytest.mark.parametrize("head_dim", [64, 128, 256], ids="d{}".format)
@pytest.mark.parametrize("dtype", OPERANDS)
def test_each_build_for_16_bits(dpas, dtype, head_dim):
    q, k, v = normals(DTYPES[dtype], (2, 37, 6, head_dim), *[(2, 192, 2, head_dim)] * 2)
    (mask,) = normals(F32, (37, 192))
    options = {"causal": True, "kv_lens": np.array([192, 77])}
    k[1, 77:] = v[1, 77:] = np.nan
    features = {"softcap": 5.0, "alibi": np.full(6, 0.02, F32), "mask": mask}
    check_build(dpas, "block loads, scale only", q, k, v, **options)
    check_build(dpas, "block loads", q, k, v, **options, **features)
    for page_size, variant in ((64, "block loads, scale only"), (16, "row loads")):
        pools, table = paged(page_size, k, v)
        check_build(dpas, variant, q[:, :2], *pools, page_table=table, **options)
    beams = np.random.default_rng(0).integers(0, 2, (2, 77))
    check_build(dpas, "row loads", q[:, :1], k[:, :77], v[:, :77], beam_table=beams)


@pytest.mark.parametrize("head_dim", [64, 128, 256], ids="d{}".format)
@pytest.mark.parametrize("stored", [FP8, INT8], ids=["fp8", "int8"])
def test_each_build_for_8_bits_with_scales_that_grow(dpas, stored, head_dim):
    q, k, v = normals(F32, (2, 3, 4, head_dim), *[(2, 160, 2, head_dim)] * 2)
    k, v = ((40 * x).clip(-128, 127).astype(stored) for x in (k, v))
    growing = np.broadcast_to(np.geomspace(1e-3, 10, 160, dtype=F32)[:, None], (2, 160, 2))
    # Far outside float16's range, to which these builds bring their queries.
    options = {"k_scale": np.array(1e-12 / 40, F32), "v_scale": growing.copy(), "causal": True}
    check_build(dpas, "row loads", (1e12 * q).astype(BF16), k, v, **options)


@pytest.mark.parametrize("stored", [FP8, INT8], ids=["fp8", "int8"])
def test_every_byte_widens_to_its_own_value(dpas, stored):
    v = np.arange(256, dtype=np.uint8).view(stored).reshape(4, 1, 1, 64)
    out, _ = dpas.attention(np.zeros(v.shape, F16), np.zeros_like(v), v, out_dtype=F32)
    assert dpas.describe_last_plan().startswith("xe_attention")
    np.testing.assert_allclose(out, v.astype(F32), rtol=2**-11)  # The weight is rounded to float16.


@pytest.mark.parametrize("rise", [0.03, 0.5, 40.0])
def test_scores_that_keep_rising_outgrow_their_base(dpas, rise):
    q, k, v = normals(BF16, (1, 20, 1, 64), *[(1, 400, 1, 64)] * 2)
    q[..., 0], k[0, :, 0, 0] = 0, np.arange(400)
    q[0, ::3, 0, 0] = 8 * rise
    check_build(dpas, "block loads, scale only", q, k, v)


def test_a_row_keeps_its_bits_when_a_neighbour_repeats_a_step(dpas):
    q, k, v = normals(BF16, (1, 2, 1, 64), *[(1, 400, 1, 64)] * 2)
    q[..., 0], k[0, :, 0, 0] = 0, np.arange(400)
    calm = dpas.attention(q, k, v, batch_invariant=True)[0]
    q[0, 1, 0, 0] = 300
    assert_same_bits(dpas.attention(q, k, v, batch_invariant=True)[0][:, 0], calm[:, 0])


@pytest.mark.parametrize("head_dim", [40, 72, 80])
def test_heads_that_start_between_cache_lines_take_block_loads(dpas, head_dim):
    q, k, v = normals(BF16, (2, 20, 5, head_dim), *[(2, 90, 5, head_dim)] * 2)
    k[:, :, 1] = v[:, :, 1] = np.nan
    check_build(dpas, "block loads, scale only", q, k, v, kv_starts=np.array([0, 13]))


def test_addresses_that_do_not_suit_the_planned_block_loads(dpas):
    q, k, v = normals(BF16, (2, 40, 1, 128), *[(2, 200, 1, 128)] * 2)
    check_build(dpas, "block loads, scale only", q, moved(k, 8), v, causal=True)
    a, w = normals(BF16, (70, 96), (130, 96))
    check_matmul(dpas, moved(a, 8), w.T, plans=SCHEDULES)
    assert dpas.describe_last_plan().startswith("xe_matmul")


@pytest.mark.parametrize("b_order", ["rows", "columns"])
@pytest.mark.parametrize("a_order", ["rows", "columns"])
@pytest.mark.parametrize("dtype", OPERANDS)
def test_each_matmul_build(dpas, dtype, a_order, b_order):
    a, b, c, bias = normals(DTYPES[dtype], (2, 72, 200), (200, 136), (72, 136), (136,))
    a, b = (x if how == "rows" else x.mT.copy().mT for x, how in ((a, a_order), (b, b_order)))
    plans = [*SCHEDULES, *(schedule | UNORDERED for schedule in SCHEDULES[1:])]
    check_matmul(dpas, a, b, c=c, beta=2.0, bias=bias, alpha=0.1, plans=plans)
    assert dpas.describe_last_plan().startswith(f"xe_matmul (a by {a_order}, b by {b_order})")
