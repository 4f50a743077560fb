"""Recognises attention around a Softmax, by what each node does to the scores."""

import dataclasses
import itertools
import math
from collections.abc import Iterator

import onnx_ir as ir

from ._block import Added, Block, Chosen, Floor
from ._chains import Link, Operand, link_into, shape_of
from ._clamps import read_clamp, row_maximum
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
from ._sinks import JOINS, Kept, read_gate, read_join, read_kept
from ._sizes import Shape, padded, product
from ._views import Expand, Reshape

_MAX_NODES = 32  # From one product to the next.


def looks_like_attention(softmax: ir.Node) -> bool:
    """Whether it has a product close by on both sides, unlike a classifier's or a router's."""
    before, after = {softmax}, {softmax}
    for _ in range(12):
        before |= {p for n in before if kind(n) not in PRODUCTS for p in n.predecessors()}
    for _ in range(6):
        after |= {s for n in after if kind(n) not in PRODUCTS for s in n.successors()}
    return all(any(kind(node) in PRODUCTS for node in side) for side in (before, after))


def match(softmax: ir.Node, facts: Facts) -> Block:
    scores = required_input(softmax, 0)
    rank = len(facts.shape(scores))
    if attribute(softmax, "axis", -1 if facts.opset >= 13 else 1) not in (-1, rank - 1):
        raise Unproved("the softmax is not over the last axis")
    tail, weighting, guarded, kept = _follow_probabilities(softmax.outputs[0], facts)
    gate = None if kept else read_gate(scores, weighting.outputs[0], facts)
    # A bias may come from a product too. The one with the scores' whole shape is Q times K.
    search = _Search(facts, kept, {gate.reduction} if gate else set())
    paths = list(search.paths(scores, _MAX_NODES, is_masked=gate is not None))
    whole = search.joined or scores
    path = max(paths, key=lambda path: facts.shape(path[0]) == facts.shape(whole))
    if kept and not search.joined:
        raise Unproved("some of the probabilities are dropped")
    inner = [*path, *tail]
    if any(value.graph is not softmax.graph for value in (*inner, weighting.outputs[0])):
        raise Unproved("it is spread over two graphs")

    first = read_product(path[0].producer(), None, facts)
    second = read_product(weighting, tail[-1], facts)
    if second.factor != 1 or not 0 < first.factor < math.inf:
        raise Unproved("a product scales its result by what the operator cannot")
    if first.steps or second.left.steps:
        raise Unproved("the scores are not laid out as [..., queries, keys]")
    rank = len(second.shape)
    block = Block(
        q=first.left,
        k=first.right,
        v=second.right.then(swap_last(_rank(second.right, facts))),
        result=Operand(weighting.outputs[0], second.steps),
        shape=second.shape,
        keys=facts.shape(search.joined or tail[-1])[-1],
        scale=first.factor,
        guarded=guarded,
        inner=inner,
    )
    masked_from, masked_to = _read_scores(block, path, kept, facts)
    if gate:
        summed = required_input(gate.reduction, 0)
        # Only casts may lie between the scores that the gate sums and those of the Softmax.
        links = [link_into(value, facts) for value in path[::-1]]
        casts = itertools.takewhile(lambda x: x and x.factor == 1 and not x.steps, links)
        same = summed in (scores, *(link.before for link in casts if link))
        if not same or second.steps or not _same(masked_to, facts.shape(tail[-1])):
            raise Unproved("the scores are used elsewhere")
        block.inner.append(block.result.value)
        block.sink, block.result = gate.sink, Operand(gate.result)
    if not _same(masked_from, first.shape):
        block.q = _regroup(block.q, first.shape[:-2], masked_from[:-2], facts)
        block.k = _regroup(block.k, first.shape[:-2], masked_from[:-2], facts)
    if not _same(masked_to[:-1], facts.shape(tail[-1])[:-1]):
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


def _follow_probabilities(
    value: ir.Value, facts: Facts
) -> tuple[list[ir.Value], ir.Node, bool, Kept | None]:
    """The values on the way, the product that they reach, whether NaN is guarded against, and
    which columns are kept, if not all."""
    values, guarded, kept = [value], False, None
    while True:
        nodes = readers(value)
        if (zeroed := _after_nan_guard(value, facts)) is not None:
            value, guarded = zeroed, True
        elif not is_private(value):
            raise Unproved("the probabilities are used elsewhere")
        elif kind(nodes[0]) in PRODUCTS:
            return values, nodes[0], guarded, kept
        elif kept is None and (kept := read_kept(nodes[0], facts)):
            value = kept.value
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


