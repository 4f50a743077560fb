"""Sinks: logits that join the softmax, but belong to no key. How models spell them, and what
stands in for them where the operator has none."""

import math
from dataclasses import dataclass

import onnx_ir as ir

from ._block import Added, Block, Sink
from ._builder import Builder
from ._chains import ChainFolder, Folded, Operand, is_plain, link_into, shape_of
from ._clamps import reduces_rows
from ._graph import (
    Unproved,
    attribute,
    describe,
    is_private,
    kind,
    optional_input,
    readers,
    required_input,
    used_output,
)
from ._inference import Facts
from ._masks import combine_masks, drop_proved_masks
from ._shape_rules import cuts, pads
from ._sizes import Dim, Shape, broadcast_shapes, padded
from ._views import Expand, Reshape, Step

JOINS = ("Concat", "Pad")


@dataclass(frozen=True)
class Kept:
    """The columns of the probabilities that go on to weigh V."""

    value: ir.Value
    start: Dim
    count: Dim


@dataclass(frozen=True)
class Gate:
    """A sink as a factor on the result: sigmoid(logsumexp(scores) - sink)."""

    sink: Sink
    reduction: ir.Node
    result: ir.Value


def read_kept(node: ir.Node, facts: Facts) -> Kept | None:
    """None unless the node takes one run of columns, and not all of them."""
    used = [value for index in range(len(node.outputs)) if (value := used_output(node, index))]
    if kind(node) not in ("Slice", "Split") or len(used) != 1:
        return None
    x, new = facts.operands(node), facts.shape(used[0])
    old = x[0].dims
    if old[:-1] != new[:-1] or old == new:
        return None
    start: Dim | None = 0
    if kind(node) == "Split":
        start = sum(facts.shape(part)[-1] for part in node.outputs[: used[0].index()])
    else:
        for cut in cuts(x):
            if cut.step != 1:
                return None
            if cut.axis == len(old) - 1:
                start = cut.bounds(old[-1])[0]
    return None if start is None else Kept(used[0], start, new[-1])


def read_join(node: ir.Node, kept: Kept | None, facts: Facts) -> tuple[ir.Value, Sink]:
    """The scores, and the sink that this Concat or Pad puts beside them."""
    x = facts.operands(node)
    if kind(node) == "Pad":
        *outer, (before, after) = pads(x)
        sound = attribute(node, "mode", "constant") == "constant" and 0 in (before, after)
        sound = sound and all(sides == (0, 0) for sides in outer)
        scores, logits, first = required_input(node, 0), optional_input(node, 2), after == 0
        count = before if first else after
    else:
        sound = len(node.inputs) == 2 and x.axis() == x[0].rank - 1
        widths = [x[index].dims[-1] for index in (0, -1)]
        sizes = [width if isinstance(width, int) else math.inf for width in widths]
        first = kept.start != 0 if kept else sizes[0] < sizes[1]
        scores, logits = required_input(node, first and sound), node.inputs[first - 1]
        count = widths[first - 1]
    if not (sound and isinstance(count, int) and count > 0):
        raise Unproved(f"{describe(node)} does not add a fixed number of sinks to each row")
    if kept and (kept.start, kept.count) != (count * first, facts.shape(scores)[-1]):
        raise Unproved("the probabilities that are dropped are not known to be the sinks'")
    sink = Sink(logits, facts.dtype(scores), count=count, first=first, has_values=kept is None)
    return scores, sink


def read_gate(scores: ir.Value, result: ir.Value, facts: Facts) -> Gate | None:
    product = readers(result)[0] if is_private(result) else None
    if product is None or kind(product) != "Mul" or product.graph is not result.graph:
        return None
    rows = facts.shape(scores)[:-1]

    def maker(value: ir.Value | None, operator: str) -> ir.Node | None:
        while value and facts[value].shape in (rows, (*rows, 1)):
            link = link_into(value, facts)
            if not link or link.factor != 1 or any(not isinstance(s, Reshape) for s in link.steps):
                return value.producer() if kind(value.producer()) == operator else None
            value = link.before
        return None

    factor = required_input(product, product.inputs[0] is result)
    sigmoid = maker(factor, "Sigmoid")
    difference = sigmoid and maker(sigmoid.inputs[0], "Sub")
    reduction = difference and maker(difference.inputs[0], "ReduceLogSumExp")
    if difference is None or reduction is None or not reduces_rows(reduction, facts):
        return None
    if facts.shape(factor) != (*rows, 1) or facts.shape(product.outputs[0]) != facts.shape(result):
        return None
    logits = required_input(difference, 1)
    column = facts.shape(difference.outputs[0]) != rows
    steps = () if column else (Reshape((*facts.shape(logits), 1)),)
    return Gate(Sink(logits, facts.dtype(logits), steps), reduction, product.outputs[0])


