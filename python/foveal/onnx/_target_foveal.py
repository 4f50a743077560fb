"""Writes a block as foveal's operator, which reads and writes through views. See docs/onnx.md."""

from typing import Any

import onnx_ir as ir

from foveal._core import MAX_HEAD_DIM, MAX_VALUE_DIM

from ._arrays import commit, fold_arrays, summary
from ._block import Block
from ._builder import Builder
from ._chains import ChainFolder, Folded, Operand, is_plain
from ._fact import Fact
from ._graph import DOMAIN, OPERATOR_VERSION, Unproved, is_private, kind, readers, required_input
from ._masks import drop_proved_masks
from ._sinks import fold_logits, sink_as_keys
from ._views import View, copies

_KERNEL_TYPES = (ir.DataType.FLOAT, ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
_CACHE_RANK = 4
_VERSION_WITH_SINKS = 2


def write_block(block: Block, chains: ChainFolder, build: Builder) -> str:
    facts = build.facts
    sinks = fold_logits(block, chains, build)
    if block.sink and not sinks:
        sink_as_keys(block, chains, build)
    else:
        drop_proved_masks(block, facts, lambda block, band: True)

    def fits(name: str, view: View) -> bool:
        # The operator regroups batch axes and queries freely, but a position needs one stride.
        *_, rows, columns = view.axes
        return len(columns) <= 1 and (len(rows) <= 1 or not (block.band or name in ("k", "v")))

    arrays = fold_arrays(block, chains, build, fits, mask_in_own_type=True)
    arrays.sinks = sinks
    _check_type(arrays.dtype)
    for array in arrays.mask, sinks:
        if array and facts.dtype(array.value) != ir.DataType.BOOL:
            _check_type(facts.dtype(array.value))
    for dim, limit in (arrays.q.view.shape[-1], MAX_HEAD_DIM), (block.shape[-1], MAX_VALUE_DIM):
        if isinstance(dim, int) and not 0 < dim <= limit:
            raise Unproved(f"its head size is {dim}, and the kernels take 1 to {limit}")

    extent = chains.symbols.extent
    texts = {f"{name}_view": str(array.view.index_map) for name, array in arrays.named()}
    texts["out_shape"] = str(View.whole(chains.symbols, facts.shape(arrays.out.value)).index_map)
    attributes: dict[str, Any] = {"version": OPERATOR_VERSION, "scale": arrays.scale}
    if sinks:
        attributes["version"] = _VERSION_WITH_SINKS
    if block.softcap:
        attributes["softcap"] = block.softcap
    if band := block.band:
        sides = {"window_left": band.left, "window_right": band.right}
        attributes |= {name: side for name, side in sides.items() if side is not None}
        if band.offset is not None:
            texts["q_offset"] = str(extent(band.offset))

    sources = {"k": arrays.k.value, "v": arrays.v.value}
    joins = {}
    for name, array in ("k", arrays.k), ("v", arrays.v):
        if join := _fold_past(array, chains, build):
            joins[name], new = join
            sources[name] = new.value
            texts[f"new_{name}_view"] = str(new.view.index_map)
            attributes[f"past_{name}_axis"] = facts.operands(joins[name]).axis()
            array.links = [*new.links, *array.links]
    texts, sizes = chains.symbols.renumber(texts)
    inputs = [
        arrays.q.value,
        *sources.values(),
        build.sizes(sizes) if sizes else None,
        arrays.mask.value if arrays.mask else None,
        block.kv_lens,
        *(joins[name].inputs[0] if name in joins else None for name in "kv"),
        sinks.value if sinks else None,
    ]
    while inputs[-1] is None:
        inputs.pop()
    node = build.node("Attention", inputs, attributes | texts, 1 + len(joins), DOMAIN)
    build.annotate(node.outputs[0], Fact(arrays.dtype, facts.shape(arrays.out.value)))
    build.detach_shapes(concat.outputs[0] for concat in joins.values())
    for concat, present in zip(joins.values(), node.outputs[1:], strict=True):
        build.annotate(present, facts[concat.outputs[0]])
        build.replace(concat.outputs[0], present)
    commit(block, arrays, node.outputs[0], build)

    notes = [f"past {' and '.join(joins)}"] if joins else []
    if any(mode.repeats for axis in arrays.k.view.axes[:-2] for mode in axis):
        notes.append("shared key heads")
    return summary(block, arrays, notes)


def write_rotary_embedding(node: ir.Node, build: Builder) -> str:
    """The operator has the standard one's inputs and attributes."""
    _check_type(build.facts.dtype(required_input(node, 0)))
    attributes = {**node.attributes, "version": OPERATOR_VERSION}
    result = build.node("RotaryEmbedding", node.inputs, attributes, domain=DOMAIN).outputs[0]
    build.annotate(result, build.facts[node.outputs[0]])
    build.replace(node.outputs[0], result)
    return "runs on foveal's kernel"


def _check_type(dtype: ir.DataType) -> None:
    if dtype not in _KERNEL_TYPES:
        raise Unproved(f"the kernels do not take {dtype.name}")


def _fold_past(array: Folded, chains: ChainFolder, build: Builder) -> tuple[ir.Node, Folded] | None:
    """The Concat of a past and new keys, if the operator saves a copy by doing it itself."""
    present, facts = array.value, build.facts
    concat = present.producer()
    if concat is None or kind(concat) != "Concat" or concat.graph is not build.graph:
        return None
    if len(concat.inputs) != 2 or len(facts.shape(present)) != _CACHE_RANK:
        return None
    # The operator will make the present, so none of its inputs may depend on it.
    inside = [node for node in readers(present) if not _only_leaves_the_graph(node)]
    if len(inside) > 1 or not all(is_private(link.after) for link in array.links):
        return None
    if facts.operands(concat).axis() not in (1, 2):
        return None
    new = chains.source(
        Operand(required_input(concat, 1)),
        is_plain,
        lambda view: all(len(axis) <= 1 for axis in view.axes),
    )
    return (concat, new) if copies(step for link in new.links for step in link.steps) else None


def _only_leaves_the_graph(node: ir.Node) -> bool:
    return kind(node) == "Identity" and not node.outputs[0].uses()