@dataclasses.dataclass
class _Search:
    """Walks from the Softmax back to the products that its input comes from."""

    facts: Facts
    kept: Kept | None
    helpers: set[ir.Node]  # Those that read the scores only for a node on the path.
    joined: ir.Value | None = None  # The scores that a sink was put beside.

    def paths(self, value: ir.Value, budget: int, is_masked: bool) -> Iterator[list[ir.Value]]:
        """Each run of values from a product to `value`. Raises if there is none.

        No sink is looked for in what `is_masked` later, or has been given one already.
        """
        node = value.producer()
        if node is None or budget == 0:
            raise Unproved("the scores do not come from a product")
        if not is_private(value, 1 + sum(reader in self.helpers for reader in readers(value))):
            raise Unproved("the scores are used elsewhere")
        if kind(node) in PRODUCTS:
            yield [value]
            return
        candidates, masks = self._inputs(node, value, is_masked)
        paths: list[list[ir.Value]] = []
        refusals = []
        for candidate in candidates:
            if self.facts.scalar(candidate) is None:
                try:
                    paths += self.paths(candidate, budget - 1, is_masked or masks)
                except Unproved as refusal:
                    refusals.append(refusal)
        if not paths:
            raise refusals[0] if refusals else Unproved("the scores do not come from a product")
        yield from ([*path, value] for path in paths)

    def _inputs(
        self, node: ir.Node, value: ir.Value, is_masked: bool
    ) -> tuple[list[ir.Value], bool]:
        """Those that may be the scores, and whether a sink among them would be changed."""
        if link := link_into(value, self.facts):
            if not _keeps_rows(link, self.facts):
                raise Unproved(f"{describe(node)} moves the queries or the keys")
            return [link.before], False
        if clamp := read_clamp(node, self.facts):
            self.helpers |= clamp.tests
            return [clamp.scores], False
        if maximum := row_maximum(node, self.facts):
            self.helpers.add(maximum)
            return [required_input(node, 0)], False
        if kind(node) in JOINS and not is_masked:
            self.joined, _ = read_join(node, self.kept, self.facts)
            return [self.joined], True
        if kind(node) in _SCORE_INPUTS:
            return [required_input(node, index) for index in _SCORE_INPUTS[kind(node)]], True
        raise Unproved(f"{describe(node)} is not a positive constant scale, a softcap or a mask")


_SCORE_INPUTS = {"Add": (0, 1), "Sub": (0,), "Tanh": (0,), "Where": (1, 2)}


def _read_scores(
    block: Block, path: list[ir.Value], kept: Kept | None, facts: Facts
) -> tuple[Shape, Shape]:
    """Fills in the scale, softcap, masks and sink. Gives the scores' shape before and after the
    masks."""
    masked_from = masked_to = facts.shape(path[0])
    shifted = masks_shifted = False
    for before, after in itertools.pairwise(path):
        node = after.producer()
        assert node is not None
        link = link_into(after, facts)
        # A shift is harmless only to the softmax itself, and it undoes a mask that fills a row.
        matters = kind(node) in (*JOINS, "Tanh")
        if (shifted and matters) or (masks_shifted and not (link and link.factor == 1)):
            raise Unproved(f"{describe(node)} follows the subtraction of each row's maximum")
        if link:
            narrows = link.casts and facts.dtype(after).itemsize <= facts.dtype(before).itemsize
            if narrows and block.masks:
                raise Unproved(f"{describe(node)} may overflow the mask")
            _scale(block, link.factor)
        elif clamp := read_clamp(node, facts):
            if clamp.floor and block.masks:
                last = block.masks.pop()
                block.masks.append(dataclasses.replace(last, floors=(*last.floors, clamp.floor)))
        elif row_maximum(node, facts):
            shifted, masks_shifted = True, bool(block.masks)
        elif kind(node) == "Tanh":
            if block.masks or block.softcap:
                raise Unproved(f"{describe(node)} follows a mask or another softcap")
            block.softcap = 1.0
        else:
            if not block.masks or not _same(masked_to, facts.shape(before)):
                _regroup_masks(block, masked_from, facts.shape(before), facts)
                masked_from = facts.shape(before)
            if kind(node) in JOINS:
                _, block.sink = read_join(node, kept, facts)
            else:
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
    if block.sink:
        block.sink = dataclasses.replace(block.sink, factor=block.sink.factor * factor)
    for index, mask in enumerate(block.masks):
        floors = tuple(Floor(old.threshold * factor, old.fill * factor) for old in mask.floors)
        block.masks[index] = (
            dataclasses.replace(mask, factor=mask.factor * factor, floors=floors)
            if isinstance(mask, Added)
            else dataclasses.replace(mask, fill=mask.fill * factor, floors=floors)
        )


def _read_mask(node: ir.Node, scores: ir.Value, facts: Facts) -> Added | Chosen:
    if kind(node) != "Where":
        other = required_input(node, 1 if node.inputs[0] is scores else 0)
        return Added(other, -1.0 if kind(node) == "Sub" else 1.0)
    keeps = node.inputs[1] is scores
    fill = facts.scalar(required_input(node, 2 if keeps else 1))
    if fill is None or math.isnan(fill):
        raise Unproved(f"{describe(node)} does not fill with one constant")
    return Chosen(required_input(node, 0), keeps, fill, facts.dtype(scores))
