"""FlashAttention-2's functions, with its signatures and meaning.

Causal is bottom-right, a window side of -1 is open, and results are always deterministic. The LSE
of a row with no key is -inf, so that it can be merged.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import foveal
from foveal.integrations.torch import append, apply_rope, attention
from foveal.integrations.torch._hand_back import is_recorded

__all__ = [
    "flash_attn_func",
    "flash_attn_kvpacked_func",
    "flash_attn_qkvpacked_func",
    "flash_attn_varlen_func",
    "flash_attn_varlen_kvpacked_func",
    "flash_attn_varlen_qkvpacked_func",
    "flash_attn_with_kvcache",
]


def _options(
    scale: float | None, causal: bool, window: Sequence[int], softcap: float, alibi: Tensor | None
) -> dict[str, Any]:
    if not isinstance(window, Sequence) or len(window) != 2:
        raise TypeError(f"flash_attn: window_size is {window!r}; expected (left, right)")
    left, right = window
    return {
        "scale": scale,
        "causal": bool(causal),
        "window": (left if left >= 0 else None, right if right >= 0 else None),
        "softcap": softcap if softcap > 0 else None,
        "alibi": alibi,
    }


def _open_long_window(options: dict[str, Any], queries: int, keys: int) -> None:
    """A side that spans all the keys is open. That shows only on the right, with more queries."""
    left, right = options["window"]
    if right is not None and queries > keys and right >= keys:
        options["window"] = left, None


def _attend(
    q: Tensor, k: Tensor, v: Tensor, dropout_p: float, with_probs: bool, options: dict[str, Any]
) -> Any:
    if dropout_p:
        if with_probs:
            raise ValueError(
                "flash_attn: return_attn_probs cannot go with dropout_p: no weights are formed"
            )
        options["dropout"] = dropout_p
    if "max_seqlen_q" in options:
        _open_long_window(options, options["max_seqlen_q"], options["max_seqlen_k"])
    elif q.ndim == k.ndim == 4:
        _open_long_window(options, q.shape[1], k.shape[1])
    if not with_probs:
        return attention(q, k, v, **options)
    # Without dropout, FlashAttention returns no probabilities either.
    return *attention(q, k, v, return_lse=True, **options), q.new_empty(0)


def _unpack(name: str, packed: Tensor, parts: int) -> tuple[Tensor, ...]:
    if packed.ndim < 4 or packed.shape[-3] != parts:
        raise ValueError(
            f"flash_attn: {name} has shape {tuple(packed.shape)}; "
            f"expected [..., {parts}, heads, dim]"
        )
    return packed.unbind(-3)


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """q, k and v are [batch, seq, heads, dim]. `return_attn_probs` gives (out, lse, empty)."""
    options = _options(softmax_scale, causal, window_size, softcap, alibi_slopes)
    return _attend(q, k, v, dropout_p, return_attn_probs, options)


def flash_attn_qkvpacked_func(
    qkv: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """qkv is [batch, seq, 3, heads, dim]."""
    q, k, v = _unpack("qkv", qkv, 3)
    options = _options(softmax_scale, causal, window_size, softcap, alibi_slopes)
    return _attend(q, k, v, dropout_p, return_attn_probs, options)


def flash_attn_kvpacked_func(
    q: Tensor,
    kv: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """kv is [batch, seq, 2, kv_heads, dim]."""
    k, v = _unpack("kv", kv, 2)
    options = _options(softmax_scale, causal, window_size, softcap, alibi_slopes)
    return _attend(q, k, v, dropout_p, return_attn_probs, options)


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
) -> Any:
    """q, k and v are [tokens, heads, dim]; with `block_table`, k and v are pools of pages."""
    options = _options(softmax_scale, causal, window_size, softcap, alibi_slopes)
    options |= {"cu_seqlens_q": cu_seqlens_q, "max_seqlen_q": max_seqlen_q}
    options["max_seqlen_k"] = max_seqlen_k
    if block_table is None:
        options["cu_seqlens_k"] = cu_seqlens_k
    else:
        options |= {"page_table": block_table, "kv_lens": cu_seqlens_k.diff()}
    return _attend(q, k, v, dropout_p, return_attn_probs, options)


def flash_attn_varlen_qkvpacked_func(
    qkv: Tensor,
    cu_seqlens: Tensor,
    max_seqlen: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """qkv is [tokens, 3, heads, dim]."""
    q, k, v = _unpack("qkv", qkv, 3)
    options = _options(softmax_scale, causal, window_size, softcap, alibi_slopes)
    options |= {"cu_seqlens_q": cu_seqlens, "max_seqlen_q": max_seqlen}
    options |= {"cu_seqlens_k": cu_seqlens, "max_seqlen_k": max_seqlen}
    return _attend(q, k, v, dropout_p, return_attn_probs, options)


def flash_attn_varlen_kvpacked_func(
    q: Tensor,
    kv: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """kv is [tokens, 2, kv_heads, dim]."""
    k, v = _unpack("kv", kv, 2)
    options = _options(softmax_scale, causal, window_size, softcap, alibi_slopes)
    options |= {"cu_seqlens_q": cu_seqlens_q, "max_seqlen_q": max_seqlen_q}
    options |= {"cu_seqlens_k": cu_seqlens_k, "max_seqlen_k": max_seqlen_k}
    return _attend(q, k, v, dropout_p, return_attn_probs, options)


def _check_indices(
    positions: Tensor, k_cache: Tensor, table: Tensor, starts: Tensor | None
) -> None:
    """All that attention would refuse on the CPU, once the caches had been written."""
    pages, page_size = k_cache.shape[:2]
    capacity = table.shape[1] * page_size
    if ((positions < 0) | (positions >= capacity)).any():
        raise ValueError(
            f"flash_attn: cache_seqlens puts new keys at {positions.min()} to {positions.max()}; "
            f"expected 0 to {capacity - 1}"
        )
    ends = positions[:, -1:] + 1
    if starts is not None and ((starts[:, None] < 0) | (starts[:, None] > ends)).any():
        raise ValueError("flash_attn: cache_leftpad is negative or past the sequence's end")
    used = torch.arange(0, capacity, page_size, device=table.device) < ends
    if (used & ((table < 0) | (table >= pages))).any():
        raise ValueError(f"flash_attn: a sequence's cache row or block is not in 0 to {pages - 1}")


def _slots(
    positions: Tensor, k_cache: Tensor, table: Tensor | None, starts: Tensor | None
) -> Tensor:
    """Where the tokens at `positions`, [batch, seq], are stored. One that has no room gets -1."""
    page_size = k_cache.shape[1]
    if table is None:
        table = torch.arange(positions.shape[0], device=positions.device)[:, None]
    if positions.is_cpu and not is_recorded(positions):
        _check_indices(positions, k_cache, table, starts)
    within = positions.clamp(0, table.shape[1] * page_size - 1)
    slots = (within % page_size).add(table.gather(1, within // page_size), alpha=page_size)
    return torch.where(within == positions, slots, -1)


def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: int | Tensor | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    block_table: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    alibi_slopes: Tensor | None = None,
    num_splits: int = 0,
    return_softmax_lse: bool = False,
) -> Any:
    """Writes k and v into the caches at `cache_seqlens`, and attends to all that they then hold.

    With rotary tables, q and k are rotated first. Without causal, or a window that is shorter than
    the cache, every query is rotated at the one position `cache_seqlens`.
    """
    if (k is None) != (v is None) or (k is not None and cache_seqlens is None):
        raise ValueError("flash_attn: k, v and cache_seqlens are all needed to append")
    rotates = rotary_cos is not None or rotary_sin is not None
    if rotates and k is None:
        raise ValueError("flash_attn: rotary_cos and rotary_sin need new keys, k")
    if block_table is not None and cache_batch_idx is not None:
        raise ValueError("flash_attn: block_table cannot go with cache_batch_idx")
    if q.ndim != 4 or k_cache.ndim != 4:
        raise ValueError("flash_attn: q and k_cache must have 4 axes: [batch, seq, heads, dim]")

    options = _options(softmax_scale, causal, window_size, softcap, alibi_slopes)
    if block_table is None and cache_batch_idx is None and k_cache.shape[0] > q.shape[0]:
        k_cache, v_cache = (
            k_cache[: q.shape[0]],
            v_cache[: q.shape[0]],
        )  # It was made for a larger batch.
    # A row of a contiguous cache is one long page.
    table = block_table if cache_batch_idx is None else cache_batch_idx[:, None]
    capacity = k_cache.shape[1] * (1 if block_table is None else block_table.shape[-1])
    _open_long_window(options, q.shape[1], capacity)
    options.update(page_table=table, kv_starts=cache_leftpad, return_lse=return_softmax_lse)
    if num_splits > 0:
        options.update(schedule="split_k", splits=num_splits)
    if cache_seqlens is None:
        return attention(q, k_cache, v_cache, **options)

    if isinstance(cache_seqlens, (int, torch.SymInt)):
        cache_seqlens = q.new_full((q.shape[0],), cache_seqlens, dtype=torch.int32)
    elif not isinstance(cache_seqlens, Tensor):
        raise TypeError(
            f"flash_attn: cache_seqlens is {cache_seqlens!r}; expected an int or a tensor"
        )
    ends = cache_seqlens if k is None else cache_seqlens + k.shape[1]
    options["kv_lens"] = ends if cache_leftpad is None else ends - cache_leftpad
    if k is None:
        return attention(q, k_cache, v_cache, **options)

    if not is_recorded(q):
        foveal.plan_attention(q, k_cache, v_cache, **options)  # Refuses before anything is written.
    first = cache_seqlens[:, None]
    positions = first + torch.arange(k.shape[1], device=q.device)
    slots = _slots(positions, k_cache, table, cache_leftpad)
    if rotates:
        rope = foveal.Rope(cos=rotary_cos, sin=rotary_sin, interleaved=rotary_interleaved)
        spread = q.shape[1] > 1 and (causal or any(0 <= side < capacity for side in window_size))
        q = apply_rope(
            q, first + torch.arange(q.shape[1], device=q.device) if spread else first, rope
        )
        append(k, v, k_cache, v_cache, slots, rope=rope, positions=positions)
    else:
        append(k, v, k_cache, v_cache, slots)
    return attention(q, k_cache, v_cache, **options)
