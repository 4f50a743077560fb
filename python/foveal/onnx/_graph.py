"""Small questions about nodes, and the exception that leaves a block unfused."""

from collections.abc import Iterator
from typing import Any

import onnx_ir as ir

DOMAIN = "ai.foveal"
OPERATOR_VERSION = 1
FLOATS = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16, ir.DataType.FLOAT, ir.DataType.DOUBLE)


class Unproved(Exception):
    """Something that is needed is unknown or untrue. The message completes "left, because ..."."""


def kind(node: ir.Node | None) -> str:
    """The type of a standard operator; others carry their domain, so that none is mistaken."""
    if node is None:
        return ""
    return f"{node.domain}.{node.op_type}" if node.domain else node.op_type


def attribute(node: ir.Node, name: str, default: Any = None) -> Any:
    found = node.attributes.get(name)
    return default if found is None else found.value


def optional_input(node: ir.Node, index: int) -> ir.Value | None:
    return node.inputs[index] if index < len(node.inputs) else None


def required_input(node: ir.Node, index: int) -> ir.Value:
    value = optional_input(node, index)
    if value is None:
        raise Unproved(f"{describe(node)} lacks input {index}")
    return value


def used_output(node: ir.Node, index: int) -> ir.Value | None:
    value = node.outputs[index] if index < len(node.outputs) else None
    return value if value is not None and (value.uses() or value.is_graph_output()) else None


def readers(value: ir.Value) -> list[ir.Node]:
    """The nodes that read its elements, once for each use. Its shape can be had elsewhere."""
    return [use.node for use in value.uses() if kind(use.node) not in ("Shape", "Size")]


def is_private(value: ir.Value, reads: int = 1) -> bool:
    return len(readers(value)) == reads and not value.is_graph_output()


def subgraphs(node: ir.Node) -> Iterator[ir.Graph]:
    for found in node.attributes.values():
        if found.type == ir.AttributeType.GRAPH:
            yield found.as_graph()
        elif found.type == ir.AttributeType.GRAPHS:
            yield from found.as_graphs()


def describe(node: ir.Node) -> str:
    return f"{node.op_type} '{node.name or node.outputs[0].name}'"
