"""Moving keys to new positions: the inputs, the peer and the reference."""

from collections.abc import Callable
from typing import Any

import torch

import foveal
from foveal.bench._case import TORCH_DTYPES, Case, Entrant, Peers, compiled
from foveal.bench._shapes import RopeShape
from foveal.bench._timing import Inputs

BASE = 10000.0
_SHIFT = 1000


def angle_table(positions: torch.Tensor, head_dim: int) -> torch.Tensor:
    """Each position's cosines, then its sines, in float64."""
    channels = torch.arange(0, head_dim, 2, dtype=torch.float64, device=positions.device)
    angles = positions[:, None] * BASE ** (-channels / head_dim)
    return torch.cat((angles.cos(), angles.sin()), -1)


def turned(
    x: torch.Tensor, y: torch.Tensor, rows: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """`x` and `y` are the halves of each head, and `rows` each token's row of the table."""
    cos, sin = rows.to(x.dtype)[:, None].chunk(2, -1)
    return x * cos - y * sin, y * cos + x * sin


def _moved(
    key: torch.Tensor, old: torch.Tensor, new: torch.Tensor, dtype: torch.dtype
) -> torch.Tensor:
    x, y = key.to(dtype).chunk(2, -1)
    y, x = turned(y, x, old)  # With the halves swapped, a turn goes backwards.
    return torch.cat(turned(x, y, new), -1)


def _move_in_torch(
    key: torch.Tensor, table: torch.Tensor, old: torch.Tensor, new: torch.Tensor
) -> torch.Tensor:
    return key.copy_(_moved(key, table[old], table[new], torch.float32))


class RopeCase(Case):
    def __init__(self, shape: RopeShape, device: torch.device) -> None:
        super().__init__(shape.dtype, device)
        self.shape = shape
        # A model has one table and one list of positions for all its layers, so sets share them.
        positions = torch.arange(shape.tokens + _SHIFT, device=device)
        self._table = angle_table(positions, shape.head_dim).to(TORCH_DTYPES[shape.dtype])
        self._old = positions[: shape.tokens]
        self._new = self._old + _SHIFT

    def _make_inputs(self) -> Inputs:
        s = self.shape
        return {"key": self._normal(s.dtype, s.tokens, s.heads, s.head_dim)}

    def _inputs_to_check(self) -> Inputs:
        return {"key": self.inputs["key"].clone()}

    def ours(self, **options: Any) -> Entrant:
        def call(inputs: Inputs) -> torch.Tensor:
            foveal.rotary_embedding_k_fused(
                self._old, self._new, inputs["key"], self.shape.head_dim, self._table, True
            )
            return inputs["key"]

        return call

    def peers(self) -> Peers:
        def set_up() -> Entrant:
            move = compiled(_move_in_torch)
            return lambda inputs: move(inputs["key"], self._table, self._old, self._new)

        return {"compiled": set_up}

    def yardsticks(self) -> dict[str, Callable[[Inputs], object]]:
        return {"negate": lambda inputs: inputs["key"].neg_()}

    def _sample(self, result: torch.Tensor) -> torch.Tensor:
        return result[self._spread(self.shape.tokens)]

    def _reference(self) -> torch.Tensor:
        old, new = (self._table[self._sample(positions)] for positions in (self._old, self._new))
        # Rounding leaves a stored cosine and sine a little off the unit circle.
        cos, sin = old.double().chunk(2, -1)
        old = old.double() / (cos * cos + sin * sin).repeat(1, 2)
        return _moved(self._sample(self.inputs["key"]), old, new, torch.float64)
