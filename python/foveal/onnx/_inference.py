"""What is known of each value on every run: its type, its symbolic shape, and small contents.

Exporters compute shapes in the graph, so shapes and contents are followed together. Operators
with no rule here go to ONNX's own inference. The model's annotations are believed for its inputs,
and elsewhere only where nothing can be inferred.
"""

from collections.abc import Sequence

import numpy as np
import onnx
import onnx_ir as ir

from . import _content_rules, _contrib_rules, _shape_rules
from ._fact import MAX_CONTENTS, Array, Fact, Operands, as_contents
from ._graph import Unproved, attribute, kind, subgraphs
from ._sizes import Dim, Measured, Shape, Size, measured_on


class Facts:
    def __init__(self, model: ir.Model) -> None:
        self.opset = model.opset_imports[""]
        self._known: dict[ir.Value, Fact] = {}
        self._named: dict[str, Dim] = {}
        for value in model.graph.inputs:
            for axis, dim in enumerate(value.shape or ()):
                if not isinstance(dim, int) and dim.value and dim.value != "?":
                    self._named.setdefault(dim.value, Size(1, (Measured(value, axis, dim.value),)))
        self._infer_graph(model.graph)

    def __getitem__(self, value: ir.Value) -> Fact:
        return self._known.get(value, Fact())

    def __setitem__(self, value: ir.Value, fact: Fact) -> None:
        """Gives a symbol of its own to each length that is None."""
        if fact.shape is not None:
            shape = tuple(
                Size(1, (Measured(value, axis),)) if dim is None else dim
                for axis, dim in enumerate(fact.shape)
            )
            fact = Fact(fact.dtype, shape, fact.contents)
        self._known[value] = fact

    def shape(self, value: ir.Value) -> Shape:
        shape = self[value].shape
        if shape is None:
            raise Unproved(f"the rank of '{value.name}' is unknown; declare it in value_info")
        return tuple(dim for dim in shape if dim is not None)

    def dtype(self, value: ir.Value) -> ir.DataType:
        dtype = self[value].dtype
        if dtype is None:
            raise Unproved(f"the type of '{value.name}' is unknown")
        return dtype

    def scalar(self, value: ir.Value) -> float | None:
        """The value of a constant with one element, of any rank."""
        contents = self[value].contents
        if contents is None or contents.size != 1:
            return None
        element = contents.item()
        return None if element is None or isinstance(element, Size) else float(element)

    def operands(self, node: ir.Node) -> Operands:
        return Operands(node, [None if value is None else self[value] for value in node.inputs])

    def infer(self, node: ir.Node) -> None:
        for graph in subgraphs(node):
            self._infer_graph(graph)
        try:
            results = self._apply_rules(node)
        except (Unproved, ArithmeticError, LookupError, TypeError, ValueError):
            # Too little is known, or the node is wrong and any runtime will say so.
            results = [Fact(fact.dtype) for fact in self._ask_onnx(self.operands(node))]
        for index, value in enumerate(node.outputs):
            fact = results[index] if index < len(results) else Fact()
            if fact.shape is None:
                declared = self._declared(value)
                fact = Fact(fact.dtype or declared.dtype, declared.shape)
            self[value] = fact

    def _infer_graph(self, graph: ir.Graph) -> None:
        for value in graph.initializers.values():
            self[value] = _of_constant(value)
        for value in graph.inputs:  # An initializer that is also an input can be overridden.
            self[value] = self._declared(value)
        for node in graph:
            self.infer(node)

    def _declared(self, value: ir.Value) -> Fact:
        if not isinstance(value.type, ir.TensorType):
            return Fact()
        if value.shape is None:
            return Fact(value.dtype)
        shape = (
            (dim if dim >= 0 else None)
            if isinstance(dim, int)
            else self._named.get(dim.value or "")
            for dim in value.shape
        )
        return Fact(value.dtype, tuple(shape))

    def _apply_rules(self, node: ir.Node) -> Sequence[Fact]:
        operator, operands = kind(node), self.operands(node)
        if operator == "Constant":
            return [_of_constant(node.outputs[0])]
        if operator == "If":
            return self._of_branches(node)
        if operator in _contrib_rules.RULES:
            return _contrib_rules.RULES[operator](operands)
        if operator not in _shape_rules.RULES:
            return self._ask_onnx(operands)
        results = _shape_rules.RULES[operator](operands)
        if isinstance(results, Fact):
            return [_content_rules.with_contents(operands, results)]
        return results

    def _of_branches(self, node: ir.Node) -> list[Fact]:
        branches = [node.attributes[name].as_graph() for name in ("else_branch", "then_branch")]
        condition = None if node.inputs[0] is None else self.scalar(node.inputs[0])
        if condition is not None:
            branches = [branches[bool(condition)]] * 2
        inner = {
            output for graph in branches for part in graph.all_nodes() for output in part.outputs
        }
        results = []
        for one, other in zip(*(map(self.__getitem__, b.outputs) for b in branches), strict=True):
            shape = None
            if None not in (one.shape, other.shape) and one.rank == other.rank:
                shape = tuple(
                    a if a == b and not measured_on(a) & inner else None
                    for a, b in zip(one.dims, other.dims, strict=True)
                )
            results.append(Fact(one.dtype or other.dtype, shape))
        return results

    def _ask_onnx(self, operands: Operands) -> list[Fact]:
        node = operands.node
        if node.domain or any(subgraphs(node)):
            return []
        names: dict[Dim, str] = {}
        types, data = {}, {}
        for value, fact in zip(node.inputs, operands.facts, strict=True):
            if value is None or fact is None:
                continue
            if fact.dtype is None:
                return []
            shape = [
                dim if isinstance(dim, int) else names.setdefault(dim, f"d{len(names)}")
                for dim in (fact.dims if fact.shape else ())
            ]
            types[str(value.name)] = onnx.helper.make_tensor_type_proto(
                fact.dtype, None if fact.shape is None else shape
            )
            if (array := fact.numbers()) is not None:
                data[str(value.name)] = onnx.numpy_helper.from_array(array)
        try:
            schema = onnx.defs.get_schema(node.op_type, self.opset)
            found = onnx.shape_inference.infer_node_outputs(
                schema, ir.serde.serialize_node(node), types, data
            )
        except (
            onnx.defs.SchemaError,
            onnx.checker.ValidationError,
            onnx.shape_inference.InferenceError,
        ):
            return []
        dims = {name: dim for dim, name in names.items()}
        return [_of_type(found.get(str(value.name)), dims) for value in node.outputs]


