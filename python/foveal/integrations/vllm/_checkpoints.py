"""`--quantization foveal` for a quantised checkpoint. vLLM loads it, and foveal multiplies."""

from functools import partial
from typing import Any

import torch
from vllm.config import get_current_vllm_config
from vllm.logger import init_logger
from vllm.model_executor.kernels import linear as kernels
from vllm.model_executor.layers.linear import LinearBase, UnquantizedLinearMethod
from vllm.model_executor.layers.quantization.auto_awq import AutoAWQConfig
from vllm.model_executor.layers.quantization.auto_gptq import AutoGPTQConfig
from vllm.model_executor.layers.quantization.compressed_tensors.compressed_tensors import (
    CompressedTensorsConfig,
    CompressedTensorsLinearMethod,
)
from vllm.model_executor.layers.quantization.fp8 import Fp8Config
from vllm.model_executor.layers.vocab_parallel_embedding import UnquantizedEmbeddingMethod
from vllm.platforms import current_platform

from foveal.integrations.vllm._linear import method_for
from foveal.integrations.vllm._quantised import FovealFp8, FovealFp8Blocks, FovealIntegers
from foveal.integrations.vllm._quantization import refuse_invariance

LOG = init_logger("vllm.foveal")

# Those of vLLM's methods and schemes that leave all their arithmetic to the kernel they choose.
_SCHEMES = (
    "AutoGPTQLinearMethod",
    "AutoAWQMarlinLinearMethod",
    "Fp8LinearMethod",
    "CompressedTensorsWNA16",
    "CompressedTensorsW8A8Fp8",
)
_CANDIDATES = {
    FovealIntegers: kernels._POSSIBLE_KERNELS,
    FovealFp8: kernels._POSSIBLE_FP8_KERNELS,
    FovealFp8Blocks: kernels._POSSIBLE_FP8_BLOCK_KERNELS,
}


def _with_foveal_first(create_weights: Any, *arguments: Any, **keywords: Any) -> None:
    """`register_linear_kernel` would put a kernel last, and for every later model."""
    lists = {
        kernel: each.setdefault(current_platform._enum, []) for kernel, each in _CANDIDATES.items()
    }
    for kernel, candidates in lists.items():
        candidates.insert(0, kernel)
    try:
        create_weights(*arguments, **keywords)
    finally:
        for kernel, candidates in lists.items():
            candidates.remove(kernel)


class _ByFoveal:
    def get_quant_method(self, layer: torch.nn.Module, prefix: str) -> Any:
        refuse_invariance()
        if (backend := get_current_vllm_config().kernel_config.linear_backend) != "auto":
            raise ValueError(f"--linear-backend {backend} contradicts --quantization foveal")
        method = super().get_quant_method(layer, prefix)  # type: ignore[misc]
        if method is None or type(method) in (UnquantizedLinearMethod, UnquantizedEmbeddingMethod):
            return method_for(layer) or method
        scheme = layer.scheme if type(method) is CompressedTensorsLinearMethod else method
        if (name := type(scheme).__name__) in _SCHEMES:
            method.create_weights = partial(_with_foveal_first, method.create_weights)
        elif isinstance(layer, LinearBase) or "MoE" in name:
            LOG.warning_once("foveal leaves layers to vLLM: it has no kernel for %s", name)
        return method


class FovealGptqConfig(_ByFoveal, AutoGPTQConfig):
    pass


class FovealAwqConfig(_ByFoveal, AutoAWQConfig):
    pass


class FovealFp8Config(_ByFoveal, Fp8Config):
    pass


class FovealCompressedConfig(_ByFoveal, CompressedTensorsConfig):
    pass


_CONFIGS: dict[str, Any] = {
    "gptq": FovealGptqConfig,
    "awq": FovealAwqConfig,
    "fp8": FovealFp8Config,
    "compressed-tensors": FovealCompressedConfig,
}


def config_of(settings: dict[str, Any]) -> Any:
    """`settings` is a checkpoint's quantization_config."""
    if (method := str(settings.get("quant_method")).lower()) not in _CONFIGS:
        raise ValueError(
            f"--quantization foveal: the checkpoint's quant_method is {method!r}; "
            f"expected one of {', '.join(_CONFIGS)}"
        )
    return _CONFIGS[method].from_config(settings)
