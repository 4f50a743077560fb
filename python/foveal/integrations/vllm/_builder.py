"""Serves the layers that share a page table: builds their kernels, and describes each step."""

import copy
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from vllm.config import CUDAGraphMode, get_layers_from_vllm_config
from vllm.logger import init_logger
from vllm.model_executor.layers.attention import Attention
from vllm.v1.attention.backend import AttentionCGSupport, AttentionMetadataBuilder, AttentionType

import foveal
from foveal.integrations._serving import build_kernels, coarse_bound
from foveal.integrations.vllm._layer import Step

LOG = init_logger("vllm.foveal")

# Below these, a step gains more from its CUDA graph than from reading shared pages once.
_LEAST_SHARED_KEYS = 256
_LEAST_SHARING_REQUESTS = 8


class FovealBuilder(AttentionMetadataBuilder):
    _cudagraph_support = AttentionCGSupport.ALWAYS
    supports_update_block_table = True
    supports_draft_decode_metadata_update = True

    def __init__(
        self, kv_cache_spec: Any, layer_names: list[str], vllm_config: Any, device: torch.device
    ) -> None:
        super().__init__(kv_cache_spec, layer_names, vllm_config, device)
        layers = get_layers_from_vllm_config(vllm_config, Attention, layer_names).values()
        refuse_unasked(vllm_config.model_config, layers)
        self._draft_tokens = vllm_config.num_speculative_tokens
        build_kernels(list(self._examples(layers)), LOG)
        self._build_rotations(layers)

    def build(
        self, common_prefix_len: int, common_attn_metadata: Any, fast_build: bool = False
    ) -> Step:
        foveal.check_faults(self.device)  # A replayed graph makes no call that would raise.
        batch = common_attn_metadata
        if isinstance(batch.causal, torch.Tensor):
            raise NotImplementedError("FOVEAL does not support a causal flag for each request")
        clamp_lengths(batch, self.kv_cache_spec.block_size)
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
            common_prefix_len=common_prefix_len,
        )

    def build_for_cudagraph_capture(self, common_attn_metadata: Any) -> Step:
        clamp_lengths(common_attn_metadata, self.kv_cache_spec.block_size, always=True)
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

    def use_cascade_attention(
        self,
        common_prefix_len: int,
        query_lens: Any,
        use_alibi: bool,
        use_sliding_window: bool,
        use_local_attention: bool,
        **_: Any,
    ) -> bool:
        """Only vLLM 0.26 asks. Scores that depend on position rule out reading a prefix once."""
        return (
            common_prefix_len >= _LEAST_SHARED_KEYS
            and len(query_lens) >= _LEAST_SHARING_REQUESTS
            and not (use_alibi or use_sliding_window or use_local_attention)
        )

    def _examples(self, layers: Iterable[Any]) -> Iterator[partial[Any]]:
        """A small call of each form, for each kind of layer. The cache does not exist yet."""
        config, empty = self.vllm_config, partial(torch.empty, device=self.device)
        indices = partial(empty, dtype=torch.int32)
        keys = 2 * _LEAST_SHARED_KEYS
        step = Step(indices(3), indices(2), indices(2, keys), indices(4), 4, 2, keys, causal=True)
        for layer in {layer.impl.kind: layer for layer in layers}.values():
            steps = [replace(step, causal=layer.attn_type == AttentionType.DECODER)]
            if config.speculative_config or config.attention_config.use_non_causal:
                steps.append(replace(step, causal=False))  # Some drafts see a block of tokens.
            if not (
                getattr(config.model_config, "disable_cascade_attn", True) or layer.sliding_window
            ):
                steps.append(replace(step, common_prefix_len=_LEAST_SHARED_KEYS))
            query = empty(4, layer.num_heads, layer.head_size, dtype=layer.dtype)
            key = empty(4, layer.num_kv_heads, layer.head_size, dtype=layer.dtype)
            cache = self._small_cache(layer)
            yield from (layer.impl.call(layer, query, key, key, cache, one) for one in steps)

    def _build_rotations(self, layers: Iterable[Any]) -> None:
        """By appends that store nothing. Their builds change only as the tokens multiply."""
        most = self.vllm_config.scheduler_config.max_num_batched_tokens
        rotating = [(one, one.impl.rope) for one in layers if one.impl.rope is not None]
        kinds = {(one.impl.kind, rope.cos.shape, rope.interleaved): one for one, rope in rotating}
        for layer in kinds.values():
            heads = [layer.num_heads, layer.num_kv_heads, layer.num_kv_heads]
            shape, cache = (most, sum(heads), layer.head_size), self._small_cache(layer)
            qkv = torch.zeros(shape, dtype=layer.dtype, device=self.device)
            positions = torch.zeros(most, dtype=torch.int64, device=self.device)
            for halvings in range(most.bit_length()):
                q, k, v = torch.split(qkv[: most >> halvings], heads, dim=1)
                turn = {"rope": layer.impl.rope, "positions": positions[: len(q)], "q": q}
                layer.impl.do_kv_cache_update(layer, k, v, cache, positions - 1, **turn)

    def _small_cache(self, layer: Any) -> torch.Tensor:
        shape = (2, self.kv_cache_spec.block_size, layer.num_kv_heads, 2 * layer.head_size)
        return torch.empty(shape, dtype=layer.kv_cache_torch_dtype, device=self.device).transpose(
            1, 2
        )


def clamp_lengths(batch: Any, page_size: int, always: bool = False) -> None:
    """To the keys that a row of the table holds. vLLM's dummy batches may claim more."""
    room = batch.block_table_tensor.shape[1] * page_size
    if always or batch.max_seq_len > room:
        batch.seq_lens.clamp_(max=room)


def refuse_unasked(model: Any, layers: Iterable[Any]) -> None:
    """Some releases of vLLM turn these on without asking the back end."""
    features = {
        "reference sliding windows": model.rswa_window is not None,
        "diffusion language models": model.is_diffusion,
        "bidirectional ranges in a prompt": any(
            getattr(layer, "doc_range_segments", False) for layer in layers
        ),
        "values of another head size than the keys": any(
            isinstance(layer, Attention) and layer.head_size_v != layer.head_size
            for layer in layers
        ),
        "latent drafts that see a block of tokens": any(
            getattr(layer, "non_causal_multi_token_decode", False) for layer in layers
        ),
    }
    for feature, wanted in features.items():
        if wanted:
            raise ValueError(f"FOVEAL does not support {feature}; choose another attention backend")
