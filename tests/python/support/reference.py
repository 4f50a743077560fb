"""Unfused float64 attention and matmul, written from docs/semantics.md, and the error bounds."""

import math
from types import SimpleNamespace

import numpy as np

# The most that the norm of the error may be, over the norm of the result.
TOLERANCE = {"float32": 1e-5, "float16": 1e-3, "bfloat16": 5e-3, "float8_e4m3fn": 5e-2}
LSE_TOLERANCE = {"float32": 1e-4, "float16": 5e-3, "bfloat16": 1e-2, "float8_e4m3fn": 1e-1}
FEW_ELEMENTS = 16


def _true_values(array, scale, layout, rope=None):
    """As float64 [batch, seq, heads, dim], with a batch of one for packed tokens."""
    values = array.astype(np.float64)
    if np.ndim(scale) == array.ndim:
        values = (
            values
            * np.repeat(scale.astype(np.float64), 128, -1)[
                ..., : array.shape[-1] if scale.shape[-1] > 1 else 1
            ]
        )
    elif scale is not None:
        values = values * np.asarray(scale, np.float64)[..., None]
    if rope is not None:
        values = np.concatenate([values, rope.astype(np.float64)], -1)
    if values.ndim == 3:
        return values[None]
    return values if layout == "bshd" else values.transpose(0, 2, 1, 3)


def _split_mix(x):
    x = x + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ x >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ x >> 27) * np.uint64(0x94D049BB133111EB)
    return x ^ x >> 31


def dropout_factors(dropout, seed, batch, heads, queries, keys):
    """[heads, queries, len(keys)]. Stored seeds rely on this pattern."""
    row = _split_mix(np.asarray(seed, np.int64).reshape(1, 1, 1).view(np.uint64))
    row = _split_mix(row ^ (np.arange(heads, dtype=np.uint64)[:, None, None] | batch << 32))
    row = _split_mix(row ^ np.arange(queries, dtype=np.uint64)[:, None])
    key = np.asarray(keys).astype(np.uint32)
    key = (key ^ key >> 16) * 0x7FEB352D
    key = (key ^ key >> 15) * 0x846CA68B
    draw = (key ^ key >> 16 ^ row.astype(np.uint32)) * 0x7FEB352D
    draw = (draw ^ draw >> 15 ^ (row >> 32).astype(np.uint32)) * 0x846CA68B
    return (draw >= int(dropout * 2**32)) / (1 - dropout)


def _softmax_times(scores, values, sink, kept):
    """scores [heads, q, k], values [heads, k, dim], sink [heads, 1, 1] -> out, lse, weights."""
    top = np.maximum(scores.max(-1, keepdims=True, initial=-np.inf), sink)
    top = np.where(np.isneginf(top), 0, top)
    weights = np.exp(scores - top)
    total = weights.sum(-1, keepdims=True) + np.exp(sink - top)
    weights /= np.where(total == 0, 1, total)
    return weights * kept @ values, (top + np.log(total))[..., 0], weights


