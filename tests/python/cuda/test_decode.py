"""The GPU decode kernel, forced, under each way that it can cut and merge its work."""

import numpy as np
import pytest

import foveal
from support.arrays import BF16, DTYPES, F16, F32, FP8, INT8, normal, normals, pick
from support.cases import CACHES, FEATURES, Variant, draw_call
from support.checks import SCHEDULES, check_attention

pytestmark = pytest.mark.backends("cuda")

TYPES = [("bf16", "bf16"), ("bf16", "fp8"), ("f16", "f16"), ("f16", "int8"), ("bf16", "int8")]
TYPES += [("bf16", "bf16"), ("f16", "fp8"), ("fp8", "fp8")]
HEAD_SIZES = [(d, d) for d in (128, 64, 256, 80, 16, 96, 512)] + [(192, 128), (48, 160)]


def decode_plans(backend, q, k, v, **options):
    """Each of the kernel's variants under each schedule; and all the work on two workers."""
    plans = []
    for forced in (*SCHEDULES, {"schedule": "stream_k", "compute_units": 2}):
        report = backend.explain(q, k, v, **options, **forced)
        builds = {c.variant: i for i, c in enumerate(report.candidates) if c.kernel == "decode"}
        assert builds, "the decode kernel refused the call"
        plans += [{**forced, "candidate": index} for index in builds.values()]
    return plans


def check_decode(backend, **call):
    return check_attention(backend, **call, plans=decode_plans(backend, **call))


def decode_variant(seed):
    rng = np.random.default_rng(seed)
    cache = CACHES[seed % len(CACHES)]
    dtype, kv_dtype = TYPES[seed % len(TYPES)]
    head_dim, v_dim = HEAD_SIZES[seed % len(HEAD_SIZES)]
    if dtype == kv_dtype != "fp8" and head_dim == 80:
        head_dim = v_dim = 72
    masks = ("boolmask", "addmask")
    features = [name for name in FEATURES if name not in masks and rng.random() < 0.3]
    if not cache.startswith("varlen") and rng.random() < 0.5:
        features.append(pick(rng, masks))
    storage = pick(rng, ("contiguous", "permuted", "padded", "fused"))
    return Variant(seed, "decode", dtype, kv_dtype, head_dim, v_dim, cache, storage, (*features,))


@pytest.mark.parametrize("variant", [decode_variant(seed) for seed in range(56)], ids=str)
def test_sweep(backend, variant):
    check_decode(backend, **draw_call(variant, 0))


@pytest.mark.parametrize("heads", [16, 128])
@pytest.mark.parametrize("kv_dtype", ["bf16", "fp8"])
def test_latent_attention(backend, kv_dtype, heads):
    q, pool = normals(BF16, (2, 2, heads, 576), (12, 64, 1, 576))
    pool = pool.astype(DTYPES[kv_dtype])
    table = np.random.default_rng(0).permutation(12).reshape(2, 6)
    lengths = np.array([384, 70])
    check_decode(
        backend, q=q, k=pool, v=pool[..., :512], page_table=table, kv_lens=lengths, causal=True
    )


@pytest.mark.parametrize(
    ("heads", "queries", "head_dim"), [(71, 1, 64), (8, 16, 128), (5, 9, 80), (12, 4, 256)]
)
@pytest.mark.parametrize("out_dtype", [F16, F32], ids=["f16", "f32"])
def test_tall_tiles(backend, heads, queries, head_dim, out_dtype):
    q, k, v = normals(F16, (3, queries, heads, head_dim), *[(3, 700, 1, head_dim)] * 2)
    lengths = np.array([700, 3, 333])
    check_decode(backend, q=q, k=k, v=v, kv_lens=lengths, causal=True, out_dtype=out_dtype)


@pytest.mark.parametrize("batch", [200, 600])
def test_many_short_sequences(backend, batch):
    """The lengths of the larger batch do not fit in shared memory."""
    q, k, v = normals(BF16, (batch, 1, 4, 64), *[(batch, 40, 2, 64)] * 2)
    lengths = np.random.default_rng(0).integers(0, 41, batch)
    check_decode(backend, q=q, k=k, v=v, kv_lens=lengths)


