"""Joins two children of a model's module, where one's result goes straight to the other.

vLLM's passes see only the pieces of a compiled graph, which end before attention. So the module's
own forward runs here, with a `Fusion` as its `self`. The first child's stand-in returns a value
that is no tensor, and that only the second's accepts. A forward that does anything else with it
fails in a trial on tensors without data, and its module is left alone.
"""

import inspect
import weakref
from types import MethodType
from typing import Any, ClassVar

import torch
from torch import nn
from vllm.logger import init_logger
from vllm.model_executor.layers.linear import LinearBase

from foveal.integrations.vllm._operators import mark_graph

LOG = init_logger("vllm.foveal")

_OWNERS: weakref.WeakKeyDictionary[Any, weakref.ref[nn.Module]] = weakref.WeakKeyDictionary()


def _note_owner(module: nn.Module, name: str, child: nn.Module | None) -> None:
    if child is not None and name in ("attn", "gate_up_proj"):
        _OWNERS[getattr(child, "impl", child)] = weakref.ref(module)


# None of vLLM's hooks is given the module that holds a layer.
nn.modules.module.register_module_module_registration_hook(_note_owner)


def take_owner(part: Any) -> Any:
    """The module that holds a linear layer, or an attention layer's impl. None after one call."""
    owner = _OWNERS.pop(part, None)
    return owner and owner()


def runs_as(layer: Any, base: type, *methods: str) -> bool:
    """Whether those methods of the layer are the base's own."""
    return isinstance(layer, base) and all(
        getattr(getattr(layer, name), "__func__", None) is getattr(base, name) for name in methods
    )


def as_returned_by(linear: Any, product: Any) -> Any:
    return (product, None) if linear.return_bias else product


class _ShapesOf:
    """A module in the trial, where no child computes."""

    def __init__(self, module: nn.Module) -> None:
        self.module = module

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.module, name)
        if isinstance(found, LinearBase):
            width = getattr(found, "output_size_per_partition", found.output_size)
            return lambda x: as_returned_by(found, x.new_empty(*x.shape[:-1], width))
        if inspect.ismethod(found):
            raise NotImplementedError(f"it calls its method {name}")
        return torch.empty_like if isinstance(found, nn.Module) else found


class Fusion:
    """A module as its forward sees it. A subclass has a method for each child that it replaces."""

    replaces: ClassVar[tuple[str, str]]

    def __init__(self, module: Any, rest: Any) -> None:
        self._module, self._rest = module, rest

    def __getattr__(self, name: str) -> Any:
        return getattr(self._rest, name)

    @classmethod
    def install(cls, module: Any, config: Any, *example: torch.Tensor) -> bool:
        """Returns whether it did. `example` holds forward's arguments, on the meta device."""
        name = type(module).__name__
        try:
            cls._try(module, example)
        except Exception as error:
            LOG.info_once("foveal leaves %s and %s of %s apart", *cls.replaces, name)
            LOG.debug("The trial of %s failed: %r", name, error)
            return False
        LOG.info_once("foveal fuses %s and %s of %s", *cls.replaces, name)
        module._foveal_fusion, module._foveal_forward = cls, module.forward.__func__
        module.forward = MethodType(_forward, module)
        mark_graph(config, cls.__name__, name)
        return True

    @classmethod
    def _try(cls, module: Any, example: tuple[torch.Tensor, ...]) -> None:
        if module.forward.__self__ is not module or module.forward.__func__ is _forward:
            raise NotImplementedError("its forward has been replaced")
        if len(inspect.signature(module.forward).parameters) != len(example):
            raise NotImplementedError("it has arguments that the trial does not cover")
        trial = cls(module, _ShapesOf(module))
        result = module.forward.__func__(trial, *example)
        if not isinstance(result, torch.Tensor) or vars(trial).keys() != {"_module", "_rest"}:
            raise NotImplementedError("it keeps a state, or returns more than a tensor")


def _forward(module: Any, *arguments: Any, **keywords: Any) -> Any:
    fusion = module._foveal_fusion
    seen = fusion(module, module)
    for name in fusion.replaces:
        child = getattr(module, name)
        if child._forward_hooks or child._forward_pre_hooks:  # They must see the child's tensors.
            seen = module
    return module._foveal_forward(seen, *arguments, **keywords)
