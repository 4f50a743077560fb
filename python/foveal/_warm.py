"""Compiles the GPU kernels that a model can need, whatever its requests' lengths.

Each kernel lists its builds for a call. This module only turns a model into one call of each form.
"""

import inspect
import itertools
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from foveal import _core
from foveal._dtypes import DTYPES, FLOATS, QUANTISED, short_name
from foveal._explain import ArraySpec, planning_arguments, prepared_spec
from foveal._model_config import ModelConfig
from foveal._norm import rms_norm

USUAL_CALL_FORMS = ("dense", "cached", "packed", "paged", "rope")
CALL_FORMS = (*USUAL_CALL_FORMS, "left-padded", "beams", "append", "linear")

_Call = tuple[list[ArraySpec], dict[str, Any]]


@dataclass(frozen=True)
class Layer:
    """What one kind of attention layer keeps from call to call, for `warm`.

    `v_dim` defaults to `head_dim`, and `kv_dtype` to `dtype`. `window` counts keys. `mask` is the
    dtype of the mask that calls pass. None for `causal` or `batch_invariant` covers both ways.
    """

    heads: int
    kv_heads: int
    head_dim: int
    v_dim: int | None = None
    dtype: Any = "bf16"
    kv_dtype: Any = None
    window: int | None = None
    softcap: bool = False
    alibi: bool = False
    sinks: bool = False
    mask: Any = None
    prepared_mask: bool = False
    causal: bool | None = None
    batch_invariant: bool | None = None

    def __post_init__(self) -> None:
        for name in ("heads", "kv_heads", "head_dim", "v_dim", "window"):
            size = getattr(self, name)
            if size is None and name in ("v_dim", "window"):
                continue
            if type(size) is not int or size < 1:
                raise ValueError(f"Layer: {name} is {size!r}; expected a positive integer")
        for name, known in (
            ("dtype", FLOATS),
            ("kv_dtype", (*FLOATS, *QUANTISED)),
            ("mask", ("bool", *FLOATS)),
        ):
            if (given := getattr(self, name)) is None and name != "dtype":
                continue
            if short_name(given) not in known:
                raise ValueError(f"Layer: {name} is {given!r}; expected one of {', '.join(known)}")
            object.__setattr__(self, name, short_name(given))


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


def _dtype_of(config: ModelConfig) -> str:
    dtype = short_name(config.dtype or Layer.dtype)
    if dtype not in FLOATS:
        raise ValueError(f"the config's dtype is {dtype}; expected bfloat16, float16 or float32")
    return dtype


def layers_of(source: Any) -> list[Layer]:
    """The kinds of layer in a transformers config.

    One with a window but no `layer_types` may have layers of both kinds.
    """
    config = ModelConfig(source)
    dtype = _dtype_of(config)
    slides = config.get("sliding_window") and config.get("use_sliding_window") is not False
    whole = [name for name in config.layer_types if not (slides and name == "sliding_attention")]
    parts = [config.of_layers(name) for name in whole] if config.layer_types else [config]
    layers = list(dict.fromkeys(_layer_of(part, dtype) for part in parts))
    if slides:
        sliding = _layer_of(config.of_layers("sliding_attention"), dtype)
        layers.append(replace(sliding, window=config.size("sliding_window")))
    return layers


def layers_to_warm(source: Any) -> list[Layer]:
    """A host may leave out a window that hides no key."""
    layers = layers_of(source)
    return list(dict.fromkeys([*(replace(layer, window=None) for layer in layers), *layers]))


def linear_calls_of(source: Any) -> list[partial[Any]]:
    """x @ weight.T for a config's projections, its dense MLP and its logits, each on its own."""
    config = ModelConfig(source)
    dtype, width = DTYPES[_dtype_of(config)], config.width
    inner = config.size("intermediate_size", "ffn_dim", "d_ff", "n_inner")
    weights = [(inner, width), (width, inner)]
    for layer in layers_of(source):
        v_dim = layer.v_dim or layer.head_dim
        weights += [(heads * layer.head_dim, width) for heads in (layer.heads, layer.kv_heads)]
        weights += [(layer.kv_heads * v_dim, width), (width, layer.heads * v_dim)]
    if config.get("vocab_size"):
        weights.append((config.size("vocab_size"), width))
    calls = []
    for n, k in dict.fromkeys(weights):
        call = partial(_core.matmul, ArraySpec((2, k), dtype), ArraySpec((k, n), dtype, (1, k)))
        calls.append(call)
        if (
            config.get("attention_bias")
            or config.get("mlp_bias")
            or config.get("model_type") == "qwen2"
        ):
            calls.append(partial(call, bias=ArraySpec((n,), dtype)))
    return calls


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
        ArraySpec((*kv_rows, layer.kv_heads, layer.v_dim or layer.head_dim), kv_dtype),
    ]
    return arrays, options


def _scale_forms(layer: Layer, k: ArraySpec) -> list[dict[str, ArraySpec]]:
    if layer.kv_dtype not in QUANTISED:
        return [{}]
    shapes = ((1,), (layer.kv_heads,), k.shape[:-1])
    return [dict.fromkeys(("k_scale", "v_scale"), ArraySpec(shape, "float32")) for shape in shapes]


