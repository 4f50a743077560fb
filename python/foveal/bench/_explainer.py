"""Plans a shape for a device that need not be present."""

import functools
import math
from collections.abc import Callable
from typing import Any

import foveal
from foveal import ArraySpec, DeviceModel, PlanReport
from foveal._dtypes import DTYPES, QUANTISED
from foveal._explain import prepared_spec
from foveal.bench._shapes import AttentionShape, MatmulShape, WeightShape

# The shapes that are one call, with one plan.
Planned = AttentionShape | MatmulShape | WeightShape

_FIGURES = (
    *("name", "architecture", "compute_units", "shared_memory_bytes", "registers", "l2_bytes"),
    *("clock_ghz", "matrix_tflops", "vector_tflops", "memory_gbps", "launch_us"),
)


def model_figures(model: DeviceModel) -> dict[str, Any]:
    return {name: getattr(model, name) for name in _FIGURES}


def gpu_model(figures: dict[str, Any]) -> DeviceModel:
    """The GPU that `model_figures` described."""
    alike = {0: "max1550", 90: "h100", 942: "mi300x", 950: "mi355x"}
    model = foveal.device_model(alike.get(figures["architecture"], "a100"))
    for name in _FIGURES:
        setattr(model, name, figures[name])
    return model


def _attention(s: AttentionShape) -> Callable[..., PlanReport]:
    batch, capacity = s.batch + s.prefill_seqs, s.most_keys
    options: dict[str, Any] = s.options
    stored = (batch, capacity)
    if s.page_size:
        pages = math.ceil(capacity / s.page_size)
        options["page_table"] = ArraySpec((batch, pages), "int32")
        own_pages = (math.ceil(sequence.keys / s.page_size) for sequence in s.sequences)
        shared_again = (batch - 1) * s.shared_prefix // s.page_size
        stored = (sum(own_pages) - shared_again, s.page_size)
    if s.beams:
        options["beam_table"] = ArraySpec((batch, capacity), "int32")
    if s.cached:
        options["kv_lens"] = ArraySpec((batch,), "int32")
    if s.prefill_seqs:
        options["cu_seqlens_q"] = ArraySpec((batch + 1,), "int32")
    if s.draft:
        options["draft_mask"] = ArraySpec((batch, s.q_len, s.q_len), "bool")
    if s.top_k:
        options["key_indices"] = ArraySpec((batch, s.q_len, s.top_k), "int32")
    if s.bias:
        options["mask"] = ArraySpec((1, s.heads, s.q_len, capacity), DTYPES[s.result_dtype])
    if s.mask:
        options["mask"] = ArraySpec((s.q_len, capacity), "bool")
    if s.mask == "prepared":
        options["mask"] = prepared_spec(options["mask"])
    for name, dtype in zip("qkv", (s.dtype, s.kv_dtype, s.kv_dtype), strict=True):
        if dtype in QUANTISED:
            options[f"{name}_scale"] = ArraySpec((1, 1, 1), "float32")

    q = ArraySpec(s.q_size, DTYPES[s.dtype])
    k = ArraySpec((*stored, s.kv_heads, s.head_dim), DTYPES[s.kv_dtype])
    slot = s.kv_heads * s.head_dim
    k_strides = (stored[1] * slot, slot, s.head_dim, 1)
    v = ArraySpec((*stored, s.kv_heads, s.v_dim), k.dtype, k_strides if s.latent else None)
    return functools.partial(foveal.explain_attention, q, k, v, **options)


def _matmul(s: MatmulShape) -> Callable[..., PlanReport]:
    a = ArraySpec((s.batch, s.m, s.k), DTYPES[s.dtype])
    b = ArraySpec((s.batch, s.k, s.n), DTYPES[s.dtype], (s.n * s.k, 1, s.k))
    return functools.partial(foveal.explain_matmul, a, b)


def _weight(s: WeightShape) -> Callable[..., PlanReport]:
    stack = (s.experts,) if s.experts else ()
    options: dict[str, Any] = {"out_dtype": DTYPES[s.dtype]}
    for operand, batch in (("a", ()), ("b", stack)):
        if getattr(s, f"{operand}_scale") != "none":
            size = (*batch, *s.scale_size(operand))
            options[f"{operand}_scale"] = ArraySpec(size, DTYPES[s.scale_dtype(operand)])
    a = ArraySpec((s.m, s.k), DTYPES[s.a_dtype])
    if s.b_dtype == "int4":
        codes = ArraySpec((*stack, math.ceil(s.n / 16), s.k // 32, 64), "int32")
        b: Any = foveal.PackedWeights(codes, options.pop("b_scale"), None, 1)
    else:
        b = ArraySpec((*stack, s.k, s.n), DTYPES[s.b_dtype], (s.n * s.k,) * len(stack) + (1, s.k))
    if not s.experts:
        return functools.partial(foveal.explain_matmul, a, b, **options)
    offsets = ArraySpec((s.experts + 1,), "int32")
    return functools.partial(foveal.explain_grouped_matmul, a, b, offsets, **options)


def explainer(shape: Planned) -> Callable[..., PlanReport]:
    """It takes `device` and the planner's options."""
    if isinstance(shape, WeightShape):
        return _weight(shape)
    return _attention(shape) if isinstance(shape, AttentionShape) else _matmul(shape)
