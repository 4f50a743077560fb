"""attention and matmul under JAX's transforms, as callbacks that write XLA's buffers in place."""

from typing import Any

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

import foveal
from foveal import _core
from foveal._explain import ArraySpec, planning_arguments
from foveal._frameworks import XlaBuffer
from foveal._weights import spread

_PLANNERS_OPTIONS = ("schedule", "splits", "tile", "backend", "candidate", "compute_units")
_UNOWNED = {"out": 0, "lse": -np.inf}


def _split(operation: str, given: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arrays, and the options, which are constants of the program."""
    arrays, options = {}, dict(given)
    for name, kind, is_option in _core.PARAMETERS[operation]:
        value = given.get(name)
        if is_option or value is None or (kind == "Input" and isinstance(value, int)):
            continue
        if kind in ("Output", "Workspace"):
            raise ValueError(f"{operation}: {name} is given, but a traced JAX array is not written")
        del options[name]
        is_number = kind == "Scale" and isinstance(value, int | float)
        arrays[name] = np.float32(value) if is_number else value
    return jax.tree.map(jax.numpy.asarray, arrays), {
        n: x for n, x in options.items() if x is not None
    }


def _results(operation: str, arrays: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    """Also checks the call, so that a bad one raises while it is traced."""
    specs = jax.tree.map(lambda x: ArraySpec(x.shape, x.dtype), arrays)
    meaning = {name: value for name, value in options.items() if name not in _PLANNERS_OPTIONS}
    cpu, positional, named = planning_arguments("cpu", (), specs | meaning)
    getattr(_core, f"explain_{operation}")(cpu, positional, named)
    results = getattr(_core, f"{operation}_results")(positional, named)
    return {
        name: jax.ShapeDtypeStruct(shape, dtype)  # type: ignore[no-untyped-call]
        for name, (shape, dtype) in zip(("out", "lse"), results, strict=False)
    }


def record(operation: str, *positional: Any, **named: Any) -> Any:
    names = (name for name, _, _ in _core.PARAMETERS[operation])
    given = dict(zip(names, positional, strict=False)) | named
    arrays, options = _split(operation, spread(operation, given))
    results = _results(operation, arrays, options)

    def run(context: Any, written: Any, filled: Any, read: Any) -> None:
        on_cpu = written["out"].__dlpack_device__()[0] == 1
        stream = 0 if on_cpu else context.stream
        buffers = jax.tree.map(lambda buffer: XlaBuffer(buffer, stream), read | written)
        getattr(foveal, operation)(**buffers, **options)

    # Rows that no sequence or group owns are not written, so those results start filled.
    filled = {
        name: jax.numpy.full(result.shape, _UNOWNED[name], result.dtype)
        for name, result in results.items()
        if "cu_seqlens_q" in arrays or "offsets" in arrays
    }
    aliases = {index: index for index in range(len(filled))}
    call = buffer_callback(run, results, input_output_aliases=aliases, vmap_method="sequential")
    done = call(filled, arrays)
    return (done["out"], done["lse"]) if "lse" in done else done["out"]
