"""FlashMLA, for DeepSeek's latent decode and its sparse attention."""

import functools
from typing import Any

import torch

from foveal.bench._case import Entrant, Peers
from foveal.bench._peer_wheels import import_peer
from foveal.bench._shapes import AttentionShape
from foveal.bench._timing import Inputs


def _library() -> Any:
    return import_peer("flash_mla", "vllm.third_party.flashmla.flash_mla_interface")


def _decode(s: AttentionShape) -> Entrant:
    library = _library()
    plan, _ = library.get_mla_metadata()  # The first call, which is not timed, fills it in.
    return lambda x: library.flash_mla_with_kvcache(
        x["q"], x["k"], x["page_table"], x["kv_lens"], s.v_dim, plan, causal=s.causal
    )[0]


def _sparse(s: AttentionShape, lists: torch.Tensor) -> Entrant:
    """It takes one sequence, so the keys are numbered through the batch."""
    attend = _library().flash_mla_sparse_fwd
    starts = s.kv_len * torch.arange(s.batch, device=lists.device)[:, None, None]
    flat = torch.where(lists < 0, -1, lists + starts).int().view(-1, 1, s.top_k)
    scale = s.head_dim**-0.5
    return lambda x: attend(x["q"].flatten(0, 1), x["k"].flatten(0, 1), flat, scale, s.v_dim)[0]


def sparse_variants(s: AttentionShape, inputs: Inputs) -> Peers:
    fits = s.latent and s.kv_heads == 1 and s.kv_dtype == "bf16" and not s.softcap
    return {"flashmla": functools.partial(_sparse, s, inputs["key_indices"])} if fits else {}


def variants(s: AttentionShape, inputs: Inputs) -> Peers:
    plain = s.kv_dtype != "e4m3" and not (s.window or s.softcap or s.prefill_seqs)
    return {"flashmla": functools.partial(_decode, s)} if s.latent and s.page_size and plain else {}
