"""A server's steps: mixed batches, speculative trees, shared prefixes and chunks."""

import numpy as np
import pytest

from support.arrays import BF16, F16, F32, FP8, normals
from support.cases import draw_call, variants
from support.checks import SCHEDULES, check_attention

PLANS = ({}, *SCHEDULES)


def paged_batch(
    q_lens, kv_lens, *, heads=8, head_dim=128, page_size=16, shared=0, dtype=BF16, stored=None
):
    """A packed call. Slots that no sequence has filled hold NaN, and unused entries -1."""
    rng = np.random.default_rng(0)
    columns = -(-max(kv_lens) // page_size) + 1
    table = rng.permutation(len(kv_lens) * columns).reshape(-1, columns).astype(np.int32)
    table[:, : shared // page_size] = table[0, : shared // page_size]
    filled = np.zeros((table.size, page_size), bool)
    for row, length in zip(table, kv_lens, strict=True):
        filled[np.repeat(row, page_size)[:length], np.arange(length) % page_size] = True
        row[-(-length // page_size) :] = -1
    q, pool = normals(
        dtype, (sum(q_lens), heads, head_dim), (table.size, page_size, 2, 2, head_dim)
    )
    pool = pool.astype(stored or dtype)
    pool[~filled] = np.nan
    return {
        "q": q,
        "k": pool[:, :, :, 0],
        "v": pool[:, :, :, 1],
        "causal": True,
        "cu_seqlens_q": np.cumsum([0, *q_lens], dtype=np.int32),
        "max_seqlen_q": max(q_lens),
        "kv_lens": np.array(kv_lens, np.int32),
        "page_table": table,
    }


def unpacked(call):
    batch = len(call["kv_lens"])
    call = {name: x for name, x in call.items() if name not in ("cu_seqlens_q", "max_seqlen_q")}
    return call | {"q": call["q"].reshape(batch, -1, *call["q"].shape[1:])}


# Mixed batches


@pytest.mark.parametrize(
    ("q_lens", "kv_lens"),
    [
        (
            [1] * 9 + [0, 3, 200, 1, 40],
            [900, 1, 17, 0, 64, 2000, 129, 5, 700, 50, 3, 1000, 128, 40],
        ),
        ([300, 5, 130], [300, 700, 64]),
        ([0, 0, 100], [5, 0, 800]),
        ([1] * 300 + [33], [40] * 300 + [90]),
        ([2, 1500], [3000, 1500]),
    ],
    ids=["usual", "no-decode", "only-padding", "many", "long-prompt"],
)
def test_a_mixed_batch(backend, q_lens, kv_lens):
    plans = ({}, {"compute_units": 2}, {"compute_units": 7})
    check_attention(backend, **paged_batch(q_lens, kv_lens), plans=plans)
    if backend.name == "hopper":
        assert "mixed" in backend.describe_last_plan()


def test_a_mixed_plan_with_no_prompt(backend):
    call = paged_batch([1, 2, 1], [300, 700, 64])
    (call["q"],) = normals(BF16, (80, 8, 128))
    check_attention(backend, **call | {"max_seqlen_q": 80})


@pytest.mark.parametrize(
    ("layer", "features"),
    [
        (
            {"heads": 2, "head_dim": 64, "dtype": F16},
            {"window": (100, 0), "sinks": np.ones(2, F32)},
        ),
        ({"heads": 64, "head_dim": 64}, {"softcap": 5.0, "chunk": 128}),
        ({"heads": 14, "head_dim": 256, "page_size": 1}, {"alibi": np.full(14, 0.01, F32)}),
        ({"stored": FP8}, {"k_scale": np.array(0.7, F32), "v_scale": np.array([1, 2], F32)}),
    ],
    ids=["window-sinks", "softcap-chunk", "alibi", "fp8"],
)
def test_a_mixed_batch_with_features(backend, layer, features):
    call = paged_batch([1, 1, 150, 2, 1], [700, 1, 400, 130, 64], **layer)
    check_attention(backend, **call, **features)


# Drafts


def tree(rng, nodes):
    """Each node admits itself and its ancestors."""
    mask = np.eye(nodes, dtype=bool)
    for node in range(1, nodes):
        mask[node] |= mask[rng.integers(node)]
    return mask


def test_a_draft_sees_the_context_and_its_ancestors(backend):
    q, k = np.zeros((1, 3, 1, 8), backend.wide), np.ones((1, 5, 1, 8), backend.wide)
    v = k * np.arange(5, dtype=k.dtype)[:, None, None]
    mask = np.array([[[1, 0, 0], [1, 1, 0], [1, 0, 1]]], bool)
    out, _ = backend.attention(q, k, v, draft_mask=mask)
    assert out[0, :, 0, 0].tolist() == pytest.approx([1, 1.5, 1.75], rel=1e-3)


@pytest.mark.parametrize("q_lens", [[4] * 4, [8, 1, 0, 5], [70] * 4, [1, 150, 3, 1]], ids=str)
def test_trees_in_a_paged_cache(backend, q_lens):
    rng = np.random.default_rng(0)
    call = paged_batch(q_lens, [700, 258, 3, 129])
    mask = rng.random((sum(q_lens), max(q_lens))) < 0.5
    for first, nodes in zip(call["cu_seqlens_q"], q_lens, strict=False):
        mask[first : first + nodes, :nodes] = tree(rng, nodes)
    check_attention(backend, **call, draft_mask=mask, plans=PLANS)
    if len(set(q_lens)) == 1:
        mask = rng.random((4, q_lens[0], q_lens[0])) < 0.5
        check_attention(
            backend, **unpacked(call) | {"causal": False}, draft_mask=mask.swapaxes(1, 2)
        )


# Shared prefixes


@pytest.mark.parametrize(
    ("q_len", "packed", "layer", "features"),
    [
        (1, False, {}, {}),
        (1, True, {"page_size": 1}, {"sinks": np.full(8, 6, F32), "softcap": 9.0}),
        (
            4,
            True,
            {"heads": 16},
            {"draft_mask": np.tile(tree(np.random.default_rng(0), 4), (64, 1))},
        ),
        (2, False, {"stored": FP8}, {"v_scale": np.array([3, 0.5], F32)}),
    ],
    ids=["plain", "sinks", "drafts", "fp8"],
)
def test_a_shared_prefix(backend, q_len, packed, layer, features):
    # Some sequences end within the prefix, or have queries in it.
    lengths = [4200, 4096, 4097, 0, 100, 4099] + [4100 + 13 * i for i in range(58)]
    call = paged_batch([q_len] * len(lengths), lengths, shared=4096, **layer)
    check_attention(backend, **(call if packed else unpacked(call)), **features, shared_prefix=4096)
    if backend.name == "hopper":
        assert "shared prefix" in backend.describe_last_plan()


def test_a_shared_prefix_that_the_first_sequence_lacks(backend):
    call = paged_batch([1] * 24, [4200] * 24, shared=4096)
    call["kv_lens"][0], call["page_table"][0] = 0, -1
    check_attention(backend, **call, shared_prefix=4100)


@pytest.mark.backends("cpu", "hopper")
def test_a_prefix_that_is_not_shared_is_an_error(backend):
    call = paged_batch([1] * 24, [4200] * 24, shared=2048)
    with pytest.raises((ValueError, AssertionError)) as caught:
        backend.attention(**call, shared_prefix=4096)
    # A GPU finds it only after it has written the result, which the harness objects to.
    assert "shared_prefix" in str(caught.value.__context__ or caught.value)


# Chunks


@pytest.mark.parametrize(
    ("q_len", "options", "expected"),
    [
        (8, {"causal": True}, [0, 0.5, 1, 3, 3.5, 4, 6, 6.5]),
        (8, {}, [1, 1, 1, 4, 4, 4, 6.5, 6.5]),
        (3, {"causal": True}, [4, 6, 6.5]),
        (3, {"q_offset": -1}, [0, 1, 1]),
        (2, {"kv_starts": np.array([1])}, [5, 7]),
    ],
)
def test_a_query_admits_its_own_chunk(backend, q_len, options, expected):
    q, k = np.zeros((1, q_len, 1, 8), backend.wide), np.ones((1, 8, 1, 8), backend.wide)
    v = k * np.arange(8, dtype=k.dtype)[:, None, None]
    out, _ = backend.attention(q, k, v, chunk=3, **options)
    assert out[0, :, 0, 0].tolist() == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("variant", list(variants(range(14))), ids=str)
def test_chunks_with_other_options(backend, variant):
    chunk = (1, 7, 64, 100, 128, 2**40)[variant.seed % 6]
    check_attention(backend, **draw_call(variant, 0), chunk=chunk, plans=PLANS)
