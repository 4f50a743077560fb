"""Attention's inputs, from plain arrays to paged and quantised caches, and its reference."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch

import foveal
from foveal.bench._attention_peers import admitted, peers_for
from foveal.bench._case import TORCH_DTYPES, Case, Entrant
from foveal.bench._shapes import AttentionShape
from foveal.bench._timing import Inputs

# A stored unit, such that standard normal values use the type's range.
_SCALES = {"e4m3": 1 / 64, "i8": 1 / 24}
_SAMPLED_HEADS = 3


class AttentionCase(Case):
    def __init__(self, shape: AttentionShape, device: torch.device) -> None:
        super().__init__(shape.dtype, device)
        self.shape = shape

    def _stored(self, name: str, dtype: str, *size: int) -> Inputs:
        if dtype not in _SCALES:
            return {name: self._normal(dtype, *size)}
        stored = self._normal("bf16", *size).div_(_SCALES[dtype])
        stored = stored.round_().clamp_(-127, 127) if dtype == "i8" else stored.clamp_(-448, 448)
        scale = torch.full((1, 1, 1), _SCALES[dtype], device=self.device)
        return {name: stored.to(TORCH_DTYPES[dtype]), f"{name}_scale": scale}

    def _page_table(self, pages: list[int]) -> torch.Tensor:
        shuffled = torch.randperm(sum(pages), device=self.device, generator=self._generator)
        rows = list(torch.split(shuffled.int(), pages))
        return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)

    def _beam_table(self, capacity: int) -> torch.Tensor:
        s = self.shape
        first = torch.arange(s.batch, device=self.device)[:, None] // s.beams * s.beams
        size = (s.batch, capacity)
        picks = torch.randint(s.beams, size, device=self.device, generator=self._generator)
        return (first + picks).int()

    def _make_inputs(self) -> Inputs:
        s = self.shape
        inputs = self._stored("q", s.dtype, s.batch, s.q_len, s.heads, s.head_dim)
        rows, slots = s.batch, max(s.kv_lens)
        if s.page_size:
            pages = [math.ceil(length / s.page_size) for length in s.kv_lens]
            inputs["page_table"] = self._page_table(pages)
            rows, slots = sum(pages), s.page_size
        for name in "kv":
            inputs |= self._stored(name, s.kv_dtype, rows, slots, s.kv_heads, s.head_dim)
        if s.beams:
            inputs["beam_table"] = self._beam_table(slots)
        if s.cached:
            inputs["kv_lens"] = torch.tensor(s.kv_lens, dtype=torch.int32, device=self.device)
        if s.bias:
            inputs["mask"] = self._normal(s.result_dtype, 1, s.heads, s.q_len, slots)
        return inputs

    @functools.cached_property
    def _mask(self) -> dict[str, Any]:
        """One for all sets of inputs, as a model's layers share theirs."""
        s = self.shape
        if not s.mask:
            return {}
        positions = torch.arange(s.kv_len - s.q_len, s.kv_len, device=self.device)[:, None]
        mask = admitted(s, positions, torch.arange(s.kv_len, device=self.device))
        return {"mask": foveal.prepare_mask(mask) if s.mask == "prepared" else mask}

    def ours(self, **options: Any) -> Entrant:
        return self.planned(functools.partial(foveal.attention, **self.shape.options, **options))

    def plan(self, **options: Any) -> Any:
        arguments: dict[str, Any] = {**self.inputs, **self._mask, **self.shape.options, **options}
        return foveal.plan_attention(**arguments)

    def planned(self, plan: Any) -> Entrant:
        mask = self._mask
        return lambda inputs: plan(**inputs, **mask)

    def peers(self) -> dict[str, Callable[[], Entrant]]:
        return peers_for(self.shape, self.device)

    def yardsticks(self) -> dict[str, Callable[[Inputs], object]]:
        if self.device.type != "cpu" or self.shape.q_len > 1 or self.inputs["k"].nbytes % 4:
            return {}
        return {"read": lambda x: [x[n].flatten().view(torch.float32).amax() for n in "kv"]}

    def _sampled_heads(self) -> list[tuple[int, int]]:
        last = self.shape.batch * self.shape.heads - 1
        picks = {last * i // (_SAMPLED_HEADS - 1) for i in range(_SAMPLED_HEADS)}
        return [divmod(pick, self.shape.heads) for pick in sorted(picks)]

    def _sample(self, result: torch.Tensor) -> torch.Tensor:
        rows = self._spread(self.shape.q_len)
        pairs = self._sampled_heads()
        return torch.stack([result[b, rows, head] * self._weights(b) for b, head in pairs])

    def _seen(self, batch: int) -> torch.Tensor:
        s, length = self.shape, self.shape.kv_lens[batch]
        positions = self._spread(s.q_len)[:, None] + (length - s.q_len)
        return admitted(s, positions, torch.arange(length, device=self.device))

    def _weights(self, batch: int) -> torch.Tensor:
        """A mean of n values shrinks as 1/sqrt(n). Unweighted, short rows would hide long ones."""
        return self._seen(batch).sum(-1, keepdim=True).clamp(min=1).double().sqrt()

    def _true_values(self, name: str, *index: int | torch.Tensor) -> torch.Tensor:
        stored = self.inputs[name]
        # Not every device can index float8.
        bits = stored.view(torch.int8) if stored.dtype == torch.float8_e4m3fn else stored
        values = bits[index].view(stored.dtype).double()
        scale = self.inputs.get(f"{name}_scale")
        return values if scale is None else values * scale.double().reshape(())

    def _head_reference(self, batch: int, head: int) -> torch.Tensor:
        s = self.shape
        rows = self._spread(s.q_len)
        keys = torch.arange(s.kv_lens[batch], device=self.device)
        place: tuple[int | torch.Tensor, torch.Tensor] = (batch, keys)
        if s.page_size:
            place = (self.inputs["page_table"][batch, keys // s.page_size], keys % s.page_size)
        elif s.beams:
            place = (self.inputs["beam_table"][batch, keys], keys)
        k, v = (self._true_values(n, *place, head // (s.heads // s.kv_heads)) for n in "kv")

        scores = self._true_values("q", batch, rows, head) @ k.T / math.sqrt(s.head_dim)
        if s.softcap:
            scores = s.softcap * torch.tanh(scores / s.softcap)
        if s.bias:
            scores += self.inputs["mask"][0, head, rows, : len(keys)]
        shares = scores.masked_fill(~self._seen(batch), -math.inf).softmax(-1).nan_to_num()
        return shares @ v * self._weights(batch)

    def _reference(self) -> torch.Tensor:
        return torch.stack([self._head_reference(*pair) for pair in self._sampled_heads()])
