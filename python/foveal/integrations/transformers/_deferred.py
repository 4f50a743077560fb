"""Tensors that carry a short description for foveal, and are built only if others read them.

transformers passes masks and cached keys through each model's own code, which may do anything.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from foveal.integrations.torch._hand_back import warn_of_hand_back

_METADATA: tuple[Any, ...] = (
    Tensor.size,
    Tensor.dim,
    *(getattr(Tensor, name).__get__ for name in ("shape", "ndim", "dtype", "device", "is_cuda")),
)


def _compiler_is_asking() -> bool:
    """torch.compile inspects its inputs' storage and flags before it traces any use of them."""
    return not torch.compiler.is_compiling() and torch._guards.CompileContext.try_get() is not None


def _stays_put(tensor: Tensor, target: object = None, *others: object) -> bool:
    return not others and isinstance(target, torch.device) and target == tensor.device


class Deferred(Tensor):
    foveal_description: Any
    """None once the tensor is built: whoever read it may also have changed it."""
    _build: Callable[[], Tensor]
    _built: Tensor | None
    _work: str

    def built(self) -> Tensor:
        if self._built is None:
            self._built, self.foveal_description = self._build(), None
        return self._built

    def _read(self) -> Tensor:
        if self._built is None:
            warn_of_hand_back(self._work, "the model reads it outside foveal's attention")
        return self.built()

    @classmethod
    def __torch_function__(
        cls,
        func: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if func is Tensor.to and not kwargs and _stays_put(*args):
            return args[0]  # As layers that share another's keys do.
        if func not in _METADATA and not _compiler_is_asking():
            args, kwargs = tree_map_only(Deferred, Deferred._read, (args, kwargs))
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **(kwargs or {}))


def defer(like: Tensor, description: object, build: Callable[[], Tensor], work: str) -> Deferred:
    """Stands for `build()`, which has the shape, dtype and device of `like`."""
    tensor = like.as_subclass(Deferred)
    tensor.foveal_description = description
    tensor._build, tensor._built, tensor._work = build, None, work
    return tensor


def description_of(tensor: Tensor | None) -> Any:
    return getattr(tensor, "foveal_description", None)


def plain(tensor: Tensor) -> Tensor:
    return tensor.built() if isinstance(tensor, Deferred) else tensor
