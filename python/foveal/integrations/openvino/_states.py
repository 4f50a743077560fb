"""Finds a layer's KV cache: ReadValue, perhaps a Gather by beam_idx, Concat and Assign."""

from __future__ import annotations

from typing import NamedTuple

import openvino as ov

from ._graph import Graph, Unsupported, integers, kind, rank, sizes
from ._steps import Chain, chain_to


class State(NamedTuple):
    """Of keys, or of values."""

    read: ov.Node
    gather: ov.Node | None
    concat: ov.Node
    assign: ov.Node
    added: Chain
    batch_axis: int
    length_axis: int

    @property
    def beam_idx(self) -> ov.Output | None:
        return None if self.gather is None else self.gather.input_value(1)


def is_stateful(value: ov.Output) -> bool:
    """Whether the value comes from a state with something joined to it, by no projection."""
    waiting, seen = [(value, False)], set()
    while waiting:
        value, is_joined = place = waiting.pop()
        if place in seen or not value.get_element_type().is_real() or kind(value) == "MatMul":
            continue
        if kind(value) == "ReadValue" and is_joined:
            return True
        seen.add(place)
        is_joined = is_joined or kind(value) == "Concat"
        waiting += [(earlier, is_joined) for earlier in value.get_node().input_values()]
    return False


def match_states(k: Chain, v: Chain, graph: Graph) -> tuple[State, State]:
    keys, values = _match_state(k, graph), _match_state(v, graph)
    layouts = [
        (x.beam_idx, x.batch_axis, x.length_axis, sizes(x.concat.output(0))[:3])
        for x in (keys, values)
    ]
    if (keys.gather is None) != (values.gather is None) or layouts[0] != layouts[1]:
        raise Unsupported("its keys and values differ in their layouts or their beams")
    return keys, values


def _match_state(chain: Chain, graph: Graph) -> State:
    concat = chain.source.get_node()
    if kind(concat) != "Concat":
        raise Unsupported(f"a {kind(concat)} lies between it and the attention")
    if concat.get_input_size() != 2 or rank(chain.source) != 4:
        raise Unsupported("it is not a past and new tokens, of 4 axes")
    length_axis, batch_axis = concat.get_attributes()["axis"] % 4, 0
    read, gather = concat.input_value(0).get_node(), None
    if kind(read) == "Gather":
        gather, read = read, read.input_value(0).get_node()
        axis, beam_idx = integers(gather.input_value(2)), gather.input_value(1)
        is_index = beam_idx.get_element_type() in (ov.Type.i32, ov.Type.i64) and rank(beam_idx) == 1
        if not axis or not is_index or gather.get_attributes().get("batch_dims"):
            raise Unsupported("its Gather does not pick rows")
        batch_axis = axis[0] % 4
    elif length_axis == 0:
        batch_axis = 1
    if kind(read) != "ReadValue" or rank(read.output(0)) != 4:
        raise Unsupported("it is changed before new tokens join it")
    shape = sizes(read.output(0))
    fixed = {0, 1, 2, 3} - {batch_axis, length_axis}
    if len(fixed) != 2 or 3 not in fixed or any(shape[axis] < 1 for axis in fixed):
        raise Unsupported("its heads and channels are not static, with the channels last")
    start = read.input_value(0) if read.get_input_size() else read.output(0)
    start_length = sizes(start)[length_axis] if rank(start) == 4 else None
    if start_length != (0 if read.get_input_size() else -1):
        raise Unsupported("it may not start empty")

    assigns = [node for node in graph.uses_of_state(read) if kind(node) == "Assign"]
    if len(graph.uses_of_state(read)) != 2 or [x.input_value(0) for x in assigns] != [chain.source]:
        raise Unsupported("what is stored is not the past and the new tokens")
    path = [node for node in (read, gather, concat, *chain.steps) if node is not None]
    if any(len(graph.data_readers(node)) != (2 if node is concat else 1) for node in path):
        raise Unsupported("other nodes read it too")
    added = chain_to(concat.input_value(1)).from_first_copy()
    if rank(added.source) is None:
        raise Unsupported("the rank of its new tokens is dynamic")
    return State(read, gather, concat, assigns[0], added, batch_axis, length_axis)
