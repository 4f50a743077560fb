"""Attention's place in autograd."""

from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

Arguments = dict[str, Any]

DIFFERENTIABLE = ("q", "k", "v", "mask", "sinks")
_NOWHERE = ("key_indices", "q_rope", "k_rope")
_ONLY_ON_THE_CPU = ("page_table", "beam_table")
LARGEST_HEAD_ON_A_GPU = 256
_LIST = "_arrays"  # How the name of a list of tensors ends: those that a function captures.


def has_backward(tensor: Tensor) -> bool:
    """Whether its device has a backward kernel."""
    return tensor.is_cpu or (tensor.is_cuda and torch.version.hip is None)


def _lacking(given: Arguments) -> str | None:
    """What attention_backward would refuse, so that the forward call can say so."""
    names = _NOWHERE if given["q"].is_cpu else (*_NOWHERE, *_ONLY_ON_THE_CPU)
    if name := next((one for one in names if given.get(one) is not None), None):
        return name
    if given["q"].is_cpu:
        return None
    if given["k"].itemsize == 1:
        return "an 8-bit cache"
    too_wide = max(given[one].shape[-1] for one in "qv") > LARGEST_HEAD_ON_A_GPU
    return f"a head size above {LARGEST_HEAD_ON_A_GPU}" if too_wide else None


def _requires_grad(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_requires_grad, value))
    return isinstance(value, Tensor) and value.requires_grad


def needs_gradient(*values: Any) -> bool:
    return torch.is_grad_enabled() and _requires_grad(values)


def why_no_gradient(given: Arguments) -> str | None:
    """For attention's arguments, some of which require grad. None if they can all have one."""
    for name, value in given.items():
        if not _requires_grad(value):
            continue
        if not has_backward(given["q"]):
            return f"{name} requires grad, and foveal has no backward pass on {given['q'].device}"
        if name not in DIFFERENTIABLE or tree_leaves(value)[0].itemsize == 1:
            return f"{name} requires grad; only q, k, v, mask and sinks can, in 16 or 32 bits"
        if lacking := _lacking(given):
            return (
                f"{name} requires grad, and {lacking} has no backward pass on {given['q'].device}"
            )
    return None


def _split(given: Arguments) -> tuple[Any, ...]:
    """Autograd sees only the tensors that are a function's own arguments."""
    tensors = [
        (name, one)
        for name, value in given.items()
        for one in (value if name.endswith(_LIST) and value else [value])
        if isinstance(one, Tensor)
    ]
    names = tuple(name for name, _ in tensors)
    options = {name: value for name, value in given.items() if name not in names}
    return _Call(options, names), *(one for _, one in tensors)


class _Call:
    """The arguments that are not tensors, and the names of those that are."""

    def __init__(self, options: Arguments, names: tuple[str, ...]) -> None:
        self.options, self.names = options, names

    def joined(self, tensors: Any) -> Arguments:
        given = dict(self.options)
        for name, tensor in zip(self.names, tensors, strict=True):
            given[name] = [*given.get(name, ()), tensor] if name.endswith(_LIST) else tensor
        return given


class _Backward(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(call: _Call, *tensors: Tensor) -> Any:
        return tuple(torch.ops.foveal.attention_backward(**call.joined(tensors)))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        raise RuntimeError("foveal's attention has no second derivative")


class _Attention(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(call: _Call, *tensors: Tensor) -> Any:
        return torch.ops.foveal.attention(**call.joined(tensors))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.call = inputs[0]
        ctx.save_for_backward(*output, *inputs[1:])

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor, grad_lse: Tensor) -> Any:
        out, lse, *tensors = ctx.saved_tensors
        needed = dict(zip(ctx.call.names, ctx.needs_input_grad[1:], strict=True))
        given = {"grad_out": grad_out, "grad_lse": grad_lse, "out": out, "lse": lse}
        given |= {"mask_gradient": needed.get("mask", False)} | ctx.call.joined(tensors)
        results = _Backward.apply(*_split(given))  # type: ignore[no-untyped-call]
        gradients = dict(zip(DIFFERENTIABLE, results, strict=True))
        return None, *(gradients[name] if needed[name] else None for name in ctx.call.names)


def differentiable_attention(given: Arguments) -> tuple[Tensor, Tensor]:
    """The operator's results, with their gradients' function."""
    out, lse = _Attention.apply(*_split(given | {"return_lse": True}))  # type: ignore[no-untyped-call]
    return out, lse if given.get("return_lse") else lse.new_empty(0)
