"""The C++ layout algebra, spoken to in symbolic sizes."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from foveal import _core

from ._sizes import Dim, Shape, Symbol, factors, monomial


@dataclass(frozen=True)
class Reshape:
    shape: Shape


@dataclass(frozen=True)
class Transpose:
    order: tuple[int, ...]

    def inverse(self) -> Transpose:
        return Transpose(tuple(map(self.order.index, range(len(self.order)))))


@dataclass(frozen=True)
class Expand:
    shape: Shape


@dataclass(frozen=True)
class Slice:
    axis: int
    start: int
    count: int


Step = Reshape | Transpose | Expand | Slice

SWAP_HEADS = Transpose((0, 2, 1, 3))


class Symbols:
    """Numbers the symbols, as the algebra needs."""

    def __init__(self) -> None:
        self._numbers: dict[Symbol, int] = {}
        self._symbols: list[Symbol] = []

    def extent(self, dim: Dim) -> _core.Extent:
        coefficient, symbols = factors(dim)
        for symbol in symbols:
            if symbol not in self._numbers:
                self._numbers[symbol] = len(self._symbols)
                self._symbols.append(symbol)
        return _core.Extent(coefficient, [self._numbers[symbol] for symbol in symbols])

    def dim(self, extent: _core.Extent) -> Dim:
        return monomial(extent.coefficient, (self._symbols[number] for number in extent.symbols))

    def renumber(self, texts: dict[str, str]) -> tuple[dict[str, str], list[Dim]]:
        """Rewrites maps and extents to count from s0, and gives the size that each symbol is."""
        used = sorted({int(n) for text in texts.values() for n in re.findall(r"s(\d+)", text)})
        rewritten = {
            name: re.sub(r"s(\d+)", lambda found: f"s{used.index(int(found[1]))}", text)
            for name, text in texts.items()
        }
        return rewritten, [monomial(1, [self._symbols[number]]) for number in used]


@dataclass(frozen=True)
class Mode:
    size: Dim
    repeats: bool


@dataclass(frozen=True)
class View:
    """Where each element of an array lies in a row-major source."""

    symbols: Symbols
    index_map: _core.IndexMap

    @staticmethod
    def whole(symbols: Symbols, shape: Shape) -> View:
        return View(symbols, _core.IndexMap([symbols.extent(dim) for dim in shape]))

    @property
    def shape(self) -> Shape:
        return self._dims(self.index_map.shape)

    @property
    def axes(self) -> list[list[Mode]]:
        return [
            [Mode(self.symbols.dim(mode.size), mode.stride.coefficient == 0) for mode in axis]
            for axis in self.index_map.axes
        ]

    def after(self, *steps: Step) -> View | None:
        """None if the result is not a strided view for all sizes."""
        current: _core.IndexMap | None = self.index_map
        for step, following in zip(steps, (*steps[1:], None), strict=False):
            if current is None:
                break
            match step:
                case Reshape() if isinstance(following, Reshape):
                    pass  # Only the last of a run counts, and those before it may be no views.
                case Reshape(shape):
                    current = current.reshaped([self.symbols.extent(dim) for dim in shape])
                case Expand(shape):
                    current = current.broadcast([self.symbols.extent(dim) for dim in shape])
                case Transpose(order):
                    current = current.transposed(list(order))
                case Slice(axis, start, count):
                    current = current.sliced(axis, start, count)
        return None if current is None else View(self.symbols, current)

    def unrepeated(self, axis: int) -> View:
        return View(self.symbols, self.index_map.unrepeated(axis))

    def steps(self) -> list[Step] | None:
        """Makes this view from its source, with a Transpose and an Expand only if needed."""
        recipe = self.index_map.recipe()
        if recipe is None:
            return None
        steps: list[Step] = []
        if recipe.order != sorted(recipe.order):
            steps += [Reshape(self._dims(recipe.split)), Transpose(tuple(recipe.order))]
        modes = [mode for axis in self.axes for mode in axis]
        if any(mode.repeats for mode in modes):
            steps.append(Reshape(tuple(1 if mode.repeats else mode.size for mode in modes)))
            steps.append(Expand(tuple(mode.size for mode in modes)))
        return [*steps, Reshape(self.shape)]

    def _dims(self, extents: Iterable[_core.Extent]) -> Shape:
        return tuple(map(self.symbols.dim, extents))


def undone(shape: Shape, steps: Sequence[Step]) -> list[Step]:
    """The steps that lead back to `shape`, from where reshapes and transposes took it."""
    backwards: list[Step] = []
    for step in steps:
        if isinstance(step, Transpose):
            backwards.append(step.inverse())
            shape = tuple(shape[axis] for axis in step.order)
        else:
            assert isinstance(step, Reshape)
            backwards.append(Reshape(shape))
            shape = step.shape
    return backwards[::-1]


def copies(steps: Iterable[Step]) -> int:
    return sum(isinstance(step, Transpose | Expand) for step in steps)
