# Written by tests/python/shipping/test_public_api.py from bindings/python/calls.cpp.
from collections.abc import Callable
from typing import Any, Literal, TypeAlias, TypedDict

Input: TypeAlias = Any
Scale: TypeAlias = Any
Mask: TypeAlias = Any
Function: TypeAlias = Callable[..., Any] | None
Output: TypeAlias = Any
Workspace: TypeAlias = Any
DType: TypeAlias = Any
Activation: TypeAlias = Literal["relu", "gelu", "gelu_tanh", "silu", "swiglu"] | None
Causal: TypeAlias = bool | Literal["bottom_right", "top_left"]
Window: TypeAlias = tuple[int | None, int | None] | None

class AttentionArrays(TypedDict, total=False):
    mask: Mask
    alibi: Input
    sinks: Input
    q_offset: Input
    cu_seqlens_q: Input
    cu_seqlens_k: Input
    kv_lens: Input
    kv_starts: Input
    page_table: Input
    beam_table: Input
    q_scale: Scale
    k_scale: Scale
    v_scale: Scale
    out: Output
    lse: Output
    workspace: Workspace
    draft_mask: Input
    key_indices: Input
    seed: Input
    score_mod: Function
    mask_mod: Function
    q_rope: Input
    k_rope: Input

class AttentionOptions(AttentionArrays, total=False):
    layout: Literal["bshd", "bhsd"]
    scale: float | None
    causal: Causal
    window: Window
    softcap: float | None
    max_seqlen_q: int | None
    max_seqlen_k: int | None
    out_dtype: DType
    batch_invariant: bool
    schedule: Literal["auto", "data_parallel", "split_k", "stream_k"]
    splits: int | None
    tile: tuple[int, int] | None
    backend: Literal["auto", "cpu", "hopper", "cuda", "sycl", "hip"]
    candidate: int | None
    compute_units: int | None
    chunk: int | None
    shared_prefix: int | None
    dropout: float

class MatmulArrays(TypedDict, total=False):
    c: Input
    bias: Input
    out: Output
    workspace: Workspace
    a_scale: Scale
    b_scale: Scale
    b_zero: Input

class MatmulOptions(MatmulArrays, total=False):
    alpha: float
    beta: float
    out_dtype: DType
    deterministic: bool
    schedule: Literal["auto", "data_parallel", "split_k", "stream_k"]
    splits: int | None
    tile: tuple[int, int] | None
    backend: Literal["auto", "cpu", "hopper", "cuda", "sycl", "hip"]
    candidate: int | None
    compute_units: int | None
    b_packing: int
    activation: Activation

class GroupedMatmulArrays(TypedDict, total=False):
    bias: Input
    a_scale: Scale
    b_scale: Scale
    b_zero: Input
    out: Output
    workspace: Workspace

class GroupedMatmulOptions(GroupedMatmulArrays, total=False):
    alpha: float
    b_packing: int
    activation: Activation
    out_dtype: DType
    deterministic: bool
    schedule: Literal["auto", "data_parallel", "split_k", "stream_k"]
    splits: int | None
    tile: tuple[int, int] | None
    backend: Literal["auto", "cpu", "hopper", "cuda", "sycl", "hip"]
    candidate: int | None
    compute_units: int | None
