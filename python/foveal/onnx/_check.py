"""Runs a model and its fused form in ONNX Runtime, and compares their outputs."""

import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime

from . import _files, _pass, _probes, library_path
from ._fact import Array
from ._graph import kind
from ._inference import Facts
from ._products import PRODUCTS

_BATCH, _LENGTH = 2, 7
_BROKEN = "the fused model does not run"
_WEIGHTS_FOLDER = "session.model_external_initializers_file_folder_path"
# Of the largest magnitude in an output, for a model of many layers whose sums change order.
_TOLERANCES = {np.dtype(np.float16): 2e-2, np.dtype(np.float32): 2e-4, np.dtype(np.float64): 2e-4}


def read_inputs(path: Path) -> dict[str, Array]:
    try:
        with np.load(path) as archive:
            return dict(archive)
    except (TypeError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path} must be a file from numpy.savez") from error


def complete_inputs(
    graph: onnx.GraphProto, given: Mapping[str, Array], sizes: Mapping[str, int]
) -> dict[str, Array]:
    """`given`, and a random array for each other input. `sizes` sets axes by their names."""
    defaults = {tensor.name for tensor in graph.initializer}
    axes = {value.name: value.type.tensor_type.shape.dim for value in graph.input}
    names = {dim.dim_param for dims in axes.values() for dim in dims} - {""}
    names |= {part for name in names for part in _addends(name) if not part.isdigit()}
    for what, unknown, known in ("input", given, axes), ("axis", sizes, names):
        if strangers := set(unknown) - set(known):
            raise ValueError(f"the model has no {what} {min(strangers)!r}, but {sorted(known)}")
    chosen = dict(sizes)
    for name, array in given.items():
        chosen |= {
            d.dim_param: n for d, n in zip(axes[name], array.shape, strict=False) if d.dim_param
        }

    def length(axis: int, dim: onnx.TensorShapeProto.Dimension) -> int:
        default = _LENGTH if axis else _BATCH
        if not dim.dim_param:
            return dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else default
        if dim.dim_param in chosen:
            return chosen[dim.dim_param]
        parts = _addends(dim.dim_param)
        return sum(int(p) if p.isdigit() else chosen.setdefault(p, default) for p in parts)

    rng = np.random.default_rng(0)
    inputs = dict(given)
    for value in graph.input:
        if value.name not in inputs and value.name not in defaults:
            if not value.type.HasField("tensor_type"):
                raise ValueError(f"cannot make up the input '{value.name}', which is no tensor")
            dtype = onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
            shape = [length(axis, dim) for axis, dim in enumerate(axes[value.name])]
            # Zeros and ones are valid as tokens, as positions and as a mask with holes.
            numbers = rng.integers(0, 2, shape) if dtype.kind in "biu" else rng.normal(size=shape)
            inputs[value.name] = np.asarray(numbers).astype(dtype)
    return inputs


def _addends(name: str) -> list[str]:
    return re.split(r"\s*\+\s*", name)


def compare(original: Path, fused: Path, inputs: Mapping[str, Array]) -> str:
    """Says how close the results are. Raises RuntimeError if they differ."""
    advice = "give --inputs or --size"
    expected = _run(original, inputs, f"the original does not run on these inputs ({advice})")
    if all(map(_is_all_nan, expected.values())):
        raise RuntimeError(f"the original gives only NaN on these inputs ({advice})")
    actual = _run(fused, inputs, _BROKEN)
    try:
        error = max(_error(name, expected[name], actual[name]) for name in expected)
    except _Differs as whole:
        try:
            error = _compare_blocks(original, fused, inputs)
        except _Differs as part:
            message = f"the fused model changes {whole}; block by block, it changes {part}"
            raise RuntimeError(message) from None
        return (
            f"each block agrees: the largest difference is {error:.1e} of the largest value. "
            f"Run whole, the models differ in {whole}"
        )
    return f"the outputs agree: the largest difference is {error:.1e} of the largest value"


def _is_all_nan(output: Any) -> bool:
    floats = isinstance(output, np.ndarray) and output.dtype in _TOLERANCES
    return floats and output.size > 0 and bool(np.isnan(output).all())


def _compare_blocks(original: Path, fused: Path, inputs: Mapping[str, Array]) -> float:
    """Compares each block's result and the outputs, but goes on from the original's results.

    Rounding then cannot grow from block to block, or tip what the model rounds or compares.
    """

    def read(path: Path) -> ir.Model:
        return _pass.read(_files.load(path))

    def run(path: Path, fed: Mapping[str, Array]) -> dict[str, Any]:
        model = read(path)
        _probes.open_at(model, types, fed)
        _probes.standardise(model)
        extra = {_probes.given(name): array for name, array in fed.items()}
        return _run(path, {**inputs, **extra}, _BROKEN, ir.to_proto(model))

    model = read(original)
    types = _probes.fused_results(read(fused), model)
    first = run(original, {})
    results = {name: first[_probes.computed(name)] for name in types}
    expected, actual = run(original, results), run(fused, results)
    facts = Facts(model)
    products = [node for node in model.graph.all_nodes() if kind(node) in (*PRODUCTS, "Attention")]
    halves = any(facts[node.outputs[0]].dtype == ir.DataType.FLOAT16 for node in products)
    least = _TOLERANCES[np.dtype(np.float16)] if halves else 0
    names = {_probes.computed(name): name for name in types}
    names |= {name: name for name in expected if name not in names}
    return max(_error(name, expected[key], actual[key], least) for key, name in names.items())


def _run(
    path: Path, inputs: Mapping[str, Array], failure: str, opened: onnx.ModelProto | None = None
) -> dict[str, Any]:
    """`opened` stands in for the model at `path`, and runs node by node as it is written."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # Errors come back as exceptions.
    options.register_custom_ops_library(library_path())
    if opened:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.add_session_config_entry(_WEIGHTS_FOLDER, str(path.absolute().parent))
    source = opened.SerializeToString() if opened else path
    try:
        session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
        names = [output.name for output in session.get_outputs()]
        return dict(zip(names, session.run(names, dict(inputs)), strict=True))
    except Exception as error:  # The runtime's exceptions share no narrower base.
        raise RuntimeError(f"{failure}: {error}") from error


class _Differs(Exception):
    """The message completes "it changes ..."."""


def _error(name: str, expected: Any, actual: Any, least_tolerance: float = 0) -> float:
    if isinstance(expected, list) and len(expected) == len(actual):  # An ONNX sequence.
        pairs = zip(expected, actual, strict=True)
        return max((_error(name, *pair, least_tolerance) for pair in pairs), default=0)
    if isinstance(expected, list) or np.shape(expected) != np.shape(actual):
        raise _Differs(f"the shape of '{name}'")
    expected, actual = np.asarray(expected), np.asarray(actual)
    if expected.dtype not in _TOLERANCES:
        if not np.array_equal(expected, actual):
            raise _Differs(f"'{name}'")
        return 0.0
    # Where the original is NaN, a row may have had no key, and those become zeros.
    compared = ~np.isnan(expected) & (expected != actual)
    largest = float(np.abs(expected[np.isfinite(expected)]).max(initial=0)) or 1.0
    differences = expected[compared].astype(np.float64) - actual[compared]
    error = float(np.abs(differences).max(initial=0)) / largest
    if not error <= max(_TOLERANCES[expected.dtype], least_tolerance):
        raise _Differs(f"'{name}' by {error:.1e} of its largest value")
    return error
