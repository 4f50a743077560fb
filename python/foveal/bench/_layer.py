"""One layer of a Llama: the same steps, with foveal's kernels or with the peers'."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import foveal
from foveal.bench._case import Case, Entrant, Peers, compiled
from foveal.bench._peers import attention_peers
from foveal.bench._rope import BASE, angle_table, turned
from foveal.bench._shapes import LayerShape
from foveal.bench._timing import Inputs

_EPSILON = 1e-5
_ROUNDINGS = 6  # How many times one kernel's tolerance the whole layer is allowed.
_RIVALS = ("cudnn", "flash3", "sdpa")


def _add_and_norm(x: Tensor, residual: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    total = x + residual
    return torch.nn.functional.rms_norm(total, weight.shape, weight, _EPSILON), total


def _swiglu(gate_up: Tensor) -> Tensor:
    gate, up = gate_up.chunk(2, -1)
    return torch.nn.functional.silu(gate) * up


def _rotated(heads: Tensor, table: Tensor) -> Tensor:
    x, y = heads.to(table.dtype).chunk(2, -1)
    return torch.cat(turned(x, y, table), -1).to(heads.dtype)


def _place_in_torch(qkv: Tensor, kv_heads: int, table: Tensor, cache: Inputs) -> Inputs:
    """Rotates the new queries and keys, and ends any cache with the new tokens."""
    qk, v = _rotated(qkv[:, :, :-kv_heads], table), qkv[:, :, -kv_heads:]
    q, k = qk[:, :, :-kv_heads], qk[:, :, -kv_heads:]
    if cache:
        cache["k"][:, -k.shape[1] :] = k
        cache["v"][:, -v.shape[1] :] = v
    return {"q": q, "k": k, "v": v} | cache


class LayerCase(Case):
    def __init__(self, shape: LayerShape, device: torch.device) -> None:
        super().__init__(shape.dtype, device)
        self.shape = shape
        self.tolerance *= _ROUNDINGS
        self._positions = torch.arange(shape.kv_len - shape.q_len, shape.kv_len, device=device)
        self._table = angle_table(self._positions, shape.head_dim)

    def _make_inputs(self) -> Inputs:
        s = self.shape
        tokens = s.batch * s.q_len
        inputs = {name: self._normal(s.dtype, tokens, s.hidden) for name in ("x", "residual")}
        inputs |= {name: self._normal(s.dtype, s.hidden) / 8 + 1 for name in ("norm", "mlp_norm")}
        for name, product in s.products.items():
            inputs[name] = self._normal(s.dtype, product.n, product.k).div_(math.sqrt(product.k))
        # A mean of many values is small, and a wrong one would hide behind the residual.
        inputs["output"] *= math.sqrt(s.kv_len)
        if s.kv_len > s.q_len:
            size = (s.batch, s.kv_len, s.kv_heads, s.head_dim)
            inputs |= {name: self._normal(s.dtype, *size) for name in "kv"}
        return inputs

    def ours(self, **options: Any) -> Entrant:
        s = self.shape
        rope = foveal.Rope.standard(s.head_dim, BASE)
        slots = torch.arange(s.batch, device=self.device)[:, None] * s.kv_len + self._positions

        def call(inputs: Inputs) -> Tensor:
            def product(x: Tensor, name: str, **more: Any) -> Tensor:
                out: Tensor = foveal.matmul(x, inputs[name].T, **more, **options)
                return out

            x, residual = foveal.rms_norm(
                inputs["x"], inputs["norm"], eps=_EPSILON, residual=inputs["residual"]
            )
            qkv = product(x, "qkv").view(s.batch, s.q_len, -1, s.head_dim)
            q, k, v = torch.split(qkv, [s.heads, s.kv_heads, s.kv_heads], 2)
            if "k" in inputs:
                cache = inputs["k"], inputs["v"]
                foveal.append(k, v, *cache, slots, rope=rope, positions=self._positions, q=q)
                k, v = cache
            else:
                qk = qkv[:, :, : -s.kv_heads]
                foveal.apply_rope(qk, self._positions, rope, out=qk)
            x = foveal.attention(q, k, v, causal=True, **options).reshape(len(x), -1)
            residual = product(x, "output", c=residual, beta=1.0)
            x = foveal.rms_norm(residual, inputs["mlp_norm"], eps=_EPSILON)
            return product(product(x, "gate_up", activation="swiglu"), "down")

        return call

    def _in_torch(self, attention: Callable[[], Entrant]) -> Entrant:
        s = self.shape
        add_and_norm, swiglu = compiled(_add_and_norm), compiled(_swiglu)
        place = compiled(_place_in_torch)
        attend, table = attention(), self._table.float()

        def call(inputs: Inputs) -> Tensor:
            x, residual = add_and_norm(inputs["x"], inputs["residual"], inputs["norm"])
            qkv = (x @ inputs["qkv"].T).view(s.batch, s.q_len, -1, s.head_dim)
            cache = {name: inputs[name] for name in "kv" if name in inputs}
            x = attend(place(qkv, s.kv_heads, table, cache)).reshape(len(x), -1)
            x, _ = add_and_norm(x @ inputs["output"].T, residual, inputs["mlp_norm"])
            out: Tensor = swiglu(x @ inputs["gate_up"].T) @ inputs["down"].T
            return out

        return call

    def peers(self) -> Peers:
        """Each is torch's matmul and compiled small kernels, named for its attention."""
        rivals = attention_peers(self.shape.attention, {"q": self.inputs["x"]})
        return {
            name: functools.partial(self._in_torch, attention)
            for name, attention in rivals.items()
            if name.partition(":")[0] in _RIVALS
        }

    def _sample(self, result: Tensor) -> Tensor:
        return result[self._spread(len(result))]

    def _attention_reference(self, qkv: Tensor) -> Tensor:
        s = self.shape
        cache = {name: self.inputs[name].double() for name in "kv" if name in self.inputs}
        placed = _place_in_torch(qkv, s.kv_heads, self._table, cache)
        rows = []
        for token in self._spread(s.batch * s.q_len).tolist():
            batch, row = divmod(token, s.q_len)
            q = placed["q"][batch, row].reshape(s.kv_heads, -1, s.head_dim)
            k, v = (placed[name][batch, : s.kv_len - s.q_len + row + 1] for name in "kv")
            shares = (torch.einsum("hgd,thd->hgt", q, k) / math.sqrt(s.head_dim)).softmax(-1)
            rows.append(torch.einsum("hgt,thd->hgd", shares, v).flatten())
        return torch.stack(rows)

    def _reference(self) -> Tensor:
        s = self.shape

        def exact(name: str) -> Tensor:
            return self.inputs[name].double()

        x, residual = _add_and_norm(exact("x"), exact("residual"), exact("norm"))
        qkv = (x @ exact("qkv").T).view(s.batch, s.q_len, -1, s.head_dim)
        x = self._attention_reference(qkv) @ exact("output").T
        x, _ = _add_and_norm(x, self._sample(residual), exact("mlp_norm"))
        return _swiglu(x @ exact("gate_up").T) @ exact("down").T
