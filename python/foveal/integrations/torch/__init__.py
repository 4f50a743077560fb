"""foveal in PyTorch: drop-ins for SDPA and FlexAttention, and operators that can be compiled."""

from foveal.integrations.torch._flex import flex_attention
from foveal.integrations.torch._functions import (
    append,
    apply_rope,
    attention,
    grouped_matmul,
    matmul,
    rms_norm,
)
from foveal.integrations.torch._linear import Linear, QuantisedLinear, swap_linear
from foveal.integrations.torch._sdpa import route_sdpa, scaled_dot_product_attention

__all__ = [
    "Linear",
    "QuantisedLinear",
    "append",
    "apply_rope",
    "attention",
    "flex_attention",
    "grouped_matmul",
    "matmul",
    "rms_norm",
    "route_sdpa",
    "scaled_dot_product_attention",
    "swap_linear",
]
