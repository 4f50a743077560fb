"""Attention's inputs, from plain arrays to paged and quantised caches, and its reference."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import torch

import foveal
from foveal.bench._attention_inputs import admitted, values_of
from foveal.bench._case import PEER_LENIENCY, TORCH_DTYPES, Case, Entrant, Peers
from foveal.bench._peers import attention_peers
from foveal.bench._shapes import TOLERANCES, AttentionShape
from foveal.bench._timing import Inputs

# A stored unit, such that standard normal values use the type's range.
_SCALES = {"e4m3": 1 / 64, "e5m2": 1 / 64, "i8": 1 / 24}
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

    def _page_table(self) -> tuple[torch.Tensor, int]:
        """The table, and the number of pages."""
        s = self.shape
        shared = s.shared_prefix // s.page_size
        own = [math.ceil(sequence.keys / s.page_size) - shared for sequence in s.sequences]
        pages = torch.randperm(shared + sum(own), device=self.device, generator=self._generator)
        prefix, *rows = torch.split(pages.int(), [shared, *own])
        table = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
        return torch.cat((prefix.expand(len(rows), -1), table), 1), len(pages)

    def _indices(self, values: list[int]) -> torch.Tensor:
        return torch.tensor(values, dtype=torch.int32, device=self.device)

    def _beam_table(self, capacity: int) -> torch.Tensor:
        s = self.shape
        first = torch.arange(s.batch, device=self.device)[:, None] // s.beams * s.beams
        size = (s.batch, capacity)
        picks = torch.randint(s.beams, size, device=self.device, generator=self._generator)
        return (first + picks).int()

    def _make_inputs(self) -> Inputs:
        s = self.shape
        inputs = self._stored("q", s.dtype, *s.q_size)
        rows, slots = len(s.sequences), s.most_keys
        if s.page_size:
            (inputs["page_table"], rows), slots = self._page_table(), s.page_size
        inputs |= self._stored("k", s.kv_dtype, rows, slots, s.kv_heads, s.head_dim)
        if not s.latent:
            inputs |= self._stored("v", s.kv_dtype, rows, slots, s.kv_heads, s.v_dim)
        elif "k_scale" in inputs:
            inputs["v_scale"] = inputs["k_scale"]
        if s.beams:
            inputs["beam_table"] = self._beam_table(slots)
        if s.cached:
            inputs["kv_lens"] = self._indices([sequence.keys for sequence in s.sequences])
        if s.prefill_seqs:
            inputs["cu_seqlens_q"] = self._indices(self._query_starts)
        if s.draft:
            size = (s.batch, s.q_len, s.q_len)
            inputs["draft_mask"] = torch.ones(size, dtype=torch.bool, device=self.device).tril()
        if s.top_k:
            inputs["key_indices"] = self._key_lists
        if s.bias:
            inputs["mask"] = self._normal(s.result_dtype, 1, s.heads, s.q_len, slots)
        return inputs

    @functools.cached_property
    def _query_starts(self) -> list[int]:
        return [0, *itertools.accumulate(sequence.queries for sequence in self.shape.sequences)]

    @functools.cached_property
    def _key_lists(self) -> torch.Tensor:
        """One for all sets of inputs. A query with too few keys before it has -1 for the rest."""
        s = self.shape
        size = (s.batch, s.q_len, s.kv_len)
        draws = torch.rand(size, device=self.device, generator=self._generator) + 1
        best = draws.tril_(s.kv_len - s.q_len).topk(s.top_k)
        return best.indices.masked_fill(best.values == 0, -1).int()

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

    def _arrays(self, inputs: Inputs) -> dict[str, Any]:
        return {**inputs, "v": values_of(self.shape, inputs), **self._mask}

    def plan(self, **options: Any) -> Any:
        return foveal.plan_attention(**self._arrays(self.inputs), **self.shape.options, **options)

    def planned(self, plan: Any) -> Entrant:
        return lambda inputs: plan(**self._arrays(inputs))

    def peers(self) -> Peers:
        return attention_peers(self.shape, self.inputs)

    @property
    def peer_tolerance(self) -> float:
        """Against an e4m3 cache, a peer may round its queries to e4m3 too."""
        return PEER_LENIENCY * TOLERANCES.get(self.shape.kv_dtype, self.tolerance)

    def yardsticks(self) -> dict[str, Callable[[Inputs], object]]:
        whole_words = all(array.nbytes % 4 == 0 for array in self._cache(self.inputs))
        if self.device.type != "cpu" or self.shape.q_len > 1 or self.shape.top_k or not whole_words:
            return {}
        return {"read": lambda x: [a.flatten().view(torch.float32).amax() for a in self._cache(x)]}

    @staticmethod
    def _cache(inputs: Inputs) -> list[torch.Tensor]:
        return [inputs[name] for name in "kv" if name in inputs]

    def _sampled_heads(self) -> list[tuple[int, int]]:
        last = len(self.shape.sequences) * self.shape.heads - 1
        picks = {last * i // (_SAMPLED_HEADS - 1) for i in range(_SAMPLED_HEADS)}
        return [divmod(pick, self.shape.heads) for pick in sorted(picks)]

    def _rows(self, batch: int) -> torch.Tensor:
        return self._spread(self.shape.sequences[batch].queries)

    def _tokens(self, batch: int) -> torch.Tensor:
        return self._query_starts[batch] + self._rows(batch)

    def _sample(self, result: torch.Tensor) -> torch.Tensor:
        tokens, pairs = result.flatten(0, -3), self._sampled_heads()
        return torch.cat([tokens[self._tokens(b), head] * self._weights(b) for b, head in pairs])

    def _seen(self, batch: int) -> torch.Tensor:
        queries, keys = self.shape.sequences[batch]
        if self.shape.top_k:
            lists = self._key_lists[batch, self._rows(batch)].long()
            listed = lists.new_zeros(len(lists), 1 + keys, dtype=torch.bool)
            return listed.scatter_(1, lists + 1, True)[:, 1:]
        positions = self._rows(batch)[:, None] + (keys - queries)
        return admitted(self.shape, positions, torch.arange(keys, device=self.device))

    def _weights(self, batch: int) -> torch.Tensor:
        """A mean of n values shrinks as 1/sqrt(n). Unweighted, short rows would hide long ones."""
        return self._seen(batch).sum(-1, keepdim=True).clamp(min=1).double().sqrt()

    def _true_values(self, name: str, *index: int | torch.Tensor) -> torch.Tensor:
        stored = self._arrays(self.inputs)[name]
        stored = stored.flatten(0, -3) if name == "q" else stored
        # Not every device can index float8.
        bits = stored.view(torch.int8) if stored.itemsize == 1 else stored
        values: torch.Tensor = bits[index].view(stored.dtype).double()
        scale = self.inputs.get(f"{name}_scale")
        return values if scale is None else values * scale.double().reshape(())

    def _modified(self, scores: torch.Tensor, batch: int, head: int) -> torch.Tensor:
        s = self.shape
        if s.softcap:
            scores = s.softcap * torch.tanh(scores / s.softcap)
        if s.bias:
            scores += self.inputs["mask"][0, head, self._rows(batch), : scores.shape[1]]
        return scores

    def _head_reference(self, batch: int, head: int) -> torch.Tensor:
        s = self.shape
        keys = torch.arange(s.sequences[batch].keys, device=self.device)
        place: tuple[int | torch.Tensor, torch.Tensor] = (batch, keys)
        if s.page_size:
            place = (self.inputs["page_table"][batch, keys // s.page_size], keys % s.page_size)
        elif s.beams:
            place = (self.inputs["beam_table"][batch, keys], keys)
        k, v = (self._true_values(n, *place, head // (s.heads // s.kv_heads)) for n in "kv")

        scores = self._true_values("q", self._tokens(batch), head) @ k.T / math.sqrt(s.head_dim)
        scores = self._modified(scores, batch, head)
        shares = scores.masked_fill(~self._seen(batch), -math.inf).softmax(-1).nan_to_num()
        return shares @ v * self._weights(batch)

    def _reference(self) -> torch.Tensor:
        return torch.cat([self._head_reference(*pair) for pair in self._sampled_heads()])
