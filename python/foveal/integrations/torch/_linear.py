"""Linear layers whose products are foveal's."""

from collections.abc import Callable
from typing import Any, Self, TypeVar

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

import foveal
from foveal import ArraySpec, PackedWeights
from foveal._frameworks import cuda_is_hip
from foveal.integrations.torch import _recorded
from foveal.integrations.torch._autocast import FLOATS, autocast
from foveal.integrations.torch._functions import matmul
from foveal.integrations.torch._gradients import needs_gradient
from foveal.integrations.torch._hand_back import _missing, warn_of_hand_back

_Model = TypeVar("_Model", bound=nn.Module)


def _refusal(weight: Tensor) -> str | None:
    if weight.dtype not in FLOATS:
        return f"its weight has dtype {weight.dtype}; expected float32, bfloat16 or float16"
    if reason := _missing(weight.device):
        return f"foveal has no kernels for {weight.device}: {reason}"
    return None


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """As `torch.nn.functional.linear`, which runs whatever foveal cannot."""
    reason = _refusal(weight)
    if needs_gradient(x, weight, bias) or forward_ad._current_level >= 0:
        reason = "a derivative is needed, and foveal's matmul has none (use torch.no_grad())"
    if x.is_nested or x.layout != torch.strided:
        reason = "the input is nested or sparse"
    if reason is None:
        x, weight, bias = autocast(x, weight, bias)
        return matmul(x, weight.t(), bias=bias)
    if not torch.compiler.is_compiling():
        warn_of_hand_back("torch runs a linear layer", reason)
    return nn.functional.linear(x, weight, bias)


class Linear(nn.Linear):
    """`torch.nn.Linear`, with the same arguments, parameters and state dict."""

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def swap_classes(model: nn.Module, classes: dict[type, type]) -> None:
    """Only the class changes, so hooks, ties and references to the layers all hold."""
    layers = {name: layer for name, layer in model.named_modules() if type(layer) in classes}
    for name, layer in layers.items():
        weight: Any = layer.weight if hasattr(layer, "weight") else None
        if type(weight) is not nn.Parameter or "forward" in vars(layer):
            reason: str | None = "another library has replaced its weight or its forward method"
        else:
            reason = _refusal(weight)
        if reason:
            raise ValueError(f"swap_linear: cannot take the layer {name!r}: {reason}")
    for layer in layers.values():
        layer.__class__ = classes[type(layer)]


def swap_linear(model: _Model) -> _Model:
    """Makes each `torch.nn.Linear` in `model` a `Linear`, in place. Subclasses are left alone.

    If foveal cannot run one of them, this raises ValueError and changes none.
    """
    swap_classes(model, {nn.Linear: Linear})
    return model


class QuantisedLinear(nn.Module):
    """`x @ weights + bias`, for weights of 4 or 8 bits.

    Args:
        weights: [in, out]. A PackedWeights, or a tensor of int8 or float8_e4m3fn.
        scale: The `b_scale` of 8-bit weights.
        rows: For each row of the weights, the input's channel that it multiplies.
        quantiser: Gives the `a` and `a_scale` for a matrix of inputs.
    """

    codes: Tensor
    scales: Tensor | None
    zeros: Tensor | None
    bias: Tensor | None
    rows: Tensor | None

    def __init__(
        self,
        weights: PackedWeights | Tensor,
        *,
        scale: Tensor | None = None,
        bias: Tensor | None = None,
        rows: Tensor | None = None,
        quantiser: Callable[[Tensor], tuple[Tensor, Tensor]] | None = None,
    ) -> None:
        super().__init__()
        if len(weights.shape) != 2:
            raise ValueError(
                f"QuantisedLinear: weights has shape {list(weights.shape)}; expected [in, out]"
            )
        depth, self.out_features = weights.shape
        if rows is not None and (rows.shape != (depth,) or bool((rows < 0).any())):
            raise ValueError(f"QuantisedLinear: rows must be {depth} indices, one for each row")
        self.in_features = depth if rows is None else int(rows.max()) + 1
        self.quantiser = quantiser
        if isinstance(weights, PackedWeights):
            self.format = f"int4, version {weights.version}"
            self._packing, self._dtype = weights.version, torch.int32
            codes, scales, zeros = weights.codes, weights.scales, weights.zeros
        elif weights.itemsize == 1:
            self.format = str(weights.dtype).removeprefix("torch.")
            self._packing, self._dtype = 0, weights.dtype
            # As integers, which `.to(dtype)` leaves alone.
            codes, scales, zeros = weights.t().contiguous().view(torch.int8), scale, None
        else:
            raise TypeError(f"QuantisedLinear: weights has dtype {weights.dtype}; expected 8 bits")
        self._check_device(codes.device)
        x = ArraySpec((1, depth), "float32")
        foveal.explain_matmul(x, weights, b_scale=scale, bias=bias, device="cpu")  # To check them.
        buffers = {"codes": codes, "scales": scales, "zeros": zeros, "bias": bias, "rows": rows}
        for name, buffer in buffers.items():
            self.register_buffer(name, None if buffer is None else torch.as_tensor(buffer).detach())

    def _check_device(self, device: torch.device) -> None:
        if device.type != "cpu" and (device.type != "cuda" or cuda_is_hip()):
            raise ValueError(
                f"QuantisedLinear: only CPUs and NVIDIA GPUs take {self.format} weights, "
                f"not {device}"
            )

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """So that a move is refused, and not the first call after it."""
        self._check_device(fn(self.codes[:0]).device)
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        return self

    def get_extra_state(self) -> Tensor:
        return torch.tensor(list(self.format.encode()), dtype=torch.uint8)

    def set_extra_state(self, state: Tensor) -> None:
        if (stored := bytes(state.tolist()).decode()) != self.format:
            raise ValueError(
                f"QuantisedLinear: the stored weights are {stored}; expected {self.format}"
            )

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.out_features}, {self.format}"

    def forward(self, input: Tensor) -> Tensor:
        if input.shape[-1] != self.in_features:
            raise ValueError(
                f"QuantisedLinear: input has {input.shape[-1]} channels; "
                f"expected {self.in_features}"
            )
        (x,) = autocast(input.reshape(-1, self.in_features))
        a, a_scale = (x, None) if self.quantiser is None else self.quantiser(x)
        if a.itemsize == 1 and a.dtype != self._dtype:
            a = a.to(x.dtype)  # Exact.
        if self.rows is not None:
            a = a.index_select(1, self.rows)
        b = self.codes if self._packing else self.codes.view(self._dtype).t()
        # The operator lets a model run in grad mode, and raises if a gradient is asked for.
        product = _recorded.matmul if needs_gradient(a, a_scale) else matmul
        out = product(
            a,
            b,
            a_scale=a_scale,
            b_scale=self.scales,
            b_zero=self.zeros,
            b_packing=self._packing,
            bias=self.bias,
            out_dtype=x.dtype,
        )
        return out.view(*input.shape[:-1], self.out_features)
