"""torch's FlexAttention, with no compiler."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import AuxOutput, AuxRequest, BlockMask

from foveal.integrations.torch._autocast import autocast
from foveal.integrations.torch._functions import attention

_PARTIAL, _FULL = 1, 2
_ONE_BLOCK = 1 << 30  # The size of the block with which torch stands for no mask.


def _listed(counts: Tensor, indices: Tensor, columns: int) -> Tensor:
    """1 for each block that is listed. What is not in use goes to one more column."""
    used = torch.arange(indices.shape[-1], device=indices.device) < counts[..., None]
    places = torch.where(used & (indices >= 0) & (indices < columns), indices, columns)
    table = indices.new_zeros((*indices.shape[:-1], columns + 1), dtype=torch.int8)
    return table.scatter_(-1, places.long(), 1)


def _cycled(index: Any, size: int, count: int) -> Any:
    """As torch's kernels index a BlockMask's batch and heads."""
    return 0 if size == 1 else index if size >= count else index % size


def _as_mask_mod(blocks: BlockMask, query: Tensor, key: Tensor) -> Callable[..., Any]:
    """A full block admits all its keys, a partial one asks mask_mod, and any other admits none."""
    height, width = blocks.BLOCK_SIZE
    mask_mod = blocks.mask_mod
    if height == _ONE_BLOCK and width == _ONE_BLOCK:
        return mask_mod
    lengths = (query.shape[2], key.shape[2])
    if tuple(blocks.seq_lengths) != lengths:
        raise ValueError(
            f"flex_attention: block_mask is for the lengths {tuple(blocks.seq_lengths)}; expected "
            f"those of query and key, {lengths}"
        )
    columns = (lengths[1] + width - 1) // width
    states = _listed(blocks.kv_num_blocks, blocks.kv_indices, columns)
    if blocks.full_kv_num_blocks is not None and blocks.full_kv_indices is not None:
        full = _listed(blocks.full_kv_num_blocks, blocks.full_kv_indices, columns)
        states = torch.maximum(states, _FULL * full)
    states = states[(None,) * (4 - states.ndim)]

    def admits(b: Any, h: Any, q: Any, k: Any) -> Any:
        row = _cycled(b, states.shape[0], query.shape[0])
        state = states[row, _cycled(h, states.shape[1], query.shape[1]), q // height, k // width]
        return (state == _FULL) | ((state == _PARTIAL) & mask_mod(b, h, q, k))

    return admits


def flex_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: Callable[..., Any] | None = None,
    block_mask: BlockMask | None = None,
    scale: float | None = None,
    enable_gqa: bool = False,
    return_lse: bool = False,
    kernel_options: Any = None,
    *,
    return_aux: AuxRequest | None = None,
) -> Any:
    """`torch.nn.attention.flex_attention.flex_attention`, in foveal's kernels.

    Args:
        kernel_options: They tune torch's own kernels and never change a result, so they have
            nothing to act on.
    """
    for name, tensor in (("query", query), ("key", key), ("value", value)):
        if tensor.ndim != 4:
            raise ValueError(
                f"flex_attention: {name} has shape {list(tensor.shape)}; expected "
                "[batch, heads, seq, dim]"
            )
    if not enable_gqa and key.shape[1] != query.shape[1]:
        raise ValueError(
            f"flex_attention: key has {key.shape[1]} heads; expected query's {query.shape[1]}, or "
            "enable_gqa=True"
        )
    if return_lse and return_aux is not None:
        raise ValueError("flex_attention: return_lse cannot go with return_aux")
    if return_aux is not None and return_aux.max_scores:
        raise ValueError("flex_attention: return_aux asks for max_scores, which foveal lacks")
    if block_mask is not None and not isinstance(block_mask, BlockMask):
        raise TypeError(
            f"flex_attention: block_mask is of type {type(block_mask).__name__}; expected BlockMask"
        )

    query, key, value = autocast(query, key, value)
    if key.shape[0] == 1 and value.shape[0] == 1:
        key, value = (x.expand(query.shape[0], -1, -1, -1) for x in (key, value))
    wants_lse = return_lse or (return_aux is not None and return_aux.lse)
    results = attention(
        query,
        key,
        value,
        layout="bhsd",
        scale=scale,
        score_mod=score_mod,
        mask_mod=None if block_mask is None else _as_mask_mod(block_mask, query, key),
        return_lse=wants_lse,
    )
    if return_aux is None:
        return results
    return (results[0], AuxOutput(lse=results[1])) if wants_lse else (results, AuxOutput())
