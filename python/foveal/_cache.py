"""Writing keys and values into caches, and merging results over parts of them."""

from __future__ import annotations

from collections.abc import Iterable
from numbers import Integral
from typing import Any, Literal, TypeVar

from foveal import _core
from foveal._rope import Rope

_Array = TypeVar("_Array")


def _parts(name: str, parts: Iterable[_Array]) -> list[_Array]:
    try:
        iterator = iter(parts)
    except TypeError:
        raise TypeError(f"merge: {name} is {parts!r}; expected a list of arrays") from None
    return list(iterator)


def merge(
    outs: Iterable[_Array],
    lses: Iterable[Any],
    *,
    layout: Literal["bshd", "bhsd"] = "bshd",
    out: Any = None,
    lse: Any = None,
    out_dtype: Any = None,
) -> tuple[_Array, _Array]:
    """Joins attention results over disjoint keys into the result over all of them, and its LSE.

    Args:
        outs, lses: What `attention(..., return_lse=True)` gave for each part.
        out, lse: Where to write. Each may be one of the parts.
        out_dtype: By default the first part's.
    """
    return _core.merge(_parts("outs", outs), _parts("lses", lses), layout, out, lse, out_dtype)


def append(
    k: Any,
    v: Any,
    k_cache: Any,
    v_cache: Any,
    slots: Any,
    *,
    k_scale: Any = None,
    v_scale: Any = None,
    rope: Rope | None = None,
    positions: Any = None,
    layout: Literal["bshd", "bhsd"] = "bshd",
) -> None:
    """Writes new keys and values to their slots, in one launch.

    Args:
        k, v: [batch, seq, heads, dim] in the order of `layout`, or [tokens, heads, dim].
        k_cache, v_cache: Contiguous caches or pools of pages, as `attention` reads them. `v` and
            `v_cache` may both be None.
        slots: [batch, seq] or [tokens]: page * page_size + slot in the page. -1 is skipped.
        k_scale, v_scale: With fp8 or int8 caches, as `attention` reads them. One that has an entry
            for each slot is a token's own, and is written; under any other, values saturate.
        rope, positions: Rotates the keys first.
    """
    _core.append(k, v, k_cache, v_cache, slots, k_scale, v_scale, rope, positions, layout)


class KVCache:
    """A batch of sequences in pages, which they share until one of them writes.

    No array ever changes its address, so a captured graph stays valid. A method that raises
    ValueError, TypeError or MemoryError (out of pages) has changed nothing.

    Args:
        like: Any array: the cache takes its framework, its device and, by default, its dtype.
        v_dim: By default `head_dim`.
        max_length: Of one sequence. By default all the slots.
        dtype: With fp8 or int8, each head of each token has a float32 scale of its own.
    """

    def __init__(
        self,
        like: Any,
        *,
        pages: int,
        kv_heads: int,
        head_dim: int,
        sequences: int = 1,
        layers: int = 1,
        page_size: int = 16,
        v_dim: int | None = None,
        max_length: int | None = None,
        dtype: Any = None,
    ) -> None:
        sizes = {
            "sequences": sequences,
            "pages": pages,
            "page_size": page_size,
            "layers": layers,
            "kv_heads": kv_heads,
            "head_dim": head_dim,
            "v_dim": v_dim,
            "max_length": max_length,
        }
        self._cache = _core.KVCache(like, dtype, sizes)
        arrays = self._cache.arrays
        shared = {name: arrays[name] for name in ("page_table", "kv_lens")}
        layered = [name for name in ("k", "v", "k_scale", "v_scale") if name in arrays]
        self._layers = [
            {name: arrays[name][layer] for name in layered} | shared for layer in range(layers)
        ]

    @property
    def free_pages(self) -> int:
        return self._cache.free_pages()

    def length(self, sequence: int) -> int:
        return self._cache.length(sequence)

    def next_position(self, sequence: int) -> int:
        """The position that the sequence's next token takes: one past that of its last."""
        return self._cache.next_position(sequence)

    def attention_args(self, layer: int = 0) -> dict[str, Any]:
        """A layer's k, v, page_table, kv_lens and scales: `attention(q, **attention_args())`."""
        if not isinstance(layer, Integral) or not 0 <= layer < len(self._layers):
            raise ValueError(f"KVCache: layer is {layer!r}; expected 0 to {len(self._layers) - 1}")
        return dict(self._layers[layer])

    def append(self, k: Any, v: Any, *, counts: Any = None, rope: Rope | None = None) -> None:
        """`extend`, and then `write` for every layer.

        Args:
            k, v: A list with an array for each layer; with one layer, that array will do.
            counts: As `extend`'s. Needed if the tokens of several sequences are packed.
        """
        self._cache.append(k, v, counts, rope)

    def extend(self, counts: Any) -> None:
        """Adds tokens, which hold any bits until they are written.

        Args:
            counts: How many: one number for all sequences, or one for each.
        """
        self._cache.extend(counts)

    def write(self, layer: int, k: Any, v: Any, *, rope: Rope | None = None) -> None:
        """Fills one layer's part of the tokens that the last change, an `extend`, added.

        It can be captured in a CUDA graph, and replayed after each later `extend`.

        Args:
            k, v: [sequences, count, heads, dim], or packed as [tokens, heads, dim].
            rope: Rotates the keys first, at the positions that the cache keeps.
        """
        self._cache.write(layer, k, v, rope)

    def fork(self, source: int, target: int) -> None:
        """Makes sequence `target` a copy of `source`."""
        self._cache.fork(source, target)

    def reorder(self, parents: Any) -> None:
        """Makes each sequence s a copy of what sequence parents[s] was: a step of beam search."""
        self._cache.reorder(parents)

    def crop(self, sequence: int, length: int) -> None:
        """Keeps the sequence's first `length` tokens."""
        self._cache.crop(sequence, length)

    def free(self, sequence: int) -> None:
        """Empties the sequence."""
        self._cache.crop(sequence, 0)

    def move(
        self, sequence: int, shift: int, rope: Rope, *, begin: int = 0, end: int | None = None
    ) -> None:
        """Adds `shift` to the positions of tokens [begin, end), and turns their keys."""
        self._cache.move(sequence, shift, rope, begin, end)
