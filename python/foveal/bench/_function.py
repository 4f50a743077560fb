"""Attention under a caller's own functions: the peers, and the reference."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

import foveal
from foveal.bench._attention import AttentionCase
from foveal.bench._case import TORCH_DTYPES, Entrant, Peers, compiled
from foveal.bench._peers import flash3
from foveal.bench._shapes import FunctionShape
from foveal.bench._timing import Inputs
from foveal.bench._variants import functions_of, slopes_of


def _heads_first(inputs: Inputs) -> list[torch.Tensor]:
    return [inputs[name].transpose(1, 2) for name in "qkv"]


class FunctionCase(AttentionCase):
    def __init__(self, shape: FunctionShape, device: torch.device) -> None:
        super().__init__(shape.unmasked, device)
        self._variant = shape
        self._functions = functions_of(shape, torch, partial(torch.as_tensor, device=device))
        self._positions = torch.arange(shape.seq_len, device=device)

    def _arrays(self, inputs: Inputs) -> dict[str, Any]:
        return inputs | self._functions

    def _admitted(self, queries: torch.Tensor) -> torch.Tensor:
        """No variant's mask depends on the batch or the head."""
        mask_mod = self._functions.get("mask_mod", lambda b, h, q, k: q + k >= 0)
        seen: torch.Tensor = mask_mod(0, 0, queries[:, None], self._positions)
        return seen

    def _seen(self, batch: int) -> torch.Tensor:
        return self._admitted(self._rows(batch))

    def _modified(self, scores: torch.Tensor, batch: int, head: int) -> torch.Tensor:
        score_mod = self._functions.get("score_mod", lambda score, *place: score)
        result: torch.Tensor = score_mod(
            scores, batch, head, self._rows(batch)[:, None], self._positions
        )
        return result

    def peers(self) -> Peers:
        v = self._variant
        if v.function in ("causal", "alibi"):
            return {"builtin": self._builtin}
        peers: Peers = {"flex": self._flex}
        if v.function == "sliding_softcap":
            same = replace(self.shape, causal=True, window=v.window, softcap=v.softcap)
            return peers | (flash3.variants(same, self.inputs) if self._is_half_on_gpu else {})
        if self._is_half_on_gpu:
            peers["cudnn"] = partial(self._dense, SDPBackend.CUDNN_ATTENTION)
        elif self.device.type == "cpu":
            peers["sdpa"] = partial(self._dense, SDPBackend.FLASH_ATTENTION)
        if v.function == "document" and self._is_half_on_gpu:
            starts = [b * v.seq_len + cut for b in range(v.batch) for cut in v.cuts[:-1]]
            bounds = self._indices([*starts, v.batch * v.seq_len])
            peers["flash3:packed"] = partial(flash3.packed_causal, self.shape, bounds)
        return peers

    @property
    def _is_half_on_gpu(self) -> bool:
        return self.device.type == "cuda" and self.shape.dtype != "f32"

    def _builtin(self) -> Entrant:
        slopes = torch.as_tensor(slopes_of(self._variant), device=self.device)
        alibi = slopes if self._variant.function == "alibi" else None
        return lambda x: foveal.attention(x["q"], x["k"], x["v"], causal=True, alibi=alibi)

    def _flex(self) -> Entrant:
        from torch.nn.attention.flex_attention import create_block_mask, flex_attention

        s, mask_mod = self.shape, self._functions.get("mask_mod")
        options = {
            "score_mod": self._functions.get("score_mod"),
            "block_mask": mask_mod
            and create_block_mask(mask_mod, None, None, s.q_len, s.kv_len, device=self.device),
            "enable_gqa": s.heads != s.kv_heads,
        }
        attend: Any = compiled(flex_attention)
        return lambda inputs: attend(*_heads_first(inputs), **options).transpose(1, 2)

    def _dense(self, backend: SDPBackend) -> Entrant:
        s = self.shape
        if score_mod := self._functions.get("score_mod"):
            heads = torch.arange(s.heads, device=self.device)[None, :, None, None]
            bias = score_mod(0.0, 0, heads, self._positions[:, None], self._positions)
        else:
            bias = torch.where(self._admitted(self._positions), 0.0, -torch.inf)
        mask = bias.to(TORCH_DTYPES[s.dtype])

        def call(inputs: Inputs) -> torch.Tensor:
            q, k, v = _heads_first(inputs)
            with sdpa_kernel(backend):
                out = scaled_dot_product_attention(q, k, v, mask, enable_gqa=s.heads != s.kv_heads)
            return out.transpose(1, 2)

        return call
