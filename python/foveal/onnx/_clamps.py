"""Recognises nodes that leave ordinary scores alone: clamps, and the shift by a row's maximum."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx_ir as ir

from ._block import Floor, score_limit
from ._content_rules import NUMERIC
from ._graph import Unproved, attribute, describe, kind, optional_input, required_input
from ._inference import Facts
from ._patterns import uniform_value

_CLAMPS = ("Clip", "Max", "Min", "Where")
_LOGIC = ("And", "Identity", "Not", "Or")
_TESTS = (*_LOGIC, "Equal", "Greater", "GreaterOrEqual", "IsInf", "IsNaN", "Less", "LessOrEqual")
_MAX_DEPTH = 5  # Of a Where's condition.


@dataclass
class Clamp:
    scores: ir.Value
    tests: set[ir.Node] = field(default_factory=set)  # The nodes of its condition.
    floor: Floor | None = None


def read_clamp(node: ir.Node, facts: Facts) -> Clamp | None:
    """None unless the node's result depends on one array alone, element by element.

    However it is spelled, such a function changes its course only at its constants, so its values
    there and beside them tell all that it does.
    """
    if kind(node) not in _CLAMPS:
        return None
    data = node.inputs[1:] if kind(node) == "Where" else node.inputs
    arrays = [value for value in data if value and uniform_value(value, facts) is None]
    if len(arrays) != 1:
        return None
    function = _Function(Clamp(arrays[0]), facts)
    try:
        function.apply(node, np.zeros(1))
    except Unproved:
        return None
    clamp = function.clamp
    if kind(node) == "Where" and not clamp.tests:
        return None
    if facts.shape(node.outputs[0]) != facts.shape(clamp.scores):
        raise Unproved(f"{describe(node)} may enlarge the scores")

    dtype = facts.dtype(clamp.scores)
    limit = score_limit(dtype)
    corners = np.array([-math.inf, -limit, 0, limit, *function.constants])
    with np.errstate(over="ignore"):
        beside = [np.nextafter(corners, side) for side in (-math.inf, math.inf)]
    probes = np.unique([corners, *beside])
    probes = probes[probes < limit]
    results = function.apply(node, probes)
    changed = np.flatnonzero(results != probes)
    if changed.size:
        threshold, fill = float(probes[changed[-1]]), float(results[0])
        if not max(threshold, fill) <= -limit or (results[: changed[-1] + 1] != fill).any():
            raise Unproved(f"{describe(node)} changes scores within ±{limit:g}")
        clamp.floor = Floor(threshold, fill)
    return clamp


class _Function:
    """Computes nodes for given scores, and notes the nodes and the constants that it meets."""

    def __init__(self, clamp: Clamp, facts: Facts) -> None:
        self.clamp = clamp
        self.constants: set[float] = set()
        self._facts = facts

    def apply(self, node: ir.Node, scores: Any, depth: int = _MAX_DEPTH) -> Any:
        operator = kind(node)
        if operator == "Cast" and attribute(node, "to") == ir.DataType.BOOL:
            operator = "Identity"
        elif operator not in (*_CLAMPS, *_TESTS) or (operator in _CLAMPS) != (depth == _MAX_DEPTH):
            raise Unproved("it is no test of the scores")
        if depth < _MAX_DEPTH:
            self.clamp.tests.add(node)
        x: list[Any] = [value and self._value(value, scores, depth - 1) for value in node.inputs]
        if operator == "Clip":
            return np.clip(x[0], *(*x[1:], None, None)[:2])
        if operator == "IsInf":
            below, above = (attribute(node, f"detect_{s}", 1) for s in ("negative", "positive"))
            return np.isinf(x[0]) & np.where(x[0] < 0, bool(below), bool(above))
        return np.isnan(*x) if operator == "IsNaN" else NUMERIC[operator](*x)

    def _value(self, value: ir.Value, scores: Any, depth: int) -> Any:
        if value is self.clamp.scores:
            return scores
        if (constant := uniform_value(value, self._facts)) is not None:
            self.constants.add(constant)
            return constant
        node = value.producer()
        if node is None or depth == 0:
            raise Unproved("it depends on more than the scores")
        return self.apply(node, scores, depth)


def reduces_rows(node: ir.Node, facts: Facts) -> bool:
    """Whether a reduction is over the last axis alone."""
    x = facts.operands(node)
    return x.integers(1, "axes") in ([-1], [x[0].rank - 1])


def row_maximum(node: ir.Node, facts: Facts) -> ir.Node | None:
    """The ReduceMax, if the node takes each row's maximum from the row."""
    other = optional_input(node, 1) if kind(node) == "Sub" else None
    best = other.producer() if other else None
    if best is None or kind(best) != "ReduceMax" or best.inputs[0] is not required_input(node, 0):
        return None
    return best if reduces_rows(best, facts) and attribute(best, "keepdims", 1) else None
