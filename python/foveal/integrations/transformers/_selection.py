"""Keywords that choose among the keys. The host's sdpa and eager ignore them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from foveal.integrations.torch._gradients import has_backward
from foveal.integrations.torch._hand_back import is_recorded
from foveal.integrations.transformers._deferred import is_readable

BAND = {"causal", "window", "chunk"}
"""The options that depend on positions alone."""


def restrict(mask: Tensor | None, admitted: Tensor) -> Tensor:
    if mask is None:
        return admitted
    if mask.dtype == torch.bool:
        return mask & admitted
    return torch.where(admitted, mask, torch.finfo(mask.dtype).min)


def _locate(name: str, bounds: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Each token's document and its place there, and each document's length.

    Tokens before and after the bounds count as two more documents.
    """
    bounds = bounds.long()
    edges = torch.cat([bounds.new_zeros(1), bounds, bounds.new_zeros(1) + count])
    lengths = edges[1:] - edges[:-1]
    if is_readable(lengths) and (lengths < 0).any():
        raise ValueError(f"foveal: {name} must rise from 0 to at most {count}, the row's tokens")
    tokens = torch.arange(count, device=bounds.device)
    document = torch.searchsorted(bounds, tokens, right=True)
    return document, tokens - edges[document], lengths


def documents(
    bounds_q: Tensor, bounds_k: Tensor, options: dict[str, Any], q: Tensor, k: Tensor
) -> Tensor:
    """The mask under which each document of a row runs alone, with those options."""
    if bounds_q.ndim != 1 or bounds_q.shape != bounds_k.shape:
        raise ValueError("foveal: cu_seq_lens_q and cu_seq_lens_k must both be [documents + 1]")
    of_query, place, q_lengths = _locate("cu_seq_lens_q", bounds_q, q.shape[2])
    of_key, key, k_lengths = _locate("cu_seq_lens_k", bounds_k, k.shape[2])
    query = (place + (k_lengths - q_lengths)[of_query])[:, None]
    admitted = of_query[:, None] == of_key
    left, right = options.get("window", (None, None))
    right = 0 if options.get("causal") else right
    if left is not None:
        admitted = admitted & (key >= query - left)
    if right is not None:
        admitted = admitted & (key <= query + right)
    if "chunk" in options:
        admitted = admitted & (key // options["chunk"] == query // options["chunk"])
    if "kv_starts" in options:
        slot = torch.arange(k.shape[2], device=k.device) - options["kv_starts"]
        admitted = admitted & (slot >= 0) & (slot < options.get("kv_lens", k.shape[2]))
    return restrict(options.get("mask"), admitted[None, None])


def check_indices(indices: Tensor, q: Tensor) -> None:
    if indices.ndim != 3 or indices.shape[:2] != (q.shape[0], q.shape[2]):
        raise ValueError(
            f"foveal: indices has shape {tuple(indices.shape)}; expected [batch, queries, top_k]"
        )


def mask_of(indices: Tensor, k: Tensor) -> Tensor:
    """Sparse attention's choice, which some models put into the mask only for eager and sdpa."""
    count = k.shape[2]
    slots = torch.where((indices >= 0) & (indices < count), indices, count).long()
    chosen = indices.new_zeros((*indices.shape[:2], count + 1), dtype=torch.bool)
    return chosen.scatter(2, slots, True)[:, None, :, :count]


def _chosen(indices: Tensor, mask: Tensor | None, count: int) -> Tensor | None:
    """The lists, with -1 for a repeat or a masked key. None if the mask does more than hide."""
    if mask is not None and (mask.dtype != torch.bool or mask.ndim != 4 or mask.shape[1] != 1):
        return None
    keys = indices.long().sort().values
    kept = (keys >= 0) & (keys < count) & (keys.diff(prepend=keys[..., :1] - 1) != 0)
    if mask is not None:
        kept &= mask[:, 0].expand(*keys.shape[:2], count).gather(2, keys.clamp(0, count - 1))
    return torch.where(kept, keys, -1)


def _function_of(keys: Tensor, count: int, starts: Tensor | None) -> Callable[..., Any]:
    """It reads one bit for each key."""
    words = keys.new_zeros((*keys.shape[:2], count // 32 + 1), dtype=torch.int32)
    words.scatter_add_(2, keys.clamp(min=0) >> 5, ((keys >= 0).long() << (keys & 31)).int())

    def is_chosen(batch: Any, head: Any, query: Any, key: Any) -> Any:
        slot = key if starts is None else key + starts[batch]
        return (words[batch, query, slot >> 5] >> (slot & 31)) & 1 == 1

    return is_chosen


def choosing(indices: Tensor, options: dict[str, Any], q: Tensor, k: Tensor, biased: bool) -> Any:
    """The options that add that choice to the others.

    These models give each head its own keys, so a list is read for one row. That pays only while
    all the lists together are much shorter than the context, as in decoding.
    """
    count, mask = k.shape[2], options.get("mask")
    # key_indices has no gradients, and on a GPU it takes no bias.
    plainly = not (biased or torch.is_grad_enabled())
    lists = plainly and 2 * q.shape[2] * indices.shape[2] <= count
    lists = lists and options.keys() <= {"mask", "q_offset", *BAND}
    takes_functions = has_backward(q) and not is_recorded(q)  # The same devices have both.
    keys = _chosen(indices, mask, count) if lists or takes_functions else None
    if keys is None:
        return {"mask": restrict(mask, mask_of(indices, k))}
    if lists:
        return {"mask": None, "key_indices": keys}
    return {"mask": None, "mask_mod": _function_of(keys, count, options.get("kv_starts"))}
