"""Reading an OpenVINO graph."""

from __future__ import annotations

import openvino as ov


class Unsupported(Exception):
    """Says why part of a model stays as it is."""


def kind(item: ov.Node | ov.Output) -> str:
    node = item if isinstance(item, ov.Node) else item.get_node()
    return str(node.get_type_name())


def rank(value: ov.Output) -> int | None:
    axes = value.get_partial_shape().rank
    return int(axes.get_length()) if axes.is_static else None


def sizes(value: ov.Output) -> list[int]:
    """With -1 for a dynamic size. The rank is static."""
    return [size.get_length() if size.is_static else -1 for size in value.get_partial_shape()]


def integers(value: ov.Output) -> list[int] | None:
    """None unless the value is a constant."""
    if kind(value) != "Constant":
        return None
    return [int(number) for number in value.get_node().get_data().ravel()]


class Graph:
    """Knows the nodes that a model had at first. Nodes outside it may read its values too."""

    def __init__(self, model: ov.Model) -> None:
        self._nodes = {node.get_instance_id() for node in model.get_ops()}
        self._states: dict[str, list[ov.Node]] = {}
        for node in model.get_ops():
            if kind(node) in ("ReadValue", "Assign"):
                self._states.setdefault(node.get_attributes()["variable_id"], []).append(node)

    def readers(self, node: ov.Node) -> list[ov.Node]:
        """A node that reads its output twice is there twice."""
        readers = (port.get_node() for port in node.output(0).get_target_inputs())
        return [reader for reader in readers if reader.get_instance_id() in self._nodes]

    def data_readers(self, node: ov.Node) -> list[ov.Node]:
        return [reader for reader in self.readers(node) if kind(reader) != "ShapeOf"]

    def uses_of_state(self, node: ov.Node) -> list[ov.Node]:
        """Each ReadValue and Assign of the node's variable."""
        return self._states[node.get_attributes()["variable_id"]]
