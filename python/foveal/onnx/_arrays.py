"""Folds a block's chains into views, and settles its types: what both targets start from."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from ._block import Block
from ._builder import Builder
from ._chains import ChainFolder, Folded, Link, Operand, is_plain, shape_of
from ._graph import Unproved
from ._masks import combine_masks
from ._sizes import padded
from ._views import Reshape, View

_COPIES = ("Transpose", "Expand")


@dataclass
class Arrays:
    """Views of the block's rank. Q, K and V have `dtype`, and nothing is left to scale."""

    q: Folded
    k: Folded
    v: Folded
    out: Folded
    mask: Folded | None
    dtype: ir.DataType
    scale: float
    sinks: Folded | None = None

    def named(self) -> Iterator[tuple[str, Folded]]:
        yield from (("q", self.q), ("k", self.k), ("v", self.v))
        if self.mask:
            yield "mask", self.mask
        if self.sinks:
            yield "sinks", self.sinks
        yield "out", self.out


def fold_arrays(
    block: Block,
    chains: ChainFolder,
    build: Builder,
    fits: Callable[[str, View], bool],
    mask_in_own_type: bool,
) -> Arrays:
    facts = build.facts

    def fold(name: str, operand: Operand, follows: Callable[[Link], bool]) -> Folded:
        shape = shape_of(operand, facts)
        if len(shape) < len(block.shape):
            operand = operand.then(Reshape(padded(shape, len(block.shape))))
        return chains.source(operand, follows, lambda view: fits(name, view))

    q = fold("q", block.q, lambda link: True)
    k = fold("k", block.k, lambda link: True)
    v = fold("v", block.v, lambda link: link.factor == 1)
    out = chains.destination(block.shape, block.result, lambda view: fits("out", view))
    scale = block.scale * q.factor * k.factor
    limits = np.finfo(np.float32)
    if not all(limits.tiny <= x <= limits.max for x in (scale, block.softcap or 1.0)):
        raise Unproved("its scale or softcap is out of float32's range")

    dtype = _convert_sources((q, k, v), facts.dtype(out.value), build)
    mask = None
    if combined := combine_masks(block, build, None if mask_in_own_type else dtype):
        mask = fold("mask", Operand(combined.value), is_plain)
        mask.value = combined.convert(mask.value)
    return Arrays(q, k, v, out, mask, dtype, scale)


def _convert_sources(
    sources: tuple[Folded, ...], result: ir.DataType, build: Builder
) -> ir.DataType:
    """Moves the chains' casts to their sources, and brings all to one type."""
    dtype_of = build.facts.dtype
    for source in sources:
        for link in source.links:
            # Sums are wide anyway, so a cast that loses nothing is of no use.
            widens = dtype_of(link.after).itemsize > dtype_of(source.value).itemsize
            if link.casts and not widens:
                source.value = build.cast(source.value, dtype_of(link.after))
    types = {result, *(dtype_of(source.value) for source in sources)}
    widest = ir.DataType.DOUBLE if ir.DataType.DOUBLE in types else ir.DataType.FLOAT
    dtype = result if len(types) == 1 else widest
    for source in sources:
        source.value = build.cast(source.value, dtype)
    return dtype


def commit(block: Block, arrays: Arrays, result: ir.Value, build: Builder) -> None:
    """Puts `result` in the place of the block and of what was folded into it."""
    bypassed = [link.after for _, array in arrays.named() for link in array.links]
    build.detach_shapes([*block.inner, block.result.value, *bypassed])
    old = arrays.out.value
    build.replace(old, build.cast(result, build.facts.dtype(old)))


def summary(block: Block, arrays: Arrays, notes: list[str]) -> str:
    parts = [f"scale {arrays.scale:.6g}"]
    if block.softcap:
        parts.append(f"softcap {block.softcap:.6g}")
    if block.band:
        parts.append("causal" if (block.band.left, block.band.right) == (None, 0) else "window")
    if arrays.mask:
        parts.append("mask")
    if block.sink:
        parts.append("sinks" if arrays.sinks else "sinks as extra keys")
    folded = Counter(link.node.op_type for _, array in arrays.named() for link in array.links)
    text = ", ".join(parts + notes)
    if folded:
        text += "; folded " + ", ".join(f"{n} {operator}" for operator, n in sorted(folded.items()))
    for name, array in arrays.named():
        if any(link.node.op_type in _COPIES for link in array.left):
            text += f"; a copy of {name} stays, since the operator cannot read its layout"
    return text


def copies_folded(arrays: Arrays) -> int:
    tensors = (arrays.q, arrays.k, arrays.v, arrays.out)
    return sum(link.node.op_type in _COPIES for array in tensors for link in array.links)
