"""Adds nodes to a graph, each only once, and removes those that fusing has made useless."""

import functools
import itertools
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from ._fact import Array, Fact
from ._graph import kind, subgraphs
from ._inference import Facts
from ._shape_rules import shape_window
from ._sizes import Dim, Measured, Size, Sum, Symbol, product, sole_symbol
from ._views import Expand, Reshape, Step, Transpose

PREFIX = "foveal_"  # Of the names of new nodes.


class Builder:
    """Writes nodes of `opset` to `graph`, which the user sets. `finish` puts them in order."""

    def __init__(self, model: ir.Model, facts: Facts, opset: int) -> None:
        self.graph = model.graph
        self.facts = facts
        self.created: list[ir.Node] = []
        self._model = model
        self._opset = opset
        self._made: dict[Hashable, ir.Value] = {}
        self._unnamed: set[ir.Value] = set()  # Those with no name from the model.
        nodes = list(model.graph.all_nodes())
        roots = [v for g in model.graphs() for v in (*g.inputs, *g.initializers.values())]
        taken = {value.name for node in nodes for value in node.outputs}
        taken |= {node.name for node in nodes} | {value.name for value in roots}
        self._names = (name for n in itertools.count() if (name := f"{PREFIX}{n}") not in taken)
        # What was of no use before is not ours to remove.
        live = _reachable(model.graph.outputs)
        self._idle = [output for node in nodes if node not in live for output in node.outputs]
        self._idle_weights = {value for value in roots if not value.uses()}

    def node(
        self,
        operator: str,
        inputs: Sequence[ir.Value | None],
        attributes: dict[str, Any],
        outputs: int = 1,
        domain: str = "",
    ) -> ir.Node:
        node = ir.node(operator, inputs, attributes, domain=domain, num_outputs=outputs)
        node.name = next(self._names)
        for value in node.outputs:
            value.name = next(self._names)
        self._unnamed.update(node.outputs)
        self.graph.append(node)
        self.created.append(node)
        self.facts.infer(node)
        return node

    def op(self, operator: str, *inputs: ir.Value, **attributes: Hashable) -> ir.Value:
        key = (self.graph, operator, inputs, tuple(attributes.items()))
        if key not in self._made:
            self._made[key] = self.node(operator, inputs, attributes).outputs[0]
        return self._made[key]

    def constant(self, contents: Any, dtype: ir.DataType = ir.DataType.INT64) -> ir.Value:
        array = _array(contents, dtype)
        key = (self.graph, dtype, array.shape, array.tobytes())
        if key not in self._made:
            self._made[key] = self.node("Constant", [], {"value": ir.tensor(array)}).outputs[0]
        return self._made[key]

    def cast(self, value: ir.Value, dtype: ir.DataType) -> ir.Value:
        return value if self.facts.dtype(value) == dtype else self.op("Cast", value, to=int(dtype))

    def sizes(self, dims: Sequence[Dim]) -> ir.Value:
        """The sizes as a vector of int64."""
        if all(isinstance(dim, int) for dim in dims):
            return self.constant(dims)
        parts = [self._size(dim) for dim in dims]
        vector = parts[0] if len(parts) == 1 else self.op("Concat", *parts, axis=0)
        self.facts[vector] = Fact(ir.DataType.INT64, (len(dims),), np.array(dims, object))
        return vector

    def apply(self, value: ir.Value, steps: Sequence[Step]) -> ir.Value:
        # Before opset 14 a Reshape cannot ask for a size of 0.
        literal = {"allowzero": 1} if self._opset >= 14 else {}
        for step, following in zip(steps, (*steps[1:], None), strict=False):
            match step:
                case Reshape(shape) if not isinstance(following, Reshape):
                    if shape != self.facts.shape(value):
                        value = self.op("Reshape", value, self.sizes(shape), **literal)
                case Transpose(order):
                    value = self.op("Transpose", value, perm=order)
                case Expand(shape) if shape != self.facts.shape(value):
                    value = self.op("Expand", value, self.sizes(shape))
        return value

    def detach_shapes(self, values: Iterable[ir.Value]) -> None:
        """Computes the shapes of these values without them, so that they can go."""
        block_graph = self.graph
        for node in [use.node for value in values for use in value.uses()]:
            if (
                kind(node) in ("Shape", "Size")
                and node.graph
                and node.outputs[0] not in self._ours()
            ):
                self.graph, x = node.graph, self.facts.operands(node)
                if kind(node) == "Shape":
                    computed = self.sizes(shape_window(x))
                else:
                    computed = self.op("Gather", self.sizes([product(x[0].dims)]), self.constant(0))
                self.replace(node.outputs[0], computed)
        self.graph = block_graph

    def _ours(self) -> Iterable[ir.Value]:
        return self._made.values()

    def replace(self, old: ir.Value, new: ir.Value) -> None:
        """The name goes to the new value, and so does the declared type of a graph's output."""
        if old.is_graph_output():
            if new in self._ours() or new not in self._unnamed:
                new = self.node("Identity", [new], {}).outputs[0]
            new.type, new.shape = old.type, old.shape
        if new in self._unnamed:
            self._unnamed.remove(new)
            new.name, old.name = old.name, new.name
        if self.facts[new].shape is None:
            self.facts[new] = self.facts[old]
        old.replace_all_uses_with(new, replace_graph_outputs=True)

    def annotate(self, value: ir.Value, fact: Fact) -> None:
        """Declares what a runtime cannot infer. It may take equal names for equal sizes."""
        self.facts[value] = fact
        if fact.dtype is not None:
            value.type = ir.TensorType(fact.dtype)
        if fact.shape is not None:
            value.shape = ir.Shape([_declared(dim) for dim in fact.shape])

    def finish(self) -> None:
        live = _reachable([*self._model.graph.outputs, *self._idle])
        for graph in list(self._model.graphs()):
            for node in reversed(list(graph)):
                if node not in live:
                    for index in range(len(node.inputs)):
                        node.replace_input_with(index, None)
                    graph.remove(node)
        for graph in self._model.graphs():
            for name, value in list(graph.initializers.items()):
                exposed = value.is_graph_input() or value.is_graph_output()
                if not value.uses() and not exposed and value not in self._idle_weights:
                    del graph.initializers[name]
        self._model.graph.sort()

    def _size(self, dim: Dim) -> ir.Value:
        if not isinstance(dim, Size):
            return self.constant([dim])
        parts = [self._symbol(symbol) for symbol in dim.symbols]
        if dim.coefficient != 1:
            parts.append(self.constant([dim.coefficient]))
        return functools.reduce(lambda a, b: self.op("Mul", a, b), parts)

    def _symbol(self, symbol: Symbol) -> ir.Value:
        if isinstance(symbol, Measured):
            return self.op("Gather", self.op("Shape", symbol.value), self.constant([symbol.axis]))
        if isinstance(symbol, Sum):
            return functools.reduce(
                lambda a, b: self.op("Add", a, b), map(self._size, symbol.terms)
            )
        return functools.reduce(
            lambda a, b: self.op("Where", self.op("Equal", a, self.constant([1])), b, a),
            map(self._size, symbol.parts),
        )


def _array(contents: Any, dtype: ir.DataType) -> Array:
    with np.errstate(over="ignore"):  # A scaled fill overflows in the model too.
        return np.array(contents, dtype.numpy())


def _declared(dim: Dim | None) -> int | str | None:
    if not isinstance(dim, Size):
        return dim
    symbol = sole_symbol(dim)
    return symbol.name if isinstance(symbol, Measured) else None


def _reachable(values: Iterable[ir.Value]) -> set[ir.Node]:
    found: set[ir.Node] = set()
    pending: list[ir.Value | None] = list(values)
    while pending:
        value = pending.pop()
        node = None if value is None else value.producer()
        if node is not None and node not in found:
            found.add(node)
            pending += node.inputs
            pending += (output for graph in subgraphs(node) for output in graph.outputs)
    return found
