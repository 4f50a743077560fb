"""`foveal.rms_norm`, as a provider of vLLM's two RMSNorm operators."""

from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from vllm import ir
from vllm.platforms import current_platform

import foveal
from foveal import ArraySpec
from foveal.integrations.vllm._operators import operator

PROVIDER = "foveal"
_FLOATS = (torch.float16, torch.bfloat16, torch.float32)


def _norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    return foveal.rms_norm(x, weight, eps=eps)


def _add_and_norm(x: Tensor, residual: Tensor, weight: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    return foveal.rms_norm(x, weight, eps=eps, residual=residual)


norm = operator(_norm, lambda x, *_: x.new_empty(x.shape))
add_and_norm = operator(_add_and_norm, lambda x, *_: (x.new_empty(x.shape), x.new_empty(x.shape)))


def _takes(x: Tensor, weight: Any, epsilon: float, variance_size: int | None = None) -> bool:
    """Gemma's norms, whose weights are wider than their inputs, stay with vLLM."""
    return (
        weight is not None
        and variance_size is None
        and x.dtype in _FLOATS
        and (weight.dtype, weight.shape) == (x.dtype, x.shape[-1:])
        and x.device.type == current_platform.device_type
        and 2 <= x.dim() <= 4
    )


def _takes_sum(
    x: Tensor, x_residual: Tensor, weight: Any, epsilon: float, variance_size: int | None = None
) -> bool:
    alike = x_residual.dtype == x.dtype and x_residual.shape == x.shape
    return alike and _takes(x, weight, epsilon, variance_size)


def _provide(
    x: Tensor, weight: Tensor | None, epsilon: float, variance_size: int | None = None
) -> Tensor:
    return norm(x, weight, epsilon)


def _provide_sum(
    x: Tensor,
    x_residual: Tensor,
    weight: Tensor | None,
    epsilon: float,
    variance_size: int | None = None,
) -> tuple[Tensor, Tensor]:
    return add_and_norm(x, x_residual, weight, epsilon)


def register() -> None:
    ir.ops.rms_norm.register_impl(PROVIDER, supports_args=_takes)(_provide)
    ir.ops.fused_add_rms_norm.register_impl(PROVIDER, supports_args=_takes_sum)(_provide_sum)


@cache
def _build_kernels(dtype: torch.dtype) -> None:
    example = partial(foveal.rms_norm, ArraySpec((2, 8), dtype), ArraySpec((8,), dtype))
    foveal.warm([example], device=current_platform.device_type)


def prefer_norms(config: Any) -> None:
    """The config's order is in the key of vLLM's compile cache. Each new worker sets its own."""
    orders = config.kernel_config.ir_op_priority
    if PROVIDER not in orders.rms_norm:
        orders.rms_norm = [PROVIDER, *orders.rms_norm]
        orders.fused_add_rms_norm = [PROVIDER, *orders.fused_add_rms_norm]
        orders.set_default()
    _build_kernels(config.model_config.dtype)
