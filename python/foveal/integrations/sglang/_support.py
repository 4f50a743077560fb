"""What SGLang can ask of a back end and foveal does not do. SGLang does not ask first."""

from collections.abc import Iterator
from typing import Any

import torch
from sglang.srt.layers.attention.kv_shard_hooks import get_kv_shard_pool
from sglang.srt.layers.radix_attention import RadixAttention
from sglang.srt.runtime_context import get_exec, get_parallel, get_spec

from foveal.integrations._serving import LARGEST_HEAD, LARGEST_LATENT_HEAD
from foveal.integrations.torch._hand_back import is_hopper

_SPECULATION = ("NONE", "EAGLE", "EAGLE3", "STANDALONE", "NGRAM")


def layers_of(model: torch.nn.Module) -> Iterator[tuple[Any, torch.nn.Module]]:
    """Each attention layer, and the module that calls it."""
    for parent in model.modules():
        for child in parent.children():
            if isinstance(child, RadixAttention):
                yield child, parent


def verifies_trees() -> bool:
    return bool(get_spec().speculative_algorithm and (get_spec().speculative_eagle_topk or 0) > 1)


def is_sparse(runner: Any) -> bool:
    return any(getattr(parent, "use_dsa", False) for _, parent in layers_of(runner.model))


def _beside_sparse_attention(runner: Any) -> dict[str, bool]:
    model, settings, device = runner.model_config, get_exec(), torch.device(runner.device)
    is_fp8 = runner.kv_cache_dtype.itemsize == 1
    features = {
        "on other GPUs than Hopper": device.type != "cpu" and not is_hopper(device),
        "with other latent heads than DeepSeek's": model.kv_lora_rank != 512
        or model.qk_rope_head_dim != 64,
        "over an fp8 cache without scales by block, or with a model that is not bfloat16": is_fp8
        and not (runner.token_to_kv_pool.dsa_kv_cache_store_fp8 and runner.dtype == torch.bfloat16),
        "under deterministic inference": settings.deterministic.enable_deterministic_inference,
        "with HiSparse": runner.hisparse_coordinator is not None,
        # SGLang makes that all-reduce safe for their graphs only under its own back end's name.
        "on data-parallel ranks without --disable-custom-all-reduce": get_parallel().attn_dp_enabled
        and not settings.comm.disable_custom_all_reduce,
    }
    return {f"sparse attention {feature}": on for feature, on in features.items()}


def refuse_unsupported(runner: Any) -> None:
    model, parallel = runner.model_config, get_parallel()
    layers = [layer for layer, _ in layers_of(runner.model)]
    heads = {size for layer in layers for size in (layer.qk_head_dim, layer.v_head_dim)}
    cache, speculation = runner.kv_cache_dtype, runner.spec_algorithm.name
    parents, is_latent = [parent for _, parent in layers_of(runner.model)], runner.use_mla_backend
    has_windows = any(layer.sliding_window_size >= 0 for layer in layers)
    largest = LARGEST_LATENT_HEAD if is_latent else LARGEST_HEAD
    features = {
        **(_beside_sparse_attention(runner) if is_sparse(runner) else {}),
        "latent attention under a sliding window": is_latent and has_windows,
        # The model hands these only to back ends that it lists.
        "latent attention with sinks": any(
            getattr(parent, "learnable_sink_param", None) is not None for parent in parents
        ),
        "cross attention": model.is_encoder_decoder,
        "chunked local attention": model.is_local_attention_model,
        # Such a model makes its images causal, unasked, for a back end that it does not know.
        "bidirectional ranges in a prompt": model.is_multimodal
        and hasattr(runner.model, "prepare_attn_masks"),
        "diffusion language models": get_exec().dllm.dllm_algorithm is not None,
        "context parallelism": parallel.dcp_enabled or parallel.attn_cp_size > 1,
        "a sharded KV cache": get_kv_shard_pool(runner.token_to_kv_pool) is not None,
        "unified memory": runner.runner_ids.is_translating,
        f"a KV cache of {runner.kv_cache_dtype_str}": runner.kv_cache_dtype_str == "mxfp8"
        or cache not in (runner.dtype, torch.float8_e4m3fn, torch.float8_e5m2),
        # With rows that are not aligned to 16 bytes, a call might copy the whole cache.
        f"head sizes {sorted(heads)}": any(
            size > largest or size * cache.itemsize % 16 for size in heads
        ),
        f"speculation by {speculation}": speculation not in _SPECULATION,
        "multi-layer EAGLE": get_spec().enable_multi_layer_eagle,
        # A window counts keys back from a token's place in the cache, not from its depth.
        "trees of drafts under a sliding window": verifies_trees() and has_windows,
        "windows that keep the prompt": getattr(runner, "prefill_aware_swa", False),
        "anchored windows": any(layer.window_anchor_at_start for layer in layers),
        "a temperature by position": any(layer.xai_temperature_len > 0 for layer in layers),
    }
    if wanted := [feature for feature, on in features.items() if on]:
        raise ValueError(
            f"foveal does not support {', '.join(wanted)}; choose another attention backend"
        )
