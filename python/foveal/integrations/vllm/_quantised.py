"""`foveal.matmul` as vLLM's kernel for layers of integer or e4m3 weights."""

from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from vllm.config import get_current_vllm_config
from vllm.logger import init_logger
from vllm.model_executor.kernels import linear as kernels
from vllm.model_executor.utils import replace_parameter
from vllm.scalar_type import scalar_types

import foveal
from foveal import ArraySpec
from foveal.integrations.torch._codes import fields_of, layer_of_codes
from foveal.integrations.vllm._gating import fuse_gating
from foveal.integrations.vllm._norms import prefer_norms
from foveal.integrations.vllm._operators import mark_graph, operator

LOG = init_logger("vllm.foveal")

_INTEGERS = (scalar_types.uint4b8, scalar_types.uint4, scalar_types.uint8b128, scalar_types.uint8)
_BLOCK = 128
# vLLM 0.26 has the second names.
_Fp8: Any = getattr(kernels, "Fp8LinearKernel", None) or kernels.FP8ScaledMMLinearKernel
_Fp8Blocks: Any = (
    getattr(kernels, "Fp8BlockLinearKernel", None) or kernels.Fp8BlockScaledMMLinearKernel
)


def _call(
    a: Any, b: Any, a_scale: Any, b_scale: Any, b_zero: Any, bias: Any, *settings: Any
) -> partial[Any]:
    packing, dtype, gated = settings
    arrays = {"a_scale": a_scale, "b_scale": b_scale, "b_zero": b_zero, "bias": bias}
    activation: Any = "swiglu" if gated else None
    return partial(
        foveal.matmul, a, b, **arrays, b_packing=packing, out_dtype=dtype, activation=activation
    )


def _quantised_linear(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor | None,
    b_scale: Tensor,
    b_zero: Tensor | None,
    bias: Tensor | None,
    packing: int,
    dtype: torch.dtype,
    gated: bool,
) -> Tensor:
    out: Tensor = _call(a, b, a_scale, b_scale, b_zero, bias, packing, dtype, gated)()
    return out


