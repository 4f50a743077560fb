"""foveal as an attention back end of vLLM: `vllm serve MODEL --attention-backend FOVEAL`.

Every vLLM process calls `register` through an entry point, so this module imports little. The back
end itself is imported only where it is selected.
"""

from collections.abc import Callable
from typing import Any

__all__ = ["register"]

NAME = "FOVEAL"
_CLASS_PATH = "foveal.integrations.vllm._backend.ForCurrentModel"
_PREFILL_CLASS_PATH = "foveal.integrations.vllm._latent_prefill.LatentPrefill"


def register() -> Any:
    """Adds foveal to vLLM's back ends and linear layers, once, and returns the back end's name."""
    from vllm.model_executor.layers.quantization import register_quantization_config
    from vllm.v1.attention.backends.registry import AttentionBackendEnum

    from foveal.integrations.vllm import _norms, _quantization

    if NAME not in AttentionBackendEnum.__members__:
        register_quantization_config(_quantization.NAME)(_quantization.FovealLinears)
        _norms.register()
        register_prefill()
    return _name_in(AttentionBackendEnum, _CLASS_PATH, register)


def register_prefill() -> Any:
    """Latent attention's prefill has a list of back ends of its own."""
    from vllm.v1.attention.backends.mla.prefill.registry import MLAPrefillBackendEnum

    return _name_in(MLAPrefillBackendEnum, _PREFILL_CLASS_PATH, register_prefill)


def _name_in(names: Any, class_path: str, unpickle: Callable[[], Any]) -> Any:
    """vLLM 0.26 has no call that adds a name, and its one spare name may be another plug-in's."""
    if NAME not in names.__members__:
        member = object.__new__(names)
        member._name_, member._value_ = NAME, class_path
        # A spawned worker unpickles its config before it loads any plug-in.
        member.__reduce_ex__ = lambda protocol: (unpickle, ())
        setattr(names, NAME, member)
        names._member_map_[NAME] = member
        names._value2member_map_[class_path] = member
        names._member_names_.append(NAME)
    return names[NAME]
