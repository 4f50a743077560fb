"""The installed onnx's own tests of Attention and RotaryEmbedding, on foveal's kernels."""

import ctypes
import importlib

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.backend.test.case import node as node_cases
from onnx.backend.test.runner import Runner

import foveal.onnx
from onnx_pass.harness import nodes, session

OPERATORS = ("Attention", "RotaryEmbedding")


def load_cases():
    # Importing a module makes its cases. The public loader makes those of all 200 operators.
    for operator in OPERATORS:
        importlib.import_module(f"{node_cases.__name__}.{operator.lower()}")
    return [
        case
        for case in node_cases._NodeTestCases
        if [node.op_type for node in case.model.graph.node] in ([name] for name in OPERATORS)
    ]


CASES = load_cases()


def run(model, inputs):
    values = {}
    for value, array in zip(model.graph.input, inputs, strict=True):
        dtype = value.type.tensor_type.elem_type
        array = np.ascontiguousarray(array)
        values[value.name] = onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(array, dtype)
    return [as_array(value) for value in session(model).run_with_ort_values(None, values)]


def as_array(value):
    if value.element_type() != onnx.TensorProto.BFLOAT16:
        return value.numpy()
    stored = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    return np.frombuffer(stored, ml_dtypes.bfloat16).reshape(value.shape())


def test_all_cases_are_found():
    assert len(CASES) >= 87 + 8


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_node_case(case):
    fused = foveal.onnx.fuse(case.model, "foveal")
    assert [n.domain for n in nodes(fused.graph) if n.op_type in OPERATORS] == ["ai.foveal"]
    for inputs, outputs in case.data_sets:
        Runner.assert_similar_outputs(outputs, run(fused, inputs), case.rtol, case.atol)
