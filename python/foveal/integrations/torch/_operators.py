"""The `torch.ops.foveal` operators, and the shapes of their results."""

import inspect
from typing import Any

import torch
from torch import Tensor

import foveal
from foveal import PreparedMask, Rope, _core
from foveal._mask import blocks_shape
from foveal._tracer import Traced
from foveal.integrations.torch._gradients import DIFFERENTIABLE, Arguments
from foveal.integrations.torch._registration import define

# How a schema spells each type of parameter. Results are returned, and scratch is torch's.
_SPELLINGS = {
    "Input": "Tensor? {name}=None",
    "Scale": "Tensor? {name}=None",
    "Mask": "Tensor? {name}=None, Tensor? {name}_blocks=None",
    "Function": (
        "str? {name}=None, SymInt[]? {name}_integers=None, float[]? {name}_reals=None, "
        "Tensor[]? {name}_arrays=None"
    ),
    "Output": "",
    "Workspace": "",
    "Activation": "str? {name}=None",
    "Causal": "str? {name}=None",
    "Window": "SymInt? {name}_left=None, SymInt? {name}_right=None",
    "DType": "ScalarType? {name}=None",
    "Literal": 'str {name}="{default}"',
    "bool": "bool {name}={default}",
    "int": "SymInt {name}={default}",
    "float": "float {name}={default}",
    "int | None": "SymInt? {name}=None",
    "float | None": "float? {name}=None",
    "tuple": "SymInt[]? {name}=None",
}
NUMBER_OR_TENSOR = ("q_offset", "seed")
FUNCTIONS = ("score_mod", "mask_mod")
# What follows a function's name in those of its arguments, in the order of Traced's fields.
FUNCTION_PARTS = ("", "_integers", "_reals", "_arrays")
_ROPE = (
    "Tensor? positions=None, Tensor? cos=None, Tensor? sin=None, float[]? frequencies=None, "
    "float magnitude=1., SymInt? position_limit=None, bool interleaved=False"
)


def _schema(operation: str, returns: str) -> str:
    """From the function's own list of parameters."""
    signature = inspect.signature(getattr(_core, operation)).parameters
    spelled = []
    for name, kind, is_option in _core.PARAMETERS[operation]:
        default = signature[name].default
        form = _SPELLINGS[kind.partition("[")[0]]
        if default is inspect.Parameter.empty:
            form = "Tensor {name}"
        # The number has this name, and no two arguments may share one.
        title = f"{name}s" if name in NUMBER_OR_TENSOR and not is_option else name
        spelled.append(form.format(name=title, default=default))
    return f"{operation}({', '.join(filter(None, spelled))}) -> {returns}"


def result_dtype(q: Tensor) -> torch.dtype:
    return torch.bfloat16 if q.dtype == torch.float8_e4m3fn else q.dtype


def _as_the_function_takes(given: Arguments) -> Arguments:
    given["causal"] = given.get("causal") or False
    given["window"] = given.pop("window_left", None), given.pop("window_right", None)
    if (blocks := given.pop("mask_blocks", None)) is not None:
        given["mask"] = PreparedMask(given["mask"], blocks)
    for name in NUMBER_OR_TENSOR:
        if (tensor := given.pop(f"{name}s", None)) is not None:
            if given.get(name) is not None:
                raise ValueError(f"attention: {name} cannot go with {name}s")
            given[name] = tensor
    for name in FUNCTIONS:
        operations, integers, reals, arrays = (given.pop(name + x, None) for x in FUNCTION_PARTS)
        if operations is not None:
            given[name] = Traced(operations, integers or [], reals or [], arrays or [])
    return given


def _attention(given: Arguments) -> Any:
    """(out, lse). The LSE is empty unless it is asked for."""
    result = foveal.attention(**_as_the_function_takes(given))
    if given.get("return_lse"):
        return result
    return result, result.new_empty(0, dtype=torch.float32)


def _attention_results(given: Arguments) -> tuple[Tensor, Tensor]:
    q, v = given["q"], given["v"]
    out = q.new_empty((*q.shape[:-1], v.shape[-1]), dtype=given.get("out_dtype") or result_dtype(q))
    rows = q.shape[:-1]
    if q.ndim == 3 or given.get("layout", "bshd") == "bshd":
        rows = (*rows[:-2], rows[-1], rows[-2])
    return out, q.new_empty(rows if given.get("return_lse") else 0, dtype=torch.float32)


def _backward(given: Arguments) -> tuple[Tensor, ...]:
    """A gradient that does not exist, or is not asked for, is empty."""
    gradients = foveal.attention_backward(**_as_the_function_takes(given))
    return tuple(gradients.get(name, given["lse"].new_empty(0)) for name in DIFFERENTIABLE)


def _backward_results(given: Arguments) -> tuple[Tensor, ...]:
    def gradient(name: str) -> Any:
        x = given.get(name)
        if x is None or x.dtype == torch.bool or (name == "mask" and not given["mask_gradient"]):
            return given["lse"].new_empty(0)
        return x.new_empty(x.shape, dtype=x.dtype if x.itemsize > 1 else result_dtype(given["q"]))

    return tuple(map(gradient, DIFFERENTIABLE))


