"""foveal as an attention back end of vLLM: `vllm serve MODEL --attention-backend FOVEAL`.

Every vLLM process calls `register` through an entry point, so this module imports little. The back
end itself is imported only where it is selected.
"""

from typing import Any

__all__ = ["register"]

NAME = "FOVEAL"
_CLASS_PATH = "foveal.integrations.vllm._backend.FovealBackend"


def register() -> Any:
    """Adds foveal to vLLM's back ends and linear layers, once, and returns the back end's name."""
    from vllm.model_executor.layers.quantization import register_quantization_config
    from vllm.v1.attention.backends.registry import AttentionBackendEnum

    from foveal.integrations.vllm import _quantization

    if NAME not in AttentionBackendEnum.__members__:
        register_quantization_config(_quantization.NAME)(_quantization.FovealLinears)
        # vLLM 0.26 has no call that adds a name, and its one spare name may be another plug-in's.
        member = object.__new__(AttentionBackendEnum)
        member._name_, member._value_ = NAME, _CLASS_PATH
        # A spawned worker unpickles its config before it loads any plug-in.
        member.__reduce_ex__ = lambda protocol: (register, ())
        setattr(AttentionBackendEnum, NAME, member)
        AttentionBackendEnum._member_map_[NAME] = member
        AttentionBackendEnum._value2member_map_[_CLASS_PATH] = member
        AttentionBackendEnum._member_names_.append(NAME)
    return AttentionBackendEnum[NAME]