def _example_calls(layer: Layer, form: str, page_size: int) -> Iterator[partial[Any]]:
    # No size is 1, since such an axis looks broadcast.
    arrays, options = _call(layer, form, page_size, batch=2, queries=2, keys=64)
    either = [(False, True) if x is None else (x,) for x in (layer.causal, layer.batch_invariant)]
    for scales, causal, invariant in itertools.product(_scale_forms(layer, arrays[1]), *either):
        flags = {"causal": causal, "batch_invariant": invariant}
        yield partial(_core.attention, *arrays, **options, **scales, **flags)


def add(
    kernels: _core.KernelSet,
    entry: Layer | partial[Any],
    device: _core.DeviceModel,
    forms: Sequence[str],
    page_size: int,
) -> None:
    if isinstance(entry, partial) and entry.func is rms_norm:
        x = inspect.signature(rms_norm).bind(*entry.args, **entry.keywords).arguments["x"]
        kernels.add_norm_kernels(device, x.dtype)
        return
    if not isinstance(entry, Layer):
        arguments = planning_arguments(device, entry.args, entry.keywords)
        if entry.func is _core.attention:
            kernels.add_attention_of_every_length(*arguments)
        else:
            kernels.add_matmul_of_every_length(*arguments)
        return

    dtypes = DTYPES[entry.dtype], DTYPES[entry.kv_dtype or entry.dtype]
    for form in (*forms, "packed-paged") if "paged" in forms else forms:
        if form == "rope":
            kernels.add_cache_kernels(device, *dtypes)
        elif form == "append":
            kernels.add_append_kernels(device, *dtypes)
        elif form != "linear":
            for call in _example_calls(entry, form, page_size):
                add(kernels, call, device, (), page_size)


def _entries_of(model: Any, forms: Sequence[str]) -> list[Layer | partial[Any]]:
    if isinstance(model, list | tuple):
        return [entry for part in model for entry in _entries_of(part, forms)]
    if isinstance(model, partial):
        if model.func not in (_core.attention, _core.matmul, rms_norm):
            raise TypeError(
                f"warm: model holds a partial of {model.func!r}; "
                "expected one of foveal.attention, foveal.matmul or foveal.rms_norm"
            )
        return [model]
    if isinstance(model, Layer):
        return [model]
    return [*layers_to_warm(model), *(linear_calls_of(model) if "linear" in forms else ())]


def _local_gpu(device: Any) -> str | None:
    """The name of a GPU in this machine. None for any other device, or for a model of one."""
    if isinstance(device, _core.DeviceModel):
        return None
    kind, _, index = str(device).partition(":")
    if kind not in ("cuda", "hip"):
        return None
    torch = sys.modules.get("torch")
    if not index and torch and torch.cuda.is_initialized():
        index = torch.cuda.current_device()
    return f"{kind}:{index or 0}"


def warm(
    model: Any,
    *,
    device: Any = "cuda",
    calls: Iterable[str] | None = None,
    page_size: int = 16,
    bundle: str | os.PathLike[str] | None = None,
    threads: int | None = None,
    progress: Callable[[int, int], object] | None = None,
) -> int:
    """Builds, in parallel, every GPU kernel that `model` can need, and returns how many they are.

    `model` is a transformers config or its dict, a `Layer`, an example call, or a list of those. An
    example is `functools.partial(foveal.attention, q, k, v, **options)`, or the like for `matmul`
    or `rms_norm`. It stands for every call that differs from it only in batch size and lengths, or
    in its rows. Its arrays are not read, and may be ArraySpecs. `calls` names the forms of call
    that a config or a Layer stands for.

    For a GPU in this machine, the kernels are also loaded. For a device model such as "h100" they
    go to the disk cache, and with `bundle` to that file. The CPU and SYCL devices need none.
    docs/deployment.md has the details.
    """
    forms = USUAL_CALL_FORMS if calls is None else tuple(calls)
    if isinstance(calls, str) or not set(forms) <= set(CALL_FORMS):
        raise ValueError(f"warm: calls is {calls!r}; expected a list of {', '.join(CALL_FORMS)}")
    for name, value in (("page_size", page_size), ("threads", 1 if threads is None else threads)):
        if type(value) is not int or value < 1:
            raise ValueError(f"warm: {name} is {value!r}; expected a positive integer")
    entries = _entries_of(model, forms)
    if "linear" in forms and all(isinstance(entry, Layer) for entry in entries):
        raise ValueError("warm: calls has 'linear', which needs a config")
    target = device if isinstance(device, _core.DeviceModel) else _core.device_model(str(device))
    if target.backend in ("cpu", "sycl") and bundle is None:
        return 0
    if (gpu := _local_gpu(device)) is not None:
        target = _core.device_model(gpu)

    kernels = _core.KernelSet()
    for entry in entries:
        add(kernels, entry, target, forms, page_size)
    work = (threads or 0, progress or (lambda done, total: None))
    if bundle is not None:
        kernels.write_bundle(os.fspath(bundle), *work)
    elif gpu is not None:
        kernels.load(gpu, *work)
    else:
        kernels.compile(*work)
    return len(kernels)
