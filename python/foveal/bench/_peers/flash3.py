"""FlashAttention-3, through the torch operators that each of its builds registers.

A build from source has every feature. No published one has, so a call goes to one that serves it.
"""

import contextlib
import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

import foveal
from foveal.bench import _peer_wheels
from foveal.bench._attention_inputs import flash_window, values_of
from foveal.bench._case import TORCH_DTYPES, Entrant, Peers
from foveal.bench._shapes import AttentionShape
from foveal.bench._timing import Inputs

_Attend = Callable[[Inputs], tuple[torch.Tensor, torch.Tensor]]

_GENERAL, _DENSE, _VLLM = _peer_wheels.FLASH3_LIBRARIES
# What some build has no default for.
_NEUTRAL = {"is_rotary_interleaved": False, "max_seqlen_k_new": 0, "sm_margin": 0}
_NEUTRAL |= {"attention_chunk": 0, "cp_world_size": 1, "cp_rank": 0}
_AUTOMATIC_SPLITS = 0
_E4M3_QUERY_SCALE = 1 / 64


@functools.cache
def _first_build(*names: str) -> Any:
    """The operators of the first of these builds that is installed."""
    with contextlib.suppress(ModuleNotFoundError):
        _peer_wheels.import_peer("flash_attn_interface")
    for name in names:
        operators = getattr(torch.ops, name)
        if not hasattr(operators, "fwd"):
            _peer_wheels.load_library(_peer_wheels.FLASH3_LIBRARIES[name])
        if hasattr(operators, "fwd"):
            return operators
    raise ModuleNotFoundError(_peer_wheels.NOT_INSTALLED)


def _usual_build(s: AttentionShape) -> Any:
    if s.kv_dtype != "e4m3" and not s.softcap:
        return _first_build(_GENERAL)
    return _first_build(_VLLM if s.cached or s.window else _DENSE, _GENERAL)


def _run(operator: Any, values: dict[str, Any]) -> Any:
    """The builds give their arguments the same names, in different orders."""
    values = _NEUTRAL | values
    return operator(
        *(values.get(a.name, a.default_value) for a in operator.default._schema.arguments)
    )


def _sizes(s: AttentionShape, inputs: Inputs) -> dict[str, Any]:
    """The arguments of its plan."""
    capacity = inputs["page_table"].shape[1] * s.page_size if s.page_size else s.most_keys
    return {
        "batch_size": len(inputs["kv_lens"]),
        "max_seqlen_q": s.most_queries,
        "max_seqlen_k": capacity,
        "num_heads": s.heads,
        "num_heads_k": s.kv_heads,
        "headdim": s.head_dim - s.v_dim if s.latent else s.head_dim,
        "headdim_v": s.v_dim,
        "qkv_dtype": TORCH_DTYPES[s.kv_dtype],
        "page_size": s.page_size or None,
        "has_softcap": s.softcap > 0,
    }


def _e4m3_arguments(s: AttentionShape, inputs: Inputs) -> dict[str, Any]:
    """Its queries must have the cache's dtype. They are rounded here, outside the timing."""
    arguments = {}
    if s.dtype != "e4m3":
        arguments["q"] = (inputs["q"] / _E4M3_QUERY_SCALE).to(torch.float8_e4m3fn)
        inputs = inputs | {"q_scale": torch.full_like(inputs["k_scale"], _E4M3_QUERY_SCALE)}
    size = (len(s.sequences), s.kv_heads)
    return arguments | {f"{n}_descale": inputs[f"{n}_scale"][0].expand(size) for n in "qkv"}


def _arrays(s: AttentionShape, x: Inputs) -> dict[str, Any]:
    q, k = x["q"], x["k"]
    arrays = {"q": q, "k": k, "v": values_of(s, x)}
    if s.latent:  # The channels that K shares with V are given apart from the others.
        arrays |= {"q_v": q[..., : s.v_dim], "q": q[..., s.v_dim :], "k": k[..., s.v_dim :]}
    indices = {name: x.get(name) for name in ("page_table", "cu_seqlens_q")}
    return arrays | indices | {"seqused_k": x.get("kv_lens")}


