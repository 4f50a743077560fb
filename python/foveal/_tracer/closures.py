"""Copies a function, with the arrays that it can reach swapped for ones that a traced index can
index. The original and all that it reaches are left as they are."""

import copy
import functools
import types
from typing import Any

import numpy as np

from foveal._tracer.values import Indexed, Value

# Their own functions and objects hold none of the caller's arrays.
LIBRARIES = ("foveal", "numpy", "torch", "cupy", "jax", "math", "builtins")
_MOST_ITEMS = 256


class _Visible(np.ndarray[Any, Any]):
    """Otherwise an ordinary array, so the function may still compute with it."""

    def __getitem__(self, key: Any) -> Any:
        if any(isinstance(one, Value) for one in (key if isinstance(key, tuple) else (key,))):
            return Indexed(self)[key]
        return super().__getitem__(key)


def _names_in(code: types.CodeType) -> set[str]:
    inner = [_names_in(one) for one in code.co_consts if isinstance(one, types.CodeType)]
    return set(code.co_names).union(*inner)


def _is_library(module: str) -> bool:
    return module.partition(".")[0] in LIBRARIES


class _Swapper:
    """Each method gives back its argument if that reaches no array."""

    def __init__(self) -> None:
        self._done: dict[int, tuple[Any, Any]] = {}
        self._names: set[str] = set()  # Attributes that no function names are not followed.
        self._passed_over: set[str] = set()

    def swap_all(self, function: Any) -> Any:
        """A function that is met late may name an attribute of an object that was met early."""
        while True:
            self._done.clear()
            self._passed_over.clear()
            swapped = self.swap(function)
            if self._passed_over.isdisjoint(self._names):
                return swapped

    def swap(self, value: Any) -> Any:
        if value is None or isinstance(value, int | float | str):
            return value
        if id(value) not in self._done:
            self._done[id(value)] = value, value  # In case it reaches itself.
            self._done[id(value)] = value, self._swap_new(value)
        return self._done[id(value)][1]

    def _changes(self, items: Any) -> dict[Any, Any]:
        return {name: new for name, old in items if (new := self.swap(old)) is not old}

    def _swap_new(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return value.view(_Visible)
        if hasattr(type(value), "__torch_function__") or isinstance(value, type):
            return value
        if hasattr(type(value), "__dlpack__") or hasattr(type(value), "aval"):
            return Indexed(value) if value.ndim > 0 else value
        if isinstance(value, types.FunctionType):
            return self._function(value)
        if isinstance(value, types.MethodType):
            parts = self.swap(value.__func__), self.swap(value.__self__)
            same = parts[0] is value.__func__ and parts[1] is value.__self__
            return value if same else types.MethodType(*parts)
        if isinstance(value, functools.partial):
            old = (value.func, value.args, value.keywords)
            new = self.swap(old)
            return value if new is old else functools.partial(new[0], *new[1], **new[2])
        if isinstance(value, tuple | list | dict):
            return self._container(value) if len(value) <= _MOST_ITEMS else value
        return self._object(value)

    def _container(self, value: Any) -> Any:
        if isinstance(value, dict):
            changes = self._changes(value.items())
            return value | changes if changes else value
        changes = self._changes(enumerate(value))
        if not changes:
            return value
        items = [changes.get(place, one) for place, one in enumerate(value)]
        return value._make(items) if hasattr(value, "_make") else type(value)(items)

    def _function(self, old: types.FunctionType) -> Any:
        names = _names_in(old.__code__)
        self._names |= names
        own = () if _is_library(old.__module__ or "") else names & old.__globals__.keys()
        found = self._changes((name, old.__globals__[name]) for name in own)
        cells = old.__closure__ or ()
        swapped = self._changes(
            (place, cell.cell_contents) for place, cell in enumerate(cells) if _holds(cell)
        )
        defaults = old.__defaults__, old.__kwdefaults__
        new_defaults = self.swap(defaults)
        if not found and not swapped and new_defaults is defaults:
            return old
        closure = tuple(
            types.CellType(swapped[place]) if place in swapped else cell
            for place, cell in enumerate(cells)
        )
        scope = old.__globals__ | found if found else old.__globals__
        new = types.FunctionType(old.__code__, scope, old.__name__, new_defaults[0], closure)
        new.__kwdefaults__ = new_defaults[1]
        return new

    def _object(self, value: Any) -> Any:
        is_module = isinstance(value, types.ModuleType)
        if _is_library(value.__name__ if is_module else type(value).__module__):
            return value
        for kind in type(value).__mro__:
            for name, member in vars(kind).items():
                code = getattr(getattr(member, "fget", member), "__code__", None)
                if code is not None and (name == "__call__" or name in self._names):
                    self._names |= _names_in(code)
        own = getattr(value, "__dict__", {})
        self._passed_over |= own.keys() - self._names
        changes = self._changes((name, own[name]) for name in self._names & own.keys())
        if not changes:
            return value
        twin = types.ModuleType(value.__name__) if is_module else copy.copy(value)
        vars(twin).update(own | changes)
        return twin


def _holds(cell: types.CellType) -> bool:
    try:
        cell.cell_contents  # noqa: B018
    except ValueError:
        return False
    return True


def with_visible_arrays(function: Any) -> Any:
    return _Swapper().swap_all(function)
