"""The attention kernels that come with torch."""

from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from foveal.bench._attention_inputs import admitted, flash_window, values_of
from foveal.bench._case import Entrant, compiled
from foveal.bench._shapes import AttentionShape
from foveal.bench._timing import Inputs


def _heads_first(s: AttentionShape, inputs: Inputs) -> list[torch.Tensor]:
    return [array.transpose(1, 2) for array in (inputs["q"], inputs["k"], values_of(s, inputs))]


def sdpa(s: AttentionShape, device: torch.device, backend: SDPBackend) -> Entrant:
    causal = s.causal and s.q_len > 1
    seen = None
    # torch's own causal is top-left, and it takes no window.
    if s.window or (causal and (s.q_len != s.kv_len or s.bias)):
        positions = torch.arange(s.kv_len - s.q_len, s.kv_len, device=device)[:, None]
        seen, causal = admitted(s, positions, torch.arange(s.kv_len, device=device)), False

    def call(inputs: Inputs) -> torch.Tensor:
        q, k, v = _heads_first(s, inputs)
        mask = inputs.get("mask", seen)
        if s.bias and seen is not None:
            mask = torch.where(seen, inputs["mask"], -torch.inf)
        with sdpa_kernel(backend):
            result = scaled_dot_product_attention(
                q, k, v, mask, is_causal=causal, enable_gqa=s.heads != s.kv_heads
            )
        return result.transpose(1, 2)

    return call


def flash2(s: AttentionShape) -> Entrant:
    """The operator under SDPA's back end, which also has windows and bottom-right causal."""
    window = flash_window(s) if s.window else {}
    forward = torch.ops.aten._flash_attention_forward
    return lambda x: forward(
        x["q"], x["k"], x["v"], None, None, s.q_len, s.kv_len, 0.0, s.causal, False, **window
    )[0]


def flex(s: AttentionShape, device: torch.device) -> Entrant:
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    def is_seen(_b: Any, _h: Any, query: torch.Tensor, key: torch.Tensor) -> torch.Tensor:
        return admitted(s, query + (s.kv_len - s.q_len), key)

    def capped(score: torch.Tensor, *_: Any) -> torch.Tensor:
        return s.softcap * torch.tanh(score / s.softcap)

    options = {
        "block_mask": create_block_mask(is_seen, None, None, s.q_len, s.kv_len, device=device),
        "score_mod": capped if s.softcap else None,
        "enable_gqa": s.heads != s.kv_heads,
    }
    attend: Any = compiled(flex_attention)
    return lambda inputs: attend(*_heads_first(s, inputs), **options).transpose(1, 2)
