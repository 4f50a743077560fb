"""Under batch_invariant, a query's bits depend on nothing else in its call."""

import numpy as np
import pytest

from support.arrays import BF16, F16, F32, FP8, INT8, normals
from support.checks import check_attention
from support.reference import assert_same_bits

OPTIONS = {"causal": True, "batch_invariant": True}


@pytest.mark.parametrize("q_len", [70, 1], ids=["prefill", "decode"])
def test_a_sequence_alone_and_in_a_batch(backend, q_len):
    q, k, v = normals(BF16, (64, q_len, 4, 64), *[(1, 8192, 1, 64)] * 2)
    lengths = np.random.default_rng(0).integers(0, 900, 64).astype(np.int32)
    lengths[37] = 8192
    alone = check_attention(backend, q[37:38], k, v, kv_lens=lengths[37:38], **OPTIONS)
    k, v = (np.broadcast_to(array, (64, 8192, 1, 64)) for array in (k, v))
    among = backend.attention(q, k, v, kv_lens=lengths, **OPTIONS)
    assert_same_bits(among[0][37:38], alone[0])
    assert_same_bits(among[1][37:38], alone[1])


@pytest.mark.parametrize(
    ("dtype", "stored", "head_dim", "features"),
    [
        (BF16, BF16, 128, {}),
        (F16, F16, 64, {"window": (150, 0), "softcap": 20.0}),
        (F32, F32, 64, {"window": (77, 0), "sinks": np.ones(4, F32)}),
        (BF16, BF16, 256, {"alibi": np.full(4, 0.05, F32), "chunk": 200}),
        (BF16, FP8, 128, {"k_scale": np.array(0.5, F32)}),
        (F16, INT8, 64, {"k_scale": np.array(0.5, F32), "v_scale": np.array(0.3, F32)}),
    ],
    ids=["bf16", "f16-window", "f32-window", "d256-alibi-chunk", "fp8", "int8"],
)
def test_a_token_decoded_prefilled_and_packed(backend, dtype, stored, head_dim, features):
    if dtype == F32:
        dtype = stored = backend.wide
    (q,) = normals(dtype, (1, 528, 4, head_dim), seed=1)
    k, v = ((2 * x).astype(stored) for x in normals(F32, *[(1, 528, 2, head_dim)] * 2))
    options = OPTIONS | features
    out, lse = check_attention(backend, q, k, v, **options)

    pools = [x.reshape(33, 16, 2, head_dim) for x in (k, v)]
    spans = [(527, 528), (100, 301), (0, 1), (256, 257), (390, 393)]
    packed = backend.attention(
        np.concatenate([q[0, first:end] for first, end in spans]),
        *pools,
        cu_seqlens_q=np.cumsum([0, *(end - first for first, end in spans)]),
        kv_lens=np.array([end for _, end in spans]),
        page_table=np.broadcast_to(np.arange(33), (len(spans), 33)),
        **options,
    )
    tokens = np.concatenate([np.arange(*span) for span in spans])
    assert_same_bits(packed[0], out[0, tokens])
    assert_same_bits(packed[1], lse[0][:, tokens])
    for end in (528, 257, 130):
        alone, _ = backend.attention(q[:, end - 1 : end], k[:, :end], v[:, :end], **options)
        assert_same_bits(alone, out[:, end - 1 : end])


def test_short_sequences_in_a_roomy_cache_need_no_scratch(backend):
    q, pool = normals(BF16, (640, 1, 32, 128), (4, 16, 8, 128))
    table = np.broadcast_to(np.zeros(1, np.int32), (640, 8192))
    options = {"page_table": table, "kv_lens": np.ones(640, np.int32), **OPTIONS}
    assert backend.explain(q, pool, pool, **options).workspace_bytes < 16 << 20
