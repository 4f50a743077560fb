"""attention and matmul under JAX's transforms, as callbacks that write XLA's buffers in place."""

from typing import Any

import jax
import numpy as np
from jax.custom_derivatives import SymbolicZero, custom_vjp_primal_tree_values
from jax.experimental.buffer_callback import buffer_callback

import foveal
from foveal import _core
from foveal._explain import ArraySpec, planning_arguments
from foveal._frameworks import XlaBuffer
from foveal._tracer import trace
from foveal._weights import spread

_PLANNERS_OPTIONS = ("schedule", "splits", "tile", "backend", "candidate", "compute_units")
_DIFFERENTIABLE = ("q", "k", "v", "mask", "sinks")
_UNOWNED = {"out": 0, "lse": -np.inf}


def _split(operation: str, given: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arrays, and the options, which are constants of the program."""
    arrays: dict[str, Any] = {}
    options = dict(given)
    for name, kind, is_option in _core.PARAMETERS[operation]:
        value = given.get(name)
        if is_option or value is None or (kind == "Input" and isinstance(value, int)):
            continue
        if kind in ("Output", "Workspace"):
            raise ValueError(f"{operation}: {name} is given, but a traced JAX array is not written")
        if kind == "Function":  # Its nodes are constants, and its arrays are operands.
            traced = trace(name, value, given.get("q"))
            options[name], arrays[name] = traced._replace(arrays=[]), traced.arrays
            continue
        del options[name]
        is_number = kind == "Scale" and isinstance(value, int | float)
        arrays[name] = np.float32(value) if is_number else value
    return jax.tree.map(jax.numpy.asarray, arrays), {
        n: x for n, x in options.items() if x is not None
    }


def _joined(arrays: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    """The inverse of `_split`."""
    functions = {n: x._replace(arrays=arrays[n]) for n, x in options.items() if n in arrays}
    return arrays | options | functions


def _results(operation: str, arrays: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    """Also checks the call, so that a bad one raises while it is traced."""
    specs = jax.tree.map(lambda x: ArraySpec(x.shape, x.dtype), arrays)
    meaning = {name: value for name, value in options.items() if name not in _PLANNERS_OPTIONS}
    cpu, positional, named = planning_arguments("cpu", (), _joined(specs, meaning))
    getattr(_core, f"explain_{operation}")(cpu, positional, named)
    results = getattr(_core, f"{operation}_results")(positional, named)
    return {
        name: jax.ShapeDtypeStruct(shape, dtype)  # type: ignore[no-untyped-call]
        for name, (shape, dtype) in zip(("out", "lse"), results, strict=False)
    }


def _call(
    operation: str,
    arrays: dict[str, Any],
    options: dict[str, Any],
    results: dict[str, Any],
    filled: dict[str, Any],
) -> Any:
    """`results` describes the arguments that are written, and `filled` has those that start so."""

    def run(context: Any, written: Any, filled: Any, read: Any) -> None:
        on_cpu = next(iter(written.values())).__dlpack_device__()[0] == 1
        stream = 0 if on_cpu else context.stream
        buffers = jax.tree.map(lambda buffer: XlaBuffer(buffer, stream), read | written)
        getattr(foveal, operation)(**_joined(buffers, options))

    aliases = {index: index for index in range(len(filled))}
    call = buffer_callback(run, results, input_output_aliases=aliases, vmap_method="sequential")

    def refuse(primals: Any, tangents: Any) -> Any:
        lacking = "second derivative" if operation.startswith("attention") else "gradient"
        raise ValueError(f"{operation}: foveal has no {lacking} for it")

    guarded = jax.custom_jvp(lambda filled, arrays: call(filled, arrays))
    guarded.defjvp(refuse)
    return guarded(filled, arrays)


def _forward(operation: str, arrays: dict[str, Any], options: dict[str, Any]) -> Any:
    results = _results(operation, arrays, options)
    # Rows that no sequence or group owns are not written, so those results start filled.
    filled = {
        name: jax.numpy.full(result.shape, _UNOWNED[name], result.dtype)
        for name, result in results.items()
        if "cu_seqlens_q" in arrays or "offsets" in arrays
    }
    return _call(operation, arrays, options, results, filled)


def _attention(arrays: dict[str, Any], options: dict[str, Any]) -> Any:
    def forward(marked: dict[str, Any]) -> Any:
        given = custom_vjp_primal_tree_values(marked)  # type: ignore[no-untyped-call]
        # A dictionary's keys are constants of the program, where its values would be arrays.
        wanted = {
            n: None for n, x in marked.items() if any(y.perturbed for y in jax.tree.leaves(x))
        }
        if others := wanted.keys() - _DIFFERENTIABLE:
            raise ValueError(f"attention: {min(others)} has no gradient; use jax.lax.stop_gradient")
        if lacking := given.keys() & {"key_indices", "q_rope", "k_rope"}:
            raise ValueError(f"attention: {min(lacking)} has no backward pass")
        done = _forward("attention", given, options | {"return_lse": True})
        shown = done if options.get("return_lse") else {"out": done["out"]}
        return shown, (given, done, wanted)

    def backward(saved: Any, cotangents: dict[str, Any]) -> Any:
        given, done, wanted = saved
        read = {f"grad_{n}": x for n, x in cotangents.items() if not isinstance(x, SymbolicZero)}
        read.setdefault("grad_out", jax.numpy.zeros_like(done["out"]))
        written = {
            f"grad_{name}": _gradient_of(jax.tree.leaves(given[name])[0])
            for name in _DIFFERENTIABLE
            if name in given and (name != "mask" or name in wanted)
        }
        settings = options | {"mask_gradient": "mask" in wanted}
        found = _call("attention_backward", given | done | read, settings, written, {})
        gradients = jax.tree.map(lambda _: None, given)
        for name in wanted:
            leaves, tree = jax.tree.flatten(given[name])  # A prepared mask has its blocks too.
            own = found[f"grad_{name}"].astype(leaves[0].dtype)
            gradients[name] = jax.tree.unflatten(tree, [own, *[None] * len(leaves[1:])])
        return (gradients,)

    function = jax.custom_vjp(lambda given: _forward("attention", given, options))
    function.defvjp(forward, backward, symbolic_zeros=True)
    return function(arrays)


def _gradient_of(x: Any) -> Any:
    return jax.ShapeDtypeStruct(x.shape, x.dtype if x.dtype.itemsize > 1 else np.float32)  # type: ignore[no-untyped-call]


def record(operation: str, *positional: Any, **named: Any) -> Any:
    names = (name for name, _, _ in _core.PARAMETERS[operation])
    given = dict(zip(names, positional, strict=False)) | named
    arrays, options = _split(operation, spread(operation, given))
    if operation == "attention":
        done = _attention(arrays, options)
    else:
        done = _forward(operation, arrays, options)
    return (done["out"], done["lse"]) if "lse" in done else done["out"]
