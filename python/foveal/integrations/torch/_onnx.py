"""What stands in for foveal's operators under `torch.onnx.export`: the same sums in torch's own.

torch's exporters write its SDPA as ONNX's Attention, so attention becomes that wherever it can.
"""

import inspect
import math
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

# These change speed or rounding, or bound an index; ONNX has no place for them.
_HINTS = frozenset(
    {"schedule", "splits", "tile", "backend", "candidate", "compute_units", "deterministic"}
    | {"batch_invariant", "max_seqlen_q", "max_seqlen_k", "mask_blocks", "shared_prefix"}
    | {"position_limit"}
)


def is_exporting() -> bool:
    if torch.compiler.is_dynamo_compiling():  # It keeps the operator, which is replaced later.
        return False
    return "torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export()


def call(name: str, *values: Any, **named: Any) -> Any:
    """Calls the operator of this name, or in an export its stand-in."""
    if not is_exporting():
        return getattr(torch.ops.foveal, name)(*values, **named)
    if name not in STAND_INS:
        raise ValueError(f"{name} cannot be exported to ONNX")
    declared = getattr(torch.ops.foveal, name).default._schema.arguments
    given = dict(zip((one.name for one in declared), values, strict=False)) | named
    defaults = {one.name: one.default_value for one in declared}
    if unknown := given.keys() - defaults.keys():
        raise TypeError(f"{name} has no argument {min(unknown)!r}")
    arguments = defaults | given
    taken = inspect.signature(STAND_INS[name]).parameters
    for key, value in given.items():
        if key not in (*taken, *_HINTS) and (isinstance(value, Tensor) or value != defaults[key]):
            raise ValueError(f"{name}: {key} cannot be exported to ONNX")
    return STAND_INS[name](**{key: arguments.get(key) for key in taken})


def _is_bshd(layout: str) -> bool:
    if layout not in ("bshd", "bhsd"):
        raise ValueError(f"layout is {layout!r}; expected 'bshd' or 'bhsd'")
    return layout == "bshd"


def _attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    draft_mask: Tensor | None,
    alibi: Tensor | None,
    sinks: Tensor | None,
    q_offsets: Tensor | None,
    kv_lens: Tensor | None,
    kv_starts: Tensor | None,
    page_table: Tensor | None,
    beam_table: Tensor | None,
    q_scale: Tensor | None,
    k_scale: Tensor | None,
    v_scale: Tensor | None,
    layout: str,
    scale: float | None,
    causal: str | None,
    window_left: int | None,
    window_right: int | None,
    chunk: int | None,
    q_offset: int | None,
    softcap: float | None,
    return_lse: bool,
    out_dtype: torch.dtype | None,
) -> tuple[Tensor, Tensor]:
    if causal not in (None, "bottom_right", "top_left"):
        raise ValueError(f"attention: causal is {causal!r}; expected 'bottom_right' or 'top_left'")
    dtype = out_dtype or (q.dtype if q.dtype.itemsize > 1 else torch.bfloat16)
    if any(factor is not None and factor.ndim >= k.ndim for factor in (k_scale, v_scale)):
        raise ValueError("attention: scales by block cannot be exported to ONNX")
    q, k, v = (
        x.to(dtype) if factor is None else (x.float() * factor[..., None]).to(dtype)
        for x, factor in ((q, q_scale), (k, k_scale), (v, v_scale))
    )
    if _is_bshd(layout):
        q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    k, v = (_gathered(x, page_table, beam_table) for x in (k, v))

    # Each is [batch, 1, queries, keys], or broadcasts to that.
    keys = torch.arange(k.shape[2], device=q.device)
    rules, length = [], k.shape[2]
    if kv_starts is not None:
        keys, length = keys - _by_sequence(kv_starts), length - _by_sequence(kv_starts)  # type: ignore[assignment]
        rules.append(keys >= 0)
    if kv_lens is not None:
        length = _by_sequence(kv_lens)  # type: ignore[assignment]
        rules.append(keys < length)
    for valid in rules:  # The other slots may hold any bits.
        k, v = (torch.where(valid.transpose(2, 3), x, 0) for x in (k, v))

    offset: Any = q_offset if q_offsets is None else _by_sequence(q_offsets)
    square = offset is None and not rules and _known_equal(q.shape[2], k.shape[2])
    if offset is None:
        offset = 0 if causal == "top_left" else length - q.shape[2]
    positions = torch.arange(q.shape[2], device=q.device)[:, None] + offset
    if window_left is not None:
        rules.append(keys >= positions - window_left)
    if window_right is not None:
        rules.append(keys <= positions + window_right)
    if chunk is not None:
        first = positions - positions % chunk
        rules += [keys >= first, keys < first + chunk]
    if draft_mask is not None:
        node = (
            keys
            - (length - q.shape[2])
            + q.new_zeros((q.shape[0], 1, q.shape[2], 1), dtype=torch.long)
        )
        in_draft = (node >= 0) & (node < q.shape[2])
        rules.append(~in_draft | draft_mask[:, None].gather(3, torch.where(in_draft, node, 0)))
    fits_sdpa = (
        softcap is None and sinks is None and not return_lse and (scale is None or scale > 0)
    )
    # Runtimes agree on the diagonal of Attention's own flag only for equal lengths and no mask.
    flag = bool(causal) and fits_sdpa and square and not rules and mask is None and alibi is None
    if causal and not flag:
        rules.append(keys <= positions)

    bias = None if alibi is None else -alibi.float()[..., None, None] * (positions - keys).abs()
    if mask is not None and mask.dtype == torch.bool:
        rules.append(mask)
    elif mask is not None:
        bias = mask if bias is None else bias + mask
        bias = _above_the_minimum(bias, dtype) if fits_sdpa else bias
    for rule in rules:
        bias = torch.where(rule, q.new_zeros(()) if bias is None else bias, -math.inf)

    lse = q.new_empty(0, dtype=torch.float32)
    if fits_sdpa:
        out = _sdpa(q, k, v, bias, flag, scale)
    else:
        out, lse = _spelled_out(q, k, v, bias, scale, softcap, sinks, return_lse)
    if bias is not None and (
        not square or mask is not None or draft_mask is not None
    ):  # A row may have no key.
        out = torch.where((bias != -math.inf).any(-1, keepdim=True), out, 0)
    return out.transpose(1, 2) if layout == "bshd" else out, lse


