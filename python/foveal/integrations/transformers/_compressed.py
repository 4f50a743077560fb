"""Reads a layer of a compressed-tensors checkpoint, through that library."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from foveal.integrations.torch import QuantisedLinear
from foveal.integrations.torch._codes import layer_of_codes

_FORMATS = ("pack-quantized", "int-quantized", "float-quantized", "naive-quantized")
_BLOCK = 128


def _spread(scale: Tensor, axis: int, block: int, size: int) -> Tensor:
    """Entries for blocks of that length, as matmul takes them: for blocks of 128, or for each."""
    if scale.shape[axis] == 1:
        return scale
    unit = _BLOCK if block % _BLOCK == 0 else 1
    return scale.repeat_interleave(block // unit, axis).narrow(axis, 0, -(-size // unit))


class _Inputs(nn.Module):
    """Quantises a layer's inputs as the checkpoint's scheme says."""

    scale: Any
    zero: Any

    def __init__(self, args: Any, stored: dict[str, Tensor]) -> None:
        super().__init__()
        if args.strategy not in ("token", "tensor", "group") or args.num_bits != 8:
            raise ValueError(
                f"its inputs have {args.num_bits} bits by {args.strategy}; "
                "expected 8, by token, tensor or group"
            )
        self.args = args
        self.register_buffer("scale", None if args.dynamic else stored["input_scale"])
        self.register_buffer("zero", stored.get("input_zero_point"))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        from compressed_tensors.quantization import quantize
        from compressed_tensors.quantization.utils import compute_dynamic_scales_and_zp

        args, tokens = self.args, x[None]
        if len(x) == 0:
            return x, x.new_ones(())
        scale, zero = (
            compute_dynamic_scales_and_zp(tokens, args, self)
            if args.dynamic
            else (self.scale, self.zero)
        )
        a = quantize(tokens, scale, zero, args, dtype=args.pytorch_dtype())[0]
        scale = scale.reshape(-1, scale.shape[-1] if scale.ndim else 1)
        block = args.group_size or 1
        if not args.symmetric:
            zero = zero.reshape(scale.shape).repeat_interleave(block, 1)
            a = a.to(x.dtype) - zero.to(x.dtype)  # Exact, being below 256.
        return a, _spread(scale, 1, block, x.shape[1])


class CompressedTensors:
    marker = "weight_scale"

    def __init__(self, settings: dict[str, Any], model: nn.Module) -> None:
        from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config

        sparse = (settings.get("sparsity_config") or {}).get("format", "dense") != "dense"
        for key in ("kv_cache_scheme", "transform_config", *["sparsity_config"] * sparse):
            if settings.get(key):
                raise ValueError(f"it has a {key}, which foveal does not apply")
        settings = copy.deepcopy(settings)
        for group in settings["config_groups"].values():
            # The library now refuses orders that it once wrote. Each layer's weight_g_idx has them.
            (group.get("weights") or {}).pop("actorder", None)
        config = QuantizationConfig.model_validate(settings)
        self.format = config.format
        marked = copy.deepcopy(model)  # It is on the meta device.
        apply_quantization_config(marked, config)
        self.schemes = {
            name: layer.quantization_scheme
            for name, layer in marked.named_modules()
            if hasattr(layer, "quantization_scheme")
        }
        for name, scheme in self.schemes.items():
            if scheme.weights is None or scheme.output_activations is not None:
                raise ValueError(f"the layer {name!r} quantises its outputs, or only its inputs")

    def layer(self, name: str, stored: dict[str, Tensor], depth: int) -> QuantisedLinear:
        if name not in self.schemes:
            raise ValueError("it has scales, but no config group targets it")
        scheme = self.schemes[name]
        args, inputs = scheme.weights, scheme.input_activations
        if (form := scheme.format or self.format) not in _FORMATS:
            raise ValueError(f"its format is {form!r}; expected one of {', '.join(_FORMATS)}")
        others: dict[str, Any] = {
            "bias": stored.get("bias"),
            "quantiser": inputs and _Inputs(inputs, stored),
        }
        weight = stored["weight_packed" if "weight_packed" in stored else "weight"]
        scales = stored["weight_scale"]
        scales = scales.view(1, 1) if scales.numel() == 1 else scales
        across, along = args.block_structure or (1, args.group_size or depth)

        if args.type == "float":
            if weight.dtype != torch.float8_e4m3fn or (scales.shape[1] > 1 and along % _BLOCK):
                raise ValueError(
                    f"it has {weight.dtype} in groups of {along}; "
                    f"expected float8_e4m3fn in multiples of {_BLOCK}"
                )
            scales = _spread(_spread(scales, 0, across, len(weight)), 1, along, depth)
            return QuantisedLinear(weight.t(), scale=scales.t().contiguous(), **others)

        zeros = (
            torch.zeros(scales.shape, dtype=torch.int8)
            if args.symmetric
            else stored["weight_zero_point"]
        )
        if "weight_packed" in stored:
            from compressed_tensors.compressors import unpack_from_int32

            weight = unpack_from_int32(weight, args.num_bits, (len(weight), depth))
            if zeros.dtype == torch.int32:
                zeros = unpack_from_int32(zeros, args.num_bits, scales.shape, packed_dim=0)
        if weight.dtype != torch.int8:
            raise ValueError(f"its weight has dtype {weight.dtype}; expected int8")
        columns = (
            torch.arange(len(weight)) // across
            if len(scales) > 1
            else torch.zeros(len(weight), dtype=torch.long)
        )
        codes, zeros = (
            x.view(torch.uint8).t() + (1 << (args.num_bits - 1))
            for x in (weight, zeros.view(scales.shape)[columns])
        )
        groups = stored.get("weight_g_idx", torch.arange(depth) // along).long()
        layer = layer_of_codes(
            codes, args.num_bits, scales[columns].t().contiguous(), zeros, groups, **others
        )
        if layer.rows is not None and inputs and inputs.strategy == "group":
            raise ValueError("it reorders inputs that are quantised by group")
        return layer
