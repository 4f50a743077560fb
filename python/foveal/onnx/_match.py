"""Recognises attention around a Softmax, by what each node does to the scores."""

import dataclasses
import itertools
import math
from collections.abc import Iterator

import onnx_ir as ir

from ._block import Added, Block, Chosen
from ._chains import Link, Operand, link_into, shape_of
from ._graph import (
    Unproved,
    attribute,
    describe,
    is_private,
    kind,
    readers,
    required_input,
)
from ._inference import Facts
from ._products import PRODUCTS, read_product, swap_last
from ._sizes import Shape, padded, product
from ._views import Expand, Reshape

_MAX_NODES = 32  # From one product to the next.


def looks_like_attention(softmax: ir.Node) -> bool:
    """Whether it has a product close by on both sides, unlike a classifier's or a router's."""
    before, after = {softmax}, {softmax}
    for _ in range(8):
        before |= {p for n in before if kind(n) not in PRODUCTS for p in n.predecessors()}
    for _ in range(4):
        after |= {s for n in after if kind(n) not in PRODUCTS for s in n.successors()}
    return all(any(kind(node) in PRODUCTS for node in side) for side in (before, after))


def match(softmax: ir.Node, facts: Facts) -> Block:
    scores = required_input(softmax, 0)
    rank = len(facts.shape(scores))
    if attribute(softmax, "axis", -1 if facts.opset >= 13 else 1) not in (-1, rank - 1):
        raise Unproved("the softmax is not over the last axis")
    tail, weighting, guarded = _follow_probabilities(softmax.outputs[0], facts)
    # A bias may come from a product too. The one with the scores' whole shape is Q times K.
    paths = list(_paths_to_product(scores, facts, _MAX_NODES))
    path = max(paths, key=lambda path: facts.shape(path[0]) == facts.shape(scores))
    inner = [*path, *tail]
    if any(value.graph is not softmax.graph for value in (*inner, weighting.outputs[0])):
        raise Unproved("it is spread over two graphs")

    first = read_product(path[0].producer(), None, facts)
    second = read_product(weighting, tail[-1], facts)
    if first.steps or second.left.steps:
        raise Unproved("the scores are not laid out as [..., queries, keys]")
    rank = len(second.shape)
    block = Block(
        q=first.left,
        k=first.right,
        v=second.right.then(swap_last(_rank(second.right, facts))),
        result=Operand(weighting.outputs[0], second.steps),
        shape=second.shape,
        keys=facts.shape(tail[-1])[-1],
        guarded=guarded,
        inner=inner,
    )
    masked_from, masked_to = _read_scores(block, path, facts)
    if not _same(masked_from, first.shape):
        block.q = _regroup(block.q, first.shape[:-2], masked_from[:-2], facts)
        block.k = _regroup(block.k, first.shape[:-2], masked_from[:-2], facts)
    if not _same(masked_to, facts.shape(tail[-1])):
        # A mask cannot have enlarged the scores if their count is still what it was.
        unchanged = product(masked_from[:-2]) == product(second.shape[:-2])
        outer = (masked_from if unchanged else masked_to)[:-2]
        block.v = _regroup(block.v, second.shape[:-2], outer, facts)
        block.shape = outer + second.shape[-2:]
        block.result = Operand(block.result.value, (Reshape(second.shape), *second.steps))
    longest = max(len(first.shape), len(masked_to))
    if longest > len(block.shape):
        block.result = Operand(block.result.value, (Reshape(block.shape), *block.result.steps))
        block.shape = padded(block.shape, longest)
    return block


def _rank(operand: Operand, facts: Facts) -> int:
    return len(shape_of(operand, facts))


def _same(a: Shape, b: Shape) -> bool:
    return padded(a, len(b)) == padded(b, len(a))


def _regroup(operand: Operand, old: Shape, new: Shape, facts: Facts) -> Operand:
    """Splits or joins the batch axes, as the model does to the scores."""
    matrix = shape_of(operand, facts)[-2:]
    return operand.then(Expand(old + matrix), Reshape(new + matrix))


def _keeps_rows(link: Link, facts: Facts) -> bool:
    only_reshapes = all(isinstance(step, Reshape) for step in link.steps)
    return only_reshapes and facts.shape(link.before)[-2:] == facts.shape(link.after)[-2:]


def _follow_probabilities(value: ir.Value, facts: Facts) -> tuple[list[ir.Value], ir.Node, bool]:
    values, guarded = [value], False
    while True:
        nodes = readers(value)
        if (zeroed := _after_nan_guard(value, facts)) is not None:
            value, guarded = zeroed, True
        elif not is_private(value):
            raise Unproved("the probabilities are used elsewhere")
        elif kind(nodes[0]) in PRODUCTS:
            return values, nodes[0], guarded
        else:
            link = link_into(nodes[0].outputs[0], facts)
            if not link or link.before is not value or link.factor != 1:
                raise Unproved(f"{describe(nodes[0])} changes the probabilities")
            if not _keeps_rows(link, facts):
                raise Unproved(f"{describe(nodes[0])} moves the queries or the keys")
            value = link.after
        values.append(value)


