"""The values that a traced function is called with, and the nodes that they record."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from foveal import _core
from foveal._tracer.spellings import SPELLINGS, kind_of

BOOLEAN, INTEGER, REAL = range(3)
_DTYPES = ("bool", "int64", "float32")
_MOST_AXES = 4


class Graph:
    def __init__(self, like: Any) -> None:
        self.like = like
        self.names: list[str] = []
        self.integers: list[int] = []
        self.reals: list[float] = []
        self.arrays: list[Any] = []
        self.refusal: str | None = None

    def refuse(self, what: str) -> NoReturn:
        """NumPy and torch replace some errors with their own, so the reason is kept here."""
        self.refusal = what
        raise TypeError(what)

    def add(
        self,
        name: str,
        kind: int,
        operands: tuple[Value, ...] = (),
        integer: int = 0,
        real: float = 0.0,
    ) -> Value:
        if len(self.names) == _core.MAX_FUNCTION_NODES:
            self.refuse(f"has more than {_core.MAX_FUNCTION_NODES} operations and constants")
        self.names.append(name)
        self.integers += [one.place for one in operands]
        self.integers += [0] * (_MOST_AXES - len(operands)) + [integer]
        self.reals.append(real)
        return Value(self, len(self.names) - 1, kind)

    def value(self, x: Any) -> Value:
        """Also of a number, or of an array with one element."""
        if isinstance(x, Value):
            if x.graph is not self:
                self.refuse("uses a value that it kept from an earlier call")
            return x
        if isinstance(x, bool):
            return self.add("boolean", BOOLEAN, integer=int(x))
        if isinstance(x, int):
            if not -(2**63) <= x < 2**63:
                self.refuse(f"uses the integer {x}; expected one that fits 64 bits")
            return self.add("integer", INTEGER, integer=x)
        if isinstance(x, float):
            return self.add("real", REAL, real=x)
        if isinstance(x, np.generic) and not isinstance(x.item(), np.generic):
            return self.value(x.item())
        if isinstance(x, Indexed) and x.indices:
            self.refuse(f"gives {len(x.indices)} indices to an array of {x.array.ndim} axes")
        if not hasattr(x, "shape"):
            self.refuse(f"uses or returns a {type(x).__name__}; expected a number or a boolean")
        array = x.array if isinstance(x, Indexed) else x
        if any(size != 1 for size in array.shape):
            self.refuse(f"computes with a whole array of shape {list(array.shape)}; index it first")
        if getattr(array, "is_cpu", False) and not getattr(self.like, "is_cpu", True):
            return self.value(array.item())  # As torch takes a scalar from the host.
        return self.load(array, (0,) * array.ndim)

    def apply(self, name: str, *operands: Any) -> Value:
        values = tuple([self.value(one) for one in operands])
        widest = max([one.kind for one in (values[1:] if name == "where" else values)])
        kind = _core.FUNCTION_RESULTS[name][widest]
        if kind < 0:
            self.refuse(f"uses {name} on a real; expected integers or booleans")
        return self.add(name, kind, values)

    def load(self, array: Any, indices: tuple[Any, ...]) -> Value:
        if len(indices) > min(array.ndim, _MOST_AXES):
            self.refuse(
                f"gives {len(indices)} indices to an array of {array.ndim} axes; expected one for "
                f"each axis, and at most {_MOST_AXES}"
            )
        for index, size in zip(indices, array.shape, strict=True):
            if isinstance(index, int) and not -size <= index < size:
                self.refuse(f"takes element {index} of an axis of size {size}")
        values = tuple([self.value(one) for one in indices])
        if any(one.kind != INTEGER for one in values):
            self.refuse("indexes an array by a real or a boolean; expected integers")
        kind = kind_of(array.dtype)
        places = [place for place, known in enumerate(self.arrays) if known is array]
        if not places:
            places = [len(self.arrays)]
            self.arrays.append(array)
        return self.add("load", kind, values, places[0])

    def call(self, title: str, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        """One of torch's or NumPy's functions or methods."""
        if name not in SPELLINGS:
            self.refuse(f"uses {title}, which foveal cannot trace")
        self.refusal = f"passes {title} arguments that foveal cannot trace"
        result = SPELLINGS[name](self, *args, **kwargs)
        self.refusal = None
        return result


def graph_among(values: Any) -> Graph | None:
    for one in values:
        if isinstance(one, Value):
            return one.graph
        if isinstance(one, tuple | list) and (graph := graph_among(one)) is not None:
            return graph
    return None


class Indexed:
    """A captured array, and the indices that it has been given so far."""

    def __init__(self, array: Any, indices: tuple[Any, ...] = ()) -> None:
        self.array = array
        self.indices = indices

    def __getitem__(self, key: Any) -> Any:
        indices = self.indices + (key if isinstance(key, tuple) else (key,))
        graph = graph_among(indices)
        if graph is None:
            return Indexed(self.array[key])
        if any(one is None or one is Ellipsis or isinstance(one, slice) for one in indices):
            graph.refuse("slices an array while it indexes it; expected an integer for each axis")
        if len(indices) < self.array.ndim:
            return Indexed(self.array, indices)
        return graph.load(self.array, indices)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.array.shape[len(self.indices) :])


def _operator(name: str) -> Callable[..., Any]:
    return lambda self, *others: self.graph.apply(name, self, *others)


def _operators(name: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Also the reflected one."""
    return _operator(name), lambda self, other: self.graph.apply(name, other, self)


