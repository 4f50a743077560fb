"""The pass: finds each attention block of a model, and has a target rewrite it."""

import os
from collections.abc import Callable

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from . import _opset, _target_foveal, _target_onnx
from ._builder import Builder
from ._chains import ChainFolder
from ._graph import DOMAIN, OPERATOR_VERSION, Unproved, describe, kind
from ._inference import Facts
from ._match import looks_like_attention, match
from ._standard import read_attention, uses_only_the_basics

_WRITERS = {"onnx": _target_onnx.write_block, "foveal": _target_foveal.write_block}
_OLDEST_OPSET = 11


def run(
    proto: onnx.ModelProto,
    target: str,
    report: Callable[[str], object] | None,
    folder: os.PathLike[str] | None = None,
) -> onnx.ModelProto:
    """`folder` holds the external data, of which only scalars, shapes and masks are read."""
    if not isinstance(proto, onnx.ModelProto):
        raise TypeError(f"model must be an onnx.ModelProto, but is {type(proto).__name__}")
    if target not in _WRITERS:
        raise ValueError(f"target must be 'onnx' or 'foveal', but is {target!r}")
    model = read(proto)
    if folder is not None:
        ir.external_data.set_base_dir(model.graph, folder)
    facts = Facts(model)
    opset = max(facts.opset, _opset.ATTENTION_OPSET) if target == "onnx" else facts.opset
    build, chains = Builder(model, facts, opset), ChainFolder(facts)
    lines, changed = [], False
    for node in list(model.graph.all_nodes()):
        if node.domain == "com.microsoft" and node.op_type.endswith("Attention"):
            lines.append(f"left {describe(node)}: it is one of ONNX Runtime's own fused operators")
        if not _is_candidate(node, target):
            continue
        name = describe(node)
        try:
            lines.append(f"fused {name}: {_rewrite(node, target, chains, build)}")
            changed = True
        except Unproved as reason:
            if kind(node) != "Softmax" or looks_like_attention(node):
                lines.append(f"left {name}: {reason}")

    result = onnx.ModelProto()
    if changed:
        build.finish()
        if target == "onnx":
            model = _opset.convert(model, build.created, facts)
        else:
            model.opset_imports[DOMAIN] = OPERATOR_VERSION
        ir.serde.serialize_model_into(result, model)
    else:
        result.CopyFrom(proto)
    if report is not None:
        for line in lines:
            report(line)
    return result


def _is_candidate(node: ir.Node, target: str) -> bool:
    if kind(node) == "RotaryEmbedding":
        return target == "foveal"
    return kind(node) in ("Softmax", "Attention")


def _rewrite(node: ir.Node, target: str, chains: ChainFolder, build: Builder) -> str:
    assert node.graph is not None
    build.graph = node.graph
    if kind(node) == "RotaryEmbedding":
        return _target_foveal.write_rotary_embedding(node, build)
    if kind(node) == "Softmax":
        return _WRITERS[target](match(node, build.facts), chains, build)
    if target == "onnx" and node.doc_string == _target_onnx.SIGNATURE:
        raise Unproved("it is fused already")
    if target == "onnx" and not uses_only_the_basics(node):
        raise Unproved("it is an Attention node with a cache, a window or more outputs")
    block, stand_ins = read_attention(node, build)
    # If the block is left after all, these still compute what the node's other outputs did.
    for output, stand_in in stand_ins.items():
        build.replace(output, stand_in)
    return _WRITERS[target](block, chains, build)


def read(proto: onnx.ModelProto) -> ir.Model:
    """The model with its local functions inlined and its nodes in order."""
    opsets = {entry.domain: entry.version for entry in proto.opset_import}
    version = opsets.get("", opsets.get("ai.onnx"))
    if version is None or not proto.graph.output:
        raise ValueError("this is no whole ONNX model: it lacks outputs or an opset")
    if version < _OLDEST_OPSET:
        raise ValueError(f"the opset must be {_OLDEST_OPSET} or later, but is {version}")
    if opsets.get(DOMAIN, OPERATOR_VERSION) != OPERATOR_VERSION:
        raise ValueError(f"the model uses version {opsets[DOMAIN]} of foveal's operators")
    if proto.graph.sparse_initializer:
        raise ValueError("sparse initializers are not supported")
    try:
        model = ir.from_proto(proto)
        model.opset_imports[""] = model.opset_imports.pop("ai.onnx", version)
        if model.functions:
            InlinePass()(model)
        model.graph.sort()
    except (ir.serde.SerdeError, ir.passes.PassError, ValueError) as error:
        raise ValueError(f"the model is malformed: {error.__cause__ or error}") from error
    needed = [value for node in model.graph.all_nodes() for value in node.inputs if value]
    for value in (*needed, *model.graph.outputs):
        if not (value.producer() or value.is_graph_input() or value.is_initializer()):
            raise ValueError(f"the model is malformed: nothing defines '{value.name}'")
    return model
