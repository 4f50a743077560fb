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
    q: Any = None,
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
        q: The same tokens' queries, to be rotated in place, also where a slot is -1.
    """
    _core.append(k, v, k_cache, v_cache, slots, k_scale, v_scale, rope, positions, q, layout)


class KVCache:
    """A batch of sequences in pages, which they share until one of them writes.

    No array ever changes its address, so a captured graph stays valid. A method that raises
    ValueError, TypeError or MemoryError (out of pages) has changed nothing.

    Args:
        like: Any array: the cache takes its framework, its device and, by default, its dtype.
        v_dim: By default `head_dim`.
        latent: Only keys are stored, and a value is its key's first `v_dim` channels.
        max_length: Of one sequence. By default all the slots; then a wider page table is made if
            a sequence outgrows the first.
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
        latent: bool = False,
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
            "latent": latent,
        }
        self._cache = _core.KVCache(like, dtype, sizes)
        arrays = self._cache.arrays
        layered = [name for name in ("k", "v", "k_scale", "v_scale") if name in arrays]
        self._layers = [{name: arrays[name][layer] for name in layered} for layer in range(layers)]
        for pools in self._layers if latent else ():
            pools["v"] = pools["k"][..., :v_dim]
            if "k_scale" in pools:
                pools["v_scale"] = pools["k_scale"]

    @property
    def free_pages(self) -> int:
        return self._cache.free_pages()

    def length(self, sequence: int) -> int:
        return self._cache.length(sequence)

    def next_position(self, sequence: int) -> int:
        """The position that the sequence's next token takes: one past that of its last."""
        return self._cache.next_position(sequence)

    def _pools(self, layer: int) -> dict[str, Any]:
        if not isinstance(layer, Integral) or not 0 <= layer < len(self._layers):
            raise ValueError(f"KVCache: layer is {layer!r}; expected 0 to {len(self._layers) - 1}")
        return self._layers[layer]

    def attention_args(self, layer: int = 0) -> dict[str, Any]:
        """A layer's k, v, page_table, kv_lens and scales: `attention(q, **attention_args())`."""
        arrays = self._cache.arrays
        return self._pools(layer) | {name: arrays[name] for name in ("page_table", "kv_lens")}

    def step_args(self, layer: int = 0, *, packed: bool = True) -> dict[str, Any]:
        """`attention_args` for the sequences of the last change, an `extend`, in its order.

        Args:
            packed: Whether the queries are [tokens, heads, dim], or have a batch axis.
        """
        has_own_table, rows, _, most = self._cache.step()
        arrays, prefix = self._cache.arrays, "step_" if has_own_table else ""
        args = {name: arrays[prefix + name][:rows] for name in ("page_table", "kv_lens")}
        if packed:
            args |= {"cu_seqlens_q": arrays["cu_seqlens_q"][: rows + 1], "max_seqlen_q": most}
        return self._pools(layer) | args

    def step_positions(self) -> Any:
        """[tokens], on the device: the positions of the tokens that the last `extend` added."""
        _, _, tokens, _ = self._cache.step()
        return self._cache.arrays["indices"][:tokens, 1]

    def append(
        self,
        k: Any,
        v: Any = None,
        *,
        counts: Any = None,
        sequences: Any = None,
        positions: Any = None,
        rope: Rope | None = None,
    ) -> None:
        """`extend`, and then `write` for every layer.

        Args:
            k, v: A list with an array for each layer; with one layer, that array will do. A latent
                cache takes no `v`.
            counts: As `extend`'s. Needed if the tokens of several sequences are packed.
        """
        self._cache.append(k, v, counts, sequences, positions, rope)

    def extend(self, counts: Any, *, sequences: Any = None, positions: Any = None) -> None:
        """Adds tokens, for `write` to fill.

        Args:
            counts: How many: one number for all the sequences that take part, or one for each.
            sequences: Those that take part, in the order of their tokens. By default all.
            positions: One for each token. By default each follows the token before it.
        """
        self._cache.extend(counts, sequences, positions)

    def write(self, layer: int, k: Any, v: Any = None, *, rope: Rope | None = None) -> None:
        """Fills one layer's part of the tokens that the last change, an `extend`, added.

        It can be captured in a CUDA graph, and replayed after each later `extend` of as many tokens
        or fewer.

        Args:
            k, v: [sequences, count, heads, dim], or packed as [tokens, heads, dim].
            rope: Rotates the keys first, at the positions that the cache keeps.
        """
        self._cache.write(layer, k, v, rope)

    def accept(self, paths: Any) -> None:
        """Keeps only some of the tokens that the last change, an `extend`, added.

        Args:
            paths: For each sequence of that step, which of its new tokens to keep, counted from 0
                and in rising order. They keep their positions.
        """
        self._cache.accept(paths)

    def trim(self, window: int) -> None:
        """Drops each sequence's pages that hold none of its last `window` tokens."""
        self._cache.trim(window)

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
