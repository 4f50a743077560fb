"""Notices activation checkpointing that began inside `route_sdpa`.

The checkpointed function runs again in the backward pass, where no mode is on. Both runs must save
the same tensors and drop the same weights, so the first has to be torch's too.
"""

import sys
import threading
from types import FrameType

import torch

_MODULE = "torch.utils.checkpoint"


def _marks() -> tuple[int, object]:
    """How many of this thread's frames are checkpoint's, and its hook for saved tensors, if any."""
    frames = 0
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        frames += frame.f_globals.get("__name__") == _MODULE
        frame = frame.f_back
    hooks = torch._C._autograd._top_saved_tensors_default_hooks(False)
    return frames, hooks[0] if hooks and getattr(hooks[0], "__module__", "") == _MODULE else None


class _Routes(threading.local):
    def __init__(self) -> None:
        self._entered: list[tuple[int, object]] = []

    def enter(self) -> None:
        self._entered.append(_marks())

    def leave(self) -> None:
        self._entered.pop()

    def began_checkpoint(self) -> bool:
        """Whether one is under way that was not when this thread last entered a route."""
        frames, hook = _marks()
        before, its_hook = self._entered[-1] if self._entered else (0, None)
        return frames > before or hook not in (None, its_hook)


ROUTES = _Routes()
