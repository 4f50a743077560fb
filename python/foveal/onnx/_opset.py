"""Converts a model to the first opset that has Attention."""

from collections.abc import Iterable

import onnx
import onnx.version_converter
import onnx_ir as ir

from ._graph import attribute, describe, kind, required_input
from ._inference import Facts

ATTENTION_OPSET = 23
_IR_VERSION = 11  # The one that came with it.
_HELD = "foveal.converted"
_SMALL_BYTES = 1024  # The converter reads axes and shapes, but no weights.


def convert(model: ir.Model, already_converted: Iterable[ir.Node], facts: Facts) -> ir.Model:
    """Consumes `model`. Weights are neither copied nor read, so their size does not matter."""
    version = model.opset_imports[""]
    if version >= ATTENTION_OPSET:
        return model
    problem = f"cannot convert the model from opset {version} to {ATTENTION_OPSET}"
    advice = "export it at that opset, or use the target 'foveal', which keeps the opset"
    for node in model.graph.all_nodes():
        # The converter overlooks that opset 13 changed what this operator's axis means.
        if kind(node) == "Hardmax" and version < 13:
            shape = facts[required_input(node, 0)].shape or ()
            if attribute(node, "axis", 1) not in (-1, len(shape) - 1):
                raise ValueError(f"{problem}: {describe(node)} would change meaning; {advice}")

    for node in already_converted:
        node.domain = _HELD
        if node.graph is not None:
            for output in node.outputs:
                if output.type is None and (dtype := facts[output].dtype):
                    output.type = ir.TensorType(dtype)
    model.opset_imports[_HELD] = 1
    weights = _hold_weights(model)
    try:
        proto = onnx.version_converter.convert_version(ir.to_proto(model), ATTENTION_OPSET)
    except (
        RuntimeError,
        onnx.version_converter.ConvertError,
        onnx.shape_inference.InferenceError,
    ) as error:
        raise ValueError(f"{problem}: {str(error).rpartition('failed: ')[2]}; {advice}") from error

    converted = ir.from_proto(proto)
    converted.ir_version = max(converted.ir_version, _IR_VERSION)
    del converted.opset_imports[_HELD]
    for node in converted.graph.all_nodes():
        if node.domain == _HELD:
            node.domain = ""
    for value in _initializers(converted):
        if isinstance(value.const_value, ir.ExternalTensor):
            value.const_value = weights[str(value.const_value.location)]
    # The converter infers shapes for these too, but they are the model's interface.
    for new, old in zip(converted.graph.outputs, model.graph.outputs, strict=True):
        new.shape = old.shape
    return converted


def _initializers(model: ir.Model) -> list[ir.Value]:
    return [value for graph in model.graphs() for value in graph.initializers.values()]


def _hold_weights(model: ir.Model) -> dict[str, ir.TensorProtocol]:
    """Swaps each weight for a reference to a file that is never opened."""
    weights: dict[str, ir.TensorProtocol] = {}
    for value in _initializers(model):
        tensor = value.const_value
        if tensor is None or tensor.dtype == ir.DataType.STRING:
            continue
        if isinstance(tensor, ir.ExternalTensor) or tensor.nbytes > _SMALL_BYTES:
            key = str(len(weights))
            weights[key] = tensor
            shape = ir.Shape(tensor.shape.numpy())
            value.const_value = ir.ExternalTensor(
                key, 0, tensor.nbytes, tensor.dtype, shape=shape, name=str(value.name)
            )
    return weights
