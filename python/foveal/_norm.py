"""RMSNorm."""

from typing import Any, TypeVar, overload

from foveal import _core

_Array = TypeVar("_Array")


@overload
def rms_norm(
    x: _Array, weight: Any = None, *, eps: float = ..., residual: None = None, out: Any = None
) -> _Array: ...
@overload
def rms_norm(
    x: _Array,
    weight: Any = None,
    *,
    eps: float = ...,
    residual: _Array,
    out: Any = None,
    total: Any = None,
) -> tuple[_Array, _Array]: ...
def rms_norm(
    x: Any,
    weight: Any = None,
    *,
    eps: float = 1e-6,
    residual: Any = None,
    out: Any = None,
    total: Any = None,
) -> Any:
    """`x * weight / sqrt(mean(x * x) + eps)`, over the last axis.

    Args:
        residual: Added to `x` first. The result is then `(out, total)`, where `total` is that sum.
        out, total: Where to write. Each may be `x` or `residual` itself.
    """
    return _core.rms_norm(x, weight, eps, residual, out, total)