@np.errstate(divide="ignore", invalid="ignore")
def attention(
    q, k, v, *, layout="bshd", scale=None, causal=False, window=None, q_offset=None, softcap=None,
    mask=None, alibi=None, sinks=None, cu_seqlens_q=None, cu_seqlens_k=None, kv_lens=None,
    kv_starts=None, page_table=None, beam_table=None, q_scale=None, k_scale=None, v_scale=None,
    chunk=None, draft_mask=None, key_indices=None, dropout=0.0, seed=None,
    score_mod=None, mask_mod=None, q_rope=None, k_rope=None, observe=lambda sequence: None,
):  # fmt: skip
    """(out, lse). A key whose table entry is bad is left out; unowned packed tokens get NaN.

    `observe` is shown what each sequence's gradients need.
    """
    mask = getattr(mask, "mask", mask)  # A prepared one means the same.
    q = _true_values(q, q_scale, layout, q_rope)
    k, v = _true_values(k, k_scale, layout, k_rope), _true_values(v, v_scale, layout)
    heads, head_dim = q.shape[2:]
    batch = len(q) if cu_seqlens_q is None else len(cu_seqlens_q) - 1
    scale = head_dim**-0.5 if scale is None else scale
    left, right = window or (None, None)
    kv_head = np.arange(heads) // (heads // k.shape[2])
    out = np.full((*q.shape[:3], v.shape[3]), np.nan)
    lse = np.full((len(q), heads, q.shape[1]), np.nan)

    def per_head(values, b):
        return np.broadcast_to(values, (batch, heads))[b].astype(np.float64)[:, None, None]

    for b in range(batch):
        row, queries = b, slice(None)
        if cu_seqlens_q is not None:
            row, queries = 0, slice(*cu_seqlens_q[b : b + 2])
        own_q = q[row, queries].transpose(1, 0, 2)

        # Where each key that the sequence could have is stored, and which of them are valid.
        slots = np.arange(k.shape[1])
        rows = np.full(len(slots), b)
        if cu_seqlens_k is not None:
            slots = np.arange(*cu_seqlens_k[b : b + 2])
            rows = np.zeros_like(slots)
        elif page_table is not None:
            rows, slots = np.repeat(page_table[b], k.shape[1]), np.tile(slots, page_table.shape[1])
        elif beam_table is not None:
            rows = beam_table[b, : len(slots)]
        start = 0 if kv_starts is None else int(kv_starts[b])
        stored = np.arange(len(rows))[start:][: None if kv_lens is None else int(kv_lens[b])]

        offset = 0 if causal == "top_left" else len(stored) - own_q.shape[1]
        if q_offset is not None:
            offset = int(np.broadcast_to(q_offset, batch)[b])
        stored = stored[(rows[stored] >= 0) & (rows[stored] < len(k))]
        distance = (stored - start) - (np.arange(own_q.shape[1])[:, None] + offset)
        own_k, own_v = (x[rows[stored], slots[stored]].transpose(1, 0, 2)[kv_head] for x in (k, v))

        if key_indices is not None:
            lists = key_indices[queries] if cu_seqlens_q is not None else key_indices[b]
            counts = (lists[:, :, None] == stored).sum(1)
            own_k, own_v = (np.where(counts.any(0)[:, None], x, 0) for x in (own_k, own_v))

        scores = scale * (own_q @ own_k.transpose(0, 2, 1))
        if softcap is not None:
            scores = softcap * np.tanh(scores / softcap)
        slopes = scale * (1 if softcap is None else 1 - (scores / softcap) ** 2)
        if alibi is not None:
            scores -= per_head(alibi, b) * np.abs(distance)
        admitted = distance <= (0 if causal else np.inf)
        admitted &= distance >= (-np.inf if left is None else -left)
        admitted &= distance <= (np.inf if right is None else right)
        if chunk is not None:
            admitted &= (stored - start) // chunk == (stored - start - distance) // chunk
        if draft_mask is not None:
            count = own_q.shape[1]
            packed = cu_seqlens_q is not None
            drafts = (
                draft_mask[queries]
                if packed
                else np.broadcast_to(draft_mask, (batch, count, count))[b]
            )
            drafted = min(count, len(stored))
            admitted[:, len(stored) - drafted :] &= drafts[:, count - drafted : count]
        if mask is not None:
            keys = max(len(rows), *mask.shape[-1:], 0)
            own_mask = np.broadcast_to(mask, (batch, heads, q.shape[1], keys))[b][..., stored]
            if mask.dtype == bool:
                admitted = admitted & own_mask
            else:
                scores += own_mask.astype(np.float64)
        if key_indices is not None:
            admitted = admitted & (counts > 0)
            scores += np.log(counts)
        place = np.int64(b), *np.ix_(np.arange(heads), np.arange(own_q.shape[1]), stored - start)
        if mask_mod is not None:
            admitted = admitted & mask_mod(*place)
        mod_slopes = 1
        if score_mod is not None:
            admitted = admitted & ~np.isneginf(scores)
            below, scores, above = (
                np.broadcast_to(score_mod(scores + step, *place), scores.shape)
                for step in (-1e-7, 0, 1e-7)
            )
            mod_slopes = np.where(admitted & np.isfinite(scores), (above - below) / 2e-7, 0)
        sink = -np.inf if sinks is None else per_head(sinks, b)
        kept = dropout_factors(dropout, seed, b, *own_q.shape[:2], stored - start) if dropout else 1
        own_out, lse[row, :, queries], weights = _softmax_times(
            np.where(admitted, scores, -np.inf), own_v, sink, kept
        )
        out[row, queries] = own_out.transpose(1, 0, 2)
        observe(
            SimpleNamespace(
                batch=b, queries=(row, queries), keys=(rows[stored], slots[stored]), columns=stored,
                q=own_q, k=own_k, v=own_v, weights=weights, slopes=slopes, kept=kept,
                mod_slopes=mod_slopes,
            )
        )  # fmt: skip

    if cu_seqlens_q is not None:
        return out[0], lse[0]
    return (out if layout == "bshd" else out.transpose(0, 2, 1, 3)), lse


