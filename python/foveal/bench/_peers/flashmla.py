"""FlashMLA, for DeepSeek's latent decode."""

import functools

from foveal.bench._case import Entrant, Peers
from foveal.bench._peer_wheels import import_peer
from foveal.bench._shapes import AttentionShape
from foveal.bench._timing import Inputs


def _decode(s: AttentionShape) -> Entrant:
    library = import_peer("flash_mla", "vllm.third_party.flashmla.flash_mla_interface")
    plan, _ = library.get_mla_metadata()  # The first call, which is not timed, fills it in.
    return lambda x: library.flash_mla_with_kvcache(
        x["q"], x["k"], x["page_table"], x["kv_lens"], s.v_dim, plan, causal=s.causal
    )[0]


def variants(s: AttentionShape, inputs: Inputs) -> Peers:
    plain = s.kv_dtype != "e4m3" and not (s.window or s.softcap or s.prefill_seqs)
    return {"flashmla": functools.partial(_decode, s)} if s.latent and s.page_size and plain else {}
