"""torch's and NumPy's functions and methods, by name, in terms of foveal's operations.

Each takes the graph, and then the arguments that the framework's own function does.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from foveal import _core
from foveal._frameworks import dtype_name

if TYPE_CHECKING:
    from foveal._tracer.values import Graph

Spelling = Callable[..., Any]

_CASTS = ("to_boolean", "to_integer", "to_real")
_OTHER_NAMES = {
    "add": "__add__ __radd__",
    "subtract": "sub __sub__",
    "multiply": "mul __mul__ __rmul__",
    "divide": "true_divide __truediv__",
    "floor_divide": "__floordiv__",
    "remainder": "mod __mod__",
    "power": "pow __pow__",
    "bitwise_and": "__and__ __rand__",
    "bitwise_or": "__or__ __ror__",
    "bitwise_xor": "__xor__ __rxor__",
    "bitwise_not": "invert",
    "left_shift": "bitwise_left_shift __lshift__",
    "right_shift": "bitwise_right_shift __rshift__",
    "less": "lt __lt__",
    "less_equal": "le __le__",
    "greater": "gt __gt__",
    "greater_equal": "ge __ge__",
    "equal": "eq __eq__",
    "not_equal": "ne __ne__",
    "minimum": "min",
    "maximum": "max",
    "negative": "neg",
    "abs": "absolute",
    "round": "rint",
    "trunc": "fix",
    "atan": "arctan",
    "to_boolean": "bool",
    "to_integer": "int long",
    "to_real": "float double half bfloat16",
}
_UNARY = (
    "to_boolean to_integer to_real bitwise_not negative abs floor ceil trunc round sqrt exp exp2 "
    "expm1 log log2 log1p tanh sin cos atan erf"
)


def kind_of(dtype: Any) -> int:
    """0 for booleans, 1 for integers and 2 for reals."""
    name = dtype_name(dtype)
    return 0 if name.startswith("bool") else 1 if "int" in name else 2


def _plain(name: str) -> Spelling:
    if name in _UNARY.split():
        return lambda g, input: g.apply(name, input)
    return lambda g, input, other: g.apply(name, input, other)


def _logical(name: str) -> Spelling:
    return lambda g, a, b: g.apply(name, g.apply("to_boolean", a), g.apply("to_boolean", b))


def _cast(g: Graph, x: Any, dtype: Any) -> Any:
    name = dtype_name(dtype)
    if name not in ("int", "int32", "int64") and not name.startswith(("bool", "float", "bfloat")):
        g.refuse(f"converts to {name}; expected bool, int32, int64 or a real type")
    if name.startswith(("float8", "float4")):
        g.refuse(f"converts to {name}; expected a real type of 16 bits or more")
    return g.apply(_CASTS[kind_of(dtype)], x)


def _to(g: Graph, x: Any, *targets: Any, dtype: Any = None, device: Any = None) -> Any:
    """A traced value is on the call's device already."""
    for target in targets:
        if not isinstance(target, str) and type(target).__name__ != "device":
            dtype = getattr(target, "dtype", target)
    return x if dtype is None else _cast(g, x, dtype)


def _filled(g: Graph, like: Any, fill_value: Any, dtype: Any = None, device: Any = None) -> Any:
    return _cast(g, fill_value, like.dtype if dtype is None else dtype)


def _new(g: Graph, like: Any, size: Any, fill_value: Any, **options: Any) -> Any:
    if tuple(size):
        g.refuse(f"makes an array of shape {list(size)}; expected a single value")
    return _filled(g, like, fill_value, **options)


def _div(g: Graph, input: Any, other: Any, *, rounding_mode: str | None = None) -> Any:
    names = {None: "divide", "floor": "floor_divide", "trunc": "trunc_divide"}
    return g.apply(names[rounding_mode], input, other)


def _clamp(g: Graph, input: Any, min: Any = None, max: Any = None) -> Any:
    raised = input if min is None else g.apply("maximum", input, min)
    return raised if max is None else g.apply("minimum", raised, max)


def _sign(g: Graph, x: Any) -> Any:
    return g.apply(_CASTS[max(x.kind, 1)], (x > 0) - (x < 0))


def _sigmoid(g: Graph, x: Any) -> Any:
    # An infinite exponential would make the derivative NaN.
    return 1 / (1 + g.apply("exp", g.apply("minimum", -x, 87.0)))


def _softplus(g: Graph, x: Any, beta: float = 1.0, threshold: float = 20.0) -> Any:
    return g.apply("where", x * beta > threshold, x, (x * beta).exp().log1p() / beta)


def _real(g: Graph, x: Any) -> Any:
    return g.apply("to_real", x)


SPELLINGS: dict[str, Spelling] = {
    spelling: _plain(name)
    for name in _core.FUNCTION_RESULTS
    for spelling in (name, *_OTHER_NAMES.get(name, "").split())
} | {
    "where": lambda g, condition, input, other: g.apply("where", condition, input, other),
    "where_method": lambda g, x, condition, other: g.apply("where", condition, x, other),
    "masked_fill": lambda g, input, mask, value: g.apply("where", mask, value, input),
    "logical_and": _logical("bitwise_and"),
    "logical_or": _logical("bitwise_or"),
    "logical_xor": _logical("bitwise_xor"),
    "logical_not": lambda g, x: g.apply("equal", x, 0),
    "div": _div,
    "divmod": lambda g, a, b: divmod(g.value(a), b),
    "clamp": _clamp,
    "clip": lambda g, x, a_min=None, a_max=None, min=None, max=None: _clamp(
        g, _clamp(g, x, a_min, a_max), min, max
    ),
    "clamp_min": lambda g, input, min: _clamp(g, input, min),
    "clamp_max": lambda g, input, max: _clamp(g, input, None, max),
    "sign": _sign,
    "square": lambda g, x: x * x,
    "reciprocal": lambda g, x: 1 / x,
    "rsqrt": lambda g, x: 1 / x.sqrt(),
    "hypot": lambda g, a, b: (_real(g, a) ** 2 + _real(g, b) ** 2).sqrt(),
    "log10": lambda g, x: x.log() / math.log(10),
    "isnan": lambda g, x: x != x,
    "isinf": lambda g, x: abs(x) == np.inf,
    "isfinite": lambda g, x: abs(x) < np.inf,
    "relu": lambda g, x, inplace=False: g.apply("where", x <= 0, 0, x),
    "sigmoid": _sigmoid,
    "silu": lambda g, x, inplace=False: x * _sigmoid(g, x),
    "softplus": _softplus,
    "log_sigmoid": lambda g, x: -_softplus(g, -x),
    "to": _to,
    "type": _cast,
    "astype": _cast,
    "type_as": lambda g, x, other: _cast(g, x, other.dtype),
    "full_like": _filled,
    "zeros_like": lambda g, x, **options: _filled(g, x, 0, **options),
    "ones_like": lambda g, x, **options: _filled(g, x, 1, **options),
    "new_tensor": _filled,
    "new_full": _new,
    "new_zeros": lambda g, x, size, **options: _new(g, x, size, 0, **options),
    "new_ones": lambda g, x, size, **options: _new(g, x, size, 1, **options),
}