def _scaled(array, scale):
    scale = np.asarray(1 if scale is None else scale).astype(np.float64)
    for axis, size in enumerate(scale.shape):
        if size not in (1, array.shape[axis]):
            scale = scale.take(np.arange(array.shape[axis]) // 128, axis)
    return array.astype(np.float64) * scale


def _sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


_ACTIVATIONS = {
    None: lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: x * np.vectorize(math.erfc, [float])(-x / 2**0.5) / 2,
    "gelu_tanh": lambda x: x * _sigmoid(2 * (2 / np.pi) ** 0.5 * (x + 0.044715 * x**3)),
    "silu": lambda x: x * _sigmoid(x),
    "swiglu": lambda x: _ACTIVATIONS["silu"](np.split(x, 2, -1)[0]) * np.split(x, 2, -1)[1],
}


@np.errstate(invalid="ignore")
def matmul(
    a, b, *, alpha=1.0, c=None, beta=0.0, bias=None, a_scale=None, b_scale=None, activation=None
):
    out = alpha * (_scaled(a, a_scale) @ _scaled(b, b_scale))
    if beta != 0:
        out = out + beta * c.astype(np.float64)
    return _ACTIVATIONS[activation](out if bias is None else out + bias.astype(np.float64))


def grouped_matmul(a, b, offsets, *, a_scale=None, b_scale=None, bias=None, **options):
    """Rows of no group are NaN."""
    a, b = _scaled(a, a_scale), _scaled(b, b_scale)
    out = np.full(
        (len(a), b.shape[-1] // (2 if options.get("activation") == "swiglu" else 1)), np.nan
    )
    for group, rows in enumerate(map(slice, offsets[:-1], offsets[1:])):
        out[rows] = matmul(a[rows], b[group], bias=None if bias is None else bias[group], **options)
    return out


def _places(wrong):
    """How many entries are set, and which indices they take on each axis."""
    axes = [np.unique(index) for index in np.nonzero(np.atleast_1d(wrong))]
    spans = ", ".join(f"{len(axis)} of {axis[0]}..{axis[-1]}" for axis in axes)
    return f"{np.sum(wrong)} of {wrong.shape}, at [{spans}]"


def assert_close(actual, expected, dtype, context=""):
    """Within the bound for inputs of `dtype`, as a whole and, more loosely, in every row."""
    assert actual.shape == expected.shape, context
    actual = actual.astype(np.float64)
    unlike = np.isnan(actual) != np.isnan(expected)
    assert not unlike.any(), f"NaN is wrong in {_places(unlike)}\n{context}"
    error, expected = np.nan_to_num(actual - expected), np.nan_to_num(expected)
    if not expected.any():
        assert not error.any(), f"expected zeros in {_places(error != 0)}\n{context}"
        return

    tolerance = TOLERANCE[np.dtype(dtype).name]
    # A handful of sums may all cancel, which no relative bound survives.
    count = np.count_nonzero(expected)
    floor = 0.5 * count**0.5 if count < FEW_ELEMENTS else 0
    relative = np.linalg.norm(error) / max(np.linalg.norm(expected), floor)
    row_norms = np.linalg.norm(np.atleast_2d(expected), axis=-1)
    row_bounds = 5 * tolerance * (row_norms + np.sqrt(np.mean(row_norms**2)) + floor)
    bad_rows = np.linalg.norm(np.atleast_2d(error), axis=-1) > row_bounds
    rows = f"bad rows: {_places(bad_rows)}" if bad_rows.any() else "no row stands out"
    assert relative <= tolerance and not bad_rows.any(), (
        f"error {relative:.3g}, bound {tolerance}; {rows}\n{context}"
    )


def assert_attention_close(actual, expected, dtype, context=""):
    """Of (out, lse) pairs."""
    assert_close(actual[0], expected[0], dtype, context)
    tolerance = LSE_TOLERANCE[np.dtype(dtype).name]
    wrong = ~np.isclose(actual[1], expected[1], rtol=1e-5, atol=tolerance, equal_nan=True)
    assert not wrong.any(), (
        f"the LSE is wrong in {_places(wrong)}: {actual[1][wrong][:4]}, "
        f"not {expected[1][wrong][:4]}\n{context}"
    )


def assert_same_bits(actual, expected):
    bits = f"u{actual.itemsize}"
    np.testing.assert_array_equal(actual.view(bits), expected.view(bits))
