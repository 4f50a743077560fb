"""The layout operations that foveal's node can do as strides."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import openvino as ov
import openvino.opset13 as ops

from ._graph import Graph, integers, kind, rank

_COPYING = ("Transpose", "Broadcast")


class Chain(NamedTuple):
    """A value, and the steps that it goes through in order."""

    source: ov.Output
    steps: list[ov.Node]

    def from_first_copy(self) -> Chain:
        """OpenVINO reshapes in place, so reshapes at the start stay in the graph."""
        for index, step in enumerate(self.steps):
            if kind(step) in _COPYING:
                return Chain(step.input_value(0), self.steps[index:])
        return Chain(self.steps[-1].output(0) if self.steps else self.source, [])


def step_name(node: ov.Node) -> str | None:
    """The operator's word for the node, if it can be folded."""
    name = kind(node)
    if name not in (*_COPYING, "Reshape", "Squeeze", "Unsqueeze") or node.get_input_size() != 2:
        return None
    operand = node.input_value(1)
    before, after = rank(node.input_value(0)), rank(node.output(0))
    if before is None or after is None or operand.get_partial_shape().is_dynamic:
        return None
    if operand.get_element_type() not in (ov.Type.i32, ov.Type.i64):
        return None
    if name == "Reshape":
        return "ReshapeSpecialZero" if node.get_attributes()["special_zero"] else name
    if name == "Broadcast":
        return name if node.get_attributes()["mode"].lower() in ("numpy", "bidirectional") else None
    axes = integers(operand)
    if axes is None or (name != "Transpose" and abs(after - before) != len(axes)):
        return None
    return name


def chain_to(value: ov.Output) -> Chain:
    steps: list[ov.Node] = []
    while step_name(value.get_node()):
        steps.insert(0, value.get_node())
        value = value.get_node().input_value(0)
    return Chain(value, steps)


def steps_from(node: ov.Node, graph: Graph) -> list[ov.Node]:
    """The steps that alone read the node's result, up to their last Transpose."""
    steps: list[ov.Node] = []
    while len(readers := graph.readers(node)) == 1:
        (node,) = readers
        if not step_name(node) or kind(node) == "Broadcast":
            break
        steps.append(node)
    while steps and kind(steps[-1]) != "Transpose":
        steps.pop()
    return steps


def pick(shape: ov.Output, axes: list[int]) -> ov.Output:
    return ops.gather(shape, np.array(axes, np.int64), np.int64(0)).output(0)


def joined(*parts: ov.Output | list[int]) -> ov.Output:
    values = [ops.constant(np.array(x, np.int64)) if isinstance(x, list) else x for x in parts]
    return ops.concat(values, 0).output(0)


def shape_after(step: ov.Node, shape: ov.Output) -> ov.Output:
    """Computes the shape of the step's result from that of its input, so that it need not run."""
    before, after = rank(step.input_value(0)) or 0, rank(step.output(0)) or 0
    given = integers(step.input_value(1)) or []
    with_one = joined(shape, [1])
    match step_name(step):
        case "Transpose":
            return pick(shape, given or list(range(before))[::-1])
        case "Squeeze":
            return pick(shape, sorted(set(range(before)) - {axis % before for axis in given}))
        case "Unsqueeze":
            kept, new = iter(range(before)), {axis % after for axis in given}
            return pick(with_one, [before if axis in new else next(kept) for axis in range(after)])

    one = np.int64(1)
    target = ops.convert(step.input_value(1), "i64").output(0)
    if kind(step) == "Broadcast":
        own = pick(with_one, [before] * (after - before) + list(range(before)))
        target = joined([1] * (after - target.get_shape()[0]), target)
        return ops.select(ops.equal(target, one), own, target).output(0)
    if step_name(step) == "ReshapeSpecialZero":
        own = pick(with_one, [min(axis, before) for axis in range(after)])
        target = ops.select(ops.equal(target, np.int64(0)), own, target)
    # With Abs here, OpenVINO 2026.4 gets wrong sizes.
    is_free = ops.equal(target, -one)
    known = ops.select(is_free, one, target)
    elements, stated = (ops.reduce_prod(x, np.int64(0), True) for x in (shape, known))
    free = ops.divide(elements, ops.maximum(stated, one))
    return ops.select(is_free, free, target).output(0)
