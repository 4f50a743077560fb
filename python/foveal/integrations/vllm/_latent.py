"""Latent attention over vLLM's cache, for decoding and for short extensions of a prompt.

vLLM absorbs the keys' projection into the queries before this, and projects the result after it.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from vllm.config import get_current_vllm_config
from vllm.model_executor.layers.attention import mla_attention as mla
from vllm.v1.attention.backend import AttentionCGSupport

import foveal
from foveal.integrations._serving import (
    MOST_ABSORBED_QUERIES,
    SCALED_ROW_BYTES,
    build_kernels,
    coarse_bound,
    scaled_latents,
)
from foveal.integrations.torch._hand_back import is_hopper
from foveal.integrations.vllm import register_prefill
from foveal.integrations.vllm._builder import LOG, clamp_lengths, refuse_unasked
from foveal.integrations.vllm._layer import FP8_CACHES, store

SCALED_BLOCKS = "fp8_ds_mla"

Query = torch.Tensor | tuple[torch.Tensor, ...]


@dataclass
class Decodes(mla.MLACommonDecodeMetadata):
    """The requests at a batch's front. The arrays are vLLM's own, which it refills in place."""

    query_start_loc: torch.Tensor
    max_query_len: int
    max_seq_len: int


class LatentImpl(mla.MLACommonImpl):
    supports_dcp = supports_pcp = False

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.supports_quant_query_input = False
        self._fp8 = FP8_CACHES.get(self.kv_cache_dtype)
        # The layer reads this next. So one name selects both halves, unless the user names two.
        config = get_current_vllm_config().attention_config
        config.mla_prefill_backend = config.mla_prefill_backend or register_prefill()

    def do_kv_cache_update(
        self,
        kv_c_normed: torch.Tensor,
        k_pe: torch.Tensor,
        kv_cache: torch.Tensor,
        slot_mapping: torch.Tensor | None,
        kv_cache_dtype: str,
        k_scale: torch.Tensor,
        skip_scale: bool = False,  # A hint that the scale is 1.
    ) -> None:
        if slot_mapping is None or kv_cache.numel() == 0:  # vLLM is measuring memory.
            return
        if kv_cache_dtype == SCALED_BLOCKS:  # vLLM's own operator does it in one launch.
            super().do_kv_cache_update(
                kv_c_normed, k_pe, kv_cache, slot_mapping, kv_cache_dtype, k_scale
            )
            return
        # As a key and a value, the two parts take one launch and need no joining.
        first, second = kv_c_normed.unsqueeze(1), k_pe
        if not self.qk_rope_head_dim:  # Any two parts will do.
            first, second = first.chunk(2, dim=-1)
        pools = self._pool(kv_cache).split([first.shape[-1], second.shape[-1]], dim=-1)
        store(first, second, pools, slot_mapping.flatten(), self._scales(k_scale))

    def forward_mqa(
        self,
        q: Query,
        kv_c_and_k_pe_cache: torch.Tensor,
        attn_metadata: Any,
        layer: Any,
    ) -> tuple[torch.Tensor, None]:
        return self.call(layer, q, kv_c_and_k_pe_cache, attn_metadata.decode)(), None

    def call(self, layer: Any, q: Query, kv_cache: torch.Tensor, step: Decodes) -> partial[Any]:
        """The call that `forward_mqa` makes, and that start-up builds kernels for."""
        query, rope = self._query(q)
        keys, options = self._pool(kv_cache), self._scales(layer._k_scale)
        if self.kv_cache_dtype == SCALED_BLOCKS:
            keys, options = scaled_latents(keys)
        return partial(
            foveal.attention,
            query,
            keys,
            keys[..., : self.kv_lora_rank],
            q_rope=rope,
            scale=self.scale,
            cu_seqlens_q=step.query_start_loc,
            page_table=step.block_table,
            max_seqlen_q=step.max_query_len,
            **self._admitted_keys(step, len(query)),
            **options,
        )

    def _admitted_keys(self, step: Decodes, tokens: int) -> dict[str, Any]:
        return {"causal": True, "kv_lens": step.seq_lens, "max_seqlen_k": step.max_seq_len}

    def _query(self, q: Query) -> tuple[torch.Tensor, torch.Tensor | None]:
        """vLLM passes it whole or in parts. One form keeps to the kernels that start-up built."""
        rank = self.kv_lora_rank
        if isinstance(q, tuple):
            return (q[0], q[1]) if self._reads_two_parts(q[0]) else (torch.cat(q, dim=-1), None)
        return (q[..., :rank], q[..., rank:]) if self._reads_two_parts(q) else (q, None)

    def _reads_two_parts(self, q: torch.Tensor) -> bool:
        """Of the GPUs' kernels only Hopper's latent one does. The CPU is given the same calls."""
        suits = (self.kv_lora_rank, self.qk_rope_head_dim) == (512, 64) and q.itemsize == 2
        return suits and not self._fp8 and (q.is_cpu or is_hopper(q.device))

    def _scales(self, scale: torch.Tensor) -> dict[str, Any]:
        return {"k_scale": scale, "v_scale": scale} if self._fp8 else {}

    def _pool(self, kv_cache: torch.Tensor) -> Any:
        """One KV head, out of [pages, page_size, head_size]."""
        return (kv_cache.view(self._fp8) if self._fp8 else kv_cache).unsqueeze(2)


class LatentBuilder(mla.MLACommonMetadataBuilder):
    # The prefill half expands as many keys as are cached, which no graph can follow.
    _cudagraph_support = AttentionCGSupport.UNIFORM_BATCH
    query_len_support = mla.QueryLenSupport.VARLEN
    reorder_batch_threshold = MOST_ABSORBED_QUERIES

    def __init__(
        self, kv_cache_spec: Any, layer_names: list[str], vllm_config: Any, device: torch.device
    ) -> None:
        super().__init__(kv_cache_spec, layer_names, vllm_config, device)
        layers = [self.compilation_config.static_forward_context[name] for name in layer_names]
        refuse_unasked(self.model_config, layers)
        self._draft_tokens = vllm_config.num_speculative_tokens
        kinds = {layer.impl.num_heads: layer for layer in layers}  # A draft's may differ.
        build_kernels([self._example(layer) for layer in kinds.values()], LOG)

    def build(
        self, common_prefix_len: int, common_attn_metadata: Any, fast_build: bool = False
    ) -> Any:
        foveal.check_faults(self.device)  # A replayed graph makes no call that would raise.
        batch = common_attn_metadata
        clamp_lengths(batch, self.page_size)
        step = super().build(common_prefix_len, batch, fast_build)
        if step.decode is not None:
            step.decode = self._decodes(batch, step.num_decodes, self.reorder_batch_threshold)
        return step

    def build_for_cudagraph_capture(self, common_attn_metadata: Any) -> Any:
        clamp_lengths(common_attn_metadata, self.page_size, always=True)
        return super().build_for_cudagraph_capture(common_attn_metadata)

    def _decodes(self, batch: Any, requests: int, most_queries: int) -> Decodes:
        return Decodes(
            block_table=batch.block_table_tensor[:requests],
            seq_lens=batch.seq_lens[:requests],
            dcp_tot_seq_lens=None,
            query_start_loc=batch.query_start_loc[: requests + 1],
            max_query_len=min(batch.max_query_len, most_queries),
            max_seq_len=coarse_bound(batch.max_seq_len + self._draft_tokens),
        )

    def _example(self, layer: Any) -> Any:
        """A small call. The cache does not exist yet."""
        impl, empty = layer.impl, partial(torch.empty, device=self.device)
        indices = partial(empty, dtype=torch.int32)
        step = Decodes(indices(2, 2), indices(2), None, indices(3), 2, 2 * self.page_size)
        query = empty(4, impl.num_heads, impl.head_size, dtype=self.model_config.dtype)
        row = SCALED_ROW_BYTES if impl.kv_cache_dtype == SCALED_BLOCKS else impl.head_size
        cache = empty(2, self.page_size, row, dtype=self.kv_cache_spec.dtype)
        return impl.call(layer, query, cache, step)
