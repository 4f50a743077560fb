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


@pytest.mark.parametrize(
    ("dtype", "kv_dtype", "scales"),
    [("bf16", "bf16", None), ("bf16", "int8", "token"), ("f16", "fp8", "head")],
)
@pytest.mark.parametrize("cache", ["pages", "beams", "mixed"])
def test_a_long_call_copies_its_cache(backend, dtype, kv_dtype, scales, cache):
    """The workspace holds NaN wherever the copy leaves it."""
    rng, lengths = np.random.default_rng(0), np.array([700, 0, 437])
    q, k, v = normals(DTYPES[dtype], (3, 350, 16, 64), *[(2100, 1, 2, 64)] * 2)
    table = rng.permutation(2100).reshape(3, 700)
    table[2, 437:] = -1
    options = {"page_table": table, "kv_lens": lengths, "causal": True, "window": (150, None)}
    if cache == "beams":
        k, v = (x.reshape(3, 700, 2, 64) for x in (k, v))
        options["beam_table"] = options.pop("page_table") % 3
    if cache == "mixed":
        q, bounds = q.reshape(-1, 16, 64)[:701], np.array([0, 350, 700, 701])
        options |= {"cu_seqlens_q": bounds, "max_seqlen_q": 350}
    k, v = k.astype(DTYPES[kv_dtype]), v.astype(DTYPES[kv_dtype])
    for name in ("k_scale", "v_scale") if scales else ():
        options[name] = rng.uniform(0.5, 2, k.shape[:-1] if scales == "token" else 2).astype(F32)
    options["compute_units"] = 2
    plans = [{}] if cache == "mixed" else every_build(backend, q, k, v, **options)
    check_attention(backend, q, k, v, **options, plans=plans)
    assert "cache copied first" in chosen(backend).variant
    assert chosen(backend).kernel == ("mixed_attention" if cache == "mixed" else "hopper_attention")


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


@pytest.mark.parametrize(("head_dim", "v_dim"), [(40, 40), (72, 72), (24, 64), (100, 10)])
def test_padding_is_not_taken_from_stale_shared_memory(backend, head_dim, v_dim):
    """The first call leaves NaN all over shared memory, and so do the first sequence's jobs."""
    poison = np.full((1, 512, 140, 128), np.nan, BF16)
    backend.attention(poison, poison, poison)
    q, k, v = normals(BF16, *[(3, 300, 2, head_dim)] * 2, (3, 300, 2, v_dim))
    v[0] = np.nan
    out, _ = backend.attention(q, k, v, **FEW_UNITS)
    same_build = {**FEW_UNITS, "tile": chosen(backend).tile}
    expected, _ = check_attention(backend, q[1:], k[1:], v[1:], **same_build)
    assert np.array_equal(out[1:], expected)


@pytest.mark.parametrize("dtype", ["bf16", "f16"])
@pytest.mark.parametrize("first_keys", [-1e30, -200, -15, 200, -np.inf])
def test_a_base_guessed_from_a_few_keys_may_be_far_off(backend, dtype, first_keys):
    """The first 16 of every 64 keys are those that a first step samples."""
    q, k, v = normals(DTYPES[dtype], (1, 200, 2, 64), *[(1, 256, 2, 64)] * 2)
    mask = np.zeros((200, 256), F32)
    mask[::3, np.arange(256) % 64 < 16] = first_keys
    plans = [{**FEW_UNITS, "tile": tile} for tile in ((256, 64), (128, 128))]
    check_attention(backend, q, k, v, mask=np.stack([mask, mask]), plans=plans)


def merging_variant(seed):
    types = [("bf16", "bf16"), ("f16", "f16"), ("bf16", "int8")][seed % 3]
    sizes = [(24, 10), (40, 40), (64, 64), (128, 128), (256, 256), (80, 80), (96, 96)][seed]
    features = [("causal", "sinks"), ("alibi", "window"), ("softcap",)][seed % 3]
    return Variant(seed, "prefill", *types, *sizes, CACHES[seed], "contiguous", features)


@pytest.mark.parametrize("variant", [merging_variant(seed) for seed in range(7)], ids=str)
def test_many_parts_merge(backend, variant):
    split = {"schedule": "split_k", "splits": 11, "tile": (128, 32), "compute_units": 1000}
    for draw in range(4):
        check_attention(backend, **draw_call(variant, draw), **split)


def test_bits_do_not_depend_on_which_part_merges(backend):
    """One unit runs the parts in turn, so that the last merges. Many run them side by side."""
    q, k, v = normals(BF16, (1, 200, 2, 64), *[(1, 1500, 2, 64)] * 2)
    v[..., 0] = -0.0
    split = {"schedule": "split_k", "splits": 5, "tile": (128, 128), "out_dtype": F32}
    together, _ = check_attention(backend, q, k, v, **split)
    in_turn, _ = check_attention(backend, q, k, v, **split, compute_units=1)
    assert together.tobytes() == in_turn.tobytes()
