"""What the plug-ins for vLLM and SGLang share."""

import logging
import time
from functools import partial
from typing import Any

import torch

import foveal

LARGEST_HEAD = 512
LARGEST_LATENT_HEAD = 576
# Latent attention reads the cache as it is for up to this many new tokens of a request, the most
# that the decode kernel takes. For more, the host expands the cached keys into heads.
MOST_ABSORBED_QUERIES = 32
SCALED_ROW_BYTES = 656


def coarse_bound(length: int) -> int:
    """A little more than `length`, so that one plan serves many steps of decoding."""
    unit = 1 << max(length.bit_length() - 4, 6)
    return length + -length % unit


def scaled_latents(pool: torch.Tensor) -> tuple[torch.Tensor, dict[str, Any]]:
    """The latents in DeepSeek's 8-bit cache, and the options that give attention the rest of it.

    A row has 512 channels in e4m3, a scale for each 128 of them, and 64 rotary ones in bfloat16.
    """
    scales, rotary = pool[..., 512:528].view(torch.float32), pool[..., 528:].view(torch.bfloat16)
    latents = pool[..., :512].view(torch.float8_e4m3fn)
    return latents, {"k_rope": rotary, "k_scale": scales, "v_scale": scales}


def expanded_examples(
    like: Any, heads: int, head_dim: int, v_dim: int, **options: Any
) -> list[partial[Any]]:
    """A latent model's prefill: of new keys, alone or to be merged, and of cached ones."""
    q, k, v = (like.new_empty(4, heads, size) for size in (head_dim, head_dim, v_dim))
    starts = like.new_empty(3).int()
    options = {"causal": True, **options, "cu_seqlens_q": starts, "cu_seqlens_k": starts}
    options |= {"max_seqlen_q": 2, "max_seqlen_k": 2}
    alone = partial(foveal.attention, q, k, v, **options)
    merged = partial(foveal.attention, q, k, v, **options, return_lse=True)
    return [alone, merged, partial(merged, causal=False)]


def build_kernels(examples: list[partial[Any]], log: logging.Logger) -> None:
    """Builds and loads all that these calls of attention, and their appends, need at any length."""
    if not examples:
        return
    begin, compiled = time.perf_counter(), foveal.compilations()
    arrays = [example.args for example in examples]
    appends = [
        foveal.Layer(q.shape[-2], k.shape[-2], k.shape[-1], dtype=q.dtype, kv_dtype=k.dtype)
        for q, k, _ in arrays
    ]
    count = foveal.warm([*examples, *appends], device=arrays[0][0].device, calls=["append"])
    log.info(
        "foveal has %d kernels ready after %.1f s; it compiled %d",
        count,
        time.perf_counter() - begin,
        foveal.compilations() - compiled,
    )
