"""What transformers would do without foveal, and the calls that are handed back to it."""

import functools
import inspect
import sys
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from foveal.integrations.torch._hand_back import warn_of_hand_back
from foveal.integrations.transformers._selection import restrict

_READ_BY_SDPA = frozenset(inspect.signature(sdpa_attention_forward).parameters)
# sdpa drops or refuses these.
_NEED_EAGER = ("output_attentions", "s_aux", "softcap")


def _descendants(parent: Any) -> list[Any]:
    return [one for child in parent.__subclasses__() for one in (child, *_descendants(child))]


@functools.cache
def _supports_sdpa(config_class: type) -> bool:
    models = [model for model in _descendants(PreTrainedModel) if "forward" in vars(model)]
    own = [model for model in models if model.config_class is config_class]
    package = config_class.__module__.rpartition(".")[0]
    own = own or [model for model in models if model.__module__.rpartition(".")[0] == package]
    return all(model._supports_sdpa for model in own)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def defaults_to_sdpa(config_class: type) -> bool:
    """Whether the models of this config run sdpa if nothing is asked for, or eager attention."""
    return _supports_sdpa(config_class)


@functools.cache
def _find_eager(layer_class: type) -> tuple[str, ...]:
    for ancestor in layer_class.__mro__:
        forward = inspect.unwrap(vars(ancestor).get("forward", _find_eager))
        scope = vars(sys.modules[ancestor.__module__])
        for name in (*forward.__code__.co_names, "eager_attention_forward"):
            if name.endswith("eager_attention_forward") and name in scope:
                code = inspect.unwrap(scope[name]).__code__
                keys = [constant for constant in code.co_consts if isinstance(constant, str)]
                named = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
                return (ancestor.__module__, name, *named, *keys)
    return ()


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _eager_of(layer_class: type) -> tuple[str, ...]:
    """The module and name of a layer's eager function, then the keywords that it may read.

    They are text, which the compiler can keep as constants.
    """
    return _find_eager(layer_class)


def as_additive(mask: Tensor, dtype: torch.dtype) -> Tensor:
    if mask.dtype != torch.bool:
        return mask
    return torch.where(mask, mask.new_zeros((), dtype=dtype), torch.finfo(dtype).min)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _warn(runner: str, reason: str) -> None:
    """The compiler calls this as it traces, where a warning would break its graph."""
    warn_of_hand_back(f"transformers runs {runner} attention", reason)


def hand_back(
    reason: str,
    layer: Any,
    tensors: tuple[Tensor, Tensor, Tensor],
    mask: Tensor | None,
    causal: bool,
    keywords: dict[str, Any],
) -> Any:
    """Runs sdpa, unless the model has no such path or sdpa would drop a keyword.

    `causal` has sdpa's meaning, and holds besides the mask.
    """
    q, k, _ = tensors
    eager = _eager_of(type(layer))
    dropped = [
        name
        for name, value in keywords.items()
        if value is not None and value is not False and name not in _READ_BY_SDPA
        if name in (*_NEED_EAGER, *eager[2:]) and name != "sliding_window"  # The mask has that.
    ]
    runs_sdpa = not dropped and defaults_to_sdpa(type(getattr(layer, "config", None)))
    if not runs_sdpa and not eager:
        raise ValueError(f'foveal: {reason}; load the model with attn_implementation="eager"')
    _warn("sdpa" if runs_sdpa else "eager", reason)
    if causal and (mask is not None or not runs_sdpa):
        mask = restrict(mask, q.new_ones(1, 1, q.shape[2], k.shape[2], dtype=torch.bool).tril())
    if runs_sdpa:
        return sdpa_attention_forward(layer, *tensors, mask, **{**keywords, "is_causal": causal})
    mask = None if mask is None else as_additive(mask, q.dtype)
    return getattr(sys.modules[eager[0]], eager[1])(layer, *tensors, mask, **keywords)
