"""The other attention kernels, through torch."""

import functools
import importlib.util
from collections.abc import Callable
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from foveal._dtypes import QUANTISED
from foveal.bench._case import Entrant
from foveal.bench._shapes import AttentionShape
from foveal.bench._timing import Inputs


def admitted(shape: AttentionShape, position: torch.Tensor, key: torch.Tensor) -> torch.Tensor:
    left, right = shape.reach
    seen = (key - position) * 0 == 0
    if left is not None:
        seen = seen & (key >= position - left)
    if right is not None:
        seen = seen & (key <= position + right)
    return seen


def _heads_first(inputs: Inputs) -> list[torch.Tensor]:
    return [inputs[name].transpose(1, 2) for name in "qkv"]


def _flash_window(shape: AttentionShape) -> list[int]:
    return [-1 if side is None or not shape.window else side for side in shape.reach]


def _sdpa(s: AttentionShape, device: torch.device, backend: SDPBackend) -> Entrant:
    causal = s.causal and s.q_len > 1
    seen = None
    # torch's own causal is top-left, and it takes no window.
    if s.window or (causal and (s.q_len != s.kv_len or s.bias)):
        positions = torch.arange(s.kv_len - s.q_len, s.kv_len, device=device)[:, None]
        seen, causal = admitted(s, positions, torch.arange(s.kv_len, device=device)), False

    def call(inputs: Inputs) -> torch.Tensor:
        q, k, v = _heads_first(inputs)
        mask = inputs.get("mask", seen)
        if s.bias and seen is not None:
            mask = torch.where(seen, inputs["mask"], -torch.inf)
        with sdpa_kernel(backend):
            result = scaled_dot_product_attention(
                q, k, v, mask, is_causal=causal, enable_gqa=s.heads != s.kv_heads
            )
        return result.transpose(1, 2)

    return call


def _flash2(s: AttentionShape) -> Entrant:
    """The operator under SDPA's back end, which also has windows and bottom-right causal."""
    left, right = _flash_window(s)
    window = {"window_size_left": left, "window_size_right": right} if s.window else {}
    forward = torch.ops.aten._flash_attention_forward
    return lambda x: forward(
        x["q"], x["k"], x["v"], None, None, s.q_len, s.kv_len, 0.0, s.causal, False, **window
    )[0]


def _flash3(s: AttentionShape, splits: int) -> Entrant:
    from flash_attn_interface import flash_attn_func

    def call(x: Inputs) -> torch.Tensor:
        result = flash_attn_func(
            *(x[name] for name in "qkv"),
            causal=s.causal,
            window_size=tuple(_flash_window(s)),
            softcap=s.softcap,
            num_splits=splits,
        )
        out: torch.Tensor = result[0] if isinstance(result, tuple) else result
        return out

    return call


def _flex(s: AttentionShape, device: torch.device) -> Entrant:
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
    compiled: Any = torch.compile(flex_attention, dynamic=False, fullgraph=True)
    return lambda inputs: compiled(*_heads_first(inputs), **options).transpose(1, 2)


def peers_for(s: AttentionShape, device: torch.device) -> dict[str, Callable[[], Entrant]]:
    if s.mask or s.page_size or s.beams or s.first_kv_len or s.kv_dtype in QUANTISED:
        return {}
    peers: dict[str, Callable[[], Entrant]] = {}
    if not s.softcap:
        if device.type == "cpu":
            peers["sdpa"] = lambda: _sdpa(s, device, SDPBackend.FLASH_ATTENTION)
        elif s.dtype == "f32":
            peers["sdpa"] = lambda: _sdpa(s, device, SDPBackend.EFFICIENT_ATTENTION)
        else:
            peers["cudnn"] = lambda: _sdpa(s, device, SDPBackend.CUDNN_ATTENTION)
    if device.type == "cpu" or s.dtype == "f32" or s.bias:
        return peers
    if not s.softcap:
        peers["flash2"] = lambda: _flash2(s)
    if s.window or s.softcap:
        peers["flex"] = lambda: _flex(s, device)
    if importlib.util.find_spec("flash_attn_interface"):
        peers["flash3:whole"] = functools.partial(_flash3, s, 1)
        peers["flash3:split"] = functools.partial(_flash3, s, 0)
    return peers
