"""Decides whether foveal's node can stand for an attention, and for how much around it."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

import openvino as ov

from foveal._core import MAX_HEAD_DIM, MAX_VALUE_DIM

from ._graph import Graph, Unsupported, kind, rank, sizes
from ._states import State, is_stateful, match_states
from ._steps import Chain, chain_to, steps_from

_FLOATS = (ov.Type.f32, ov.Type.f16, ov.Type.bf16)
_INPUTS = ("q", "k", "v", "mask", "scale", "sinks")


@dataclass
class Block:
    node: ov.Node
    causal: bool
    inputs: dict[str, Chain]
    out: list[ov.Node]
    states: tuple[State, ...] = ()
    why_states_stay: str = ""

    def describe(self) -> str:
        chains = [*self.inputs.values(), *(state.added for state in self.states)]
        nodes = [*(step for chain in chains for step in chain.steps), *self.out]
        nodes += [x for state in self.states for x in (state.gather, state.concat) if x is not None]
        counts = sorted(Counter(map(kind, nodes)).items())
        parts = ["folded " + (", ".join(f"{count} {name}" for name, count in counts) or "nothing")]
        if self.states:
            parts.append("its cache grows in place")
        if self.why_states_stay:
            parts.append(f"each step copies its cache, because {self.why_states_stay}")
        return "; ".join(parts)


def match(node: ov.Node, graph: Graph, keep_states: bool) -> Block:
    causal = bool(node.get_attributes()["causal"])
    values = dict(zip(_INPUTS, node.input_values(), strict=False))
    if "mask" in values and (causal or _is_zero(values["mask"])):
        del values["mask"]  # OpenVINO ignores the mask of a causal node.
    _check_types_and_sizes(values)
    chains = {name: chain_to(value) for name, value in values.items()}
    if "sinks" in chains and not _is_one_for_each_head(chains["sinks"]):
        raise Unsupported("its sinks may differ from query to query")

    inputs = {name: chain.from_first_copy() for name, chain in chains.items()}
    if "scale" in inputs:
        inputs["scale"] = Chain(values["scale"], [])
    block = Block(node, causal, inputs, steps_from(node, graph))
    if not any(is_stateful(chains[name].source) for name in "kv"):
        return block
    if causal:
        raise Unsupported(
            "it is causal over a state, which OpenVINO's specification aligns with the first key "
            "and its CPU plug-in with the last"
        )
    try:
        if keep_states:
            raise Unsupported("keep_states is set")
        block.states = match_states(chains["k"], chains["v"], graph)
        inputs.update(k=chains["k"], v=chains["v"])
    except Unsupported as reason:
        block.why_states_stay = str(reason)
    return block


def _is_zero(mask: ov.Output) -> bool:
    """Converters pass a scalar 0 to reach the inputs after the mask."""
    if kind(mask) == "Convert":
        return bool(mask.get_element_type().is_real()) and _is_zero(mask.get_node().input_value(0))
    is_number = kind(mask) == "Constant" and rank(mask) == 0 and mask.get_element_type().is_real()
    return bool(is_number and not mask.get_node().get_data().any())


def _check_types_and_sizes(values: dict[str, ov.Output]) -> None:
    for name, value in values.items():
        dtype = value.get_element_type()
        if dtype not in _FLOATS and (name, dtype) != ("mask", ov.Type.boolean):
            raise Unsupported(f"its {name} is {dtype.to_string()}, not f32, f16 or bf16")
        if rank(value) is None:
            raise Unsupported(f"the rank of its {name} is dynamic")
    q, k, v = (values[name].get_partial_shape() for name in "qkv")
    for shapes, limit in ((q, k), MAX_HEAD_DIM), ((v,), MAX_VALUE_DIM):
        bounds = [shape[len(shape) - 1].get_max_length() for shape in shapes]
        if not any(0 < bound <= limit for bound in bounds):
            size = "dynamic" if max(bounds) < 0 else max(bounds)
            raise Unsupported(f"its head size is {size}, and the kernels take 1 to {limit}")


def _is_one_for_each_head(sinks: Chain) -> bool:
    value = sinks.steps[-1].output(0) if sinks.steps else sinks.source
    if sinks.steps and kind(value) == "Broadcast" and sizes(value)[-1] == 1:
        value = value.get_node().input_value(0)
    return all(size == 1 for size in sizes(value)[-2:])