def test_a_tree_of_draft_tokens(backend):
    q, k, v = normals(BF16, (2, 16, 8, 128), *[(2, 500, 2, 128)] * 2)
    mask = np.ones((16, 500), bool)
    mask[:, -16:] = np.eye(16, dtype=bool)
    for node in range(1, 16):
        mask[node] |= mask[(node - 1) // 2]
    check_decode(backend, q=q, k=k, v=v, mask=mask)


@pytest.mark.parametrize(("heads", "head_dim"), [(4, 128), (24, 72)])
@pytest.mark.parametrize("splits", [5, 24, 41])
def test_parts_that_leave_clusters_and_batches_of_loads_unfilled(backend, splits, heads, head_dim):
    q, k, v = normals(BF16, (2, 1, heads, head_dim), *[(2, 5400, 1, head_dim)] * 2)
    for lengths in ([5400, 0], [1, 130], [1025, 1400], [513, 2100]):
        options = {"kv_lens": np.array(lengths), "schedule": "split_k", "splits": splits}
        candidates = backend.explain(q, k, v, **options).candidates
        plans = [{"candidate": i} for i, c in enumerate(candidates) if c.kernel == "decode"]
        assert plans
        check_attention(backend, q, k, v, **options, plans=plans)


@pytest.mark.parametrize("exponent", [-60, 60])
def test_bf16_queries_keep_their_range_beside_an_fp8_cache(backend, exponent):
    q, k, v = normals(F32, (2, 1, 8, 128), *[(2, 300, 2, 128)] * 2)
    q, scale = (q * 2.0**exponent).astype(BF16), np.asarray(2.0**-exponent, F32)
    check_decode(backend, q=q, k=k.astype(FP8), v=v.astype(FP8), k_scale=scale)


def test_token_scales_far_below_the_range_of_f16(backend):
    rng = np.random.default_rng(0)
    q = normal(rng, (2, 1, 8, 128), F16)
    k, v = (rng.integers(-128, 128, (2, 700, 2, 128)).astype(INT8) for _ in "kv")
    rising = np.geomspace(1e-12, 1e-9, 700, dtype=F32)[None, :, None]
    scales = {"k_scale": np.asarray(1 / 70, F32), "v_scale": rising.copy()}
    check_decode(backend, q=q, k=k, v=v, **scales, out_dtype=F32)


def test_a_launch_sees_what_the_one_before_it_wrote(backend, torch):
    """Launches overlap, and each of these takes the last one's result as its queries and a key."""
    torch.manual_seed(0)
    buffers = torch.randn(41, 4, 300, 4, 128, device="cuda").bfloat16()
    lengths = torch.tensor([300, 2, 130, 299], device="cuda")

    def chain(pause):
        caches = buffers.clone()
        for step in range(40):
            cache, options = caches[step], {"kv_lens": lengths} if step % 3 == 0 else {}
            out = caches[step + 1, :, :1]
            foveal.attention(cache[:, :1], cache, cache, scale=0.02, out=out, **options)
            pause()
        return caches

    expected = chain(torch.cuda.synchronize)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        actual = chain(lambda: None)
    graph.replay()
    assert torch.equal(actual, expected)


def test_a_launch_sees_the_lengths_that_the_one_before_it_wrote(backend, torch):
    """A product's second launch writes them, as floats: alpha has the bits of 300."""
    torch.manual_seed(0)
    q, cache = torch.randn(2, 6, 300, 4, 128, device="cuda").bfloat16()
    has_keys = torch.rand(20, 6, 1, device="cuda") < 0.5
    rows = (has_keys / 65536).expand(20, 6, 65536).bfloat16()
    ones = torch.ones(1, 65536, device="cuda").bfloat16().T
    lengths = torch.zeros(6, 1, device="cuda")

    def step(row):
        foveal.matmul(row, ones, alpha=300 * 2.0**-149, out=lengths, schedule="split_k", splits=64)
        return foveal.attention(q[:, :1], cache, cache, kv_lens=lengths.view(torch.int32)[:, 0])

    step(rows[0])
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        actual = torch.stack([step(row) for row in rows])
    graph.replay()
    expected = foveal.attention(q[:, :1], cache, cache) * has_keys[..., None, None]
    torch.testing.assert_close(actual, expected, atol=1e-2, rtol=1e-2)
