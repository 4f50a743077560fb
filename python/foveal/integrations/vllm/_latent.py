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
from foveal.integrations._serving import MOST_ABSORBED_QUERIES, build_kernels, coarse_bound
from foveal.integrations.torch._hand_back import is_hopper
from foveal.integrations.vllm import register_prefill
from foveal.integrations.vllm._builder import LOG, clamp_lengths, refuse_unasked
from foveal.integrations.vllm._layer import FP8_CACHES, store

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
        keys, rope = self._pool(kv_cache), None
        if isinstance(q, tuple) and self._reads_two_parts(q[0]):
            q, rope = q
        return partial(
            foveal.attention,
            torch.cat(q, dim=-1) if isinstance(q, tuple) else q,
            keys,
            keys[..., : self.kv_lora_rank],
            q_rope=rope,
            scale=self.scale,
            causal=True,
            cu_seqlens_q=step.query_start_loc,
            kv_lens=step.seq_lens,
            page_table=step.block_table,
            max_seqlen_q=step.max_query_len,
            max_seqlen_k=step.max_seq_len,
            **self._scales(layer._k_scale),
        )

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
            step.decode = Decodes(
                **vars(step.decode),
                query_start_loc=batch.query_start_loc[: step.num_decodes + 1],
                max_query_len=min(batch.max_query_len, self.reorder_batch_threshold),
                max_seq_len=coarse_bound(batch.max_seq_len + self._draft_tokens),
            )
        return step

    def build_for_cudagraph_capture(self, common_attn_metadata: Any) -> Any:
        clamp_lengths(common_attn_metadata, self.page_size, always=True)
        return super().build_for_cudagraph_capture(common_attn_metadata)

    def _example(self, layer: Any) -> Any:
        """A small call. The cache does not exist yet."""
        impl, empty = layer.impl, partial(torch.empty, device=self.device)
        indices = partial(empty, dtype=torch.int32)
        step = Decodes(indices(2, 2), indices(2), None, indices(3), 2, 2 * self.page_size)
        query = empty(4, impl.num_heads, impl.head_size, dtype=self.model_config.dtype)
        cache = empty(2, self.page_size, impl.head_size, dtype=self.kv_cache_spec.dtype)
        parts = query[..., : impl.kv_lora_rank], query[..., impl.kv_lora_rank :]
        return impl.call(layer, parts, cache, step)
