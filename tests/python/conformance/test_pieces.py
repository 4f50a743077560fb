"""Heads that come in pieces: q_rope, k_rope, and scales for each block of channels."""

import numpy as np
import pytest

import foveal
from support.arrays import BF16, F32, FP8, normals
from support.checks import SCHEDULES, check_attention

pytestmark = pytest.mark.backends("cpu", "hopper")
PAGE = 16


def servers_cache(pages):
    """vLLM's fp8_ds_mla: 512 of e4m3, four float32 scales, and 64 bfloat16 rotary channels."""
    pool = np.zeros((pages, PAGE, 1, 656), np.uint8)
    return pool[..., :512].view(FP8), pool[..., 512:528].view(F32), pool[..., 528:].view(BF16)


def filled_cache(pages):
    """Its blocks differ in size, so that a wrong scale shows."""
    latent, scales, rope = servers_cache(pages)
    blocks, rotary = normals(F32, (pages * PAGE, 4, 128), (pages * PAGE, 1, 64))
    blocks *= np.array([1, 0.1, 2, 0.5], F32)[:, None]
    slots = np.arange(pages * PAGE)
    pool = latent.reshape(pages, PAGE, 4, 128)
    foveal.append(blocks, None, pool, None, slots, k_scale=scales[:, :, 0])
    foveal.append(rotary.astype(BF16), None, rope, None, slots)
    stored = pool.astype(F32) * scales[:, :, 0, :, None]
    np.testing.assert_allclose(stored.reshape(blocks.shape), blocks, rtol=0.07, atol=1e-3)
    return latent, scales, rope


def paged(queries):
    table = np.random.default_rng(0).permutation(60).reshape(3, 20)
    return {"page_table": table, "kv_lens": np.array([320, queries, 77]), "causal": True}


@pytest.mark.parametrize("apart", ["q", "k", "qk"])
@pytest.mark.parametrize(("heads", "queries"), [(16, 1), (128, 2), (8, 40)])
def test_rotary_channels_in_arrays_of_their_own(backend, heads, queries, apart):
    whole = dict(
        zip("qk", normals(BF16, (3, queries, heads, 576), (60, PAGE, 1, 576)), strict=True)
    )
    q, k = (x[..., :512].copy() if name in apart else x for name, x in whole.items())
    ropes = {f"{name}_rope": whole[name][..., 512:].copy() for name in apart}
    check_attention(backend, q, k, k[..., :512], **ropes, **paged(queries), plans=SCHEDULES)


@pytest.mark.parametrize("listed", [False, True])
@pytest.mark.parametrize(("heads", "queries"), [(16, 1), (128, 2)])
def test_a_servers_e4m3_cache(backend, heads, queries, listed):
    latent, scales, rope = filled_cache(60)
    q, q_rope = normals(BF16, (3, queries, heads, 512), (3, queries, heads, 64), seed=1)
    options = paged(queries) | {"k_scale": scales, "v_scale": scales, "q_rope": q_rope}
    if listed:
        lists = np.random.default_rng(1).integers(-1, options["kv_lens"], (150, queries, 3))
        options["key_indices"] = lists.T.copy()
    check_attention(backend, q, latent, latent, k_rope=rope, **options, plans=SCHEDULES)


def test_values_with_scales_of_their_own(backend):
    latent, scales, _ = filled_cache(60)
    (q,) = normals(BF16, (3, 2, 16, 512))
    options = {"k_scale": scales, "v_scale": scales[..., ::-1].copy(), **paged(2)}
    check_attention(backend, q, latent, latent[::-1].copy(), **options, plans=SCHEDULES)


@pytest.mark.backends("cpu")
@pytest.mark.parametrize("queries", [1, 70])
@pytest.mark.parametrize(("size", "rope"), [(5, 3), (130, 17), (24, 0)])
def test_any_sizes_and_strides(backend, size, rope, queries):
    q, k = normals(F32, (2, 4, queries, size + rope), (2, 2, size + rope, 90))
    k = k.transpose(0, 1, 3, 2)
    scales = np.random.default_rng(0).uniform(0.5, 2, (2, 1, 90, -(-size // 128))).astype(F32)
    options = {"q_rope": q[..., size:], "k_rope": k[..., size:], "layout": "bhsd", "causal": True}
    check_attention(backend, q[..., :size], k[..., :size], k, **options)
    stored = k[..., :size].astype(FP8)
    check_attention(backend, q[..., :size], stored, stored, k_scale=scales, **options)


@pytest.mark.backends("cpu")
@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        ({"q_rope": np.zeros((1, 3, 2, 4), F32)}, "k has head size 8; expected q's, 12"),
        ({"k_rope": np.zeros((1, 3, 2, 4), F32)}, "k has head size 12 with k_rope"),
        ({"q_rope": np.zeros((1, 4, 2, 4), F32)}, "q_rope has shape"),
        ({"q_rope": np.zeros((1, 3, 2, 4), BF16)}, "q_rope has dtype"),
        ({"k_scale": np.ones((1, 3, 2, 2), F32)}, "k_scale has shape .* blocks of 128"),
    ],
)
def test_pieces_that_do_not_fit(backend, wrong, words):
    q = np.zeros((1, 3, 2, 8), F32)
    with pytest.raises((ValueError, TypeError), match=words):
        foveal.attention(q, q.astype(FP8), q.astype(FP8), **wrong)


@pytest.mark.backends("cpu")
def test_what_does_not_take_pieces_says_so(backend):
    (x,) = normals(BF16, (1, 3, 2, 8))
    ropes = {"q_rope": x, "k_rope": x}
    with pytest.raises(ValueError, match="do not take q_rope"):
        foveal.explain_attention(x, x, x, **ropes, device="a100")
    out, lse = foveal.attention(x, x, x, **ropes, return_lse=True)
    with pytest.raises(ValueError, match="no backward pass with q_rope"):
        foveal.attention_backward(out, x, x, x, out, lse, **ropes)