def fold_logits(block: Block, chains: ChainFolder, build: Builder) -> Folded | None:
    """The sink as the kernels take it: one logit, the same for every query. None if it is not."""
    sink = block.sink
    if sink is None or sink.count > 1 or sink.has_values:
        return None
    operand = _logits(sink, build)
    operand = operand.then(Reshape(padded(shape_of(operand, build.facts), len(block.shape))))
    folded = chains.source(operand, is_plain, lambda view: True)
    if not all(mode.repeats for mode in folded.view.axes[-2]):
        return None
    folded.view = folded.view.unrepeated(len(block.shape) - 2)
    folded.value = _scaled(folded.value, sink, build)
    return folded


def sink_as_keys(block: Block, chains: ChainFolder, build: Builder) -> None:
    """Makes each sink a key of zeros, with a value of zeros, whose logit the mask supplies."""
    sink, facts = block.sink, build.facts
    assert sink is not None
    drop_proved_masks(block, facts, lambda block, band: False)
    zero = build.constant(0, sink.dtype)
    mask = zero
    if combined := combine_masks(block, build, None):
        mask = combined.convert(combined.value)
        if facts.dtype(mask) == ir.DataType.BOOL:
            mask = build.op("Where", mask, zero, build.constant(-math.inf, sink.dtype))
    operand = _logits(sink, build)
    logits = _scaled(build.apply(operand.value, operand.steps), sink, build)
    rows = broadcast_shapes(facts.shape(mask)[:-1], facts.shape(logits)[:-1])
    parts = [
        build.apply(build.cast(value, sink.dtype), [Expand((*rows, width))])
        for value, width in ((mask, block.keys), (logits, sink.count))
    ]
    block.masks = [Added(build.op("Concat", *parts[:: -1 if sink.first else 1], axis=len(rows)))]
    block.k = _with_rows_of_zeros(block.k, block, chains, build)
    if not sink.has_values:
        block.v = _with_rows_of_zeros(block.v, block, chains, build)
    block.keys += sink.count


def _logits(sink: Sink, build: Builder) -> Operand:
    return Operand(sink.value or build.constant(0, sink.dtype), sink.steps)


def _scaled(logits: ir.Value, sink: Sink, build: Builder) -> ir.Value:
    if sink.factor == 1:
        return logits
    return build.op("Mul", logits, build.constant(sink.factor, build.facts.dtype(logits)))


def _with_rows_of_zeros(
    operand: Operand, block: Block, chains: ChainFolder, build: Builder
) -> Operand:
    """Pads K or V before its heads are repeated, so that they stay shared."""
    assert block.sink is not None
    folded = chains.source(operand, is_plain, lambda view: view.steps() is not None)
    block.inner += [link.after for link in folded.links]
    *outer, keys, dim = folded.view.shape
    modes = [mode for axis in folded.view.axes[:-2] for mode in axis]
    distinct: Shape = tuple(1 if mode.repeats else mode.size for mode in modes)
    every: Shape = tuple(mode.size for mode in modes)
    view = folded.view.after(Reshape((*every, keys, dim)))
    assert view is not None
    for axis in range(len(modes)):
        view = view.unrepeated(axis)
    value = build.apply(folded.value, view.steps() or ())
    sides = [0] * (2 * len(view.shape))
    sides[len(modes) if block.sink.first else -2] = block.sink.count
    matrix = (keys + block.sink.count, dim)
    steps: list[Step] = [Expand(every + matrix)] if distinct != every else []
    value = build.op("Pad", value, build.constant(sides))
    return Operand(value, (*steps, Reshape((*outer, *matrix))))
