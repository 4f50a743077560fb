"""Masks that are prepared once, so that attention skips their hidden blocks."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from foveal import _core

_BLOCK = 64


def blocks_shape(mask_shape: Sequence[int]) -> tuple[int, ...]:
    return (*mask_shape[:-2], *((size + _BLOCK - 1) // _BLOCK for size in mask_shape[-2:]))


class PreparedMask(NamedTuple):
    """A mask with a summary of each of its blocks. Pass it to attention as `mask`."""

    mask: Any
    blocks: Any


def prepare_mask(mask: Any, *, blocks: Any = None) -> PreparedMask:
    """Reads a bool or additive mask once, and notes which blocks hide all keys or change none.

    The mask is not copied. After changing it, prepare it again; giving the earlier `blocks` updates
    them in place, as a CUDA graph needs.
    """
    return PreparedMask(mask, _core.prepare_mask(mask, blocks))