def _after_nan_guard(value: ir.Value, facts: Facts) -> ir.Value | None:
    nodes = {kind(node): node for node in readers(value)}
    if not is_private(value, reads=2) or set(nodes) != {"IsNaN", "Where"}:
        return None
    flags, where = nodes["IsNaN"].outputs[0], nodes["Where"]
    if not is_private(flags) or where.inputs[0] is not flags or where.inputs[2] is not value:
        return None
    return where.outputs[0] if facts.scalar(required_input(where, 1)) == 0 else None


def _paths_to_product(value: ir.Value, facts: Facts, budget: int) -> Iterator[list[ir.Value]]:
    """Each run of values from a product to `value`. Raises if there is none."""
    node = value.producer()
    if node is None or budget == 0:
        raise Unproved("the scores do not come from a product")
    if not is_private(value):
        raise Unproved("the scores are used elsewhere")
    if kind(node) in PRODUCTS:
        yield [value]
        return
    if link := link_into(value, facts):
        if not _keeps_rows(link, facts):
            raise Unproved(f"{describe(node)} moves the queries or the keys")
        candidates = [link.before]
    elif kind(node) in _SCORE_INPUTS:
        candidates = [required_input(node, index) for index in _SCORE_INPUTS[kind(node)]]
    else:
        raise Unproved(f"{describe(node)} is not a positive constant scale, a softcap or a mask")
    paths: list[list[ir.Value]] = []
    refusals = []
    for candidate in candidates:
        if facts.scalar(candidate) is None:
            try:
                paths += _paths_to_product(candidate, facts, budget - 1)
            except Unproved as refusal:
                refusals.append(refusal)
    if not paths:
        raise refusals[0] if refusals else Unproved("the scores do not come from a product")
    yield from ([*path, value] for path in paths)


_SCORE_INPUTS = {"Add": (0, 1), "Sub": (0,), "Tanh": (0,), "Where": (1, 2)}


def _read_scores(block: Block, path: list[ir.Value], facts: Facts) -> tuple[Shape, Shape]:
    """Fills in the scale, softcap and masks. Gives the scores' shape before and after the masks."""
    masked_from = masked_to = facts.shape(path[0])
    for before, after in itertools.pairwise(path):
        node = after.producer()
        assert node is not None
        if link := link_into(after, facts):
            narrows = link.casts and facts.dtype(after).itemsize <= facts.dtype(before).itemsize
            if narrows and block.masks:
                raise Unproved(f"{describe(node)} may overflow the mask")
            _scale(block, link.factor)
        elif kind(node) == "Tanh":
            if block.masks or block.softcap:
                raise Unproved(f"{describe(node)} follows a mask or another softcap")
            block.softcap = 1.0
        else:
            if not block.masks or not _same(masked_to, facts.shape(before)):
                _regroup_masks(block, masked_from, facts.shape(before), facts)
                masked_from = facts.shape(before)
            block.masks.append(_read_mask(node, before, facts))
            masked_to = facts.shape(after)
    return masked_from, masked_to


def _regroup_masks(block: Block, old: Shape, new: Shape, facts: Facts) -> None:
    """Brings the masks so far to the batch axes in which the next one is applied."""
    if block.masks and (product(old) != product(new) or old[-2:] != new[-2:]):
        raise Unproved("a mask may enlarge the scores before they are reshaped")
    for index, mask in enumerate(block.masks):
        operand = Operand(mask.value, mask.steps)
        matrix = padded(shape_of(operand, facts), 2)[-2:]
        steps = (*mask.steps, Expand(old[:-2] + matrix), Reshape(new[:-2] + matrix))
        block.masks[index] = dataclasses.replace(mask, steps=steps)


def _scale(block: Block, factor: float) -> None:
    """c * cap * tanh(s / cap) is the softcap c * cap on the scores c * s."""
    block.scale *= factor
    if block.softcap:
        block.softcap *= factor
    block.masks = [
        dataclasses.replace(mask, factor=mask.factor * factor)
        if isinstance(mask, Added)
        else dataclasses.replace(mask, fill=mask.fill * factor)
        for mask in block.masks
    ]


def _read_mask(node: ir.Node, scores: ir.Value, facts: Facts) -> Added | Chosen:
    if kind(node) != "Where":
        other = required_input(node, 1 if node.inputs[0] is scores else 0)
        return Added(other, -1.0 if kind(node) == "Sub" else 1.0)
    keeps = node.inputs[1] is scores
    fill = facts.scalar(required_input(node, 2 if keeps else 1))
    if fill is None or math.isnan(fill):
        raise Unproved(f"{describe(node)} does not fill with one constant")
    return Chosen(required_input(node, 0), keeps, fill, facts.dtype(scores))
