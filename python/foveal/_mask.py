"""Masks that are prepared once, so that attention skips their hidden blocks."""

from typing import Any, NamedTuple

from foveal import _core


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
