"""Serves the layers that share a page table: builds their kernels, and describes each step."""

import copy
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import torch
from vllm.config import CUDAGraphMode, get_layers_from_vllm_config
from vllm.distributed import get_tp_group
from vllm.model_executor.layers.attention import Attention
from vllm.v1.attention.backend import AttentionCGSupport, AttentionMetadataBuilder

from foveal.integrations._serving import build_kernels, coarse_bound
from foveal.integrations.vllm._layer import Step


class FovealBuilder(AttentionMetadataBuilder):
    _cudagraph_support = AttentionCGSupport.ALWAYS
    supports_update_block_table = True
    supports_draft_decode_metadata_update = True

    def __init__(
        self, kv_cache_spec: Any, layer_names: list[str], vllm_config: Any, device: torch.device
    ) -> None:
        super().__init__(kv_cache_spec, layer_names, vllm_config, device)
        layers = get_layers_from_vllm_config(vllm_config, Attention, layer_names).values()
        _refuse_unasked(vllm_config.model_config, layers)
        self._draft_tokens = vllm_config.num_speculative_tokens
        build_kernels(self._examples(layers), device, get_tp_group())

    def build(
        self, common_prefix_len: int, common_attn_metadata: Any, fast_build: bool = False
    ) -> Step:
        batch = common_attn_metadata
        if isinstance(batch.causal, torch.Tensor):
            raise NotImplementedError("FOVEAL does not support a causal flag for each request")
        return Step(
            query_start_loc=batch.query_start_loc,
            seq_lens=batch.seq_lens,
            block_table=batch.block_table_tensor,
            slot_mapping=batch.slot_mapping,
            num_actual_tokens=batch.num_actual_tokens,
            max_query_len=batch.max_query_len,
            # A draft model's later passes lengthen the sequences without a new step.
            max_seq_len=coarse_bound(batch.max_seq_len + self._draft_tokens),
            causal=batch.causal,
        )

    def build_for_cudagraph_capture(self, common_attn_metadata: Any) -> Step:
        step = self.build(0, common_attn_metadata)
        if self.vllm_config.compilation_config.cudagraph_mode.mixed_mode() == CUDAGraphMode.FULL:
            # vLLM 0.26 captures with the tokens spread evenly, and replays with any spread.
            step.max_query_len = step.num_actual_tokens
        return step

    def update_block_table(
        self, metadata: Step, blk_table: torch.Tensor, slot_mapping: torch.Tensor
    ) -> Step:
        step = copy.copy(metadata)
        step.block_table, step.slot_mapping = blk_table, slot_mapping
        return step

    def update_draft_decode_metadata(self, metadata: Step) -> None:
        """Nothing is derived from the lengths: the kernels read them on the device."""

    def _examples(self, layers: Iterable[Any]) -> Iterator[partial[Any]]:
        """A call of one token for each kind of layer. The cache itself does not exist yet."""
        empty = partial(torch.empty, device=self.device)
        indices = empty((2, 1), dtype=torch.int32)
        step = Step(indices[:, 0], indices[0], indices[:1], indices[0], 1, 1, 1, causal=True)
        kinds = {layer.impl.kind: layer for layer in layers}
        for layer in kinds.values():
            query = empty((1, layer.num_heads, layer.head_size), dtype=layer.dtype)
            key = empty((1, layer.num_kv_heads, layer.head_size), dtype=layer.dtype)
            shape = (2, self.kv_cache_spec.block_size, layer.num_kv_heads, 2 * layer.head_size)
            cache = empty(shape, dtype=layer.kv_cache_torch_dtype).transpose(1, 2)
            yield layer.impl.call(layer, query, key, key, cache, step)


def _refuse_unasked(model: Any, layers: Iterable[Any]) -> None:
    """Some releases of vLLM turn these on without asking the back end."""
    features = {
        "reference sliding windows": model.rswa_window is not None,
        "diffusion language models": model.is_diffusion,
        "bidirectional ranges in a prompt": any(
            getattr(layer, "doc_range_segments", False) for layer in layers
        ),
        "values of another head size than the keys": any(
            layer.head_size_v != layer.head_size for layer in layers
        ),
    }
    for feature, wanted in features.items():
        if wanted:
            raise ValueError(f"FOVEAL does not support {feature}; choose another attention backend")
