"""Turns a score_mod or mask_mod into nodes, by calling it with values that record their uses.

A function is traced at every call, since nothing else could notice that a variable which it reads
has changed. All that succeeds here is plain Python, so that `torch.compile` can follow it.
"""

import linecache
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple

from foveal._tracer.closures import LIBRARIES, with_visible_arrays
from foveal._tracer.values import INTEGER, REAL, Graph

_INDICES = ("batch", "head", "query", "key")


class Traced(NamedTuple):
    """A function's nodes, in the types that torch's operators can take."""

    operations: str  # Their names, with spaces between.
    integers: list[int]  # For each node, its four operands and its integer.
    reals: list[float]
    arrays: list[Any]


def _record(name: str, function: Callable[..., Any], graph: Graph) -> Traced:
    inputs = [graph.add("score", REAL)] if name == "score_mod" else []
    inputs += [graph.add(index, INTEGER) for index in _INDICES]
    result = graph.value(function(*inputs))
    # The last node is the result, so this drops what came after it.
    count = result.place + 1
    return Traced(
        " ".join(graph.names[:count]),
        graph.integers[: 5 * count],
        graph.reals[:count],
        graph.arrays,
    )


def _users_line(error: Exception, function: Any) -> str:
    places = [
        (frame.f_code.co_filename, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").partition(".")[0] not in LIBRARIES
    ]
    if not places and (code := getattr(function, "__code__", None)):
        places = [(code.co_filename, code.co_firstlineno)]
    if not places:
        return ""
    file, line = places[-1]
    return f"\n  at {file}, line {line}: {linecache.getline(file, line).strip()}".removesuffix(": ")


def trace(name: str, function: Any, like: Any) -> Traced:
    """`name` is score_mod or mask_mod, and `like` is the call's q."""
    if isinstance(function, Traced):
        return function
    if not callable(function):
        kind = type(function).__name__
        raise TypeError(f"attention: {name} is of type {kind}; expected a function")
    graph = Graph(like)
    try:
        return _record(name, function, graph)
    except Exception as first:
        error = first
    # Only torch asks an index what to do. Other arrays have to be swapped for ones that do.
    if (visible := with_visible_arrays(function)) is not function:
        graph = Graph(like)
        try:
            return _record(name, visible, graph)
        except Exception as second:
            error = second
    if graph.refusal is None:
        expected = ", ".join(("score",) * (name == "score_mod") + _INDICES)
        error.add_note(f"attention called {name}({expected}) to trace it")
        raise error
    raise TypeError(f"attention: {name} {graph.refusal}{_users_line(error, function)}") from None
