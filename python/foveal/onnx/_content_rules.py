"""The elements of small results: the arithmetic with which exporters compute shapes and scales."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from ._fact import MAX_CONTENTS, Array, Fact, Operands, as_contents
from ._graph import Unproved
from ._shape_rules import cuts, shape_window, transpose_order
from ._sizes import Dim, Size, never_negative, product, quotient

# What each elementwise operator does to constants.
NUMERIC: dict[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "Add": np.add,
    "And": np.logical_and,
    "Equal": np.equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Max": lambda *arrays: np.max(np.broadcast_arrays(*arrays), axis=0),
    "Min": lambda *arrays: np.min(np.broadcast_arrays(*arrays), axis=0),
    "Mul": np.multiply,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Pow": np.power,
    "Reciprocal": np.reciprocal,
    "Sqrt": np.sqrt,
    "Sub": np.subtract,
    "Where": np.where,
    **dict.fromkeys(("Cast", "CastLike", "Identity"), lambda array, *_: array),
}


def with_contents(x: Operands, result: Fact) -> Fact:
    shape = tuple(dim for dim in result.shape or () if isinstance(dim, int))
    if shape != result.shape or result.dtype is None or np.prod(shape, dtype=float) > MAX_CONTENTS:
        return result
    try:
        with np.errstate(all="ignore"):
            contents = _compute(x, result.dtype, shape)
    except Unproved:
        return result
    return Fact(result.dtype, shape, None if contents is None else contents.reshape(shape))


def _compute(x: Operands, dtype: ir.DataType, shape: tuple[int, ...]) -> Array | None:
    operator = x.node.op_type
    if operator in _MOVES:
        contents = np.asarray(_MOVES[operator](x, shape))
        return contents if contents.dtype == object else as_contents(contents, dtype)
    facts = [x[index] for index in range(1 if operator == "CastLike" else len(x.facts))]
    numbers = [fact.numbers() for fact in facts]
    compute = NUMERIC.get(operator)
    if operator == "Div" and dtype.is_floating_point():
        compute = np.divide
    elif operator == "Mod":
        compute = np.fmod if x.attribute("fmod") else np.mod
    if compute and all(array is not None for array in numbers):
        return as_contents(np.asarray(compute(*numbers)).astype(dtype.numpy()), dtype)
    arrays = [_contents(fact) for fact in facts]
    if operator not in _SYMBOLIC or dtype.is_floating_point() or arrays[0].dtype != object:
        return None
    if dtype == ir.DataType.BOOL and operator in ("Cast", "CastLike"):
        return None
    rule = _SYMBOLIC[operator]
    known = np.frompyfunc(lambda *given: None if None in given else rule(*given), len(arrays), 1)
    return as_contents(np.asarray(known(*arrays), object), dtype)


def _contents(fact: Fact) -> Array:
    if fact.contents is not None:
        return fact.contents
    shape = [dim for dim in fact.dims if isinstance(dim, int)]
    if len(shape) != fact.rank or np.prod(shape, dtype=float) > MAX_CONTENTS:
        raise Unproved("the contents are unknown")
    if fact.dtype not in (ir.DataType.INT64, ir.DataType.INT32, ir.DataType.BOOL):
        raise Unproved("the contents are unknown")
    return np.full(shape, None, object)


def _equal(a: Dim, b: Dim) -> bool | None:
    if a == b:
        return True
    return False if never_negative(a - b - 1) or never_negative(b - a - 1) else None


def _divide(a: Dim, b: Dim) -> Dim | None:
    if isinstance(a, Size) or isinstance(b, Size) or b == 0:
        return quotient(a, b)
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def _ordered(first: Dim, second: Dim, pick: int) -> Dim | None:
    for low, high in (first, second), (second, first):
        if never_negative(high - low):
            return (low, high)[pick]
    return None


_SYMBOLIC: dict[str, Callable[..., Any]] = {
    "Abs": lambda a: a if never_negative(a) else -a if never_negative(-a) else None,
    "Add": lambda a, b: a + b,
    "Div": _divide,
    "Equal": _equal,
    "Max": lambda a, *rest: _ordered(a, rest[0], 1) if len(rest) == 1 else None,
    "Min": lambda a, *rest: _ordered(a, rest[0], 0) if len(rest) == 1 else None,
    "Mul": lambda a, b: a * b,
    "Neg": lambda a: -a,
    "Sub": lambda a, b: a - b,
    "Where": lambda condition, a, b: a if condition else b,
    **dict.fromkeys(("Cast", "CastLike", "Identity"), lambda a: a),
}


def _gather(x: Operands, shape: tuple[int, ...]) -> Array:
    return _contents(x[0]).take(x.integers(1) or [], x.axis())


def _slice(x: Operands, shape: tuple[int, ...]) -> Array:
    contents = _contents(x[0])
    for cut in cuts(x):
        indices = cut.indices(contents.shape[cut.axis])
        if indices is None:
            raise Unproved("the bounds are unknown")
        contents = contents.take(np.array(indices, np.int64), cut.axis)
    return contents


def fill_of(x: Operands) -> Array:
    """The element of a ConstantOfShape."""
    fill = x.attribute("value")
    return np.zeros((), np.float32) if fill is None else np.array(fill.numpy()).reshape(())


_MOVES: dict[str, Callable[[Operands, tuple[int, ...]], Array]] = {
    **dict.fromkeys(("Flatten", "Reshape", "Squeeze", "Unsqueeze"), lambda x, _: _contents(x[0])),
    "Concat": lambda x, _: np.concatenate([_contents(f) for f in x.facts if f], x.axis()),
    "ConstantOfShape": lambda x, shape: np.broadcast_to(fill_of(x), shape),
    "Expand": lambda x, shape: np.broadcast_to(_contents(x[0]), shape),
    "Gather": _gather,
    "Shape": lambda x, _: np.array(shape_window(x), object),
    "Size": lambda x, _: np.array(product(x[0].dims), object),
    "Slice": _slice,
    "Transpose": lambda x, _: _contents(x[0]).transpose(transpose_order(x)),
}
