"""Rotary position embeddings: applying them, and moving cached keys to other positions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, TypeVar

from foveal import _core
from foveal._rope_config import read_config

_Array = TypeVar("_Array")


@dataclass(frozen=True, eq=False)
class Rope:
    """The angle of each pair of channels at each position, from frequencies or from a table.

    The pairs fill the start of a head; the channels after them are not rotated.
    """

    frequencies: Sequence[float] = ()
    """Radians a position, one for each pair, 256 at most."""
    _: KW_ONLY
    magnitude: float = 1.0
    """With frequencies: a factor on cos and sin. A move leaves it out."""
    position_limit: int | None = None
    """With frequencies, if they hold only for positions in [0, position_limit)."""
    cos: Any = None
    """With `sin`, in place of frequencies: [positions, pairs], on the data's device."""
    sin: Any = None
    interleaved: bool = False
    """Whether neighbours pair up (GPT-J), rather than channels i and i + pairs (NeoX)."""

    @staticmethod
    def standard(rotary_dim: int, base: float = 10000, *, interleaved: bool = False) -> Rope:
        """Pair i turns by base ** (-2 i / rotary_dim) radians a position."""
        return Rope.linear(rotary_dim, base, factor=1, interleaved=interleaved)

    @staticmethod
    def linear(rotary_dim: int, base: float, *, factor: float, interleaved: bool = False) -> Rope:
        """The standard frequencies over `factor`."""
        return Rope(_core.linear_rope(rotary_dim, base, factor), interleaved=interleaved)

    @staticmethod
    def llama3(
        rotary_dim: int,
        base: float,
        *,
        factor: float = 8,
        low_freq_factor: float = 1,
        high_freq_factor: float = 4,
        original_length: int = 8192,
        interleaved: bool = False,
    ) -> Rope:
        """Llama 3.1's scaling, which slows the low frequencies by `factor`."""
        frequencies = _core.llama3_rope(
            rotary_dim, base, factor, low_freq_factor, high_freq_factor, original_length
        )
        return Rope(frequencies, interleaved=interleaved)

    @staticmethod
    def yarn(
        rotary_dim: int,
        base: float,
        *,
        factor: float,
        original_length: int,
        beta_fast: float = 32,
        beta_slow: float = 1,
        truncate: bool = True,
        magnitude: float | None = None,
        interleaved: bool = False,
    ) -> Rope:
        """YaRN. By default its magnitude is 1 + 0.1 ln(factor)."""
        frequencies, magnitude = _core.yarn_rope(
            rotary_dim, base, factor, original_length, beta_fast, beta_slow, truncate, magnitude
        )
        return Rope(frequencies, magnitude=magnitude, interleaved=interleaved)

    @staticmethod
    def from_config(
        config: Any,
        *,
        layer_type: str | None = None,
        lengths: tuple[int, int] | None = None,
        interleaved: bool | None = None,
    ) -> Rope:
        """The RoPE of a transformers config, or of the dictionary in a config.json.

        A model whose rotation is not known is refused.

        Args:
            layer_type: Such as "sliding_attention", where the settings differ between layers.
            lengths: The shortest and the longest that the sequences are, before and after any
                move. Types whose frequencies change with length ("dynamic", "longrope") need it,
                and are refused if they change in that range.
            interleaved: By default, channels pair up as in the keys that transformers caches.
        """
        try:
            own = read_config(config, layer_type, lengths)
            return Rope(
                own.frequencies,
                magnitude=own.magnitude,
                position_limit=own.position_limit,
                interleaved=own.interleaved if interleaved is None else interleaved,
            )
        except (TypeError, ValueError) as error:
            error.args = (f"Rope.from_config: {error}",)
            raise

    def __post_init__(self) -> None:
        try:
            object.__setattr__(self, "frequencies", tuple(map(float, self.frequencies)))
        except (TypeError, ValueError):
            raise TypeError(
                f"Rope: frequencies is {self.frequencies!r}; expected a sequence of numbers, "
                "or see Rope.standard"
            ) from None


def apply_rope(
    x: _Array,
    positions: Any,
    rope: Rope,
    *,
    layout: Literal["bshd", "bhsd"] = "bshd",
    out: Any = None,
) -> _Array:
    """Returns `x`, rotated.

    Args:
        x: [batch, seq, heads, dim] in the order of `layout`, or [tokens, heads, dim].
        positions: Broadcasts to [batch, seq] or [tokens]. With None a token's position is its
            index on that last axis, and a table may be [batch, seq, pairs].
        out: Where to write; it may be `x` itself.
    """
    return _core.apply_rope(x, positions, rope, layout, out)


def move_keys(
    keys: Any,
    old_positions: Any,
    new_positions: Any,
    rope: Rope,
    *,
    slots: Any = None,
    k_scale: Any = None,
    layout: Literal["bshd", "bhsd"] = "bshd",
) -> None:
    """Turns cached keys from their old positions to new ones: in place, with one rounding.

    Args:
        keys: One layer, shaped as `apply_rope`'s `x`; a list of such layers; or an array of five
            axes with the layers first. One launch moves all.
        old_positions, new_positions: Broadcast to the shape of `slots`, or without it to
            [batch, seq] or [tokens].
        slots: The tokens to move, each as page * page_size + slot in the page. -1 is skipped.
        k_scale: With fp8 or int8 keys, their scales, layered as the keys are. A token's own scale
            is renewed; under any other, values saturate.
    """
    _core.move_keys(keys, old_positions, new_positions, rope, slots, k_scale, layout)


def rotary_embedding_k_fused(
    old_positions: Any,
    new_positions: Any,
    key: Any,
    head_size: int,
    cos_sin_cache: Any,
    is_neox: bool,
) -> None:
    """`move_keys` with the arguments of LMCache's function of this name.

    Args:
        old_positions, new_positions: [tokens].
        key: [tokens, heads, head_size] or [tokens, heads * head_size]. Changed in place.
        cos_sin_cache: [positions, rotary_dim]: cosines, then sines.
        is_neox: Whether channel i pairs with i + rotary_dim / 2, rather than with its neighbour.
    """
    _core.rotary_embedding_k_fused(
        old_positions, new_positions, key, head_size, cos_sin_cache, is_neox
    )