def _trace(a: Tensor, b: Tensor, a_scale: Any, b_scale: Tensor, *others: Any) -> Tensor:
    packing, dtype, gated = others[2:]
    width = (b_scale if packing else b).shape[1]
    return a.new_empty((a.shape[0], width // 2 if gated else width), dtype=dtype)


product = operator(_quantised_linear, _trace)


@cache
def _warm(device: torch.device, *arguments: Any) -> None:
    foveal.warm([_call(*arguments)], device=device)


def _build_kernels(layer: Any, a: Any, b: Tensor, *others: Any) -> None:
    """For `product`'s arguments but the bias, which a layer that has one may not pass."""
    for bias in (None, getattr(layer, "bias", None)):
        arguments = [
            ArraySpec(one.shape, one.dtype, one.stride()) if isinstance(one, Tensor) else one
            for one in (a, b, *others[:3], bias, *others[3:])
        ]
        _warm(b.device, *arguments)


def _answer(refusal: str | None) -> tuple[bool, str | None]:
    if refusal:
        LOG.warning_once("foveal leaves layers to vLLM: %s", refusal)
    return not refusal, refusal


class FovealIntegers(kernels.MPLinearKernel):
    """Weights of 4 or 8 bits, under inputs of 16."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._model = get_current_vllm_config()
        prefer_norms(self._model)

    @classmethod
    def get_min_capability(cls) -> int:
        return 80

    @classmethod
    def can_implement(cls, c: Any) -> tuple[bool, str | None]:
        depth = c.partition_weight_shape[0]
        if c.weight_type not in _INTEGERS:
            return _answer(f"their weights are {c.weight_type}; expected integers of 4 or 8 bits")
        if c.act_type not in (torch.float16, torch.bfloat16):
            return _answer(f"their inputs are {c.act_type}; expected float16 or bfloat16")
        if depth % 32 or max(c.group_size, 0) % 32:
            return _answer("their rows, or groups of rows, are not multiples of 32")
        if getattr(c, "has_g_idx", False) and depth != c.full_weight_shape[0]:
            return _answer("tensor parallelism divides their groups of reordered rows")
        return _answer(None)

    def process_weights_after_loading(self, layer: Any) -> None:
        c, (depth, width) = self.config, self.config.partition_weight_shape
        words, scales = getattr(layer, self.w_q_name), getattr(layer, self.w_s_name)
        bits, device = c.weight_type.size_bits, words.device
        codes = fields_of(words.data.t() if words.input_dim == 0 else words.data, bits).t()
        scales = scales.data.t() if scales.output_dim == 0 else scales.data
        if c.zero_points:
            zeros = fields_of(getattr(layer, self.w_zp_name).data.t(), bits)[:, :width]
        else:
            zeros = torch.full(scales.shape, c.weight_type.bias, dtype=torch.uint8)
        if getattr(c, "has_g_idx", False):
            groups = getattr(layer, self.w_gidx_name).data.long()
        else:
            groups = torch.arange(depth) // (c.group_size if c.group_size > 0 else depth)
        packed = layer_of_codes(codes.cpu(), bits, scales.cpu(), zeros.cpu(), groups.cpu())

        self._packing = packed._packing
        names = (self.w_q_name, self.w_s_name, "foveal_zeros", "foveal_rows")
        arrays = (packed.codes, packed.scales, packed.zeros, packed.rows)
        for name, array in zip(names, arrays, strict=True):
            replace_parameter(layer, name, None if array is None else array.contiguous().to(device))
        # These follow the weights' values.
        mark_graph(self._model, [None if array is None else array.shape for array in arrays])
        # A GPU's SwiGLU over packed weights needs halves of whole tiles.
        gated = width % 32 == 0 and fuse_gating(layer, self._model, self.apply_weights)
        a = ArraySpec((2, depth if packed.rows is None else len(packed.rows)), c.act_type)
        _build_kernels(layer, a, *self._weights(layer), self._packing, c.act_type, gated)

    def apply_weights(
        self, layer: Any, x: Tensor, bias: Tensor | None = None, gated: bool = False
    ) -> Tensor:
        a = x.reshape(-1, x.shape[-1])
        if layer.foveal_rows is not None:
            a = a.index_select(1, layer.foveal_rows)
        out = product(a, *self._weights(layer), bias, self._packing, x.dtype, gated)
        return out.view(*x.shape[:-1], out.shape[1])

    def _weights(self, layer: Any) -> tuple[Tensor, None, Tensor, Tensor | None]:
        codes, scales = getattr(layer, self.w_q_name), getattr(layer, self.w_s_name)
        return codes if self._packing else codes.t(), None, scales, layer.foveal_zeros


class _E4m3:
    """vLLM quantises the inputs, in one kernel with the norm or the activation before."""

    @classmethod
    def is_supported(cls, compute_capability: int | None = None) -> tuple[bool, str | None]:
        old = compute_capability is not None and compute_capability < 89
        return _answer("this GPU cannot round their inputs to e4m3" if old else None)


class FovealFp8(_E4m3, _Fp8):
    """With scales by tensor, token or channel."""

    @classmethod
    def can_implement(cls, c: Any) -> tuple[bool, str | None]:
        blocks = c.weight_quant_key.scale.group_shape.is_per_group()
        return _answer("their weights have blocks, and their inputs none" if blocks else None)

    def process_weights_after_loading(self, layer: Any) -> None:
        weight, scale = self._get_layer_params(layer)[:2]
        by_token = self.config.activation_quant_key.scale.group_shape.is_per_token()
        a = ArraySpec((2, len(weight)), weight.dtype)
        a_scale = ArraySpec((2 if by_token else 1, 1), torch.float32)
        dtype = self.config.out_dtype
        _build_kernels(layer, a, weight, a_scale, scale.view(1, -1), None, 0, dtype, False)

    def apply_scaled_mm(
        self,
        *,
        A: Tensor,
        B: Tensor,
        out_dtype: torch.dtype,
        As: Tensor,
        Bs: Tensor,
        bias: Tensor | None,
        output_shape: list[int],
    ) -> Tensor:
        out = product(A, B, As.view(-1, 1), Bs.view(1, -1), None, bias, 0, out_dtype, False)
        return out.view(output_shape)


class FovealFp8Blocks(_E4m3, _Fp8Blocks):
    @classmethod
    def can_implement(cls, c: Any) -> tuple[bool, str | None]:
        inputs, weights = c.activation_quant_key.scale, c.weight_quant_key.scale
        shapes = tuple(inputs.group_shape), tuple(weights.group_shape)
        fits = shapes == ((1, _BLOCK), (_BLOCK, _BLOCK)) and not inputs.static
        return _answer(None if fits else f"their blocks are {shapes[1]}; expected 128 by 128")

    def process_weights_after_loading(self, layer: Any) -> None:
        name = "weight_scale_inv" if hasattr(layer, "weight_scale_inv") else "weight_scale"
        replace_parameter(layer, "weight", layer.weight.data)
        replace_parameter(layer, name, getattr(layer, name).data.float())  # It may be e8m0.
        weight, scale = layer.weight.t(), getattr(layer, name).t()
        a = ArraySpec((2, len(weight)), weight.dtype)
        a_scale = ArraySpec((2, len(scale)), torch.float32)
        _build_kernels(layer, a, weight, a_scale, scale, None, 0, self.config.out_dtype, False)

    def apply_block_scaled_mm(self, A: Tensor, B: Tensor, As: Tensor, Bs: Tensor) -> Tensor:
        return product(A, B.t(), As, Bs.t(), None, None, 0, self.config.out_dtype, False)