def _attention(s: AttentionShape, inputs: Inputs, build: Any, splits: int) -> _Attend:
    fixed: dict[str, Any] = {
        "softmax_scale": 1 / math.sqrt(s.head_dim),
        "is_causal": s.causal,
        "softcap": s.softcap,
        "num_splits": splits,
        **flash_window(s),
    }
    if s.cached:
        fixed |= _sizes(s, inputs)
        fixed["scheduler_metadata"] = _run(build.get_scheduler_metadata, _arrays(s, inputs) | fixed)
    elif build is getattr(torch.ops, _VLLM):  # It has kernels only for lengths in device memory.
        fixed["seqused_k"] = inputs["q"].new_full((s.batch,), s.kv_len, dtype=torch.int32)
    if s.kv_dtype == "e4m3":
        fixed |= _e4m3_arguments(s, inputs)

    def attend(x: Inputs) -> tuple[torch.Tensor, torch.Tensor]:
        out, lse, *_ = _run(build.fwd, _arrays(s, x) | fixed)
        return out, lse

    return attend


def _one_call(s: AttentionShape, inputs: Inputs, splits: int, build_name: str = "") -> Entrant:
    build = _first_build(build_name) if build_name else _usual_build(s)
    attend = _attention(s, inputs, build, splits)
    return lambda x: attend(x)[0]


def _cascade(s: AttentionShape, inputs: Inputs, build_name: str) -> Entrant:
    """All queries against the prefix as one sequence, each against its own keys, and a merge."""
    build, pages = _first_build(build_name), s.shared_prefix // s.page_size
    table, lengths = inputs["page_table"], inputs["kv_lens"]
    prefix = {"page_table": table[:1, :pages], "kv_lens": lengths.new_full((1,), s.shared_prefix)}
    own = {"page_table": table[:, pages:].contiguous(), "kv_lens": lengths - s.shared_prefix}
    together = replace(s, batch=1, q_len=s.tokens, causal=False)
    attend_prefix = _attention(together, inputs | prefix, build, _AUTOMATIC_SPLITS)
    attend_own = _attention(s, inputs | own, build, _AUTOMATIC_SPLITS)

    def call(x: Inputs) -> torch.Tensor:
        first, first_lse = attend_prefix(x | prefix | {"q": x["q"].view(together.q_size)})
        second, second_lse = attend_own(x | own)
        first_lse = first_lse[0].reshape(-1, s.batch, s.q_len).transpose(0, 1)
        # Its own merge takes float32 parts only, so it borrows foveal's single launch.
        return foveal.merge((first.view(second.shape), second), (first_lse, second_lse))[0]

    return call


def backward(s: AttentionShape) -> Any:
    """Its usual kernel, which is the faster and does not repeat its bits."""
    build = _first_build(_GENERAL)
    fixed = {"softmax_scale": 1 / math.sqrt(s.head_dim), "is_causal": s.causal}
    fixed |= {"softcap": s.softcap, "deterministic": False, **flash_window(s)}

    def call(x: Inputs) -> list[torch.Tensor]:
        gradients = {f"d{name}": torch.empty_like(x[name]) for name in "qkv"}
        _run(build.bwd, {**x, "dout": x["grad_out"], "softmax_lse": x["lse"], **gradients, **fixed})
        return list(gradients.values())

    return call


def packed_causal(s: AttentionShape, bounds: torch.Tensor) -> Entrant:
    """The batch's tokens as sequences that lie between `bounds`."""
    build, longest = _first_build(_GENERAL), int(bounds.diff().max())
    fixed = {"softmax_scale": 1 / math.sqrt(s.head_dim), "is_causal": True, "softcap": 0.0}
    fixed |= {"num_splits": 1, **flash_window(s), "max_seqlen_q": longest, "max_seqlen_k": longest}

    def call(x: Inputs) -> torch.Tensor:
        packed = {name: x[name].flatten(0, 1) for name in "qkv"}
        packed |= {"cu_seqlens_q": bounds, "cu_seqlens_k": bounds}
        out: torch.Tensor = _run(build.fwd, packed | fixed)[0]
        return out.view(x["q"].shape)

    return call


def variants(s: AttentionShape, inputs: Inputs) -> Peers:
    # With e4m3 queries it would do a long prefill in 8 bits, which is another operation.
    if s.kv_dtype != s.dtype and (s.most_queries > 1 or s.latent):
        return {}
    one_call = functools.partial(_one_call, s, inputs)
    peers: Peers = {
        "flash3:whole": functools.partial(one_call, 1),
        "flash3:split": functools.partial(one_call, _AUTOMATIC_SPLITS),
    }
    if s.cached and s.kv_dtype != "e4m3" and not s.softcap:
        peers["flash3:vllm"] = functools.partial(one_call, _AUTOMATIC_SPLITS, _VLLM)
        if s.shared_prefix and not s.window:
            peers["flash3:cascade"] = functools.partial(_cascade, s, inputs, _GENERAL)
            peers["flash3:vllm-cascade"] = functools.partial(_cascade, s, inputs, _VLLM)
    return peers
