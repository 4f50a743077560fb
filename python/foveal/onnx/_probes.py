"""Opens a model at given values: what it computes there comes out, and what it goes on with can
be put in. So two models can be compared one block at a time, on the same inputs."""

from collections.abc import Collection, Mapping

import numpy as np
import onnx_ir as ir

from ._builder import PREFIX, Builder
from ._graph import FLOATS, kind, optional_input, subgraphs
from ._inference import Facts
from ._masks import above_the_minimum

_RANDOM = ("Bernoulli", "Multinomial", "RandomNormal", "RandomUniform")


def fused_results(fused: ir.Model, original: ir.Model) -> dict[str, ir.DataType]:
    """The original's values that new nodes compute, outside loops."""
    facts, theirs = Facts(original), _reachable_values(original.graph)
    return {
        name: dtype
        for name, value in _reachable_values(fused.graph).items()
        if (node := value.producer()) and str(node.name).startswith(PREFIX) and name in theirs
        if (dtype := facts[theirs[name]].dtype) in FLOATS
    }


def _reachable_values(graph: ir.Graph) -> dict[str, ir.Value]:
    """A value in a branch of an If is named by its path, since branches may share names."""
    found: dict[str, ir.Value] = {}
    for node in graph:
        found |= {str(value.name): value for value in node.outputs}
        for side, branch in _branches(node).items():
            inner = _reachable_values(branch)
            found |= {f"{node.outputs[0].name}/{side}/{name}": v for name, v in inner.items()}
    return found


def _branches(node: ir.Node) -> dict[str, ir.Graph]:
    names = ("then_branch", "else_branch") if kind(node) == "If" else ()
    return {name: node.attributes[name].as_graph() for name in names}


def computed(name: str) -> str:
    return f"{name} (computed)"


def given(name: str) -> str:
    return f"{name} (given)"


def open_at(model: ir.Model, types: Mapping[str, ir.DataType], fed: Collection[str]) -> None:
    """Adds the output `computed(name)` for each value, and the input `given(name)` for `fed`."""
    values = _reachable_values(model.graph)
    holders = {graph: node for node in model.graph.all_nodes() for graph in subgraphs(node)}
    for name, dtype in types.items():
        value, tensor = values[name], ir.TensorType(dtype)
        graph = value.graph
        assert graph is not None
        if name in fed:
            model.graph.inputs.append(source := ir.Value(name=given(name), type=tensor))
            for use in value.uses():
                use.node.replace_input_with(use.idx, source)
            if graph in holders and value in graph.outputs:
                graph.outputs[graph.outputs.index(value)] = _add(graph, f"{name} (on)", source)
        result = _add(graph, f"{name} (copy)", value)
        while graph in holders:
            holder = holders[graph]
            for branch in subgraphs(holder):  # The branch that lacks it gives an empty array.
                empty = ir.tensor(np.zeros(0, dtype.numpy()))
                own = result if branch is graph else _add(branch, f"{result.name} -", empty)
                own.type = tensor
                branch.outputs.append(own)
            holder.resize_outputs(len(holder.outputs) + 1)
            holder.outputs[-1].name = f"{result.name} +"
            result, graph = holder.outputs[-1], holder.graph
            assert graph is not None
        result.name, result.type = computed(name), tensor
        model.graph.outputs.append(result)


def _add(graph: ir.Graph, name: str, source: ir.Value | ir.TensorProtocol) -> ir.Value:
    result = ir.Value(name=name)
    if isinstance(source, ir.Value):
        result.type = source.type
        graph.append(ir.node("Identity", [source], outputs=[result], name=name))
    else:
        graph.append(ir.node("Constant", [], {"value": source}, outputs=[result], name=name))
    return result


def standardise(model: ir.Model) -> None:
    """Makes ONNX Runtime give the same results each time, and those that the standard defines."""
    facts = Facts(model)
    build = Builder(model, facts, facts.opset)
    for node in list(model.graph.all_nodes()):
        mask = optional_input(node, 3) if kind(node) == "Attention" else None
        if kind(node).removesuffix("Like") in _RANDOM:
            node.attributes["seed"] = ir.AttrFloat32("seed", 1.0)
        elif kind(node) == "Dropout" and len(node.inputs) > 2:
            node.attributes["seed"] = ir.AttrInt64("seed", 1)
        elif mask and facts[mask].dtype in FLOATS and node.graph is not None:
            build.graph = node.graph
            node.replace_input_with(3, above_the_minimum(mask, build))
    model.graph.sort()
