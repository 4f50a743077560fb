"""The attention function that transformers calls for each layer."""

from typing import Any

import torch
from torch import Tensor
from transformers.utils.import_utils import is_jit_tracing

from foveal.integrations.torch._autocast import FLOATS, autocast
from foveal.integrations.torch._functions import attention
from foveal.integrations.torch._hand_back import obstacle
from foveal.integrations.transformers._deferred import description_of, plain
from foveal.integrations.transformers._host import defaults_to_sdpa, hand_back
from foveal.integrations.transformers._selection import (
    BAND,
    check_indices,
    choosing,
    documents,
    mask_of,
    restrict,
)

_HONOURED = """cu_seq_lens_k cu_seq_lens_q dropout indices is_causal max_length_k max_length_q
    output_attentions position_bias s_aux scaling sliding_window softcap"""
# Models pass their own keywords on to every layer. These have no bearing on attention's result.
_PASSING_THROUGH = """cache_position deterministic labels logits_indices logits_processor_args
    logits_to_keep num_items_in_batch output_hidden_states output_router_logits position_ids
    read_index return_dict seq_idx use_cache write_index"""
_KNOWN = frozenset(f"{_HONOURED} {_PASSING_THROUGH}".split())


def _obstacle(q: Tensor, k: Tensor, v: Tensor, mask: Any, keywords: dict[str, Any]) -> str | None:
    get = keywords.get
    for name, value in keywords.items():
        if name not in _KNOWN and value is not None:
            return f"the model passes {name}, which foveal does not know"
    if get("output_attentions"):
        return "output_attentions is set, and foveal never forms the weights"
    if not q.ndim == k.ndim == v.ndim == 4 or k.shape[1] != v.shape[1] or q.shape[1] % k.shape[1]:
        return "the heads of query, key and value are not laid out as usual"
    if isinstance(get("scaling"), Tensor) and not is_jit_tracing():
        return "scaling is a tensor; expected a number"
    if mask is not None and mask.dtype not in (torch.bool, *FLOATS):
        return f"the mask has dtype {mask.dtype}"
    # A described mask stays unbuilt, and needs no gradient.
    dense = plain(mask) if description_of(mask) is None else None
    return obstacle(q, k, v, get("dropout", 0.0), dense, get("position_bias"), get("s_aux"))


def _implied_options(layer: Any, q: Tensor, keywords: dict[str, Any]) -> dict[str, Any]:
    """What the model's default attention makes of a call with no mask."""
    causal = keywords.get("is_causal")
    if causal is None:
        causal = getattr(layer, "is_causal", False)
    if keywords.get("cu_seq_lens_q") is not None:  # Only flash attention's calls look like this.
        window = keywords.get("sliding_window")
        return {"causal": bool(causal)} | ({"window": (window - 1, window - 1)} if window else {})
    if causal and q.shape[-2] > 1 and defaults_to_sdpa(type(getattr(layer, "config", None))):
        return {"causal": True, "q_offset": 0}
    return {}


def _described_options(mask: Tensor, q: Tensor, k: Tensor) -> dict[str, Any]:
    """A description does not broadcast, as its mask does."""
    described = description_of(mask)
    if described is None or mask.shape != (q.shape[0], 1, q.shape[-2], k.shape[-2]):
        return {"mask": plain(mask)}
    return dict(described)


def _packing(q: Tensor, k: Tensor, options: dict[str, Any], keywords: dict[str, Any]) -> Any:
    """foveal's arguments for a row of several documents; None for any other call."""
    of_queries: Any = keywords.get("cu_seq_lens_q")
    of_keys = keywords.get("cu_seq_lens_k")
    if of_queries is None and of_keys is None:
        return None
    for name, bounds in (("cu_seq_lens_q", of_queries), ("cu_seq_lens_k", of_keys)):
        if not isinstance(bounds, Tensor) and (bounds is not None or name == "cu_seq_lens_q"):
            raise TypeError(f"foveal: {name} is a {type(bounds).__name__}; expected a tensor")
    if q.shape[0] != 1:
        raise ValueError(f"foveal: cu_seq_lens_q needs one row of tokens; got {q.shape[0]}")
    if of_keys is None:
        offset = options.get("q_offset")
        if q.shape[2] != k.shape[2] and (type(offset) is not int or offset != 0):
            raise ValueError("foveal: cu_seq_lens_q needs cu_seq_lens_k when there are past keys")
        of_keys = of_queries
    packing = {"cu_seqlens_q": of_queries.to(q.device), "cu_seqlens_k": of_keys.to(q.device)}
    for side in "qk":
        if type(longest := keywords.get(f"max_length_{side}")) is int:
            packing[f"max_seqlen_{side}"] = longest
    return packing


