"""Proves that a mask is uniform or causal, from how its elements depend on their indices."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx_ir as ir

from ._chains import is_plain, link_into
from ._content_rules import NUMERIC, fill_of
from ._fact import Array
from ._graph import Unproved, attribute, kind, optional_input, required_input
from ._inference import Facts, constant_array
from ._sizes import Dim, Shape, never_negative
from ._views import Reshape

_MAX_CONSTANT = 1 << 24  # A triangle for 4,096 tokens.
_MAX_DEPTH = 64
_INTEGERS = (ir.DataType.INT64, ir.DataType.INT32)
_COMPARISONS = {  # a ? b as sign * (a - b) - margin >= 0
    "GreaterOrEqual": (1, 0),
    "Greater": (1, 1),
    "LessOrEqual": (-1, 0),
    "Less": (-1, 1),
}


@dataclass(frozen=True)
class Ramp:
    """offset + the sum of slope * index, over (axis from the end, slope)."""

    offset: Dim
    slopes: tuple[tuple[int, int], ...] = ()

    def plus(self, other: "Ramp", sign: int = 1) -> "Ramp":
        slopes = dict(self.slopes)
        for axis, slope in other.slopes:
            slopes[axis] = slopes.get(axis, 0) + sign * slope
        kept = sorted(item for item in slopes.items() if item[1])
        return Ramp(self.offset + other.offset * sign, tuple(kept))


@dataclass(frozen=True)
class Split:
    """`inside` where the ramp is 0 or more, or if there is none; `outside` elsewhere."""

    inside: Any
    outside: Any
    ramp: Ramp | None = None


_DIAGONAL = ((-2, 1), (-1, -1))


def pattern_of(mask: ir.Value, queries: Dim, keys: Dim, facts: Facts) -> Split | None:
    """If it has a ramp, then `inside` holds where key <= query + ramp.offset."""
    try:
        with np.errstate(all="ignore"):
            pattern = _Reader(facts).read(mask, (queries, keys), _MAX_DEPTH)
    except Unproved:
        return None
    if not isinstance(pattern, Split):
        return None
    if pattern.ramp is None or pattern.inside == pattern.outside:
        return Split(pattern.inside, pattern.inside)
    opposite = Split(pattern.outside, pattern.inside, Ramp(-1).plus(pattern.ramp, -1))
    return next((p for p in (pattern, opposite) if p.ramp and p.ramp.slopes == _DIAGONAL), None)


def uniform_value(value: ir.Value, facts: Facts) -> float | None:
    """The number that all its elements are, if that is known."""
    pattern = pattern_of(value, 1, 1, facts)
    return None if pattern is None or pattern.ramp else float(pattern.inside)


class _Reader:
    def __init__(self, facts: Facts) -> None:
        self._facts = facts
        self._read: dict[ir.Value, Ramp | Split] = {}

    def read(self, value: ir.Value, broadcast_to: Shape, depth: int) -> Ramp | Split:
        if value not in self._read:
            self._read[value] = self._derive(value, depth)
        pattern = self._read[value]
        ramp = pattern if isinstance(pattern, Ramp) else pattern.ramp
        for axis, _ in ramp.slopes if ramp else ():
            if self._facts.shape(value)[axis] != (broadcast_to[axis:] or (None,))[0]:
                raise Unproved("an index may be broadcast")
        return pattern

    def _derive(self, value: ir.Value, depth: int) -> Ramp | Split:
        facts, node = self._facts, value.producer()
        contents, shape = facts[value].contents, facts.shape(value)
        if contents is not None and contents.size == 1 and contents.item() is not None:
            if facts.dtype(value) in _INTEGERS:
                return Ramp(contents.item())
            return _uniform(facts.dtype(value).numpy().type(contents.item()))
        if (array := constant_array(value, _MAX_CONSTANT)) is not None:
            return _of_array(array)
        if node is None or depth == 0:
            raise Unproved("it is an input")
        operator, x = kind(node), facts.operands(node)
        if operator == "ConstantOfShape":
            return _uniform(fill_of(x)[()])
        if operator == "Range" and facts.dtype(value) in _INTEGERS and x.integers(2) == [1]:
            (start,) = x.sizes(0) or [None]
            if start is not None:
                return Ramp(start, ((-1, 1),))
        link = link_into(value, facts)
        if link and is_plain(link) and all(isinstance(step, Reshape) for step in link.steps):
            old = facts.shape(link.before)
            return _with_ones_moved(self.read(link.before, old, depth - 1), old, shape)
        count = 1 if operator in ("Cast", "CastLike", "Expand", "Trilu") else len(node.inputs)
        if operator not in (*NUMERIC, "Expand", "Trilu"):
            raise Unproved("it is computed in an unknown way")
        inputs = [self.read(required_input(node, i), shape, depth - 1) for i in range(count)]
        if operator == "Expand":
            return inputs[0]
        if operator == "Trilu":
            return self._triangle(node, _as_split(inputs[0]))
        return _combine(operator, inputs, facts.dtype(value))

    def _triangle(self, node: ir.Node, matrix: Split) -> Split:
        given = optional_input(node, 1)
        (shift,) = [0] if given is None else self._facts.operands(node).sizes(1) or [None]
        if matrix.ramp or shift is None:
            raise Unproved("it is not one triangle")
        lower = Ramp(shift, _DIAGONAL)
        ramp = Ramp(0).plus(lower, -1) if attribute(node, "upper", 1) else lower
        return Split(matrix.inside, type(matrix.inside)(0), ramp)


def _uniform(element: Any) -> Split:
    return Split(element, element)


def _as_split(pattern: Ramp | Split) -> Split:
    if isinstance(pattern, Split):
        return pattern
    if pattern.slopes or not isinstance(pattern.offset, int):
        raise Unproved("it takes many values")
    return _uniform(np.int64(pattern.offset))


def _combine(operator: str, inputs: list[Ramp | Split], dtype: ir.DataType) -> Ramp | Split:
    ramps = [pattern for pattern in inputs if isinstance(pattern, Ramp)]
    if len(ramps) == len(inputs):
        if operator in ("Cast", "CastLike") and dtype in _INTEGERS:
            return ramps[0]
        if operator in ("Add", "Sub"):
            return ramps[0].plus(ramps[1], 1 if operator == "Add" else -1)
        if operator in _COMPARISONS:
            sign, margin = _COMPARISONS[operator]
            ramp = Ramp(-margin).plus(ramps[0].plus(ramps[1], -1), sign)
            if never_negative(ramp.offset) and all(slope > 0 for _, slope in ramp.slopes):
                return _uniform(np.True_)
            return Split(np.True_, np.False_, ramp)
    splits = [_as_split(pattern) for pattern in inputs]
    boundaries = {split.ramp for split in splits if split.ramp}
    if len(boundaries) > 1:
        raise Unproved("it has two boundaries")
    inside, outside = (
        np.asarray(NUMERIC[operator](*side)).astype(dtype.numpy())[()]
        for side in zip(*((split.inside, split.outside) for split in splits), strict=True)
    )
    return Split(inside, outside, next(iter(boundaries), None))


def _with_ones_moved(pattern: Ramp | Split, old: Shape, new: Shape) -> Ramp | Split:
    ramp = pattern if isinstance(pattern, Ramp) else pattern.ramp
    if ramp is None:
        return pattern
    before, after = ([a for a in range(-len(s), 0) if s[a] != 1] for s in (old, new))
    if [old[axis] for axis in before] != [new[axis] for axis in after]:
        raise Unproved("its axes are split or joined")
    moved = dict(zip(before, after, strict=True))
    ramp = Ramp(ramp.offset, tuple((moved[a], slope) for a, slope in ramp.slopes if a in moved))
    return ramp if isinstance(pattern, Ramp) else replace(pattern, ramp=ramp)


def _of_array(array: Array) -> Ramp | Split:
    if array.size and (array == array.flat[0]).all():
        return _uniform(array.flat[0])
    if array.size and array.ndim >= 2:
        rows, columns = array.shape[-2:]
        first = array.reshape(-1, rows, columns)[0]
        inside, outside = first[-1, 0], first[0, -1]
        i, j = np.nonzero(first == inside)
        offset = int((j - i).max(initial=-rows))
        if (array == np.where(np.tri(rows, columns, offset, bool), inside, outside)).all():
            return Split(inside, outside, Ramp(offset, _DIAGONAL))
    raise Unproved("it is not a triangle")
