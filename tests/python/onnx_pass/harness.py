"""Builds, fuses and runs small models."""

import numpy as np
import onnx
import onnxruntime

import foveal.onnx

TARGETS = ["onnx", "foveal"]
LOWEST = float(np.finfo(np.float32).min)


def session(model, optimise=True):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 2
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.register_custom_ops_library(foveal.onnx.library_path())
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def fuse(model, target):
    """The fused model and its report. Checks what must hold of every run of the pass."""
    before, lines = model.SerializeToString(), []
    fused = foveal.onnx.fuse(model, target, report=lines.append)
    assert model.SerializeToString() == before
    assert foveal.onnx.fuse(fused, target) == fused
    assert [value.name for value in fused.graph.input] == [v.name for v in model.graph.input]
    assert [value.name for value in fused.graph.output] == [v.name for v in model.graph.output]
    onnx.checker.check_model(fused)
    return fused, lines


def assert_same(model, fused, *feeds, tolerance=2e-5):
    sessions = session(model, optimise=False), session(fused)
    for feed in feeds:
        for expected, actual in zip(*(s.run(None, feed) for s in sessions), strict=True):
            assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
            expected = np.nan_to_num(expected, nan=0)
            atol = tolerance * np.abs(expected).max(initial=1)
            np.testing.assert_allclose(actual, expected, rtol=0, atol=atol)


def nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes(attribute.g)


def count(model, *operators):
    return sum(node.op_type in operators for node in nodes(model.graph))


def attention_attributes(model):
    (node,) = (node for node in nodes(model.graph) if node.op_type == "Attention")
    return {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}, list(node.input)


def random_feed(model, seed=0, **sizes):
    rng, feed = np.random.default_rng(seed), {}
    for value in model.graph.input:
        tensor = value.type.tensor_type
        shape = [
            sizes[dim.dim_param] if dim.dim_param else dim.dim_value for dim in tensor.shape.dim
        ]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        numbers = rng.random(shape) < 0.6 if dtype.kind in "bi" else rng.standard_normal(shape)
        feed[value.name] = np.asarray(numbers).astype(dtype)
    return feed
