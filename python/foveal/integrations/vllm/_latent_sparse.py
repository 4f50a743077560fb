"""Latent attention over the keys that vLLM's indexer lists for each token, as in DeepSeek-V3.2."""

from typing import Any

import torch
from vllm.model_executor.layers.attention.mla_attention import MLACommonMetadata
from vllm.v1.attention.backends.mla import sparse_utils
from vllm.v1.attention.backends.utils import split_decodes_and_prefills

import foveal
from foveal.integrations.vllm._latent import Decodes, LatentBuilder, LatentImpl


def listed_keys(model_config: Any) -> int | None:
    """The most keys that a token attends to, if the model has an indexer."""
    return getattr(model_config.hf_text_config, "index_topk", None)


class SparseImpl(LatentImpl):
    is_sparse = True

    def __init__(
        self,
        topk_indices_buffer: torch.Tensor,
        index_group_builder: Any = None,  # It turns lists into slots, which the kernel does itself.
        **settings: Any,
    ) -> None:
        super().__init__(**settings)
        self.topk_indices_buffer = topk_indices_buffer

    def record_logical_topk_ready(self) -> None:
        """The lists are read on the stream that wrote them."""

    def _admitted_keys(self, step: Decodes, tokens: int) -> dict[str, Any]:
        """The lists alone decide, as in vLLM's own back ends.

        With lengths, a padded or overlong draft's stale list would be a bad index.
        """
        # vLLM gives a draft's indexer another buffer after this is made. Some layers have none.
        lists = (self.indexer or self).topk_indices_buffer
        return {"key_indices": lists[:tokens]}


class SparseBuilder(LatentBuilder):
    """A step is one call over the lists, unless its prefills are so short that they list all keys.

    Those are then expanded, as a dense model's are.
    """

    def build(
        self, common_prefix_len: int, common_attn_metadata: Any, fast_build: bool = False
    ) -> Any:
        batch = common_attn_metadata
        if self._has_dense_prefills(batch):
            step = super().build(common_prefix_len, batch, fast_build)
            if routes := getattr(sparse_utils, "SparseMLAPrefillRoute", None):
                step.prefill.route = routes.DENSE_MHA
            else:  # vLLM 0.26 compares these.
                step.prefill_max_seq_len = step.topk_tokens = listed_keys(self.model_config)
            return step
        foveal.check_faults(self.device)  # A replayed graph makes no call that would raise.
        return MLACommonMetadata(
            num_reqs=batch.num_reqs,
            max_query_len=batch.max_query_len,
            max_seq_len=batch.max_seq_len,
            num_actual_tokens=batch.num_actual_tokens,
            query_start_loc=batch.query_start_loc,
            slot_mapping=batch.slot_mapping,
            num_decodes=batch.num_reqs,
            num_decode_tokens=batch.num_actual_tokens,
            num_prefills=0,
            decode=self._decodes(batch, batch.num_reqs, batch.max_query_len),
        )

    def _has_dense_prefills(self, batch: Any) -> bool:
        decodes, prefills, *_ = split_decodes_and_prefills(batch, self.reorder_batch_threshold)
        if not prefills or self.vllm_config.attention_config.sparse_mla_force_mqa:
            return False
        longest = batch.seq_lens_cpu_upper_bound[decodes : batch.num_reqs].max()
        return bool(longest <= listed_keys(self.model_config))