def _with_bias(mask: Tensor | None, bias: Tensor) -> Tensor:
    if mask is None:
        return bias
    return torch.where(mask, bias, -torch.inf) if mask.dtype == torch.bool else mask + bias


def _mask_for_host(
    mask: Tensor | None, options: dict[str, Any], q: Tensor, k: Tensor
) -> tuple[Tensor | None, bool]:
    """The mask and `is_causal` that sdpa would have got: it needs no mask for a plain triangle."""
    queries, offset = q.shape[-2], options.get("q_offset")
    if not options or (options == {"causal": True} and queries == 1):
        return None, False
    if options.keys() <= {"causal", "q_offset"} and queries > 1:
        starts_at_first_key = type(offset) is int and offset == 0
        if starts_at_first_key or (offset is None and queries == k.shape[-2]):
            return None, True
    return plain(mask), False


def attend(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    **keywords: Any,
) -> Any:
    """Takes [batch, heads, seq, dim], and returns ([batch, seq, heads, dim], None).

    A mask says all there is about positions; `is_causal` and `sliding_window` only repeat it.
    """
    get, mask = keywords.get, attention_mask
    if get("block_indices") is not None:  # Handing back would drop it.
        raise ValueError('foveal: block_indices is not supported; use attn_implementation="sdpa"')
    keys, values = description_of(key), description_of(value)
    if keys is not None and values is not None:
        q, k, v, beams = query, keys.stored, values.stored, keys.table
    else:
        q, k, v, beams = query, plain(key), plain(value), None
    reason = _obstacle(q, k, v, mask, keywords)
    if reason is None and not q.shape[0] == k.shape[0] == v.shape[0]:
        rows = max(x.shape[0] for x in (q, k, v))
        q, k, v = (x.expand(rows, -1, -1, -1) for x in (q, plain(key), plain(value)))
        beams = None

    if mask is None:
        options = _implied_options(module, q, keywords)
    else:
        options = _described_options(mask, q, k)
    bias, indices = get("position_bias"), get("indices")
    packing = _packing(q, k, options, keywords)
    if packing is not None:
        if indices is not None and hasattr(mask, "foveal_description"):  # The indexer read that.
            raise ValueError(
                "foveal: this model chose its indices across the documents of cu_seq_lens_q; "
                "pack by position_ids, with no attention_mask and use_cache=False"
            )
        options.pop("q_offset", None)  # Each document's queries belong to its last keys.
        if reason or bias is not None or indices is not None or not options.keys() <= BAND:
            mask = documents(packing["cu_seqlens_q"], packing["cu_seqlens_k"], options, q, k)
            options, packing = {"mask": mask}, None
    if indices is not None:
        check_indices(indices, q)

    if reason:
        mask, causal = _mask_for_host(mask, options, q, k)
        mask = mask if indices is None else restrict(mask, mask_of(indices, k))
        return hand_back(reason, module, (query, plain(key), plain(value)), mask, causal, keywords)

    if indices is not None:
        options |= choosing(indices, options, q, k, biased=bias is not None)
    if bias is not None:
        options["mask"] = _with_bias(options.get("mask"), bias)
    scale = get("scaling")
    if isinstance(scale, Tensor):  # A trace's power of the head size.
        scale = float(scale)
    options.update(scale=scale, softcap=get("softcap"), sinks=get("s_aux"))
    if get("dropout"):
        options["dropout"] = get("dropout")
    q, k, v = autocast(q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2))
    if packing is not None:  # One row is its own beam.
        return attention(q[0], k[0], v[0], **options, **packing)[None], None
    return attention(q, k, v, **options, beam_table=beams), None
