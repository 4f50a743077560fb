"""Turns a block's masks into at most one causal rule and one array."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from ._block import Added, Band, Block, Chosen, Floor
from ._builder import Builder
from ._graph import Unproved, kind, required_input
from ._inference import Facts
from ._patterns import pattern_of
from ._sizes import never_negative

# Both limits take scores to lie within +-1e8. A key this far down then has a weight of exactly 0:
_HIDES = -1e9
# ... and adding a score to this changes no bit of it, so that to add it is to replace by it.
_ABSORBS = -1e30
_HALF_MINIMUM = -65504.0


@dataclass(frozen=True)
class Mask:
    """The mask is `convert(value)`. That is elementwise, so it can be done before any broadcast."""

    value: ir.Value
    convert: Callable[[ir.Value], ir.Value]


def drop_proved_masks(block: Block, facts: Facts, accepts: Callable[[Block, Band], bool]) -> None:
    """Removes masks that change nothing, and makes a causal one the block's band."""
    queries = block.shape[-2]
    causal = []
    for mask in list(block.masks):
        pattern = pattern_of(mask.value, queries, block.keys, facts)
        if pattern is None or _effect(mask, pattern.inside) != 0:
            continue
        if pattern.ramp is None:
            if not mask.floors or mask is block.masks[0]:
                block.masks.remove(mask)
        else:
            causal.append((mask, pattern.ramp.offset, _effect(mask, pattern.outside)))
    for mask, offset, fill in causal:
        others = [other for other in block.masks if other is not mask]
        if fill == -math.inf and not any(each.floors for each in block.masks):
            exact = not any(isinstance(o, Chosen) and o.fill != -math.inf for o in others)
        else:  # A row with no key at all would attend to the hidden ones.
            exact = fill <= _HIDES and not others and not block.kv_lens and never_negative(offset)
        if never_negative(offset):
            band = Band(right=0, offset=offset)
        elif offset == block.keys - queries and not block.kv_lens:
            band = Band(right=0, offset=None)
        else:
            continue
        if exact and block.band is None and accepts(block, band):
            block.masks, block.band = others, band


def _effect(mask: Added | Chosen, element: float) -> float:
    if isinstance(mask, Added):
        return float(element) * mask.factor
    return 0 if bool(element) == mask.keeps else mask.fill or math.nan


def combine_masks(block: Block, build: Builder, dtype: ir.DataType | None) -> Mask | None:
    """A boolean mask, or an additive one: of `dtype`, if the operator can take no other."""
    masks = [replace(mask, value=build.apply(mask.value, mask.steps)) for mask in block.masks]
    masks = [_as_choice(mask, build.facts) for mask in masks]
    if not masks:
        return None
    first = masks[0]
    if (
        len(masks) == 1
        and isinstance(first, Chosen)
        and first.fill == -math.inf
        and not first.floors
    ):
        return Mask(first.value, lambda value: value if first.keeps else build.op("Not", value))

    own = {m.dtype if isinstance(m, Chosen) else build.facts.dtype(m.value) for m in masks}
    replaces = any(isinstance(mask, Chosen) and mask.fill != -math.inf for mask in masks)
    # An operator that adds in float16 absorbs a score in that type's minimum, as the model does.
    replaces |= dtype is None and any(mask.floors for mask in masks)
    needed = ir.DataType.FLOAT
    if len(own) == 1 and not (replaces and ir.DataType.FLOAT16 in own):
        (needed,) = own
    if ir.DataType.DOUBLE in own:
        needed = ir.DataType.DOUBLE
    if dtype not in (None, needed) and (dtype is None or dtype.itemsize <= needed.itemsize):
        raise Unproved(f"its mask needs {needed.name}, and Attention would take it as {dtype}")
    masks = [_with_absorbing_fill(mask, alone=len(masks) == 1) for mask in masks]
    total_type = dtype or needed

    def add(total: ir.Value | None, mask: Added | Chosen, value: ir.Value) -> ir.Value:
        total = join(total, mask, value)
        for floor in mask.floors:
            total = _raised(total, floor, mask is masks[-1], build)
        return total

    def join(total: ir.Value | None, mask: Added | Chosen, value: ir.Value) -> ir.Value:
        if isinstance(mask, Chosen):
            sides = (total or build.constant(0, total_type), build.constant(mask.fill, total_type))
            return build.op("Where", value, *(sides if mask.keeps else sides[::-1]))
        value = build.cast(value, total_type)
        if mask.factor != 1:
            value = build.op("Mul", value, build.constant(mask.factor, total_type))
        return value if total is None else build.op("Add", total, value)

    if len(masks) == 1:
        return Mask(masks[0].value, lambda value: add(None, masks[0], value))
    total = add(None, masks[0], masks[0].value)
    for mask in masks[1:]:
        total = add(total, mask, mask.value)
    return Mask(total, lambda value: value)


def above_the_minimum(mask: ir.Value, build: Builder) -> ir.Value:
    """ONNX Runtime takes the type's minimum for -inf, and zeroes a row that holds only that.

    The model gave such a row the mean of V, and does again with the next number up.
    """
    dtype = build.facts.dtype(mask)
    if dtype == ir.DataType.BOOL:
        return mask
    infinity = np.array([-np.inf], dtype.numpy())
    bits = infinity.view(f"u{infinity.itemsize}")
    lowest, next_up = ((bits - step).view(infinity.dtype)[0] for step in (1, 2))
    is_lowest = build.op("Equal", mask, build.constant(lowest, dtype))
    return build.op("Where", is_lowest, build.constant(next_up, dtype), mask)


def _raised(total: ir.Value, floor: Floor, last: bool, build: Builder) -> ir.Value:
    """Does to the masks' sum what the floor does to the masked scores."""
    dtype = build.facts.dtype(total)
    fill = floor.fill
    if dtype != ir.DataType.FLOAT16 and fill > _ABSORBS:
        if not last:
            raise Unproved(f"a mask follows a clamp at {fill:g}, which no added mask does exactly")
        fill = _ABSORBS
    above = build.op("Greater", total, build.constant(floor.threshold, dtype))
    return build.op("Where", above, total, build.constant(fill, dtype))


def _as_choice(mask: Added | Chosen, facts: Facts) -> Added | Chosen:
    """Adding Where(keep, 0, -inf) is choosing by `keep`, which is a quarter of the bytes."""
    node = mask.value.producer()
    if isinstance(mask, Added) and mask.factor > 0 and node and kind(node) == "Where":
        sides = [facts.scalar(required_input(node, index)) for index in (1, 2)]
        if set(sides) == {0, -math.inf}:
            dtype = facts.dtype(mask.value)
            return Chosen(required_input(node, 0), sides[0] == 0, -math.inf, dtype, (), mask.floors)
    return mask


def _with_absorbing_fill(mask: Added | Chosen, alone: bool) -> Added | Chosen:
    if isinstance(mask, Added) or mask.fill <= _ABSORBS:
        return mask
    half_minimum = mask.dtype == ir.DataType.FLOAT16 and mask.fill <= _HALF_MINIMUM
    if alone and (mask.fill <= _HIDES or half_minimum):
        return replace(mask, fill=_ABSORBS)
    raise Unproved(f"a Where replaces scores by {mask.fill:g}, which no added mask does exactly")
