"""The attention function that transformers calls for each layer."""

import sys
from typing import Any

import torch
from torch import Tensor

from foveal.integrations.torch._autocast import autocast
from foveal.integrations.torch._functions import attention
from foveal.integrations.torch._hand_back import obstacle, warn_of_hand_back
from foveal.integrations.transformers._deferred import description_of, plain

# Sparse attention's choices of keys. Models fold them into the mask only for "eager" and "sdpa".
_REFUSED = ("indices", "block_indices")


def _implied_options(module: Any, queries: int, extras: dict[str, Any]) -> dict[str, Any]:
    """What a call with no mask means. Several queries then start at the first key."""
    causal = extras.get("is_causal")
    if causal is None:
        causal = getattr(module, "is_causal", False)
    options: dict[str, Any] = {"causal": bool(causal)}
    if queries > 1:
        options["q_offset"] = 0
    if window := extras.get("sliding_window"):
        options["window"] = (window - 1, window - 1)
    return options


def _with_bias(mask: Tensor | None, bias: Tensor) -> Tensor:
    if mask is None:
        return bias
    return torch.where(mask, bias, -torch.inf) if mask.dtype == torch.bool else mask + bias


def _attend_packed(
    q: Tensor, k: Tensor, v: Tensor, options: dict[str, Any], extras: dict[str, Any]
) -> Any:
    if q.shape[0] != 1 or "kv_lens" in options or options.pop("q_offset", 0) != 0:
        raise ValueError("foveal: cu_seq_lens_q needs one row of tokens, with no padding or past")
    return attention(
        q[0],
        k[0],
        v[0],
        cu_seqlens_q=extras["cu_seq_lens_q"],
        cu_seqlens_k=extras.get("cu_seq_lens_k"),
        **options,
    )[None]


def _hand_back(
    reason: str, module: Any, q: Tensor, k: Tensor, v: Tensor, mask: Any, **arguments: Any
) -> Any:
    """To the model's own eager attention: transformers' SDPA path drops softcap and sinks."""
    eager = getattr(sys.modules[type(module).__module__], "eager_attention_forward", None)
    if eager is None:
        raise ValueError(f'foveal: {reason}; load the model with attn_implementation="eager"')
    warn_of_hand_back("transformers runs eager attention", reason)
    if (
        mask is None
        and _implied_options(module, q.shape[2], arguments)["causal"]
        and q.shape[2] > 1
    ):
        mask = q.new_ones(1, 1, q.shape[2], k.shape[2], dtype=torch.bool).tril()
    if mask is not None and mask.dtype == torch.bool:
        mask = torch.where(mask, q.new_zeros(()), torch.finfo(q.dtype).min)
    return eager(module, q, plain(k), plain(v), None if mask is None else plain(mask), **arguments)


def attend(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    **extras: Any,
) -> Any:
    """Takes [batch, heads, seq, dim], and returns ([batch, seq, heads, dim], None).

    A mask says all there is about positions; `is_causal` and `sliding_window` only repeat it.
    """
    get = extras.get
    for name in _REFUSED:
        if get(name) is not None:
            raise ValueError(f'foveal: {name} is not supported; use attn_implementation="sdpa"')
    keys, values = description_of(key), description_of(value)
    if keys is not None and values is not None:
        k, v, beams = keys.stored, values.stored, keys.table
    else:
        k, v, beams = plain(key), plain(value), None
    bias, sinks = get("position_bias"), get("s_aux")

    reason = obstacle(query, k, v, get("dropout", 0.0), bias, sinks)
    if get("output_attentions"):
        reason = "output_attentions is set, and foveal never forms the weights"
    if reason:
        return _hand_back(reason, module, query, key, value, attention_mask, **extras)

    if attention_mask is None:
        options = _implied_options(module, query.shape[2], extras)
    else:
        described = description_of(attention_mask)
        options = {"mask": plain(attention_mask)} if described is None else dict(described)
    if bias is not None:
        options["mask"] = _with_bias(options.get("mask"), bias)
    options.update(scale=get("scaling"), softcap=get("softcap"), sinks=sinks, beam_table=beams)

    q, k, v = autocast(query.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2))
    if get("cu_seq_lens_q") is not None and "mask" not in options:
        return _attend_packed(q, k, v, options, extras), None
    return attention(q, k, v, **options), None
