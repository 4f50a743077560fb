"""foveal's functions, in a form that `torch.compile` can trace with no break in its graph.

The dispatcher costs more host time than a whole direct call, so eager calls go round it.
"""

from typing import Any, Literal

import torch
from torch import Tensor
from torch.compiler import is_compiling

import foveal
from foveal import PackedWeights, PreparedMask, Rope
from foveal.integrations.torch import _recorded
from foveal.integrations.torch._gradients import needs_gradient, why_no_gradient
from foveal.integrations.torch._hand_back import is_recorded
from foveal.integrations.torch._operators import FUNCTIONS
from foveal.integrations.torch._traced import traced

_SEEDS = 2**63 - 1


def attention(q: Tensor, k: Tensor, v: Tensor, **options: Any) -> Any:
    """`foveal.attention`, which can also be compiled, and takes part in autograd.

    If `dropout` has no `seed`, one is drawn from torch's generator.
    """
    if options.get("dropout") and options.get("seed") is None:
        options["seed"] = torch.randint(_SEEDS, (), device=q.device)
    if is_compiling():
        return _recorded.attention(q, k, v, **options)
    for name in FUNCTIONS:
        if options.get(name) is not None:  # Now, to see whether what it captures requires grad.
            options[name] = traced(name, options[name], q)
    if not (torch.is_grad_enabled() and needs_gradient(q, k, v, *options.values())):
        return foveal.attention(q, k, v, **options)
    # A trace is left to fail if its gradient is asked for, so that it can be made in grad mode.
    if (reason := why_no_gradient({"q": q, "k": k, "v": v} | options)) and not is_recorded(q):
        raise ValueError(f"attention: {reason}; use torch.no_grad() or torch.inference_mode()")
    if isinstance(mask := options.get("mask"), PreparedMask):
        mask._check()
    return _recorded.attention(q, k, v, **options)


def matmul(a: Tensor, b: Tensor | PackedWeights, **options: Any) -> Tensor:
    """`foveal.matmul`, which can also be compiled."""
    if is_compiling():
        return _recorded.matmul(a, b, **options)
    return foveal.matmul(a, b, **options)


def grouped_matmul(a: Tensor, b: Tensor | PackedWeights, offsets: Tensor, **options: Any) -> Tensor:
    """`foveal.grouped_matmul`, which can also be compiled."""
    if is_compiling():
        return _recorded.grouped_matmul(a, b, offsets, **options)
    return foveal.grouped_matmul(a, b, offsets, **options)


def rms_norm(x: Tensor, weight: Tensor | None = None, **options: Any) -> Any:
    """`foveal.rms_norm`, which can also be compiled."""
    if is_compiling():
        return _recorded.rms_norm(x, weight, **options)
    return foveal.rms_norm(x, weight, **options)


def apply_rope(
    x: Tensor,
    positions: Tensor | None,
    rope: Rope,
    *,
    layout: Literal["bshd", "bhsd"] = "bshd",
    out: Tensor | None = None,
) -> Tensor:
    """`foveal.apply_rope`, which can also be compiled."""
    if is_compiling():
        return _recorded.apply_rope(x, positions, rope, layout, out)
    return foveal.apply_rope(x, positions, rope, layout=layout, out=out)


def append(
    k: Tensor,
    v: Tensor | None,
    k_cache: Tensor,
    v_cache: Tensor | None,
    slots: Tensor,
    **options: Any,
) -> None:
    """`foveal.append`, which can also be compiled."""
    if is_compiling():
        _recorded.append(k, v, k_cache, v_cache, slots, **options)
    else:
        foveal.append(k, v, k_cache, v_cache, slots, **options)
