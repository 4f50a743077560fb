"""Other libraries' quantised and grouped products on a GPU, with their weights laid out first."""

import contextlib
import functools
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from foveal.bench import _peer_wheels
from foveal.bench._case import TORCH_DTYPES, Entrant, Peers
from foveal.bench._shapes import WeightShape
from foveal.bench._timing import Inputs

# vLLM's numbers for codes of 4 bits less 8, and of 8 bits less 128.
_CODE_TYPES = {"int4": 1125899907892224, "i8": 1125899923621888}
_BITS = {"int4": 4, "i8": 8}


@functools.cache
def _vllm_kernels() -> Any:
    with contextlib.suppress(ModuleNotFoundError):
        _peer_wheels.import_peer("vllm_kernels")
    if not hasattr(torch.ops._C, "marlin_gemm"):
        _peer_wheels.load_library(_peer_wheels.VLLM_KERNELS)
    if not hasattr(torch.ops._C, "marlin_gemm"):
        raise ModuleNotFoundError(_peer_wheels.NOT_INSTALLED)
    return torch.ops._C


def _prepared(
    sets: list[Inputs], prepare: Callable[[Inputs], Any], run: Callable[..., Tensor]
) -> Entrant:
    """Each set of inputs gets a copy of its own, so that no cache holds it."""
    ready = {id(inputs): prepare(inputs) for inputs in sets}
    return lambda x: run(x, *ready[id(x)])


def _gptq_words(s: WeightShape, weights: Tensor) -> Tensor:
    """[k * bits / 32, n], with the first row in the lowest bits."""
    if s.b_dtype == "i8":
        return (weights.view(torch.uint8) ^ 128).view(torch.int32).mT
    return (weights[:, ::2] | weights[:, 1::2] << 4).view(torch.int32).mT


def _marlin(s: WeightShape, weights: Tensor, sets: list[Inputs]) -> Entrant:
    kernels, none = _vllm_kernels(), weights.new_empty(0, dtype=torch.int32)
    words = _gptq_words(s, weights).contiguous()
    codes = kernels.gptq_marlin_repack(words, none, s.k, s.n, _BITS[s.b_dtype], False)
    scales = sets[0]["b_scale"]
    in_order = (
        scales.view(-1, 4, 4, 2).transpose(1, 2) if len(scales) == 1 else scales.view(-1, 8, 8).mT
    )
    scales = in_order.reshape(scales.shape)
    locks = none.new_zeros(torch.cuda.get_device_properties(weights.device).multi_processor_count)
    rest = (None, None, none, none, none, locks, _CODE_TYPES[s.b_dtype], s.m, s.n, s.k)
    return _prepared(
        sets,
        lambda _: (codes.clone(), None, scales.clone()),
        lambda x, *own: kernels.marlin_gemm(x["x"], None, *own, *rest, True, False, True, False),
    )


def _machete(s: WeightShape, weights: Tensor, sets: list[Inputs]) -> Entrant:
    kernels, dtype, kind = _vllm_kernels(), TORCH_DTYPES[s.dtype], _CODE_TYPES[s.b_dtype]
    codes = kernels.machete_prepack_B(_gptq_words(s, weights), dtype, kind, dtype)
    rest = (None, s.scale_block("b")[0], None, None, None)
    return _prepared(
        sets,
        lambda _: [codes.clone()],
        lambda x, own: kernels.machete_mm(x["x"], own, kind, None, x["b_scale"], *rest),
    )


def _torch_int4(s: WeightShape, weights: Tensor, sets: list[Inputs]) -> Entrant:
    pairs = (weights[:, ::2] << 4 | weights[:, 1::2]).view(torch.uint8)
    codes, scales = torch._convert_weight_to_int4pack(pairs, 8), sets[0]["b_scale"]
    scales = torch.stack([scales, torch.zeros_like(scales)], -1)
    return _prepared(
        sets,
        lambda _: (codes.clone(), s.scale_block("b")[0], scales.clone()),
        lambda x, *own: torch._weight_int4pack_mm(x["x"], *own),
    )


def _by_columns(scale: Tensor) -> Tensor:
    return scale.mT.contiguous().mT


def _scales_by_columns(x: Inputs) -> list[Tensor]:
    return [_by_columns(x["a_scale"]), _by_columns(x["b_scale"])]


