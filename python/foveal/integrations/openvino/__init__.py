"""Puts foveal in the place of OpenVINO's ScaledDotProductAttention, for the CPU plug-in."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

try:
    import openvino as ov
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "foveal.integrations.openvino needs OpenVINO: pip install 'foveal[openvino]'",
        name=error.name,
    ) from error

from ._extension import library_path
from ._graph import Unsupported, kind
from ._match import match
from ._rewrite import MARKER, Rewriter

__all__ = ["Outcome", "fuse", "library_path"]


class Outcome(NamedTuple):
    """What became of one attention node: what was folded into it, or why it was left."""

    node: str
    fused: bool
    note: str

    def __str__(self) -> str:
        return f"{'fused' if self.fused else 'left'} {self.node}: {self.note}"


def fuse(model: ov.Model, *, keep_states: bool = False) -> list[Outcome]:
    """Rewrites `model` in place, and returns an outcome for each ScaledDotProductAttention.

    The states that hold a layer's keys and values are replaced by two in foveal's own layout. With
    `keep_states` they stay as they are, and each step copies them.
    """
    if not isinstance(model, ov.Model | ov._pyopenvino.Model):
        raise TypeError(f"model must be an openvino.Model, but is {type(model).__name__}")
    if not isinstance(keep_states, bool):
        raise TypeError(f"keep_states must be True or False, but is {keep_states!r}")
    return list(_fuse(model, keep_states))


def _fuse(model: ov.Model, keep_states: bool) -> Iterator[Outcome]:
    nodes = model.get_ordered_ops()
    rewriter = Rewriter(model)
    for node in nodes:
        for body in _bodies_of(node):
            yield from _fuse(body, keep_states)
        name = node.get_friendly_name()
        if kind(node) != "ScaledDotProductAttention" or name == MARKER:
            continue
        try:
            block = match(node, rewriter.graph, keep_states)
        except Unsupported as reason:
            yield Outcome(name, False, str(reason))
        else:
            rewriter.replace(block)
            yield Outcome(name, True, block.describe())
    rewriter.finish()


def _bodies_of(node: ov.Node) -> list[ov.Model]:
    if kind(node) == "If":
        return [node.get_then_body(), node.get_else_body()]
    return [node.get_function()] if kind(node) in ("Loop", "TensorIterator") else []
