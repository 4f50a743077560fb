"""The `torch.ops.foveal` operators, and the shapes of their results."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import foveal
from foveal import PreparedMask, Rope

# Any strides will do, so the compiler need not copy to keep those that it traced.
_TAGS = (torch.Tag.flexible_layout,)


def result_dtype(q: Tensor) -> torch.dtype:
    return torch.bfloat16 if q.dtype == torch.float8_e4m3fn else q.dtype


@torch.library.custom_op("foveal::attention", mutates_args=(), tags=_TAGS)
def _attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    mask_blocks: Tensor | None = None,
    alibi: Tensor | None = None,
    sinks: Tensor | None = None,
    q_offsets: Tensor | None = None,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k: Tensor | None = None,
    kv_lens: Tensor | None = None,
    kv_starts: Tensor | None = None,
    page_table: Tensor | None = None,
    beam_table: Tensor | None = None,
    q_scale: Tensor | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    layout: str = "bshd",
    scale: float | None = None,
    causal: str | None = None,
    window_left: int | None = None,
    window_right: int | None = None,
    q_offset: int | None = None,
    softcap: float | None = None,
    max_seqlen_q: int | None = None,
    max_seqlen_k: int | None = None,
    return_lse: bool = False,
    out_dtype: torch.dtype | None = None,
    batch_invariant: bool = False,
    schedule: str = "auto",
    splits: int | None = None,
    tile: Sequence[int] | None = None,
    backend: str = "auto",
    candidate: int | None = None,
    compute_units: int | None = None,
) -> tuple[Tensor, Tensor]:
    """(out, lse). The LSE is empty unless it is asked for."""
    options: dict[str, Any] = dict(locals())
    options["causal"] = causal or False
    options["window"] = options.pop("window_left"), options.pop("window_right")
    if options.pop("mask_blocks") is not None:
        options["mask"] = PreparedMask(mask, mask_blocks)
    if options.pop("q_offsets") is not None:
        if q_offset is not None:
            raise ValueError("attention: q_offset cannot go with q_offsets")
        options["q_offset"] = q_offsets
    result: Any = foveal.attention(**options)
    return result if return_lse else (result, q.new_empty(0, dtype=torch.float32))


def _by_name(operator: torch._ops.OpOverload, values: Sequence[Any]) -> dict[str, Any]:
    """The dispatcher passes arguments by position, and leaves out trailing defaults."""
    return dict(zip((one.name for one in operator._schema.arguments), values, strict=False))


@_attention.register_fake
def _attention_results(*values: Any) -> tuple[Tensor, Tensor]:
    given = _by_name(torch.ops.foveal.attention.default, values)
    q, v = given["q"], given["v"]
    out = q.new_empty((*q.shape[:-1], v.shape[-1]), dtype=given.get("out_dtype") or result_dtype(q))
    rows = q.shape[:-1]
    if q.ndim == 3 or given.get("layout", "bshd") == "bshd":
        rows = (*rows[:-2], rows[-1], rows[-2])
    return out, q.new_empty(rows if given.get("return_lse") else 0, dtype=torch.float32)


@torch.library.custom_op("foveal::matmul", mutates_args=(), tags=_TAGS)
def _matmul(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    bias: Tensor | None = None,
    alpha: float = 1.0,
    beta: float = 0.0,
    out_dtype: torch.dtype | None = None,
    deterministic: bool = True,
    schedule: str = "auto",
    splits: int | None = None,
    tile: Sequence[int] | None = None,
    backend: str = "auto",
    candidate: int | None = None,
    compute_units: int | None = None,
) -> Tensor:
    result: Tensor = foveal.matmul(**locals())
    return result


@_matmul.register_fake
def _matmul_result(*values: Any) -> Tensor:
    given = _by_name(torch.ops.foveal.matmul.default, values)
    a, b = given["a"], given["b"]
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])  # type: ignore[no-untyped-call]
    shape = (*batch, *a.shape[-2:-1], *(b.shape[-1:] if b.ndim > 1 else ()))
    result: Tensor = a.new_empty(shape, dtype=given.get("out_dtype") or a.dtype)
    return result


def rope_arguments(rope: Rope | None) -> dict[str, Any]:
    if rope is None:
        return {}
    return {
        "cos": rope.cos,
        "sin": rope.sin,
        "frequencies": list(rope.frequencies) or None,
        "magnitude": rope.magnitude,
        "position_limit": rope.position_limit,
        "interleaved": rope.interleaved,
    }


def _pop_rope(arguments: dict[str, Any]) -> Rope | None:
    """The inverse of `rope_arguments`."""
    frequencies = arguments.pop("frequencies")
    names = ("cos", "sin", "magnitude", "position_limit", "interleaved")
    rope = Rope(frequencies or (), **{name: arguments.pop(name) for name in names})
    return None if frequencies is None and rope.cos is None and rope.sin is None else rope


@torch.library.custom_op("foveal::apply_rope", mutates_args=(), tags=_TAGS)
def _apply_rope(
    x: Tensor,
    positions: Tensor | None = None,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    frequencies: Sequence[float] | None = None,
    magnitude: float = 1.0,
    position_limit: int | None = None,
    interleaved: bool = False,
    layout: str = "bshd",
) -> Tensor:
    arguments: dict[str, Any] = dict(locals())
    arguments["rope"] = _pop_rope(arguments)
    result: Tensor = foveal.apply_rope(**arguments)
    return result


@_apply_rope.register_fake
def _apply_rope_result(x: Tensor, *_: Any) -> Tensor:
    return x.new_empty(x.shape)


@torch.library.custom_op(
    "foveal::append", mutates_args=("k_cache", "v_cache", "k_scale", "v_scale"), tags=_TAGS
)
def _append(
    k: Tensor,
    v: Tensor | None,
    k_cache: Tensor,
    v_cache: Tensor | None,
    slots: Tensor,
    k_scale: Tensor | None,
    v_scale: Tensor | None,
    positions: Tensor | None = None,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    frequencies: Sequence[float] | None = None,
    magnitude: float = 1.0,
    position_limit: int | None = None,
    interleaved: bool = False,
    layout: str = "bshd",
) -> None:
    arguments: dict[str, Any] = dict(locals())
    arguments["rope"] = _pop_rope(arguments)
    foveal.append(**arguments)
