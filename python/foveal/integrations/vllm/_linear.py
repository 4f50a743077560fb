"""A vLLM model's linear layers and logits, by `foveal.matmul`."""

from functools import cache, partial
from typing import Any

import torch
from vllm.model_executor.layers import linear
from vllm.model_executor.layers import vocab_parallel_embedding as embedding
from vllm.utils.torch_utils import direct_register_custom_op

import foveal


def _linear(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    if x.dim() != 2:  # As a batch of products, it would need other kernels.
        return _linear(x.reshape(-1, x.shape[-1]), weight, bias).view(*x.shape[:-1], len(weight))
    return foveal.matmul(x, weight.t(), bias=bias)


def _trace(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    return x.new_empty((*x.shape[:-1], weight.shape[0]))


direct_register_custom_op("foveal_linear", _linear, fake_impl=_trace)


@cache
def _build_kernels(weight: foveal.ArraySpec, bias: Any, device: torch.device) -> None:
    x = foveal.ArraySpec((2, weight.shape[0]), weight.dtype)
    # Under tensor parallelism or `skip_bias_add`, a layer with a bias may not pass it.
    foveal.warm(
        [partial(foveal.matmul, x, weight, bias=one) for one in {None, bias}], device=device
    )


class _Products:
    """Takes the place of two of vLLM's methods. The weights are made and loaded as vLLM's are."""

    def process_weights_after_loading(self, layer: Any) -> None:
        weight, bias = layer.weight.t(), getattr(layer, "bias", None)
        if bias is not None:
            bias = foveal.ArraySpec(bias.shape, bias.dtype)
        layout = foveal.ArraySpec(weight.shape, weight.dtype, weight.stride())
        _build_kernels(layout, bias, weight.device)

    def apply(self, layer: Any, x: torch.Tensor, bias: torch.Tensor | None = None) -> Any:
        product = torch.ops.vllm.foveal_linear if torch.compiler.is_compiling() else _linear
        return product(x, layer.weight, bias)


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