def constant_array(value: ir.Value, max_elements: int) -> Array | None:
    """The elements of a Constant or an initializer that no caller can override."""
    tensor = None if value.is_graph_input() else _constant_tensor(value)
    if tensor is None or tensor.size > max_elements or tensor.dtype == ir.DataType.STRING:
        return None
    try:
        if not isinstance(tensor, ir.ExternalTensor):
            return np.array(tensor.numpy())
        if not tensor.base_dir or tensor.dtype.bitwidth < 8:
            return None
        # The folder is set only once each path has been checked, by rules that admit a hub's links.
        flat = np.fromfile(
            tensor.path, tensor.dtype.numpy(), tensor.size, offset=tensor.offset or 0
        )
        return flat.reshape(tensor.shape.numpy())
    except (OSError, ValueError):
        return None


def _constant_tensor(value: ir.Value) -> ir.TensorProtocol | None:
    node = value.producer()
    if node is None or kind(node) != "Constant":
        return value.const_value
    # The library's helper would rename this tensor, which lies in the caller's model.
    tensor: ir.TensorProtocol | None = attribute(node, "value")
    return ir.convenience.get_const_tensor(value) if tensor is None else tensor


def _of_constant(value: ir.Value) -> Fact:
    tensor = _constant_tensor(value)
    if tensor is None:
        return Fact()
    array = constant_array(value, MAX_CONTENTS)
    contents = None if array is None else as_contents(array, tensor.dtype)
    return Fact(tensor.dtype, tuple(tensor.shape.numpy()), contents)


def _of_type(proto: onnx.TypeProto | None, dims: dict[str, Dim]) -> Fact:
    if proto is None or not proto.tensor_type.elem_type:
        return Fact()
    dtype = ir.DataType(proto.tensor_type.elem_type)
    if not proto.tensor_type.HasField("shape"):
        return Fact(dtype)
    shape = (
        dim.dim_value if dim.HasField("dim_value") else dims.get(dim.dim_param)
        for dim in proto.tensor_type.shape.dim
    )
    return Fact(dtype, tuple(shape))