def _refusal(what: str) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: self.graph.refuse(what)


class Value:
    """A score, an index, or something computed from them."""

    shape = ()
    ndim = 0

    def __init__(self, graph: Graph, place: int, kind: int) -> None:
        self.graph = graph
        self.place = place
        self.kind = kind

    __add__, __radd__ = _operators("add")
    __sub__, __rsub__ = _operators("subtract")
    __mul__, __rmul__ = _operators("multiply")
    __truediv__, __rtruediv__ = _operators("divide")
    __floordiv__, __rfloordiv__ = _operators("floor_divide")
    __mod__, __rmod__ = _operators("remainder")
    __pow__, __rpow__ = _operators("power")
    __and__, __rand__ = _operators("bitwise_and")
    __or__, __ror__ = _operators("bitwise_or")
    __xor__, __rxor__ = _operators("bitwise_xor")
    __lshift__, __rlshift__ = _operators("left_shift")
    __rshift__, __rrshift__ = _operators("right_shift")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")
    __neg__, __abs__, __invert__ = _operator("negative"), _operator("abs"), _operator("bitwise_not")
    __hash__ = object.__hash__

    __bool__ = _refusal(
        "uses if, and, or, not, in, min or max on a value that differs from score to score; "
        "use where, &, |, ~, minimum or maximum"
    )
    __float__ = __int__ = _refusal(
        "turns a value that differs from score to score into a Python number, as int, float and "
        "the math module do; use torch's or NumPy's functions"
    )
    __index__ = __array__ = _refusal(
        "indexes a list, or an array that foveal cannot see, or puts a traced value in an array; "
        "index only arrays that are made outside the function"
    )

    def __pos__(self) -> Value:
        return self

    def __divmod__(self, other: Any) -> tuple[Value, Value]:
        return self // other, self % other

    @property
    def dtype(self) -> Any:
        torch = sys.modules.get("torch")
        if torch is not None and isinstance(self.graph.like, torch.Tensor):
            return (torch.bool, torch.int64, torch.float32)[self.kind]
        return np.dtype(_DTYPES[self.kind])

    @property
    def device(self) -> Any:
        return getattr(self.graph.like, "device", "cpu")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in SPELLINGS:
            self.graph.refuse(f"uses .{name}, which foveal cannot trace")
        # x.where(condition, y) has its arguments in another order than where(condition, x, y).
        spelling = "where_method" if name == "where" else name
        return lambda *args, **kwargs: self.graph.call(f".{name}", spelling, (self, *args), kwargs)

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        name = function.__name__
        if name == "__getitem__":
            return Indexed(args[0])[args[1]]
        graph = graph_among([*args, *kwargs.values()])
        assert graph is not None
        is_method = name == "where" and function is not sys.modules["torch"].where
        return graph.call(f"torch.{name}", "where_method" if is_method else name, args, kwargs)

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        return self.graph.call(f"numpy.{name}", name, args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return self.graph.call(f"numpy.{function.__name__}", function.__name__, args, kwargs)
