"""Writes a block as the standard Attention operator, with as few copies around it as it allows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from ._arrays import Arrays, commit, copies_folded, fold_arrays, summary
from ._block import Band, Block
from ._builder import Builder
from ._chains import ChainFolder
from ._fact import Fact
from ._graph import Unproved
from ._masks import above_the_minimum, drop_proved_masks
from ._sinks import sink_as_keys
from ._sizes import Dim, Shape, may_be_one, padded, product, quotient
from ._views import SWAP_HEADS, Expand, Reshape, Step, View, copies, undone

SIGNATURE = "Fused by foveal."


@dataclass(frozen=True)
class _Form:
    """One way to hand the arrays to the operator."""

    steps: dict[str, list[Step]]  # From each source to its input; for "out", to the output.
    heads: Dim
    kv_heads: Dim
    packed: bool  # [batch, length, heads * dim] rather than [batch, heads, length, dim]

    def copies(self, *names: str) -> int:
        return sum(copies(self.steps[name]) for name in names or self.steps)


def write_block(block: Block, chains: ChainFolder, build: Builder) -> str:
    facts = build.facts
    if block.sink:
        sink_as_keys(block, chains, build)
    elif not block.standard:
        drop_proved_masks(block, facts, _runtimes_agree)
    arrays = fold_arrays(
        block, chains, build, lambda _, view: view.steps() is not None, mask_in_own_type=False
    )
    if arrays.dtype == ir.DataType.DOUBLE and block.guarded:
        raise Unproved("in float64, ONNX Runtime's Attention gives NaN for a row with no key")
    form = min(_forms(block, arrays), key=_Form.copies, default=None)
    if form is None:
        raise Unproved("its batch axes are not known to agree, so they cannot be joined")
    if block.standard and not _improves(block, arrays, form):
        raise Unproved("it is an Attention node with nothing to fold")

    inputs = []
    for name, array in arrays.named():
        if name == "mask" and not (block.standard or block.sink):
            array.value = above_the_minimum(array.value, build)
        if name != "out":
            inputs.append(build.apply(array.value, form.steps[name]))
            # ONNX's inference for Attention takes a width that it does not know for 0.
            if not inputs[-1].is_graph_input() and not inputs[-1].is_graph_output():
                build.annotate(inputs[-1], facts[inputs[-1]])
    attributes: dict[str, Any] = {"scale": arrays.scale}
    if block.softcap:
        attributes["softcap"] = block.softcap
    if block.band:
        attributes["is_causal"] = 1
    if form.packed:
        attributes |= {"q_num_heads": form.heads, "kv_num_heads": form.kv_heads}
    if arrays.dtype.itemsize < 4:
        attributes["softmax_precision"] = int(ir.DataType.FLOAT)
    node = build.node("Attention", inputs, attributes)
    node.doc_string, result = SIGNATURE, node.outputs[0]
    *_, last = form.steps["out"]
    assert isinstance(last, Reshape)
    build.annotate(result, Fact(arrays.dtype, last.shape))
    backwards = undone(facts.shape(arrays.out.value), form.steps["out"])
    commit(block, arrays, build.apply(result, backwards), build)

    notes = ["shared key heads"] if form.heads != form.kv_heads else []
    text = summary(block, arrays, notes)
    kept = [name for name in form.steps if form.copies(name)]
    return text + (f"; Attention needs a copy of {', '.join(kept)}" if kept else "")


def _runtimes_agree(block: Block, band: Band) -> bool:
    """They differ on where the diagonal lies if the lengths do, and on how a mask joins it."""
    return band.offset == 0 and block.shape[-2] == block.keys and len(block.masks) == 1


def _improves(block: Block, arrays: Arrays, form: _Form) -> bool:
    if form.copies("q", "k", "v", "out") < copies_folded(arrays):
        return True
    if arrays.mask is None:
        return False
    given = arrays.mask.links[-1].after if arrays.mask.links else None
    return given is None and arrays.mask.view.shape[-2] == 1 != block.shape[-2]


def _forms(block: Block, arrays: Arrays) -> Iterator[_Form]:
    outer = block.shape[:-2]
    views = {name: array.view for name, array in arrays.named()}
    choices: list[Dim] = [outer[1] if len(outer) == 2 else 1]
    for view in () if block.standard else views.values():
        sizes = [mode.size for axis in view.axes[:-2] for mode in axis]
        choices += (product(sizes[start:]) for start in range(len(sizes)))
    for heads in dict.fromkeys(choices):
        batch = quotient(product(outer), heads)
        if batch is None:
            continue
        regrouped = {name: _regrouped(view, outer, batch, heads) for name, view in views.items()}
        found = {name: view for name, view in regrouped.items() if view}
        if len(found) == len(views):
            yield from _forms_with_heads(found, block)


def _regrouped(view: View, outer: Shape, batch: Dim, heads: Dim) -> View | None:
    """As [batch, heads, rows, columns]. An axis that may or may not be 1 keeps its own size."""
    own, matrix = view.shape[:-2], view.shape[-2:]
    wide = tuple(full if dim == 1 else dim for dim, full in zip(own, outer, strict=True))
    if (*outer, 1, 1)[:2] == (batch, heads):
        return view.after(Expand(wide + matrix), Reshape((*wide, 1, 1)[:2] + matrix))
    return view.after(Expand(outer + matrix), Reshape((batch, heads, *matrix)))


def _forms_with_heads(views: dict[str, View], block: Block) -> Iterator[_Form]:
    batch, heads, queries, _ = views["out"].shape
    k, v = views["k"].unrepeated(1), views["v"].unrepeated(1)
    kv_heads = heads
    if k.shape[1] == v.shape[1] and views["k"].shape[1] == views["v"].shape[1] == heads:
        views, kv_heads = views | {"k": k, "v": v}, k.shape[1]
    wanted: dict[str, Shape] = {
        "q": (batch, heads, queries),
        "k": (batch, kv_heads, block.keys),
        "v": (batch, kv_heads, block.keys),
        "out": (batch, heads, queries),
    }
    mask_steps = (
        {"mask": _mask_steps(views["mask"], queries, block.keys)} if "mask" in views else {}
    )
    if block.standard:  # It broadcasts nothing, so sizes of different names are equal.
        wanted = {name: views[name].shape[:3] for name in wanted}
    for packed in False, True:
        if packed and not (isinstance(heads, int) and isinstance(kv_heads, int)):
            continue
        steps = {
            name: _input_steps(name, views[name], rows, packed) for name, rows in wanted.items()
        }
        found = {name: listed for name, listed in (steps | mask_steps).items() if listed}
        if len(found) == len(views):
            yield _Form(found, heads, kv_heads, packed)


def _input_steps(name: str, view: View, wanted: Shape, packed: bool) -> list[Step] | None:
    *own, dim = view.shape
    target = (*wanted, dim)
    differs = [a != b and may_be_one(a) for a, b in zip(own, wanted, strict=True)]
    # V's keys are summed over, so that only their name can differ.
    broadcasts = any(differs[:2] if name == "v" else differs)
    if packed:
        rows = (own[0], own[2], own[1] * dim)
        flat = None if broadcasts or own[1] != wanted[1] else view.after(SWAP_HEADS, Reshape(rows))
        return flat.steps() if flat else None
    steps = view.steps()
    return steps and steps + [Expand(target)] * broadcasts


def _mask_steps(view: View, queries: Dim, keys: Dim) -> list[Step] | None:
    """The operator broadcasts a mask over the batch and the heads, but not over queries or keys."""
    for axis in 0, 1:
        if view.unrepeated(axis).shape[axis] == 1:
            view = view.unrepeated(axis)
    steps = view.steps()
    if steps and view.shape[2:] != (queries, keys):
        steps.append(Expand(padded((queries, keys), 4)))
    return steps
