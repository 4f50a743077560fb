"""Says so at loading if a model will not call foveal.

transformers accepts any registered name for any model, and has no hook for this.
"""

import functools
import inspect
import sys
import traceback
from typing import Any

from transformers import PreTrainedModel

from foveal.integrations.torch._hand_back import warn_of_hand_back

_INTERFACE = "ALL_ATTENTION_FUNCTIONS"


def _names_beside(defined: type) -> set[str]:
    """The names in the modules that define a class and its bases, the host's common code aside."""
    common = PreTrainedModel.__mro__
    modules = [sys.modules.get(one.__module__) for one in defined.__mro__ if one not in common]
    return {name for module in modules for name in getattr(module, "__dict__", ())}


def _knows_only_the_hosts_names(model: PreTrainedModel) -> bool:
    """Some models look their layers up by the name. MiniMax-M3 drops its padding for others."""
    names = _names_beside(type(model))
    return "MiniMaxM3VLIndexer" in names or any(n.endswith("_ATTENTION_CLASSES") for n in names)


def _uses_the_interface(layer: type) -> bool:
    if not layer.__module__.startswith("transformers."):  # Others' code may go through a helper.
        return _INTERFACE in _names_beside(layer)
    methods = [
        inspect.unwrap(vars(one)["forward"]) for one in layer.__mro__ if "forward" in vars(one)
    ]
    return any(_INTERFACE in method.__code__.co_names for method in methods)


def _is_part_of_another(model: PreTrainedModel) -> bool:
    builders = (frame.f_locals.get("self") for frame, _ in traceback.walk_stack(sys._getframe()))
    return any(isinstance(one, PreTrainedModel) and one is not model for one in builders)


def _warn_if_unused(model: PreTrainedModel) -> None:
    layers = {type(layer) for layer in model.modules()}
    if any(map(_uses_the_interface, layers)):
        return
    # A part with no attention, such as a convolutional backbone, has nothing to hand back.
    if any("Attention" in layer.__name__ for layer in layers) or not _is_part_of_another(model):
        warn_of_hand_back(
            "transformers runs the model's own code",
            f"no layer of {type(model).__name__} uses transformers' attention interface, "
            "so none calls foveal",
        )


def install() -> None:
    choose, finish = PreTrainedModel.get_correct_attn_implementation, PreTrainedModel.post_init

    @functools.wraps(choose)
    def choose_or_hand_back(
        model: PreTrainedModel, requested_attention: str | None, *args: Any, **kwargs: Any
    ) -> str:
        if requested_attention != "foveal" or not _knows_only_the_hosts_names(model):
            return choose(model, requested_attention, *args, **kwargs)
        default = choose(model, None, *args, **kwargs)
        warn_of_hand_back(
            f"transformers runs {default} attention",
            f"{type(model).__name__} works only with transformers' own kinds of attention",
        )
        return default

    @functools.wraps(finish)
    def finish_and_check(model: PreTrainedModel) -> None:
        finish(model)  # type: ignore[no-untyped-call]
        if model.config._attn_implementation == "foveal":
            _warn_if_unused(model)

    PreTrainedModel.get_correct_attn_implementation = choose_or_hand_back  # type: ignore[method-assign,assignment]
    PreTrainedModel.post_init = finish_and_check  # type: ignore[method-assign]
