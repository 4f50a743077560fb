"""Latent attention over the keys that SGLang's indexer lists for each token, as in DeepSeek-V3.2.

The indexer needs the metadata of SGLang's own back end. So that one stays, with foveal's kernels.
"""

import logging
from functools import partial
from typing import Any

import torch
from sglang.srt.layers.attention import dsa_backend as dsa

import foveal
from foveal.integrations._serving import build_kernels, expanded_examples, scaled_latents
from foveal.integrations.sglang._support import layers_of


class SparseBackend(dsa.DeepseekSparseAttnBackend):
    def __init__(self, runner: Any, **settings: Any) -> None:
        super().__init__(runner, **settings)
        # This path passes the query's two parts and the cache's slots, and prepares nothing else.
        self.dsa_prefill_impl = self.dsa_decode_impl = "fa3"
        self.enable_auto_select_prefill_impl = False

    def build_kernels(self, runner: Any) -> None:
        layers = layers_of(runner.model)
        model: Any = next(parent for _, parent in layers if getattr(parent, "use_dsa", False))
        latent, expanded = model.attn_mqa, model.attn_mha
        cache = self.kv_layers.read(latent.layer_id).key()
        q = cache.new_empty(4, latent.tp_q_head_num, latent.qk_head_dim, dtype=runner.dtype)
        slots = cache.new_empty(4, self.dsa_index_topk, dtype=torch.int32)
        parts = q[..., : latent.v_head_dim], q[..., latent.v_head_dim :]
        sizes = (expanded.tp_q_head_num, expanded.qk_head_dim, expanded.v_head_dim)
        whole, *_ = expanded_examples(q, *sizes, scale=expanded.scaling)
        listed = self._call(*parts, cache, slots, latent.scaling, latent.logit_cap)
        build_kernels([whole, listed], logging.getLogger(__name__))

    def _forward_fa3(
        self,
        q_nope: torch.Tensor,
        q_rope: torch.Tensor,
        kv_cache: torch.Tensor,
        page_table: torch.Tensor,
        sm_scale: float,
        logit_cap: float,
        **lengths: Any,  # The lists end in -1, which says the same.
    ) -> Any:
        return self._call(q_nope, q_rope, kv_cache, page_table, sm_scale, logit_cap)()[0]

    def _forward_standard_mha(
        self,
        q: torch.Tensor,
        k: torch.Tensor,
        v: torch.Tensor,
        layer: Any,
        forward_batch: Any,
        metadata: Any,
    ) -> Any:
        """Prompts so short that every key is listed. SGLang has expanded them into heads."""
        return foveal.attention(
            q.view(-1, layer.tp_q_head_num, layer.qk_head_dim),
            k.view(-1, layer.tp_k_head_num, layer.qk_head_dim),
            v.view(-1, layer.tp_v_head_num, layer.v_head_dim),
            scale=layer.scaling,
            causal=True,
            cu_seqlens_q=metadata.cu_seqlens_q,
            cu_seqlens_k=metadata.cu_seqlens_k,
            max_seqlen_q=metadata.max_seq_len_q,
            max_seqlen_k=metadata.max_seq_len_k,
        )

    def _call(
        self,
        q: torch.Tensor,
        rope: torch.Tensor,
        cache: torch.Tensor,
        slots: torch.Tensor,
        scale: float,
        softcap: float,
    ) -> partial[Any]:
        """The lists name slots, so the cache is one sequence, and all tokens are its queries."""
        keys = cache[None]
        options: dict[str, Any] = {}
        if self.dsa_kv_cache_store_fp8:
            keys, options = scaled_latents(keys)
        return partial(
            foveal.attention,
            q[None],
            keys,
            keys[..., : q.shape[-1]],
            q_rope=rope[None],
            key_indices=slots[None, : len(q)],
            scale=scale,
            softcap=softcap or None,
            **options,
        )


class SparseDraftSteps(dsa.DeepseekSparseAttnMultiStepBackend):
    def __init__(self, runner: Any, branches: int, steps: int, **settings: Any) -> None:
        super().__init__(runner, branches, steps, **settings)
        settings |= {"topk": branches, "speculative_num_steps": steps}
        self.attn_backends = [
            SparseBackend(runner, speculative_step_id=step, **settings) for step in range(steps - 1)
        ]
