"""Has LMCache move cached keys to new positions with foveal's kernel."""

import importlib
from typing import Any

from foveal import rotary_embedding_k_fused

__all__ = ["install", "rotary_embedding_k_fused", "rotary_embedding_k_fused_strided"]


def rotary_embedding_k_fused_strided(
    old_positions: Any,
    new_positions: Any,
    key: Any,
    head_size: int,
    head_stride: int,
    cos_sin_cache: Any,
    is_neox: bool,
) -> None:
    """Moves the first `head_size` channels of `key`, which is [tokens, heads, head_stride]."""
    if not 0 < head_size <= head_stride:
        raise ValueError(
            f"rotary_embedding_k_fused_strided: head_size is {head_size}; "
            f"expected 1 to head_stride, {head_stride}"
        )
    shape = tuple(key.shape)
    if len(shape) == 2 and shape[1] % head_stride == 0:
        key = key.reshape(shape[0], shape[1] // head_stride, head_stride)  # A split never copies.
    elif len(shape) != 3 or shape[2] not in (head_stride, head_size):
        raise ValueError(
            f"rotary_embedding_k_fused_strided: key has shape {shape}; "
            f"expected [tokens, heads, {head_stride}]"
        )
    rotary_embedding_k_fused(
        old_positions, new_positions, key[..., :head_size], head_size, cos_sin_cache, is_neox
    )


def install() -> None:
    """Replaces LMCache's two re-positioning functions in this process.

    Raises:
        ImportError: If LMCache is missing, or was loaded without its operators.
    """
    lmcache = importlib.import_module("lmcache")
    operators: Any = getattr(lmcache, "device_ops", None)
    if operators is None:
        raise ImportError(
            "LMCache has no device_ops; it needs torch and numba to load them, and a release such "
            "as 0.5.7"
        )
    operators.rotary_embedding_k_fused = rotary_embedding_k_fused
    operators.rotary_embedding_k_fused_strided = rotary_embedding_k_fused_strided
