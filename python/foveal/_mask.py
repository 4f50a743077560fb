"""Masks that are prepared once, so that attention skips their hidden blocks."""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from foveal import _core
from foveal._frameworks import Framework, framework_of

BLOCK = 64


def blocks_shape(mask_shape: Sequence[int]) -> tuple[int, ...]:
    return (*mask_shape[:-2], *((size + BLOCK - 1) // BLOCK for size in mask_shape[-2:]))


@dataclass
class _Copy:
    """The mask that some blocks sum up."""

    framework: Framework
    values: Any
    mask: Any  # A view of the values, broadcast as the original was.
    version: int | None = None


# By the id of their blocks, which keep them alive: a graph may read both after an update.
_COPIES: dict[int, _Copy] = {}


class PreparedMask(NamedTuple):
    """A copy of a mask, with a summary of each of its blocks. Pass it to attention as `mask`."""

    mask: Any
    blocks: Any

    def _check(self) -> None:
        copy = _COPIES.get(id(self.blocks))
        if copy and copy.mask is self.mask and copy.framework.version(copy.values) != copy.version:
            raise ValueError("attention: mask has changed since it was prepared; prepare it again")


def _described(shape: Sequence[int], values: Any) -> str:
    return f"{values.dtype} {list(shape)}, stored as {list(values.shape)}"


def prepare_mask(mask: Any, *, blocks: Any = None) -> PreparedMask:
    """Copies a bool or additive mask, and notes which blocks hide all keys or change none.

    Args:
        blocks: Those of an earlier result, which is then updated in place, as a CUDA graph needs.
    """
    framework = framework_of(mask)
    if (
        framework is None
        or not framework.mutable
        or not (blocks is None or framework.makes_arrays(mask))
    ):
        return PreparedMask(mask, _core.prepare_mask(mask, blocks))

    values = framework.distinct(mask)
    shape = getattr(mask, "shape", values.shape)
    copy = _COPIES.get(id(blocks))
    if copy and (new := _described(shape, values)) != (
        old := _described(copy.mask.shape, copy.values)
    ):
        raise ValueError(
            f"prepare_mask: blocks has shape {list(blocks.shape)}, and belongs to a mask of {old}; "
            f"this one is {new}"
        )
    blocks = _core.prepare_mask(mask, blocks)
    if 0 in shape:
        return PreparedMask(mask, blocks)
    if copy is None:
        copy = _COPIES[id(blocks)] = _Copy(framework, *framework.holder(values, shape))
        weakref.finalize(blocks, _COPIES.pop, id(blocks))
    copy.values[...] = values
    copy.version = framework.version(copy.values)
    return PreparedMask(copy.mask, blocks)
