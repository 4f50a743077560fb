"""The gradients of attention."""

from typing import Any

from foveal import _core


def attention_backward(
    grad_out: Any,
    q: Any,
    k: Any,
    v: Any,
    out: Any,
    lse: Any,
    *,
    grad_lse: Any = None,
    mask_gradient: bool = True,
    grad_q: Any = None,
    grad_k: Any = None,
    grad_v: Any = None,
    grad_mask: Any = None,
    grad_sinks: Any = None,
    **options: Any,
) -> dict[str, Any]:
    """The gradients of `out, lse = attention(q, k, v, return_lse=True, **options)`, by name.

    The result has "q", "k" and "v", and "mask" and "sinks" if the call has an additive mask or
    sinks. Each has its array's shape and dtype. docs/training.md defines them.

    Args:
        grad_out, grad_lse: The gradients of the forward call's results.
        mask_gradient: False saves the time and memory of the mask's gradient.
        grad_q, grad_k, grad_v, grad_mask, grad_sinks: Arrays to write, of any floating dtype.
    """
    if not mask_gradient and grad_mask is not None:
        raise ValueError("attention_backward: grad_mask cannot go with mask_gradient=False")
    given = {"out": out, "lse": lse, "grad_out": grad_out, "grad_lse": grad_lse}
    given |= {"grad_q": grad_q, "grad_k": grad_k, "grad_v": grad_v}
    given |= {"grad_mask": grad_mask, "grad_sinks": grad_sinks}
    return _core.attention_backward((q, k, v), options, given, bool(mask_gradient))
