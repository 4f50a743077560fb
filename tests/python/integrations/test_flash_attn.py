"""Against FlashAttention-2's documented meaning, written out in float64."""

import itertools

import pytest
import torch
from torch.testing import assert_close

from foveal.integrations import flash_attn as fa

OPTIONS = [
    {},
    {"causal": True, "softmax_scale": 0.2, "softcap": 1.5},
    {"window_size": (2, 1), "alibi_slopes": [0.5, 0.25, 0.1, 0.0]},
    {"window_size": (-1, 2)},
    {"window_size": (3, 3), "causal": True},
]


@pytest.fixture(params=OPTIONS, ids="+".join)
def options(request, device):
    return {n: torch.tensor(x) if isinstance(x, list) else x for n, x in request.param.items()}


def expected(
    q, k, v, causal=False, softmax_scale=8**-0.5, softcap=0, window_size=(-1, -1), alibi_slopes=None
):
    """One sequence, [seq, heads, dim]: (out, lse)."""
    k, v = (x.double().repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = softmax_scale * torch.einsum("qhd,khd->hqk", q.double(), k)
    if softcap:
        scores = softcap * (scores / softcap).tanh()
    ahead = torch.arange(len(k)) - torch.arange(len(q))[:, None] - (len(k) - len(q))
    if alibi_slopes is not None:
        scores -= alibi_slopes[:, None, None] * ahead.abs()
    left, right = (side if side >= 0 else 99 for side in window_size)
    scores[:, (ahead < -left) | (ahead > (0 if causal else right))] = -torch.inf
    out = torch.einsum("hqk,khd->qhd", scores.softmax(-1).nan_to_num(), v)
    return out.float(), scores.logsumexp(-1).float()


def test_batches(options):
    qkv, kv = torch.randn(2, 7, 3, 4, 8), torch.randn(2, 5, 2, 2, 8)
    q, options_with_lse = qkv[:, :, 0], options | {"return_attn_probs": True}
    out, lse, _ = fa.flash_attn_func(q, *kv.unbind(2), **options_with_lse)
    assert_close(fa.flash_attn_kvpacked_func(q, kv, **options), out)
    packed = fa.flash_attn_qkvpacked_func(qkv, **options)
    for row in range(2):
        assert_close((out[row], lse[row]), expected(q[row], *kv[row].unbind(1), **options))
        assert_close(packed[row], expected(*qkv[row].unbind(1), **options)[0])


def test_varlen(options):
    q_lens, kv_lens = [4, 0, 3], [6, 2, 2]
    cu_q, cu_k = (torch.tensor([0, *itertools.accumulate(n)]).int() for n in (q_lens, kv_lens))
    qkv, kv = torch.randn(7, 3, 4, 8), torch.randn(10, 2, 2, 8)
    q, bounds = qkv[:, 0], (cu_q, cu_k, 4, 6)
    out, lse, _ = fa.flash_attn_varlen_func(
        q, *kv.unbind(1), *bounds, return_attn_probs=True, **options
    )
    pairs = zip(q.split(q_lens), kv.split(kv_lens), strict=True)
    outs, lses = zip(*(expected(x, *y.unbind(1), **options) for x, y in pairs), strict=True)
    assert_close((out, lse), (torch.cat(outs), torch.cat(lses, 1)))
    assert_close(fa.flash_attn_varlen_kvpacked_func(q, kv, *bounds, **options), out)

    pools, table = kv.view(5, 2, 2, 2, 8).unbind(2), torch.tensor([[0, 1, 2], [3, 0, 0], [4, 0, 0]])
    assert_close(fa.flash_attn_varlen_func(q, *pools, *bounds, block_table=table, **options), out)
    assert_close(
        fa.flash_attn_varlen_qkvpacked_func(qkv, cu_q, 4, **options),
        torch.cat([expected(*x.unbind(1), **options)[0] for x in qkv.split(q_lens)]),
    )


def rotated(x, angles, interleaved):
    """Turns the first four channels."""
    first, second = ([0, 2], [1, 3]) if interleaved else ([0, 1], [2, 3])
    turned = torch.complex(x[..., first], x[..., second]) * torch.exp(1j * angles[:, None])
    x = x.clone()
    x[..., first], x[..., second] = turned.real, turned.imag
    return x


@pytest.mark.parametrize("interleaved", [None, False, True])
@pytest.mark.parametrize("kind", ["contiguous", "leftpad", "indexed", "paged"])
def test_kvcache(kind, interleaved, options):
    q, k, v = torch.randn(2, 3, 4, 8), torch.randn(2, 3, 2, 8), torch.randn(2, 3, 2, 8)
    lengths, starts = [3, 9], [2, 1] if kind == "leftpad" else [0, 0]
    rows = {"indexed": [[2], [0]], "paged": [[5, 0, 3], [1, 6, 2]]}.get(kind, [[0], [1]])
    pool = {"indexed": (3, 12), "paged": (7, 4)}.get(kind, (2, 12))
    caches, table, angles = (
        torch.randn(2, *pool, 2, 8),
        torch.tensor(rows).int(),
        torch.randn(12, 2),
    )
    where = {
        "leftpad": {"cache_leftpad": torch.tensor(starts).int()},
        "indexed": {"cache_batch_idx": table[:, 0]},
        "paged": {"block_table": table},
    }.get(kind, {}) | {"cache_seqlens": torch.tensor(lengths).int()}
    if interleaved is not None:
        where |= {"rotary_cos": angles.cos(), "rotary_sin": angles.sin()}
        where["rotary_interleaved"] = interleaved
    after = caches.clone()
    out, lse = fa.flash_attn_with_kvcache(
        q, *caches, k, v, return_softmax_lse=True, **where, **options
    )

    for row, (start, length) in enumerate(zip(starts, lengths, strict=True)):
        queries, keys, new = q[row], k[row], slice(length, length + 3)
        if interleaved is not None:
            keys = rotated(keys, angles[new], interleaved)
            queries = rotated(queries, angles[new] if options else angles[[length]], interleaved)
        held = after[:, rows[row]].flatten(1, 2)
        held[:, new] = torch.stack([keys, v[row]])
        after[:, rows[row]] = held.unflatten(1, (-1, pool[1]))
        assert_close((out[row], lse[row]), expected(queries, *held[:, start : new.stop], **options))
    assert_close(caches, after)


@pytest.mark.parametrize("splits", [0, 1, 3, 200])
@pytest.mark.parametrize("length", [None, 5])
def test_kvcache_without_new_keys(length, splits, device):
    q, k, v = torch.randn(1, 1, 4, 8), torch.randn(1, 9, 2, 8), torch.randn(1, 9, 2, 8)
    out = fa.flash_attn_with_kvcache(q, k, v, cache_seqlens=length, num_splits=splits)
    assert_close(out[0], expected(q[0], k[0, :length], v[0, :length])[0])


@pytest.mark.parametrize("softcap", [-1.0, float("nan")])
def test_only_a_positive_softcap_caps(softcap):
    q, k = 3 * torch.randn(2, 1, 5, 2, 8)
    assert_close(fa.flash_attn_func(q, k, k, softcap=softcap)[0], expected(q[0], k[0], k[0])[0])
    assert_close(fa.flash_attn_with_kvcache(q, k, k, softcap=softcap), fa.flash_attn_func(q, k, k))


@pytest.mark.parametrize("paged", [False, True])
@pytest.mark.parametrize("window", [(12, -1), (-1, 12), (12, 40), (11, -1)], ids=str)
def test_a_window_as_long_as_the_cache_is_none(window, paged):
    q, k, angles = torch.randn(1, 3, 2, 8), torch.randn(1, 3, 2, 8), torch.randn(12, 2)
    caches = torch.randn(2, *((3, 4) if paged else (1, 12)), 2, 8)
    where = {"block_table": torch.arange(3)[None]} if paged else {}
    where |= {"rotary_cos": angles.cos(), "rotary_sin": angles.sin(), "cache_seqlens": 5}
    out = fa.flash_attn_with_kvcache(q, *caches, k, k, window_size=window, **where)
    queries = rotated(q[0], angles[5:8] if 11 in window else angles[[5]], True)
    assert_close(out[0], expected(queries, *caches.flatten(1, 2)[:, :8])[0])


def test_a_right_side_as_long_as_the_keys_is_open():
    q, k = torch.randn(1, 9, 2, 8), torch.randn(1, 3, 2, 8)
    whole = expected(q[0], k[0], k[0])[0]
    bounds = torch.tensor([0, 9]), torch.tensor([0, 3]), 9, 3
    assert_close(fa.flash_attn_func(q, k, k, window_size=(-1, 3))[0], whole)
    assert_close(fa.flash_attn_with_kvcache(q, k, k, window_size=(-1, 3))[0], whole)
    assert_close(fa.flash_attn_varlen_func(q[0], k[0], k[0], *bounds, window_size=(-1, 3)), whole)


def test_a_cache_made_for_a_larger_batch(device):
    q, caches = torch.randn(2, 1, 2, 8), torch.randn(2, 3, 6, 2, 8)
    after = caches.clone()
    after[:, :2, 4:5] = q
    out = fa.flash_attn_with_kvcache(q, *caches, q, q, cache_seqlens=4)
    assert torch.equal(caches, after)
    for row in range(2):
        assert_close(out[row], expected(q[row], *after[:, row, :5])[0])


@pytest.mark.full
def test_kvcache_compiled_whole():
    q, caches = torch.randn(2, 1, 2, 8), torch.randn(2, 2, 6, 2, 8)
    tables = {"rotary_cos": torch.rand(6, 4), "rotary_sin": torch.rand(6, 4)}
    compiled = torch.compile(fa.flash_attn_with_kvcache, fullgraph=True, backend="aot_eager")
    ours, theirs = ([cache.clone() for cache in caches] for _ in range(2))
    assert_close(
        compiled(q, *ours, q, q, cache_seqlens=3, **tables),
        fa.flash_attn_with_kvcache(q, *theirs, q, q, cache_seqlens=3, **tables),
    )
    assert_close(ours, theirs)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"cache_seqlens": 5}, "cache_seqlens puts new keys at 5 to 6; expected 0 to 5"),
        ({"cache_seqlens": None}, "all needed"),
        ({"cache_seqlens": [1, 1]}, "cache_seqlens is .*; expected an int or a tensor"),
        ({"window_size": 4}, "window_size is 4"),
        ({"v": None}, "all needed"),
        ({"k": None, "v": None, "rotary_cos": torch.ones(6, 4)}, "need new keys"),
        ({"rotary_cos": torch.ones(6, 4)}, "sin"),
        ({"cache_batch_idx": torch.tensor([0, 2])}, "row or block"),
        ({"block_table": torch.tensor([[-1, 0], [-1, 1]]), "cache_seqlens": 6}, "page_table|block"),
        ({"cache_leftpad": torch.tensor([0, 4])}, "cache_leftpad"),
        ({"softmax_scale": float("nan")}, "scale"),
    ],
)
def test_a_bad_append_writes_nothing(arguments, message):
    q, caches = torch.ones(2, 2, 2, 8), torch.zeros(2, 2, 6, 2, 8)
    with pytest.raises((ValueError, TypeError), match=message):
        fa.flash_attn_with_kvcache(q, *caches, **{"k": q, "v": q, "cache_seqlens": 1} | arguments)
    assert not caches.any()


def test_refusals():
    q = torch.ones(1, 2, 2, 8)
    with pytest.raises(ValueError, match="dropout_p"):
        fa.flash_attn_func(q, q, q, 0.1, return_attn_probs=True)
    with pytest.raises(ValueError, match=r"qkv has shape \(1, 2, 2, 8\)"):
        fa.flash_attn_qkvpacked_func(q)
