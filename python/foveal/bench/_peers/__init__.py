"""Other libraries' attention kernels, and which of them have a shape's operation."""

from functools import partial

import torch
from torch.nn.attention import SDPBackend

from foveal._dtypes import QUANTISED
from foveal.bench._case import Peers
from foveal.bench._peers import flash3, flashinfer, flashmla, torch_attention
from foveal.bench._shapes import AttentionShape
from foveal.bench._timing import Inputs


def _from_torch(s: AttentionShape, inputs: Inputs) -> Peers:
    device = inputs["q"].device
    if s.page_size or s.first_kv_len or s.min_kv_len or s.prefill_seqs or s.kv_dtype in QUANTISED:
        return {}
    sdpa = partial(torch_attention.sdpa, s, device)
    if device.type == "xpu":
        return {} if s.softcap else {"sdpa": partial(sdpa, SDPBackend.OVERRIDEABLE)}
    if device.type == "cpu" or s.dtype == "f32":
        on_cpu = device.type == "cpu"
        backend = SDPBackend.FLASH_ATTENTION if on_cpu else SDPBackend.EFFICIENT_ATTENTION
        return {} if s.softcap else {"sdpa": partial(sdpa, backend)}
    peers: Peers = {}
    if not s.softcap:
        peers["cudnn"] = partial(sdpa, SDPBackend.CUDNN_ATTENTION)
    if not (s.softcap or s.bias or s.latent) and s.v_dim == s.head_dim:
        peers["flash2"] = partial(torch_attention.flash2, s)
    if (s.window or s.softcap) and not s.bias:
        peers["flex"] = partial(torch_attention.flex, s, device)
    return peers


def attention_peers(s: AttentionShape, inputs: Inputs) -> Peers:
    """Peers make their plans from `inputs`, before they are timed."""
    if s.mask or s.beams or s.kv_dtype in ("e5m2", "i8"):
        return {}
    with_libraries = inputs["q"].is_cuda and not torch.version.hip and s.dtype != "f32"
    if s.top_k:
        return flashmla.sparse_variants(s, inputs) if with_libraries else {}
    peers = _from_torch(s, inputs)
    if with_libraries and not s.bias:
        for library in (flash3, flashinfer, flashmla):
            peers |= library.variants(s, inputs)
    return peers
