"""Symbolic sizes. Two that compare equal are equal on every run; the converse need not hold.

A size is kept as a product, because that is the form that the layout algebra takes. A sum is
multiplied out, stripped of its common factors, and then counts as one more symbol.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import onnx_ir as ir

_serial_numbers = itertools.count()


@dataclass(frozen=True, eq=False)
class Measured:
    """The length of one axis of a value in the graph."""

    value: ir.Value
    axis: int
    name: str | None = None  # As the model's inputs declare it.
    at_most: Dim | None = None  # What a Slice asked for, before it was clipped.
    key: tuple[Any, ...] = field(default_factory=lambda: (0, next(_serial_numbers)))


@dataclass(frozen=True)
class Sum:
    terms: tuple[Dim, ...]

    @property
    def key(self) -> tuple[Any, ...]:
        return (1, tuple(map(_key, self.terms)))


@dataclass(frozen=True)
class Broadcast:
    """The one of `parts` that is not 1, if any."""

    parts: tuple[Dim, ...]

    @property
    def key(self) -> tuple[Any, ...]:
        return (2, tuple(map(_key, self.parts)))


Symbol: TypeAlias = Measured | Sum | Broadcast


@dataclass(frozen=True)
class Size:
    """A product of at least one symbol. Arithmetic gives an int wherever it can."""

    coefficient: int
    symbols: tuple[Symbol, ...]

    def __mul__(self, other: Dim) -> Dim:
        coefficient, symbols = factors(other)
        return monomial(self.coefficient * coefficient, self.symbols + symbols)

    def __add__(self, other: Dim) -> Dim:
        totals: Counter[tuple[Symbol, ...]] = Counter()
        for coefficient, symbols in map(factors, (*_terms(self), *_terms(other))):
            totals[symbols] += coefficient
        return _factored({symbols: total for symbols, total in totals.items() if total})

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    __rmul__ = __mul__
    __radd__ = __add__


Dim: TypeAlias = int | Size
Shape: TypeAlias = tuple[Dim, ...]


def factors(dim: Dim) -> tuple[int, tuple[Symbol, ...]]:
    return (dim.coefficient, dim.symbols) if isinstance(dim, Size) else (dim, ())


def monomial(coefficient: int, symbols: Iterable[Symbol]) -> Dim:
    ordered = tuple(sorted(symbols, key=lambda symbol: symbol.key))
    return Size(coefficient, ordered) if coefficient and ordered else coefficient


def product(dims: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for dim in dims:
        result = result * dim
    return result


def quotient(dividend: Dim, divisor: Dim) -> Dim | None:
    """The quotient, if it is always whole."""
    (top, above), (bottom, below) = factors(dividend), factors(divisor)
    if bottom == 0 or top % bottom or Counter(below) - Counter(above):
        return None
    return monomial(top // bottom, (Counter(above) - Counter(below)).elements())


def never_negative(dim: Dim) -> bool:
    return all(factors(term)[0] >= 0 for term in _terms(dim))


def may_be_one(dim: Dim) -> bool:
    if isinstance(dim, int):
        return dim == 1
    return abs(dim.coefficient) == 1 and not never_negative(dim - 2)


def sole_symbol(dim: Dim) -> Symbol | None:
    coefficient, symbols = factors(dim)
    return symbols[0] if coefficient == 1 and len(symbols) == 1 else None


def measured_on(dim: Dim) -> set[ir.Value]:
    """The values whose shapes must be read to compute `dim`."""
    found = set()
    for symbol in factors(dim)[1]:
        if isinstance(symbol, Measured):
            found.add(symbol.value)
        else:
            for part in symbol.parts if isinstance(symbol, Broadcast) else symbol.terms:
                found |= measured_on(part)
    return found


def broadcast_dims(a: Dim, b: Dim) -> Dim:
    """The length that broadcasting gives, on a run where it does not fail."""
    if a == b or b == 1:
        return a
    if a == 1 or isinstance(b, int):
        return b
    for one, other in (a, b), (b, a):
        clipped = sole_symbol(other)
        if not may_be_one(one) or (isinstance(clipped, Measured) and clipped.at_most == one):
            return one
    parts: set[Dim] = set()
    for dim in a, b:
        inner = sole_symbol(dim)
        parts.update(inner.parts if isinstance(inner, Broadcast) else (dim,))
    return Size(1, (Broadcast(tuple(sorted(parts, key=_key))),))


def padded(shape: Sequence[Dim], rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + tuple(shape)


def broadcast_shapes(*shapes: Sequence[Dim]) -> Shape:
    rank = max(map(len, shapes))
    result = padded((), rank)
    for shape in shapes:
        result = tuple(map(broadcast_dims, result, padded(shape, rank)))
    return result


def _key(dim: Dim) -> tuple[Any, ...]:
    coefficient, symbols = factors(dim)
    return (tuple(symbol.key for symbol in symbols), coefficient)


def _terms(dim: Dim) -> Iterator[Dim]:
    """Multiplies out: the terms hold no Sum."""
    coefficient, symbols = factors(dim)
    choices = (s.terms if isinstance(s, Sum) else (Size(1, (s,)),) for s in symbols)
    for chosen in itertools.product(*choices):
        yield product(chosen) * coefficient


def _factored(terms: dict[tuple[Symbol, ...], int]) -> Dim:
    if len(terms) <= 1:
        return next((monomial(total, symbols) for symbols, total in terms.items()), 0)
    common = Counter(next(iter(terms)))
    for symbols in terms:
        common &= Counter(symbols)
    divisor = math.gcd(*terms.values())
    rest = (
        monomial(total // divisor, (Counter(symbols) - common).elements())
        for symbols, total in terms.items()
    )
    return monomial(divisor, (*common.elements(), Sum(tuple(sorted(rest, key=_key)))))
