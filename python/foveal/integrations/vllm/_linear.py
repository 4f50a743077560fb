"""A vLLM model's linear layers and logits, by `foveal.matmul`."""

from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from vllm.config import get_current_vllm_config
from vllm.model_executor.layers import linear
from vllm.model_executor.layers import vocab_parallel_embedding as embedding

import foveal
from foveal.integrations.vllm._gating import fuse_gating
from foveal.integrations.vllm._operators import operator


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None, gated: bool = False) -> Tensor:
    if x.dim() != 2:  # As a batch of products, it would need other kernels.
        out = _linear(x.reshape(-1, x.shape[-1]), weight, bias, gated)
        return out.view(*x.shape[:-1], out.shape[-1])
    return foveal.matmul(x, weight.t(), bias=bias, activation="swiglu" if gated else None)


def _trace(x: Tensor, weight: Tensor, bias: Tensor | None, gated: bool = False) -> Tensor:
    return x.new_empty((*x.shape[:-1], weight.shape[0] // (2 if gated else 1)))


product = operator(_linear, _trace)


@cache
def _build_kernels(weight: foveal.ArraySpec, bias: Any, gated: bool, device: torch.device) -> None:
    x = foveal.ArraySpec((2, weight.shape[0]), weight.dtype)
    call = partial(foveal.matmul, x, weight, activation="swiglu" if gated else None)
    # Under tensor parallelism or `skip_bias_add`, a layer with a bias may not pass it.
    foveal.warm([partial(call, bias=one) for one in {None, bias}], device=device)


class _Products:
    """Takes the place of two of vLLM's methods. The weights are made and loaded as vLLM's are."""

    def __init__(self) -> None:
        super().__init__()
        self._config = get_current_vllm_config()

    def process_weights_after_loading(self, layer: Any) -> None:
        weight, bias = layer.weight.t(), getattr(layer, "bias", None)
        if bias is not None:
            bias = foveal.ArraySpec(bias.shape, bias.dtype)
        layout = foveal.ArraySpec(weight.shape, weight.dtype, weight.stride())
        _build_kernels(layout, bias, fuse_gating(layer, self._config, self.apply), weight.device)

    def apply(self, layer: Any, x: Tensor, bias: Tensor | None = None, gated: bool = False) -> Any:
        return product(x, layer.weight, bias, gated)


class FovealLinear(_Products, linear.UnquantizedLinearMethod):
    pass


class FovealLogits(_Products, embedding.UnquantizedEmbeddingMethod):
    pass


linear.register_weight_loader_v2_supported_method(FovealLinear)


def method_for(layer: torch.nn.Module) -> Any:
    """None leaves a layer to vLLM. A model may take its logits from its embedding."""
    if isinstance(layer, linear.LinearBase):
        return FovealLinear()
    return FovealLogits() if isinstance(layer, embedding.VocabParallelEmbedding) else None
