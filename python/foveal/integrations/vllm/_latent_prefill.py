"""Latent attention's prefill. vLLM expands the keys, chunk by chunk, and merges the results."""

from typing import Any, ClassVar

import torch
from vllm import envs
from vllm.v1.attention.backends.mla.prefill.base import MLAPrefillBackend

import foveal
from foveal.integrations._serving import build_kernels, expanded_examples
from foveal.integrations.vllm import NAME
from foveal.integrations.vllm._builder import LOG


class LatentPrefill(MLAPrefillBackend):
    supported_dtypes: ClassVar = [torch.float16, torch.bfloat16, torch.float32]

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self._options = {"scale": self.scale, "batch_invariant": bool(envs.VLLM_BATCH_INVARIANT)}

    @staticmethod
    def get_name() -> str:
        return NAME

    @classmethod
    def supports_compute_capability(cls, device_capability: Any) -> bool:
        return bool(device_capability.major >= 8)

    def clone(self) -> Any:
        """Each builder takes a copy at start-up, whichever back end decodes."""
        config, size = self.vllm_config, self.qk_nope_head_dim + self.qk_rope_head_dim
        like = torch.empty(0, dtype=config.model_config.dtype, device=config.device_config.device)
        examples = expanded_examples(like, self.num_heads, size, self.v_head_dim, **self._options)
        build_kernels(examples, LOG)
        return super().clone()

    def run_prefill_new_tokens(
        self,
        q: torch.Tensor,
        k: torch.Tensor,
        v: torch.Tensor,
        return_softmax_lse: bool,
        out: torch.Tensor | None = None,
        output_scale: torch.Tensor | None = None,
    ) -> Any:
        if output_scale is not None:
            raise NotImplementedError("FOVEAL does not quantise its output")
        step = self._prefill_metadata
        keys = {"cu_seqlens_k": step.query_start_loc, "max_seqlen_k": step.max_query_len}
        return self._attend(
            q, k, v, step, causal=True, return_lse=return_softmax_lse, out=out, **keys
        )

    def run_prefill_context_chunk(
        self,
        q: torch.Tensor,
        k: torch.Tensor,
        v: torch.Tensor,
        chunk: Any = None,
        chunk_idx: int | None = None,
        out: torch.Tensor | None = None,
    ) -> Any:
        if chunk is None:  # In vLLM 0.26 every request has a part in every chunk.
            queries = self._prefill_metadata
            chunks = queries.chunked_context
            starts, longest = chunks.cu_seq_lens[chunk_idx], chunks.max_seq_lens[chunk_idx]
        else:
            queries, starts, longest = chunk, chunk.cu_seq_lens, chunk.max_seq_len
        return self._attend(
            q, k, v, queries, cu_seqlens_k=starts, max_seqlen_k=longest, return_lse=True, out=out
        )

    def _attend(
        self, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, queries: Any, **options: Any
    ) -> Any:
        options |= {"cu_seqlens_q": queries.query_start_loc, "max_seqlen_q": queries.max_query_len}
        return foveal.attention(q, k, v, **options, **self._options)
