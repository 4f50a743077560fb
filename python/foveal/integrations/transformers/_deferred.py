"""Tensors that carry a short description for foveal, and are built only if others read them.

transformers passes masks and cached keys through each model's own code, which may do anything.
"""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only
from transformers.utils.import_utils import is_tracing

from foveal.integrations.torch._hand_back import is_recorded, warn_of_hand_back

_METADATA: tuple[Any, ...] = (
    Tensor.size,
    Tensor.dim,
    Tensor.numel,
    Tensor.is_floating_point,
    torch.is_floating_point,
    *(
        getattr(Tensor, name).__get__
        for name in ("shape", "ndim", "dtype", "device", "is_cuda", "requires_grad")
    ),
)


def _compiler_is_asking() -> bool:
    """torch.compile inspects its inputs' storage and flags before it traces any use of them."""
    if torch.compiler.is_dynamo_compiling():
        return False
    return torch._guards.CompileContext.try_get() is not None


class Deferred(Tensor):
    foveal_description: Any
    """None once the model has read the tensor, since it may also have changed it."""
    _like: Tensor
    _build: Callable[[], Tensor]
    _built: Tensor | None
    _work: str

    @classmethod
    def of(cls, like: Tensor, description: object, build: Callable[[], Tensor], work: str) -> Self:
        """Stands for `build()`, which has the shape, dtype and device of `like`."""
        tensor = like.as_subclass(cls)
        tensor.foveal_description = description
        tensor._like, tensor._build, tensor._built, tensor._work = like, build, None, work
        return tensor

    def built(self) -> Tensor:
        if self._built is None:
            self._built = self._build()
        return self._built

    def _read(self) -> Tensor:
        if self.foveal_description is not None:
            warn_of_hand_back(self._work, "the model reads it outside foveal's attention")
            self.foveal_description = None
        return self.built()

    def _unread(self, func: Callable[..., Any], *args: Any, **kwargs: Any) -> Self | None:
        """The result of `func`, if it can be told without building."""
        if func is Tensor.to:
            probe = self._like.new_empty(0)
            return self if probe.to(*args, **kwargs) is probe else None
        return None

    @classmethod
    def __torch_function__(
        cls,
        func: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func not in _METADATA and not _compiler_is_asking():
            if args and isinstance(args[0], Deferred) and description_of(args[0]) is not None:
                result = args[0]._unread(func, *args[1:], **kwargs)
                if result is not None:
                    return result
            args, kwargs = tree_map_only(Deferred, Deferred._read, (args, kwargs))
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **(kwargs or {}))


def description_of(tensor: Tensor | None) -> Any:
    return getattr(tensor, "foveal_description", None)


def is_readable(tensor: Tensor) -> bool:
    """Whether Python may branch on what a tensor holds. The host's test adds CUDA graphs."""
    return not (is_recorded(tensor) or is_tracing(tensor) or tensor.is_meta)


def plain(tensor: Any) -> Any:
    return tensor.built() if isinstance(tensor, Deferred) else tensor
