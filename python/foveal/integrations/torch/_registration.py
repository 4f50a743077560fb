"""Makes a function an operator that each of torch's transforms knows what to do with."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

from foveal._frameworks import Torch
from foveal.integrations.torch import _onnx
from foveal.integrations.torch._gradients import (
    Arguments,
    differentiable_attention,
    why_no_gradient,
)

_LIBRARY = torch.library.Library("foveal", "FRAGMENT")  # type: ignore[no-untyped-call]
_TORCH = Torch()


class _WithoutBackward(torch.autograd.Function):
    """A model can be exported in grad mode. Only asking for the gradient fails."""

    @staticmethod
    def forward(ctx: Any, run: Callable[[], Any], reason: str, *tensors: Tensor) -> Any:
        ctx.reason = reason
        return run()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        raise RuntimeError(ctx.reason)


def _autograd(operator: torch._ops.OpOverload, names: list[str]) -> Callable[..., Any]:
    """torch's default would give a zero for each tangent."""

    def kernel(keys: Any, *values: Any) -> Any:
        if _onnx.is_exporting() and operator._opname in _onnx.STAND_INS:  # In a captured program.
            return _onnx.call(operator._opname, *values)

        def run() -> Any:
            with torch._C._AutoDispatchBelowAutograd():
                return operator.redispatch(keys & torch._C._after_autograd_keyset, *values)

        tensors = [one for one in tree_leaves(values) if isinstance(one, Tensor)]
        if any(map(_TORCH.has_tangent, tensors)):
            raise ValueError(f"{operator}: an argument has a tangent; foveal has no forward mode")
        if not (torch.is_grad_enabled() and any(one.requires_grad for one in tensors)):
            return run()
        is_transformed = torch._C._are_functorch_transforms_active()
        reason: str | None = (
            "an argument requires grad, and there is no backward pass for this call"
        )
        if operator._opname == "attention" and not is_transformed:
            given = dict(zip(names, values, strict=False))
            if (reason := why_no_gradient(given)) is None:
                return differentiable_attention(given)
        message = f"{operator}: {reason}; use torch.no_grad() or torch.inference_mode()"
        if operator._schema.is_mutable or is_transformed:
            raise ValueError(message)
        return _WithoutBackward.apply(run, message, *tensors)  # type: ignore[no-untyped-call]

    return kernel


def _vmap(operator: torch._ops.OpOverload, results: Callable[..., Any]) -> Callable[..., Any]:
    """One call for each entry of the mapped axis."""

    def rule(info: Any, axes: Sequence[Any], *values: Any) -> tuple[Any, int | None]:
        def entry(pick: Callable[[Tensor], Tensor]) -> Any:
            return tree_map(
                lambda x, axis: x if axis is None else pick(x.movedim(axis, 0)), values, tuple(axes)
            )

        declared = zip(operator._schema.arguments, axes, strict=False)
        written = [(one.name, axis) for one, axis in declared if one.is_write]
        if written and written[0][1] is None:
            raise ValueError(f"{operator}: {written[0][0]} is written, so vmap must map it too")
        each = [operator(*entry(lambda x, i=i: x[i])) for i in range(info.batch_size)]  # type: ignore[misc]
        if written:
            return None, None
        if each:
            return tree_map(lambda *parts: torch.stack(parts), *each), 0
        one = results(*entry(lambda x: x.new_empty(x.shape[1:])))
        return tree_map(lambda x: x[None][:0], one), 0

    return rule


def define(
    schema: str,
    run: Callable[[Arguments], Any],
    results: Callable[[Arguments], Any],
    *,
    any_strides: bool = True,
) -> None:
    """Adds an operator to `torch.ops.foveal`.

    Args:
        run: Takes the arguments by name. Some that have their defaults are left out.
        results: The same, but it only allocates what `run` would return.
        any_strides: Whether the compiler may pass other strides than those that it traced.
    """
    name = schema.partition("(")[0]
    layout = torch.Tag.flexible_layout if any_strides else torch.Tag.needs_exact_strides
    _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag, layout))  # type: ignore[no-untyped-call]
    operator = getattr(torch.ops.foveal, name).default
    names = [one.name for one in operator._schema.arguments]

    def by_position(function: Callable[[Arguments], Any]) -> Callable[..., Any]:
        return lambda *values: function(dict(zip(names, values, strict=False)))

    # The compiler must not trace into a kernel that it meets while it runs a frame eagerly.
    kernel = torch._disable_dynamo(by_position(run))  # type: ignore[attr-defined]
    _LIBRARY.impl(name, kernel, "CompositeExplicitAutograd")  # type: ignore[no-untyped-call]
    _LIBRARY.impl(name, _autograd(operator, names), "Autograd", with_keyset=True)  # type: ignore[no-untyped-call]
    torch.library.register_fake(operator, by_position(results), lib=_LIBRARY)
    torch.library.register_vmap(operator, _vmap(operator, by_position(results)), lib=_LIBRARY)
