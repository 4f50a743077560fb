"""The paths of Hopper's prefill kernel that small random calls do not reach."""

import numpy as np
import pytest

from support.arrays import BF16, DTYPES, F32, FP8, normal, normals, pick
from support.cases import CACHES, Variant, draw_call
from support.checks import SCHEDULES, check_attention, every_build

pytestmark = pytest.mark.backends("hopper")

GATHERED_TYPES = [("bf16", "fp8"), ("f16", "int8"), ("bf16", "int8"), ("f16", "fp8")]
HEAD_SIZES = [(128, 128), (64, 64), (256, 256), (80, 80), (192, 128)]
# So few that even a small call is long enough to be worth scanning its mask.
FEW_UNITS = {"compute_units": 1, "schedule": "data_parallel"}


def chosen(backend):
    report = backend.last_plan.report
    return report.candidates[report.chosen]


def check_prefill(backend, q, k, v, **options):
    """With the kernel's best build, whole and split, whatever the decode kernel offers."""
    plans = []
    for schedule in SCHEDULES[:2]:
        kernels = [one.kernel for one in backend.explain(q, k, v, **options, **schedule).candidates]
        plans.append({**schedule, "candidate": kernels.index("hopper_attention")})
    return check_attention(backend, q, k, v, **options, plans=plans)


def quantised_variant(seed):
    rng = np.random.default_rng(seed)
    cache = CACHES[seed % len(CACHES)]
    features = [name for name in ("causal", "window", "softcap", "sinks") if rng.random() < 0.3]
    if not cache.startswith("varlen") and seed % 3 == 0:
        features.append(pick(rng, ("boolmask", "addmask")))
    types, sizes = GATHERED_TYPES[seed % 4], HEAD_SIZES[seed % 5]
    return Variant(seed, "prefill", *types, *sizes, cache, "contiguous", (*features,))


@pytest.mark.parametrize("variant", [quantised_variant(seed) for seed in range(14)], ids=str)
def test_8_bit_caches_under_16_bit_queries(backend, variant):
    check_prefill(backend, **draw_call(variant, 0))


@pytest.mark.parametrize("kv_dtype", ["bf16", "fp8"])
def test_every_build_gathers_pages_of_one_key(backend, kv_dtype):
    q, k, v = normals(BF16, (2, 300, 4, 128), *[(2000, 1, 2, 128)] * 2)
    k, v = k.astype(DTYPES[kv_dtype]), v.astype(DTYPES[kv_dtype])
    table = np.random.default_rng(0).permutation(2000).reshape(2, 1000)
    options = {"page_table": table, "kv_lens": np.array([1000, 333]), "causal": True}
    plans = every_build(backend, q, k, v, schedule=FEW_UNITS, **options)
    check_attention(backend, q, k, v, **options, plans=plans)


@pytest.mark.parametrize("keys", [720, 721, 722, 727], ids="keys{}".format)
@pytest.mark.parametrize("dtype", ["bool", "bf16", "f32"])
def test_a_plain_mask_is_aligned_and_scanned(backend, dtype, keys):
    q, k, v = normals(BF16, (2, 333, 4, 64), *[(2, keys, 2, 64)] * 2)
    admitted = np.arange(keys) <= np.arange(keys - 333, keys)[:, None]
    admitted = admitted & (np.arange(keys) >= np.array([0, 270])[:, None, None, None])
    mask = admitted if dtype == "bool" else np.where(admitted, 0, -np.inf).astype(DTYPES[dtype])
    check_attention(backend, q, k, v, mask=mask, **FEW_UNITS)
    assert "mask scanned" in chosen(backend).variant
    assert backend.last_plan.report.copies == ["mask"] * (keys != 720)


@pytest.mark.parametrize("shape", [(720,), (333, 1), (2, 1, 1, 719), (4, 1, 720)], ids=str)
def test_a_scanned_mask_broadcasts(backend, shape):
    keys = 719 if 719 in shape else 720
    q, k, v = normals(BF16, (2, 333, 4, 64), *[(2, keys, 2, 64)] * 2)
    mask = normal(np.random.default_rng(0), shape) > -0.5
    mask.reshape(-1)[64:300] = False
    mask.reshape(-1)[400:600] = True
    check_attention(backend, q, k, v, mask=mask, **FEW_UNITS)
    assert "mask scanned" in chosen(backend).variant


@pytest.mark.parametrize("head_dim", [128, 80, 256], ids="d{}".format)
def test_a_carried_fp8_sum_follows_the_maximum(backend, head_dim):
    """Keys run from the last to the first, so these scores rise after each carry."""
    q, k, v = normals(F32, (1, 400, 2, head_dim), *[(1, 9000, 1, head_dim)] * 2)
    q[..., 0], k[..., 0] = 4, np.linspace(2, -2, 9000)[:, None] * head_dim**0.5
    q[:, ::3, :, 0] = 0
    q, k, v = (x.astype(FP8) for x in (q, k, v + 0.5))
    check_attention(backend, q, k, v, **FEW_UNITS)
    check_attention(backend, q, k, v, **FEW_UNITS, out_dtype=F32)


@pytest.mark.parametrize(("tokens", "head_dim"), [(16, 64), (77, 64), (32, 128)])
def test_blocks_that_share_an_sm_each_run_many_jobs(backend, tokens, head_dim):
    q, k, v = normals(BF16, *[(40, tokens, 3, head_dim)] * 3)
    options = {"causal": True, "compute_units": 2}
    candidates = backend.explain(q, k, v, **options).candidates
    (index,) = (i for i, one in enumerate(candidates) if "blocks on each SM" in one.variant)
    check_attention(backend, q, k, v, **options, candidate=index)