def _above_the_minimum(bias: Tensor, dtype: torch.dtype) -> Tensor:
    """A finite mask stays finite in `dtype`. ONNX Runtime takes the minimum itself for -inf."""
    limits, wide = torch.finfo(dtype), bias.float()
    return torch.where(wide == -math.inf, wide, wide.clamp(min=limits.min * (1 - limits.eps)))


def _by_sequence(numbers: Tensor) -> Tensor:
    return numbers.long().reshape(-1, 1, 1, 1)


def _known_equal(a: Any, b: Any) -> bool:
    """At every size that the model will see. TorchScript's sizes are tensors, which prove none."""
    from torch.fx.experimental.symbolic_shapes import statically_known_true

    return not isinstance(a, Tensor) and statically_known_true(a == b)


def _gathered(x: Tensor, page_table: Tensor | None, beam_table: Tensor | None) -> Tensor:
    """Entries past a sequence's end may be anything, so they are brought into range."""
    table = beam_table if page_table is None else page_table
    if table is None:
        return x
    rows, slots = (
        torch.where((table >= 0) & (table < x.shape[0]), table, 0).long(),
        x.transpose(1, 2),
    )
    if page_table is None:
        return slots[rows, torch.arange(table.shape[1], device=x.device)].transpose(1, 2)
    return slots[rows].flatten(1, 2).transpose(1, 2)


def _for_each_head(x: Tensor, q: Tensor) -> Tensor:
    group = int(q.shape[1]) // int(x.shape[1])
    return x if group == 1 else x[:, :, None].expand(-1, -1, group, -1, -1).flatten(1, 2)


def _sdpa(
    q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, causal: bool, scale: float | None
) -> Tensor:
    if bias is not None:  # ONNX Runtime does not broadcast a mask's rows.
        bias = bias.to(q.dtype) + q.new_zeros((1, 1, q.shape[2], k.shape[2]))
    if torch._C._is_tracing():  # That exporter lacks grouped heads.
        k, v = _for_each_head(k, q), _for_each_head(v, q)
    grouped = bool(q.shape[1] != k.shape[1])
    out: Tensor = torch.ops.aten.scaled_dot_product_attention(
        q, k, v, bias, is_causal=causal, scale=scale, enable_gqa=grouped
    )
    return out


