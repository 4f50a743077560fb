"""Leaves an MLP's SwiGLU to the product before it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from vllm.model_executor.layers.activation import SiluAndMul
from vllm.model_executor.layers.linear import ColumnParallelLinear

from foveal.integrations.vllm._fusion import Fusion, as_returned_by, runs_as, take_owner


@dataclass
class _Gated:
    rows: Tensor


class Gating(Fusion):
    replaces = ("gate_up_proj", "act_fn")

    def gate_up_proj(self, x: Tensor) -> Any:
        layer = self._module.gate_up_proj
        return as_returned_by(layer, _Gated(layer._foveal_gated(layer, x, layer.bias, gated=True)))

    def act_fn(self, x: _Gated, next_layer: Any = None) -> Tensor:
        """The next layer quantises its own input, if it must."""
        return x.rows


def fuse_gating(layer: Any, config: Any, apply: Callable[..., Tensor]) -> bool:
    """Whether the layer's product, which `apply` makes, is to include SwiGLU."""
    module = take_owner(layer)
    activation: Any = getattr(module, "act_fn", None)
    if type(activation).__name__ == "ActAndMulQuant":  # Around a transformers model's.
        activation = activation.act
    if (
        config.lora_config is None  # An adapter adds to the product before the activation.
        and type(activation) is SiluAndMul
        and runs_as(layer, ColumnParallelLinear, "forward")
        and module.gate_up_proj is layer
        and not (layer.gather_output or layer.skip_bias_add)
    ):
        x = torch.empty(2, layer.input_size, dtype=layer.params_dtype, device="meta")
        layer._foveal_gated = apply
        if not Gating.install(module, config, x):
            del layer._foveal_gated
    return hasattr(layer, "_foveal_gated")
