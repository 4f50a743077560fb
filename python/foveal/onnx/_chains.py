"""Follows indices through the layout operators before and after attention, and folds them."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

from ._graph import FLOATS, Unproved, is_private, kind, optional_input, readers, required_input
from ._inference import Facts
from ._shape_rules import cuts, transpose_order
from ._sizes import Shape, measured_on, product
from ._views import Expand, Reshape, Slice, Step, Symbols, Transpose, View, undone

_RESHAPES = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")


@dataclass(frozen=True)
class Link:
    """One node as what it does: `after` is `factor` times `steps` of `before`, in after's type."""

    node: ir.Node
    before: ir.Value
    after: ir.Value
    steps: tuple[Step, ...] = ()
    factor: float = 1.0
    casts: bool = False


@dataclass(frozen=True)
class Operand:
    """A value, and the steps from it to the array that attention reads."""

    value: ir.Value
    steps: tuple[Step, ...] = ()

    def then(self, *steps: Step) -> "Operand":
        return Operand(self.value, self.steps + steps)


@dataclass
class Folded:
    """An array as a view of `value`, which is its source or, for the result, its destination."""

    value: ir.Value
    view: View
    links: Sequence[Link] = ()  # In the order in which they run.
    left: list[Link] = field(default_factory=list)  # Those that would not fold.

    @property
    def factor(self) -> float:
        return math.prod(link.factor for link in self.links)


def shape_of(operand: Operand, facts: Facts) -> Shape:
    shape = facts.shape(operand.value)
    for step in operand.steps:
        if isinstance(step, Transpose):
            shape = tuple(shape[axis] for axis in step.order)
        elif isinstance(step, Reshape | Expand):
            shape = step.shape
    return shape


def link_into(value: ir.Value, facts: Facts) -> Link | None:
    """The link that makes `value`, if its node only moves, scales or converts elements."""
    node = value.producer()
    if node is None:
        return None
    try:
        # A size that is first known here cannot be had once the node is gone.
        if any(value in measured_on(dim) for dim in facts.shape(value)):
            return None
        return _read_link(node, value, facts)
    except (Unproved, IndexError, ValueError):
        return None


def _read_link(node: ir.Node, after: ir.Value, facts: Facts) -> Link | None:
    operator, before, shape = kind(node), required_input(node, 0), facts.shape(after)
    x = facts.operands(node)
    if operator in ("Mul", "Div", "Add", "Sub"):
        return _read_arithmetic(node, facts)
    old = facts.shape(before)
    steps: tuple[Step, ...]
    if operator in _RESHAPES or operator == "Expand":
        if product(old) == product(shape):
            steps = (Reshape(shape),)
        elif operator == "Expand":
            steps = (Expand(shape),)
        else:
            return None
    elif operator == "Transpose":
        steps = (Transpose(transpose_order(x)),)
    elif operator in ("Cast", "CastLike"):
        casts = facts.dtype(before) != facts.dtype(after)
        both_floats = facts.dtype(before) in FLOATS and facts.dtype(after) in FLOATS
        return Link(node, before, after, casts=casts) if both_floats or not casts else None
    elif operator == "Identity" or (operator == "Dropout" and _keeps_all(node, facts)):
        steps = ()
    elif operator == "Slice":
        steps = tuple(_slices(old, shape, node, facts))
    elif operator == "Split":
        lengths = [facts.shape(part)[x.axis()] for part in node.outputs[: (after.index() or 0) + 1]]
        counts = [length for length in lengths if isinstance(length, int)]
        if counts != lengths:
            return None
        steps = (Slice(x.axis(), sum(counts[:-1]), counts[-1]),)
    elif operator == "Gather" and isinstance(length := old[x.axis()], int):
        (index,) = x.integers(1) or []
        steps = (Slice(x.axis(), range(length)[index], 1), Reshape(shape))
    else:
        return None
    return Link(node, before, after, steps)


def _slices(old: Shape, new: Shape, node: ir.Node, facts: Facts) -> Iterator[Slice]:
    for cut in cuts(facts.operands(node)):
        if cut.step == 1 and old[cut.axis] == new[cut.axis]:
            continue
        indices = cut.indices(old[cut.axis])
        if indices is None or cut.step != 1:
            raise Unproved("a Slice is not constant")
        yield Slice(cut.axis, indices.start, len(indices))


def _keeps_all(dropout: ir.Node, facts: Facts) -> bool:
    training = optional_input(dropout, 2)
    flags_unused = all(not v.uses() and not v.is_graph_output() for v in dropout.outputs[1:])
    return flags_unused and (training is None or facts.scalar(training) == 0)


def _read_arithmetic(node: ir.Node, facts: Facts) -> Link | None:
    after, operator = node.outputs[0], node.op_type
    before, other = required_input(node, 0), required_input(node, 1)
    if operator in ("Mul", "Add") and facts.scalar(other) is None:
        before, other = other, before
    constant = facts.scalar(other)
    if constant is None or facts.dtype(after) not in FLOATS:
        return None
    steps = () if facts.shape(before) == facts.shape(after) else (Reshape(facts.shape(after)),)
    if operator in ("Add", "Sub"):
        return Link(node, before, after, steps) if constant == 0 else None
    if not 0 < constant < math.inf:
        return None
    return Link(node, before, after, steps, constant if operator == "Mul" else 1 / constant)


def is_plain(link: Link) -> bool:
    return link.factor == 1 and not link.casts


class ChainFolder:
    """Folds as much of a chain as gives a view that `fits`."""

    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self.symbols = Symbols()

    def source(
        self, operand: Operand, follows: Callable[[Link], bool], fits: Callable[[View], bool]
    ) -> Folded:
        links: list[Link] = []
        value = operand.value
        while (link := link_into(value, self.facts)) and follows(link):
            links.append(link)
            value = link.before
        links.reverse()
        for skipped in range(len(links) + 1):
            kept = links[skipped:]
            value = kept[0].before if kept else operand.value
            steps = [step for link in kept for step in link.steps]
            view = View.whole(self.symbols, self.facts.shape(value)).after(*steps, *operand.steps)
            if view and fits(view):
                return Folded(value, view, kept, links[:skipped])
        raise Unproved(f"the axes of '{operand.value.name}' cannot be matched with the scores'")

    def destination(self, shape: Shape, result: Operand, fits: Callable[[View], bool]) -> Folded:
        """`result.steps` lead from attention's own result, of `shape`, to `result.value`."""
        links: list[Link] = []
        value = result.value
        while is_private(value) and (reader := readers(value)[0]).graph is value.graph:
            link = link_into(reader.outputs[0], self.facts)
            if link is None or link.before is not value or not is_plain(link):
                break
            if len(reader.outputs) > 1 or any(isinstance(s, Expand | Slice) for s in link.steps):
                break
            links.append(link)
            value = link.after
        for count in range(len(links), -1, -1):
            value = links[count - 1].after if count else result.value
            steps = [*result.steps, *(step for link in links[:count] for step in link.steps)]
            view = View.whole(self.symbols, self.facts.shape(value)).after(*undone(shape, steps))
            if view and fits(view):
                return Folded(value, view, links[:count], links[count:])
        raise Unproved(f"the axes of '{result.value.name}' cannot be matched with the scores'")
