"""Writes foveal's nodes into a model."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import openvino as ov
import openvino.opset13 as ops
from openvino.op.util import Variable, VariableInfo
from openvino.utils.node_factory import NodeFactory

from ._extension import library_path
from ._graph import Graph, integers, kind, sizes
from ._match import Block
from ._states import State
from ._steps import joined, pick, shape_after, step_name

_VERSION = 1
MARKER = "foveal.marker"

# A word of the attribute `signature`, and the input that it stands for.
_Word = tuple[str, ov.Output | None]


@functools.cache
def _factory() -> NodeFactory:
    factory = NodeFactory()
    factory.add_extension(library_path())
    return factory


def _create(name: str, words: list[_Word], **attributes: Any) -> ov.Node:
    attributes.update(version=_VERSION, signature=" ".join(word for word, _ in words))
    return _factory().create(name, [value for _, value in words if value is not None], attributes)


def _operands(role: str, steps: list[ov.Node]) -> Iterator[_Word]:
    """Constants go in the signature, since the plug-in spends time on each input in each run."""
    for step in steps:
        word, numbers = f"{role}:{step_name(step)}", integers(step.input_value(1))
        if numbers is None:
            yield word, step.input_value(1)
        else:
            yield f"{word}={','.join(map(str, numbers))}", None


def _marker() -> ov.Output:
    """An attention over constants, which compiling folds away.

    The CPU plug-in treats a model as a language model only if it has states and such a node. It
    then picks other threads, and much faster products for a few rows.
    """
    zero = ops.constant(np.zeros((1, 1, 1), np.float32))
    return ops.scaled_dot_product_attention(zero, zero, zero, name=MARKER).output(0)


def _empty_state(name: str, axes: int) -> tuple[Variable, ov.Output]:
    """It starts from a constant: the plug-in would hold it to the shape of a computed start."""
    info = VariableInfo()
    info.variable_id, info.data_type = name, ov.Type.i32
    info.data_shape = ov.PartialShape([-1] * axes)
    variable = Variable(info)
    return variable, ops.read_value(ops.constant(np.zeros([0] * axes, np.int32)), variable).output(
        0
    )


def _shape_of(value: ov.Output) -> ov.Output:
    return ops.shape_of(value).output(0)


class Rewriter:
    def __init__(self, model: ov.Model) -> None:
        self.graph = Graph(model)
        self._model = model
        self._mask_blocks: dict[ov.Output, ov.Output] = {}
        self._changed = False

    def replace(self, block: Block) -> None:
        chains = dict(block.inputs)
        attributes: dict[str, int] = {}
        inputs: list[_Word] = []
        if block.states:
            keys, values = block.states
            chains.update(new_k=keys.added, new_v=values.added)
            name = keys.read.get_attributes()["variable_id"]
            variables, (cache, table) = zip(
                _empty_state(f"foveal.cache.{name}", 1),
                _empty_state(f"foveal.table.{name}", 2),
                strict=True,
            )
            inputs += [("cache", cache), ("table", table)]
            if keys.beam_idx is not None:
                inputs.append(("beam_idx", keys.beam_idx))
            attributes.update(batch_axis=keys.batch_axis, length_axis=keys.length_axis)
        for role, chain in chains.items():
            if not (block.states and role in ("k", "v")):
                inputs.append((role, chain.source))
            inputs += _operands(role, chain.steps)
        inputs += _operands("out", block.out)
        if "mask" in chains and _is_worth_preparing(chains["mask"].source):
            inputs.append(("blocks", self._blocks_of(chains["mask"].source)))

        if not self._changed and self._model.get_variables():
            inputs.append(("marker", _marker()))

        last = block.out[-1] if block.out else block.node
        fused = _create("FovealAttention", inputs, causal=block.causal, **attributes)
        # What the graph knew of the result's shape, and the node cannot find out.
        known, found = sizes(last.output(0)), sizes(fused.output(0))
        stated = [size if own < 0 else -1 for size, own in zip(known, found, strict=False)]
        fused.set_attribute("result_sizes", stated)
        fused.validate_and_infer_types()
        fused.set_friendly_name(last.get_friendly_name())
        last.output(0).replace(fused.output(0))
        self._changed = True

        shapes = {}
        for role, chain in chains.items():
            if not (block.states and role in ("k", "v")):
                shapes[role] = self._bypass(chain.steps, _shape_of(chain.source))
        if block.states:
            for role, state in zip("kv", block.states, strict=True):
                shape = self._remove_state(state, _shape_of(table), shapes[f"new_{role}"])
                self._bypass(chains[role].steps, shape)
            self._model.add_variables(list(variables))
            for past, variable, present in zip(
                (cache, table), variables, fused.outputs()[1:], strict=True
            ):
                # It cannot be made from one of several outputs.
                assign = ops.assign(past.get_node(), variable)
                assign.input(0).replace_source_output(present)
                self._model.add_sinks([assign])

    def finish(self) -> None:
        if self._changed:
            self._model.validate_nodes_and_infer_types()

    def _blocks_of(self, mask: ov.Output) -> ov.Output:
        if mask not in self._mask_blocks:
            self._mask_blocks[mask] = _create("FovealMaskBlocks", [("mask", mask)]).output(0)
        return self._mask_blocks[mask]

    def _give_shape(self, node: ov.Node, shape: ov.Output) -> None:
        """A ShapeOf would keep the folded node running."""
        for reader in self.graph.readers(node):
            if kind(reader) == "ShapeOf":
                stand_in = ops.convert(shape, reader.get_element_type())
                reader.output(0).replace(stand_in.output(0))

    def _bypass(self, steps: list[ov.Node], shape: ov.Output) -> ov.Output:
        """Takes the shape before the steps, and returns that after them."""
        for step in steps:
            shape = shape_after(step, shape)
            self._give_shape(step, shape)
        return shape

    def _remove_state(self, state: State, table: ov.Output, added: ov.Output) -> ov.Output:
        """Takes the shapes of the table and the new tokens, and returns that of the Concat."""

        def shape_with(rows: ov.Output, length: ov.Output) -> ov.Output:
            parts: list[Any] = [[size] for size in sizes(state.read.output(0))]
            parts[state.batch_axis], parts[state.length_axis] = rows, length
            return joined(*parts)

        length = pick(table, [1])
        is_empty = ops.equal(length, np.int64(0))
        rows = ops.select(is_empty, _rows_at_start(state), pick(table, [0])).output(0)
        self._give_shape(state.read, shape_with(rows, length))
        if state.gather is not None:
            rows = _shape_of(state.beam_idx)
            self._give_shape(state.gather, shape_with(rows, length))
        shape = shape_with(rows, ops.add(length, pick(added, [state.length_axis])).output(0))
        self._give_shape(state.concat, shape)
        self._model.remove_sink(state.assign)
        name = state.read.get_attributes()["variable_id"]
        self._model.remove_variable(self._model.get_variable_by_id(name))
        return shape


def _rows_at_start(state: State) -> ov.Output:
    if state.read.get_input_size():
        return pick(_shape_of(state.read.input_value(0)), [state.batch_axis])
    return joined([max(sizes(state.read.output(0))[state.batch_axis], 0)])


def _is_worth_preparing(mask: ov.Output) -> bool:
    """Whether it may have many queries, and all heads share it."""
    *_, heads, queries, _ = 1, 1, 1, *sizes(mask)
    return heads == 1 and queries != 1