def _matmul_result(given: Arguments) -> Any:
    a, b = given["a"], given["b"].shape
    if given.get("b_packing"):
        b = (*b[:-3], a.shape[-1], given["b_scale"].shape[-1])
    stacked = () if "offsets" in given else b[:-2]
    batch = torch.broadcast_shapes(a.shape[:-2], stacked)  # type: ignore[no-untyped-call]
    columns = b[-1] // 2 if given.get("activation") == "swiglu" else b[-1]
    shape = (*batch, *a.shape[-2:-1], *((columns,) if len(b) > 1 else ()))
    own = torch.bfloat16 if a.itemsize == 1 else a.dtype
    return a.new_empty(shape, dtype=given.get("out_dtype") or own)


def rope_arguments(rope: Rope | None) -> Arguments:
    if rope is None:
        return {}
    return {
        "cos": rope.cos,
        "sin": rope.sin,
        "frequencies": list(rope.frequencies) or None,
        "magnitude": rope.magnitude,
        "position_limit": rope.position_limit,
        "interleaved": rope.interleaved,
    }


def _with_rope(given: Arguments) -> Arguments:
    """The inverse of `rope_arguments`."""
    frequencies = given.pop("frequencies", None)
    names = ("cos", "sin", "magnitude", "position_limit", "interleaved")
    rope = Rope(frequencies or (), **{name: given.pop(name) for name in names if name in given})
    absent = frequencies is None and rope.cos is None and rope.sin is None
    return {"positions": None, "rope": None if absent else rope} | given


def written_by_append(given: Arguments) -> list[str]:
    """A scale is written only if it has an entry for each slot."""
    names = [name for name in ("k_cache", "v_cache", "q") if given.get(name) is not None]
    for name in ("k_scale", "v_scale"):
        scale = given[name]
        if scale is not None and scale.ndim == given["k_cache"].ndim - 1 and all(scale.stride()):
            names.append(name)
    return names


def _copies_for_append(given: Arguments) -> list[Tensor]:
    return [given[name].clone() for name in written_by_append(given)]


def _appended(given: Arguments) -> list[Tensor]:
    """`append` on copies, for `torch.func.functionalize`."""
    copies = _copies_for_append(given)
    given.update(zip(written_by_append(given), copies, strict=True))
    foveal.append(**_with_rope(given))
    return copies


def _merge_results(given: Arguments) -> tuple[Tensor, Tensor]:
    out, lse = given["outs"][0], given["lses"][0]
    return out.new_empty(out.shape, dtype=given.get("out_dtype")), lse.new_empty(lse.shape)


def _rms_norm(given: Arguments) -> Any:
    """(out, total). The total is empty without a residual."""
    result = foveal.rms_norm(**given)
    return result if given.get("residual") is not None else (result, result.new_empty(0))


def _rms_norm_results(given: Arguments) -> tuple[Tensor, Tensor]:
    x = given["x"]
    return x.new_empty(x.shape), x.new_empty(0 if given.get("residual") is None else x.shape)


def _mask_blocks_result(given: Arguments) -> Any:
    mask = given["mask"]
    sizes = zip(mask.shape, mask.stride(), strict=True)
    distinct = [size if stride else min(size, 1) for size, stride in sizes]
    return mask.new_empty(blocks_shape(distinct), dtype=torch.int8)


define(_schema("attention", "(Tensor, Tensor)"), _attention, _attention_results)
define(
    "attention_backward(Tensor grad_out, Tensor? grad_lse, Tensor out, Tensor lse, "
    "bool mask_gradient, "
    + _schema("attention", "(Tensor, Tensor, Tensor, Tensor, Tensor)").partition("(")[2],
    _backward,
    _backward_results,
)
define(_schema("matmul", "Tensor"), lambda given: foveal.matmul(**given), _matmul_result)
define(
    _schema("grouped_matmul", "Tensor"),
    lambda given: foveal.grouped_matmul(**given),
    _matmul_result,
)
define(
    f'apply_rope(Tensor x, {_ROPE}, str layout="bshd") -> Tensor',
    lambda given: foveal.apply_rope(**_with_rope(given)),
    lambda given: given["x"].new_empty(given["x"].shape),
)
define(
    "append(Tensor k, Tensor? v, Tensor(a2!) k_cache, Tensor(a3!)? v_cache, Tensor slots, "
    f'Tensor(a5!)? k_scale, Tensor(a6!)? v_scale, {_ROPE}, str layout="bshd", '
    "Tensor(a7!)? q=None) -> ()",
    lambda given: foveal.append(**_with_rope(given)),
    lambda given: None,
)
define(
    "appended(Tensor k, Tensor? v, Tensor k_cache, Tensor? v_cache, Tensor slots, "
    f'Tensor? k_scale, Tensor? v_scale, {_ROPE}, str layout="bshd", Tensor? q=None) -> Tensor[]',
    _appended,
    _copies_for_append,
    any_strides=False,
)
define(
    'merge(Tensor[] outs, Tensor[] lses, str layout="bshd", ScalarType? out_dtype=None) '
    "-> (Tensor, Tensor)",
    lambda given: foveal.merge(**given),
    _merge_results,
)
define(
    "rms_norm(Tensor x, Tensor? weight, float eps, Tensor? residual=None) -> (Tensor, Tensor)",
    _rms_norm,
    _rms_norm_results,
)
define(
    "mask_blocks(Tensor mask) -> Tensor",
    lambda given: _core.prepare_mask(given["mask"], None),
    _mask_blocks_result,
    any_strides=False,
)
