"""The functions of foveal._core, with their arguments, as calls of torch's operators.

The extension comes here when torch traces, transforms or watches a call.
"""

from typing import Any

import torch
from torch import Tensor

from foveal import PreparedMask, Rope, _core
from foveal._frameworks import dtype_name
from foveal._weights import spread
from foveal.integrations.torch._gradients import (
    differentiable_attention,
    needs_gradient,
    why_no_gradient,
)
from foveal.integrations.torch._onnx import call
from foveal.integrations.torch._operators import (
    FUNCTION_PARTS,
    FUNCTIONS,
    NUMBER_OR_TENSOR,
    rope_arguments,
    written_by_append,
)
from foveal.integrations.torch._traced import traced

_SCALES = {
    operation: [name for name, kind, _ in declared if kind == "Scale"]
    for operation, declared in _core.PARAMETERS.items()
}


def _as_tensor(scale: Any, like: Tensor) -> Any:
    """Scales may be plain numbers."""
    is_number = scale is not None and not isinstance(scale, Tensor)
    return like.new_full((), scale, dtype=torch.float32) if is_number else scale


def _result_dtype(asked: Any, out: Tensor | None) -> Any:
    if asked is None:
        return None if out is None else out.dtype
    return asked if isinstance(asked, torch.dtype) else getattr(torch, dtype_name(asked), asked)


def _into(name: str, given: Tensor | None, result: Tensor, written: Tensor | None = None) -> Tensor:
    """Where `written` is false, `given` keeps what it holds."""
    if given is None:
        return result
    if given.shape != result.shape:
        raise ValueError(f"{name} has shape {tuple(given.shape)}; expected {tuple(result.shape)}")
    if given.dtype != result.dtype:
        raise TypeError(f"{name} has dtype {given.dtype}; expected {result.dtype}")
    return given.copy_(result if written is None else torch.where(written, result, given))


def _pop_out(operation: str, first: Tensor, options: dict[str, Any]) -> Tensor | None:
    """Also spells the options that attention and matmul share as their operators do."""
    out: Tensor | None = options.pop("out", None)
    options.pop("workspace", None)  # An operator's scratch comes from torch.
    options["out_dtype"] = _result_dtype(options.get("out_dtype"), out)
    for name in _SCALES[operation]:
        options[name] = _as_tensor(options.get(name), first)
    return out


def _is_differentiated_by_a_transform(given: dict[str, Any]) -> bool:
    """torch.func finds a gradient's function only above the dispatcher."""
    if torch.compiler.is_compiling() or not torch._C._are_functorch_transforms_active():
        return False
    return needs_gradient(*given.values()) and why_no_gradient(given) is None


def attention(q: Tensor, k: Tensor, v: Tensor, **options: Any) -> Any:
    out, lse = _pop_out("attention", q, options), options.pop("lse", None)
    options["return_lse"] = options.get("return_lse", False) or lse is not None
    causal = options.pop("causal", False)
    if causal:
        options["causal"] = causal if isinstance(causal, str) else "bottom_right"
    options["window_left"], options["window_right"] = options.pop("window", None) or (None, None)
    if isinstance(options.get("mask"), PreparedMask):
        options["mask"], options["mask_blocks"] = options["mask"]
    for name in NUMBER_OR_TENSOR:
        if isinstance(options.get(name), Tensor):
            options[f"{name}s"] = options.pop(name)
    for name in FUNCTIONS:
        if options.get(name) is not None:
            operations, integers, reals, arrays = traced(name, options[name], q)
            parts = (operations, integers, reals, [torch.as_tensor(x) for x in arrays] or None)
            options.update({name + end: x for end, x in zip(FUNCTION_PARTS, parts, strict=True)})
    if _is_differentiated_by_a_transform(given := {"q": q, "k": k, "v": v} | options):
        results = differentiable_attention(given)
    else:
        results = call("attention", q, k, v, **options)

    bounds, owned = options.get("cu_seqlens_q"), None
    if bounds is not None and (out is not None or lse is not None):
        tokens = torch.arange(q.shape[0], device=q.device)
        owned = (tokens >= bounds[0]) & (tokens < bounds[-1])
    out = _into("out", out, results[0], None if owned is None else owned[:, None, None])
    return (out, _into("lse", lse, results[1], owned)) if options["return_lse"] else out


def matmul(a: Tensor, b: Any, **options: Any) -> Tensor:
    out = _pop_out("matmul", a, options)
    options = spread("matmul", options | {"b": b})
    return _into("out", out, call("matmul", a, options.pop("b"), **options))


def grouped_matmul(a: Tensor, b: Any, offsets: Tensor, **options: Any) -> Tensor:
    out = _pop_out("grouped_matmul", a, options)
    options = spread("grouped_matmul", options | {"b": b})
    result: Tensor = call("grouped_matmul", a, options.pop("b"), offsets, **options)
    if out is None:
        return result
    rows = torch.arange(a.shape[0], device=a.device)[:, None]
    return _into("out", out, result, (rows >= offsets[0]) & (rows < offsets[-1]))


def apply_rope(
    x: Tensor, positions: Tensor | None, rope: Rope, layout: str, out: Tensor | None
) -> Tensor:
    result = call("apply_rope", x, positions, layout=layout, **rope_arguments(rope))
    return _into("out", out, result)


def append(
    k: Tensor,
    v: Tensor | None,
    k_cache: Tensor,
    v_cache: Tensor | None,
    slots: Tensor,
    k_scale: Any = None,
    v_scale: Any = None,
    rope: Rope | None = None,
    positions: Tensor | None = None,
    q: Tensor | None = None,
    layout: str = "bshd",
) -> None:
    given: dict[str, Any] = {"k": k, "v": v, "k_cache": k_cache, "v_cache": v_cache, "q": q}
    given |= {"k_scale": _as_tensor(k_scale, k), "v_scale": _as_tensor(v_scale, k)}
    given |= {"slots": slots, "positions": positions, "layout": layout} | rope_arguments(rope)
    # The compiler rewrites an operator that writes; torch.func.functionalize cannot.
    if torch.compiler.is_compiling() or not torch._is_functional_tensor(k_cache):
        torch.ops.foveal.append(**given)
        return
    copies = torch.ops.foveal.appended(**given)
    for name, copy in zip(written_by_append(given), copies, strict=True):
        given[name].copy_(copy)


def merge(
    outs: list[Tensor],
    lses: list[Tensor],
    layout: str,
    out: Tensor | None,
    lse: Tensor | None,
    out_dtype: Any,
) -> tuple[Tensor, Tensor]:
    results = call("merge", outs, lses, layout, _result_dtype(out_dtype, out))
    return _into("out", out, results[0]), _into("lse", lse, results[1])


def rms_norm(
    x: Tensor,
    weight: Tensor | None = None,
    eps: float = 1e-6,
    residual: Tensor | None = None,
    out: Tensor | None = None,
    total: Tensor | None = None,
) -> Any:
    if residual is None and total is not None:
        raise ValueError("rms_norm: total is given without residual")
    results = call("rms_norm", x, weight, eps, residual)
    out = _into("out", out, results[0])
    return out if residual is None else (out, _into("total", total, results[1]))


def prepare_mask(mask: Tensor, blocks: Tensor | None) -> Tensor:
    return _into("blocks", blocks, torch.ops.foveal.mask_blocks(mask))
