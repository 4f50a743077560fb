"""A transformers cache whose keys and values stay where they were written."""

from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor
from transformers.cache_utils import CacheLayerMixin, DynamicCache

import foveal
from foveal.integrations.transformers._deferred import Deferred

_SPARE_TOKENS = 256


def _room_for(length: int) -> int:
    """Growth by a fixed share keeps the copying for each token constant."""
    return (length + length // 8) // _SPARE_TOKENS * _SPARE_TOKENS + _SPARE_TOKENS


class _Scattered(NamedTuple):
    """Token t of beam b is stored[table[b, t], :, t]."""

    stored: Tensor
    table: Tensor

    def gather(self) -> Tensor:
        return self.stored.take_along_dim(self.table.long()[:, None, :, None], 0)


class _Beams:
    """The indices that all the layers on one device share. Each is made once a step."""

    def __init__(self, rows: int, device: torch.device) -> None:
        self._own_rows = torch.arange(rows, dtype=torch.int32, device=device)[:, None]
        self._table = self._own_rows[:, :0]
        self._slots = self._table
        self._slots_for = (0, 0, 0)
        self.reordered = 0  # Tokens from here on lie in their own beam's row.

    def table(self, length: int) -> Tensor:
        missing = length - self._table.shape[1]
        if missing > 0:
            self._table = torch.cat([self._table, self._own_rows.expand(-1, missing)], 1)
        return self._table if missing >= 0 else self._table[:, :length]

    def slots(self, begin: int, end: int, capacity: int) -> Tensor:
        if self._slots_for != (begin, end, capacity):
            tokens = torch.arange(begin, end, device=self._own_rows.device)
            self._slots = tokens.add(self._own_rows, alpha=capacity)
            self._slots_for = (begin, end, capacity)
        return self._slots

    def reorder(self, parents: Tensor, length: int) -> None:
        self._table = self.table(length).index_select(0, parents.to(self._table.device))
        self.reordered = length

    def crop(self, length: int) -> None:
        self._table = self._table[:, :length]
        self.reordered = min(self.reordered, length)


class _Layer(CacheLayerMixin):  # type: ignore[no-untyped-call]
    is_sliding = False
    is_croppable = True

    def __init__(self, beams_by_device: dict[torch.device, _Beams]) -> None:
        self._beams_by_device = beams_by_device
        self.reset()

    def reset(self) -> None:
        self.is_initialized = False
        self.length = 0
        self._stores: list[Tensor] = []  # Keys and values, each [rows, heads, capacity, dim].

    def lazy_initialization(self, key_states: Tensor, value_states: Tensor) -> None:
        self.dtype, self.device = key_states.dtype, key_states.device
        if self.device not in self._beams_by_device:
            self._beams_by_device[self.device] = _Beams(len(key_states), self.device)
        self._beams = self._beams_by_device[self.device]
        self._stores = [x.new_empty(x[:, :, :0].shape) for x in (key_states, value_states)]
        self.is_initialized = True

    def _grow(self, capacity: int) -> None:
        for index, old in enumerate(self._stores):
            new = old.new_empty(*old.shape[:2], capacity, old.shape[3])
            new[:, :, : self.length] = old[:, :, : self.length]
            self._stores[index] = new

    def update(
        self, key_states: Tensor, value_states: Tensor, *args: Any, **kwargs: Any
    ) -> tuple[Tensor, Tensor]:
        if not self.is_initialized:
            self.lazy_initialization(key_states, value_states)
        begin, end = self.length, self.length + key_states.shape[2]
        if begin < self._beams.reordered:
            raise ValueError("BeamCache: layers that still grow must be equally long at a reorder")
        if end > self._stores[0].shape[2]:
            self._grow(_room_for(end))
        keys, values = self._stores
        slots = self._beams.slots(begin, end, keys.shape[2])
        foveal.append(key_states, value_states, keys, values, slots, layout="bhsd")
        self.length = end
        return self._contents(keys), self._contents(values)

    def _contents(self, store: Tensor) -> Tensor:
        stored = store.narrow(2, 0, self.length)
        if not self._beams.reordered:
            return stored
        scattered = _Scattered(stored, self._beams.table(self.length))
        return Deferred.of(stored, scattered, scattered.gather, "transformers gathers a BeamCache")

    @property
    def keys(self) -> Tensor | None:  # type: ignore[override]
        return self._contents(self._stores[0]) if self.is_initialized else None

    @property
    def values(self) -> Tensor | None:  # type: ignore[override]
        return self._contents(self._stores[1]) if self.is_initialized else None

    def select(self, rows: Tensor) -> list[Tensor]:
        """Copies of those beams' keys and values."""
        table = self._beams.table(self.length)[rows.to(self.device)]
        return [_Scattered(store[:, :, : self.length], table).gather() for store in self._stores]

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        return self.length + query_length, 0

    def get_seq_length(self) -> int:
        return self.length

    def get_max_length(self) -> int:
        return -1


class BeamCache(DynamicCache):
    """A cache that appends in place, and in beam search reorders a table of rows, not K and V.

    Pass a new one to `generate` as `past_key_values`. It keeps every token, in windowed layers too.
    """

    layers: list[Any]

    def __init__(self, *, config: Any = None, offloading: bool = False) -> None:
        """Some models make a cache of the type that they are given, with DynamicCache's arguments.

        All that a config could change is which tokens are dropped, and this cache drops none.
        """
        if offloading:
            raise ValueError("BeamCache: offloading is not supported")
        super().__init__()
        self._beams: dict[torch.device, _Beams] = {}
        self.layer_class_to_replicate = None

    def update(
        self, key_states: Tensor, value_states: Tensor, layer_idx: int, *args: Any, **kwargs: Any
    ) -> tuple[Tensor, Tensor]:
        while len(self.layers) <= layer_idx:
            self.layers.append(_Layer(self._beams))
        layer: _Layer = self.layers[layer_idx]
        return layer.update(key_states, value_states)

    def _refuse_other_state(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ValueError(
            "BeamCache holds only keys and values, and this model keeps other state too (linear "
            "attention, convolutions or an indexer); leave past_key_values out"
        )

    has_previous_state = update_conv_state = update_recurrent_state = _refuse_other_state
    update_indexer = update_compressed_states = _refuse_other_state
    get_conv_state = get_recurrent_state = get_compression_tail = _refuse_other_state

    def _longest(self) -> int:
        return max((layer.length for layer in self.layers), default=0)

    def _rows(self) -> Tensor:
        filled = [beams.table(0) for beams in self._beams.values()]
        return torch.arange(len(filled[0]) if filled else 0)

    def reorder_cache(self, beam_idx: Tensor) -> None:
        if any(len(beams.table(0)) != len(beam_idx) for beams in self._beams.values()):
            self.batch_select_indices(beam_idx)
            return
        for beams in self._beams.values():
            beams.reorder(beam_idx, self._longest())

    def batch_select_indices(self, indices: Tensor) -> None:
        """Copies: each beam needs a row of its own to write to."""
        rows = torch.as_tensor(indices)
        kept = [layer.select(rows) if layer.length else None for layer in self.layers]
        self.reset()
        for layer in reversed(self.layers):
            if contents := kept.pop():
                layer.update(*contents)

    def batch_repeat_interleave(self, repeats: int) -> None:
        self.batch_select_indices(self._rows().repeat_interleave(repeats))

    def crop(self, tokens_to_remove: int) -> None:
        """Drops the last -n tokens if n is negative, and keeps the first n if it is positive."""
        for layer in self.layers:
            layer.length = len(range(layer.length)[: int(tokens_to_remove) or None])
        for beams in self._beams.values():
            beams.crop(self._longest())

    def reset(self) -> None:
        self._beams.clear()
        for layer in self.layers:
            layer.reset()
