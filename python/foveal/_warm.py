"""Lists the CUDA kernels that a model's attention can need, whatever its requests' lengths.

A kernel is built for dtypes, head sizes, features and a tile, never for a length. But lengths steer
the planner between tiles, so a grid of requests is planned, and every candidate is kept.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from foveal import _core
from foveal._dtypes import DTYPES, FLOATS, QUANTISED, short_name
from foveal._explain import ArraySpec, planning_arguments, prepared_spec
from foveal._model_config import ModelConfig

CALL_FORMS = ("dense", "cached", "packed", "paged", "rope", "left-padded", "beams")
USUAL_CALL_FORMS = CALL_FORMS[:5]

_MANY_UNITS = 8192
_Call = tuple[list[ArraySpec], dict[str, Any]]


@dataclass(frozen=True)
class Layer:
    """What one kind of attention layer keeps from call to call. Dtypes are keys of DTYPES."""

    heads: int
    kv_heads: int
    head_dim: int
    v_dim: int
    dtype: str = "bf16"
    kv_dtype: str | None = None
    window: int | None = None
    softcap: bool = False
    alibi: bool = False
    sinks: bool = False
    mask: str | None = None
    prepared_mask: bool = False


def _layer_of(config: ModelConfig, dtype: str) -> Layer:
    if config.get("qk_nope_head_dim"):
        head_dim = config.size("qk_nope_head_dim") + config.size("qk_rope_head_dim")
    else:
        head_dim = config.head_dim
    return Layer(
        heads=config.heads,
        kv_heads=config.kv_heads,
        head_dim=head_dim,
        v_dim=config.size("v_head_dim") if config.get("v_head_dim") else head_dim,
        dtype=dtype,
        softcap=bool(config.get("attn_logit_softcapping")),
        alibi=bool(config.get("alibi")) or config.get("model_type") == "bloom",
        sinks=config.get("model_type") == "gpt_oss",
    )


def layers_of(source: Any) -> list[Layer]:
    """The kinds of layer in a transformers config."""
    config = ModelConfig(source)
    dtype = short_name(config.dtype or Layer.dtype)
    if dtype not in FLOATS:
        raise ValueError(f"the config's dtype is {dtype}; expected bfloat16, float16 or float32")
    parts = [config.of_layers(name) for name in config.layer_types] or [config]
    layers = list(dict.fromkeys(_layer_of(part, dtype) for part in parts))
    if config.get("sliding_window") and config.get("use_sliding_window") is not False:
        sliding = _layer_of(config.of_layers("sliding_attention"), dtype)
        layers.append(replace(sliding, window=config.size("sliding_window")))
    return layers


def _call(layer: Layer, form: str, page_size: int, batch: int, queries: int, keys: int) -> _Call:
    """`form` is one of CALL_FORMS, or "packed-paged": packed queries over pages."""
    q_rows: tuple[int, ...] = (batch, queries)
    kv_rows: tuple[int, ...] = (batch, keys)
    options: dict[str, Any] = {}
    if form.startswith("packed"):
        q_rows = (batch * queries,)
        options |= {"cu_seqlens_q": ArraySpec((batch + 1,), "int32"), "max_seqlen_q": queries}
    if form == "packed":
        kv_rows = (batch * keys,)
        options |= {"cu_seqlens_k": ArraySpec((batch + 1,), "int32"), "max_seqlen_k": keys}
    elif form not in ("dense", "left-padded"):
        options["kv_lens"] = ArraySpec((batch,), "int32")
    if form == "left-padded":
        options["kv_starts"] = ArraySpec((batch,), "int32")
    if form == "beams":
        options["beam_table"] = ArraySpec((batch, keys), "int32")
    if form.endswith("paged"):
        pages = -(-keys // page_size)
        kv_rows = (batch * pages + 1, page_size)
        options["page_table"] = ArraySpec((batch, pages), "int32")
        keys = pages * page_size

    if layer.window:
        options["window"] = (layer.window - 1, None)
    if layer.softcap:
        options["softcap"] = 1.0
    for name in ("alibi", "sinks"):
        if getattr(layer, name):
            options[name] = ArraySpec((layer.heads,), "float32")
    if layer.mask and not form.startswith("packed"):
        options["mask"] = ArraySpec((batch, 1, queries, keys), DTYPES[layer.mask])
        if layer.prepared_mask:
            options["mask"] = prepared_spec(options["mask"])
    kv_dtype = DTYPES[layer.kv_dtype or layer.dtype]
    arrays = [
        ArraySpec((*q_rows, layer.heads, layer.head_dim), DTYPES[layer.dtype]),
        ArraySpec((*kv_rows, layer.kv_heads, layer.head_dim), kv_dtype),
        ArraySpec((*kv_rows, layer.kv_heads, layer.v_dim), kv_dtype),
    ]
    return arrays, options


def _scale_forms(layer: Layer, k: ArraySpec) -> list[dict[str, ArraySpec]]:
    if layer.kv_dtype not in QUANTISED:
        return [{}]
    shapes = ((1,), (layer.kv_heads,), k.shape[:-1])
    return [dict.fromkeys(("k_scale", "v_scale"), ArraySpec(shape, "float32")) for shape in shapes]


def _requests() -> Iterator[tuple[int, int, int]]:
    """(batch, queries, keys). Odd counts of keys leave a mask's rows unaligned."""
    # Up to 32 queries, the count sets a decode tile's height, and the amount of work its form.
    query_counts = (*range(1, 34), 64, 197, 1024, 4096)
    yield from itertools.product((1,), query_counts, (1, 512, 515, 32768, 262147))
    # The largest caches are too large to copy, which leaves them to other kernels.
    yield from itertools.product((512,), query_counts, (24, 262144, 262147))
    # A few keys set a prefill tile's width.
    for keys in range(8, 1025, 8):
        yield 1, 197, keys
        yield 1, 197, keys - 3


def _calls(layer: Layer, form: str, page_size: int) -> Iterator[_Call]:
    for request in _requests():
        yield _call(layer, form, page_size, *request)
    # Some builds are for much work in fewer tiles than the device has units. Under a window, only
    # a narrow range of batch sizes is like that, but on a far larger device a large batch is.
    for queries, keys in itertools.product(range(1, 34), (32768, 32771)):
        arrays, options = _call(layer, form, page_size, 64, queries, keys)
        yield arrays, options
        yield arrays, options | {"compute_units": _MANY_UNITS}


def add_layer(
    kernels: _core.KernelSet,
    layer: Layer,
    device: _core.DeviceModel,
    forms: tuple[str, ...],
    page_size: int,
) -> None:
    if layer.mask and not layer.prepared_mask and device.backend == "hopper":
        # A large call prepares its own mask.
        add_layer(kernels, replace(layer, prepared_mask=True), device, forms, page_size)
    if "rope" in forms:
        kernels.add_cache_kernels(
            device, DTYPES[layer.dtype], DTYPES[layer.kv_dtype or layer.dtype]
        )
    forms = tuple(form for form in forms if form != "rope")
    if "paged" in forms:
        forms = (*forms, "packed-paged")
    calls = (call for form in forms for call in _calls(layer, form, page_size))
    for (arrays, options), causal in itertools.product(calls, (True, False)):
        for scales in _scale_forms(layer, arrays[1]):
            for invariant in (False, True):
                flags = {"causal": causal, "batch_invariant": invariant}
                call = planning_arguments(device, arrays, options | scales | flags)
                kernels.add_attention(*call, not invariant)  # An invariant call's choice is fixed.
