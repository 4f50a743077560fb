"""Other libraries' backward kernels, called as their own autograd functions call them."""

from functools import partial
from typing import Any

import torch

from foveal.bench._attention_inputs import admitted, flash_window
from foveal.bench._case import Peers
from foveal.bench._peers import flash3
from foveal.bench._shapes import AttentionShape
from foveal.bench._timing import Inputs

_ARRAYS = ("grad_out", "q", "k", "v", "out")


def _heads_first(inputs: Inputs) -> list[torch.Tensor]:
    return [inputs[name].transpose(1, 2) for name in _ARRAYS]


def _causal_or_bias(s: AttentionShape, like: torch.Tensor) -> tuple[bool, torch.Tensor | None]:
    """torch's own causal is top-left, and it takes no window."""
    if not s.window and (not s.causal or s.q_len == s.kv_len):
        return s.causal, None
    positions = torch.arange(s.kv_len - s.q_len, s.kv_len, device=like.device)[:, None]
    seen = admitted(s, positions, torch.arange(s.kv_len, device=like.device))
    return False, torch.where(seen, like.new_zeros(()), -torch.inf)[None, None]


def _sdpa_on_cpu(s: AttentionShape, inputs: Inputs) -> Any:
    backward = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward
    causal, bias = _causal_or_bias(s, inputs["q"])
    return lambda x: [
        one.transpose(1, 2)
        for one in backward(*_heads_first(x), x["lse"], 0.0, causal, attn_mask=bias)
    ]


def _cudnn(s: AttentionShape, inputs: Inputs) -> Any:
    causal, bias = _causal_or_bias(s, inputs["q"])
    forward = torch.ops.aten._scaled_dot_product_cudnn_attention
    _, lse, *lengths, seed, offset, _ = forward(*_heads_first(inputs)[1:4], bias, True, 0.0, causal)
    backward = torch.ops.aten._scaled_dot_product_cudnn_attention_backward
    rest = (seed, offset, bias, *lengths, 0.0, causal)
    return lambda x: [
        one.transpose(1, 2) for one in backward(*_heads_first(x), x["lse"].view(lse.shape), *rest)
    ]


def _flash2(s: AttentionShape, inputs: Inputs) -> Any:
    window = flash_window(s) if s.window else {}
    settings = (None, None, s.q_len, s.kv_len, 0.0, s.causal)
    forward = torch.ops.aten._flash_attention_forward
    random = forward(inputs["q"], inputs["k"], inputs["v"], *settings, False, **window)[2:4]
    backward = torch.ops.aten._flash_attention_backward
    return lambda x: backward(*map(x.get, _ARRAYS), x["lse"], *settings, *random, **window)


def backward_peers(s: AttentionShape, inputs: Inputs) -> Peers:
    plain = not s.softcap and s.v_dim == s.head_dim
    if inputs["q"].is_cpu:
        return {"sdpa": partial(_sdpa_on_cpu, s, inputs)} if plain else {}
    if s.dtype == "f32":
        return {}
    peers: Peers = {"flash3": partial(flash3.backward, s)}
    if not s.softcap:
        peers["cudnn"] = partial(_cudnn, s, inputs)
    if plain:
        peers["flash2"] = partial(_flash2, s, inputs)
    return peers
