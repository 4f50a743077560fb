"""Attention's backward pass: the inputs, and the reference."""

import math
from typing import Any

import torch

import foveal
from foveal.bench._attention_inputs import admitted
from foveal.bench._case import Case, Entrant, Peers
from foveal.bench._peers.backward import backward_peers
from foveal.bench._shapes import BackwardShape
from foveal.bench._timing import Inputs

_REFERENCE_ROWS = 512  # At a time, so that the float64 scores stay small.


class BackwardCase(Case):
    """An entrant gives the gradients of q, k and v. All start from the same `out` and `lse`."""

    def __init__(self, shape: BackwardShape, device: torch.device) -> None:
        super().__init__(shape.dtype, device)
        self.shape = shape.forward
        self.tolerance *= 2

    def _make_inputs(self) -> Inputs:
        s = self.shape
        queries, keys = (s.batch, s.q_len, s.heads), (s.batch, s.kv_len, s.kv_heads)
        sizes = {"q": (*queries, s.head_dim), "k": (*keys, s.head_dim), "v": (*keys, s.v_dim)}
        inputs = {name: self._normal(s.dtype, *size) for name, size in sizes.items()}
        out, lse = foveal.attention(
            inputs["q"], inputs["k"], inputs["v"], return_lse=True, **s.options
        )
        return inputs | {"out": out, "lse": lse, "grad_out": self._normal(s.dtype, *out.shape)}

    def ours(self, **options: Any) -> Entrant:
        def call(inputs: dict[str, Any]) -> Any:
            return [*foveal.attention_backward(**inputs, **self.shape.options, **options).values()]

        return call

    def peers(self) -> Peers:
        return backward_peers(self.shape, self.inputs)

    def _error_of_one_call(self, entrant: Entrant) -> float:
        """The worst of the three gradients'."""
        return max(
            self._error_of(*pair) for pair in zip(entrant(self.inputs), self._expected, strict=True)
        )

    def _sample(self, result: torch.Tensor) -> torch.Tensor:
        """What belongs to the last KV head of the last sequence, as [heads, seq, dim]."""
        return result[-1, :, -(result.shape[2] // self.shape.kv_heads) :].transpose(0, 1)

    def _reference(self) -> Any:
        s = self.shape
        q, k, v = (self._sample(self.inputs[name]).double().requires_grad_() for name in "qkv")
        grad_out = self._sample(self.inputs["grad_out"]).double()
        keys = torch.arange(s.kv_len, device=self.device)
        for rows in torch.split(torch.arange(s.q_len, device=self.device), _REFERENCE_ROWS):
            seen = admitted(s, rows[:, None] + (s.kv_len - s.q_len), keys)
            with torch.enable_grad():
                scores = q[:, rows] @ k.mT / math.sqrt(s.head_dim)
                if s.softcap:
                    scores = s.softcap * torch.tanh(scores / s.softcap)
                weights = scores.masked_fill(~seen, torch.finfo(torch.float64).min).softmax(-1)
                torch.autograd.backward(weights * seen @ v, grad_out[:, rows])
        return [q.grad, k.grad, v.grad]