def _cublas(s: WeightShape, sets: list[Inputs], fast: bool) -> Entrant:
    product = partial(torch._scaled_mm, out_dtype=TORCH_DTYPES[s.dtype], use_fast_accum=fast)
    return _prepared(sets, _scales_by_columns, lambda x, *own: product(x["x"], x["w"].mT, *own))


def _cutlass(s: WeightShape, sets: list[Inputs]) -> Entrant:
    kernels = _vllm_kernels()

    def run(x: Inputs, *scales: Tensor) -> Tensor:
        out = x["x"].new_empty(s.m, s.n, dtype=TORCH_DTYPES[s.dtype])
        kernels.cutlass_scaled_mm(out, x["x"], x["w"].mT, *scales, None)
        return out

    return _prepared(sets, _scales_by_columns, run)


def _deep_gemm() -> Any:
    return _peer_wheels.import_peer("deep_gemm", _peer_wheels.DEEP_GEMM.replace("/", "."))


def _deepgemm_blocks(s: WeightShape, sets: list[Inputs]) -> Entrant:
    library = _deep_gemm()

    def run(x: Inputs, a_scale: Tensor, b_scale: Tensor) -> Tensor:
        out = x["x"].new_empty(s.m, s.n, dtype=TORCH_DTYPES[s.dtype])
        library.fp8_gemm_nt((x["x"], a_scale), (x["w"], b_scale.mT), out)
        return out

    return _prepared(sets, _scales_by_columns, run)


def _deepgemm_experts(s: WeightShape, sets: list[Inputs]) -> Entrant:
    """Each expert's rows are padded apart, as it needs. Only a check gathers the result."""
    library, offsets = _deep_gemm(), sets[0]["offsets"]
    counts = offsets.diff()
    places = torch.arange(-(-int(counts.max()) // 256) * 256, device=offsets.device)
    rows, used = (offsets[:-1, None] + places).clamp(max=s.m - 1), places < counts[:, None]

    def prepare(x: Inputs) -> Any:
        padded = x["x"].view(torch.uint8)[rows].view(x["x"].dtype)
        if s.a_dtype != "e4m3":
            return padded, x["w"]
        return (padded, _by_columns(x["a_scale"][rows])), (x["w"], x["b_scale"].mT.contiguous())

    fp8 = s.a_dtype == "e4m3"
    product = library.m_grouped_fp8_gemm_nt_masked if fp8 else library.m_grouped_bf16_gemm_nt_masked

    def run(_: Inputs, a: Any, b: Any) -> Tensor:
        out = torch.empty(*rows.shape, s.n, dtype=TORCH_DTYPES[s.dtype], device=rows.device)
        product(a, b, out, counts, s.m // s.experts)
        return out if torch.cuda.is_current_stream_capturing() else out[used]

    return _prepared(sets, prepare, run)


def for_weights(s: WeightShape, weights: Tensor, sets: list[Inputs]) -> Peers:
    """`weights` is [n, k]. cuBLAS's variant `fast` sums e4m3 products in about 14 bits."""
    in_blocks = s.a_dtype == "e4m3" and (s.a_scale, s.b_scale) == ("1x128", "128x128")
    peers: Peers = {}
    if s.experts:
        if s.a_scale == s.b_scale == "none" and s.b_dtype == "bf16":
            peers["torch"] = lambda: (
                lambda x: torch._grouped_mm(x["x"], x["w"].mT, x["offsets"][1:])
            )
        if peers or in_blocks:
            peers["deepgemm"] = partial(_deepgemm_experts, s, sets)
    elif s.a_dtype == "e4m3" and "none" not in (s.a_scale, s.b_scale):
        peers = {"cublas": partial(_cublas, s, sets, False), "cutlass": partial(_cutlass, s, sets)}
        if in_blocks:
            peers["deepgemm"] = partial(_deepgemm_blocks, s, sets)
        else:
            peers["cublas:fast"] = partial(_cublas, s, sets, True)
    elif s.b_dtype in _BITS and s.a_dtype == s.dtype and s.a_scale == "none" != s.b_scale:
        peers = {
            "marlin": partial(_marlin, s, weights, sets),
            "machete": partial(_machete, s, weights, sets),
        }
        if s.b_dtype == "int4":
            peers["torch"] = partial(_torch_int4, s, weights, sets)
    return peers
