"""Hopper's kernel for heads of 512 and 576, forced, under each schedule."""

import numpy as np
import pytest

from support.arrays import BF16, F16, F32, normals, pick
from support.cases import CACHES, Variant, draw_call
from support.checks import SCHEDULES, check_attention

pytestmark = pytest.mark.backends("hopper")


def check_latent(backend, q, k, v, **options):
    """Alone and in pairs; and all the work on two or four blocks."""
    plans = []
    for forced in (*SCHEDULES, {"schedule": "stream_k", "compute_units": 4}):
        report = backend.explain(q, k, v, **options, **forced)
        builds = {c.tile: i for i, c in enumerate(report.candidates) if c.kernel == "hopper_latent"}
        assert builds, "the latent kernel refused the call"
        plans += [{**forced, "candidate": index} for index in builds.values()]
    check_attention(backend, q, k, v, **options, plans=plans)


@pytest.mark.parametrize("page", [64, 32, 16, 1])
@pytest.mark.parametrize(("heads", "queries"), [(16, 1), (128, 1), (128, 2), (20, 8), (96, 3)])
def test_decode_from_pages(backend, heads, queries, page):
    """No slot past a sequence's end may reach the result."""
    pages = 448 // page
    q, pool = normals(BF16, (5, queries, heads, 576), (5 * pages, page, 1, 576))
    table = np.random.default_rng(0).permutation(5 * pages).reshape(5, pages)
    lengths = np.array([448, 70, 0, 1, 352])
    for row, length in zip(table, lengths, strict=True):
        unused = np.arange(length, 448)
        pool[row[unused // page], unused % page] = np.nan
    check_latent(backend, q, pool, pool[..., :512], page_table=table, kv_lens=lengths, causal=True)


@pytest.mark.parametrize("head_dim", [512, 576])
@pytest.mark.parametrize("within", [True, False])
def test_prefill(backend, head_dim, within):
    q, k, v = normals(F16, (2, 150, 6, head_dim), (2, 333, 2, head_dim), (2, 333, 2, 512))
    check_latent(backend, q, k, k[..., :512] if within else v, causal=True)


def test_scores_that_keep_rising(backend):
    q, k = normals(F32, (2, 1, 128, 576), (2, 1500, 1, 576))
    k = (k * np.linspace(0.1, 30, 1500)[:, None, None]).astype(BF16)
    check_latent(
        backend, q.astype(BF16), k, k[..., :512], sinks=np.linspace(-5, 80, 128, dtype=F32)
    )


def test_many_parts(backend):
    q, k = normals(BF16, (2, 1, 16, 576), (2, 5400, 1, 576))
    check_latent(backend, q, k, k[..., :512], kv_lens=np.array([5400, 1100]))


@pytest.mark.parametrize("heads", [16, 128])
def test_listed_keys(backend, heads):
    q, k = normals(BF16, (2, 3, heads, 576), (2, 900, 1, 576))
    listed = np.random.default_rng(0).integers(-1, 450, (2, 3, 200))
    listed[0, 0], listed[1, 1, 30:], k[:, 450:] = -1, -1, np.nan
    check_latent(backend, q, k, k[..., :512], key_indices=listed)


def test_functions_chunks_and_drafts(backend):
    q, k = normals(BF16, (2, 5, 16, 576), (2, 300, 1, 576))
    drafts = np.random.default_rng(0).random((2, 5, 5)) < 0.6
    check_latent(backend, q, k, k[..., :512], draft_mask=drafts, chunk=170)
    check_latent(
        backend, q, k, k[..., :512],
        score_mod=lambda s, b, h, q, k: s * 0.5 + (k - q) * 0.01 * h,
        mask_mod=lambda b, h, q, k: (k + h) % 7 != b,
    )  # fmt: skip


def latent_variant(seed):
    rng = np.random.default_rng(seed)
    cache, dtype = CACHES[seed % len(CACHES)], ("bf16", "f16")[seed % 2]
    masks = ("boolmask", "addmask")
    features = [x for x in ("softcap", "alibi", "sinks") if rng.random() < 0.4]
    if not cache.startswith("varlen") and rng.random() < 0.4:
        features.append(pick(rng, masks))
    storage = pick(rng, ("contiguous", "permuted", "padded"))
    head_dim = pick(rng, (512, 576))
    return Variant(seed, "decode", dtype, dtype, head_dim, 512, cache, storage, (*features,))


@pytest.mark.parametrize("variant", [latent_variant(seed) for seed in range(14)], ids=str)
def test_sweep(backend, variant):
    call = draw_call(variant, 0)
    check_latent(backend, **{name: x for name, x in call.items() if not name.startswith("out")})