def _spelled_out(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None,
    scale: float | None,
    softcap: float | None,
    sinks: Tensor | None,
    return_lse: bool,
) -> tuple[Tensor, Tensor]:
    """In the form that `foveal fuse` makes one node."""
    scores = q.float() @ _for_each_head(k, q).float().transpose(2, 3)
    scores = scores * (int(q.shape[3]) ** -0.5 if scale is None else scale)
    if softcap is not None:
        scores = softcap * torch.tanh(scores / softcap)
    if bias is not None:
        scores = scores + bias.float()
    if sinks is not None:
        column = sinks.float()[..., None, None].expand(*scores.shape[:3], 1)
        scores = torch.cat([scores, column], -1)
    weights = scores.softmax(-1)
    if sinks is not None:
        weights = weights[..., :-1]
    out = (weights @ _for_each_head(v, q).float()).to(q.dtype)
    return out, _log_sum_exp(scores, -1) if return_lse else scores.new_empty(0)


def _log_sum_exp(x: Tensor, axis: int) -> Tensor:
    best = x.amax(axis)
    return torch.where(best == -math.inf, best, x.logsumexp(axis))


def _merge(
    outs: list[Tensor], lses: list[Tensor], layout: str, out_dtype: torch.dtype | None
) -> tuple[Tensor, Tensor]:
    lse = _log_sum_exp(torch.stack(lses), 0)
    total = outs[0].new_zeros((), dtype=torch.float32)
    for out, own in zip(outs, lses, strict=True):
        weight = torch.where(own == -math.inf, 0, (own - lse).exp())
        weight = (weight.transpose(-1, -2) if out.ndim == 3 or _is_bshd(layout) else weight)[
            ..., None
        ]
        total = total + torch.where(weight == 0, 0, weight * out.float())
    return total.to(out_dtype or outs[0].dtype), lse


def _matmul(
    a: Tensor,
    b: Tensor,
    c: Tensor | None,
    bias: Tensor | None,
    alpha: float,
    beta: float,
    out_dtype: torch.dtype | None,
) -> Tensor:
    dtype = out_dtype or (torch.bfloat16 if a.itemsize == 1 else a.dtype)
    out = a.to(dtype) @ b.to(dtype)
    if alpha != 1:
        out = out * alpha
    if c is not None and beta != 0:
        out = out + beta * c
    return (out if bias is None else out + bias).to(dtype)


def _rms_norm(
    x: Tensor, weight: Tensor | None, eps: float, residual: Tensor | None
) -> tuple[Tensor, Tensor]:
    total = x if residual is None else x + residual
    out = total.float() * (total.float().square().mean(-1, keepdim=True) + eps).rsqrt()
    return (out if weight is None else out * weight).to(x.dtype), total


def _apply_rope(
    x: Tensor,
    positions: Tensor | None,
    cos: Tensor | None,
    sin: Tensor | None,
    frequencies: list[float] | None,
    magnitude: float,
    interleaved: bool,
    layout: str,
) -> Tensor:
    heads_first = not _is_bshd(layout) and x.ndim == 4
    if positions is None:
        positions = torch.arange(x.shape[-2 if heads_first else -3], device=x.device)
    if cos is None or sin is None:
        # Whole turns are dropped in float64: far positions would lose their angle in float32.
        rates = torch.tensor([f / math.tau for f in frequencies or ()], dtype=torch.float64)
        turns = positions.double()[..., None] * rates.to(x.device)
        angles = (turns - turns.floor()).float() * math.tau
        cos, sin = angles.cos() * magnitude, angles.sin() * magnitude
    elif cos.ndim == 2:
        cos, sin = cos[positions.long()], sin[positions.long()]
    pairs = int(cos.shape[-1])
    cos, sin = (
        (t if t.ndim > 1 else t[None]).float().unsqueeze(-3 if heads_first else -2)
        for t in (cos, sin)
    )
    turned = x[..., : 2 * pairs].float()
    a, b = (turned[..., ::2], turned[..., 1::2]) if interleaved else turned.chunk(2, -1)
    parts = [a * cos - b * sin, a * sin + b * cos]
    turned = torch.stack(parts, -1).flatten(-2) if interleaved else torch.cat(parts, -1)
    return torch.cat([turned.to(x.dtype), x[..., 2 * pairs :]], -1)


STAND_INS: dict[str, Callable[..., Any]] = {
    "attention": _attention,
    "merge": _merge,
    "matmul": _matmul,
    "rms_norm": _rms_norm,
    "apply_rope": _apply_rope,
}
