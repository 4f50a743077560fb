"""foveal as an attention back end of vLLM: `vllm serve MODEL --attention-backend FOVEAL`.

Every vLLM process calls `register` through an entry point, so this module imports little. The back
end itself is imported only where it is selected.
"""

from typing import Any

__all__ = ["register"]

NAME = "FOVEAL"
_CLASS_PATH = "foveal.integrations.vllm._backend.FovealBackend"


def register() -> Any:
    """Adds FOVEAL to vLLM's names of back ends, once, and returns it."""
    from vllm.v1.attention.backends.registry import AttentionBackendEnum

    if NAME not in AttentionBackendEnum.__members__:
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
