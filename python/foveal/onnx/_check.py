"""Runs a model and its fused form in ONNX Runtime, and compares their outputs."""

import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

from . import library_path
from ._fact import Array

_BATCH, _LENGTH = 2, 7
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


def compare(original: Path, fused: Path, inputs: Mapping[str, Array], needs_library: bool) -> str:
    """Says how close the outputs are. Raises RuntimeError if they differ."""
    advice = "give --inputs or --size"
    expected = _run(
        original, inputs, False, f"the original does not run on these inputs ({advice})"
    )
    actual = _run(fused, inputs, needs_library, "the fused model does not run")
    errors = [_error(name, output, actual[name]) for name, output in expected.items()]
    return f"the outputs agree: the largest difference is {max(errors):.1e} of the largest value"


def _run(path: Path, inputs: Mapping[str, Array], library: bool, failure: str) -> dict[str, Any]:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # Errors come back as exceptions.
    if library:
        options.register_custom_ops_library(library_path())
    try:
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        names = [output.name for output in session.get_outputs()]
        return dict(zip(names, session.run(names, dict(inputs)), strict=True))
    except Exception as error:  # The runtime's exceptions share no narrower base.
        raise RuntimeError(f"{failure}: {error}") from error


def _error(name: str, expected: Any, actual: Any) -> float:
    if np.shape(expected) != np.shape(actual):
        raise RuntimeError(f"'{name}' has shape {np.shape(actual)}, not {np.shape(expected)}")
    expected, actual = np.asarray(expected), np.asarray(actual)
    if expected.dtype not in _TOLERANCES:
        if not np.array_equal(expected, actual):
            raise RuntimeError(f"the fused model changes '{name}'")
        return 0.0
    # Where the original is NaN, a row may have had no key, and those become zeros.
    compared = ~np.isnan(expected) & (expected != actual)
    largest = float(np.abs(expected[np.isfinite(expected)]).max(initial=0)) or 1.0
    differences = expected[compared].astype(np.float64) - actual[compared]
    error = float(np.abs(differences).max(initial=0)) / largest
    if not error <= _TOLERANCES[expected.dtype]:
        raise RuntimeError(f"the fused model changes '{name}' by {error:.1e} of its largest value")
    return error
