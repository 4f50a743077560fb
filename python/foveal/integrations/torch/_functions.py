"""foveal's functions, in a form that torch can compile and trace.

The dispatcher costs more host time than a whole direct call, so eager calls go round it.
"""

from typing import Any, Literal

import torch
from torch import Tensor
from torch.compiler import is_compiling

import foveal
from foveal import PreparedMask, Rope
from foveal.integrations.torch._operators import rope_arguments


def _is_recorded() -> bool:
    """A tracer that did not see the call would keep its result as a constant."""
    return is_compiling() or torch._C._is_tracing()


def _as_tensor(scale: Any, like: Tensor) -> Any:
    """Scales may be plain numbers."""
    is_number = isinstance(scale, (int, float))
    return like.new_full((), scale, dtype=torch.float32) if is_number else scale


def _into(out: Tensor | None, result: Tensor) -> Tensor:
    if out is not None and out.shape != result.shape:
        raise ValueError(f"out has shape {tuple(out.shape)}; expected {tuple(result.shape)}")
    return result if out is None else out.copy_(result)


def _pop_out(options: dict[str, Any]) -> Tensor | None:
    out: Tensor | None = options.pop("out", None)
    if out is not None and options.get("out_dtype") is None:
        options["out_dtype"] = out.dtype
    return out


def attention(q: Tensor, k: Tensor, v: Tensor, **options: Any) -> Any:
    """`foveal.attention`, which can also be compiled, though then without `workspace`."""
    if not _is_recorded():
        return foveal.attention(q, k, v, **options)
    out, lse = _pop_out(options), options.pop("lse", None)
    options["return_lse"] = options.get("return_lse", False) or lse is not None
    causal = options.pop("causal", False)
    if causal:
        options["causal"] = causal if isinstance(causal, str) else "bottom_right"
    options["window_left"], options["window_right"] = options.pop("window", None) or (None, None)
    if isinstance(options.get("mask"), PreparedMask):
        options["mask"], options["mask_blocks"] = options["mask"]
    if isinstance(options.get("q_offset"), Tensor):
        options["q_offsets"] = options.pop("q_offset")
    for name in ("q_scale", "k_scale", "v_scale"):
        options[name] = _as_tensor(options.get(name), q)
    results = torch.ops.foveal.attention(q, k, v, **options)
    out = _into(out, results[0])
    return (out, _into(lse, results[1])) if options["return_lse"] else out


def matmul(a: Tensor, b: Tensor, **options: Any) -> Tensor:
    """`foveal.matmul`, which can also be compiled, though then without `workspace`."""
    if not _is_recorded():
        return foveal.matmul(a, b, **options)
    out = _pop_out(options)
    return _into(out, torch.ops.foveal.matmul(a, b, **options))


def apply_rope(
    x: Tensor,
    positions: Tensor | None,
    rope: Rope,
    *,
    layout: Literal["bshd", "bhsd"] = "bshd",
    out: Tensor | None = None,
) -> Tensor:
    """`foveal.apply_rope`, which can also be compiled."""
    if not _is_recorded():
        return foveal.apply_rope(x, positions, rope, layout=layout, out=out)
    return _into(
        out, torch.ops.foveal.apply_rope(x, positions, layout=layout, **rope_arguments(rope))
    )


def append(
    k: Tensor,
    v: Tensor | None,
    k_cache: Tensor,
    v_cache: Tensor | None,
    slots: Tensor,
    **options: Any,
) -> None:
    """`foveal.append`, which can also be compiled."""
    if not _is_recorded():
        foveal.append(k, v, k_cache, v_cache, slots, **options)
        return
    scales = [_as_tensor(options.pop(name, None), k) for name in ("k_scale", "v_scale")]
    rope = rope_arguments(options.pop("rope", None))
    torch.ops.foveal.append(k, v, k_cache, v_cache, slots, *scales, **rope, **options)
