"""What foveal tells vLLM about itself: what it supports, and how its cache is laid out."""

from typing import Any, ClassVar

import torch
from vllm.config import get_current_vllm_config_or_none
from vllm.model_executor.layers.attention.mla_attention import MLACommonBackend
from vllm.v1.attention.backend import AttentionBackend, AttentionType, MultipleOf
from vllm.v1.attention.backends import utils

from foveal.integrations._serving import LARGEST_HEAD, LARGEST_LATENT_HEAD, SCALED_ROW_BYTES
from foveal.integrations.vllm import NAME
from foveal.integrations.vllm._builder import FovealBuilder
from foveal.integrations.vllm._latent import SCALED_BLOCKS, LatentBuilder, LatentImpl
from foveal.integrations.vllm._latent_sparse import SparseBuilder, SparseImpl, listed_keys
from foveal.integrations.vllm._layer import FP8_CACHES, FovealImpl


def __getattr__(name: str) -> Any:
    """vLLM looks a name's class up for each kind of layer, and no class can be of two kinds."""
    if name != "ForCurrentModel":
        raise AttributeError(name)
    model = getattr(get_current_vllm_config_or_none(), "model_config", None)
    if model is None or not model.use_mla:
        return FovealBackend
    return SparseBackend if listed_keys(model) else LatentBackend


class _Claims(AttentionBackend):
    """vLLM refuses at start-up whatever is not claimed here or in a subclass."""

    supported_dtypes: ClassVar = [torch.float16, torch.bfloat16, torch.float32]
    supported_kv_cache_dtypes: ClassVar = ["auto", "float16", "bfloat16", *FP8_CACHES]

    @staticmethod
    def get_name() -> str:
        return NAME

    @staticmethod
    def get_supported_kernel_block_sizes(kv_cache_spec: Any = None) -> list[MultipleOf]:
        # Smaller pages work but are slower, and vLLM gives windowed layers the smallest on offer.
        return [MultipleOf(16)]

    @classmethod
    def supports_compute_capability(cls, capability: Any) -> bool:
        return bool(capability.major >= 8)

    @classmethod
    def supports_combination(
        cls, head_size: int, dtype: torch.dtype, kv_cache_dtype: str | None, *_: Any, **__: Any
    ) -> str | None:
        if kv_cache_dtype in FP8_CACHES:
            return "an fp8 cache needs a head size divisible by 16" if head_size % 16 else None
        if kv_cache_dtype not in (None, "auto", str(dtype).removeprefix("torch.")):
            return f"kv_cache_dtype is {kv_cache_dtype}; expected the model's dtype or fp8"
        return None


class FovealBackend(_Claims):
    # Apart, the append would be one more of torch's operators in every layer, written in Python.
    forward_includes_kv_cache_update = True

    @staticmethod
    def get_impl_cls() -> type[FovealImpl]:
        return FovealImpl

    @staticmethod
    def get_builder_cls() -> type[FovealBuilder]:
        return FovealBuilder

    @classmethod
    def supports_head_size(cls, head_size: int) -> bool:
        # With rows that are not aligned to 16 bytes, a call might copy the whole cache.
        return head_size % 8 == 0 and head_size <= LARGEST_HEAD

    @classmethod
    def supports_attn_type(cls, attn_type: str) -> bool:
        return attn_type in (
            AttentionType.DECODER,
            AttentionType.ENCODER,
            AttentionType.ENCODER_ONLY,
            AttentionType.ENCODER_DECODER,
        )

    @classmethod
    def supports_sliding_window(cls) -> bool:
        return True

    @classmethod
    def supports_sink(cls) -> bool:
        return True

    @classmethod
    def supports_non_causal(cls) -> bool:
        return True

    @classmethod
    def supports_per_head_quant_scales(cls) -> bool:
        return True

    @classmethod
    def supports_batch_invariance(cls) -> bool:
        return True

    # vLLM 0.26 asks the next two. Later releases lay the cache out themselves.

    @staticmethod
    def get_kv_cache_shape(
        num_blocks: int,
        block_size: int,
        num_kv_heads: int,
        head_size: int,
        cache_dtype_str: str = "auto",
    ) -> tuple[int, ...]:
        return num_blocks, num_kv_heads, block_size, 2 * head_size

    @staticmethod
    def get_kv_cache_stride_order(include_num_layers_dimension: bool = False) -> tuple[int, ...]:
        """FlashAttention's orders, which the connectors that move pages between servers expect."""
        heads_first = utils.get_kv_cache_layout() == "HND"
        if include_num_layers_dimension:
            return (1, 2, 0, 3, 4) if heads_first else (1, 0, 3, 2, 4)
        return (0, 1, 2, 3) if heads_first else (0, 2, 1, 3)


class LatentBackend(_Claims, MLACommonBackend):
    supported_kv_cache_dtypes: ClassVar = [*_Claims.supported_kv_cache_dtypes, SCALED_BLOCKS]

    @staticmethod
    def get_impl_cls() -> type[LatentImpl]:
        return LatentImpl

    @staticmethod
    def get_builder_cls() -> type[LatentBuilder]:
        return LatentBuilder

    @classmethod
    def supports_combination(
        cls, head_size: int, dtype: torch.dtype, kv_cache_dtype: str | None, *others: Any, **_: Any
    ) -> str | None:
        if kv_cache_dtype != SCALED_BLOCKS:
            return super().supports_combination(head_size, dtype, kv_cache_dtype)
        capability = others[-1]
        if (head_size, dtype, capability.major) == (LARGEST_LATENT_HEAD, torch.bfloat16, 9):
            return None
        return f"{SCALED_BLOCKS} needs a Hopper GPU, a bfloat16 model and a latent head of 576"

    @staticmethod
    def get_kv_cache_shape(
        num_blocks: int,
        block_size: int,
        num_kv_heads: int,
        head_size: int,
        cache_dtype_str: str = "auto",
    ) -> tuple[int, ...]:
        """Only vLLM 0.26 asks."""
        row = SCALED_ROW_BYTES if cache_dtype_str == SCALED_BLOCKS else head_size
        return num_blocks, block_size, row


class SparseBackend(LatentBackend):
    @staticmethod
    def get_impl_cls() -> type[SparseImpl]:
        return SparseImpl

    @staticmethod
    def get_builder_cls() -> type[SparseBuilder]:
        return SparseBuilder

    @staticmethod
    def get_supported_kernel_block_sizes(kv_cache_spec: Any = None) -> list[MultipleOf]:
        return [MultipleOf(64)]  # The indexer shares the pages, and needs that.

    @classmethod
    def is_sparse(cls) -> bool:
        return True
