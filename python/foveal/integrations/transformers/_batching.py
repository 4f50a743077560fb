"""Lets `generate_batch` keep foveal, where transformers would refuse it or switch to flash.

A step is one row of packed tokens with no mask. The host gathers each layer's keys from its pages.
"""

import functools
from typing import Any

from torch import Tensor
from transformers import AttentionInterface
from transformers.generation.continuous_batching import ContinuousBatchingManager
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from foveal.integrations.transformers._attention import attend

_PAGED = "paged|foveal"


def _update_and_attend(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    cache: Any,
    read_index: list[Tensor],
    write_index: list[Tensor],
    cu_seq_lens_k: Any,
    max_seqlen_q: int,
    max_seqlen_k: Any,
    **keywords: Any,
) -> Any:
    """transformers 5.17 leaves the cache to the attention function."""
    window = cache.sliding_windows[module.layer_idx]  # 1 stands for none.
    if isinstance(cu_seq_lens_k, dict):
        kind = "full_attention" if window == 1 else "sliding_attention"
        cu_seq_lens_k, max_seqlen_k = cu_seq_lens_k[kind], max_seqlen_k[kind]
    gathered = cache.update(key, value, module.layer_idx, read_index, write_index)
    key, value = (x.transpose(0, 1)[None] for x in gathered)
    keywords |= {
        "cu_seq_lens_k": cu_seq_lens_k,
        "max_length_q": max_seqlen_q,
        "max_length_k": max_seqlen_k,
        "is_causal": True,
        "sliding_window": None if window == 1 else window,
    }
    return attend(module, query, key, value, attention_mask, **keywords)


def install() -> None:
    switch = ContinuousBatchingManager.switch_to_cb_friendly_attn
    has_paged_names = "paged|sdpa" in ALL_ATTENTION_FUNCTIONS
    if has_paged_names:
        AttentionInterface.register(_PAGED, _update_and_attend)

    @functools.wraps(switch)
    def keep_foveal(manager: Any, model: Any, *args: Any, **kwargs: Any) -> None:
        if model.config._attn_implementation != "foveal":
            switch(manager, model, *args, **kwargs)
        elif has_paged_names:
            model.set_attn_implementation(_PAGED)
            manager._original_attn_impl = "foveal"  # The manager restores it when it stops.

    ContinuousBatchingManager.switch_to_cb_friendly_attn = keep_foveal  # type: ignore[method-assign,assignment]
