"""Converts a model to the first opset that has Attention."""

import re
from collections.abc import Iterable

import onnx
import onnx.version_converter
import onnx_ir as ir

from ._graph import attribute, describe, kind, required_input, subgraphs
from ._inference import Facts

ATTENTION_OPSET = 23
_IR_VERSION = 11  # The one that came with it.
_HELD = "foveal.converted"
_SMALL_BYTES = 1024  # The converter reads axes and shapes, but no weights.
# ONNX Runtime has no kernel for these as opset 22 defines them, so the model would stop loading.
_LOST_AT_22 = {"Bernoulli", "GlobalLpPool", "MaxRoiPool", "Multinomial", "RoiAlign"} | {
    f"Random{name}{like}" for name in ("Normal", "Uniform") for like in ("", "Like")
}


def convert(model: ir.Model, already_converted: Iterable[ir.Node], facts: Facts) -> ir.Model:
    """Consumes `model`. Weights are neither copied nor read, so their size does not matter."""
    version = model.opset_imports[""]
    if version >= ATTENTION_OPSET:
        return model
    problem = f"cannot convert the model from opset {version} to {ATTENTION_OPSET}"
    advice = "export it at that opset, or use the target 'foveal', which keeps the opset"
    for node in model.graph.all_nodes():
        if kind(node) in _LOST_AT_22 and version < 22:
            reason = f"ONNX Runtime could no longer run {describe(node)}"
            raise ValueError(f"{problem}: {reason}; use the target 'foveal', which keeps the opset")
        # The converter overlooks that opset 13 changed what this operator's axis means.
        if kind(node) == "Hardmax" and version < 13:
            shape = facts[required_input(node, 0)].shape or ()
            if attribute(node, "axis", 1) not in (-1, len(shape) - 1):
                raise ValueError(f"{problem}: {describe(node)} would change meaning; {advice}")

    ours = set(already_converted)
    for node in list(model.graph.all_nodes()):
        if node in ours or node.domain or not onnx.defs.has(node.op_type, version):
            _hold(node, facts)
    model.opset_imports[_HELD] = 1
    weights = _hold_weights(model)
    try:
        proto = onnx.version_converter.convert_version(ir.to_proto(model), ATTENTION_OPSET)
    except (
        RuntimeError,
        onnx.version_converter.ConvertError,
        onnx.shape_inference.InferenceError,
    ) as error:
        raise ValueError(f"{problem}: {_reason(error)}; {advice}") from error

    converted = ir.from_proto(proto)
    converted.ir_version = max(converted.ir_version, _IR_VERSION)
    del converted.opset_imports[_HELD]
    for node in converted.graph.all_nodes():
        if held := node.attributes.pop(_HELD, None):
            node.domain, node.op_type = held.as_strings()
    for value in _initializers(converted):
        if isinstance(value.const_value, ir.ExternalTensor):
            value.const_value = weights[str(value.const_value.location)]
    # The converter infers shapes for these too, but they are the model's interface.
    for new, old in zip(converted.graph.outputs, model.graph.outputs, strict=True):
        new.shape = old.shape
    return converted


def _hold(node: ir.Node, facts: Facts) -> None:
    """Keeps the converter from a node that is new, or that the standard does not define.

    It skips other domains, their bodies too. It changes no If, but converts the bodies of one.
    """
    node.attributes[_HELD] = ir.AttrStrings(_HELD, [node.domain, node.op_type])
    node.domain, node.op_type = ("", "If") if any(subgraphs(node)) else (_HELD, node.op_type)
    for output in node.outputs:
        if output.name and output.type is None and (dtype := facts[output].dtype):
            output.type = ir.TensorType(dtype)


def _reason(error: Exception) -> str:
    """The converter's own words, without its source line, its condition and its printf marks."""
    return (
        re.sub(r"%l*[sdu]", "", str(error).rpartition("failed")[2]).strip(": ") or "it is malformed"
    )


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
