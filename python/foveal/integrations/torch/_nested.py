"""Lets torch's layers take nested tensors under a function mode.

Only their fused path can, and any mode turns that off. A mode cannot see a layer's call, so their
`forward` is wrapped for as long as some thread is in one of ours.
"""

import functools
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from foveal.integrations.torch._hand_back import warn_of_hand_back


@functools.cache  # A compiled model would be compiled again for each new wrapper.
def _wrapped(forward: Callable[..., Any], mode: type) -> Callable[..., Any]:
    @functools.wraps(forward)
    def wrapper(layer: nn.Module, *args: Any, **kwargs: Any) -> Any:
        nested = any(isinstance(x, Tensor) and x.is_nested for x in (*args, *kwargs.values()))
        if nested and any(
            isinstance(one, mode)
            for one in torch.overrides._get_current_function_mode_stack()  # type: ignore[no-untyped-call]
        ):
            warn_of_hand_back(f"torch runs {type(layer).__name__}", "its input is nested")
            with torch._C.DisableTorchFunction():
                return forward(layer, *args, **kwargs)
        return forward(layer, *args, **kwargs)

    return wrapper


class _Layers:
    def __init__(self, *kinds: Any) -> None:
        self._kinds = kinds
        self._lock = threading.Lock()
        self._users = 0
        self._originals: list[Any] = []

    def enter(self, mode: type) -> None:
        with self._lock:
            self._users += 1
            if self._users == 1:
                self._originals = [kind.forward for kind in self._kinds]
                for kind in self._kinds:
                    kind.forward = _wrapped(kind.forward, mode)

    def leave(self) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                for kind, forward in zip(self._kinds, self._originals, strict=True):
                    kind.forward = forward


NESTED_LAYERS = _Layers(nn.MultiheadAttention, nn.TransformerEncoderLayer)
