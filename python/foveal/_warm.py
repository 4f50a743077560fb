"""Lists the CUDA kernels that a model's attention can need, whatever its requests' lengths.

A kernel is built for dtypes, head sizes, features and a tile, never for a length. But lengths steer
the planner between tiles, so a grid of requests is planned, and every candidate is kept.
"""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from foveal import _core
from foveal._explain import ArraySpec, _arguments
from foveal._mask import PreparedMask

CALL_FORMS = ("dense", "cached", "packed", "paged", "rope", "left-padded", "beams")
USUAL_CALL_FORMS = CALL_FORMS[:5]


@dataclass(frozen=True)
class Layer:
    """What one kind of attention layer keeps from call to call."""

    heads: int
    kv_heads: int
    head_dim: int
    v_dim: int
    dtype: str = "bfloat16"
    kv_dtype: str | None = None
    window: int | None = None
    softcap: bool = False
    alibi: bool = False
    sinks: bool = False
    mask: str | None = None
    prepared_mask: bool = False


def layers_of(config: Mapping[str, Any]) -> list[Layer]:
    """The kinds of layer in a transformers config."""
    outer = config
    config = config.get("text_config") or config

    def number(*names: str) -> int:
        name = next((name for name in names if config.get(name) is not None), None)
        if name is None:
            raise ValueError(f"the config has no {names[0]}")
        if type(config[name]) is not int or config[name] < 1:
            raise ValueError(
                f"the config's {name} is {config[name]!r}; expected a positive integer"
            )
        return int(config[name])

    head_names = ("num_attention_heads", "n_head", "num_heads")
    heads = number(*head_names)
    if config.get("qk_nope_head_dim"):
        head_dim = number("qk_nope_head_dim") + number("qk_rope_head_dim")
    elif config.get("head_dim"):
        head_dim = number("head_dim")
    else:
        head_dim = number("hidden_size", "n_embd", "d_model") // heads
    dtypes = (part.get(name) for part in (config, outer) for name in ("dtype", "torch_dtype"))
    layer = Layer(
        heads=heads,
        kv_heads=1 if config.get("multi_query") else number("num_key_value_heads", *head_names),
        head_dim=head_dim,
        v_dim=number("v_head_dim") if config.get("v_head_dim") else head_dim,
        dtype=next(filter(None, dtypes), "bfloat16"),
        softcap=bool(config.get("attn_logit_softcapping")),
        alibi=bool(config.get("alibi")) or config.get("model_type") == "bloom",
        sinks=config.get("model_type") == "gpt_oss",
    )
    if config.get("sliding_window") and config.get("use_sliding_window", True):
        return [layer, replace(layer, window=number("sliding_window"))]
    return [layer]


def _call(
    layer: Layer, form: str, page_size: int, batch: int, queries: int, keys: int
) -> tuple[list[ArraySpec], dict[str, Any]]:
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
        options["mask"] = ArraySpec((batch, 1, queries, keys), layer.mask)
        if layer.prepared_mask:
            blocks = ArraySpec((batch, 1, -(-queries // 64), -(-keys // 64)), "int8")
            options["mask"] = PreparedMask(options["mask"], blocks)
    kv_dtype = layer.kv_dtype or layer.dtype
    arrays = [
        ArraySpec((*q_rows, layer.heads, layer.head_dim), layer.dtype),
        ArraySpec((*kv_rows, layer.kv_heads, layer.head_dim), kv_dtype),
        ArraySpec((*kv_rows, layer.kv_heads, layer.v_dim), kv_dtype),
    ]
    return arrays, options


def _scale_forms(layer: Layer, k: ArraySpec) -> list[dict[str, ArraySpec]]:
    if layer.kv_dtype not in ("int8", "float8_e4m3fn"):
        return [{}]
    shapes = ((1,), (layer.kv_heads,), k.shape[:-1])
    return [dict.fromkeys(("k_scale", "v_scale"), ArraySpec(shape, "float32")) for shape in shapes]


def _requests() -> Iterator[tuple[int, int, int]]:
    """(batch, queries, keys). Odd counts of keys leave a mask's rows unaligned."""
    # Up to 32 queries, the count sets a decode tile's height, and the amount of work its form.
    query_counts = (*range(1, 34), 64, 197, 1024, 4096)
    yield from itertools.product((1,), query_counts, (1, 512, 515, 32768, 262147))
    yield from itertools.product((64,), query_counts, (32768, 32771))
    # A few keys set a prefill tile's width.
    for keys in range(8, 1025, 8):
        yield 8, 500, keys
        yield 8, 500, keys - 3


def add_layer(
    kernels: _core.KernelSet,
    layer: Layer,
    device: _core.DeviceModel,
    forms: tuple[str, ...],
    page_size: int,
) -> None:
    if "rope" in forms:
        kernels.add_cache_kernels(device, layer.dtype, layer.kv_dtype or layer.dtype)
    forms = tuple(form for form in forms if form != "rope")
    if "paged" in forms:
        forms = (*forms, "packed-paged")
    for form, request, causal in itertools.product(forms, _requests(), (True, False)):
        arrays, options = _call(layer, form, page_size, *request)
        for scales in _scale_forms(layer, arrays[1]):
            call = _arguments(device, arrays, {**options, **scales, "causal": causal})
            kernels.add_attention(*call, True)
